"""Records a workspace's files as its build left them, so that what tests do can be undone."""

import shutil
from collections.abc import Collection
from pathlib import Path

from bisector.storage import home, inventory

_SAVED = "saved"  # the workspace's folder for the copies


class BuiltState:
    """A snapshot of the files below `root`, except the paths in `without`.

    Copying a whole build would take too long. So new files can always be removed, but a changed or
    deleted file can be put back only if it is in `to_save`.
    """

    def __init__(self, root: Path, without: Collection[str], to_save: Collection[str] = ()) -> None:
        self._root = root
        self._without = {*without, _SAVED, "src/.git", "tests/.git"}
        self._stamps = self._stamps_now()  # by path; a folder has an empty stamp
        self._saved = {name for name in to_save if self._stamps.get(name)}
        home.remove_tree(root / _SAVED)
        for name in self._saved:
            _copy(root / name, root / _SAVED / name)

    def changes(self) -> list[str]:
        """Returns the paths that are new, changed or gone.

        Bytecode is left out, since Python checks that against its source.
        """
        differing = inventory.differences(self._stamps, self._stamps_now())
        return [name for name in differing if "__pycache__" not in name]

    def can_undo(self, changes: Collection[str]) -> bool:
        """Whether each of these paths is new, is a folder, or has a saved copy."""
        return all(name in self._saved or not self._stamps.get(name) for name in changes)

    def restore(self) -> set[str]:
        """Undoes all the changes that it can, and returns the files that it could not put back."""
        lost = set()
        for name in self.changes():
            if name not in self._stamps:
                home.remove_tree(self._root / name)
            elif not self._stamps[name]:  # it was a folder
                home.remove_tree(self._root / name)
                (self._root / name).mkdir(parents=True)
            elif name in self._saved:
                home.remove_tree(self._root / name)
                _copy(self._root / _SAVED / name, self._root / name)
            else:
                lost.add(name)
        return lost

    def _stamps_now(self) -> inventory.Stamps:
        return inventory.stamps(self._root, without=self._without)


def _copy(source: Path, target: Path) -> None:
    target.parent.mkdir(parents=True, exist_ok=True)
    shutil.copy2(source, target, follow_symlinks=False)
