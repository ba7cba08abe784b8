"""`bisector order`: finds the earlier tests that make a test fail, although it passes alone.

That test is the *victim*, and the tests that make it fail are its *spoilers*. Suppose that test_dot
fails after the 200 tests before it. Each point runs only the first few of those, and then test_dot,
in one process. A binary search finds the last test that is needed. If that one is not enough by
itself, the tests before it are searched for another, and so on.
"""

from collections.abc import Collection, Sequence
from copy import copy
from dataclasses import replace
from functools import partial

from bisector.axes.base import route_note
from bisector.axes.sets import Changes
from bisector.commands.invocation import Invocation, preview
from bisector.commands.spoilers import fails_after, tests_around
from bisector.conclusions import Finding, Preview
from bisector.config.config import Config
from bisector.engine.expansion import expand
from bisector.engine.result import Result, Results
from bisector.engine.session import Session
from bisector.engine.smallest_set import fails_at, smallest_sets
from bisector.errors import UsageError
from bisector.findings.wording import findings_of
from bisector.model import WHOLE_SUITE, Point
from bisector.runners.selection import select
from bisector.search.terms import Failure
from bisector.storage.view import JournalView


def find_spoilers(
    invocation: Invocation, victim: str, commit: str | None, driver: str | None
) -> JournalView | Preview:
    """Searches for the victim's spoilers among the tests given, or else in a log or the suite."""
    among = list(invocation.tests)
    config = replace(invocation, tests=[victim, *among]).configure(commit)
    options = config.options
    if options.metric or options.build_only or options.trust_ends:
        raise UsageError("`order` takes none of --metric, --build-only and --trust-ends")
    point = config.sources.point(config.revision, config.driver(driver))
    title = point.in_title(f"order of the tests before {victim}")
    if options.dry_run:
        return preview(replace(config, selectors=[victim]), title, point, 1)

    orders = [list(order) for file in config.id_files for order in file.orders]
    session = invocation.start(config, "order", title, (config.revision, point.driver, orders))
    searches_suite = not (among or options.tests_from)
    victim_id = _test_id(session, config, point, victim, searches_suite)
    if problem := next((probe.problem for probe in session.journal.probes if probe.problem), ""):
        summary = f"untestable: {point.label} cannot be prepared"
        return session.conclude([Finding(victim, "untestable", "order", summary, excerpt=problem)])
    results = _search(session, config, point, victim_id, among, config.failure_of(victim))
    return session.conclude(findings_of(config, session.journal, results))


def _test_id(
    session: Session, config: Config, point: Point, victim: str, searches_suite: bool
) -> str:
    """Returns the ID of the one test that the user's name for the victim stands for."""
    if searches_suite:  # the suite has to be listed anyway, so look the victim up in that list
        (suite,) = expand(session, replace(config, selectors=[WHOLE_SUITE]), [point]).values()
        name = config.selectors_at(point)[victim]
        ids = select(config.runner, [name], suite)[name] or (name,)
    else:
        (ids,) = expand(session, replace(config, selectors=[victim]), [point]).values()
    if len(ids) > 1:
        raise UsageError(f"{victim!r} stands for several tests; give one of: {', '.join(ids[:10])}")
    return ids[0]


def _search(
    session: Session,
    config: Config,
    point: Point,
    victim: str,
    among: Sequence[str],
    failure: Failure | None,
) -> Results:
    """Searches the tests before the victim, and the later ones if it fails only with those too.

    A later test can be to blame because the failing run may have had another order, and because
    pytest imports all modules before it runs any test.
    """
    earlier, later = tests_around(session, config, point, victim, among)
    if not config.runner.can_reorder:
        later = []
    if not earlier and not later:
        raise UsageError(f"no test runs before {victim}; name some, or give --tests-from a log")
    is_spoilt_by = partial(fails_after, session, point, victim)
    if not earlier or (later and not is_spoilt_by(earlier) and is_spoilt_by(earlier + later)):
        earlier += later
    results = smallest_sets(session, Changes("order", point, earlier).axis(), {victim: failure})
    return {victim: _blame_import_or_order(session, config, victim, results[victim], later)}


def _blame_import_or_order(
    session: Session, config: Config, victim: str, result: Result, later: Collection[str]
) -> Result:
    """Blames the spoiler's module if importing it is enough, or notes that the order matters.

    The import is enough if the victim fails even when the spoiler runs after it.
    """
    if not (
        result.smallest_point and result.smallest_point.after and result.answer.change == "broke"
    ):
        return result
    runner = config.runner
    spoiler = result.axis.names[result.answer.after]
    others = [test for test in result.smallest_point.after if test != spoiler]
    spoiler_last = replace(result.smallest_point, after=(*others, victim, spoiler))
    in_other_module = runner.can_reorder and runner.unit(spoiler) != runner.unit(victim)
    if in_other_module and fails_at(session, spoiler_last, victim, result.answer):
        axis = copy(result.axis)
        axis.names = [runner.unit(name) if name == spoiler else name for name in axis.names]
        why = f"Importing {runner.unit(spoiler)} is enough: none of its tests has to run first."
        return replace(result, axis=axis).with_notes(route_note(why))
    if spoiler in later:
        why = (
            "It runs later in the usual order, so the failure needs another order, such as a "
            "random one."
        )
        return result.with_notes(route_note(why))
    return result
