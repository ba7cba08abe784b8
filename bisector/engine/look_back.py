"""Finds an older end where the user knows none, as in `bisector commits ..HEAD`.

The test is run at *stops* about 16, 64 and 256 commits back, and so on. If it still fails 16
commits back but passes 64 back, an ordinary search starts there, and reuses the probes so far.
If that search shows that a flaky test only passed by chance, the look back goes on.

A stop that gives no result may be one broken commit, so the next stop is tried. If two in a row
give none, bisector assumes that older ones would not either, and searches from the newer of them.
"""

from collections.abc import Callable, Collection, Iterator, Sequence

from bisector.axes.base import Axis
from bisector.conclusions import Note, NoteKind
from bisector.engine.result import Result, Results, Tests
from bisector.engine.session import Session
from bisector.engine.trace import trace
from bisector.model import IMPORT_PREFIX, Observation, Outcome, Point
from bisector.probe.job import Job
from bisector.search.terms import Failure

# A culprit d commits back takes about log4(d / 16) builds to get past, and log2(3 d / 2) to find.
_FIRST_DISTANCE = 16
_GROWTH = 4


def stops(ancestors: Sequence[str], releases: Collection[str]) -> Iterator[str]:
    """Yields the commits to stop at, out of `ancestors`, which begin with the newer end.

    A release near the intended distance is preferred, since it most likely builds.
    """
    oldest = len(ancestors) - 1
    reached = 0
    aim = _FIRST_DISTANCE
    while reached < oldest:
        near = range(max(reached + 1, aim // 2), min(aim * 2, oldest) + 1)
        tagged = [distance for distance in near if ancestors[distance] in releases]
        reached = min(tagged, key=lambda distance: abs(distance - aim), default=min(aim, oldest))
        aim = max(aim, reached) * _GROWTH
        yield ancestors[reached]


def look_back(
    session: Session,
    commits: Sequence[str],
    point: Callable[[str], Point],
    axis_from: Callable[[str], Axis],
    tests: Tests,
) -> Results:
    """Goes back until each test passes, and searches from there to the newer end.

    `commits` are the newer end and then the stops. `axis_from` makes the axis from an older end.
    """
    done: Results = {}
    # For a test that gave no result at the latest stop: the first stop of that streak.
    no_result_since: dict[str, str] = {}
    newest = point(commits[0])
    _probe_once(session, newest, list(tests))
    for commit in commits[1:]:
        still_open = [test for test in tests if test not in done]
        _probe_once(session, point(commit), still_open)
        is_oldest = commit == commits[-1]

        by_start: dict[str, dict[str, Failure | None]] = {}
        for test in still_open:
            still_fails = _still_fails(session, newest, point(commit), test)
            is_last_stop = is_oldest or bool(session.stopped_by)
            if still_fails is not None:
                no_result_since.pop(test, None)
            elif test not in no_result_since and not is_last_stop:
                no_result_since[test] = commit
                continue
            if not still_fails or is_last_stop:
                start = no_result_since.get(test, commit)
                by_start.setdefault(start, {})[test] = tests[test]

        for start, starting_here in by_start.items():
            can_go_further = start == commit and not is_oldest
            for test, result in trace(session, axis_from(start), starting_here).items():
                if not (can_go_further and _broke_earlier(result)):
                    done[test] = result.with_notes(_note_on_reach(start, result))
    return {test: done[test] for test in tests}


def _probe_once(session: Session, point: Point, tests: list[str]) -> None:
    """Runs the tests that have no run at a point yet, unless it is marked or cannot be prepared."""
    journal = session.journal
    wanted = tuple(test for test in tests if not journal.runs_at(point, test))
    if point.content in session.marks():
        return
    if wanted and not any(probe.problem for probe in journal.probes_at(point)):
        session.probe_all([Job(point, wanted)])


def _still_fails(session: Session, newest: Point, stop: Point, test: str) -> bool | None:
    """Whether a test fails at a stop, as at the newer end. None if the stop gives no result.

    Only the first run at each point counts, so that a search that resumes takes the same way.
    """
    if mark := session.marks().get(stop.content):
        return None if mark == "skip" else mark == "bad"
    new = _first_run(session, newest, test)
    old = _first_run(session, stop, test)
    if old is None or old.outcome not in (Outcome.PASS, Outcome.FAIL):
        return None
    if old.outcome is Outcome.PASS or new is None or new.outcome is not Outcome.FAIL:
        return False
    fails_on_import = old.signature.startswith(IMPORT_PREFIX)
    if (fails_on_import and old.signature != new.signature) or old.matched != new.matched:
        return None
    return True


def _first_run(session: Session, point: Point, test: str) -> Observation | None:
    return next((run for _, run in session.journal.runs_at(point, test)), None)


def _broke_earlier(result: Result) -> bool:
    """Whether the start was bad too: a flaky test passed by chance, or a metric had moved."""
    return result.answer.verdict == "no_change" and result.answer.behaviour != "pass"


def _note_on_reach(start: str, result: Result) -> Note | None:
    if result.answer.verdict == "found":
        return None
    return Note(NoteKind.COVERAGE, f"The search went back as far as {start[:12]}.")
