"""Runs the tests at the tip, as often as each needs, and compares them with their records.

Every test runs once, and that is enough if it does what it usually does. A surprising result is
repeated. For example, a test that has always passed fails tonight:

- If it fails five times in a row, it has flipped, and is certainly broken.
- If it fails only now and then, it is repeated until its failure rate has probably changed.
- If 30 runs do not show that, the runs go into the record's `recent` tally. They add up with
  those of later nights, so that even a small rise in the failure rate shows in the end.
"""

from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass
from datetime import UTC, datetime

from bisector.commands.watch.state import Place, TestRecord
from bisector.conclusions import Finding
from bisector.engine.session import Session
from bisector.model import RETRIED, Observation, Outcome, Point, Unit
from bisector.probe.job import Job
from bisector.search.no_change import rate_ruled_out
from bisector.search.posterior import Tally, chance_of_change
from bisector.search.terms import Question
from bisector.storage.view import JournalView

_RUNS_TO_CONFIRM = 5  # that a test has flipped, or fails in a new way
_RUNS_FOR_A_FIRST_FAILURE = 3  # so that a flake is not recorded as a new test's usual behaviour
_MOST_RUNS = 30  # that one surprising result leads to
_RECENT_RUNS = 100  # if so many show no change, they join the settled runs
_WORTH_TRACING = 0.7  # the chance of a changed failure rate above which a search starts


@dataclass
class Sample:
    """One test's runs at the tip."""

    runs: list[Observation]

    @property
    def results(self) -> list[bool]:
        """One value for each run that passed or failed, which is True for a failure."""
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
        """Returns the passes since the last failure. `earlier` is that count before these runs."""
        if any(self.results):
            return self.results[::-1].index(True)
        return earlier + len(self.results)


def samples_at(journal: JournalView, tip: Point, tests: Iterable[str]) -> dict[str, Sample]:
    return {test: Sample([seen for _, seen in journal.runs_at(tip, test)]) for test in tests}


def sample_tip(
    session: Session,
    tip: Point,
    tests: Sequence[str],
    records: Mapping[str, TestRecord],
    to_clear: Collection[str],
    wants_measurement: Callable[[str, Sample], bool],
) -> dict[str, Sample] | None:
    """Runs the tests at the tip until none needs another run, and returns their samples.

    The tests of `to_clear` also run until they fail or are cleared, as far as time allows.
    Returns None if the budget runs out while a test still needs a run.
    """
    while True:
        probes = session.journal.probes_at(tip)
        samples = samples_at(session.journal, tip, tests)
        if any(probe.problem for probe in probes):
            return samples

        # Once the repeats have used up their time, only the most necessary runs are made.
        time_is_up = (
            sum(probe.test_seconds for probe in probes[1:]) >= session.budget.ruling_out_seconds
        )
        needed = set()
        for test, sample in samples.items():
            if _needs_run(sample, records.get(test), time_is_up):
                needed.add(test)
            if wants_measurement(test, sample) and not (time_is_up and sample.values):
                needed.add(test)
        optional = {
            test
            for test in to_clear
            if not time_is_up and _may_clear(session.question, samples[test], records.get(test))
        }
        if session.stopped_by or not (needed or optional):
            return None if needed else samples
        batch = tuple(test for test in tests if test in needed or test in optional)
        session.probe_all([Job(tip, batch)])


def has_changed(record: TestRecord, sample: Sample) -> bool:
    """Says whether a test's behaviour has probably changed.

    One odd run is never enough. It takes two, and a record that does not explain them.
    """
    if has_flipped(record, sample):
        return True
    recent = record.recent.plus(sample.tally)
    odd_runs = recent.fails if recent.rate > record.settled.rate else recent.passes
    return odd_runs >= 2 and chance_of_change(record.settled, recent) > _WORTH_TRACING


def has_flipped(record: TestRecord, sample: Sample) -> bool:
    """Says whether a test that nearly always passed now only fails, or the other way round."""
    now = sample.tally
    before = record.settled.plus(record.recent)
    broke = not now.passes and before.rate < 0.1
    was_fixed = not now.fails and before.rate > 0.9
    return now.runs >= 2 and (broke or was_fixed)


def new_form(record: TestRecord, sample: Sample) -> str | None:
    """Returns the new signature, if a known failure now fails only in ways that it never did."""
    is_known = record.signatures and record.settled.plus(record.recent).rate > 0.5
    if is_known and not sample.tally.passes and sample.signatures.isdisjoint(record.signatures):
        return min(sample.signatures, default=None)
    return None


def is_cleared(question: Question, streak: int) -> bool:
    """Says whether `streak` passes in a row rule out a failure rate of --min-rate."""
    return rate_ruled_out(0, streak, question.min_rate, question.confidence)


def _needs_run(sample: Sample, record: TestRecord | None, time_is_up: bool) -> bool:
    """Says whether it takes another run to tell whether a test has changed."""
    if not sample.runs:
        return True
    tally = sample.tally
    if not tally.runs or len(sample.runs) >= _MOST_RUNS:
        return False
    if time_is_up and tally.runs >= 2:
        return False
    if record is None:
        return bool(tally.fails) and tally.runs < _RUNS_FOR_A_FIRST_FAILURE
    if new_form(record, sample):
        return tally.runs < _RUNS_TO_CONFIRM
    usually_fails = record.settled.rate > 0.5
    if sample.results[0] == usually_fails:
        return False
    if has_flipped(record, sample):
        return tally.runs < _RUNS_TO_CONFIRM
    return not has_changed(record, sample)


def _may_clear(question: Question, sample: Sample, record: TestRecord | None) -> bool:
    """Says whether a test has only passed tonight, but needs more passes to be cleared."""
    passes_so_far = bool(sample.runs) and all(run.outcome is Outcome.PASS for run in sample.runs)
    return passes_so_far and not is_cleared(question, sample.streak(record.streak if record else 0))


def updated_record(
    old: TestRecord | None, place: Place, sample: Sample, news: Sequence[Finding], *, traced: bool
) -> TestRecord:
    """Returns a test's record with its runs at `place` added. Any finding starts a new record.

    `traced` says that a search was made for the test, and `news` has that search's findings.
    """
    tally = sample.tally
    if old and not news:
        new = _continued(old, place, tally, traced=traced)
    else:
        new = TestRecord(start=place, last=place, settled=tally, total=tally)
    if tally.fails and (traced or not old):
        today = f"{datetime.now(UTC):%Y-%m-%d}"
        new.failing_since = old.failing_since if old and old.failing_since else today
        culprits = (each.culprit for each in news if each.after and each.after.fails)
        new.culprit = next(filter(None, culprits), new.culprit)

    # Until the test passes, its old signatures stay known. One that comes back was only masked.
    known = old.signatures if old and not tally.passes and not old.streak else new.signatures
    new.signatures = sorted({*known, *sample.signatures})
    new.streak = sample.streak(old.streak if old else 0)
    if old and old.streak and not tally.fails:
        new.streak_driver = old.streak_driver
    else:
        new.streak_driver = place.driver
    for finding in news:
        if finding.change == "fixed" and finding.axis == "drivers" and finding.culprit:
            new.streak_driver = finding.culprit
    return new


def _continued(old: TestRecord, place: Place, tally: Tally, *, traced: bool) -> TestRecord:
    """Returns the record of a test that has not changed, with the runs of `tally` added."""
    new = old.model_copy(update={"last": place, "total": old.total.plus(tally)})
    new.recent = old.recent.plus(tally)
    everything = old.settled.plus(new.recent)
    unanimous = not (everything.fails and everything.passes)
    if traced or unanimous or new.recent.runs >= _RECENT_RUNS:
        new.settled, new.recent = everything, Tally()
    return new
