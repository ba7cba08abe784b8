"""Finds the fewest changes that together make a test break, or fix it.

Suppose that the changes are a to h, and that the test fails only with both c and f. The first
search adds them in order, and finds that f tips the test over. But the test passes with f alone.
So f is held, and a to e are searched for its partner, which finds c. With c and f alone the test
fails, so the set is complete.

A set of k among n changes takes about k log2(n) probes, and none of its members can be left out.
"""

from dataclasses import replace

from bisector.axes.sets import SetAxis
from bisector.conclusions import Note, NoteKind
from bisector.engine.result import Result, Results, Tests
from bisector.engine.session import Session
from bisector.engine.trace import trace
from bisector.engine.trial import Trial, TrialOutcome
from bisector.model import Point, Probe
from bisector.probe.job import Job
from bisector.search.constants import CURE_ODDS
from bisector.search.terms import Answer

_MOST_REORDERINGS = 8  # each postpones one more change; chosen to bound the number of installs


def smallest_sets(session: Session, axis: SetAxis, tests: Tests) -> Results:
    """Returns each test's culprit among the changes, with the other changes that it needs."""
    results = _trace_with_reordering(session, axis, tests)
    return {test: _with_partners(session, test, result) for test, result in results.items()}


def fails_at(session: Session, point: Point, test: str, answer: Answer) -> bool:
    """Whether a test, run alone at a point, fails as it does on the bad side of `answer`."""
    return _outcome_alone(session, point, test, answer) == "fails"


def passes_at(session: Session, point: Point, test: str, answer: Answer) -> bool:
    """Whether a test, run alone at a point, passes as it does on the good side of `answer`."""
    return _outcome_alone(session, point, test, answer) == "passes"


def _outcome_alone(session: Session, point: Point, test: str, answer: Answer) -> TrialOutcome:
    """Runs a test alone at a point, until it is clear which side of `answer` it behaves like.

    One stray run must not decide that. Nor must one damaged build or install, so the new behaviour
    has to show on two of them where the proof asks for second ones.
    """
    trial = Trial(session, test, answer, point)
    may_be_damaged = session.question.second_build or session.question.second_install
    builds_wanted = 2 if may_be_damaged and point.changes else 1
    new_behaviour = "passes" if answer.change == "fixed" else "fails"
    while True:
        outcomes = [
            trial.outcome(list(map(_without_batched_runs, probes)), CURE_ODDS)
            for probes in trial.builds_at(point)
        ]
        last = outcomes[-1] if outcomes else "open"
        build_again = last == new_behaviour and outcomes.count(last) < builds_wanted
        if session.stopped_by or not (build_again or last == "open"):
            return last
        job = Job(
            point,
            alone=(test,),
            rebuild=build_again,
            reinstall=build_again,
            incremental=session.question.incremental,
        )
        session.probe_all([job])


def _without_batched_runs(probe: Probe) -> Probe:
    return replace(probe, observations=tuple(run for run in probe.observations if run.alone))


def _trace_with_reordering(session: Session, axis: SetAxis, tests: Tests) -> Results:
    """Searches the changes in order, and then in another if untestable mixes hide the culprit.

    If one package's upgrade needs a later one's, no mix between the two can be installed. So the
    first of them is moved behind the others.
    """
    results = trace(session, axis, tests)
    for test, result in results.items():
        orders_tried = [axis.line]
        while _is_hidden_by_untestable_mixes(result) and len(orders_tried) <= _MOST_REORDERINGS:
            assert isinstance(result.axis, SetAxis)
            reordered = result.axis.postponing(result.answer.before, result.answer.after)
            if reordered.line in orders_tried:
                break
            orders_tried.append(reordered.line)
            result = trace(session, reordered, {test: result.answer.failure})[test]
        results[test] = result
    return results


def _is_hidden_by_untestable_mixes(result: Result) -> bool:
    answer = result.answer
    return result.axis.kind != "order" and answer.verdict == "range" and not answer.behaviour


def _with_partners(session: Session, test: str, result: Result) -> Result:
    """Adds to a result the earlier changes that its culprit needs, finding one after another."""
    axis, answer = result.axis, result.answer
    if answer.verdict != "found" or not isinstance(axis, SetAxis):
        return result
    members = axis.between(answer.before, answer.after)
    earlier = axis.up_to(answer.before)
    while earlier and not _is_clearly_enough(session, axis.changes.point(members), test, answer):
        holding_members = SetAxis(axis.changes, earlier, members)
        found = _trace_with_reordering(session, holding_members, {test: answer.failure})[test]
        assert isinstance(found.axis, SetAxis)
        partner = found.answer
        if partner.verdict == "undecided":
            undecided = replace(answer, verdict="undecided", confidence=None)
            why = Note(NoteKind.ADVICE, "It is not known yet which other changes it needs.")
            return replace(result, answer=undecided).with_notes(why, *found.notes)
        if partner.change != answer.change and partner.verdict != "untestable":
            break
        if partner.behaviour or partner.verdict == "untestable":
            # The first mix that gives a result ends with the change that the others lacked.
            before = partner.after - 1
        else:
            before = partner.before
        members = members + found.axis.between(before, partner.after)
        earlier = found.axis.up_to(before)
    needs = tuple(map(axis.changes.describe, members[1:]))
    return replace(result, needs=needs, smallest_point=axis.changes.point(members))


def _is_clearly_enough(session: Session, point: Point, test: str, answer: Answer) -> bool:
    """Whether the changes at a point carry the new behaviour by themselves, by a few runs there.

    This short cut works only where the older side never showed that behaviour. Elsewhere it returns
    False, and the search for a partner tells.
    """
    if session.question.metric or session.question.build_only or answer.judged:
        return False
    older_side = [seen for index, seen in answer.seen.items() if index <= answer.before]
    if answer.change == "fixed":
        never_passed = not any(seen.passes for seen in older_side)
        return never_passed and passes_at(session, point, test, answer)
    never_failed = not any(seen.fails for seen in older_side)
    return never_failed and fails_at(session, point, test, answer)
