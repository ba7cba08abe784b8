"""Tells which side of a culprit some other build behaves like, in as few runs as that takes.

The search has estimated a failure rate for each side, say 0% and 30%. Each run of the other build,
such as a revert, then shifts the odds between those two rates. A failure shifts them a long way
towards the bad side, and a pass a little towards the good side. Runs are added until the odds reach
a given bound. This is a sequential probability ratio test.
"""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from math import log
from typing import Any, Literal

from bisector.engine.runs import build_as_test, failure_of
from bisector.engine.session import Session
from bisector.model import IMPORT_PREFIX, Observation, Outcome, Point, Probe
from bisector.probe.job import Job
from bisector.search import constants as tuned
from bisector.search.posterior import Tally, log_odds
from bisector.search.terms import ANY_FAILURE, Answer, Failure, SetAside
from bisector.storage.view import JournalView

# "other": the point does not build, gives no result, or fails in another way.
# "open": it takes more runs to tell.
TrialOutcome = Literal["passes", "fails", "other", "open"]
_NEVER_FAILS = 0.02  # a good side whose estimated failure rate is below this has not failed


@dataclass(frozen=True)
class Trial:
    """Makes jobs for one test at other points, and judges their runs against its answer."""

    session: Session
    test: str
    answer: Answer
    bad: Point  # a point at which the failure showed

    @property
    def journal(self) -> JournalView:
        return self.session.journal

    def job(self, point: Point, **settings: Any) -> Job:
        """Returns a job that runs the test as it was run to fail: in that batch, on that machine.

        `settings` are further fields of the `Job`.
        """
        if self.session.question.build_only:
            return Job(point, **settings)
        job = Job(point, alone=(self.test,), straight=True, **settings)
        runs = self.journal.runs_at(self.bad, self.test)
        if not runs:
            return job
        failures = [(probe, run) for probe, run in runs if run.outcome is Outcome.FAIL]
        # The best model is a failure that no other test's failure came before.
        probe, run = min(failures or runs, key=lambda pair: pair[1].after_failure)
        machine = self.session.executor.kind_of(probe.machine)
        if machine in self.session.executor.machines:
            job = replace(job, machine=machine)
        if run.alone or SetAside.BATCHED in self.answer.set_aside:
            return job
        return replace(job, batch=probe.batch, alone=())

    def probes_at(self, point: Point) -> list[Probe]:
        """Returns a point's probes, without those from an environment that no longer counts."""
        return [probe for probe in self.journal.probes_at(point) if probe.era >= self.answer.era]

    def clean_probes_at(self, point: Point) -> list[Probe]:
        return [probe for probe in self.probes_at(point) if probe.clean]

    def builds_at(self, point: Point) -> list[list[Probe]]:
        """Returns a point's probes grouped by their build, the latest build last."""
        builds: dict[str, list[Probe]] = {}
        for probe in self.probes_at(point):
            builds.setdefault(probe.sample, []).append(probe)
        return list(builds.values())

    def outcome(self, probes: list[Probe], odds: float) -> TrialOutcome:
        """Judges the test's runs in these probes. They must favour one side by at least `odds`."""
        build_only = self.session.question.build_only
        if not build_only and any(probe.problem for probe in probes):
            return "other"
        results = [self._shows_failure(run) for run in self._runs(probes)]
        tally = Tally.sum(Tally.of(failed) for failed in results if failed is not None)
        if build_only:
            if not tally.runs:
                return "other"
            return "fails" if tally.fails else "passes"
        unusable = results.count(None)
        if unusable >= tuned.MIN_RUNS_A_SIDE and unusable > tally.runs:
            return "other"

        good_rate, bad_rate = self.answer.rates
        # Neither rate is taken as certain, or else a single run would decide.
        towards_bad = log_odds(
            tally,
            min(bad_rate, tuned.ASSUMED_STEADY_RATE),
            max(good_rate, 1 - tuned.ASSUMED_STEADY_RATE),
        )
        if towards_bad >= log(odds):
            return "fails"
        if towards_bad <= -log(odds):
            if good_rate < _NEVER_FAILS and self._fails_in_another_way(probes):
                return "other"
            return "passes"
        return "other" if len(results) > tuned.MAX_TRIAL_RUNS else "open"

    def _runs(self, probes: Iterable[Probe]) -> Iterator[Observation]:
        if self.session.question.build_only:
            probes = map(build_as_test, probes)
        for probe in probes:
            yield from (run for run in probe.observations if run.test == self.test)

    def _shows_failure(self, run: Observation) -> bool | None:
        """Whether a run shows the failure that the answer is about. None if it tells nothing."""
        if run.outcome is Outcome.PASS:
            return False
        if run.outcome is not Outcome.FAIL:
            return None
        failure = failure_of(self.journal, run)
        if any(meant.covers(failure) for meant in self._failures_meant):
            return True
        others_count_as_passes = self.session.question.others == "pass"
        if others_count_as_passes and not run.signature.startswith(IMPORT_PREFIX):
            return False
        return None

    def _fails_in_another_way(self, probes: list[Probe]) -> bool:
        failures = (run for run in self._runs(probes) if run.outcome is Outcome.FAIL)
        return any(self._shows_failure(run) is None and not run.after_failure for run in failures)

    @cached_property
    def _failures_meant(self) -> set[Failure]:
        """The answer's failure, and the bad point's other symptoms with the same signature."""
        meant = self.answer.failure or ANY_FAILURE
        runs = (run for _, run in self.journal.runs_at(self.bad, self.test))
        shown = {failure_of(self.journal, run) for run in runs if not run.after_failure}
        if not shown and meant != ANY_FAILURE:  # its symptom may be another test's doing
            return {Failure(meant.signature)}
        alike = {failure for failure in shown if failure.signature == meant.signature}
        return alike if meant in alike else {meant}
