"""Finds the fewest changes that carry a behaviour.

The search of the whole line names the change that tips it. If that one is not enough by itself, it
is held, and the changes before it are searched for a partner; and so on. A set of k among n takes
about k log2(n) probes, and none of its members can be left out.
"""

from dataclasses import replace

from bisector.axes.sets import SetAxis
from bisector.engine.result import Result, Results, Tests
from bisector.engine.session import Session
from bisector.engine.trace import trace
from bisector.engine.trial import Trial, TrialOutcome
from bisector.model import Note, NoteKind, Point
from bisector.probe.job import Job
from bisector.search.constants import CURE_ODDS
from bisector.search.terms import Answer

_MOST_REORDERINGS = 8  # chosen to bound the installs; each sets one more change aside


def smallest_sets(session: Session, axis: SetAxis, tests: Tests) -> Results:
    results = _untangled(session, axis, tests)
    return {test: _completed(session, test, result) for test, result in results.items()}


def fails_at(session: Session, point: Point, test: str, answer: Answer) -> bool:
    """Whether it fails there by itself, as often as the failure that `answer` is about."""
    return _alone(session, point, test, answer) == "fails"


def passes_at(session: Session, point: Point, test: str, answer: Answer) -> bool:
    """Whether it passes there, in so many runs as the failure that `answer` is about takes."""
    return _alone(session, point, test, answer) == "passes"


def _alone(session: Session, point: Point, test: str, answer: Answer) -> TrialOutcome:
    """One stray run must not decide it, and neither must one build or install."""
    trial = Trial(session, test, answer, point)
    may_be_damaged = session.question.second_build or session.question.second_install
    wanted = 2 if may_be_damaged and point.changes else 1
    while True:
        builds = [
            [replace(p, observations=tuple(s for s in p.observations if s.alone)) for p in probes]
            for probes in trial.builds_at(point)
        ]
        showings = [trial.showing(probes, CURE_ODDS) for probes in builds]
        last = showings[-1] if showings else "open"
        is_new_behaviour = last == ("passes" if answer.change == "fixed" else "fails")
        again = is_new_behaviour and showings.count(last) < wanted
        if session.spent or not (again or last == "open"):
            return last
        job = Job(point, alone=(test,), rebuild=again, reinstall=again)
        session.probe_all([replace(job, incremental=session.question.incremental)])


def _untangled(session: Session, axis: SetAxis, tests: Tests) -> Results:
    """A change that needs a later one makes each mix between the two untestable, so it moves."""
    results = trace(session, axis, tests)
    for test, result in results.items():
        tried = [axis.line]
        while _is_tangled(result) and len(tried) <= _MOST_REORDERINGS:
            assert isinstance(result.axis, SetAxis)
            moved = result.axis.postponing(result.answer.before, result.answer.after)
            if moved.line in tried:
                break
            tried.append(moved.line)
            result = trace(session, moved, {test: result.answer.failure})[test]
        results[test] = result
    return results


def _is_tangled(result: Result) -> bool:
    answer = result.answer
    return result.axis.kind != "order" and answer.verdict == "range" and not answer.behaviour


def _completed(session: Session, test: str, result: Result) -> Result:
    axis, answer = result.axis, result.answer
    if answer.verdict != "found" or not isinstance(axis, SetAxis):
        return result
    members, rest = axis.between(answer.before, answer.after), axis.up_to(answer.before)
    while rest and not _is_enough(session, axis.changes.point(members), test, answer):
        found = _untangled(session, SetAxis(axis.changes, rest, members), {test: answer.failure})
        partners, other = found[test].axis, found[test].answer
        assert isinstance(partners, SetAxis)
        if other.verdict == "undecided":
            unsure = replace(answer, verdict="undecided", confidence=None)
            why = Note(NoteKind.ADVICE, "It is not known yet which other changes it needs.")
            return replace(result, answer=unsure).noted(why, *found[test].notes)
        if other.change != answer.change and other.verdict != "untestable":
            break
        # Below the first mix that gives a result, its last change is the one that was lacking.
        first = (
            other.after - 1 if other.behaviour or other.verdict == "untestable" else other.before
        )
        members, rest = members + partners.between(first, other.after), partners.up_to(first)
    needs = tuple(map(axis.changes.describe, members[1:]))
    return replace(result, needs=needs, smallest=axis.changes.point(members))


def _is_enough(session: Session, point: Point, test: str, answer: Answer) -> bool:
    """A short cut, where the old side never failed. Otherwise the search for a partner tells."""
    old = [seen for at, seen in answer.seen.items() if at <= answer.before]
    if session.question.metric or session.question.build_only or answer.judged:
        return False
    if answer.change == "fixed":
        steady = not any(seen.passes for seen in old)
        return steady and _alone(session, point, test, answer) == "passes"
    return not any(seen.fails for seen in old) and fails_at(session, point, test, answer)
