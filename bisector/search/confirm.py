"""What must have been seen on both sides before a verdict is given, however likely it is."""

from collections.abc import Collection
from typing import NamedTuple

from bisector.model import Outcome
from bisector.search.reading import Reading
from bisector.search.terms import ALONE, Question, Run

# A search for a flaky failure can look steady all the way down. These repeats expose that.
_MIN_REPEATS = 6
_MIN_RUNS_A_SIDE = 2
_MIN_VALUES_A_SIDE = 5
_OTHER_FAILURE_TRIES = 3


class Check(NamedTuple):
    """A run that is still missing. Any one of `indices` will do."""

    indices: tuple[int, ...]
    batch: int | None = None
    clean: bool = False
    machine: str | None = None


def check_sides(
    reading: Reading, question: Question, good: int, bad: int, machines: frozenset[str]
) -> Check | None:
    """The next run that confirming a change between `good` and `bad` needs."""
    passes, fails = reading.showing(good, failed=False), reading.showing(bad, failed=True)
    if question.confirm_clean:
        passes, fails = _clean(passes), _clean(fails)
    check = _check_like_for_like(passes, fails, good, bad, machines) or check_alone(reading, bad)
    if check:
        return check._replace(clean=question.confirm_clean)

    needed = _MIN_VALUES_A_SIDE if question.metric else _MIN_RUNS_A_SIDE
    if short := tuple(side for side in (bad, good) if reading.tallies[side].runs < needed):
        return Check(short)
    if sum(tally.runs - 1 for tally in reading.tallies.values()) < _MIN_REPEATS:
        return Check((bad, good))
    return None


def check_alone(reading: Reading, index: int) -> Check | None:
    """A test that has only failed after others did may be their victim."""
    fails = reading.showing(index, failed=True)
    if fails and all(run.after_failure for run in fails):
        return Check((index,), batch=ALONE)
    return None


def check_clean(reading: Reading, question: Question, indices: Collection[int]) -> Check | None:
    """What these points showed on reused builds must show on one clean build too."""
    buildable = set(indices) - {run.at for run in reading.runs if run.outcome is Outcome.UNBUILT}
    runs = [run for run in reading.runs if run.at in buildable]
    if question.confirm_clean and runs and not _clean(runs):
        return Check(tuple(sorted({run.at for run in runs})), clean=True)
    return None


def check_other_failures(
    reading: Reading, question: Question, low: int, high: int, built: frozenset[int]
) -> Check | None:
    """An unrelated failure that hides the culprit may be a one-off, or another test's doing."""
    for index in sorted(reading.other_failures.keys() & reading.broken & built):
        tries = reading.other_failures[index]
        if low < index < high and tries < _OTHER_FAILURE_TRIES and not question.steady:
            return Check((index,), batch=ALONE)
    return None


def _check_like_for_like(
    passes: list[Run], fails: list[Run], good: int, bad: int, machines: frozenset[str]
) -> Check | None:
    """The two sides must differ with the same batch, on the same machine."""
    if {(r.batch, r.machine) for r in passes} & {(r.batch, r.machine) for r in fails}:
        return None
    repeatable = [run for run in fails if run.machine in machines]
    if not repeatable:
        return Check((bad,))
    model = min(repeatable, key=lambda run: (run.after_failure, -run.batch, run.machine))
    return Check((good,), batch=model.batch, machine=model.machine)


def _clean(runs: list[Run]) -> list[Run]:
    return [run for run in runs if run.clean]
