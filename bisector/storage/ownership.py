"""Proof that we made a folder. Nothing is deleted without it.

`BISECTOR_HOME` may be a folder that the user keeps other things in, under names like ours. So each
folder that we make gets a mark. The mark lies beside the folder, because steps expect theirs to be
empty, and may empty them again.
"""

from pathlib import Path

from bisector.storage import home, older_formats

_MARK = b"bisector made the folder of this name, and may delete it.\n"


def make(folder: Path) -> None:
    """The mark comes first, so that a kill leaves no folder without one."""
    if folder.exists():
        raise FileExistsError(f"{folder} is in the way, and bisector did not make it")
    home.make_private(folder.parent)
    _mark_of(folder).write_bytes(_MARK)
    home.make_private(folder)


def folders_in(parent: Path) -> list[Path]:
    """Those that we made."""
    return [folder for folder in parent.glob("*/") if _is_ours(folder)]


def remove(folder: Path) -> None:
    """Does nothing to a folder that is not ours."""
    if _is_ours(folder):
        home.remove_tree(folder)
        if not folder.exists():
            _mark_of(folder).unlink(missing_ok=True)


def _is_ours(folder: Path) -> bool:
    if folder.is_symlink():
        return False
    return home.start_of(_mark_of(folder)) == _MARK or older_formats.is_unmarked_folder(folder)


def _mark_of(folder: Path) -> Path:
    return folder.with_name(f"{folder.name}.bisector")
