"""The axis with which `triage` tells whether the commit or the driver is to blame."""

from collections.abc import Sequence

from bisector.axes.base import Axis
from bisector.model import AxisKind, Point


class CornerAxis(Axis):
    """Three points: the old commit and driver, one of the two moved on, and both moved on."""

    kind = "commits"  # the JSON has no kind for a change that may lie in either
    noun = "corner"

    def __init__(self, old: Point, between: Point, new: Point) -> None:
        super().__init__([old, between, new], [point.label for point in (old, between, new)])

    def moves(self, after: int) -> AxisKind:
        """Returns whether the step to `after` moves the commit or the driver."""
        old, new = self.points[after - 1 : after + 1]
        return "commits" if old.driver == new.driver else "drivers"

    def candidates(self, before: int, after: int) -> Sequence[str]:
        return ()
