"""Finds the pass after which a test first fails.

Where passes are disabled by name, the compiler cannot do without some of them. Every point that
lacks such a pass is untestable, so the search ends there without having seen the test succeed.
That pass then stays on at every point, and the search starts again.
"""

from collections.abc import Callable, Sequence

from bisector.axes.passes import PassAxis
from bisector.compilers.passes import Pass
from bisector.engine.result import Result
from bisector.engine.session import Session
from bisector.engine.trace import trace
from bisector.model import Note, NoteKind, Point
from bisector.search.terms import Failure

_MOST_REQUIRED = 8  # each costs a search


def first_failing_pass(
    session: Session,
    axis_of: Callable[[Sequence[Pass]], PassAxis],
    pipeline: Sequence[Pass],
    test: str,
    failure: Failure | None,
    *,
    by_name: bool,
    is_false_cure: Callable[[Point], bool] = lambda _: False,
) -> Result:
    required: list[Pass] = []
    while True:
        axis = axis_of([each for each in pipeline if each not in required])
        result = trace(session, axis, {test: failure})[test]
        answer = result.answer
        is_blocked = (answer.verdict, answer.behaviour) == ("range", "fail") or (
            answer.verdict == "found" and is_false_cure(axis.points[answer.good])
        )
        can_go_on = by_name and len(axis.pipeline) > 1 and len(required) < _MOST_REQUIRED
        if not (is_blocked and can_go_on):
            break
        required.append(axis.pipeline[answer.after - 1])
    if not required:
        return result
    names = ", ".join(each.name for each in required)
    why = f"The test gives no result without these passes, so they may hide the cause: {names}."
    return result.noted(Note(NoteKind.COVERAGE, why))


def guilty_pass(result: Result) -> Pass | None:
    answer, axis = result.answer, result.axis
    if isinstance(axis, PassAxis) and (answer.verdict, answer.change) == ("found", "broke"):
        return axis.pipeline[answer.after - 1]
    return None
