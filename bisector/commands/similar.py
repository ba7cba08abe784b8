"""Compares a new search with the unfinished ones, which the user may have meant to resume.

If one differs only in its range, the new search keeps the probes that lie in its own range. If one
differs in something else, such as the test command, a note says why the search starts afresh.
"""

from typing import NamedTuple

from bisector import text
from bisector.config.identity import RANGE, TESTS, differences
from bisector.model import Point
from bisector.progress import Progress
from bisector.sources.repository import Repository
from bisector.storage import journal as journals
from bisector.storage import older_formats
from bisector.storage.entries import SavedInvocation
from bisector.storage.journal import Journal
from bisector.storage.view import JournalView

_RECENT_SEARCHES = 20  # how many of the latest searches are compared
_MOST_DIFFERENCES = 4  # with more, the other search is not worth a mention


class _Similar(NamedTuple):
    """An unfinished search, and the parts of its key that differ from the new search's."""

    search: JournalView
    differences: list[str]


def take_over_from_similar(
    journal: Journal, call: SavedInvocation, repository: Repository | None, progress: Progress
) -> None:
    """Copies what a new journal can use from the most similar search, and tells the user."""
    similar = _most_similar(journal.view.header.command, call)
    if similar and (message := _take_over(journal, call, repository, similar)):
        progress.note(message)


def _most_similar(command: str, call: SavedInvocation) -> _Similar | None:
    """Picks among the project's unfinished searches. One that differs only in its range wins."""
    candidates = []
    for other in journals.recent(_RECENT_SEARCHES, unfinished=True):
        if (
            not other.invocation
            or other.invocation.project != call.project
            or other.header.command != command
        ):
            continue
        if not other.probes or other.is_finished:
            continue
        differing = differences(other.invocation.parts, call.parts)
        is_unrelated = RANGE in differing and TESTS in differing
        if not is_unrelated:
            candidates.append(_Similar(other, differing))
    return min(
        candidates,
        key=lambda each: (each.differences != [RANGE], len(each.differences)),
        default=None,
    )


def _take_over(
    journal: Journal, call: SavedInvocation, repository: Repository | None, similar: _Similar
) -> str:
    """Copies the probes that are still valid. Returns what to tell the user, if anything."""
    other, differing = similar
    name = f"search {other.header.id}"
    if not differing:
        return f"Starting afresh, since the same {name} is running." if other.is_running else ""
    if len(differing) > _MOST_DIFFERENCES:
        return ""
    if older_formats.are_only_inherited_variables(differing, call.parts):
        journal.adopt(other, lambda _: True)
        return f"Going on from the unfinished {name}."
    if differing != [RANGE]:
        return f"Starting afresh. The unfinished {name} differs in: {', '.join(differing)}."

    older, newer = call.span
    commits = {older, *repository.between(older, newer)} if repository and older and newer else None

    def is_in_range(point: Point) -> bool:
        in_versions = not call.versions or point.driver in call.versions
        return in_versions and (commits is None or point.commit in commits)

    journal.adopt(other, is_in_range)
    if not journal.view.probes:
        return (
            f"Starting afresh. The unfinished {name} differs in {RANGE}, with no probe in this one."
        )
    kept = text.count(len(journal.view.probes), "probe")
    return f"Keeping {kept} of the unfinished {name}, which differs in {RANGE}."
