"""Checks that *twins*, which are commits with equal trees, really do behave alike.

Twins share their builds and runs. That is wrong if a step asks git which commit it is at, as when
the version number comes from `git describe`. So each side of a culprit must have been run at its
very own commit. If that run contradicts its twin's, the commits with that tree are searched one by
one.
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
    """Yields a probe for each side of the culprit that has so far been built only as a twin."""
    for index in (result.answer.good, result.answer.bad):
        side = result.axis.points[index]
        checkouts = [probe for probe in trial.journal.probes_at(side) if probe.origin != "kept"]
        if checkouts and all(probe.point.commit != side.commit for probe in checkouts):
            yield Due(Doubt.EQUAL_TREES, trial.job(side, rebuild=True))


def inconsistent_trees(journal: JournalView) -> frozenset[str]:
    """Returns the trees whose commits gave different results to a test that is otherwise steady."""
    by_commit = _outcomes_by_commit(journal)
    unsteady = _unsteady(by_commit)
    by_content: _Outcomes = defaultdict(set)
    for (test, point), outcomes in by_commit.items():
        if test not in unsteady:
            by_content[test, point.content] |= outcomes
    return frozenset(point.tree for (_, point), outcomes in by_content.items() if len(outcomes) > 1)


def unsteady_tests(journal: JournalView) -> set[str]:
    """Returns the tests that have given two different results at one and the same commit."""
    return _unsteady(_outcomes_by_commit(journal))


def _unsteady(by_commit: _Outcomes) -> set[str]:
    return {test for (test, _), outcomes in by_commit.items() if len(outcomes) > 1}


def _outcomes_by_commit(journal: JournalView) -> _Outcomes:
    """Groups outcomes by the commit that was checked out, which for a kept build may be a twin."""
    by_commit: _Outcomes = defaultdict(set)
    checked_out: dict[Point, Point] = {}  # for each content, the point of its latest checkout
    for probe in journal.probes:
        if probe.origin != "kept":
            checked_out[probe.point.content] = probe.point
        actual = checked_out.get(probe.point.content, probe.point)
        for run in probe.observations:
            if not run.after_failure:
                by_commit[run.test, actual].add(run.outcome)
    return by_commit
