"""Triage's way from the old commit and driver to the new ones, moving one of them at a time."""

from collections.abc import Sequence

from bisector.axes.base import Axis
from bisector.model import AxisKind, Point


class CornerAxis(Axis):
    kind = "commits"  # JSON has no name for a change that neither axis is known to hold
    noun = "corner"

    def __init__(self, old: Point, between: Point, new: Point) -> None:
        super().__init__([old, between, new], [point.label for point in (old, between, new)])

    def moves(self, after: int) -> AxisKind:
        old, new = self.points[after - 1 : after + 1]
        return "commits" if old.driver == new.driver else "drivers"

    def candidates(self, before: int, after: int) -> Sequence[str]:
        return ()
