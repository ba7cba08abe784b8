"""Learns whether the project can be built on top of an earlier build.

Some cannot, such as one whose build starts with `mkdir build`. Trying would waste time at each
point, so bisector gives up on it once a few points have failed that way but built from nothing.
"""

from bisector.model import Point

NOTE = "The build fails where an earlier one has left its files, so each now starts from nothing."
_FAILURES_TO_GIVE_UP = 2


class MoveHistory:
    """Records how builds have gone in workspaces that were moved from another point."""

    def __init__(self) -> None:
        self.have_worked = False  # at least one such build has succeeded
        self._failed: set[Point] = set()
        self._failed_only_when_moved: set[Point] = set()

    @property
    def always_fail(self) -> bool:
        return len(self._failed_only_when_moved) >= _FAILURES_TO_GIVE_UP and not self.have_worked

    def failed_at(self, point: Point) -> None:
        """Records that the point's build failed in a moved workspace."""
        self._failed.add(point)

    def built_clean(self, point: Point) -> None:
        """Records that the point's build succeeded in a new workspace."""
        if point in self._failed:
            self._failed_only_when_moved.add(point)
