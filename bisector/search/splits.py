"""Chooses points that have not been probed yet."""

from bisect import bisect_left
from collections.abc import Callable, Collection, Iterator
from itertools import pairwise

from bisector.search import constants as tuned
from bisector.search.posterior import entropy
from bisector.search.prior import EVEN, Prior
from bisector.search.terms import Question

Span = tuple[int, int, float]  # the chance that the change lies after one point and up to another


def quantiles(prior: Prior, spans: list[Span], pending: Collection[int], count: int) -> list[int]:
    """Points that, with those pending, cut the probability into parts as equal as can be."""

    def chance_up_to(index: int) -> float:
        return sum(p * prior.share(low, index, high) for low, high, p in spans)

    def index_at(chance: float) -> int:
        for low, high, p in spans:
            if chance <= p:
                return prior.point_at(low, high, chance / p)
            chance -= p
        return spans[-1][1]

    parts = list(pairwise(sorted({0.0, 1.0, *map(chance_up_to, pending)})))
    cuts = dict.fromkeys(parts, 0)
    for _ in range(count):
        cuts[max(parts, key=lambda part: (part[1] - part[0]) / (cuts[part] + 1))] += 1
    chances = [
        low + (high - low) * cut / (number + 1)
        for (low, high), number in cuts.items()
        for cut in range(1, number + 1)
    ]
    return [index_at(chance) for chance in sorted(chances, key=lambda chance: abs(chance - 0.5))]


def step_round(
    question: Question,
    low: int,
    high: int,
    broken: Collection[int],
    taken: Collection[int],
    artifacts: Collection[int],
) -> int | None:
    """The best point between two that have broken ones between them; None if none is worth it.

    A point scores what it would tell, times its chance of being testable, which grows with its
    distance from the breakage. Gaps inside the breakage are sampled only while they are large, so
    a broken stretch costs about two binary searches, one for each edge.
    """
    bad = sorted(index for index in broken if low < index < high)
    reach = (bad[-1] - bad[0] if bad else 0) + tuned.BREAKAGE_REACH
    fences = sorted({low, high, *bad, *(index for index in taken if low < index < high)})

    def score(index: int) -> float:
        distance = min((abs(index - other) for other in bad), default=high - low)
        testable = distance / (distance + reach)
        if bad and bad[0] < index < bad[-1]:
            testable /= tuned.ENCLOSED_ODDS
        return entropy(question.prior.share(low, index, high)) * testable

    def options() -> Iterator[int]:
        for left, right in pairwise(fences):
            enclosed = bool(bad) and bad[0] <= left and right <= bad[-1]
            small = (right - left) * tuned.ENCLOSED_ODDS <= high - low
            if not (enclosed and small and high - low > tuned.SHORT_STRETCH):
                gap, parts = question.between(left, right), tuned.SAMPLES_PER_GAP
                ranks = ((len(gap) + 1) * part // parts for part in range(2, parts - 1))
                yield from (gap[rank - 1] for rank in ranks if rank)

    # An artifact costs little, so none that could narrow the range goes untried.
    cheap = sorted(index for index in {*artifacts} - {*fences} if low < index < high)
    return max(cheap or options(), key=score, default=None)


def best_cut(
    question: Question,
    low: int,
    high: int,
    builds: int,
    seconds_for: Callable[[int], float] | None = None,
) -> int:
    """The one point to probe between two, after so many builds beside the newer end's.

    A culprit takes a probe on each side, so a cut next to a heavy step is worth more than it tells.
    Where some points are quicker to build, the cut is the one that tells most per second.
    Whatever the prior says, halving must still be able to finish within the allowance.
    """
    prior, inside = question.prior, range(low + 1, high)
    if prior is EVEN:
        return prior.point_at(low, high, 0.5)
    left = halvings(question.size - 1) + 1 + tuned.PRIOR_ALLOWANCE - builds
    if not prior.binding:
        reach = max(2 ** max(0, left - 1), (high - low + 1) // 2)
        inside = range(max(low + 1, high - reach), min(high, low + reach + 1))
    if len(inside) > tuned.MOST_COMPARED:
        return min(max(prior.point_at(low, high, 0.5), inside[0]), inside[-1])
    total = prior.between(low, high)

    def worth(index: int) -> float:
        beside = prior.between(index - 1, index + 1) / total
        return entropy(prior.between(low, index) / total) + tuned.BESIDE_HEAVY * beside

    most_telling = max(inside, key=worth)
    if not seconds_for:
        return most_telling
    # A quick probe leaves more to do. Without this charge for it, the search would take tiny steps.
    later = seconds_for(most_telling)
    return max(inside, key=lambda index: worth(index) / (seconds_for(index) + later))


def neighbours(probed: list[int], index: int) -> tuple[int, int]:
    """The probed points on either side of one that lies between the first and the last."""
    position = bisect_left(probed, index)
    return probed[position - 1], probed[position]


def halvings(candidates: int) -> int:
    return (candidates - 1).bit_length()
