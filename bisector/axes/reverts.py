"""Reverts a culprit on the newer end of an axis, and compares that end with and without it."""

from collections.abc import Sequence
from dataclasses import replace
from functools import cache
from typing import TYPE_CHECKING

from bisector import text
from bisector.axes.base import Axis, Cure
from bisector.errors import Untestable, UsageError
from bisector.model import Culprit, Point
from bisector.progress import waiting
from bisector.sources.repository import GitError

if TYPE_CHECKING:
    from bisector.axes.commits import History


class RevertAxis(Axis):
    """Two points: the newer end as it is, and a point without the culprit's break.

    The second is either the newer end with the culprit reverted, or a commit that may have fixed
    the break for a while.
    """

    kind = "commits"
    advice_if_ends_fail = ""

    def __init__(self, newest: Point, without: Point) -> None:
        name = text.short(newest.commit or "")
        other = f"{name} with the revert" if without.commit == newest.commit else without.label
        super().__init__([newest, without], [name, other])


def prepare_cure(history: "History", axis: Axis, culprit: Culprit) -> Cure | None:
    """Reverts a commit on the newer end of `axis`. Returns None if that cannot be done or built."""
    good, bad = axis.names[0], axis.names[-1]
    newest = axis.points[-1]
    if not _can_be_reverted(history, culprit, newest):
        return None
    point = replace(newest, reverts=(culprit, *newest.reverts))
    try:
        with waiting(f"the revert of {culprit.commit[:12]}"):
            revert = history.sources.revert(point)
    except (Untestable, UsageError, GitError):  # for example, the submodule has since been removed
        return None
    if revert.moves_submodule:
        return None

    later = _later_moves(history, axis, culprit) if culprit.submodule else revert.possible_fixes
    worth_testing = [c for c in later if c != bad and c not in history.scope.skipped]
    possible_fixes = list(map(history.point, history.repository.revisions(worth_testing)))
    axis_since = cache(lambda commit: history.axis(commit, bad))
    if culprit.submodule:
        return Cure(point, revert, None, possible_fixes, None, axis_since)
    axis_with_revert = cache(lambda: history.with_reverted(culprit, bad).axis(good, bad))
    parent_of_last = _parent_of_last(history, culprit, later)
    return Cure(point, revert, axis_with_revert, possible_fixes, parent_of_last, axis_since)


def _can_be_reverted(history: "History", culprit: Culprit, newest: Point) -> bool:
    if history.artifacts.cannot_build or newest.holds:
        return False
    if culprit.submodule:
        is_pinned = any(pin.files[0] == culprit.submodule for pin in history.pins)
        return not (is_pinned or newest.reverts)
    return history.repository.merge_base(culprit.commit, newest.commit or "") == culprit.commit


def _later_moves(history: "History", axis: Axis, culprit: Culprit) -> list[str]:
    """Returns the commits that move the culprit's submodule after the commit that brought it."""
    moving = history.repository.touching(culprit.brought_by, axis.names[-1], [culprit.submodule])
    return [name for name in axis.names if name in moving]


def _parent_of_last(history: "History", culprit: Culprit, commits: Sequence[str]) -> Point | None:
    """Returns a parent of the last of several commits that contains the culprit, unless skipped."""
    if len(commits) < 2:
        return None
    repository = history.repository
    for parent in repository.parents(commits[-1]):
        has_culprit = repository.merge_base(culprit.commit, parent) == culprit.commit
        if has_culprit and parent not in history.scope.skipped:
            return history.point(repository.revision(parent))
    return None
