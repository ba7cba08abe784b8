"""The model: the probability of each place of the change, of each direction, and of no change.

Hypotheses. A change at point c makes the test fail at rate p before c, and at rate q from c on.
Each rate is 0 (NEVER), 1 (ALWAYS), or unknown (SOMETIMES) with the Jeffreys prior Beta(1/2, 1/2).
"No change" has one such rate for all points. Each c has the weight that the `Prior` gives it.

Likelihood. Runs are independent, so f fails and s passes on one side have the chance

    L(f, s) = [f = 0] for NEVER,   [s = 0] for ALWAYS,
    L(f, s) = integral of r^f (1 - r)^s dBeta(r; 1/2, 1/2) = B(f + 1/2, s + 1/2) / pi for SOMETIMES

and P(c, kinds | runs) is proportional to prior(c, kinds) * L(runs before c) * L(runs from c on).
L is the same for all c between two neighbouring probed points, a stretch, so the work grows with
the number of probes and not with the length of the axis.

Gain. If a run at point i fails with chance r(h) under hypothesis h, it is expected to tell

    H(mean of r(h)) - mean of H(r(h))

bits, with H the binary entropy and the means taken over the posterior. An unknown rate stands in
with its posterior mean, so that only news about the place of the change counts.
"""

from bisect import bisect_left
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from functools import reduce
from itertools import accumulate, pairwise
from math import comb, exp, fsum, inf, lgamma, log, log2, pi
from typing import NamedTuple

from bisector.model import Change
from bisector.search.constants import CHANGE_PRIOR, NO_CHANGE_PRIOR, SOMETIMES
from bisector.search.prior import EVEN, Prior

_NEVER_QUITE = 1e-9  # keeps a rate of 0 or 1 out of the logarithms


class Tally(NamedTuple):
    fails: int = 0
    passes: int = 0

    @classmethod
    def of(cls, failed: bool, count: int = 1) -> "Tally":
        return cls(count, 0) if failed else cls(0, count)

    @classmethod
    def sum(cls, tallies: Iterable["Tally"]) -> "Tally":
        return reduce(cls.plus, tallies, cls())

    @property
    def runs(self) -> int:
        return self.fails + self.passes

    @property
    def rate(self) -> float:
        return self.fails / self.runs if self.runs else 0.0

    @property
    def unanimous(self) -> bool:
        return not (self.fails and self.passes)

    def plus(self, other: "Tally") -> "Tally":
        return Tally(self.fails + other.fails, self.passes + other.passes)


@dataclass(frozen=True, slots=True)
class Stretch:
    """The hypothesis that the change lies after one probed point, and at or before the next."""

    before: int
    after: int
    chance: float
    rate_before: float
    rate_after: float

    @property
    def change(self) -> Change:
        return "broke" if self.rate_after > self.rate_before else "fixed"


class Posterior:
    """The chance of each stretch, and of no change, given the tally at each probed point.

    `steady` leaves SOMETIMES out, as `git bisect` does. The tallies must then change once at most.
    """

    def __init__(
        self, tallies: Mapping[int, Tally], prior: Prior = EVEN, *, steady: bool = False
    ) -> None:
        self._prior = prior
        changes = {k: w for k, w in CHANGE_PRIOR.items() if not (steady and SOMETIMES in k)}
        constant = {k: w for k, w in NO_CHANGE_PRIOR.items() if not (steady and k == SOMETIMES)}
        probed = sorted(tallies)
        total = Tally.sum(tallies.values())
        overall = _explanations(*total)
        alike = [(log(w) + overall[k][0], overall[k][1]) for k, w in constant.items()]

        # One row a stretch: (log weight, rate before, rate after) for each kind of change.
        rows: list[list[tuple[float, float, float]]] = []
        fails = passes = 0
        for before, after in pairwise(probed):
            fails += tallies[before].fails
            passes += tallies[before].passes
            old = _explanations(fails, passes)
            new = _explanations(total.fails - fails, total.passes - passes)
            width = prior.between(before, after) / prior.between(probed[0], probed[-1])
            rows.append(
                [
                    (log(weight * width) + old[a][0] + new[b][0], old[a][1], new[b][1])
                    for (a, b), weight in changes.items()
                ]
            )

        peak = max([cell[0] for cell in alike] + [cell[0] for row in rows for cell in row])
        weights = [[exp(cell[0] - peak) for cell in row] for row in rows]
        alike_weights = [exp(cell[0] - peak) for cell in alike]
        norm = sum(map(sum, weights)) + sum(alike_weights)

        self.no_change = sum(alike_weights) / norm
        self._rate_if_alike = _mean([rate for _, rate in alike], alike_weights)
        self.stretches = [
            Stretch(
                before,
                after,
                chance=sum(weight) / norm,
                rate_before=_mean([cell[1] for cell in row], weight),
                rate_after=_mean([cell[2] for cell in row], weight),
            )
            for (before, after), row, weight in zip(pairwise(probed), rows, weights, strict=True)
        ]
        kinds = [[row[kind] for row in weights] for kind in range(len(changes))]
        likeliest_kind = max(kinds, key=fsum)
        # The chance of each stretch if the likeliest kind of change is the true one. For a steady
        # failure all of it lies in one stretch, so that halving it is plain binary search.
        self.focus = [weight / (sum(likeliest_kind) or 1) for weight in likeliest_kind]

    @property
    def likeliest(self) -> Stretch:
        return max(self.stretches, key=lambda stretch: stretch.chance)

    def span(self, share: float) -> tuple[int, int]:
        """The probed points that enclose the middle `share` of the chance of a change."""
        sums = list(accumulate(stretch.chance for stretch in self.stretches))
        first, last = (bisect_left(sums, sums[-1] * (1 + side * share) / 2) for side in (-1, 1))
        return self.stretches[first].before, self.stretches[last].after

    def gain(self, index: int) -> float:
        """The bits that one run at `index` is expected to tell about where the change is."""
        rate = self.no_change * self._rate_if_alike
        noise = self.no_change * entropy(self._rate_if_alike)
        for stretch in self.stretches:
            if stretch.chance > 1e-9:
                changed = stretch.chance * self._prior.share(stretch.before, index, stretch.after)
                unchanged = stretch.chance - changed
                rate += changed * stretch.rate_after + unchanged * stretch.rate_before
                noise += changed * entropy(stretch.rate_after)
                noise += unchanged * entropy(stretch.rate_before)
        return max(entropy(rate) - noise, 1e-12)


def chance_of_change(earlier: Tally, later: Tally) -> float:
    return 1 - Posterior({0: earlier, 1: later}).no_change


def chance_of_streak(own: Tally, others: Tally) -> float:
    """That so many runs would all be alike, if they had the same rate as the others.

    Given f fails and s passes among those, Laplace's rule gives n passes in a row the chance

        product over k < n of (s + 1 + k) / (f + s + 2 + k)
    """
    alike = others.fails if own.fails else others.passes
    return comb(alike + own.runs, own.runs) / comb(others.runs + 1 + own.runs, own.runs)


def log_odds(tally: Tally, own: float, other: float) -> float:
    """How much better these runs fit one failure rate than another."""
    own, other = (min(max(rate, _NEVER_QUITE), 1 - _NEVER_QUITE) for rate in (own, other))
    return tally.fails * log(own / other) + tally.passes * log((1 - own) / (1 - other))


def entropy(chance: float) -> float:
    if not 0 < chance < 1:
        return 0.0
    return -chance * log2(chance) - (1 - chance) * log2(1 - chance)


def _explanations(fails: int, passes: int) -> list[tuple[float, float]]:
    """(log likelihood, expected rate) for NEVER, SOMETIMES (a Jeffreys prior) and ALWAYS."""
    runs = fails + passes
    sometimes = lgamma(fails + 0.5) + lgamma(passes + 0.5) - lgamma(runs + 1) - log(pi)
    never, always = (-inf if fails else 0.0, 0.0), (-inf if passes else 0.0, 1.0)
    return [never, (sometimes, (fails + 0.5) / (runs + 1)), always]


def _mean(values: list[float], weights: list[float]) -> float:
    return sum(v * w for v, w in zip(values, weights, strict=True)) / (sum(weights) or 1)
