"""Tells whether a build can be run where an earlier one has left its files."""

from bisector.model import Point

NOTE = "The build fails where an earlier one has left its files, so each now starts from nothing."
_TRIES = 2


class Moves:
    """How builds in moved workspaces have gone. One that starts with `mkdir build` never works."""

    def __init__(self) -> None:
        self.have_worked = False
        self._failed: set[Point] = set()
        self._failed_only_when_moved: set[Point] = set()

    @property
    def always_fail(self) -> bool:
        return len(self._failed_only_when_moved) >= _TRIES and not self.have_worked

    def failed_at(self, point: Point) -> None:
        self._failed.add(point)

    def built_clean(self, point: Point) -> None:
        self._failed_only_when_moved |= self._failed & {point}
