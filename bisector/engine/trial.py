"""Tells which side of a culprit some other build behaves like, in as few runs as that takes."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from math import log
from typing import Any, Literal

from bisector.engine.runs import as_a_test, failure_of
from bisector.engine.session import Session
from bisector.model import IMPORT_PREFIX, Observation, Outcome, Point, Probe
from bisector.probe.job import Job
from bisector.search import constants as tuned
from bisector.search.posterior import Tally, log_odds
from bisector.search.terms import ANY_FAILURE, Answer, Failure, SetAside
from bisector.storage.view import JournalView

# "other": it does not build, or gives no result, or fails in another way. "open": more runs tell.
TrialOutcome = Literal["passes", "fails", "other", "open"]
_NO_BACKGROUND = 0.02  # a good side whose failure rate is put below this has not failed


@dataclass(frozen=True)
class Trial:
    """The runs are made as those that showed the failure: with their batch, on their machine."""

    session: Session
    test: str
    answer: Answer
    bad: Point  # where the failure showed

    @property
    def journal(self) -> JournalView:
        return self.session.journal

    def job(self, point: Point, **settings: Any) -> Job:
        if self.session.question.build_only:
            return Job(point, **settings)
        runs = self.journal.runs_at(self.bad, self.test)
        failing = [(probe, seen) for probe, seen in runs if seen.outcome is Outcome.FAIL] or runs
        job = Job(point, alone=(self.test,), straight=True, **settings)
        if not failing:
            return job
        probe, seen = min(failing, key=lambda run: run[1].after_failure)
        executor = self.session.executor
        if (machine := executor.kind_of(probe.machine)) in executor.machines:
            job = replace(job, machine=machine)
        if seen.alone or SetAside.BATCHED in self.answer.set_aside:
            return job
        return replace(job, batch=probe.batch, alone=())

    def probes_at(self, point: Point) -> list[Probe]:
        return [probe for probe in self.journal.probes_at(point) if probe.era >= self.answer.era]

    def clean_probes_at(self, point: Point) -> list[Probe]:
        return [probe for probe in self.probes_at(point) if probe.clean]

    def builds_at(self, point: Point) -> list[list[Probe]]:
        """The probes of each build there, the latest build last."""
        builds: dict[str, list[Probe]] = {}
        for probe in self.probes_at(point):
            builds.setdefault(probe.sample, []).append(probe)
        return list(builds.values())

    def showing(self, probes: list[Probe], odds: float) -> TrialOutcome:
        if not self.session.question.build_only and any(probe.problem for probe in probes):
            return "other"
        runs = [self._failed(seen) for seen in self._runs(probes)]
        tally = Tally.sum(Tally.of(failed) for failed in runs if failed is not None)
        if self.session.question.build_only:
            return "other" if not tally.runs else "fails" if tally.fails else "passes"
        if runs.count(None) >= tuned.MIN_RUNS_A_SIDE and runs.count(None) > tally.runs:
            return "other"
        good, bad = self.answer.rates
        towards_bad = log_odds(tally, min(bad, tuned.SUREST_RATE), max(good, 1 - tuned.SUREST_RATE))
        if towards_bad >= log(odds):
            return "fails"
        if towards_bad <= -log(odds):
            is_spotless = good < _NO_BACKGROUND
            return "other" if is_spotless and self._fails_otherwise(probes) else "passes"
        return "other" if len(runs) > tuned.MOST_TRIAL_RUNS else "open"

    def _fails_otherwise(self, probes: list[Probe]) -> bool:
        failures = (seen for seen in self._runs(probes) if seen.outcome is Outcome.FAIL)
        return any(self._failed(seen) is None and not seen.after_failure for seen in failures)

    def _runs(self, probes: Iterable[Probe]) -> Iterator[Observation]:
        for probe in map(as_a_test, probes) if self.session.question.build_only else probes:
            yield from (seen for seen in probe.observations if seen.test == self.test)

    @cached_property
    def _failures_meant(self) -> set[Failure]:
        """The answer's, and the other symptoms that the bad point has shown with its signature."""
        meant = self.answer.failure or ANY_FAILURE
        runs = (seen for _, seen in self.journal.runs_at(self.bad, self.test))
        shown = {failure_of(self.journal, seen) for seen in runs if not seen.after_failure}
        if not shown and meant != ANY_FAILURE:  # what it printed may be another test's doing
            return {Failure(meant.signature)}
        alike = {failure for failure in shown if failure.signature == meant.signature}
        return {meant, *alike} if meant in alike else {meant}

    def _failed(self, seen: Observation) -> bool | None:
        if seen.outcome is not Outcome.FAIL:
            return False if seen.outcome is Outcome.PASS else None
        own = failure_of(self.journal, seen)
        if any(failure.covers(own) for failure in self._failures_meant):
            return True
        is_a_pass = self.session.question.others == "pass"
        return False if is_a_pass and not seen.signature.startswith(IMPORT_PREFIX) else None
