"""Searches an axis, and then the finer axes inside each guilty step, as far down as they go."""

from collections import defaultdict
from contextlib import suppress
from dataclasses import replace
from functools import cache

from bisector.axes.base import Axis
from bisector.engine import twins
from bisector.engine.loop import search_axis
from bisector.engine.result import Results, Tests
from bisector.engine.session import Corrected, Session
from bisector.model import Note
from bisector.search.terms import Doubt, Question


class Descent:
    """Finds the likely answers. Asked again, it reads the journal, and probes only what is new."""

    def __init__(self, session: Session) -> None:
        self._session = session
        self._finer = cache(lambda axis, step: list(axis.finer(step)))
        self._apart = cache(lambda axis, trees: axis.apart(trees))
        self._unlike_twins: frozenset[str] = frozenset()

    def locate(self, axis: Axis, tests: Tests, trust_ends: bool = False) -> Results:
        question = self._session.question
        self._unlike_twins |= twins.unlike(self._session.journal)
        while True:
            self._session.take_up_marks()
            with suppress(Corrected):  # the outer axis may be affected too
                results = self._search(axis, tests, replace(question, trust_ends=trust_ends))
                return self._with_other_edges(self._descend(results, question), question)

    def _descend(self, results: Results, question: Question) -> Results:
        by_step: dict[tuple[Axis, int], Results] = defaultdict(dict)
        for test, result in results.items():
            if result.answer.verdict == "found":
                results[test] = result.noted(result.axis.route_to(result.answer.after))
                by_step[result.axis, result.answer.after][test] = results[test]
        for (axis, step), unexplained in by_step.items():
            for finer in self._finer(axis, step):
                if isinstance(finer, Note):
                    results |= {test: results[test].noted(finer) for test in unexplained}
                    continue
                tests = {test: outer.answer.failure for test, outer in unexplained.items()}
                explained = {}
                for test, inner in self._search(finer, tests, question).items():
                    outer = unexplained[test]
                    replaces, note = inner.axis.attribute(inner.answer, outer.answer.change)
                    if replaces:
                        inner = inner.noted(*unexplained.pop(test).notes, note)
                        on_branch = (d for d in outer.due if d.doubt is Doubt.MENDED_ON_BRANCH)
                        edge = outer.other_edge or inner.other_edge
                        explained[test] = replace(
                            inner, other_edge=edge, due=(*on_branch, *inner.due)
                        )
                    elif inner.answer.verdict == "found":  # it is why the outer step is to blame
                        results[test] = results[test].noted(note).resting_on(inner)
                    else:
                        results[test] = results[test].noted(note)
                results |= self._descend(explained, question)
        return results

    def _with_other_edges(self, results: Results, question: Question) -> Results:
        """The place where today's failure began may be a merge too."""
        edges = {test: result.other_edge for test, result in results.items() if result.other_edge}
        for test, edge in self._descend(edges, replace(question, others="pass")).items():
            results[test] = replace(results[test], other_edge=edge)
        return results

    def _search(self, axis: Axis, tests: Tests, question: Question) -> Results:
        axis = self._apart(axis, self._unlike_twins)
        results = search_axis(self._session, axis, tests, question)
        for test, result in list(results.items()):
            if other_line := axis.instead(result.answer):
                results |= self._search(other_line, {test: tests[test]}, question)
        return results
