"""The points that may be probed. An axis may have billions, so they are never listed."""

from bisect import bisect_left, bisect_right
from collections.abc import Sequence
from typing import overload


class Allowed(Sequence[int]):
    """The indices of `span`, without those of `skipped`, which is sorted."""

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
            return Allowed(range(self[ranks[0]], self[ranks[-1]] + 1), skipped) if ranks else ()
        # Each skipped point before it moves it up by one.
        index = self._span.start + range(len(self))[rank]
        return index + bisect_right(range(len(skipped)), index, key=lambda k: skipped[k] - k)
