"""Tells what has happened to the files in a folder, without reading any of them.

Every change to a file or to a folder's entries sets its ctime, which no program can set back. So a
file's inode and ctime are a stamp that stays the same only while the file does.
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
Stamps = dict[str, Stamp]  # by path from the root; a folder's is empty
stamp: Callable[[os.stat_result], Stamp] = attrgetter("st_ino", "st_ctime_ns")
# For files with hard links or copies: making a link sets the ctime too.
content_stamp: Callable[[os.stat_result], Stamp] = attrgetter("st_size", "st_mtime_ns", "st_mode")


def stamps(
    root: str | Path,
    stamp_of: Callable[[os.stat_result], Stamp] = stamp,
    without: Container[str] = (),
) -> Stamps:
    """Of all below `root`, parents first. No link is followed. `without`: paths from the root."""
    found: Stamps = {}
    folders = [""]
    for folder in folders:  # it grows
        with suppress(OSError):  # it is gone already, or not ours to read
            files, names = _listing(f"{root}/{folder}", stamp_of)
            entries = files | dict.fromkeys(names, ())
            found |= {folder + n: each for n, each in entries.items() if folder + n not in without}
            folders += (f"{folder}{name}/" for name in names if folder + name not in without)
    return found


def differences(before: Stamps, after: Stamps) -> list[str]:
    """The paths that are new, changed or gone, parents first."""
    return [] if before == after else sorted({path for path, _ in before.items() ^ after.items()})


@dataclass
class Inventory:
    """The stamps of a checkout, kept by folder so that those with no change can be passed over.

    `git checkout --force` restores the files whose ctime has changed, and is quick about it. But it
    compares whole seconds, and ignores folders and untracked files. This covers the rest.
    """

    identity: object  # what stays as entries come and go
    stamp: Stamp
    files: dict[str, Stamp]
    folders: dict[str, "Inventory"]
    latest: int  # of its files' ctimes

    @classmethod
    def take(cls, path: str, earlier: "Inventory | None" = None) -> "Inventory":
        """`earlier` saves time where files have since been added or replaced, but not edited."""
        now, known = stamp(os.lstat(path)), earlier.folders if earlier else {}
        if earlier and earlier.stamp == now:
            below = {name: cls.take(f"{path}/{name}", inner) for name, inner in known.items()}
            return cls(earlier.identity, now, earlier.files, below, earlier.latest)
        files, names = _listing(path)
        below = {n: cls.take(f"{path}/{n}", known.get(n)) for n in names if n != ".git"}
        latest = max((ctime for _, ctime in files.values()), default=0)
        return cls(_identity(path), now, files, below, latest)

    def is_of(self, path: str) -> bool:
        return stamp(os.lstat(path)) == self.stamp or _identity(path) == self.identity

    def strangers(self, path: str, since: int) -> list[str]:
        """What is new, or changed where git may not see it. A folder of nothing else goes whole.

        Nothing was changed before the second that begins at `since`.
        """
        if stamp(os.lstat(path)) == self.stamp:
            names = list(self.folders)
            files = self.files | self._young_files(path, since)
        else:
            files, names = _listing(path)
        changed = [] if files == self.files else files.items() - self.files.items()
        found, intact = [f"{path}/{name}" for name, _ in changed], len(files) > len(changed)
        for name in names:
            inner, known = f"{path}/{name}", self.folders.get(name)
            below = known.strangers(inner, since) if known and known.is_of(inner) else [inner]
            found += below
            intact |= below != [inner]
        return found if intact else [path]

    def paths(self, path: str, name: str | None = None) -> Iterator[str]:
        """Of the files with this name, or else of all files."""
        names = self.files.keys() & {name} if name else self.files
        yield from (f"{path}/{each}" for each in names)
        for folder, inner in self.folders.items():
            yield from inner.paths(f"{path}/{folder}", name)

    @property
    def size(self) -> int:
        return len(self.files) + sum(inner.size for inner in self.folders.values())

    def _young_files(self, path: str, since: int) -> dict[str, Stamp]:
        if self.latest < since:
            return {}
        young = (name for name, (_, ctime) in self.files.items() if ctime >= since)
        return {name: stamp(os.lstat(f"{path}/{name}")) for name in young}


def wait_for_tick(folder: Path) -> int:
    """Until the file system's clock has moved on, so that any later change gets a new ctime.

    Returns the ctime at which the current second began.
    """
    with tempfile.TemporaryFile(dir=folder) as file:
        start = os.stat(file.fileno()).st_ctime_ns
        while (now := os.stat(file.fileno()).st_ctime_ns) == start:
            time.sleep(0.001)
            os.utime(file.fileno())
    return now - now % 10**9


def _listing(
    path: str, stamp_of: Callable[[os.stat_result], Stamp] = stamp
) -> tuple[dict[str, Stamp], list[str]]:
    """A folder's files, and the names of its folders."""
    files, folders = {}, []
    descriptor = os.open(path, os.O_RDONLY | os.O_DIRECTORY)  # spares each stat the whole path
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
    status, attributes = os.lstat(path), []
    with suppress(OSError):  # not every file system has them
        attributes = os.listxattr(path, follow_symlinks=False)
    return status.st_dev, status.st_ino, status.st_mode, status.st_uid, status.st_gid, attributes
