"""Traces the tests whose behaviour has changed since an earlier tick."""

from collections import defaultdict
from collections.abc import Mapping
from dataclasses import dataclass, replace

from bisector.axes.versions import VersionAxis
from bisector.catalogues.versions import natural_order
from bisector.commands.commits import history_at
from bisector.commands.triage import Square
from bisector.commands.watch.state import Place
from bisector.config.config import Config
from bisector.engine.result import Tests
from bisector.engine.session import Session
from bisector.engine.trace import trace
from bisector.findings import advice
from bisector.findings.wording import findings_of
from bisector.model import (
    WHOLE_SUITE,
    Change,
    Finding,
    Note,
    NoteKind,
    Outcome,
    Point,
    Verdict,
)
from bisector.search import constants as tuned
from bisector.search.terms import Failure
from bisector.sources.project import Sources
from bisector.storage.view import JournalView


@dataclass(frozen=True)
class SuspectedChange:
    since: Place  # where the test is known to have had its old behaviour
    change: Change
    certain: bool  # it is a change even if no culprit turns up
    form: str | None = None  # it failed already, and this is its new signature


def exists(sources: Sources, place: Place) -> bool:
    repository = sources.repository
    if repository is None or place.commit is None:
        return repository is None and place.commit is None
    return sources.clones.obtain(repository, place.commit) is not None


def point_at(sources: Sources, place: Place) -> Point:
    revision = sources.history.revision(place.commit) if place.commit else None
    return sources.point(revision, place.driver)


def trace_changes(
    session: Session, config: Config, tip: Place, suspicions: Mapping[str, SuspectedChange]
) -> dict[str, list[Finding]]:
    """The news about each test; none where the suspicion came to nothing."""
    plain = {test: each.since for test, each in suspicions.items() if not each.form}
    sure = {test: since for test, since in plain.items() if suspicions[test].certain}
    found = trace_from(session, config, tip, sure)
    # Among many tests and nights some runs are odd by chance, and here just those are followed.
    confidence = max(session.question.confidence, tuned.NIGHTLY_CONFIDENCE)
    with session.asking(confidence=confidence, least_rate=tuned.NIGHTLY_FLAKE_RATE):
        found |= trace_from(session, config, tip, {t: plain[t] for t in plain if t not in sure})
    forms = {test: Failure(each.form) for test, each in suspicions.items() if each.form}
    with session.asking(others="pass"):
        starts = {test: suspicions[test].since for test in forms}
        found |= trace_from(session, config, tip, starts, forms)

    news: dict[str, list[Finding]] = {test: [] for test in suspicions}
    for test, suspicion in suspicions.items():
        for finding in found[test]:
            if suspicion.form:
                note = f"It failed before too, in another way. Only {suspicion.form} counts here."
                finding = replace(finding, notes=(Note(NoteKind.ROUTE, note), *finding.notes))
            if is_traced(finding):
                news[test].append(finding)
            elif suspicion.certain:
                news[test].append(unexplained(finding, suspicion.change))
            elif finding.verdict == "undecided":
                news[test].append(finding)
    return news


def trace_from(
    session: Session,
    config: Config,
    tip: Place,
    starts: Mapping[str, Place],
    forms: Tests | None = None,
) -> dict[str, list[Finding]]:
    """Tests that start at the same place share a search."""
    by_start: dict[Place, dict[str, Failure | None]] = defaultdict(dict)
    for test, start in starts.items():
        by_start[start][test] = forms.get(test) if forms else None
    found: dict[str, list[Finding]] = {test: [] for test in starts}
    for start, tests in by_start.items():
        for finding in _trace(session, config, start, tip, tests):
            found[finding.test].append(finding)
    return found


def is_traced(finding: Finding) -> bool:
    return finding.verdict in ("found", "range")


def fails_where_it_passed(finding: Finding) -> bool:
    """At the very point of an earlier night, so that neither commits nor drivers are to blame."""
    if finding.change != "broke" or finding.verdict not in ("no_change", "undecided"):
        return False
    if finding.strip is None:  # nothing has moved, so there was no search
        return True
    marks = finding.strip.marks
    at_start = any(mark.position == 0 and mark.fails for mark in marks)
    return at_start and not any(mark.passes for mark in marks)


def _trace(
    session: Session, config: Config, start: Place, tip: Place, tests: Tests
) -> list[Finding]:
    sources, journal = config.sources, session.journal

    def untraced(verdict: Verdict, why: str) -> list[Finding]:
        point, note = point_at(sources, tip), Note(NoteKind.ROUTE, why)
        return [_without_search(config, journal, point, test, verdict, note) for test in tests]

    if not exists(sources, start):
        return untraced("untestable", "The commit of the earlier tick is gone.")
    if point_at(sources, start).content == point_at(sources, tip).content:
        return untraced("no_change", "Neither the files nor the driver moved.")
    if start.driver != tip.driver and not (start.driver and tip.driver):
        return untraced("untestable", "Only one of the two ticks had a driver.")
    if start.commit == tip.commit or not (start.commit and tip.commit):
        revision = sources.history.revision(tip.commit) if tip.commit else None
        axis = VersionAxis(sources, revision, _versions(config.versions, start, tip))
        return findings_of(config, journal, trace(session, axis, tests))
    history, repository = history_at(config, tip.driver), sources.history
    base = repository.merge_base(start.commit, tip.commit)
    rolled_back = base == tip.commit
    if base is None or (rolled_back and start.driver != tip.driver):
        return untraced("untestable", "No line of commits leads here from the earlier tick.")
    if start.driver == tip.driver:
        ends = (tip.commit, start.commit) if rolled_back else (start.commit, tip.commit)
        findings = findings_of(config, journal, trace(session, history.axis(*ends), tests))
    else:
        versions = _versions(config.versions, start, tip)
        findings = Square(config, start.commit, tip.commit, versions).trace(session, tests)
    lost = set(repository.between(tip.commit, start.commit))
    return [_undone(f) if f.axis == "commits" and f.commit in lost else f for f in findings]


def _undone(finding: Finding) -> Finding:
    """The change was made by commits that the branch has lost, so the news is the opposite."""
    if finding.change is None:
        return finding
    change: Change = "fixed" if finding.change == "broke" else "broke"
    summary = f"{change} by a rewrite of the branch, which undid this: {finding.summary}"
    return replace(finding, change=change, summary=summary)


def _versions(known: list[str], start: Place, tip: Place) -> list[str]:
    """The earlier driver may have left the list since, or be the newer of the two."""
    old, new = str(start.driver), str(tip.driver)
    if not {old, new} <= set(known):
        known = natural_order(list({*known, old, new}))
    first, last = known.index(old), known.index(new)
    return known[first : last + 1] if first < last else known[last : first + 1][::-1]


def no_results(config: Config, journal: JournalView, point: Point, tests: list[str]) -> Finding:
    note = Note(NoteKind.ADVICE, "`bisector commits ..HEAD --build-only` finds a broken build.")
    finding = _without_search(config, journal, point, [*tests, WHOLE_SUITE][0], "untestable", note)
    summary = f"untestable: no test gives a result at {point.label}"
    return replace(finding, summary=summary, excerpt=finding.excerpt or "the runner lists no tests")


def _without_search(
    config: Config, journal: JournalView, point: Point, test: str, verdict: Verdict, why: Note
) -> Finding:
    """A finding that rests on the runs at one point."""
    runs, obstacle = journal.runs_at(point, test), journal.obstacle(point, test)
    failures = [(probe, seen.detail) for probe, seen in runs if seen.outcome is Outcome.FAIL]
    failures += [(obstacle.probe, obstacle.detail)] if obstacle else []
    probe, excerpt = [*failures, (journal.probes_at(point)[-1], "")][0]
    return Finding(
        test,
        verdict,
        "commits" if point.commit else "drivers",
        commit=point.commit,
        driver=point.driver,
        notes=(why,),
        excerpt=excerpt,
        logs=probe.logs,
        reproduce=advice.reproduce(config, point, test),
    )


def unexplained(finding: Finding, change: Change) -> Finding:
    if finding.verdict == "undecided":
        return replace(finding, change=finding.change or change)
    notes = finding.notes
    if finding.verdict == "no_change":
        notes = tuple(note for note in notes if note.kind is not NoteKind.ADVICE)
        same = "The earlier point now does the same, so look at the machine or the image."
        notes += (Note(NoteKind.ADVICE, same),)
    summary = f"{'fails' if change == 'broke' else 'passes'} now, with no commit or driver to name"
    return replace(finding, change=change, summary=summary, notes=notes)
