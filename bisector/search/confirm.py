"""What must have been seen on both sides before a verdict is given, however likely it is."""

from collections.abc import Collection
from typing import NamedTuple

from bisector.model import Outcome
from bisector.search import constants as tuned
from bisector.search.evidence import Evidence
from bisector.search.terms import ALONE, Question, Run


class Check(NamedTuple):
    """A run that is still missing. Any one of `indices` will do."""

    indices: tuple[int, ...]
    batch: int | None = None
    clean: bool = False
    machine: str | None = None


def check_sides(
    evidence: Evidence, question: Question, good: int, bad: int, machines: frozenset[str]
) -> Check | None:
    """The next run that confirming a change between `good` and `bad` needs."""
    passes, fails = evidence.showing(good, failed=False), evidence.showing(bad, failed=True)
    if question.confirm_clean:
        passes, fails = _clean(passes), _clean(fails)
    check = _check_like_for_like(passes, fails, good, bad, machines) or check_alone(evidence, bad)
    if check:
        return check._replace(clean=question.confirm_clean)

    needed = tuned.MIN_VALUES_A_SIDE if question.metric else tuned.MIN_RUNS_A_SIDE
    if short := tuple(side for side in (bad, good) if evidence.tallies[side].runs < needed):
        return Check(short)
    if sum(tally.runs - 1 for tally in evidence.tallies.values()) < tuned.MIN_REPEATS:
        return Check((bad, good))
    return None


def check_alone(evidence: Evidence, index: int) -> Check | None:
    """A test that has only failed after others did may be their victim."""
    fails = evidence.showing(index, failed=True)
    if fails and all(run.after_failure for run in fails):
        return Check((index,), batch=ALONE)
    return None


def check_clean(evidence: Evidence, question: Question, indices: Collection[int]) -> Check | None:
    """What these points showed on reused builds must show on one clean build too."""
    buildable = set(indices) - {run.at for run in evidence.runs if run.outcome is Outcome.UNBUILT}
    runs = [run for run in evidence.runs if run.at in buildable]
    if question.confirm_clean and runs and not _clean(runs):
        return Check(tuple(sorted({run.at for run in runs})), clean=True)
    return None


def check_other_failures(
    evidence: Evidence, question: Question, low: int, high: int, built: frozenset[int]
) -> Check | None:
    """An unrelated failure that hides the culprit may be a one-off, or another test's doing."""
    for index in sorted(evidence.other_failures.keys() & evidence.broken & built):
        tries = evidence.other_failures[index]
        if low < index < high and tries < tuned.OTHER_FAILURE_TRIES and not question.steady:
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
