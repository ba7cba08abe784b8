"""The model: the probability of each place of the change, of each direction, and of no change.

Hypotheses. A change at point c makes the test fail at rate p before c, and at rate q from c on.
Each rate is 0 (NEVER), 1 (ALWAYS), or unknown (SOMETIMES) with the Jeffreys prior Beta(1/2, 1/2).
"No change" has one such rate for all points. Each c has the weight that the `Prior` gives it.

Likelihood. Runs are independent, so f fails and s passes on one side have the chance

    L(f, s) = [f = 0] for NEVER,   [s = 0] for ALWAYS,
    L(f, s) = integral of r^f (1 - r)^s dBeta(r; 1/2, 1/2) = B(f + 1/2, s + 1/2) / pi for SOMETIMES

and P(c, kinds | runs) is proportional to prior(c, kinds) * L(runs before c) * L(runs from c on).
L is the same for all c between two neighbouring probed points, a *gap*, so the work grows with
the number of probes and not with the length of the axis.

Gain. If a run at point i fails with chance r(h) under hypothesis h, it is expected to tell

    H(mean of r(h)) - mean of H(r(h))

bits, with H the binary entropy and the means taken over the posterior. An unknown rate stands in
with its posterior mean, so that only news about the place of the change counts.

For example, with one pass at point 0 and one failure at point 8, a change has a probability of 99%.
A run at point 4 would tell about 0.8 bits, and a repeat at either end next to nothing.
"""

from bisect import bisect_left
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from functools import reduce
from itertools import accumulate, chain, pairwise
from math import comb, exp, fsum, inf, lgamma, log, log2, pi
from typing import NamedTuple

from bisector.model import Change
from bisector.search.constants import CHANGE_PRIOR, NO_CHANGE_PRIOR, SOMETIMES
from bisector.search.prior import EVEN, Prior

_RATE_MARGIN = 1e-9  # keeps a rate of 0 or 1 out of the logarithms
_NEGLIGIBLE_CHANCE = 1e-9  # a gap that is less likely than this is left out of a gain
_MIN_GAIN = 1e-12  # callers divide by a gain


class Tally(NamedTuple):
    """A count of failures and passes."""

    fails: int = 0
    passes: int = 0

    @classmethod
    def of(cls, failed: bool, count: int = 1) -> "Tally":
        """Returns the tally of `count` runs that all failed, or all passed."""
        return cls(count, 0) if failed else cls(0, count)

    @classmethod
    def sum(cls, tallies: Iterable["Tally"]) -> "Tally":
        return reduce(cls.plus, tallies, cls())

    @property
    def runs(self) -> int:
        return self.fails + self.passes

    @property
    def rate(self) -> float:
        """The fraction of the runs that failed."""
        return self.fails / self.runs if self.runs else 0.0

    @property
    def unanimous(self) -> bool:
        return not (self.fails and self.passes)

    def plus(self, other: "Tally") -> "Tally":
        return Tally(self.fails + other.fails, self.passes + other.passes)


@dataclass(frozen=True, slots=True)
class Gap:
    """The hypothesis that the change lies after one probed point, and at or before the next."""

    before: int
    after: int
    chance: float  # the probability of this hypothesis
    rate_before: float  # the expected failure rate before the change, if the hypothesis holds
    rate_after: float  # the expected failure rate from the change onwards

    @property
    def change(self) -> Change:
        return "broke" if self.rate_after > self.rate_before else "fixed"


class _Fit(NamedTuple):
    """How well NEVER, SOMETIMES or ALWAYS explains some runs, and the failure rate it implies."""

    log_likelihood: float
    rate: float


class _Hypothesis(NamedTuple):
    """One kind of change in one gap, or one kind of "no change", whose two rates are equal."""

    log_weight: float  # prior times likelihood, not yet normalised
    rate_before: float
    rate_after: float


class Posterior:
    """The probability of each gap, and of no change, given the tally at each probed point.

    `steady` leaves SOMETIMES out, as `git bisect` does. The tallies must then change once at most.
    """

    def __init__(
        self, tallies: Mapping[int, Tally], prior: Prior = EVEN, *, steady: bool = False
    ) -> None:
        self._prior = prior
        unchanged = _hypotheses_of_no_change(tallies, steady)
        changed = _hypotheses_of_change(tallies, prior, steady)

        # Subtracting the largest logarithm keeps the weights from underflowing.
        peak = max(each.log_weight for each in chain(unchanged, *changed.values()))
        unchanged_weights = [exp(each.log_weight - peak) for each in unchanged]
        weights = [[exp(each.log_weight - peak) for each in row] for row in changed.values()]
        total_weight = sum(map(sum, weights)) + sum(unchanged_weights)

        self.no_change = sum(unchanged_weights) / total_weight
        self._rate_if_unchanged = _mean([each.rate_after for each in unchanged], unchanged_weights)
        self.gaps = [
            Gap(
                before,
                after,
                chance=sum(row_weights) / total_weight,
                rate_before=_mean([each.rate_before for each in row], row_weights),
                rate_after=_mean([each.rate_after for each in row], row_weights),
            )
            for ((before, after), row), row_weights in zip(changed.items(), weights, strict=True)
        ]

        # Each gap with its probability if the likeliest kind of change is the true one. For a
        # steady failure all of that lies in one gap, so that halving it is plain binary search.
        weights_by_kind = zip(*weights, strict=True)
        likeliest_kind = max(weights_by_kind, key=fsum, default=())
        kind_weight = sum(likeliest_kind) or 1
        self.focused: list[tuple[Gap, float]] = [
            (gap, weight / kind_weight)
            for gap, weight in zip(self.gaps, likeliest_kind, strict=True)
        ]

    @property
    def likeliest(self) -> Gap:
        return max(self.gaps, key=lambda gap: gap.chance)

    def central_range(self, share: float) -> tuple[int, int]:
        """Returns the probed points that enclose the middle `share` of the chance of a change."""
        cumulative = list(accumulate(gap.chance for gap in self.gaps))
        first = bisect_left(cumulative, cumulative[-1] * (1 - share) / 2)
        last = bisect_left(cumulative, cumulative[-1] * (1 + share) / 2)
        return self.gaps[first].before, self.gaps[last].after

    def gain(self, index: int) -> float:
        """Returns the bits that one run at `index` is expected to tell about the change's place."""
        rate = self.no_change * self._rate_if_unchanged
        noise = self.no_change * entropy(self._rate_if_unchanged)
        for gap in self.gaps:
            if gap.chance > _NEGLIGIBLE_CHANCE:
                changed = gap.chance * self._prior.share(gap.before, index, gap.after)
                unchanged = gap.chance - changed
                rate += changed * gap.rate_after + unchanged * gap.rate_before
                noise += changed * entropy(gap.rate_after)
                noise += unchanged * entropy(gap.rate_before)
        return max(entropy(rate) - noise, _MIN_GAIN)


def _hypotheses_of_no_change(tallies: Mapping[int, Tally], steady: bool) -> list[_Hypothesis]:
    fits = _fits(*Tally.sum(tallies.values()))
    return [
        _Hypothesis(log(weight) + fits[kind].log_likelihood, fits[kind].rate, fits[kind].rate)
        for kind, weight in NO_CHANGE_PRIOR.items()
        if not (steady and kind == SOMETIMES)
    ]


def _hypotheses_of_change(
    tallies: Mapping[int, Tally], prior: Prior, steady: bool
) -> dict[tuple[int, int], list[_Hypothesis]]:
    """Returns, for each gap, one hypothesis for each kind of change, always in the same order."""
    kinds = {
        kind: weight for kind, weight in CHANGE_PRIOR.items() if not (steady and SOMETIMES in kind)
    }
    probed = sorted(tallies)
    total = Tally.sum(tallies.values())
    earlier = Tally()
    hypotheses = {}
    for before, after in pairwise(probed):
        earlier = earlier.plus(tallies[before])
        old = _fits(earlier.fails, earlier.passes)
        new = _fits(total.fails - earlier.fails, total.passes - earlier.passes)
        share = prior.between(before, after) / prior.between(probed[0], probed[-1])
        hypotheses[before, after] = [
            _Hypothesis(
                log(weight * share) + old[was].log_likelihood + new[now].log_likelihood,
                old[was].rate,
                new[now].rate,
            )
            for (was, now), weight in kinds.items()
        ]
    return hypotheses


def chance_of_change(earlier: Tally, later: Tally) -> float:
    """Returns the probability that two sets of runs have different failure rates."""
    return 1 - Posterior({0: earlier, 1: later}).no_change


def chance_of_streak(streak: Tally, others: Tally) -> float:
    """Returns the chance of a streak of equal outcomes, if it had the same rate as the other runs.

    Given f fails and s passes among the others, Laplace's rule gives n passes in a row the chance

        product over k < n of (s + 1 + k) / (f + s + 2 + k)
    """
    matching = others.fails if streak.fails else others.passes
    length = streak.runs
    return comb(matching + length, length) / comb(others.runs + 1 + length, length)


def log_odds(tally: Tally, own: float, other: float) -> float:
    """Returns the log of how much better these runs fit the failure rate `own` than `other`."""
    own = min(max(own, _RATE_MARGIN), 1 - _RATE_MARGIN)
    other = min(max(other, _RATE_MARGIN), 1 - _RATE_MARGIN)
    return tally.fails * log(own / other) + tally.passes * log((1 - own) / (1 - other))


def entropy(chance: float) -> float:
    """Returns the bits of information in an event that has this chance of happening."""
    if not 0 < chance < 1:
        return 0.0
    return -chance * log2(chance) - (1 - chance) * log2(1 - chance)


def _fits(fails: int, passes: int) -> list[_Fit]:
    """Returns the fit of NEVER, SOMETIMES and ALWAYS to these runs, in that order."""
    runs = fails + passes
    never = _Fit(-inf if fails else 0.0, rate=0.0)
    sometimes = _Fit(
        lgamma(fails + 0.5) + lgamma(passes + 0.5) - lgamma(runs + 1) - log(pi),
        rate=(fails + 0.5) / (runs + 1),
    )
    always = _Fit(-inf if passes else 0.0, rate=1.0)
    return [never, sometimes, always]


def _mean(values: list[float], weights: list[float]) -> float:
    """Returns the weighted mean, or 0 if all weights are 0."""
    weighted = sum(value * weight for value, weight in zip(values, weights, strict=True))
    return weighted / (sum(weights) or 1)
