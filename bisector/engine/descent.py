"""Searches an axis, and then the finer axes inside each guilty step, as far down as they go."""

from collections import defaultdict
from contextlib import suppress
from dataclasses import replace
from functools import cache

from bisector.axes.base import Axis
from bisector.engine.loop import search_axis
from bisector.engine.result import Results, Tests
from bisector.engine.session import Corrected, Session
from bisector.model import Note
from bisector.search.terms import MATCHED, Answer, Question


class Descent:
    """Finds the likely answers. Asked again, it reads the journal, and probes only what is new."""

    def __init__(self, session: Session) -> None:
        self._session = session
        self._finer = cache(lambda axis, step: list(axis.finer(step)))

    def locate(self, axis: Axis, tests: Tests, trust_ends: bool = False) -> Results:
        question = self._session.question
        while True:
            self._session.take_up_marks()
            with suppress(Corrected):  # the outer axis may be affected too
                results = self._search(axis, tests, replace(question, trust_ends=trust_ends))
                return self._descend(results, question)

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
                tests = {test: outer.answer.signature for test, outer in unexplained.items()}
                explained = {}
                for test, inner in self._search(finer, tests, question).items():
                    outer = unexplained[test]
                    replaces, note = inner.axis.attribute(inner.answer, outer.answer.change)
                    if replaces:
                        edge = outer.other_edge or inner.other_edge
                        inner = inner.noted(*unexplained.pop(test).notes, note)
                        checkpoints = outer.checkpoints + inner.checkpoints
                        explained[test] = replace(inner, other_edge=edge, checkpoints=checkpoints)
                    elif inner.answer.verdict == "found":  # it is why the outer step is to blame
                        results[test] = results[test].noted(note).resting_on(inner)
                    else:
                        results[test] = results[test].noted(note)
                results |= self._descend(explained, question)
        return results

    def _search(self, axis: Axis, tests: Tests, question: Question) -> Results:
        """Where a failure changed its form, the edge next to the passes becomes the answer."""
        results = search_axis(self._session, axis, tests, question)
        by_window: dict[range, dict[str, str]] = defaultdict(dict)
        for test, result in list(results.items()):
            if other_line := axis.instead(result.answer):
                results |= self._search(other_line, {test: tests[test]}, question)
            elif not question.metric and (edge := _edge_of_the_passes(result.answer)):
                window, form = edge
                by_window[window][test] = form

        common = replace(question, trust_ends=False, signature=None)
        for window, forms in by_window.items():
            first = search_axis(self._session, axis, forms, replace(common, window=window))
            changed = {
                test: results[test].answer.signature
                for test, result in first.items()
                if result.answer.change == results[test].answer.change
            }
            by_form = replace(common, others_pass=True)
            others = search_axis(self._session, axis, changed, by_form)
            for test, other in self._descend(others, by_form).items():
                results[test] = replace(first[test], other_edge=other)
        return results


def _edge_of_the_passes(answer: Answer) -> tuple[range, str] | None:
    """The points from the passes to the nearest other failure, and that failure's signature."""
    others = answer.other_failures
    if answer.verdict != "range" or answer.behaviour or not others or answer.signature == MATCHED:
        return None
    if answer.change == "broke":
        return range(answer.before, min(others) + 1), others[min(others)]
    return range(max(others), answer.after + 1), others[max(others)]
