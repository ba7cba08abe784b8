"""What is believed about the place of a change before any probe. It steers, and is no evidence."""

from array import array
from bisect import bisect_left
from collections.abc import Sequence
from itertools import accumulate


class Prior:
    """Each step is as likely as any other."""

    binding = False  # it is followed even where that could cost more than the allowance

    def up_to(self, index: int) -> float:
        """The weight of the steps up to this point."""
        return index

    def between(self, low: int, high: int) -> float:
        return self.up_to(high) - self.up_to(low)

    def share(self, low: int, index: int, high: int) -> float:
        """The chance that a change after `low` and up to `high` has come by `index`."""
        if not low < index < high:
            return float(index >= high)
        return self.between(low, index) / self.between(low, high)

    def point_at(self, low: int, high: int, share: float) -> int:
        """The point whose `share` is nearest to this one."""
        return low + round((high - low) * share)


EVEN = Prior()


class Weighted(Prior):
    """`weights[i]` is that of the step to point i. All but the first must be above zero."""

    def __init__(self, weights: Sequence[float], *, binding: bool = False) -> None:
        self.binding = binding
        self._sums = array("d", accumulate(weights[1:], initial=0.0))

    def up_to(self, index: int) -> float:
        return self._sums[min(max(index, 0), len(self._sums) - 1)]

    def point_at(self, low: int, high: int, share: float) -> int:
        wanted = self.up_to(low) + share * self.between(low, high)
        above = bisect_left(self._sums, wanted, low + 1, high)
        nearest = min(above - 1, above, key=lambda index: abs(self._sums[index] - wanted))
        # However lopsided the cut, one inside tells more than one at an end.
        return min(max(nearest, low + 1), high - 1) if high - low > 1 else nearest
