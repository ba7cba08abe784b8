"""A change on a branch is the one asked about only if it lasts until the branch's tip.

Work in progress often breaks a test that a later commit of the same branch mends.
"""

from bisector.model import Change
from bisector.search.constants import REFUTED
from bisector.search.evidence import Evidence
from bisector.search.posterior import Tally
from bisector.search.terms import Answer, Check, Question


def check_tip(evidence: Evidence, question: Question, answer: Answer) -> Check | None:
    """Asks for runs there until the new behaviour shows, or `mended_at` has its answer."""
    tip = question.tips.get(answer.after)
    if tip is None or not answer.change or answer.behaviour:
        return None
    if tip in evidence.broken or tip in question.skipped:
        return None
    return None if _changed(evidence.tallies.get(tip, Tally()), answer.change) else Check(tip)


def mended_at(evidence: Evidence, question: Question) -> int | None:
    """The last tip that surely lacks what points on its branch, and the newest one, show."""
    tallies = evidence.tallies
    for tip in sorted(tallies.keys() & set(question.tips.values()), reverse=True):
        at_tip = tallies[tip]
        change: Change = "broke" if at_tip.passes else "fixed"
        if not (at_tip.unanimous and _changed(tallies[max(tallies)], change)):
            continue
        on_branch = (tally for at, tally in tallies.items() if question.tips.get(at) == tip)
        rates = (_changed(tally, change) / (tally.runs + 1) for tally in on_branch)
        if (1 - max(rates, default=0)) ** at_tip.runs < REFUTED:
            return tip
    return None


def _changed(tally: Tally, change: Change) -> int:
    """The runs that show the new behaviour."""
    return tally.fails if change == "broke" else tally.passes
