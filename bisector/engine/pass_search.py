"""Finds the compiler pass after which a test first fails.

Where passes are disabled by name, the compiler cannot do without some of them. Suppose that the
passes are A B C D, and that nothing compiles without C. Every point before C is untestable, so the
search ends at C without having seen the test succeed. C then stays on at every point, and the
search starts again on A B D.
"""

from collections.abc import Callable, Sequence

from bisector.axes.passes import PassAxis
from bisector.compilers.passes import Pass
from bisector.conclusions import Note, NoteKind
from bisector.engine.result import Result
from bisector.engine.session import Session
from bisector.engine.trace import trace
from bisector.model import Point
from bisector.search.terms import Failure

_MOST_REQUIRED = 8  # the most passes that are kept on; each costs another search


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
    """Searches the pipeline for the pass that makes a test fail.

    `by_name` says that passes are disabled one by one, and not by a limit on their number.
    `is_false_cure` spots a point where the test succeeds only because the program lost its code.
    """
    required: list[Pass] = []
    while True:
        axis = axis_of([each for each in pipeline if each not in required])
        result = trace(session, axis, {test: failure})[test]
        answer = result.answer
        if answer.verdict == "found":
            is_blocked = is_false_cure(axis.points[answer.good])
        else:
            is_blocked = answer.verdict == "range" and answer.behaviour == "fail"
        can_go_on = by_name and len(axis.pipeline) > 1 and len(required) < _MOST_REQUIRED
        if not (is_blocked and can_go_on):
            break
        required.append(axis.pipeline[answer.after - 1])
    if not required:
        return result
    names = ", ".join(each.name for each in required)
    why = f"The test gives no result without these passes, so they may hide the cause: {names}."
    return result.with_notes(Note(NoteKind.COVERAGE, why))


def guilty_pass(result: Result) -> Pass | None:
    """Returns the pass that a result blames for a break, if it blames exactly one."""
    answer, axis = result.answer, result.axis
    if isinstance(axis, PassAxis) and answer.verdict == "found" and answer.change == "broke":
        return axis.pipeline[answer.after - 1]
    return None
