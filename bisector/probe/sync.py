"""Updates a built checkout to another point's files, and touches only those that differ.

Unchanged files keep their times, so `make` redoes only the rest. The build's outputs are in no
manifest, and so they stay.
"""

import os
import stat
from collections.abc import Iterable
from pathlib import Path

from bisector.storage import home, inventory, keys
from bisector.storage.inventory import Stamp

Manifest = dict[str, tuple[Stamp, str]]  # each file's stamp, and a digest of its content


def manifest(root: Path, known: Manifest) -> Manifest:
    """Lists the files of a fresh layout, reusing the digests in `known` where they still hold.

    A .git folder is listed as one file, which always counts as changed.
    """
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
    """Makes the files of `root` match `fresh_layout`, and returns their new manifest.

    The files that differ are moved, not copied, so `fresh_layout` loses them.
    """
    wanted = manifest(fresh_layout, current)
    _clear_way_for_folders(root, {*current, *wanted})
    for name in current.keys() - wanted.keys():
        home.remove_tree(root / name)
        # Remove the folders that this empties, which would still import as Python packages.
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
    """Returns the files that are new, different or gone, without git's own."""
    old = {(name, content) for name, (_, content) in before.items()}
    new = {(name, content) for name, (_, content) in after.items()}
    return {name for name, _ in old ^ new if not name.endswith("/.git")}


def _clear_way_for_folders(root: Path, files: Iterable[str]) -> None:
    """Removes any link or file that a step has put where these files need a folder.

    Otherwise the move could write or delete through a link, outside the workspace.
    """
    parents = {os.path.dirname(name) for name in files}
    folders = {str(folder) for parent in parents for folder in _with_ancestors(parent)}
    for path in map(root.joinpath, sorted(folders)):  # parents first
        if path.is_symlink() or path.is_file():
            path.unlink()


def _with_ancestors(folder: str) -> list[Path]:
    """Returns a/b and a for the relative path a/b."""
    return [Path(folder), *Path(folder).parents][:-1]


def _content(file: Path) -> str:
    """Returns a string that changes with the file's bytes, its mode, or a link's target."""
    mode = file.lstat().st_mode
    return f"link {file.readlink()}" if stat.S_ISLNK(mode) else f"{mode} {keys.file_digest(file)}"
