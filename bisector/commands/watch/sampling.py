"""Runs the tests at the tip, as often as each needs, and compares them with their records."""

from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass
from datetime import UTC, datetime
from functools import partial

from bisector.commands.watch.state import Place, TestRecord
from bisector.engine.session import Session
from bisector.model import RETRIED, Finding, Observation, Outcome, Point, Unit
from bisector.probe.job import Job
from bisector.search.no_change import rate_ruled_out
from bisector.search.posterior import Tally, chance_of_change
from bisector.search.terms import Question
from bisector.storage.view import JournalView

_STEADY_RUNS = 5  # unanimous runs that make a change look steady
_RUNS_FOR_A_SURPRISE = 30
_RECENT_RUNS = 100  # after so many with no change showing, they join the settled ones
_WORTH_TRACING = 0.7  # the chance of a change


@dataclass
class Sample:
    """One test's runs at the tip."""

    runs: list[Observation]

    @property
    def results(self) -> list[bool]:
        """True for a failure."""
        usable = (run for run in self.runs if run.outcome in (Outcome.PASS, Outcome.FAIL))
        return [run.outcome is Outcome.FAIL for run in usable]

    @property
    def tally(self) -> Tally:
        return Tally(sum(self.results), len(self.results) - sum(self.results))

    @property
    def signatures(self) -> set[str]:
        return {run.signature for run in self.runs if run.outcome is Outcome.FAIL} - {RETRIED}

    @property
    def values(self) -> list[float]:
        return [run.value for run in self.runs if run.value is not None]

    @property
    def unit(self) -> Unit:
        return next((run.unit for run in self.runs if run.unit), "")

    def streak(self, earlier: int) -> int:
        return self.results[::-1].index(True) if any(self.results) else earlier + len(self.results)


def samples_at(journal: JournalView, tip: Point, tests: Iterable[str]) -> dict[str, Sample]:
    return {test: Sample([seen for _, seen in journal.runs_at(tip, test)]) for test in tests}


def sample_tip(
    session: Session,
    tip: Point,
    tests: Sequence[str],
    records: Mapping[str, TestRecord],
    to_clear: Collection[str],
    to_measure: Callable[[str, Sample], bool],
) -> dict[str, Sample] | None:
    """None if the budget ran out before every test had run."""
    may_clear = partial(_may_clear, session.question)
    while True:
        probes, samples = session.journal.probes_at(tip), samples_at(session.journal, tip, tests)
        if any(probe.problem for probe in probes):
            return samples

        slow = sum(p.test_seconds for p in probes[1:]) >= session.budget.ruling_out
        needed = [t for t, s in samples.items() if _needs_run(s, records.get(t), slow)]
        needed += (t for t, s in samples.items() if to_measure(t, s) and not (slow and s.values))
        wanted = [] if slow else [t for t in to_clear if may_clear(samples[t], records.get(t))]
        if session.spent or not (needed or wanted):
            return None if needed else samples
        going = {*needed, *wanted}
        batch = tuple(test for test in tests if test in going)
        session.probe_all([Job(tip, batch)])


def has_changed(record: TestRecord, sample: Sample) -> bool:
    """One odd run is no change: it takes two, and a history that does not explain them."""
    recent, settled = record.recent.plus(sample.tally), record.settled
    odd = recent.fails if recent.rate > settled.rate else recent.passes
    if looks_steady(record, sample):
        return True
    return odd >= 2 and chance_of_change(settled, recent) > _WORTH_TRACING


def looks_steady(record: TestRecord, sample: Sample) -> bool:
    """It did one thing in the last tick, and does only the other now."""
    now, before = sample.tally, record.settled.plus(record.recent)
    return now.runs >= 2 and (
        (not now.passes and before.rate < 0.1) or (not now.fails and before.rate > 0.9)
    )


def new_form(record: TestRecord, sample: Sample) -> str | None:
    """The signature of a known failure that now always fails in a way that it never did."""
    is_known = record.signatures and record.settled.plus(record.recent).rate > 0.5
    if is_known and not sample.tally.passes and sample.signatures.isdisjoint(record.signatures):
        return min(sample.signatures, default=None)
    return None


def is_cleared(question: Question, streak: int) -> bool:
    return rate_ruled_out(0, streak, question.min_rate, question.confidence)


def _needs_run(sample: Sample, record: TestRecord | None, slow: bool) -> bool:
    tally = sample.tally
    if not sample.runs or not tally.runs or len(sample.runs) >= _RUNS_FOR_A_SURPRISE:
        return not sample.runs
    if slow and tally.runs >= 2:
        return False
    if record is None:  # a first failure may be a flake, and should not be recorded as the rule
        return bool(tally.fails) and tally.runs < 3
    if new_form(record, sample):
        return tally.runs < _STEADY_RUNS
    usually_fails = record.settled.rate > 0.5
    if sample.results[0] == usually_fails:
        return False
    if looks_steady(record, sample):
        return tally.runs < _STEADY_RUNS
    return not has_changed(record, sample)


def _may_clear(question: Question, sample: Sample, record: TestRecord | None) -> bool:
    passes_so_far = bool(sample.runs) and all(run.outcome is Outcome.PASS for run in sample.runs)
    return passes_so_far and not is_cleared(question, sample.streak(record.streak if record else 0))


def updated_record(
    old: TestRecord | None, place: Place, sample: Sample, news: Sequence[Finding], *, traced: bool
) -> TestRecord:
    """`traced`: a search was made for it, whose findings are `news`."""
    tally = sample.tally
    if old and not news:
        new = _continued(old, place, tally, traced=traced)
    else:
        new = TestRecord(start=place, last=place, settled=tally, total=tally)
    if tally.fails and (traced or not old):
        new.failing_since = (old and old.failing_since) or f"{datetime.now(UTC):%Y-%m-%d}"
        culprits = (each.culprit for each in news if each.after and each.after.fails)
        new.culprit = next(filter(None, culprits), new.culprit)

    # While it has not passed, a failure that comes back is no news: it had only been masked.
    known = old.signatures if old and not tally.passes and not old.streak else new.signatures
    new.signatures = sorted({*known, *sample.signatures})
    new.streak = sample.streak(old.streak if old else 0)
    unbroken = old and old.streak and not tally.fails
    new.streak_driver = old.streak_driver if old and unbroken else place.driver
    for finding in news:
        if finding.change == "fixed" and finding.axis == "drivers" and finding.culprit:
            new.streak_driver = finding.culprit
    return new


def _continued(old: TestRecord, place: Place, tally: Tally, *, traced: bool) -> TestRecord:
    new = old.model_copy(update={"last": place, "total": old.total.plus(tally)})
    new.recent = old.recent.plus(tally)
    everything = old.settled.plus(new.recent)
    unanimous = not (everything.fails and everything.passes)
    if traced or unanimous or new.recent.runs >= _RECENT_RUNS:
        new.settled, new.recent = everything, Tally()
    return new
