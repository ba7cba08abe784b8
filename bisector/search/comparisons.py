"""Turns a metric's runs into comparisons: two points, measured one straight after the other.

A machine's speed drifts, so a number means nothing beside one that was taken an hour later. Each
run is therefore paired with the next, and no run is in two pairs. Values a and b give the *shift*

    d = 2 (b - a) / (|a| + |b|)

which is close to log(b / a), and lies between -2 and 2. For example, 10 s and then 11 s give 0.095.
The shift is 2 for a run that is worse than any number: one that times out, gives nan or infinity,
or gives its number and then fails.

The confidence interval for the median of n shifts runs from the k-th smallest to the k-th largest.
Here k is the largest number that a Binomial(n, 1/2) count falls below with a chance of at most
(1 - confidence) / 2. This holds whatever the shape of the noise, and is not upset by outliers.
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
from bisector.search.builds import BuildUsability
from bisector.search.terms import MetricRules, Question, Ratio, Run, Runs

Pair = tuple[int, int]  # two points, the older first


class Estimate(NamedTuple):
    """A median with its confidence interval."""

    low: float
    median: float
    high: float


class Comparison(NamedTuple):
    """Two consecutive measurements: one at an older point, and one at a newer point."""

    old: Run
    new: Run
    worse: float  # the shift between them, positive if the newer point does worse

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
    """One test's measurements, paired up, without those that have proved misleading.

    A *group* holds the comparisons of the same two builds, on one machine and in one era. If two
    groups of the same points conflict, the environment is blamed first, and then reused builds. If
    they still conflict, the builds themselves vary, and each group counts only once.
    """

    def __init__(self, runs: Runs, question: Question, metric: MetricRules) -> None:
        self._confidence = question.confidence
        self.threshold = 2 * metric.min_shift / (2 + metric.min_shift)  # `min_shift` as a shift
        faulty = _points_with_another_fault(runs)
        self.usability = BuildUsability(
            runs, lambda run: _is_measurement(run) and run.at not in faulty
        )
        untestable = self.usability.untestable
        usable = (run for run in runs if _is_measurement(run) and run.at not in untestable)
        self.measurements = sorted(usable, key=lambda run: run.order)
        self.made, self.unpaired = _pair_up(self.measurements, metric)

        self._groups = _grouped(self.made)
        conflicting = self._conflicting_groups()
        self.era = 0  # the first era whose measurements count
        eras = {group[0].old.era for group in conflicting}
        if len(eras) > 1:
            self.era = max(eras)
            self.measurements = [run for run in self.measurements if run.era >= self.era]
            self.made = [each for each in self.made if each.old.era >= self.era]
            self._groups = _grouped(self.made)
            conflicting = self._conflicting_groups()
        self.reuse_misled = any(not group[0].clean for group in conflicting)
        if self.reuse_misled:
            self.measurements = [run for run in self.measurements if run.clean]
            self._groups = _grouped(each for each in self.made if each.clean)
            conflicting = self._conflicting_groups()
        # One run on each of the builds that still conflict.
        self.disagreed = [run for group in conflicting for run in (group[0].old, group[0].new)]
        self.per_build = question.builds_vary or bool(conflicting)

    @property
    def pairs(self) -> Collection[Pair]:
        """The pairs of points that have been compared."""
        return self._groups.keys()

    def groups(self, pair: Pair) -> list[list[Comparison]]:
        return self._groups.get(pair, [])

    def of(self, pair: Pair) -> list[Comparison]:
        """Returns all comparisons of these two points, group by group."""
        return [each for group in self.groups(pair) for each in group]

    def shifts(self, pair: Pair) -> list[float]:
        """Returns the independent shifts between two points, positive if the newer is worse."""
        return self._independent_values(pair, lambda each: each.worse)

    def estimate(self, values: Sequence[float], confidence: float | None = None) -> Estimate | None:
        """Returns the median and its interval, or None if there are too few values for one."""
        rank = _interval_rank(len(values), confidence or self._confidence)
        if not rank:
            return None
        ordered = sorted(values)
        return Estimate(ordered[rank - 1], median(ordered), ordered[-rank])

    def ratio(self, pair: Pair) -> Ratio | None:
        """Returns the newer point's metric divided by the older one's, if known and finite."""
        ratios = self._independent_values(pair, _ratio)
        if not ratios or not isfinite(median(ratios)):
            return None
        bounds = self.estimate(ratios)
        interval = (bounds.low, bounds.high) if bounds and bounds.high < inf else None
        return Ratio(median(ratios), interval)

    def shifts_agree(self, one: float, other: float) -> bool:
        """Returns whether two shifts are both too small to matter, or are about the same."""
        larger = max(abs(one), abs(other))
        return larger < self.threshold or abs(one - other) < tuned.MATERIAL_DIFFERENCE * larger

    def _independent_values(self, pair: Pair, value: Callable[[Comparison], float]) -> list[float]:
        """Returns a value per comparison or, if builds vary, per pair of unused builds."""
        if not self.per_build:
            return list(map(value, self.of(pair)))
        values: list[float] = []
        used: set[str] = set()
        for group in self.groups(pair):
            if group[0].clean and used.isdisjoint(group[0].builds):
                used.update(group[0].builds)
                values.append(median(map(value, group)))
        return values

    def _conflicting_groups(self) -> list[list[Comparison]]:
        """Returns the groups that conflict with another group of the same two points."""
        conflicting = []
        for groups in self._groups.values():
            large = [group for group in groups if _interval_rank(len(group), self._confidence)]
            for first, second in combinations(large, 2):
                if self._conflict(first, second):
                    conflicting += [first, second]
        return conflicting

    def _conflict(self, first: list[Comparison], second: list[Comparison]) -> bool:
        """Returns whether two groups on one machine differ by much, and by more than chance."""
        if first[0].old.machine != second[0].old.machine:
            return False
        these = [each.worse for each in first]
        those = [each.worse for each in second]
        return not self.shifts_agree(median(these), median(those)) and _surely_differ(these, those)


def shift(old: float, new: float) -> float:
    """Returns the difference between two values, relative to their mean size."""
    return 2 * (new - old) / (abs(old) + abs(new)) if old != new else 0.0


def as_min_shift(threshold: float) -> float:
    """Returns the `MetricRules.min_shift` that asks for a shift of this size."""
    return 2 * threshold / (2 - threshold)


def values_of(runs: Collection[Run]) -> list[float]:
    return [run.value for run in runs if run.value is not None]


def _points_with_another_fault(runs: Runs) -> set[int]:
    """Returns the points that only fail although both ends pass, which is an unrelated fault."""
    measured = [run for run in runs if _is_measurement(run)]
    points = {run.at for run in measured}
    only_failing = points - {run.at for run in measured if run.outcome is Outcome.PASS}
    if not only_failing or only_failing & {min(points), max(points)}:
        return set()
    return only_failing


def _is_measurement(run: Run) -> bool:
    """Returns whether the run gave a number, or counts as worse than any number."""
    if run.outcome is Outcome.FAIL:
        return run.failure.signature in (TIMEOUT, NOT_A_NUMBER) or run.value is not None
    return run.outcome is Outcome.PASS and run.value is not None


def _pair_up(measurements: list[Run], metric: MetricRules) -> tuple[list[Comparison], Run | None]:
    """Returns the comparisons, and the last measurement if it is still waiting for a partner."""
    made = []
    waiting = None
    for run in measurements:
        if waiting and waiting.at != run.at and _conditions(waiting) == _conditions(run):
            old, new = (waiting, run) if waiting.at < run.at else (run, waiting)
            made.append(Comparison(old, new, _worsening(old, new, metric)))
            waiting = None
        else:
            waiting = run
    return made, waiting


def _conditions(run: Run) -> tuple[str, int]:
    return run.machine, run.era


def _worsening(old: Run, new: Run, metric: MetricRules) -> float:
    """Returns the shift from one run to another, with the sign that makes worse positive."""
    if _severity(old) != _severity(new):
        return 2.0 if _severity(new) > _severity(old) else -2.0
    if old.value is None or new.value is None:
        return 0.0
    return shift(old.value, new.value) if metric.lower_is_better else -shift(old.value, new.value)


def _severity(run: Run) -> tuple[bool, bool]:
    """Ranks a run: a pass is best, then a failure with a number, and then a failure without one."""
    return run.outcome is Outcome.FAIL, run.value is None


def _surely_differ(these: Sequence[float], those: Sequence[float]) -> bool:
    """Applies the Mann-Whitney test, in its normal approximation, to two samples."""
    wins = sum(this > that for this in these for that in those)
    losses = sum(this < that for this in these for that in those)
    lead = (wins - losses) / 2
    deviation = sqrt(len(these) * len(those) * (len(these) + len(those) + 1) / 12)
    return 2 * NormalDist(0, deviation).cdf(-abs(lead)) < tuned.REFUTED


def _ratio(comparison: Comparison) -> float:
    old, new = comparison.old.value, comparison.new.value
    return new / old if old and new is not None else inf


def _grouped(comparisons: Iterable[Comparison]) -> dict[Pair, list[list[Comparison]]]:
    groups: dict[Pair, dict[object, list[Comparison]]] = defaultdict(lambda: defaultdict(list))
    for each in comparisons:
        groups[each.pair][each.builds, _conditions(each.old)].append(each)
    return {pair: list(by_builds.values()) for pair, by_builds in groups.items()}


@cache
def _interval_rank(count: int, confidence: float) -> int:
    """Returns the k of the confidence interval for `count` values, or 0 if they are too few."""
    tails = accumulate(comb(count, k) / 2**count for k in range(count // 2))
    return sum(tail <= (1 - confidence) / 2 for tail in tails)
