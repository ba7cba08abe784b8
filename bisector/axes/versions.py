"""Driver versions, with the commit fixed."""

from collections.abc import Collection
from functools import partial

from bisector.axes.base import Axis
from bisector.model import Note, NoteKind
from bisector.sources.project import Sources
from bisector.sources.repository import Revision

_TRY_ALL = "A bug that came and went between the ends shows only with `drivers --all`."


class VersionAxis(Axis):
    kind = "drivers"
    noun = "version"

    def __init__(
        self, sources: Sources, at: Revision | None, versions: list[str], skip: Collection[str] = ()
    ) -> None:
        super().__init__([sources.point(at, version) for version in versions], versions, skip)
        self.no_change_notes = [Note(NoteKind.TRY_ALL, _TRY_ALL)] * (len(versions) > 2)
        self._rebuilt = partial(VersionAxis, sources, at, skip=skip)

    def part(self, first: int, last: int) -> "VersionAxis":
        return self._rebuilt(self.names[first : last + 1])
