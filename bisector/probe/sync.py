"""Moves a built checkout to another point. Unchanged files keep their times, for make's sake."""

import os
import stat
from collections.abc import Iterable
from pathlib import Path

from bisector.storage import home, inventory, keys
from bisector.storage.inventory import Stamp

Manifest = dict[str, tuple[Stamp, str]]  # each file's stamp, and a digest of its content


def manifest(root: Path, known: Manifest) -> Manifest:
    """Of a fresh layout. A .git folder counts as one file, which is always new."""
    files: Manifest = {}
    for name, stamp in inventory.stamps(root).items():
        if "/.git/" in name:
            continue
        if name.endswith("/.git"):
            files[name] = stamp, os.urandom(8).hex()
        elif name in known and known[name][0] == stamp:  # so it need not be read again
            files[name] = known[name]
        elif stamp:
            files[name] = stamp, _content(root / name)
    return files


def move(root: Path, current: Manifest, fresh_layout: Path) -> Manifest:
    """Bring the laid-out files of `root` to those of `fresh_layout`, which loses some of them."""
    wanted = manifest(fresh_layout, current)
    _clear_way_for_folders(root, {*current, *wanted})
    for name in current.keys() - wanted.keys():
        home.remove_tree(root / name)
        # A folder that only removed files were in would still import as a Python package.
        for folder in (root / parent for parent in Path(name).parents[:-2]):
            if folder.is_dir() and not any(folder.iterdir()):
                folder.rmdir()
    for name, (_, content) in wanted.items():
        is_same = name in current and current[name][1] == content
        if not is_same or not os.path.lexists(f"{root}/{name}"):
            home.remove_tree(root / name)
            (root / name).parent.mkdir(parents=True, exist_ok=True)
            (fresh_layout / name).rename(root / name)
            os.utime(root / name, follow_symlinks=False)
    return wanted


def changed(before: Manifest, after: Manifest) -> set[str]:
    """The files that are new, differ or are gone, without git's own."""
    contents = [
        {(name, content) for name, (_, content) in each.items()} for each in (before, after)
    ]
    return {name for name, _ in contents[0] ^ contents[1] if not name.endswith("/.git")}


def _clear_way_for_folders(root: Path, files: Iterable[str]) -> None:
    """A step may have put a link where these have a folder, and nothing may go through that."""
    folders = {str(each) for name in set(map(os.path.dirname, files)) for each in _way_to(name)}
    for path in map(root.joinpath, sorted(folders)):  # parents first
        if path.is_symlink() or path.is_file():
            path.unlink()


def _way_to(folder: str) -> list[Path]:
    return [Path(folder), *Path(folder).parents][:-1]


def _content(file: Path) -> str:
    mode = file.lstat().st_mode
    return f"link {file.readlink()}" if stat.S_ISLNK(mode) else f"{mode} {keys.file_digest(file)}"
