"""`bisector order`: the earlier tests that spoil one that passes by itself."""

from collections.abc import Collection, Sequence
from copy import copy
from dataclasses import replace
from functools import partial

from bisector.axes.base import route_note
from bisector.axes.sets import Changes
from bisector.commands.invocation import Invocation, preview
from bisector.commands.spoilers import fails_after, tests_around
from bisector.config.config import Config
from bisector.engine.expansion import expand
from bisector.engine.result import Result, Results
from bisector.engine.session import Session
from bisector.engine.smallest_set import fails_at, smallest_sets
from bisector.errors import UsageError
from bisector.findings.wording import findings_of
from bisector.model import WHOLE_SUITE, Finding, Point, Preview
from bisector.runners.selection import select
from bisector.search.terms import Failure
from bisector.storage.view import JournalView


def find_spoilers(
    invocation: Invocation, victim: str, commit: str | None, driver: str | None
) -> JournalView | Preview:
    among = list(invocation.tests)
    config = replace(invocation, tests=[victim, *among]).configure(commit)
    options = config.options
    if options.metric or options.build_only or options.trust_ends:
        raise UsageError("order takes none of --metric, --build-only and --trust-ends")
    point = config.sources.point(config.revision, config.driver(driver))
    title = f"order of the tests before {victim} at {point.label}"
    if options.dry_run:
        return preview(replace(config, selectors=[victim]), title, point, 1)

    orders = [list(order) for file in config.id_files for order in file.orders]
    session = invocation.start(config, "order", title, (config.revision, point.driver, orders))
    if not (among or options.tests_from):  # one listing then serves for the victim and the suite
        (suite,) = expand(session, replace(config, selectors=[WHOLE_SUITE]), [point]).values()
        name = config.spelled(point)[victim]
        meant = select(config.runner, [name], suite)[name] or (name,)
    else:
        (meant,) = expand(session, replace(config, selectors=[victim]), [point]).values()
    if len(meant) > 1:
        raise UsageError(
            f"{victim!r} stands for several tests; give one of: {', '.join(meant[:10])}"
        )
    if problem := next((probe.problem for probe in session.journal.probes if probe.problem), ""):
        summary = f"untestable: {point.label} cannot be prepared"
        return session.conclude([Finding(victim, "untestable", "order", summary, excerpt=problem)])
    results = _search(session, config, point, meant[0], among, config.failure_of(victim))
    return session.conclude(findings_of(config, session.journal, results))


def _search(
    session: Session,
    config: Config,
    point: Point,
    victim: str,
    among: Sequence[str],
    failure: Failure | None,
) -> Results:
    """Another run may have had another order, and pytest imports all modules before any test."""
    earlier, later = tests_around(session, config, point, victim, among)
    if not config.runner.can_reorder:
        later = []
    if not earlier and not later:
        raise UsageError(f"no test runs before {victim}; name some, or give --tests-from a log")
    spoilt_by = partial(fails_after, session, point, victim)
    if not earlier or (later and not spoilt_by(earlier) and spoilt_by(earlier + later)):
        earlier += later
    results = smallest_sets(session, Changes("order", point, earlier).axis(), {victim: failure})
    return {victim: _to_module(session, config, victim, results[victim], later)}


def _to_module(
    session: Session, config: Config, victim: str, result: Result, later: Collection[str]
) -> Result:
    """If the spoiler does its harm even when it runs after the victim, its import is to blame."""
    if not (result.smallest and result.smallest.after and result.answer.change == "broke"):
        return result
    spoiler, runner = result.axis.names[result.answer.after], config.runner
    others = [test for test in result.smallest.after if test != spoiler]
    afterwards = replace(result.smallest, after=(*others, victim, spoiler))
    is_apart = runner.can_reorder and runner.unit(spoiler) != runner.unit(victim)
    if is_apart and fails_at(session, afterwards, victim, result.answer):
        axis = copy(result.axis)
        axis.names = [runner.unit(name) if name == spoiler else name for name in axis.names]
        why = f"Importing {runner.unit(spoiler)} is enough: none of its tests has to run first."
        return replace(result, axis=axis).noted(route_note(why))
    if spoiler in later:
        why = "It runs later in the usual order, so it takes another order, such as a random one."
        return result.noted(route_note(why))
    return result
