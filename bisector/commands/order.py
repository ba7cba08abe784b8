"""`bisector order`: the earlier tests that spoil one that passes by itself."""

from dataclasses import replace

from bisector.axes.sets import Changes
from bisector.commands.invocation import Invocation, preview
from bisector.commands.spoilers import tests_before
from bisector.engine.expansion import expand
from bisector.engine.smallest_set import smallest_sets
from bisector.errors import UsageError
from bisector.findings.wording import findings_of
from bisector.model import WHOLE_SUITE, Finding, Preview
from bisector.runners.selection import select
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
    if not (earlier := tests_before(session, config, point, meant[0], among)):
        raise UsageError(f"no test runs before {meant[0]}; name some, or give --tests-from a log")
    tests = {meant[0]: config.signatures.get(victim)}
    results = smallest_sets(session, Changes("order", point, earlier).axis(), tests)
    return session.conclude(findings_of(config, session.journal, results))
