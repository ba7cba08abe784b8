"""Records which folders bisector made, so that it never deletes any other.

`BISECTOR_HOME` may be a folder in which the user keeps other things, under names like ours. So each
folder that we make gets a marker file. The marker lies beside the folder, because steps expect
their folders to be empty, and may empty them again.
"""

from pathlib import Path

from bisector.storage import home, older_formats

_MARKER = b"bisector made the folder of this name, and may delete it.\n"


def make(folder: Path) -> None:
    """Creates a folder and its marker, marker first, so that a kill leaves no unmarked folder."""
    if folder.exists():
        raise FileExistsError(f"{folder} is in the way, and bisector did not make it")
    home.make_private(folder.parent)
    _marker_of(folder).write_bytes(_MARKER)
    home.make_private(folder)


def folders_in(parent: Path) -> list[Path]:
    """Returns the folders in `parent` that bisector made."""
    return [folder for folder in parent.glob("*/") if _is_ours(folder)]


def remove(folder: Path) -> None:
    """Deletes a folder and its marker. Does nothing if bisector did not make the folder."""
    if _is_ours(folder):
        home.remove_tree(folder)
        if not folder.exists():
            _marker_of(folder).unlink(missing_ok=True)


def _is_ours(folder: Path) -> bool:
    if folder.is_symlink():
        return False
    return home.start_of(_marker_of(folder)) == _MARKER or older_formats.is_unmarked_folder(folder)


def _marker_of(folder: Path) -> Path:
    return folder.with_name(f"{folder.name}.bisector")
