"""Driver versions with the commit fixed, and inside a step the commits of the driver's source."""

from collections.abc import Collection, Iterator, Sequence
from dataclasses import replace
from functools import partial

from bisector.axes.base import Attribution, Axis, route_note
from bisector.axes.commits import CommitAxis, History
from bisector.axes.points import LazyPoints
from bisector.catalogues.numbers import Numbers
from bisector.errors import UsageError
from bisector.model import Change, Note, NoteKind, Point
from bisector.search.terms import Answer
from bisector.sources.project import Sources
from bisector.sources.repository import Revision

_TRY_ALL = "A bug that came and went between the ends shows only with `drivers --all`."
_NUMBERS = "No versions are known, so the steps got each whole number as $BISECTOR_DRIVER."
_MOST_NUMBERS_LISTED = 1000


class VersionAxis(Axis):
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
        self.no_change_notes = [Note(NoteKind.TRY_ALL, _TRY_ALL)] * (len(versions) > 2)
        if isinstance(versions, Numbers):
            self.no_change_notes = [Note(NoteKind.ADVICE, _NUMBERS), *self.no_change_notes]
            self.most_candidates = _MOST_NUMBERS_LISTED
        self.shares_one_build = not sources.builds_per_driver
        self._sources = sources
        self._rebuilt = partial(VersionAxis, sources, at, skip=skip)

    def indices(self, names: Collection[str]) -> tuple[int, ...]:
        if isinstance(numbers := self.names, Numbers):
            return tuple(numbers.values.index(int(name)) for name in names if name in numbers)
        return super().indices(names)

    def indices_like(self, point: Point) -> Sequence[int]:
        named = (i for i in self.indices([point.driver or ""]) if i not in self.skipped)
        return [index for index in named if self.points[index].content == point.content]

    def twins(self) -> set[int]:
        return set()

    def part(self, first: int, last: int) -> "VersionAxis":
        return self._rebuilt(self.names[first : last + 1])

    def finer(self, after: int) -> Iterator[Axis | Note]:
        sources, (old, new) = self._sources, self.names[after - 1 : after + 1]
        if not sources.has_driver_history:
            return
        point = partial(_from_source, self.points[after])
        history = History(sources, sources.driver_history, point, via=(new,), is_under_test=False)
        try:
            yield history.axis(sources.release(old), sources.release(new), _SourceAxis)
        except UsageError as error:
            yield route_note(f"The commits between {old} and {new} cannot be searched: {error}")


class _SourceAxis(CommitAxis):
    """Its ends are the two releases, built from their source."""

    needs_its_ends = True

    def attribute(self, answer: Answer, outer: Change | None) -> Attribution:
        if super().attribute(answer, outer).replaces_outer and not answer.behaviour:
            return Attribution(
                True, route_note(f"In the driver's source, first released in {self.via[0]}.")
            )
        ends = f"Built from source, {self.label(0)} and {self.label(-1)}"
        why = "do not behave as their releases do, so the cause may be in how those were built"
        if not all(
            end in answer.seen and answer.seen[end].runs for end in (0, len(self.names) - 1)
        ):
            why = "do not both give a result, so the commits between them were not searched"
        return Attribution(False, route_note(f"{ends} {why}."))


def _from_source(release: Point, revision: Revision) -> Point:
    return replace(release, source=revision.commit)
