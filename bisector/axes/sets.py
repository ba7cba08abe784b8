"""A set of changes as a line: each point has one more of them than the point before it."""

from collections.abc import Callable, Collection, Iterator, Sequence
from dataclasses import dataclass, replace
from math import ceil

from bisector.axes.base import Axis
from bisector.model import AxisKind, Note, Point

_MOST_STEPS = 256  # a point lists its changes, so a longer line goes by runs of them first


@dataclass(frozen=True)
class Changes:
    """The lines that differ between two environments, or the tests that run before a victim."""

    kind: AxisKind
    base: Point
    items: Sequence[str]
    describe: Callable[[str], str] = str
    point_with: Callable[[tuple[str, ...]], Point] | None = None  # for items of any other kind

    def point(self, chosen: Collection[str]) -> Point:
        wanted = set(chosen)
        ordered = tuple(item for item in self.items if item in wanted)
        if self.point_with:
            return self.point_with(ordered)
        if self.kind == "order":
            return replace(self.base, after=ordered)
        return replace(self.base, changes=ordered)

    def axis(self) -> "SetAxis":
        return SetAxis(self, self.items)


class SetAxis(Axis):
    """From the `held` changes alone, through the others in the order of `line`."""

    has_a_past = False

    def __init__(
        self, changes: Changes, line: Sequence[str], held: Sequence[str] = (), start: int = 0
    ) -> None:
        self.changes, self.line, self.held = changes, list(line), list(held)
        self.kind, self.has_one_build = changes.kind, changes.kind == "order"
        self.noun = "earlier test" if self.has_one_build else "change"
        self.further_back = "It fails by itself." if self.has_one_build else "GOOD fails too."
        stride = max(1, ceil((len(line) - start) / _MOST_STEPS))
        self._cuts = [*range(start, len(line), stride), len(line)]
        nothing = "no other test" if self.has_one_build else "GOOD"
        names = [changes.describe(line[cut - 1]) if cut else nothing for cut in self._cuts]
        super().__init__([changes.point([*held, *line[:cut]]) for cut in self._cuts], names)

    def between(self, before: int, after: int) -> list[str]:
        return self.line[self._cuts[before] : self._cuts[after]]

    def up_to(self, index: int) -> list[str]:
        return self.line[: self._cuts[index]]

    def label(self, index: int) -> str:
        if self._cuts[index] < 2:
            return self.names[index]
        return f"all up to {self.names[index]}"

    def place(self, index: int) -> str:
        name = self.names[index]
        if self.kind == "order":
            return f"after {name}"
        return name if name.startswith("without ") else f"with {name}"

    def candidates(self, before: int, after: int) -> Sequence[str]:
        return list(map(self.changes.describe, self.between(before, after)))

    def finer(self, after: int) -> Iterator[Axis | Note]:
        if len(self.between(after - 1, after)) > 1:
            yield SetAxis(self.changes, self.up_to(after), self.held, self._cuts[after - 1])

    def postponing(self, before: int, after: int) -> "SetAxis":
        """With the first change between two points moved behind the others."""
        first, *others = self.between(before, after)
        line = [*self.up_to(before), *others, first, *self.line[self._cuts[after] :]]
        return SetAxis(self.changes, line, self.held)


class ReleaseAxis(Axis):
    """One package's releases, with the changes that the failure needs besides."""

    kind = "env"
    noun = "release"

    def __init__(self, without: Point, changed: Point, pins: list[str]) -> None:
        inner = (replace(changed, release=pin) for pin in pins[1:-1])
        super().__init__([without, *inner, changed], pins)

    def place(self, index: int) -> str:
        return f"with {self.names[index]}"
