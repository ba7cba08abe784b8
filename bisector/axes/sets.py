"""Lays a set of changes out as an axis, so that the usual search can look for the guilty one.

With the changes A, B and C, the points are {}, {A}, {A, B} and {A, B, C}. If the test first fails
at {A, B}, then B is needed for the failure. `engine.smallest_set` then holds B at every point, and
searches the changes before it for any that are needed too.
"""

from collections.abc import Callable, Collection, Iterator, Sequence
from dataclasses import dataclass, replace
from math import ceil

from bisector.axes.base import Axis
from bisector.conclusions import Note
from bisector.model import AxisKind, Point, order_label, several

# Each point lists all its changes, which takes memory. So a longer list is searched in groups
# first, and then inside the guilty group.
_MOST_STEPS = 256


@dataclass(frozen=True)
class Changes:
    """Things that a point can have or lack, in any combination.

    They are the lines that differ between two environments, the tests that run before another, or
    the files, flags or functions of a build.
    """

    kind: AxisKind
    base: Point  # the point that has none of them
    items: Sequence[str]
    describe: Callable[[str], str] = str  # gives an item's name for a report
    point_with: Callable[[tuple[str, ...]], Point] | None = None  # unless it is `env` or `order`

    def point(self, chosen: Collection[str]) -> Point:
        """Returns the point that has just these changes."""
        wanted = set(chosen)
        ordered = tuple(item for item in self.items if item in wanted)
        if self.point_with:
            return self.point_with(ordered)
        if self.kind == "order":
            return replace(self.base, after=ordered)
        return replace(self.base, changes=ordered, name=self._environment_name(ordered))

    def _environment_name(self, changes: Sequence[str]) -> str:
        if not changes:
            return "GOOD"
        if len(changes) == len(self.items):
            return "BAD"
        if len(changes) <= 2:
            return f"GOOD with {' and '.join(changes)} changed"
        return f"GOOD with {several(changes, 'changes')}"

    def axis(self) -> "SetAxis":
        return SetAxis(self, self.items)


class SetAxis(Axis):
    """Every point has the `held` changes, and more of those in `line` than the point before it.

    The first point has the first `start` changes of the line.
    """

    is_chronological = False

    def __init__(
        self, changes: Changes, line: Sequence[str], held: Sequence[str] = (), start: int = 0
    ) -> None:
        self.changes = changes
        self.line = list(line)
        self.held = list(held)
        self.kind = changes.kind
        if changes.kind == "order":
            self.differs_only_in_runs = True
            self.noun = "earlier test"
            self.advice_if_ends_fail = "The test also fails when it runs alone."
            nothing = "no other test"
        else:
            self.noun = "change"
            self.advice_if_ends_fail = "The test fails with GOOD too."
            nothing = "GOOD"
        stride = max(1, ceil((len(line) - start) / _MOST_STEPS))
        self._cuts = [*range(start, len(line), stride), len(line)]  # how many each point has
        names = [changes.describe(line[cut - 1]) if cut else nothing for cut in self._cuts]
        super().__init__([changes.point([*held, *line[:cut]]) for cut in self._cuts], names)

    def between(self, before: int, after: int) -> list[str]:
        """Returns the changes that the point `after` has, and the point `before` lacks."""
        return self.line[self._cuts[before] : self._cuts[after]]

    def up_to(self, index: int) -> list[str]:
        """Returns the changes of the line that this point has."""
        return self.line[: self._cuts[index]]

    def label(self, index: int) -> str:
        point = self.points[index]
        if self.kind == "order":
            return order_label(point.after or ())
        return point.variant or point.name

    def span(self, before: int, after: int) -> str:
        candidates = self.candidates(before, after)
        if len(candidates) < 2:
            return self.place(after)
        return f"between {candidates[0]} and {candidates[-1]}"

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
        """Returns this axis with the first change between two points moved behind the others."""
        first, *others = self.between(before, after)
        line = [*self.up_to(before), *others, first, *self.line[self._cuts[after] :]]
        return SetAxis(self.changes, line, self.held)


class ReleaseAxis(Axis):
    """The releases of one package, each with the other changes that the failure needs."""

    kind = "env"
    noun = "release"

    def __init__(self, without: Point, changed: Point, pins: list[str]) -> None:
        inner = (
            replace(changed, release=pin, name=f"{without.name}, and {pin}") for pin in pins[1:-1]
        )
        super().__init__([without, *inner, changed], pins)

    def place(self, index: int) -> str:
        return f"with {self.names[index]}"
