"""Handles failures that show only after other tests, during a search of commits or drivers.

A *victim* is a test that passes alone, and its *spoilers* are the tests after which it fails.
Suppose that a CI log says that test_dot failed, but it passes at both ends. It is then run after
the tests that preceded it in the log. If it fails there, those tests are reduced to the fewest that
make it fail, and the search is repeated with them running first at every point.
"""

from collections.abc import Callable, Sequence
from dataclasses import replace

from bisector.axes.base import Axis
from bisector.axes.sets import Changes
from bisector.conclusions import Note, NoteKind
from bisector.config.config import Config
from bisector.engine.expansion import expand
from bisector.engine.result import Result, Results
from bisector.engine.session import Session
from bisector.engine.smallest_set import fails_at, smallest_sets
from bisector.engine.trace import as_undecided, trace
from bisector.model import WHOLE_SUITE, Outcome, Point
from bisector.probe.job import Job

MOST_VICTIMS = 3  # how many tests to find spoilers for; each may take a run of the whole suite
_NOT_REPRODUCED = (
    "The log's failure could not be reproduced here{}. Look at what differs: the driver, the "
    "machine, or packages and variables (`bisector env`). If it is rare, lower --min-rate."
)


def with_spoilers(
    session: Session, config: Config, results: Results, axis_for: Callable[[Config], Axis]
) -> Results:
    """Finds the spoilers that the results need, and searches again where that shows a failure.

    `axis_for` makes the search's axis for a configuration in which the spoilers run first.
    """
    question = config.question
    if question.metric or question.build_only or question.ask or config.recipe.test.compare:
        return results
    results = {
        test: _note_spoilers_of_culprit(session, test, result) for test, result in results.items()
    }
    unreproduced = _unreproduced(config, results)
    for number, test in enumerate(unreproduced):
        newest = results[test].axis.points[-1]
        how = ""
        if number < MOST_VICTIMS and config.runner.takes_batches and not session.stopped_by:
            earlier, _ = tests_around(session, config, newest, test)
            if spoilers := spoilers_of(session, newest, test, earlier):
                result = trace(session, axis_for(config.with_tests_first(spoilers)), {test: None})[
                    test
                ]
                results[test] = replace(result, needs=spoilers)
                continue
            if earlier:
                how = f", alone or after the {len(earlier)} tests before it"
        if spent := session.stopped_by:
            results[test] = as_undecided(
                results[test], spent, "It may fail only after other tests."
            )
        else:
            results[test] = results[test].with_notes(
                Note(NoteKind.ADVICE, _NOT_REPRODUCED.format(how))
            )
    return results


def spoilers_of(
    session: Session, point: Point, victim: str, earlier: Sequence[str]
) -> tuple[str, ...]:
    """Returns the fewest of the earlier tests after which the victim fails.

    The result is empty unless the victim fails in a single run after all of them.
    """
    if not fails_after(session, point, victim, earlier):
        return ()
    result = smallest_sets(session, Changes("order", point, earlier).axis(), {victim: None})[victim]
    if not result.smallest_point or result.answer.change != "broke":
        return ()
    return result.smallest_point.after or ()


def fails_after(session: Session, point: Point, victim: str, earlier: Sequence[str]) -> bool:
    """Whether the victim fails after these tests. It is run once, unless the journal has runs."""
    if not earlier:
        return False
    behind = replace(point, after=tuple(earlier))
    if not session.journal.runs_at(behind, victim):
        session.probe_all([Job(behind, (victim,))])
    return any(run.outcome is Outcome.FAIL for _, run in session.journal.runs_at(behind, victim))


def tests_around(
    session: Session, config: Config, point: Point, victim: str, among: Sequence[str] = ()
) -> tuple[list[str], list[str]]:
    """Returns the tests that run before the victim, and those that run after it.

    The order is that of the first log or list in which the victim follows another test. Failing
    that, it is the runner's order of the tests `among`, or of the whole suite.
    """
    for file in config.id_files:
        orders = [[entry.test for entry in file.entries]] if file.is_list else file.orders
        for order in orders:
            spelled = replace(config, selectors=list(order)).selectors_at(point)
            tests = list(dict.fromkeys(spelled.values()))
            if victim in tests[1:]:
                return _before_and_after(tests, victim)
    listing = expand(session, replace(config, selectors=[*among] or [WHOLE_SUITE]), [point])
    listed = dict.fromkeys(test for each in listing.values() for test in each)
    tests = [t for t in listed if t != WHOLE_SUITE and not config.runner.is_placeholder(t)]
    return _before_and_after(tests, victim)


def _before_and_after(tests: list[str], victim: str) -> tuple[list[str], list[str]]:
    """Splits a list at the victim. If the victim is not in it, all tests count as earlier."""
    place = tests.index(victim) if victim in tests else len(tests)
    return tests[:place], tests[place + 1 :]


def _unreproduced(config: Config, results: Results) -> list[str]:
    """Returns the tests that failed in a log of --tests-from, but never in this search."""
    logs = [file for file in config.id_files if not file.is_list]
    logged = {entry.test for log in logs for entry in log.entries}
    if not logged:
        return []
    newest = next(iter(results.values())).axis.points[-1]
    spelled = config.selectors_at(newest)
    failed_in_log = {spelled[test] for test in logged if test in spelled}
    return [test for test in results if test in failed_in_log and _never_failed(results[test])]


def _never_failed(result: Result) -> bool:
    seen = result.answer.seen.values()
    has_no_culprit = result.answer.verdict in ("no_change", "undecided")
    return (
        has_no_culprit
        and any(each.passes for each in seen)
        and not any(each.fails for each in seen)
    )


def _note_spoilers_of_culprit(session: Session, test: str, result: Result) -> Result:
    """Adds the spoilers to a result whose test has failed only in a batch with other tests.

    The culprit is right either way, but the command that reproduces it must run the spoilers too.
    """
    answer = result.answer
    if answer.verdict != "found" or session.stopped_by:
        return result
    point = result.axis.points[answer.after if answer.change == "broke" else answer.before]
    runs = session.journal.runs_at(point, test)
    failures = [(probe, run) for probe, run in runs if run.outcome is Outcome.FAIL]
    batch = min((() if run.alone else probe.batch for probe, run in failures), key=len, default=())
    if test not in batch[1:] or fails_at(session, replace(point, after=()), test, answer):
        return result
    earlier = batch[: batch.index(test)]
    spoilers = spoilers_of(session, point, test, earlier)
    # If no smaller set shows the failure, reproduce it with all of the batch's earlier tests.
    return replace(result, needs=spoilers, smallest_point=replace(point, after=spoilers or earlier))
