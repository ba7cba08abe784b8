"""Searches an axis, and then the finer axes inside each guilty step, as far down as they go.

Suppose that the search of the main line blames a merge. The merged branch is searched next, and
blames a commit that moves a submodule. The submodule's commits are searched last. At each level,
the finer axis decides whether its answer replaces the outer one, or only adds a note to it.
"""

from collections import defaultdict
from contextlib import suppress
from dataclasses import replace
from functools import cache

from bisector.axes.base import Axis
from bisector.conclusions import Note
from bisector.engine import twins
from bisector.engine.loop import search_axis
from bisector.engine.result import Result, Results, Tests
from bisector.engine.session import EvidenceChanged, Session
from bisector.search.terms import Doubt, Question


class Descent:
    """Finds the likely answers. When asked again, it probes only what the journal lacks."""

    def __init__(self, session: Session) -> None:
        self._session = session
        self._finer_axes = cache(lambda axis, step: list(axis.finer(step)))
        self._with_twins_apart = cache(lambda axis, trees: axis.with_twins_apart(trees))
        self._inconsistent_trees: frozenset[str] = frozenset()

    def locate(self, axis: Axis, tests: Tests, trust_ends: bool = False) -> Results:
        """Returns each test's likely answer, on the finest axis that explains its change."""
        question = self._session.question
        self._inconsistent_trees |= twins.inconsistent_trees(self._session.journal)
        while True:
            self._session.accept_new_evidence()
            # Start again from the top, since the outer axis may be affected too.
            with suppress(EvidenceChanged):
                results = self._search(axis, tests, replace(question, trust_ends=trust_ends))
                results = self._descend(results, question)
                return self._descend_at_other_edges(results, question)

    def _search(self, axis: Axis, tests: Tests, question: Question) -> Results:
        """Searches one axis, and then any alternative that it offers for an answer."""
        axis = self._with_twins_apart(axis, self._inconsistent_trees)
        results = search_axis(self._session, axis, tests, question)
        for test, result in list(results.items()):
            if alternative := axis.alternative_for(result.answer):
                results |= self._search(alternative, {test: tests[test]}, question)
        return results

    def _descend(self, results: Results, question: Question) -> Results:
        """Searches inside each step that is blamed, together for all the tests that blame it."""
        by_step: dict[tuple[Axis, int], Results] = defaultdict(dict)
        for test, result in results.items():
            if result.answer.verdict == "found":
                results[test] = result.with_notes(result.axis.route_to(result.answer.after))
                by_step[result.axis, result.answer.after][test] = results[test]
        for (axis, step), blaming in by_step.items():
            results |= self._search_inside(axis, step, blaming, question)
        return results

    def _search_inside(self, axis: Axis, step: int, outer: Results, question: Question) -> Results:
        """Tries each finer axis of a step in turn, for the tests that none has explained yet."""
        results = dict(outer)
        unexplained = dict(outer)
        for finer in self._finer_axes(axis, step):
            if isinstance(finer, Note):
                results |= {test: results[test].with_notes(finer) for test in unexplained}
                continue
            tests = {test: result.answer.failure for test, result in unexplained.items()}
            explained = {}
            for test, inner in self._search(finer, tests, question).items():
                change = outer[test].answer.change
                replaces_outer, note = inner.axis.attribution(inner.answer, change)
                if replaces_outer:
                    explained[test] = _in_place_of(unexplained.pop(test), inner, note)
                elif inner.answer.verdict == "found":
                    # The inner answer is why the outer step is blamed, so it needs its proof too.
                    results[test] = results[test].with_notes(note).with_due(*inner.due)
                else:
                    results[test] = results[test].with_notes(note)
            results |= self._descend(explained, question)
        return results

    def _descend_at_other_edges(self, results: Results, question: Question) -> Results:
        """Descends also where the failure changed its form, since that step may be a merge too."""
        edges = {test: result.other_edge for test, result in results.items() if result.other_edge}
        for test, edge in self._descend(edges, replace(question, others="pass")).items():
            results[test] = replace(results[test], other_edge=edge)
        return results


def _in_place_of(outer: Result, inner: Result, note: Note | None) -> Result:
    """Returns the inner result, with what it inherits from the outer result that it replaces."""
    checks_of_branch = (due for due in outer.due if due.doubt is Doubt.FIXED_ON_BRANCH)
    return replace(
        inner.with_notes(*outer.notes, note),
        other_edge=outer.other_edge or inner.other_edge,
        due=(*checks_of_branch, *inner.due),
    )
