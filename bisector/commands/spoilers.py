"""Failures that show only after other tests: finds those tests, and searches with them."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial

from bisector.axes.base import Axis
from bisector.axes.sets import Changes
from bisector.config.config import Config
from bisector.engine.expansion import expand
from bisector.engine.result import Result, Results
from bisector.engine.session import Session
from bisector.engine.smallest_set import fails_at, smallest_sets
from bisector.engine.trace import trace, unfinished
from bisector.model import WHOLE_SUITE, Note, NoteKind, Outcome, Point
from bisector.probe.job import Job

MOST_VICTIMS = 3  # each may take a run of the whole suite
_NOT_REPRODUCED = (
    "The log's failure could not be reproduced here{}. Look at what differs: the driver, the "
    "machine, or packages and variables (`bisector env`). If it is rare, lower --min-rate."
)


def with_spoilers(
    session: Session, config: Config, results: Results, axis_for: Callable[[Config], Axis]
) -> Results:
    question = config.question
    if question.metric or question.build_only or question.ask or config.recipe.test.compare:
        return results
    results = {test: _with_needs(session, test, result) for test, result in results.items()}
    logged = {e.test for file in config.id_files if not file.is_list for e in file.entries}
    spelled = config.spelled(next(iter(results.values())).axis.points[-1]) if logged else {}
    failed_in_log = {spelled[test] for test in logged if test in spelled}
    unseen = [t for t, result in results.items() if t in failed_in_log and _never_failed(result)]
    for number, test in enumerate(unseen):
        newest, how = results[test].axis.points[-1], ""
        if number < MOST_VICTIMS and config.runner.takes_batches and not session.spent:
            earlier, _ = tests_around(session, config, newest, test)
            if spoilers := spoilers_of(session, newest, test, earlier):
                result = trace(session, axis_for(config.behind(spoilers)), {test: None})[test]
                results[test] = replace(result, needs=spoilers)
                continue
            how = f", alone or after the {len(earlier)} tests before it" if earlier else ""
        if spent := session.spent:
            results[test] = unfinished(results[test], spent, "It may fail only after other tests.")
        else:
            results[test] = results[test].noted(Note(NoteKind.ADVICE, _NOT_REPRODUCED.format(how)))
    return results


def spoilers_of(
    session: Session, point: Point, victim: str, earlier: Sequence[str]
) -> tuple[str, ...]:
    """The fewest of `earlier` after which it fails. None, unless one run after them all fails."""
    if not fails_after(session, point, victim, earlier):
        return ()
    result = smallest_sets(session, Changes("order", point, earlier).axis(), {victim: None})[victim]
    spoilt = result.smallest if result.answer.change == "broke" else None
    return (spoilt.after or ()) if spoilt else ()


def fails_after(session: Session, point: Point, victim: str, earlier: Sequence[str]) -> bool:
    """By one run."""
    behind = replace(point, after=tuple(earlier))
    runs = partial(session.journal.runs_at, behind, victim)
    if earlier and not runs():
        session.probe_all([Job(behind, (victim,))])
    return bool(earlier) and any(seen.outcome is Outcome.FAIL for _, seen in runs())


def tests_around(
    session: Session, config: Config, point: Point, victim: str, among: Sequence[str] = ()
) -> tuple[list[str], list[str]]:
    """Those before and after it: in a log or list that has it, or else `among` or the suite."""
    for file in config.id_files:
        for order in [[e.test for e in file.entries]] if file.is_list else file.orders:
            spelled = list(
                dict.fromkeys(replace(config, selectors=list(order)).spelled(point).values())
            )
            if victim in spelled[1:]:
                return _split(spelled, victim)
    listing = expand(session, replace(config, selectors=[*among] or [WHOLE_SUITE]), [point])
    listed = dict.fromkeys(test for each in listing.values() for test in each)
    runner = config.runner
    return _split([t for t in listed if t != WHOLE_SUITE and not runner.is_placeholder(t)], victim)


def _split(tests: list[str], victim: str) -> tuple[list[str], list[str]]:
    place = tests.index(victim) if victim in tests else len(tests)
    return tests[:place], tests[place + 1 :]


def _never_failed(result: Result) -> bool:
    seen = result.answer.seen.values()
    has_ended = result.answer.verdict in ("no_change", "undecided")
    return has_ended and any(each.passes for each in seen) and not any(each.fails for each in seen)


def _with_needs(session: Session, test: str, result: Result) -> Result:
    """A culprit that was found with a batch is right, but the test may pass there by itself."""
    answer = result.answer
    if answer.verdict != "found" or session.spent:
        return result
    point = result.axis.points[answer.after if answer.change == "broke" else answer.before]
    runs = session.journal.runs_at(point, test)
    batches = [() if s.alone else probe.batch for probe, s in runs if s.outcome is Outcome.FAIL]
    batch = min(batches, key=len, default=())
    if test not in batch[1:] or fails_at(session, replace(point, after=()), test, answer):
        return result
    earlier = batch[: batch.index(test)]
    spoilers = spoilers_of(session, point, test, earlier)
    # Where no smaller set shows it, the whole batch is what is known to fail.
    return replace(result, needs=spoilers, smallest=replace(point, after=spoilers or earlier))
