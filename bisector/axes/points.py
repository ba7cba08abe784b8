"""The points of a long axis, of which a search ever looks at only a few."""

from collections.abc import Callable, Sequence
from typing import overload

from bisector.model import Point


class LazyPoints(Sequence[Point]):
    def __init__(self, length: int, point_at: Callable[[int], Point]) -> None:
        self._indices, self._point_at = range(length), point_at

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
