"""Finds out whether one point's build or test changes what another point's tests do.

A build that installs into /opt/tool replaces what the last one put there. So does a test that
writes to a fixed path while another runs. A run is *straight* if it follows its own point's build,
and nothing of another point's ran since or meanwhile. Those are right in any case. Where the other
runs at a point do something that its straight runs never have, more are made, until they agree or
chance is ruled out. Runs that need no build come first, so that a flaky test costs none.

A flaky test's straight runs are not all alike, so there the two rates of failure are compared.
"""

from collections.abc import Sequence
from functools import cached_property
from math import comb

from bisector.model import Observation, Outcome, Probe
from bisector.probe.job import Job
from bisector.search.terms import Metric
from bisector.storage.view import JournalView

NOTE = (
    "One point's build or test changes what another's tests do, as when it installs to a fixed "
    "place. So points take turns, and only runs made straight after their own build count."
)
_CHANCE = 0.005  # that straight runs would all be alike by luck
_RATES_MAY_DIFFER, _RATES_DIFFER = 0.02, 0.0005  # low, as the rates are compared after each run
_FEWEST_STRAIGHT = 3
_FEWEST_OTHERS, _MOST_OTHERS = 7, 60  # before a build; between these, until they have cost as much


class Disagreement:
    """True if, at a probe's point, some runs of a test did what no straight run of it has."""

    def __init__(
        self, journal: JournalView, probe: Probe, seen: Observation, metric: Metric | None
    ) -> None:
        self._journal, self._probe, self._seen, self._metric = journal, probe, seen, metric
        alike = [
            (each, run)
            for each, run in journal.runs_at(probe.point, seen.test)
            if (each.machine, each.clean, run.alone) == (probe.machine, probe.clean, seen.alone)
            and each.era == probe.era
            and not run.after_failure
        ]
        self._straight = [run for each, run in alike if each.straight]
        self._others = [run for each, run in alike if not each.straight]
        self._outcomes = {run.outcome for run in self._straight}
        self._agreeing = 0 if metric else sum(run.outcome in self._outcomes for run in self._others)

    def __bool__(self) -> bool:
        if self._metric:
            return _lie_apart(self._straight, self._others, self._metric.min_shift)
        if len(self._outcomes | {run.outcome for run in self._others}) < 2:
            return False
        if self._is_flaky:
            return self._chance_of_one_rate < _RATES_MAY_DIFFER
        return len(self._outcomes) < 2  # or else it is the builds that differ

    @property
    def is_proven(self) -> bool:
        """By Laplace's rule, as in `search.builds`."""
        if self._is_flaky and not self._metric:
            return self._chance_of_one_rate < _RATES_DIFFER
        streak, others = len(self._straight), len(self._others)
        chance = comb(self._agreeing + streak, streak) / comb(others + 1 + streak, streak)
        # A machine drifts, so a metric's straight runs must still lie apart after the others.
        may_be_drift = bool(self._metric) and not self._probe.straight
        return streak >= _FEWEST_STRAIGHT and chance < _CHANCE and not may_be_drift

    def next_job(self) -> Job | None:
        """None where the builds that confirm the verdict can be left to settle it."""
        probe, seen = self._probe, self._seen
        batch, alone = ((), (seen.test,)) if seen.alone else (probe.batch, ())
        if probe.straight or not probe.build:
            if self._is_flaky and len(self._straight) > len(self._others) + _MOST_OTHERS:
                return None  # more of the same can tell no more
            return Job(probe.point, batch, alone, straight=True)
        if self._is_flaky and not self._metric:
            is_worth_a_build = len(self._others) >= max(_MOST_OTHERS, 2 * len(self._straight))
            return Job(probe.point, batch, alone, straight=True) if is_worth_a_build else None
        if self._metric or self._agreeing or not self._straight:
            return None
        build = max(each.build_seconds for each in self._journal.probes_at(probe.point))
        affordable = build / max(probe.test_seconds / len(probe.observations), 0.001)
        is_worth_a_build = len(self._others) >= min(max(_FEWEST_OTHERS, affordable), _MOST_OTHERS)
        return Job(probe.point, batch, alone, straight=is_worth_a_build)

    @cached_property
    def _chance_of_one_rate(self) -> float:
        """Fisher's exact test: that the straight runs would get so many failures, or so few."""
        own, others = (
            sum(run.outcome is not Outcome.PASS for run in runs)
            for runs in (self._straight, self._others)
        )
        size, other_size, fails = len(self._straight), len(self._others), own + others
        ways = [comb(size, k) * comb(other_size, fails - k) for k in range(min(size, fails) + 1)]
        return min(sum(ways[: own + 1]), sum(ways[own:])) / sum(ways)

    @cached_property
    def _is_flaky(self) -> bool:
        """It has gone both ways, straight after one build."""
        outcomes: dict[tuple[object, ...], object] = {}
        for probe in (probe for probe in self._journal.probes if probe.straight):
            for run in (run for run in probe.observations if run.test == self._seen.test):
                setting = probe.point.content, probe.sample, run.alone, run.after_failure
                if outcomes.setdefault(setting, run.outcome) is not run.outcome:
                    return True
        return False


def _lie_apart(
    straight: Sequence[Observation], others: Sequence[Observation], shift: float
) -> bool:
    """The first and the last straight run always count: drift would put the others between them."""
    own, other = ([r.value for r in runs if r.value is not None] for runs in (straight, others))
    low, high = sorted([_without_outliers(own) + own[:1] + own[-1:], _without_outliers(other)])
    return bool(low and high) and min(high) - max(low) > shift * abs(max(low))


def _without_outliers(values: list[float]) -> list[float]:
    quarter = len(values) // 4
    return sorted(values)[quarter : len(values) - quarter]
