"""The newer end as it is, and with a culprit reverted."""

from bisector import text
from bisector.axes.base import Axis
from bisector.model import Point


class RevertAxis(Axis):
    kind = "commits"
    further_back = ""

    def __init__(self, newest: Point, reverted: Point) -> None:
        name = text.short(newest.commit or "")
        super().__init__([newest, reverted], [name, f"{name} with the revert"])
