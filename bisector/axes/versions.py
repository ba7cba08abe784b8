"""Driver versions as an axis, and the commits of the driver's source between two versions."""

from collections.abc import Collection, Iterator, Sequence
from dataclasses import replace
from functools import partial

from bisector.axes.base import Attribution, Axis, route_note
from bisector.axes.commit_axis import CommitAxis
from bisector.axes.commits import History
from bisector.axes.points import LazyPoints
from bisector.catalogues.numbers import Numbers
from bisector.conclusions import Note, NoteKind
from bisector.errors import UsageError
from bisector.model import Change, Point
from bisector.search.terms import Answer
from bisector.sources.project import Sources
from bisector.sources.repository import Revision

_TRY_ALL = "A bug that came and went between the ends shows only with `drivers --all`."
_NUMBERS = "No versions are known, so the steps got each whole number as $BISECTOR_DRIVER."
_MOST_NUMBERS_LISTED = 1000  # as candidates in a report


class VersionAxis(Axis):
    """Versions of the driver, oldest first, with the project fixed at the commit `at`."""

    kind = "drivers"
    noun = "version"

    def __init__(
        self,
        sources: Sources,
        at: Revision | None,
        versions: Sequence[str],
        skip: Collection[str] = (),
    ) -> None:
        points = LazyPoints(len(versions), lambda index: sources.point(at, versions[index]))
        super().__init__(points, versions, skip)
        notes = []
        if isinstance(versions, Numbers):
            notes.append(Note(NoteKind.ADVICE, _NUMBERS))
            self.most_candidates = _MOST_NUMBERS_LISTED
        if len(versions) > 2:
            notes.append(Note(NoteKind.TRY_ALL, _TRY_ALL))
        self.no_change_notes = notes
        self.shares_one_build = not sources.builds_per_driver
        self._sources = sources
        self._with_versions = partial(VersionAxis, sources, at, skip=skip)

    # A range of numbers can be far too long to go through, so the next three methods do not.

    def indices(self, names: Collection[str]) -> tuple[int, ...]:
        numbers = self.names
        if isinstance(numbers, Numbers):
            return tuple(numbers.values.index(int(name)) for name in names if name in numbers)
        return super().indices(names)

    def indices_like(self, point: Point) -> Sequence[int]:
        return [
            index
            for index in self.indices([point.driver or ""])
            if index not in self.skipped and self.points[index].content == point.content
        ]

    def twins(self) -> set[int]:
        return set()

    def part(self, first: int, last: int) -> "VersionAxis":
        """Returns the part of this axis from `first` to `last`, both included."""
        return self._with_versions(self.names[first : last + 1])

    def finer(self, after: int) -> Iterator[Axis | Note]:
        """Yields the commits between two releases, if the recipe can build the driver's source."""
        sources = self._sources
        old, new = self.names[after - 1 : after + 1]
        if not sources.has_driver_history:
            return
        point = partial(_built_from_source, self.points[after])
        history = History(sources, sources.driver_history, point, via=(new,), is_under_test=False)
        try:
            yield history.axis(
                sources.driver_commit(old), sources.driver_commit(new), _DriverSourceAxis
            )
        except UsageError as error:
            yield route_note(f"The commits between {old} and {new} cannot be searched: {error}")


class _DriverSourceAxis(CommitAxis):
    """The driver's commits between two releases. The ends are those releases, built from source."""

    needs_its_ends = True

    def attribution(self, answer: Answer, outer: Change | None) -> Attribution:
        if super().attribution(answer, outer).replaces_outer and not answer.behaviour:
            note = route_note(f"In the driver's source, first released in {self.via[0]}.")
            return Attribution(True, note)
        ends = 0, len(self.names) - 1
        if all(end in answer.seen and answer.seen[end].runs for end in ends):
            why = "do not behave as their releases do, so the cause may be in how those were built"
        else:
            why = "do not both give a result, so the commits between them were not searched"
        note = route_note(f"Built from source, {self.label(0)} and {self.label(-1)} {why}.")
        return Attribution(False, note)


def _built_from_source(release: Point, revision: Revision) -> Point:
    return replace(release, source=revision.commit)
