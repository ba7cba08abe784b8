"""A list of points that are made on demand, since a search looks at few of a long axis's."""

from collections.abc import Callable, Sequence
from typing import overload

from bisector.model import Point


class LazyPoints(Sequence[Point]):
    """A sequence that calls `point_at(index)` each time that a point is asked for."""

    def __init__(self, length: int, point_at: Callable[[int], Point]) -> None:
        self._indices = range(length)
        self._point_at = point_at

    def __len__(self) -> int:
        return len(self._indices)

    @overload
    def __getitem__(self, index: int) -> Point: ...

    @overload
    def __getitem__(self, index: slice) -> list[Point]: ...

    def __getitem__(self, index: int | slice) -> Point | list[Point]:
        if isinstance(index, slice):
            return list(map(self._point_at, self._indices[index]))
        return self._point_at(self._indices[index])
