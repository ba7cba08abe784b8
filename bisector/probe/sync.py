"""Moves a built checkout to another point. Unchanged files keep their times, for make's sake."""

import os
from pathlib import Path

from bisector.storage import home, keys

Manifest = dict[Path, str]


def manifest(root: Path) -> Manifest:
    """Each file of a fresh layout with a mark of its content. A .git folder counts as one file."""
    marks: Manifest = {}
    for parent, folders, files in os.walk(root):
        links = [name for name in folders if name == ".git" or Path(parent, name).is_symlink()]
        folders[:] = [name for name in folders if name not in links]
        for path in (Path(parent, name) for name in (*files, *links)):
            marks[path.relative_to(root)] = _mark(path)
    return marks


def move(root: Path, current: Manifest, fresh_layout: Path) -> Manifest:
    """Bring the laid-out files of `root` to those of `fresh_layout`, which is used up."""
    wanted = manifest(fresh_layout)
    for path in current.keys() - wanted.keys():
        _remove(root / path)
    for path, mark in wanted.items():
        if current.get(path) != mark or not os.path.lexists(root / path):
            _remove(root / path)
            (root / path).parent.mkdir(parents=True, exist_ok=True)
            (fresh_layout / path).rename(root / path)
            os.utime(root / path, follow_symlinks=False)
    # A folder that only removed files were in would still import as a Python package.
    for path in current.keys() - wanted.keys():
        for folder in (root / parent for parent in path.parents[:-2]):
            if folder.is_dir() and not any(folder.iterdir()):
                folder.rmdir()
    home.remove_tree(fresh_layout)
    return wanted


def _mark(path: Path) -> str:
    if path.is_symlink():
        return f"link {path.readlink()}"
    if path.is_dir():
        return f"always new {os.urandom(8).hex()}"
    return f"{path.stat().st_mode} {keys.file_digest(path)}"


def _remove(path: Path) -> None:
    if path.is_dir() and not path.is_symlink():
        home.remove_tree(path)
    elif os.path.lexists(path):
        path.unlink()
