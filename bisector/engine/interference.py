"""Finds out whether one point's build or test changes what another point's tests do.

Suppose that every build installs into /opt/tool. Commit A is built and passes, and B is built and
fails. A repeat at A now fails too, because it runs B's tool. A test that writes to a fixed path
while another runs does the same kind of harm.

A run is *straight* if it follows its own point's build, and nothing of another point's ran since or
meanwhile. Straight runs are right in any case. Where the other runs at a point do something that
its straight runs never have, more runs are made, until the two kinds agree or chance is ruled out.
Runs that need no build come first, so that a merely flaky test costs no builds.
"""

from abc import ABC, abstractmethod
from collections.abc import Iterable
from functools import cached_property
from math import comb

from bisector.model import Observation, Outcome, Point, Probe
from bisector.probe.job import Job
from bisector.search.constants import MATERIAL_DIFFERENCE
from bisector.search.terms import MetricRules
from bisector.storage.view import JournalView

NOTE = (
    "One point's build or test changes what another's tests do, as when it installs to a fixed "
    "place. So points take turns, and only runs made straight after their own build count."
)
_FEWEST_STRAIGHT = 3  # the shortest streak of straight runs that can prove interference
_STREAK_BY_LUCK = 0.005  # a streak proves it if luck would give it less often than this
# The p-values at which two failure rates are suspected, and then proven, to differ. They are low,
# because the rates are compared again after each run.
_RATES_MAY_DIFFER = 0.02
_RATES_DIFFER = 0.0005
# How many other runs are made before a build is spent on a straight one. Between these bounds, they
# go on until they have cost as much as the build.
_FEWEST_OTHERS = 7
_MOST_OTHERS = 60

_Ending = tuple[Outcome, str, str]  # how a run ended: its outcome, signature and symptom


def disagreement_at(
    journal: JournalView, probe: Probe, run: Observation, metric: MetricRules | None
) -> "Disagreement | None":
    """Returns how a test's straight runs differ from its others at a probe's point, if they do."""
    disagreement: Disagreement
    if metric:
        disagreement = _MetricDisagreement(journal, probe, run, metric)
    else:
        disagreement = _OutcomeDisagreement(journal, probe, run)
        if disagreement.has_two_outcomes and _is_flaky(journal, run.test):
            disagreement = _RateDisagreement(journal, probe, run)
    return disagreement if disagreement.is_suspected else None


class Disagreement(ABC):
    """Compares one test's straight runs at a probe's point with its other runs there.

    Only runs that are like `latest` in all other ways take part, such as in their machine.
    """

    def __init__(self, journal: JournalView, probe: Probe, latest: Observation) -> None:
        self._journal = journal
        self._probe = probe
        self._latest = latest
        comparable = [
            (each, run)
            for each, run in journal.runs_at(probe.point, latest.test)
            if (each.machine, each.clean, each.era) == (probe.machine, probe.clean, probe.era)
            and run.alone == latest.alone
            and not run.after_failure
        ]
        self._straight = [run for each, run in comparable if each.straight]
        self._others = [run for each, run in comparable if not each.straight]
        self.has_two_outcomes = len({run.outcome for _, run in comparable}) > 1

    @property
    @abstractmethod
    def is_suspected(self) -> bool:
        """Whether the two kinds of run differ enough to be worth more runs."""

    @property
    @abstractmethod
    def is_proven(self) -> bool:
        """Whether they differ by more than chance can explain."""

    @abstractmethod
    def next_job(self) -> Job | None:
        """Returns the next run to make, or None if the proof's builds can be left to settle it."""

    @property
    def _straight_is_free(self) -> bool:
        """Whether one more straight run can be made without a build."""
        return self._probe.straight or not self._probe.build

    def _repeat(self, *, straight: bool) -> Job:
        """Returns the job that repeats the latest run, alone or in its batch as before."""
        if self._latest.alone:
            return Job(self._probe.point, alone=(self._latest.test,), straight=straight)
        return Job(self._probe.point, self._probe.batch, straight=straight)

    def _streak_is_beyond_chance(self, agreeing: int) -> bool:
        """Whether the straight runs are too many to be all alike by luck.

        `agreeing` of the other runs are like them. The chance follows from Laplace's rule of
        succession, as in `search.posterior`.
        """
        streak, others = len(self._straight), len(self._others)
        chance = comb(agreeing + streak, streak) / comb(others + 1 + streak, streak)
        return streak >= _FEWEST_STRAIGHT and chance < _STREAK_BY_LUCK


class _OutcomeDisagreement(Disagreement):
    """For a steady test: the straight runs all end in one way, and some other run does not."""

    @property
    def is_suspected(self) -> bool:
        if len(set(map(_ending, [*self._straight, *self._others]))) < 2:
            return False
        straight = self._endings(self._straight)
        # If the straight runs differ among themselves, it is the builds that vary.
        return len(straight) < 2 and len(straight | self._endings(self._others)) > 1

    @property
    def is_proven(self) -> bool:
        return self._streak_is_beyond_chance(self._agreeing)

    def next_job(self) -> Job | None:
        probe = self._probe
        if self._straight_is_free:
            return self._repeat(straight=True)
        if self._agreeing or not self._straight:
            return None
        build_seconds = max(each.build_seconds for each in self._journal.probes_at(probe.point))
        run_seconds = max(probe.test_seconds / len(probe.observations), 0.001)
        enough_others = min(max(_FEWEST_OTHERS, build_seconds / run_seconds), _MOST_OTHERS)
        return self._repeat(straight=len(self._others) >= enough_others)

    @property
    def _agreeing(self) -> int:
        """How many of the other runs ended as a straight run did."""
        straight = self._endings(self._straight)
        return sum(self._endings([run]) <= straight for run in self._others)

    def _endings(self, runs: Iterable[Observation]) -> set[_Ending]:
        """Returns the different ways in which these runs ended.

        A failure's message may differ at every run, so it counts only if another point shows it.
        """
        return {
            _ending(run) if _ending(run) in self._endings_elsewhere else (run.outcome, "", "")
            for run in runs
        }

    @cached_property
    def _endings_elsewhere(self) -> set[_Ending]:
        """The ways in which the test's straight runs have ended at other points."""
        return {
            _ending(run)
            for probe in self._journal.probes
            if probe.straight and probe.point.content != self._probe.point.content
            for run in probe.observations
            if run.test == self._latest.test
        }


class _RateDisagreement(Disagreement):
    """For a flaky test: the straight runs fail at another rate than the others."""

    @property
    def is_suspected(self) -> bool:
        return self._p_value < _RATES_MAY_DIFFER

    @property
    def is_proven(self) -> bool:
        return self._p_value < _RATES_DIFFER

    def next_job(self) -> Job | None:
        straight, others = len(self._straight), len(self._others)
        if self._straight_is_free:
            tells_more = straight <= others + _MOST_OTHERS
        else:
            tells_more = others >= max(_MOST_OTHERS, 2 * straight)
        return self._repeat(straight=True) if tells_more else None

    @cached_property
    def _p_value(self) -> float:
        """Fisher's exact test: the chance that the straight runs get so many failures or so few."""
        straight, others = len(self._straight), len(self._others)
        straight_fails = _count_not_passed(self._straight)
        fails = straight_fails + _count_not_passed(self._others)
        # ways[k] is the number of ways in which k of all the failures fall to the straight runs.
        ways = [
            comb(straight, k) * comb(others, fails - k) for k in range(min(straight, fails) + 1)
        ]
        return min(sum(ways[: straight_fails + 1]), sum(ways[straight_fails:])) / sum(ways)


class _MetricDisagreement(Disagreement):
    """For a metric: the straight runs' values all lie above the others', or all below.

    A first run often takes a little longer, so only a gap that could move the answer counts.
    """

    def __init__(
        self, journal: JournalView, probe: Probe, latest: Observation, metric: MetricRules
    ) -> None:
        super().__init__(journal, probe, latest)
        self._min_shift = metric.min_shift

    @property
    def is_suspected(self) -> bool:
        straight = _values(self._straight)
        # The first and the last straight run always count: drift would put the others between them.
        typical_straight = _without_outliers(straight) + straight[:1] + straight[-1:]
        typical_others = _without_outliers(_values(self._others))
        low, high = sorted([typical_straight, typical_others])
        if not (low and high):
            return False
        gap = min(high) - max(low)
        return gap > self._min_shift * abs(max(low)) and gap > MATERIAL_DIFFERENCE * self._spread

    @property
    def is_proven(self) -> bool:
        # A machine drifts, so the gap must still be there in a straight run after the others.
        return self._probe.straight and self._streak_is_beyond_chance(0)

    def next_job(self) -> Job | None:
        return self._repeat(straight=True) if self._straight_is_free else None

    @property
    def _spread(self) -> float:
        """How far the metric ranges over all points, taking the lowest straight run of each."""
        lowest: dict[Point, float] = {}
        for probe in self._journal.probes:
            if not probe.straight:
                continue
            runs = (run for run in probe.observations if run.test == self._latest.test)
            for value in _values(runs):
                lowest[probe.point] = min(value, lowest.get(probe.point, value))
        return max(lowest.values()) - min(lowest.values())


def _is_flaky(journal: JournalView, test: str) -> bool:
    """Whether a test has had two different outcomes in straight runs of one and the same build."""
    first_outcomes: dict[tuple[object, ...], Outcome] = {}
    for probe in journal.probes:
        for run in probe.observations:
            if probe.straight and run.test == test:
                conditions = probe.point.content, probe.sample, run.alone, run.after_failure
                if first_outcomes.setdefault(conditions, run.outcome) is not run.outcome:
                    return True
    return False


def _ending(run: Observation) -> _Ending:
    return run.outcome, run.signature, run.symptom


def _count_not_passed(runs: Iterable[Observation]) -> int:
    return sum(run.outcome is not Outcome.PASS for run in runs)


def _values(runs: Iterable[Observation]) -> list[float]:
    return [run.value for run in runs if run.value is not None]


def _without_outliers(values: list[float]) -> list[float]:
    """Returns the middle half of the values, sorted."""
    quarter = len(values) // 4
    return sorted(values)[quarter : len(values) - quarter]
