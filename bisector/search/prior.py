"""How likely each point is to be the culprit, before any probe has been made.

The prior steers the choice of probes. It is no evidence, so a verdict must also hold without it.
"""

from array import array
from bisect import bisect_left
from collections.abc import Sequence
from itertools import accumulate


class Prior:
    """The even prior, in which every point has the same weight."""

    binding = False  # if True, it is followed even where that could exceed PRIOR_ALLOWANCE

    def up_to(self, index: int) -> float:
        """Returns the total weight of the candidates up to and including this point."""
        return index

    def between(self, low: int, high: int) -> float:
        """Returns the total weight of the candidates after `low`, up to and including `high`."""
        return self.up_to(high) - self.up_to(low)

    def share(self, low: int, index: int, high: int) -> float:
        """Returns the chance that a change between `low` and `high` has happened by `index`."""
        if index >= high:
            return 1.0
        if index <= low:
            return 0.0
        return self.between(low, index) / self.between(low, high)

    def point_at(self, low: int, high: int, share: float) -> int:
        """Returns the point that comes nearest to having this share of the weight up to it."""
        return low + round((high - low) * share)


EVEN = Prior()


class Weighted(Prior):
    """A prior in which point i has the weight `weights[i]`.

    The first weight is ignored, as the older end cannot be the culprit. The rest must be positive.
    """

    def __init__(self, weights: Sequence[float], *, binding: bool = False) -> None:
        self.binding = binding
        self._sums = array("d", accumulate(weights[1:], initial=0.0))

    def up_to(self, index: int) -> float:
        return self._sums[min(max(index, 0), len(self._sums) - 1)]

    def point_at(self, low: int, high: int, share: float) -> int:
        wanted = self.up_to(low) + share * self.between(low, high)
        above = bisect_left(self._sums, wanted, low + 1, high)
        nearest = min(above - 1, above, key=lambda index: abs(self._sums[index] - wanted))
        # However lopsided the weights are, a point inside tells more than `low` or `high` would.
        return min(max(nearest, low + 1), high - 1) if high - low > 1 else nearest
