"""Moves a built checkout to another point. Unchanged files keep their times, for make's sake."""

import os
import stat
from pathlib import Path
from typing import NamedTuple

from bisector.sources.inventory import Stamp, stamp
from bisector.storage import home, keys


class _Mark(NamedTuple):
    content: str
    stamp: Stamp  # while this stays, the file need not be read again


Manifest = dict[str, _Mark]


def manifest(root: Path, known: Manifest | None = None) -> Manifest:
    """Each file of a fresh layout with a mark of its content. A .git folder counts as one file."""
    marks: Manifest = {}
    folders = [""]
    for folder in folders:  # it grows
        for entry in list(os.scandir(root / folder)):
            name = folder + entry.name
            if entry.is_dir(follow_symlinks=False) and entry.name != ".git":
                folders.append(f"{name}/")
            else:
                marks[name] = _mark(entry, known.get(name) if known else None)
    return marks


def move(root: Path, current: Manifest, fresh_layout: Path) -> Manifest:
    """Bring the laid-out files of `root` to those of `fresh_layout`, which loses some of them."""
    wanted = manifest(fresh_layout, current)
    for name in current.keys() - wanted.keys():
        _remove(root / name)
    for name, mark in wanted.items():
        same = name in current and current[name].content == mark.content
        if not same or not os.path.lexists(f"{root}/{name}"):
            _remove(root / name)
            (root / name).parent.mkdir(parents=True, exist_ok=True)
            (fresh_layout / name).rename(root / name)
            os.utime(root / name, follow_symlinks=False)
    # A folder that only removed files were in would still import as a Python package.
    for name in current.keys() - wanted.keys():
        for folder in (root / parent for parent in Path(name).parents[:-2]):
            if folder.is_dir() and not any(folder.iterdir()):
                folder.rmdir()
    return wanted


def _mark(entry: os.DirEntry[str], known: _Mark | None) -> _Mark:
    status = entry.stat(follow_symlinks=False)
    if stat.S_ISDIR(status.st_mode):
        return _Mark(f"always new {os.urandom(8).hex()}", stamp(status))
    if known and known.stamp == stamp(status):
        return known
    if entry.is_symlink():
        return _Mark(f"link {os.readlink(entry)}", stamp(status))
    return _Mark(f"{status.st_mode} {keys.file_digest(Path(entry))}", stamp(status))


def _remove(path: Path) -> None:
    if path.is_dir() and not path.is_symlink():
        home.remove_tree(path)
    elif os.path.lexists(path):
        path.unlink()
