"""A workspace's files as its build left them, to go back to after tests have run there."""

import shutil
from collections.abc import Collection
from pathlib import Path

from bisector.storage import home, inventory

_SAVED = "saved"


class BuiltState:
    """New files can always be removed. Of the others, only those in `to_save` can be put back."""

    def __init__(self, root: Path, without: Collection[str], to_save: Collection[str] = ()) -> None:
        self._root, self._without = root, {*without, _SAVED, "src/.git", "tests/.git"}
        self._stamps = self._stamps_now()
        self._saved = {name for name in to_save if self._stamps.get(name)}
        home.remove_tree(root / _SAVED)
        for name in self._saved:
            _copy(root / name, root / _SAVED / name)

    def changes(self) -> list[str]:
        """Bytecode is left out: Python checks it against the source."""
        differing = inventory.differences(self._stamps, self._stamps_now())
        return [name for name in differing if "__pycache__" not in name]

    def can_undo(self, changes: Collection[str]) -> bool:
        return all(name in self._saved or not self._stamps.get(name) for name in changes)

    def restore(self) -> set[str]:
        """Returns the files that it could not put back."""
        lost = set()
        for name in self.changes():
            if name not in self._stamps:
                home.remove_tree(self._root / name)
            elif not self._stamps[name]:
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
