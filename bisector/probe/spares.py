"""Decides which used folders the next workspaces start from, to save a full checkout."""

import time
from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from threading import Lock

from bisector.model import Point
from bisector.probe.job import KeptBuild
from bisector.probe.workspace import Workspace
from bisector.recipe.schema import Recipe
from bisector.sources.spare import Spare

MANY_FILES = 1000  # with fewer, a checkout takes no longer than a move
_LOANS = 4  # of one point's files; by then, the moves have cost as much as a checkout


class Spares:
    """Owns the folders of retired workspaces.

    With no build step, a workspace that is still wanted may lend its files too. Its point is as
    good as kept, since the files can be moved back.
    """

    def __init__(self, recipe: Recipe) -> None:
        self.lent: dict[str, KeptBuild] = {}  # by build key
        self._builds = bool(recipe.build.scripts)
        moves = recipe.build.incremental or recipe.build.inputs or not recipe.build.per_driver
        self._lends = not (self._builds or moves or recipe.hooks.activate_driver)
        self._loans: Counter[str] = Counter()
        self._first_use: dict[str, float] = {}  # seconds after the checkout, by build key
        self._folders: list[Spare] = []
        self._newest: Workspace | None = None
        self._lock = Lock()

    def note_use(self, workspace: Workspace) -> None:
        self._first_use.setdefault(workspace.build_key, time.monotonic() - workspace.laid_out)

    def lender(self, idle: Sequence[Workspace]) -> Workspace | None:
        """The workspace to retire for its files, if there are none to spare."""
        if self._folders or not self._lends:
            return None
        if lender := next(filter(self._is_worth_little, reversed(idle)), None):
            self.lent[lender.build_key] = lender.build
            self._loans[lender.build_key] += 1
        return lender

    def add(self, workspace: Workspace) -> None:
        spare = workspace.vacate()
        with self._lock:
            if spare.checkouts and not self._folders:
                self._folders.append(spare)
                return
        workspace.environment.folder.discard(spare.root)

    def take(self, workspace: Workspace) -> Spare | None:
        with self._lock:
            previous, self._newest = self._newest, workspace
            spare = self._folders.pop() if self._folders else None
        # Outputs kept outside the checkout, as in $BISECTOR_CACHE, must not look up to date.
        if spare and previous and previous.root == spare.root and not self._builds:
            spare.keep_times = _setting(previous.point) == _setting(workspace.point)
        return spare

    def _is_worth_little(self, workspace: Workspace) -> bool:
        """A first run that was slow may have built something, which repeats would miss."""
        checkouts, key = workspace.layout.movable.values(), workspace.build_key
        return (
            workspace.ready
            and not workspace.has_installs
            and self._loans[key] < _LOANS
            and self._first_use[key] < sum(each.seconds for each in checkouts)
            and sum(each.inventory.size for each in checkouts) >= MANY_FILES
        )


def _setting(point: Point) -> Point:
    """All of it that does not show in its files."""
    return replace(point, commit=None, tree="", patches=(), holds=(), after=None, reverts=())
