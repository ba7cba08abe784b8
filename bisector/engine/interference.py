"""Finds out whether one point's build or test changes what another point's tests do.

A build that installs into /opt/tool replaces what the last one put there. So does a test that
writes to a fixed path while another runs. A run is *straight* if it follows its own point's build,
and nothing of another point's ran since or meanwhile. Those are right in any case. Where the other
runs at a point do something that its straight runs never have, more are made, until they agree or
chance is ruled out. Runs that need no build come first, so that a flaky test costs none.
"""

from abc import ABC, abstractmethod
from collections.abc import Iterable
from functools import cached_property
from math import comb

from bisector.model import Observation, Outcome, Point, Probe
from bisector.probe.job import Job
from bisector.search.constants import MATERIAL_GAP
from bisector.search.terms import MetricRules
from bisector.storage.view import JournalView

NOTE = (
    "One point's build or test changes what another's tests do, as when it installs to a fixed "
    "place. So points take turns, and only runs made straight after their own build count."
)
_CHANCE = 0.005  # that straight runs would all be alike by luck
_RATES_MAY_DIFFER, _RATES_DIFFER = 0.02, 0.0005  # low, as the rates are compared after each run
_FEWEST_STRAIGHT = 3
_FEWEST_OTHERS, _MOST_OTHERS = 7, 60  # before a build; between these, until they have cost as much

_Ending = tuple[Outcome, str, str]  # with the signature and the symptom


def disagreement_at(
    journal: JournalView, probe: Probe, seen: Observation, metric: MetricRules | None
) -> "Disagreement | None":
    """If, at this probe's point, the straight runs of a test have differed from the others."""
    disagreement: Disagreement
    if metric:
        disagreement = _InLevel(journal, probe, seen, metric)
    else:
        disagreement = _InOutcome(journal, probe, seen)
        if disagreement.has_two_outcomes and _is_flaky(journal, seen.test):
            disagreement = _InRate(journal, probe, seen)
    return disagreement if disagreement.shows else None


class Disagreement(ABC):
    """One test's runs at a probe's point: the straight ones, and the others."""

    def __init__(self, journal: JournalView, probe: Probe, seen: Observation) -> None:
        self._journal, self._probe, self._seen = journal, probe, seen
        alike = [
            (each, run)
            for each, run in journal.runs_at(probe.point, seen.test)
            if (each.machine, each.clean, run.alone) == (probe.machine, probe.clean, seen.alone)
            and each.era == probe.era
            and not run.after_failure
        ]
        self._straight = [run for each, run in alike if each.straight]
        self._others = [run for each, run in alike if not each.straight]
        self.has_two_outcomes = len({run.outcome for _, run in alike}) > 1

    @property
    @abstractmethod
    def shows(self) -> bool: ...

    @property
    @abstractmethod
    def is_proven(self) -> bool: ...

    @abstractmethod
    def next_job(self) -> Job | None:
        """None where the builds that confirm the verdict can be left to settle it."""

    @property
    def _straight_is_free(self) -> bool:
        """One more straight run takes no build."""
        return self._probe.straight or not self._probe.build

    def _job(self, *, straight: bool) -> Job:
        probe, seen = self._probe, self._seen
        batch, alone = ((), (seen.test,)) if seen.alone else (probe.batch, ())
        return Job(probe.point, batch, alone, straight=straight)

    def _streak_is_no_chance(self, agreeing: int) -> bool:
        """By Laplace's rule, as in `search.builds`. `agreeing` counts among the other runs."""
        streak, others = len(self._straight), len(self._others)
        chance = comb(agreeing + streak, streak) / comb(others + 1 + streak, streak)
        return streak >= _FEWEST_STRAIGHT and chance < _CHANCE


class _InOutcome(Disagreement):
    @property
    def shows(self) -> bool:
        """If the straight runs differ among themselves, it is the builds that do."""
        if len(set(map(_ending, [*self._straight, *self._others]))) < 2:
            return False
        straight = self._kinds(self._straight)
        return len(straight) < 2 and len(straight | self._kinds(self._others)) > 1

    @property
    def is_proven(self) -> bool:
        return self._streak_is_no_chance(self._agreeing)

    def next_job(self) -> Job | None:
        probe = self._probe
        if self._straight_is_free:
            return self._job(straight=True)
        if self._agreeing or not self._straight:
            return None
        build = max(each.build_seconds for each in self._journal.probes_at(probe.point))
        affordable = build / max(probe.test_seconds / len(probe.observations), 0.001)
        enough = min(max(_FEWEST_OTHERS, affordable), _MOST_OTHERS)
        return self._job(straight=len(self._others) >= enough)

    @property
    def _agreeing(self) -> int:
        kinds = self._kinds(self._straight)
        return sum(self._kinds([run]) <= kinds for run in self._others)

    def _kinds(self, runs: Iterable[Observation]) -> set[_Ending]:
        """A message may differ at every run. So it counts only if it is another point's own."""
        return {
            _ending(run) if _ending(run) in self._endings_elsewhere else (run.outcome, "", "")
            for run in runs
        }

    @cached_property
    def _endings_elsewhere(self) -> set[_Ending]:
        here, test = self._probe.point.content, self._seen.test
        probes = (p for p in self._journal.probes if p.straight and p.point.content != here)
        return {_ending(run) for probe in probes for run in probe.observations if run.test == test}


class _InRate(Disagreement):
    """Its straight runs are not all alike, so the two rates of failure are compared."""

    @property
    def shows(self) -> bool:
        return self._chance_of_one_rate < _RATES_MAY_DIFFER

    @property
    def is_proven(self) -> bool:
        return self._chance_of_one_rate < _RATES_DIFFER

    def next_job(self) -> Job | None:
        straight, others = len(self._straight), len(self._others)
        if self._straight_is_free:
            tells_more = straight <= others + _MOST_OTHERS
        else:
            tells_more = others >= max(_MOST_OTHERS, 2 * straight)
        return self._job(straight=True) if tells_more else None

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


class _InLevel(Disagreement):
    """A first run often takes a little longer. Only a gap that could move the answer counts."""

    def __init__(
        self, journal: JournalView, probe: Probe, seen: Observation, metric: MetricRules
    ) -> None:
        super().__init__(journal, probe, seen)
        self._min_shift = metric.min_shift

    @property
    def shows(self) -> bool:
        own, others = _values(self._straight), _values(self._others)
        # The first and the last straight run always count: drift would put the others between them.
        low, high = sorted([_without_outliers(own) + own[:1] + own[-1:], _without_outliers(others)])
        if not (low and high):
            return False
        gap = min(high) - max(low)
        return gap > self._min_shift * abs(max(low)) and gap > MATERIAL_GAP * self._step

    @property
    def is_proven(self) -> bool:
        """A machine drifts, so the straight runs must still lie apart after the others."""
        return self._probe.straight and self._streak_is_no_chance(0)

    def next_job(self) -> Job | None:
        return self._job(straight=True) if self._straight_is_free else None

    @property
    def _step(self) -> float:
        """How far the points lie apart, each by the lowest of its straight runs."""
        lowest: dict[Point, float] = {}
        for probe in (probe for probe in self._journal.probes if probe.straight):
            for value in _values(run for run in probe.observations if run.test == self._seen.test):
                lowest[probe.point] = min(value, lowest.get(probe.point, value))
        return max(lowest.values()) - min(lowest.values())


def _is_flaky(journal: JournalView, test: str) -> bool:
    """It has gone both ways, straight after one build."""
    outcomes: dict[tuple[object, ...], Outcome] = {}
    for probe in (probe for probe in journal.probes if probe.straight):
        for run in (run for run in probe.observations if run.test == test):
            setting = probe.point.content, probe.sample, run.alone, run.after_failure
            if outcomes.setdefault(setting, run.outcome) is not run.outcome:
                return True
    return False


def _ending(run: Observation) -> _Ending:
    return run.outcome, run.signature, run.symptom


def _values(runs: Iterable[Observation]) -> list[float]:
    return [run.value for run in runs if run.value is not None]


def _without_outliers(values: list[float]) -> list[float]:
    quarter = len(values) // 4
    return sorted(values)[quarter : len(values) - quarter]
