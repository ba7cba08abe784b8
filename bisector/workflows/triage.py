"""`bisector triage`: both the commit and the driver moved. Which is to blame?"""

from collections import defaultdict
from dataclasses import replace
from typing import NamedTuple

from bisector.journal import Record
from bisector.model import Axis, Finding, Point, Preview
from bisector.workflows import leaves
from bisector.workflows.caveats import TRY_EVERY_VERSION
from bisector.workflows.commits import history_at, resolve_ends
from bisector.workflows.descent import trace
from bisector.workflows.drivers import driver_line, versions_between
from bisector.workflows.evidence import Evidence
from bisector.workflows.findings import findings_of
from bisector.workflows.line import Line, Located
from bisector.workflows.loop import Tests, search_line
from bisector.workflows.plan import Plan
from bisector.workflows.session import Session

_CAUSES = {
    "commit": "The commit is the cause; the driver makes no difference.",
    "driver": "The driver is the cause; the commit makes no difference.",
    "either": "Either change alone is enough, the commit or the driver.",
    "both": "It takes the two together: neither the commit nor the driver alone is enough.",
}


class _Edge(NamedTuple):
    """One side of the square of corners: an axis, with the other one at its old or its new end."""

    axis: Axis
    other_is_new: bool


def triage(plan: Plan, span: str, old: str, new: str) -> Record | Preview:
    good, bad = resolve_ends(plan, span)
    versions = versions_between(plan, old, new)
    commits = history_at(plan, new).line(good, bad)
    title = f"triage of commits {span} and drivers {old} to {new}"
    if plan.options.dry_run:
        return leaves.preview(plan, title, commits.points[-1], len(commits.points) + len(versions))

    identity = good, bad, plan.variables_of(versions)
    with Session(plan, "triage", title, identity) as session:
        tests = leaves.tests_for_line(session, _ways_round(plan, good, bad, versions)[0])
        return session.conclude(trace_both(session, good, bad, versions, tests))


def trace_both(
    session: Session, good: str, bad: str, versions: list[str], tests: Tests
) -> list[Finding]:
    """Go from the old corner to the new one by both ways round, then along the guilty edges."""
    commits_first, drivers_first = _ways_round(session.plan, good, bad, versions)
    one_way = search_line(session, commits_first, tests)
    changed = {
        t: r.answer.signature for t, r in one_way.items() if r.answer.verdict in ("found", "range")
    }
    other_way = search_line(session, drivers_first, changed)

    findings: dict[str, list[Finding]] = {test: [] for test in tests}
    guilty: dict[_Edge, dict[str, str | None]] = defaultdict(dict)
    causes: dict[str, tuple[str | None, tuple[str, ...]]] = {}
    for test in tests:
        ways = [one_way[test], *([other_way[test]] if test in other_way else [])]
        edges = _guilty_edges(ways)
        unfinished = [way for way in ways if way.answer.verdict == "undecided"]
        notes = _untestable_corners(session, (commits_first, drivers_first), ways, test)
        if unfinished or not edges:
            findings[test] = [_no_edge(session, test, (unfinished or ways)[0], notes)]
            continue
        cause = _cause(edges) if all(way.found for way in ways) else None
        causes[test] = cause, (_CAUSES[cause], *notes) if cause else notes
        for edge in edges:
            guilty[edge][test] = changed[test]

    for edge in sorted(guilty):
        for finding in _search_edge(session, edge, good, bad, versions, guilty[edge]):
            cause, notes = causes[finding.test]
            findings[finding.test].append(
                replace(finding, cause=cause, notes=(*notes, *finding.notes))
            )
    return [finding for each in findings.values() for finding in each]


def _ways_round(plan: Plan, good: str, bad: str, versions: list[str]) -> tuple[Line, Line]:
    def corner(commit: str, driver: str) -> Point:
        return plan.sources.point(plan.sources.history.revision(commit), driver)

    old, new = versions[0], versions[-1]
    ways = (
        [corner(good, old), between, corner(bad, new)]
        for between in (corner(bad, old), corner(good, new))
    )
    commits_first, drivers_first = (
        Line("drivers", way, [point.label for point in way]) for way in ways
    )
    return commits_first, drivers_first


def _guilty_edges(ways: list[Located]) -> list[_Edge]:
    """At most one for each axis."""
    steps: list[tuple[Axis, Axis]] = [("commits", "drivers"), ("drivers", "commits")]
    edges = [
        _Edge(axes[way.answer.before], other_is_new=way.answer.before == 1)
        for way, axes in zip(ways, steps, strict=False)
        if way.found
    ]
    return list({edge.axis: edge for edge in sorted(edges)}.values())


def _cause(edges: list[_Edge]) -> str:
    if len(edges) == 1:
        return edges[0].axis.removesuffix("s")
    return "both" if edges[0].other_is_new else "either"


def _search_edge(
    session: Session, edge: _Edge, good: str, bad: str, versions: list[str], tests: Tests
) -> list[Finding]:
    plan = session.plan
    if edge.axis == "commits":
        history = history_at(plan, versions[-1 if edge.other_is_new else 0])
        return findings_of(session, trace(session, history, history.line(good, bad), tests))
    revision = plan.sources.history.revision(bad if edge.other_is_new else good)
    return findings_of(session, search_line(session, driver_line(plan, revision, versions), tests))


def _untestable_corners(
    session: Session, lines: tuple[Line, Line], ways: list[Located], test: str
) -> tuple[str, ...]:
    evidence = Evidence(session)
    corners = {
        line.points[index]: None
        for line, way in zip(lines, ways, strict=False)
        for index, seen in way.answer.seen.items()
        if not seen.runs
    }
    reasons = ((corner, evidence.obstacle(corner, test)) for corner in corners)
    return tuple(
        f"The corner {corner.label} cannot be tested: {why.brief}."
        for corner, why in reasons
        if why
    )


def _no_edge(session: Session, test: str, way: Located, notes: tuple[str, ...]) -> Finding:
    finding = findings_of(session, {test: way})[0]
    finding = replace(
        finding, axis="commits", candidates=(), first_failure=None, first_matching_failure=None
    )
    if finding.verdict in ("range", "untestable"):
        summary = "untestable: too few corners gave a result to tell the commit from the driver"
        return replace(
            finding,
            verdict="untestable",
            change=None,
            confidence=None,
            summary=summary,
            notes=notes,
        )
    return replace(
        finding, notes=(*notes, *(note for note in finding.notes if note != TRY_EVERY_VERSION))
    )
