"""Finds an older end where the user knows none, and searches from there."""

from collections.abc import Callable, Collection, Iterator, Sequence

from bisector.axes.base import Axis
from bisector.engine.result import Result, Results, Tests
from bisector.engine.session import Session
from bisector.engine.trace import trace
from bisector.model import IMPORT_PREFIX, Note, NoteKind, Outcome, Point
from bisector.probe.job import Job
from bisector.search.terms import Failure

# A culprit at distance d takes about log4(d / 16) builds to get past, and then log2(3 d / 2).
_FIRST_STRIDE, _GROWTH = 16, 4


def stops(ancestors: Sequence[str], releases: Collection[str]) -> Iterator[str]:
    """`ancestors` start with the newer end. A release near a stride's end most likely builds."""
    last, reached, aim = len(ancestors) - 1, 0, _FIRST_STRIDE
    while reached < last:
        near = range(max(reached + 1, aim // 2), min(aim * 2, last) + 1)
        tagged = [distance for distance in near if ancestors[distance] in releases]
        reached = min(tagged, key=lambda distance: abs(distance - aim), default=min(aim, last))
        aim = max(aim, reached) * _GROWTH
        yield ancestors[reached]


def look_back(
    session: Session,
    commits: Sequence[str],
    point: Callable[[str], Point],
    axis_from: Callable[[str], Axis],
    tests: Tests,
) -> Results:
    """`commits`: the newer end, and the stops. Each search reuses the probes before it."""
    done: Results = {}
    floor: dict[str, str] = {}  # the first of the stops in a row at which a test gives no result
    _probe(session, point(commits[0]), list(tests))
    for commit in commits[1:]:
        still_open = [test for test in tests if test not in done]
        _probe(session, point(commit), still_open)
        starts: dict[str, dict[str, Failure | None]] = {}
        for test in still_open:
            failed = _still_fails(session, point(commits[0]), point(commit), test)
            is_last = commit == commits[-1] or bool(session.spent)
            if failed is not None:
                floor.pop(test, None)
            elif test not in floor and not is_last:
                floor[test] = commit  # it may be one broken commit, so the next stop gets its turn
                continue
            if not failed or is_last:
                starts.setdefault(floor.get(test, commit), {})[test] = tests[test]
        for start, each in starts.items():
            for test, result in trace(session, axis_from(start), each).items():
                if start != commit or commit == commits[-1] or not _is_older_still(result):
                    done[test] = result.noted(_reach(start, result))
    return {test: done[test] for test in tests}


def _probe(session: Session, point: Point, tests: list[str]) -> None:
    journal = session.journal
    wanted = tuple(test for test in tests if not journal.runs_at(point, test))
    if point.content in session.said():
        return
    if wanted and not any(probe.problem for probe in journal.probes_at(point)):
        session.probe_all([Job(point, wanted)])


def _still_fails(session: Session, newest: Point, point: Point, test: str) -> bool | None:
    """By the first run at each, so that a search that resumes takes the same way."""
    if say := session.said().get(point.content):
        return None if say == "skip" else say == "bad"
    runs = (session.journal.runs_at(each, test) for each in (newest, point))
    new, old = (next((seen for _, seen in each), None) for each in runs)
    if old is None or old.outcome not in (Outcome.PASS, Outcome.FAIL):
        return None
    if old.outcome is Outcome.PASS or new is None or new.outcome is not Outcome.FAIL:
        return False
    is_broken = old.signature != new.signature and old.signature.startswith(IMPORT_PREFIX)
    return None if is_broken or old.matched != new.matched else True


def _is_older_still(result: Result) -> bool:
    """A flaky test passed there by chance, or a metric had moved already."""
    return result.answer.verdict == "no_change" and result.answer.behaviour != "pass"


def _reach(start: str, result: Result) -> Note | None:
    if result.answer.verdict == "found":
        return None
    return Note(NoteKind.COVERAGE, f"The search went back as far as {start[:12]}.")
