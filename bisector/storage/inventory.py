"""Finds out which files in a folder have changed, without reading any of them.

Every change to a file, or to the entries of a folder, sets its ctime, and no program can set a
ctime back. So the inode and the ctime together make a *stamp* that stays the same only while the
file does. If a build writes src/a.o, for example, the stamp of src/ changes and that folder is
listed again. The stamp of docs/ shows that nothing was added there, so it need not be listed.
"""

import os
import tempfile
import time
from collections.abc import Callable, Container, Iterator
from contextlib import suppress
from dataclasses import dataclass
from operator import attrgetter
from pathlib import Path

Stamp = tuple[int, ...]
Stamps = dict[str, Stamp]  # by path from the root; the stamp of a folder is empty
stamp: Callable[[os.stat_result], Stamp] = attrgetter("st_ino", "st_ctime_ns")
# A stamp for files that get hard links or copies. It omits the ctime, which linking changes.
content_stamp: Callable[[os.stat_result], Stamp] = attrgetter("st_size", "st_mtime_ns", "st_mode")


def stamps(
    root: str | Path,
    stamp_of: Callable[[os.stat_result], Stamp] = stamp,
    without: Container[str] = (),
) -> Stamps:
    """Returns the stamp of everything below `root`, parents first, without following links.

    `without` holds the paths to leave out, relative to the root.
    """
    found: Stamps = {}
    folders = [""]
    for folder in folders:  # a breadth-first walk: the list grows during the loop
        with suppress(OSError):  # the folder is gone already, or we may not read it
            files, subfolders = _list_folder(f"{root}/{folder}", stamp_of)
            entries = files | dict.fromkeys(subfolders, ())
            for name, entry_stamp in entries.items():
                if folder + name not in without:
                    found[folder + name] = entry_stamp
            folders += (f"{folder}{name}/" for name in subfolders if folder + name not in without)
    return found


def differences(before: Stamps, after: Stamps) -> list[str]:
    """Returns the paths that are new, changed or gone, parents first."""
    if before == after:  # much quicker than comparing them as sets
        return []
    return sorted({path for path, _ in before.items() ^ after.items()})


@dataclass
class Inventory:
    """The stamps of a checkout, as a tree of folders, so that unchanged folders can be skipped.

    `git checkout --force` quickly restores the files whose ctime has changed. But it compares only
    whole seconds, and ignores folders and untracked files. An inventory finds what git would miss.
    """

    identity: object  # the folder's inode, mode, owner and attributes, which outlast its entries
    stamp: Stamp
    files: dict[str, Stamp]
    folders: dict[str, "Inventory"]
    latest: int  # the latest ctime of the files directly in this folder

    @classmethod
    def take(cls, path: str, earlier: "Inventory | None" = None) -> "Inventory":
        """Returns the inventory of the folder at `path`, leaving out .git folders.

        An `earlier` inventory saves time. It is safe only if files have since been added, removed
        or replaced, but none has been edited in place.
        """
        now = stamp(os.lstat(path))
        known = earlier.folders if earlier else {}
        if earlier and earlier.stamp == now:
            below = {name: cls.take(f"{path}/{name}", inner) for name, inner in known.items()}
            return cls(earlier.identity, now, earlier.files, below, earlier.latest)
        files, names = _list_folder(path)
        below = {
            name: cls.take(f"{path}/{name}", known.get(name)) for name in names if name != ".git"
        }
        latest = max((ctime for _, ctime in files.values()), default=0)
        return cls(_identity(path), now, files, below, latest)

    def is_of(self, path: str) -> bool:
        """Returns whether `path` is still the same folder, although its entries may differ."""
        return stamp(os.lstat(path)) == self.stamp or _identity(path) == self.identity

    def unexpected_paths(self, path: str, since: int) -> list[str]:
        """Returns the paths that are new, or that have changed in a way that git may not notice.

        If a folder holds nothing else, the folder is returned instead of its entries. `since` is
        the ctime at the start of a second before which nothing was changed.
        """
        if stamp(os.lstat(path)) == self.stamp:
            names = list(self.folders)
            files = self.files | self._recent_files(path, since)
        else:
            files, names = _list_folder(path)
        changed = [] if files == self.files else files.items() - self.files.items()
        found = [f"{path}/{name}" for name, _ in changed]
        keeps_something = len(files) > len(changed)
        for name in names:
            inner = f"{path}/{name}"
            known = self.folders.get(name)
            below = (
                known.unexpected_paths(inner, since) if known and known.is_of(inner) else [inner]
            )
            found += below
            if below != [inner]:
                keeps_something = True
        return found if keeps_something else [path]

    def paths(self, path: str, name: str | None = None) -> Iterator[str]:
        """Yields the paths of all files with this name, or of all files if there is no name."""
        names = self.files.keys() & {name} if name else self.files
        yield from (f"{path}/{each}" for each in names)
        for folder, inner in self.folders.items():
            yield from inner.paths(f"{path}/{folder}", name)

    @property
    def size(self) -> int:
        """The number of files in this folder and below it."""
        return len(self.files) + sum(inner.size for inner in self.folders.values())

    def _recent_files(self, path: str, since: int) -> dict[str, Stamp]:
        """Returns the current stamps of the files that were written at or after `since`.

        Git compares whole seconds, so it would miss an edit made in the same second.
        """
        if self.latest < since:
            return {}
        recent = (name for name, (_, ctime) in self.files.items() if ctime >= since)
        return {name: stamp(os.lstat(f"{path}/{name}")) for name in recent}


def wait_for_tick(folder: Path) -> int:
    """Waits until the file system's clock advances, so that any later change gets a new ctime.

    Returns the ctime at which the current second began.
    """
    with tempfile.TemporaryFile(dir=folder) as file:
        start = os.stat(file.fileno()).st_ctime_ns
        while (now := os.stat(file.fileno()).st_ctime_ns) == start:
            time.sleep(0.001)
            os.utime(file.fileno())
    return now - now % 10**9


def _list_folder(
    path: str, stamp_of: Callable[[os.stat_result], Stamp] = stamp
) -> tuple[dict[str, Stamp], list[str]]:
    """Returns the stamps of a folder's files by name, and the names of its subfolders."""
    files, folders = {}, []
    # With a descriptor, the kernel need not resolve the whole path for each file.
    descriptor = os.open(path, os.O_RDONLY | os.O_DIRECTORY)
    try:
        for entry in list(os.scandir(descriptor)):
            if entry.is_dir(follow_symlinks=False):
                folders.append(entry.name)
            else:
                files[entry.name] = stamp_of(entry.stat(follow_symlinks=False))
    finally:
        os.close(descriptor)
    return files, folders


def _identity(path: str) -> object:
    status = os.lstat(path)
    attributes = []
    with suppress(OSError):  # not every file system has extended attributes
        attributes = os.listxattr(path, follow_symlinks=False)
    return status.st_dev, status.st_ino, status.st_mode, status.st_uid, status.st_gid, attributes
