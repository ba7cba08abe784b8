"""Runs the tests at the tip: once, and again only those whose result is news or must be sure."""

from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import partial

from bisector import search
from bisector.model import Observation, Outcome, Point
from bisector.search import Tally
from bisector.workflows import loop
from bisector.workflows.session import Session
from bisector.workflows.watch.state import Standing

_STEADY_RUNS = 5  # unanimous runs that make a change look steady
_RUNS_FOR_A_SURPRISE = 30
_WORTH_TRACING = 0.7  # the chance of a change


@dataclass
class Sample:
    """One test's runs at the tip."""

    runs: list[Observation]

    @property
    def results(self) -> list[bool]:
        """True for a failure."""
        return [
            r.outcome is Outcome.FAIL
            for r in self.runs
            if r.outcome in (Outcome.PASS, Outcome.FAIL)
        ]

    @property
    def tally(self) -> Tally:
        return Tally(sum(self.results), len(self.results) - sum(self.results))

    def streak(self, earlier: int) -> int:
        return self.results[::-1].index(True) if any(self.results) else earlier + len(self.results)


def samples_at(session: Session, tip: Point, tests: Iterable[str]) -> dict[str, Sample]:
    samples = {test: Sample([]) for test in tests}
    for seen in (seen for probe in session.probes_at(tip) for seen in probe.observations):
        if seen.test in samples:
            samples[seen.test].runs.append(seen)
    return samples


def sample_tip(
    session: Session,
    tip: Point,
    tests: Sequence[str],
    standings: Mapping[str, Standing],
    to_clear: Collection[str],
) -> dict[str, Sample] | None:
    """None if the budget ran out before every test had run."""
    options = session.options
    capped = not (options.min_rate or options.max_time or options.max_runs)
    while True:
        probes, samples = session.probes_at(tip), samples_at(session, tip, tests)
        if any(probe.problem for probe in probes):
            return samples

        slow = capped and sum(p.test_seconds for p in probes[1:]) >= loop.RULING_OUT_SECONDS
        needed = [t for t, s in samples.items() if _needs_run(s, standings.get(t), slow)]
        wanted = [
            test
            for test in to_clear
            if not slow and _may_clear(session, samples[test], standings.get(test))
        ]
        if session.spent or not (needed or wanted):
            return None if needed else samples
        going = {*needed, *wanted}
        batch = tuple(test for test in tests if test in going)
        session.probe_all([partial(session.job, tip, batch=batch)])


def has_changed(standing: Standing, sample: Sample) -> bool:
    """One odd run is no change: it takes two, and a history that does not explain them."""
    recent, settled = standing.recent.plus(sample.tally), standing.settled
    odd = recent.fails if recent.rate > settled.rate else recent.passes
    if looks_steady(standing, sample):
        return True
    return odd >= 2 and search.chance_of_change(settled, recent) > _WORTH_TRACING


def looks_steady(standing: Standing, sample: Sample) -> bool:
    """It did one thing in the last tick, and does only the other now."""
    now, before = sample.tally, standing.settled.plus(standing.recent)
    return now.runs >= 2 and (
        (not now.passes and before.rate < 0.1) or (not now.fails and before.rate > 0.9)
    )


def is_cleared(session: Session, streak: int) -> bool:
    options = session.options
    return search.rate_ruled_out(
        0, streak, options.min_rate or loop.DEFAULT_MIN_RATE, options.confidence
    )


def _needs_run(sample: Sample, standing: Standing | None, slow: bool) -> bool:
    tally = sample.tally
    if not sample.runs or not tally.runs or len(sample.runs) >= _RUNS_FOR_A_SURPRISE:
        return not sample.runs
    if slow and tally.runs >= 2:
        return False
    if standing is None:  # a first failure may be a flake, and should not be recorded as the rule
        return bool(tally.fails) and tally.runs < 3
    usually_fails = standing.settled.rate > 0.5
    if sample.results[0] == usually_fails:
        return False
    if looks_steady(standing, sample):
        return tally.runs < _STEADY_RUNS
    return not has_changed(standing, sample)


def _may_clear(session: Session, sample: Sample, standing: Standing | None) -> bool:
    passes_so_far = bool(sample.runs) and all(run.outcome is Outcome.PASS for run in sample.runs)
    return passes_so_far and not is_cleared(
        session, sample.streak(standing.streak if standing else 0)
    )
