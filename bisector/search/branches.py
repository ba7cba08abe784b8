"""A change on a branch is the one asked about only if it lasts until the branch is merged.

Work in progress often breaks a test that a later commit of the same branch mends.
"""

from bisector.model import Change
from bisector.search.constants import REFUTED
from bisector.search.evidence import Evidence
from bisector.search.posterior import Tally
from bisector.search.terms import Answer, Question


def unproven(evidence: Evidence, question: Question, answer: Answer) -> int | None:
    """A checkpoint to run until the new behaviour shows there, or `mended_at` has its answer."""
    if not answer.change or answer.behaviour:
        return None
    for at in _checkpoints(evidence, question, answer.after):
        if at not in question.judged and not _changed(evidence.tallies.get(at), answer.change):
            return at
    return None


def mended_at(evidence: Evidence, question: Question) -> int | None:
    """The last checkpoint that surely lacks what a point before it, and the newest one, show."""
    tallies, found = evidence.tallies, []
    for on_branch in tallies.keys() & question.checkpoints.keys():
        for at in tallies.keys() & _checkpoints(evidence, question, on_branch):
            change: Change = "broke" if tallies[at].passes else "fixed"
            rate = _changed(tallies[on_branch], change) / (tallies[on_branch].runs + 1)
            is_gone = tallies[at].unanimous and (1 - rate) ** tallies[at].runs < REFUTED
            found += [at] * bool(is_gone and _changed(tallies[max(tallies)], change))
    return max(found, default=None)


def _checkpoints(evidence: Evidence, question: Question, step: int) -> list[int]:
    """For one that cannot be tested, the next point that can."""
    unusable = evidence.broken | question.skipped
    onwards = (range(at, question.size) for at in question.checkpoints.get(step, ()))
    stand_ins = (next((at for at in each if at not in unusable), None) for each in onwards)
    return [at for at in stand_ins if at is not None]


def _changed(tally: Tally | None, change: Change) -> int:
    """The runs that show the new behaviour."""
    return 0 if tally is None else tally.fails if change == "broke" else tally.passes
