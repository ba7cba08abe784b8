"""Reads a metric's runs as comparisons: two points, measured one straight after the other.

A machine's speed drifts, so a number means nothing beside one taken an hour later. A comparison of
values a and b gives the shift

    d = 2 (b - a) / (|a| + |b|)

which is near log(b / a), and lies between -2 and 2. It is 2 for a run that is worse than any
number: one that times out, gives nan or infinity, or gives its number and then fails. No run is in
two comparisons.

The interval for the median of n shifts runs from the k-th smallest to the k-th largest, with the
largest k for which a Binomial(n, 1/2) count falls below k with a chance of (1 - confidence) / 2 at
most. Neither the shape of the noise nor its outliers matter to that.
"""

from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Sequence
from functools import cache
from itertools import accumulate, combinations
from math import comb, inf, isfinite, sqrt
from statistics import NormalDist, median
from typing import NamedTuple

from bisector.model import NOT_A_NUMBER, TIMEOUT, Outcome
from bisector.search import constants as tuned
from bisector.search.builds import Usefulness
from bisector.search.terms import MetricRules, Question, Ratio, Run, Runs

Pair = tuple[int, int]  # two points, the older first


class Estimate(NamedTuple):
    low: float
    median: float
    high: float


class Comparison(NamedTuple):
    old: Run
    new: Run
    worse: float  # the shift, positive where the newer point does worse

    @property
    def pair(self) -> Pair:
        return self.old.at, self.new.at

    @property
    def builds(self) -> tuple[str, str]:
        return self.old.build, self.new.build

    @property
    def clean(self) -> bool:
        return self.old.clean and self.new.clean


class Comparisons:
    """One test's measurements, paired up, and grouped by the two builds that they compare."""

    def __init__(self, runs: Runs, question: Question, metric: MetricRules) -> None:
        self._confidence = question.confidence
        self.least = 2 * metric.min_shift / (2 + metric.min_shift)  # as a shift
        astray = _failing_unlike_the_ends(runs)
        self.usefulness = Usefulness(runs, lambda run: is_measurement(run) and run.at not in astray)
        usable = (r for r in runs if is_measurement(r) and r.at not in self.usefulness.broken)
        self.measurements = sorted(usable, key=lambda run: run.order)
        self.made, self.unpaired = _pair_up(self.measurements, metric)

        self._groups = _grouped(self.made)
        at_odds = self._groups_at_odds()
        self.era = 0  # the first whose measurements count
        if len(eras := {group[0].old.era for group in at_odds}) > 1:
            self.era = max(eras)
            self.measurements = [run for run in self.measurements if run.era >= self.era]
            self.made = [each for each in self.made if each.old.era >= self.era]
            self._groups = _grouped(self.made)
            at_odds = self._groups_at_odds()
        self.reuse_misled = any(not group[0].clean for group in at_odds)
        if self.reuse_misled:
            self.measurements = [run for run in self.measurements if run.clean]
            self._groups = _grouped(each for each in self.made if each.clean)
            at_odds = self._groups_at_odds()
        self.disagreed = [run for group in at_odds for run in (group[0].old, group[0].new)]
        self.per_build = question.builds_vary or bool(at_odds)

    @property
    def pairs(self) -> Collection[Pair]:
        return self._groups.keys()

    def groups(self, pair: Pair) -> list[list[Comparison]]:
        return self._groups.get(pair, [])

    def of(self, pair: Pair) -> list[Comparison]:
        return [each for group in self.groups(pair) for each in group]

    def shifts(self, pair: Pair) -> list[float]:
        return self._independent(pair, lambda each: each.worse)

    def estimate(self, values: Sequence[float], confidence: float | None = None) -> Estimate | None:
        """None with too few values to say."""
        if not (rank := _rank(len(values), confidence or self._confidence)):
            return None
        ordered = sorted(values)
        return Estimate(ordered[rank - 1], median(ordered), ordered[-rank])

    def ratio(self, pair: Pair) -> Ratio | None:
        ratios = self._independent(pair, _ratio)
        if not ratios or not isfinite(middle := median(ratios)):
            return None
        bounds = self.estimate(ratios)
        return Ratio(middle, (bounds.low, bounds.high) if bounds and bounds.high < inf else None)

    def tell_the_same(self, one: float, other: float) -> bool:
        larger = max(abs(one), abs(other))
        return larger < self.least or abs(one - other) < tuned.MATERIAL_GAP * larger

    def _independent(self, pair: Pair, value: Callable[[Comparison], float]) -> list[float]:
        """One for each comparison or, where builds differ, for each two new builds."""
        if not self.per_build:
            return list(map(value, self.of(pair)))
        values: list[float] = []
        used: set[str] = set()
        for group in self.groups(pair):
            if group[0].clean and used.isdisjoint(group[0].builds):
                used.update(group[0].builds)
                values.append(median(map(value, group)))
        return values

    def _groups_at_odds(self) -> list[list[Comparison]]:
        """Those of the same two points on other builds, whose shifts surely and plainly differ."""
        found = []
        for groups in self._groups.values():
            sizable = [group for group in groups if _rank(len(group), self._confidence)]
            for first, second in combinations(sizable, 2):
                a, b = ([each.worse for each in group] for group in (first, second))
                same_machine = first[0].old.machine == second[0].old.machine
                if same_machine and not self.tell_the_same(median(a), median(b)) and _apart(a, b):
                    found += [first, second]
        return found


def shift(old: float, new: float) -> float:
    return 2 * (new - old) / (abs(old) + abs(new)) if old != new else 0.0


def as_min_shift(least: float) -> float:
    """The `Metric.min_shift` that asks for a shift of this size."""
    return 2 * least / (2 - least)


def _failing_unlike_the_ends(runs: Runs) -> set[int]:
    """Where both ends give numbers, a point that only fails has some other fault than theirs."""
    measured = [run for run in runs if is_measurement(run)]
    failing = {run.at for run in measured} - {r.at for r in measured if r.outcome is Outcome.PASS}
    if not failing or failing & {min(r.at for r in measured), max(r.at for r in measured)}:
        return set()
    return failing


def is_measurement(run: Run) -> bool:
    if run.outcome is Outcome.FAIL:
        return run.failure.signature in (TIMEOUT, NOT_A_NUMBER) or run.value is not None
    return run.outcome is Outcome.PASS and run.value is not None


def values_of(runs: Collection[Run]) -> list[float]:
    return [run.value for run in runs if run.value is not None]


def _pair_up(measurements: list[Run], metric: MetricRules) -> tuple[list[Comparison], Run | None]:
    """Also returns the last measurement, if the next one can pair with it."""
    made, waiting = [], None
    for run in measurements:
        if waiting and waiting.at != run.at and _setting(waiting) == _setting(run):
            old, new = (waiting, run) if waiting.at < run.at else (run, waiting)
            made.append(Comparison(old, new, _worsening(old, new, metric)))
            waiting = None
        else:
            waiting = run
    return made, waiting


def _setting(run: Run) -> tuple[str, int]:
    return run.machine, run.era


def _worsening(old: Run, new: Run, metric: MetricRules) -> float:
    old_rank, new_rank = ((run.outcome is Outcome.FAIL, run.value is None) for run in (old, new))
    if old_rank != new_rank:
        return 2.0 if new_rank > old_rank else -2.0
    if old.value is None or new.value is None:
        return 0.0
    return shift(old.value, new.value) if metric.lower_is_better else -shift(old.value, new.value)


def _apart(a: Sequence[float], b: Sequence[float]) -> bool:
    """The Mann-Whitney test, in its normal approximation."""
    lead = sum((x > y) - (x < y) for x in a for y in b) / 2
    deviation = sqrt(len(a) * len(b) * (len(a) + len(b) + 1) / 12)
    return 2 * NormalDist(0, deviation).cdf(-abs(lead)) < tuned.REFUTED


def _ratio(comparison: Comparison) -> float:
    old, new = comparison.old.value, comparison.new.value
    return new / old if old and new is not None else inf


def _grouped(comparisons: Iterable[Comparison]) -> dict[Pair, list[list[Comparison]]]:
    groups: dict[Pair, dict[object, list[Comparison]]] = defaultdict(lambda: defaultdict(list))
    for each in comparisons:
        groups[each.pair][each.builds, _setting(each.old)].append(each)
    return {pair: list(by_builds.values()) for pair, by_builds in groups.items()}


@cache
def _rank(count: int, confidence: float) -> int:
    tails = accumulate(comb(count, k) / 2**count for k in range(count // 2))
    return sum(tail <= (1 - confidence) / 2 for tail in tails)
