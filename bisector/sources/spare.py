"""Recycles used checkouts, so that a new checkout needs to write only the files that differ."""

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
    """A record of a checkout as git left it, before submodules, patches and overlays went in."""

    repository: Repository
    commit: str
    inventory: Inventory
    git_index: bytes
    seconds: float  # how long a full checkout took
    until: int  # the ctime at the start of the last second in which the checkout was untouched


@dataclass
class Spare:
    """The used checkouts of a point at which nothing runs any more.

    Whatever is left in `root` after they have been taken is junk.
    """

    root: Path
    checkouts: Mapping[Path, Pristine]  # by their paths from the root
    keep_times: bool = False  # unchanged files keep their modification times

    def __post_init__(self) -> None:
        self._detached: dict[Path, Path] = {}

    def take(self, relative: Path, target: Path) -> bool:
        """Moves the checkout at `relative` to `target`, and returns whether that worked.

        Its .git folder and any added files stay behind. Git must then restore the tracked files.
        """
        try:
            folder = self._detached.pop(relative, None) or self._detach(relative)
            pristine = self.checkouts[relative]
            junk = tempfile.mkdtemp(dir=self.root)
            with suppress(FileNotFoundError):
                os.rename(folder / ".git", f"{junk}/git")
            strangers = pristine.inventory.unexpected_paths(str(folder), pristine.until)
            for number, path in enumerate(strangers):
                os.rename(path, f"{junk}/{number}")  # quicker than deleting a build's outputs
            folder.rename(target)
        except OSError:  # the checkout is gone, or holds something that we may not move
            return False
        return True

    def _detach(self, relative: Path) -> Path:
        """Moves a checkout out of the layout, and returns its new path.

        Its submodules are moved out first, so that each can be taken by itself later.
        """
        for inner in sorted(self.checkouts, reverse=True):
            path = self.root / inner
            if inner.is_relative_to(relative) and self._is_original_folder(inner):
                self._detached[inner] = path.rename(tempfile.mkdtemp(dir=self.root))
        if relative not in self._detached:
            raise FileNotFoundError(relative)
        return self._detached.pop(relative)

    def _is_original_folder(self, relative: Path) -> bool:
        """Returns whether the folder is still the recorded one, and not a replacement or a link."""
        path = self.root / relative
        is_real_folder = path.is_dir() and path.resolve() == self.root.resolve() / relative
        return is_real_folder and self.checkouts[relative].inventory.is_of(str(path))
