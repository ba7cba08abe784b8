"""Tells what has happened to a folder since it was written, without reading any file.

Every change to a file sets its ctime, which no program can set back. Git's index will not do: it
compares whole seconds, and knows nothing of folders or of most permissions.
"""

import os
import tempfile
import time
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

Stamp = tuple[int, int]


def stamp(status: os.stat_result) -> Stamp:
    return status.st_ino, status.st_ctime_ns


@dataclass
class Inventory:
    """A folder and all below it, but for `.git`. Paths are strings here, for speed."""

    identity: object  # what stays as entries come and go
    stamp: Stamp
    files: dict[str, Stamp]
    folders: dict[str, "Inventory"]

    @classmethod
    def take(cls, path: str, earlier: "Inventory | None" = None) -> "Inventory":
        """`earlier` saves time where files have since been added or replaced, but not edited."""
        status = os.lstat(path)
        if earlier and earlier.stamp == stamp(status):
            files, names = earlier.files, list(earlier.folders)
        else:
            files, names = {}, []
            for entry in _entries(path):
                if not entry.is_dir(follow_symlinks=False):
                    files[entry.name] = stamp(entry.stat(follow_symlinks=False))
                elif entry.name != ".git":
                    names.append(entry.name)
        known = earlier.folders if earlier else {}
        folders = {name: cls.take(f"{path}/{name}", known.get(name)) for name in names}
        return cls(_identity(path), stamp(status), files, folders)

    def is_of(self, path: str) -> bool:
        return _identity(path) == self.identity

    def strangers(self, path: str) -> list[str]:
        """What is new or changed. A folder is listed as a whole if nothing in it is as it was."""
        found, intact = [], False
        for entry in _entries(path):
            name = entry.name
            if name in self.files and self.files[name] == stamp(entry.stat(follow_symlinks=False)):
                intact = True
            elif name in self.folders and self.folders[name].is_of(inner := f"{path}/{name}"):
                below = self.folders[name].strangers(inner)
                intact |= below != [inner]
                found += below
            else:
                found.append(f"{path}/{name}")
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


def wait_for_tick(folder: Path) -> None:
    """Until the file system's clock has moved on, so that any later change gets a new ctime."""
    with tempfile.TemporaryFile(dir=folder) as file:
        start = os.stat(file.fileno()).st_ctime_ns
        while os.stat(file.fileno()).st_ctime_ns == start:
            time.sleep(0.001)
            os.utime(file.fileno())


def _entries(path: str) -> Iterator[os.DirEntry[str]]:
    descriptor = os.open(path, os.O_RDONLY | os.O_DIRECTORY)  # spares each stat the whole path
    try:
        yield from list(os.scandir(descriptor))
    finally:
        os.close(descriptor)


def _identity(path: str) -> object:
    status, attributes = os.lstat(path), []
    with suppress(OSError):  # not every file system has them
        attributes = os.listxattr(path, follow_symlinks=False)
    return status.st_dev, status.st_ino, status.st_mode, status.st_uid, status.st_gid, attributes
