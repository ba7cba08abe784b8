"""`bisector drivers`: the first driver version with the new behaviour, or every change."""

import shlex
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace

from bisector.axes.versions import VersionAxis
from bisector.catalogues.index import yanked
from bisector.catalogues.numbers import Numbers
from bisector.catalogues.versions import known_as
from bisector.commands import control
from bisector.commands.invocation import Invocation, preview
from bisector.commands.spoilers import with_spoilers
from bisector.config.config import Config
from bisector.engine.descent import Descent
from bisector.engine.expansion import tests_on
from bisector.engine.result import Tests
from bisector.engine.session import Session
from bisector.engine.trace import trace
from bisector.errors import UsageError
from bisector.findings import advice
from bisector.findings.wording import findings_of
from bisector.model import Finding, Note, NoteKind, Outcome, Point, Preview
from bisector.probe.job import Job
from bisector.search.terms import Failure
from bisector.storage.view import JournalView

_MOST_NUMBERS_TO_SWEEP = 10_000


def bisect_drivers(
    invocation: Invocation,
    old: str,
    new: str,
    *,
    commit: str | None = None,
    every: bool = False,
    skip: Sequence[str] = (),
) -> JournalView | Preview:
    if every and invocation.options.ask:
        raise UsageError("give --all or --ask, not both")
    config = invocation.configure(commit, moves_driver=True)
    versions, revision = config.versions_between(old, new), config.revision
    if every and isinstance(versions, Numbers) and len(versions) > _MOST_NUMBERS_TO_SWEEP:
        raise UsageError(f"--all tests each number, and takes at most {_MOST_NUMBERS_TO_SWEEP:,}")
    if config.recipe.driver.source:
        config.sources.driver_history  # noqa: B018 (a wrong URL is to show before the first build)
    skip = [known_as(version, config.versions or versions) for version in skip]
    axis = VersionAxis(config.sources, revision, versions, skip)
    title = f"drivers {old} to {new}" + (f" at {revision.commit[:12]}" if revision else "")
    if config.options.dry_run:
        return preview(config, title, axis.points[-1], axis.length, axis.length if every else None)

    identity = revision, config.variables_of(versions), every
    session = invocation.start(config, "drivers", title, identity, versions=versions)
    trust_ends = config.options.trust_ends and not every
    tests = tests_on(session, config, axis, trust_ends)
    if not every:
        results = with_spoilers(
            session,
            config,
            trace(session, axis, tests, trust_ends),
            lambda behind: VersionAxis(behind.sources, revision, versions, skip),
        )
        results = control.of_drivers(session, config, axis, results)
        findings = findings_of(config, session.journal, results)
        return session.conclude([_with_way_into_compiler(config, each) for each in findings])
    while True:  # if more lines turn out to vary, some of the sweep's results are struck out
        reference = session.journal.reference
        findings = _every_change(session, config, axis, tests)
        if session.journal.reference == reference:
            break
    swept = all(session.journal.probes_at(p) or p.driver in skip for p in axis.points)
    withdrawn = [version for version in versions if yanked(config.recipe.driver.package, version)]
    notes = (f"Yanked from the index: {', '.join(withdrawn)}.",) if withdrawn else ()
    return session.conclude(findings, grid=tuple(versions), finished=swept, notes=notes)


def _with_way_into_compiler(config: Config, finding: Finding) -> Finding:
    """Where the recipe sets $CC or $CXX, the driver is most likely that compiler."""
    recipe, before, after = config.recipe, finding.before, finding.after
    if not (before and after and finding.verdict in ("found", "range") and recipe.build.run):
        return finding
    good, bad = before.point.driver or "", after.point.driver or ""
    variables = {**recipe.env, **recipe.driver.versions.get(bad, {})}
    if finding.change != "broke" or good == bad or variables.keys().isdisjoint(["CC", "CXX"]):
        return finding
    run = advice.reproduce(config, Point(after.point.commit), finding.test)
    command = run.replace("bisector run", shlex.join(["bisector", "compiler", good, bad]), 1)
    way_in = Note(NoteKind.ADVICE, f"To go on to the file and the pass: {command}")
    return replace(finding, notes=(*finding.notes, way_in))


def _every_change(
    session: Session, config: Config, axis: VersionAxis, tests: Tests
) -> list[Finding]:
    """Test each version. Where neighbours differ, confirm it at once, while both are built."""
    journal, width = session.journal, session.executor.capacity
    findings: dict[str, list[Finding]] = {test: [] for test in tests}
    last_usable: dict[str, tuple[int, bool]] = {}
    wanted = [index for index in range(len(axis.points)) if index not in axis.skipped]
    for indices in (wanted[start : start + width] for start in range(0, len(wanted), width)):
        keep = frozenset(axis.points[index].content for index, _ in last_usable.values())
        session.probe_all(
            Job(point, tuple(tests), keep=keep)
            for point in (axis.points[index] for index in indices)
            if not any(probe.observations or probe.problem for probe in journal.probes_at(point))
        )
        for index in indices:
            differing: dict[int, dict[str, Failure | None]] = defaultdict(dict)
            for test in tests:
                if (failed := _first_failed(config, journal, axis.points[index], test)) is not None:
                    earlier, failed_earlier = last_usable.get(test, (index, failed))
                    if failed != failed_earlier or (config.question.metric and earlier != index):
                        differing[earlier][test] = tests[test]
                    last_usable[test] = index, failed
            for earlier, changed in differing.items():
                part = axis.part(earlier, index)
                likely = Descent(session).locate(part, changed)
                changed = {
                    t: s for t, s in changed.items() if likely[t].answer.verdict != "no_change"
                }
                for finding in findings_of(config, journal, trace(session, part, changed)):
                    if finding.verdict != "no_change":
                        findings[finding.test].append(finding)

    # One run a version can miss a flaky failure, so the ends still have to be shown alike.
    results = trace(session, axis, {test: tests[test] for test in tests if not findings[test]})
    if not any(findings.values()):
        results = control.of_drivers(session, config, axis, results)
    for finding in findings_of(config, journal, results, without=[NoteKind.TRY_ALL]):
        findings[finding.test].append(finding)
    return [finding for each in findings.values() for finding in each]


def _first_failed(config: Config, journal: JournalView, point: Point, test: str) -> bool | None:
    """Whether the test's first run at a point failed; None if that run says neither."""
    for _, seen in journal.runs_at(point, test)[:1]:
        if seen.outcome is Outcome.FAIL and (seen.matched or not config.recipe.test.match):
            return True
        if seen.outcome is Outcome.PASS:
            return False
    return None
