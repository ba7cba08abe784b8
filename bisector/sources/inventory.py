"""Tells what has happened to a folder since it was written, without reading any file.

Every change to a file sets its ctime, which no program can set back. Git's index will not do: it
compares whole seconds, and knows nothing of folders or of most permissions.
"""

import os
import tempfile
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from operator import attrgetter
from pathlib import Path

Stamp = tuple[int, int]
stamp: Callable[[os.stat_result], Stamp] = attrgetter("st_ino", "st_ctime_ns")


@dataclass
class Inventory:
    """A folder and all below it, but for `.git`. Paths are strings here, for speed."""

    identity: object  # what stays as entries come and go
    stamp: Stamp
    files: dict[str, Stamp]
    folders: dict[str, "Inventory"]

    @classmethod
    def take(cls, path: str, earlier: "Inventory | None" = None) -> "Inventory":
        """The files that `earlier` lists are not looked at. At worst they are strangers later."""
        status = os.lstat(path)
        files, known = (earlier.files, earlier.folders) if earlier else ({}, {})
        names = list(known)
        if not earlier or earlier.stamp != stamp(status):
            with _listed(path) as (entries, folders):
                files = {
                    e.name: files.get(e.name) or stamp(e.stat(follow_symlinks=False))
                    for e in entries
                }
            names = [name for name in folders if name != ".git"]
        below = {name: cls.take(f"{path}/{name}", known.get(name)) for name in names}
        return cls(_identity(path), stamp(status), files, below)

    def is_of(self, path: str) -> bool:
        return _identity(path) == self.identity

    def disown_strangers(self, path: str) -> list[str]:
        """Keep only what is as it was, and list the rest. A folder with none of that goes whole."""
        with _listed(path) as (entries, folders):
            now = {entry.name: stamp(entry.stat(follow_symlinks=False)) for entry in entries}
        strangers = []
        if now != self.files:
            self.files = dict(now.items() & self.files.items())
            strangers = [f"{path}/{name}" for name in now.keys() - self.files.keys()]
        known, self.folders = self.folders, {}
        for name in folders:
            inner = f"{path}/{name}"
            same = name in known and known[name].is_of(inner)
            strangers += known[name].disown_strangers(inner) if same else [inner]
            if strangers[-1:] != [inner]:
                self.folders[name] = known[name]
        return strangers if self.files or self.folders else [path]

    def forget(self, file: str) -> None:
        folder, slash, rest = file.partition("/")
        if not slash:
            self.files.pop(file, None)
        elif folder in self.folders:
            self.folders[folder].forget(rest)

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


@contextmanager
def _listed(path: str) -> Iterator[tuple[list[os.DirEntry[str]], list[str]]]:
    """A folder's files, and the names of its folders."""
    descriptor = os.open(path, os.O_RDONLY | os.O_DIRECTORY)  # spares each stat the whole path
    try:
        entries = list(os.scandir(descriptor))
        folders = [entry.name for entry in entries if entry.is_dir(follow_symlinks=False)]
        yield [entry for entry in entries if not entry.is_dir(follow_symlinks=False)], folders
    finally:
        os.close(descriptor)


def _identity(path: str) -> object:
    status, attributes = os.lstat(path), []
    with suppress(OSError):  # not every file system has them
        attributes = os.listxattr(path, follow_symlinks=False)
    return status.st_dev, status.st_ino, status.st_mode, status.st_uid, status.st_gid, attributes
