"""A lazy sequence of the points that may be probed. An axis may have too many to list."""

from bisect import bisect_left, bisect_right
from collections.abc import Sequence
from typing import overload


class Allowed(Sequence[int]):
    """The indices in `span` that are not in `skipped`, which must be sorted."""

    def __init__(self, span: range, skipped: Sequence[int]) -> None:
        self._span = span
        self._skipped = skipped[bisect_left(skipped, span.start) : bisect_left(skipped, span.stop)]

    def __len__(self) -> int:
        return len(self._span) - len(self._skipped)

    @overload
    def __getitem__(self, rank: int) -> int: ...

    @overload
    def __getitem__(self, rank: slice) -> Sequence[int]: ...

    def __getitem__(self, rank: int | slice) -> int | Sequence[int]:
        skipped = self._skipped
        if isinstance(rank, slice):
            ranks = range(len(self))[rank]
            if not ranks:
                return ()
            return Allowed(range(self[ranks[0]], self[ranks[-1]] + 1), skipped)
        # Start from where the point would be if nothing were skipped. Each skipped point before it
        # moves it up by one, and the k-th of those lies before it if skipped[k] - k <= index.
        index = self._span.start + range(len(self))[rank]
        return index + bisect_right(range(len(skipped)), index, key=lambda k: skipped[k] - k)
