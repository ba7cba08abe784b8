"""`bisector drivers`: the first driver version with the new behaviour, or every change."""

from collections import defaultdict
from collections.abc import Collection, Sequence
from dataclasses import replace
from functools import partial

from bisector.axes.repository import Revision
from bisector.axes.versions import position
from bisector.errors import UsageError
from bisector.journal import Record
from bisector.model import Finding, Outcome, Point, Preview
from bisector.workflows import leaves
from bisector.workflows.caveats import TRY_EVERY_VERSION
from bisector.workflows.evidence import Evidence
from bisector.workflows.findings import findings_of
from bisector.workflows.line import Line
from bisector.workflows.loop import Tests, search_line
from bisector.workflows.plan import Plan
from bisector.workflows.session import Session


def bisect_drivers(
    plan: Plan,
    old: str,
    new: str,
    *,
    commit: str | None = None,
    every: bool = False,
    skip: Sequence[str] = (),
) -> Record | Preview:
    versions = versions_between(plan, old, new)
    for version in skip:
        position(version, plan.versions)
    revision = plan.revision(commit)
    line = driver_line(plan, revision, versions, skip)
    title = f"drivers {old} to {new}" + (f" at {revision.commit[:12]}" if revision else "")
    if plan.options.dry_run:
        return leaves.preview(plan, title, line.points[-1], len(line.points))

    identity = revision, plan.variables_of(versions), every
    trust_ends = plan.options.trust_ends and not every
    with Session(plan, "drivers", title, identity) as session:
        tests = leaves.tests_for_line(session, line, trust_ends=trust_ends)
        if every:
            findings = _every_change(session, line, tests)
            swept = all(session.probes_at(p) or p.driver in skip for p in line.points)
            return session.conclude(findings, grid=tuple(versions), finished=swept)
        results = search_line(session, line, tests, trust_ends=trust_ends)
        return session.conclude(findings_of(session, results))


def versions_between(plan: Plan, old: str, new: str) -> list[str]:
    if not plan.versions:
        raise UsageError(
            "no driver versions are known: set driver.versions, list or tags in the recipe"
        )
    first, last = position(old, plan.versions), position(new, plan.versions)
    if first == last:
        raise UsageError(f"both ends are the same version, {old}")
    if first > last:
        raise UsageError(
            f"{old} comes after {new} in the recipe: give the older version first. "
            "Whether it is the one that passes is detected."
        )
    return plan.versions[first : last + 1]


def driver_line(
    plan: Plan, revision: Revision | None, versions: list[str], skip: Collection[str] = ()
) -> Line:
    return Line("drivers", [plan.sources.point(revision, v) for v in versions], versions, skip)


def _every_change(session: Session, line: Line, tests: Tests) -> list[Finding]:
    """Test each version. Where neighbours differ, confirm it at once, while both are built."""
    findings: dict[str, list[Finding]] = {test: [] for test in tests}
    last_usable: dict[str, tuple[int, bool]] = {}
    measured = session.plan.recipe.test.metric is not None
    wanted = [index for index, name in enumerate(line.names) if name not in line.skipped]
    while wanted:
        width = session.executor.capacity
        indices, wanted = wanted[:width], wanted[width:]
        keep = frozenset(line.points[index].content for index, _ in last_usable.values())
        untested = [line.points[i] for i in indices if not _is_tested(session, line.points[i])]
        job = partial(session.job, batch=tuple(tests), keep=keep)
        session.probe_all([partial(job, point) for point in untested])
        for index in indices:
            differing: dict[int, dict[str, str | None]] = defaultdict(dict)
            for test, failed in _first_results(session, line, index).items():
                earlier, failed_earlier = last_usable.get(test, (index, failed))
                if failed != failed_earlier or (measured and earlier != index):
                    differing[earlier][test] = tests[test]
                last_usable[test] = index, failed
            for earlier, changed in differing.items():
                results = search_line(session, line.part(earlier, index), changed)
                for finding in findings_of(session, results):
                    if finding.verdict != "no_change":
                        findings[finding.test].append(finding)

    # One run a version can miss a flaky failure, so the ends still have to be shown alike.
    quiet = {test: tests[test] for test, each in findings.items() if not each}
    for finding in findings_of(session, search_line(session, line, quiet)):
        notes = tuple(note for note in finding.notes if note != TRY_EVERY_VERSION)
        findings[finding.test].append(replace(finding, notes=notes))
    return [finding for each in findings.values() for finding in each]


def _is_tested(session: Session, point: Point) -> bool:
    return any(probe.observations or probe.problem for probe in session.probes_at(point))


def _first_results(session: Session, line: Line, index: int) -> dict[str, bool]:
    """Whether each test failed in its first run at a point, if that run says either."""
    match = session.plan.recipe.test.match
    firsts = {test: runs[0][1] for test, runs in Evidence(session).at(line.points[index]).items()}
    return {
        test: seen.outcome is Outcome.FAIL
        for test, seen in firsts.items()
        if seen.outcome is Outcome.PASS
        or (seen.outcome is Outcome.FAIL and (seen.matched or not match))
    }
