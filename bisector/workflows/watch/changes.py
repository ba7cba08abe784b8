"""Traces the tests whose behaviour has changed since an earlier tick."""

from collections import defaultdict
from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import partial

from bisector.axes.versions import natural_order
from bisector.model import Axis, Change, Finding, Outcome, Point, Verdict
from bisector.workflows.commits import history_at
from bisector.workflows.descent import trace
from bisector.workflows.drivers import driver_line
from bisector.workflows.evidence import Evidence
from bisector.workflows.findings import findings_of
from bisector.workflows.loop import search_line
from bisector.workflows.plan import Plan
from bisector.workflows.session import Session
from bisector.workflows.triage import trace_both
from bisector.workflows.watch.state import Place


@dataclass(frozen=True)
class Suspicion:
    since: Place  # where the test is known to have had its old behaviour
    change: Change
    certain: bool  # it is a change even if no culprit turns up


def exists(plan: Plan, place: Place) -> bool:
    repository = plan.sources.repository
    if repository is None or place.commit is None:
        return repository is None and place.commit is None
    return plan.sources.clones.obtain(repository, place.commit) is not None


def point_at(plan: Plan, place: Place) -> Point:
    revision = plan.sources.history.revision(place.commit) if place.commit else None
    return plan.sources.point(revision, place.driver)


def trace_changes(
    session: Session, tip: Place, suspicions: Mapping[str, Suspicion]
) -> dict[str, list[Finding]]:
    """The news about each test; none where the suspicion came to nothing."""
    by_start: dict[Place, list[str]] = defaultdict(list)
    for test, suspicion in suspicions.items():
        by_start[suspicion.since].append(test)
    news: dict[str, list[Finding]] = {test: [] for test in suspicions}
    for start, tests in by_start.items():
        for finding in _trace(session, start, tip, tests):
            suspicion = suspicions[finding.test]
            if finding.verdict in ("found", "range"):
                news[finding.test].append(finding)
            elif suspicion.certain:
                news[finding.test].append(_unexplained(finding, suspicion.change))
            elif finding.verdict == "undecided":
                news[finding.test].append(finding)
    return news


def _trace(session: Session, start: Place, tip: Place, tests: list[str]) -> list[Finding]:
    plan, open_tests = session.plan, dict.fromkeys(tests)
    untraced = partial(_untraced, session, tip, tests)
    if not exists(plan, start):
        return untraced("untestable", "The commit of the earlier tick is gone.")
    if point_at(plan, start).content == point_at(plan, tip).content:
        return untraced("no_change", "Neither the files nor the driver moved.")
    if start.driver != tip.driver and not (start.driver and tip.driver):
        return untraced("untestable", "Only one of the two ticks had a driver.")
    if start.commit == tip.commit or not (start.commit and tip.commit):
        revision = plan.sources.history.revision(tip.commit) if tip.commit else None
        line = driver_line(plan, revision, _versions(plan, start, tip))
        return findings_of(session, search_line(session, line, open_tests))
    history, repository = history_at(plan, tip.driver), plan.sources.history
    base = repository.merge_base(start.commit, tip.commit)
    rolled_back = base == tip.commit
    if base is None or (rolled_back and start.driver != tip.driver):
        return untraced("untestable", "No line of commits leads here from the earlier tick.")
    if start.driver == tip.driver:
        ends = (tip.commit, start.commit) if rolled_back else (start.commit, tip.commit)
        findings = findings_of(session, trace(session, history, history.line(*ends), open_tests))
    else:
        versions = _versions(plan, start, tip)
        findings = trace_both(session, start.commit, tip.commit, versions, open_tests)
    lost = set(repository.between(tip.commit, start.commit))
    return [_undone(f) if f.axis == "commits" and f.commit in lost else f for f in findings]


def _undone(finding: Finding) -> Finding:
    """The change was made by commits that the branch has lost, so the news is the opposite."""
    if finding.change is None:
        return finding
    change: Change = "fixed" if finding.change == "broke" else "broke"
    summary = f"{change} by a rewrite of the branch, which undid this: {finding.summary}"
    return replace(finding, change=change, summary=summary)


def _versions(plan: Plan, start: Place, tip: Place) -> list[str]:
    """The earlier driver may have left the list since, or be the newer of the two."""
    old, new = str(start.driver), str(tip.driver)
    known = plan.versions
    if not {old, new} <= set(known):
        known = natural_order(list({*known, old, new}))
    first, last = known.index(old), known.index(new)
    return known[first : last + 1] if first < last else known[last : first + 1][::-1]


def _untraced(
    session: Session, tip: Place, tests: list[str], verdict: Verdict, why: str
) -> list[Finding]:
    evidence, point = Evidence(session), point_at(session.plan, tip)
    axis: Axis = "commits" if tip.commit else "drivers"
    findings = []
    for test in tests:
        probe, seen = max(evidence.at(point)[test], key=lambda run: run[1].outcome is Outcome.FAIL)
        findings.append(
            Finding(
                test,
                verdict,
                axis,
                commit=tip.commit,
                driver=tip.driver,
                notes=(why,),
                excerpt=seen.detail,
                logs=probe.logs,
                reproduce=evidence.reproduce(point, test),
            )
        )
    return findings


def _unexplained(finding: Finding, change: Change) -> Finding:
    if finding.verdict == "undecided":
        return replace(finding, change=finding.change or change)
    notes = finding.notes
    if finding.verdict == "no_change":
        notes += ("The earlier point now does the same, so look at the machine or the image.",)
    summary = f"{'fails' if change == 'broke' else 'passes'} now, with no commit or driver to name"
    return replace(finding, change=change, summary=summary, notes=notes)
