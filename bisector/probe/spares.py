"""Passes used folders on to new workspaces, since updating a checkout is quicker than making one.

A retired workspace leaves its folder as a spare. If the recipe has no build step, a workspace that
is still wanted may *lend* its folder too. Its point still counts as kept, since nothing has to be
built to get it back.
"""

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

MANY_FILES = 1000  # with fewer files, a new checkout takes no longer than updating an old one
_MOST_LOANS = 4  # of one point's folder; by then, getting it back has cost as much as a checkout


class Spares:
    """Owns the folder of a retired workspace, until a new workspace takes it."""

    def __init__(self, recipe: Recipe) -> None:
        self.lent: dict[str, KeptBuild] = {}  # the points that have lent their folder, by build key
        self._has_build_step = bool(recipe.build.scripts)
        workspaces_move = (
            recipe.build.incremental or recipe.build.inputs or not recipe.build.per_driver
        )
        self._allows_loans = not (
            self._has_build_step or workspaces_move or recipe.hooks.activate_driver
        )
        self._loans: Counter[str] = Counter()  # by build key
        # How long each build key's first probe took after its checkout.
        self._first_probe_seconds: dict[str, float] = {}
        self._folders: list[Spare] = []  # at most one
        self._newest: Workspace | None = None  # the last one to be checked out
        self._lock = Lock()

    def note_use(self, workspace: Workspace) -> None:
        """Records that a probe has just ended in this workspace."""
        seconds = time.monotonic() - workspace.laid_out_at
        self._first_probe_seconds.setdefault(workspace.build_key, seconds)

    def choose_lender(self, idle: Sequence[Workspace]) -> Workspace | None:
        """If there is no spare folder, picks a workspace to lend its own, and records the loan."""
        if self._folders or not self._allows_loans:
            return None
        if lender := next(filter(self._is_cheap_to_get_back, reversed(idle)), None):
            self.lent[lender.build_key] = lender.build
            self._loans[lender.build_key] += 1
        return lender

    def add(self, workspace: Workspace) -> None:
        """Shuts a workspace down, and keeps its folder unless there is a spare one already."""
        spare = workspace.vacate()
        with self._lock:
            if spare.checkouts and not self._folders:
                self._folders.append(spare)
                return
        workspace.environment.folder.discard(spare.root)

    def take(self, workspace: Workspace) -> Spare | None:
        """Hands the spare folder, if there is one, to a new workspace."""
        with self._lock:
            previous = self._newest
            self._newest = workspace
            spare = self._folders.pop() if self._folders else None
        # Tests may build outside the checkout, as in $BISECTOR_CACHE. Unchanged files keep their
        # times only if those outputs were last built from this folder, with the same settings.
        if spare and previous and previous.root == spare.root and not self._has_build_step:
            settings = _apart_from_files(workspace.point)
            spare.keep_times = _apart_from_files(previous.point) == settings
        return spare

    def _is_cheap_to_get_back(self, workspace: Workspace) -> bool:
        """Whether lending the workspace's folder saves more time than it may cost later.

        A first probe that was slow may have built something, which a loan would throw away.
        """
        checkouts = workspace.layout.movable.values()
        key = workspace.build_key
        return (
            workspace.ready
            and not workspace.has_installs
            and self._loans[key] < _MOST_LOANS
            and self._first_probe_seconds[key] < sum(each.seconds for each in checkouts)
            and sum(each.inventory.size for each in checkouts) >= MANY_FILES
        )


def _apart_from_files(point: Point) -> Point:
    """Returns the parts of a point that do not show in its files, such as its driver."""
    return replace(point, commit=None, tree="", patches=(), holds=(), after=None, reverts=())
