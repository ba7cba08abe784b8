"""Searches an axis, and then the finer axes inside each guilty step, as far down as they go."""

from collections import defaultdict

from bisector.axes.base import Axis
from bisector.engine.loop import Results, Tests, search_axis
from bisector.engine.session import Session
from bisector.model import Note


def trace(session: Session, axis: Axis, tests: Tests, trust_ends: bool = False) -> Results:
    return _descend(session, axis, search_axis(session, axis, tests, trust_ends))


def _descend(session: Session, axis: Axis, results: Results) -> Results:
    by_step: dict[int, Results] = defaultdict(dict)
    for test, result in results.items():
        if result.answer.verdict == "found":
            by_step[result.answer.after][test] = result
    for step, unexplained in by_step.items():
        for finer in axis.finer(step):
            if isinstance(finer, Note):
                results |= {test: results[test].noted(finer) for test in unexplained}
                continue
            tests = {test: outer.answer.signature for test, outer in unexplained.items()}
            explained = {}
            for test, inner in search_axis(session, finer, tests).items():
                replaces, note = finer.attribute(inner.answer, unexplained[test].answer.change)
                if replaces:
                    explained[test] = inner.noted(*unexplained.pop(test).notes, note)
                else:
                    results[test] = results[test].noted(note)
            results |= _descend(session, finer, explained)
    return results
