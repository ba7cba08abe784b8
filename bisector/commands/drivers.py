"""`bisector drivers`: finds the first driver version with the new behaviour.

With --all it sweeps instead: it runs each test once at every version, and searches wherever two
neighbours differ. So pass, pass, fail, fail, pass gives two findings, a break and a fix.
"""

import shlex
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

from bisector.axes.base import Axis
from bisector.axes.versions import VersionAxis
from bisector.catalogues.index import yanked
from bisector.catalogues.numbers import Numbers
from bisector.catalogues.versions import listed_spelling
from bisector.commands import control
from bisector.commands.invocation import Invocation, preview
from bisector.commands.spoilers import with_spoilers
from bisector.conclusions import Finding, Note, NoteKind, Preview
from bisector.config.config import Config
from bisector.engine.descent import Descent
from bisector.engine.expansion import tests_on
from bisector.engine.result import Tests
from bisector.engine.session import Session
from bisector.engine.trace import trace
from bisector.errors import UsageError
from bisector.findings import advice
from bisector.findings.wording import findings_of
from bisector.model import Outcome, Point
from bisector.probe.job import Job
from bisector.search.terms import Failure
from bisector.storage.view import JournalView

_MOST_NUMBERS_TO_SWEEP = 10_000  # where the versions are a range of build numbers


def bisect_drivers(
    invocation: Invocation,
    old: str,
    new: str,
    *,
    commit: str | None = None,
    every: bool = False,
    skip: Sequence[str] = (),
) -> JournalView | Preview:
    """Searches the versions from `old` to `new` at one commit. `every` is --all."""
    if every and invocation.options.ask:
        raise UsageError("give --all or --ask, not both")
    config = invocation.configure(commit, moves_driver=True)
    versions = config.versions_between(old, new)
    revision = config.revision
    if every and isinstance(versions, Numbers) and len(versions) > _MOST_NUMBERS_TO_SWEEP:
        raise UsageError(f"--all tests each number, and takes at most {_MOST_NUMBERS_TO_SWEEP:,}")
    if config.recipe.driver.source:
        config.sources.driver_history  # noqa: B018 (reports a wrong URL before the first build)
    skip = [listed_spelling(version, config.versions or versions) for version in skip]
    axis = VersionAxis(config.sources, revision, versions, skip)
    title = f"drivers {old} to {new}"
    if revision:
        title += f" at {revision.commit[:12]}"
    if config.options.dry_run:
        return preview(config, title, axis.points[-1], axis.length, axis.length if every else None)

    identity = revision, config.variables_of(versions), every
    session = invocation.start(config, "drivers", title, identity, versions=versions)
    trust_ends = config.options.trust_ends and not every
    tests = tests_on(session, config, axis, trust_ends)
    if every:
        return _sweep(session, config, axis, tests, versions, skip)
    results = with_spoilers(
        session,
        config,
        trace(session, axis, tests, trust_ends),
        lambda behind: VersionAxis(behind.sources, revision, versions, skip),
    )
    results = control.check_drivers(session, config, axis, results)
    findings = findings_of(config, session.journal, results)
    return session.conclude([_with_compiler_advice(config, each) for each in findings])


def _with_compiler_advice(config: Config, finding: Finding) -> Finding:
    """Suggests `bisector compiler` if the recipe sets $CC or $CXX, as it does for a compiler."""
    recipe, before, after = config.recipe, finding.before, finding.after
    is_break = finding.verdict in ("found", "range") and finding.change == "broke"
    if not (before and after and is_break and recipe.build.run):
        return finding
    good, bad = before.point.driver or "", after.point.driver or ""
    variables = {**recipe.env, **recipe.driver.versions.get(bad, {})}
    if good == bad or not ("CC" in variables or "CXX" in variables):
        return finding
    run = advice.reproduce(config, Point(after.point.commit), finding.test)
    command = run.replace("bisector run", shlex.join(["bisector", "compiler", good, bad]), 1)
    note = Note(NoteKind.ADVICE, f"To go on to the file and the pass: {command}")
    return replace(finding, notes=(*finding.notes, note))


def _sweep(
    session: Session,
    config: Config,
    axis: VersionAxis,
    tests: Tests,
    versions: Sequence[str],
    skip: Sequence[str],
) -> JournalView:
    """Runs --all, and concludes the search."""
    journal = session.journal
    # If more lines of the output turn out to vary, the reference of --compare is revised. That
    # discards some results, so the sweep is repeated.
    while True:
        reference = journal.reference
        findings = _every_change(session, config, axis, tests)
        if journal.reference == reference:
            break
    finished = all(journal.probes_at(point) or point.driver in skip for point in axis.points)
    withdrawn = [version for version in versions if yanked(config.recipe.driver.package, version)]
    notes = (f"Yanked from the index: {', '.join(withdrawn)}.",) if withdrawn else ()
    return session.conclude(findings, grid=tuple(versions), finished=finished, notes=notes)


class _LastResult(NamedTuple):
    """The latest version of the sweep at which a test gave a result."""

    position: int
    failed: bool


def _every_change(
    session: Session, config: Config, axis: VersionAxis, tests: Tests
) -> list[Finding]:
    """Tests each version. Where neighbours differ, it confirms that while both are still built."""
    journal = session.journal
    findings: dict[str, list[Finding]] = {test: [] for test in tests}
    last: dict[str, _LastResult] = {}
    wanted = [index for index in range(len(axis.points)) if index not in axis.skipped]
    width = session.executor.capacity
    for start in range(0, len(wanted), width):
        indices = wanted[start : start + width]
        keep = frozenset(axis.points[each.position].content for each in last.values())
        points = (axis.points[index] for index in indices)
        session.probe_all(
            Job(point, tuple(tests), keep=keep) for point in points if not _is_tried(journal, point)
        )
        for index in indices:
            # The tests that may have changed, by the version at which each last gave a result.
            suspected: dict[int, dict[str, Failure | None]] = defaultdict(dict)
            for test in tests:
                failed = _first_run_failed(config, journal, axis.points[index], test)
                if failed is None:
                    continue
                previous = last.get(test)
                if previous and (failed != previous.failed or config.question.metric):
                    suspected[previous.position][test] = tests[test]
                last[test] = _LastResult(index, failed)
            for earlier, group in suspected.items():
                for finding in _confirm_changes(session, config, axis.part(earlier, index), group):
                    findings[finding.test].append(finding)

    # A single run at each version can miss a flaky failure, so the ends still have to be compared.
    results = trace(session, axis, {test: tests[test] for test in tests if not findings[test]})
    if not any(findings.values()):
        results = control.check_drivers(session, config, axis, results)
    for finding in findings_of(config, journal, results, without=[NoteKind.TRY_ALL]):
        findings[finding.test].append(finding)
    return [finding for each in findings.values() for finding in each]


def _confirm_changes(session: Session, config: Config, step: Axis, tests: Tests) -> list[Finding]:
    """Returns the findings of those tests that really do change between two versions."""
    likely = Descent(session).locate(step, tests)
    changed = {test: tests[test] for test in tests if likely[test].answer.verdict != "no_change"}
    findings = findings_of(config, session.journal, trace(session, step, changed))
    return [finding for finding in findings if finding.verdict != "no_change"]


def _is_tried(journal: JournalView, point: Point) -> bool:
    """Whether tests have run at the point, or it has turned out untestable."""
    return any(probe.observations or probe.problem for probe in journal.probes_at(point))


def _first_run_failed(config: Config, journal: JournalView, point: Point, test: str) -> bool | None:
    """Whether the test's first run at a point failed. Returns None if that run gave no result."""
    runs = journal.runs_at(point, test)
    if not runs:
        return None
    _, first = runs[0]
    if first.outcome is Outcome.FAIL and (first.matched or not config.recipe.test.match):
        return True
    if first.outcome is Outcome.PASS:
        return False
    return None
