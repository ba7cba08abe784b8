"""A new search that is nearly an unfinished one: says why it is new, or goes on from that one."""

from bisector import text
from bisector.config.identity import RANGE, TESTS, differences
from bisector.model import Point
from bisector.progress import Progress
from bisector.sources.repository import Repository
from bisector.storage import journal as journals
from bisector.storage import older_formats
from bisector.storage.entries import SavedInvocation
from bisector.storage.journal import Journal

_SEARCHES = 20  # the latest are looked at
_MOST_DIFFERENCES = 4


def take_over_from_similar(
    journal: Journal, call: SavedInvocation, repository: Repository | None, progress: Progress
) -> None:
    if news := _take_over(journal, call, repository):
        progress.note(news)


def _take_over(journal: Journal, call: SavedInvocation, repository: Repository | None) -> str:
    """Returns what to tell the user, if anything."""
    header = journal.view.header
    similar = [
        (differences(other.call.parts, call.parts), other)
        for other in journals.recent(_SEARCHES, unfinished=True)
        if other.call and other.call.project == call.project and other.probes
        if other.header.command == header.command and not other.is_finished
    ]
    similar = [each for each in similar if not {RANGE, TESTS} <= {*each[0]}]
    if not similar:
        return ""
    differing, other = min(similar, key=lambda each: (each[0] != [RANGE], len(each[0])))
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

    def applies(point: Point) -> bool:
        in_versions = not call.versions or point.driver in call.versions
        return in_versions and (commits is None or point.commit in commits)

    journal.adopt(other, applies)
    if not (kept := len(journal.view.probes)):
        return (
            f"Starting afresh. The unfinished {name} differs in {RANGE}, with no probe in this one."
        )
    return (
        f"Keeping {text.count(kept, 'probe')} of the unfinished {name}, which differs in {RANGE}."
    )
