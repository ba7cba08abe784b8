"""Commits with equal trees share their runs, although a step may ask git which commit it is at.

So each side of a culprit must have been run at its very own commit. If that run contradicts its
twin's, the commits with that tree are searched one by one.
"""

from collections import defaultdict
from collections.abc import Iterator

from bisector.engine.result import Due, Result
from bisector.engine.trial import Trial
from bisector.model import Outcome, Point
from bisector.search.terms import Doubt
from bisector.storage.view import JournalView

_Outcomes = dict[tuple[str, Point], set[Outcome]]  # by test and point


def due_at_own_commits(trial: Trial, result: Result) -> Iterator[Due]:
    answer, journal = result.answer, trial.journal
    for point in (result.axis.points[at] for at in (answer.good, answer.bad)):
        probes = [probe for probe in journal.probes_at(point) if probe.origin != "kept"]
        if probes and all(probe.point.commit != point.commit for probe in probes):
            yield Due(Doubt.EQUAL_TREES, trial.job(point, rebuild=True))


def unlike(journal: JournalView) -> frozenset[str]:
    """The trees whose commits have given different results to a test that is otherwise steady."""
    by_commit = _outcomes_by_commit(journal)
    unsteady = _unsteady(by_commit)
    by_content: _Outcomes = defaultdict(set)
    for (test, point), outcomes in by_commit.items():
        if test not in unsteady:
            by_content[test, point.content] |= outcomes
    return frozenset(point.tree for (_, point), seen in by_content.items() if len(seen) > 1)


def unsteady_tests(journal: JournalView) -> set[str]:
    """Those that have given two results at one and the same commit."""
    return _unsteady(_outcomes_by_commit(journal))


def _unsteady(by_commit: _Outcomes) -> set[str]:
    return {test for (test, _), outcomes in by_commit.items() if len(outcomes) > 1}


def _outcomes_by_commit(journal: JournalView) -> _Outcomes:
    by_commit: _Outcomes = defaultdict(set)
    made_at: dict[Point, Point] = {}  # the commit of each content's latest checkout
    for probe in journal.probes:
        if probe.origin != "kept":
            made_at[probe.point.content] = probe.point
        for seen in (seen for seen in probe.observations if not seen.after_failure):
            by_commit[seen.test, made_at.get(probe.point.content, probe.point)].add(seen.outcome)
    return by_commit
