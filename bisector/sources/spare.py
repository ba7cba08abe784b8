"""Used checkouts, stripped of all that has happened to them, for new ones to start from."""

import os
import tempfile
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

from bisector.sources.repository import Repository
from bisector.storage.inventory import Inventory


class Pristine(NamedTuple):
    """A checkout as git left it, before submodules, patches and overlays went in."""

    repository: Repository
    commit: str
    inventory: Inventory
    git_index: bytes
    seconds: float  # that it took to check out in full
    until: int  # the start of the last second in which it was so, as a ctime


@dataclass
class Spare:
    """A used layout in which nothing runs any more. What is left in `root` afterwards is junk."""

    root: Path
    checkouts: Mapping[Path, Pristine]  # by their paths from the root
    keep_times: bool = False  # of the files that need not change

    def __post_init__(self) -> None:
        self._loose: dict[Path, Path] = {}

    def take(self, place: Path, target: Path) -> bool:
        """Put one checkout at `target`, for git to restore. False if that cannot be done."""
        try:
            folder = self._loose.pop(place, None) or self._detach(place)
            pristine, junk = self.checkouts[place], tempfile.mkdtemp(dir=self.root)
            with suppress(FileNotFoundError):
                os.rename(folder / ".git", f"{junk}/git")
            strangers = pristine.inventory.strangers(str(folder), pristine.until)
            for number, path in enumerate(strangers):  # quicker than deleting a build's outputs
                os.rename(path, f"{junk}/{number}")
            folder.rename(target)
        except OSError:  # it is gone, or holds something that is not ours to move
            return False
        return True

    def _detach(self, place: Path) -> Path:
        """With its submodules set aside, which are taken one by one."""
        for inner in sorted(self.checkouts, reverse=True):
            path = self.root / inner
            if inner.is_relative_to(place) and self._is_in_place(inner):
                self._loose[inner] = path.rename(tempfile.mkdtemp(dir=self.root))
        if place not in self._loose:
            raise FileNotFoundError(place)
        return self._loose.pop(place)

    def _is_in_place(self, place: Path) -> bool:
        path = self.root / place
        real = path.is_dir() and path.resolve() == self.root.resolve() / place
        return real and self.checkouts[place].inventory.is_of(str(path))
