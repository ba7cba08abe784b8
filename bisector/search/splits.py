"""Chooses where to split a range of points that have not been probed.

Plain binary search takes the middle. These functions generalise that in three ways:

- `quantiles` serves several workers. Three of them split points 0 to 100 at 50, 25 and 75.
- `best_cut` serves one worker. It follows the prior, and prefers points that are quick to build.
- `best_testable` keeps clear of untestable points. If 50 does not build, 49 and 51 probably do not
  either, so it tries a point well to one side.
"""

from bisect import bisect_left
from collections.abc import Callable, Collection, Iterator
from itertools import pairwise

from bisector.search import constants as tuned
from bisector.search.posterior import entropy
from bisector.search.prior import EVEN, Prior
from bisector.search.terms import Question

# (low, high, the probability that the change lies after `low`, and at or before `high`)
Span = tuple[int, int, float]


def quantiles(prior: Prior, spans: list[Span], pending: Collection[int], count: int) -> list[int]:
    """Returns `count` points that, with those pending, cut the probability into near-equal parts.

    The points nearest to the median come first.
    """

    def chance_up_to(index: int) -> float:
        return sum(chance * prior.share(low, index, high) for low, high, chance in spans)

    def index_at(remaining: float) -> int:
        for low, high, chance in spans:
            if remaining <= chance:
                return prior.point_at(low, high, remaining / chance)
            remaining -= chance
        return spans[-1][1]

    # The pending probes cut the probability into parts. Each new cut goes to the part whose pieces
    # are the largest so far.
    parts = list(pairwise(sorted({0.0, 1.0, *map(chance_up_to, pending)})))
    cuts_in = dict.fromkeys(parts, 0)
    for _ in range(count):
        coarsest = max(parts, key=lambda part: (part[1] - part[0]) / (cuts_in[part] + 1))
        cuts_in[coarsest] += 1
    levels = [
        start + (stop - start) * cut / (cuts + 1)
        for (start, stop), cuts in cuts_in.items()
        for cut in range(1, cuts + 1)
    ]
    return [index_at(level) for level in sorted(levels, key=lambda level: abs(level - 0.5))]


def best_testable(
    question: Question,
    low: int,
    high: int,
    untestable: Collection[int],
    taken: Collection[int],
    artifacts: Collection[int],
) -> int | None:
    """Returns the best point between two, given the untestable ones, or None if none is worth it.

    A point's score is what it would tell, times its chance of being testable. That chance grows
    with its distance from the untestable points. A gap between two of those is sampled only while
    it is large, so a whole untestable range costs about two binary searches, one for each edge.
    """
    blocked = sorted(index for index in untestable if low < index < high)
    blocked_width = blocked[-1] - blocked[0] if blocked else 0
    reach = blocked_width + tuned.UNTESTABLE_REACH
    borders = sorted({low, high, *blocked, *(index for index in taken if low < index < high)})

    def score(index: int) -> float:
        distance = min((abs(index - other) for other in blocked), default=high - low)
        chance_testable = distance / (distance + reach)
        if blocked and blocked[0] < index < blocked[-1]:
            chance_testable /= tuned.ENCLOSED_ODDS
        return entropy(question.prior.share(low, index, high)) * chance_testable

    def samples() -> Iterator[int]:
        for left, right in pairwise(borders):
            is_enclosed = bool(blocked) and blocked[0] <= left and right <= blocked[-1]
            is_small = (right - left) * tuned.ENCLOSED_ODDS <= high - low
            if is_enclosed and is_small and high - low > tuned.SHORT_RANGE:
                continue
            gap = question.between(left, right)
            for part in range(2, tuned.SAMPLES_PER_GAP - 1):
                rank = (len(gap) + 1) * part // tuned.SAMPLES_PER_GAP
                if rank:
                    yield gap[rank - 1]

    # An artifact costs little, so every one that could narrow the range is tried before a build.
    cheap = sorted(index for index in set(artifacts) - set(borders) if low < index < high)
    return max(cheap or samples(), key=score, default=None)


def best_cut(
    question: Question,
    low: int,
    high: int,
    builds: int,
    seconds_for: Callable[[int], float] | None = None,
) -> int:
    """Returns the single best point to probe between two.

    `builds` is the number made so far, not counting the newer end's. If `seconds_for` says that
    some points are quicker to build, the best point is the one that tells most per second.
    """
    prior = question.prior
    if prior is EVEN:
        return prior.point_at(low, high, 0.5)
    options = range(low + 1, high) if prior.binding else _safe_cuts(question, low, high, builds)
    if len(options) > tuned.MAX_CANDIDATES_SCORED:
        return min(max(prior.point_at(low, high, 0.5), options[0]), options[-1])
    total = prior.between(low, high)

    def worth(index: int) -> float:
        # Both sides of the culprit must be probed anyway, so being a likely side earns a bonus.
        chance_of_side = prior.between(index - 1, index + 1) / total
        return entropy(prior.between(low, index) / total) + tuned.SIDE_BONUS * chance_of_side

    most_informative = max(options, key=worth)
    if not seconds_for:
        return most_informative
    # A quick probe leaves more to do. Charging each option for a later probe keeps the search from
    # creeping along one point at a time.
    later_probe = seconds_for(most_informative)
    return max(options, key=lambda index: worth(index) / (seconds_for(index) + later_probe))


def _safe_cuts(question: Question, low: int, high: int, builds: int) -> range:
    """Returns the cuts after which plain halving could still finish within PRIOR_ALLOWANCE."""
    builds_left = halvings(question.size - 1) + 1 + tuned.PRIOR_ALLOWANCE - builds
    largest_part = max(2 ** max(0, builds_left - 1), (high - low + 1) // 2)
    return range(max(low + 1, high - largest_part), min(high, low + largest_part + 1))


def neighbours(probed: list[int], index: int) -> tuple[int, int]:
    """Returns the probed points on either side of `index`, which must lie between two of them."""
    position = bisect_left(probed, index)
    return probed[position - 1], probed[position]


def halvings(candidates: int) -> int:
    """Returns how many probes a binary search among this many candidates takes at most."""
    return (candidates - 1).bit_length()
