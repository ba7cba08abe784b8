"""The newer end as it is, and without a culprit: reverted, or mended at an earlier commit."""

from bisector import text
from bisector.axes.base import Axis
from bisector.model import Point


class RevertAxis(Axis):
    kind = "commits"
    further_back = ""

    def __init__(self, newest: Point, without: Point) -> None:
        name = text.short(newest.commit or "")
        other = f"{name} with the revert" if without.commit == newest.commit else without.label
        super().__init__([newest, without], [name, other])
