"""Searches for the culprits of tests that behave differently than in an earlier scheduled run.

Each search goes from the place where a test had its old behaviour to the tip. If only the commit
has moved, it is a search over commits, and if only the driver has, over driver versions. If both
have moved, it first finds out which is to blame, as `triage` does.
"""

from collections import defaultdict
from collections.abc import Mapping
from dataclasses import dataclass, replace

from bisector.axes.versions import VersionAxis
from bisector.catalogues.versions import natural_order
from bisector.commands.commits import history_at
from bisector.commands.triage import Square
from bisector.commands.watch.state import Place
from bisector.conclusions import Finding, Note, NoteKind
from bisector.config.config import Config
from bisector.engine.result import Tests
from bisector.engine.session import Session
from bisector.engine.trace import trace
from bisector.findings import advice
from bisector.findings.wording import findings_of
from bisector.model import WHOLE_SUITE, Change, Outcome, Point, Verdict
from bisector.search import constants as tuned
from bisector.search.terms import Failure
from bisector.sources.project import Sources
from bisector.storage.view import JournalView


@dataclass(frozen=True)
class SuspectedChange:
    """A change in a test's behaviour that its runs at the tip suggest."""

    since: Place  # where the test is known to have had its old behaviour
    change: Change
    certain: bool  # report the change even if no culprit turns up
    form: str | None = None  # the new signature of a test that was already failing


def exists(sources: Sources, place: Place) -> bool:
    """Says whether a stored place can still be checked out. A force-push may have removed it."""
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
    """Searches for the culprit of each suspected change, and returns the findings by test.

    A test has no findings if its suspicion came to nothing.
    """
    certain: dict[str, Place] = {}
    uncertain: dict[str, Place] = {}
    forms: dict[str, Failure] = {}
    for test, suspicion in suspicions.items():
        if suspicion.form:
            forms[test] = Failure(suspicion.form)
        elif suspicion.certain:
            certain[test] = suspicion.since
        else:
            uncertain[test] = suspicion.since

    found = trace_from(session, config, tip, certain)
    # Among many tests and nights, some runs are odd by chance. Just such runs have raised these
    # suspicions, so they need more evidence.
    confidence = max(session.question.confidence, tuned.NIGHTLY_CONFIDENCE)
    with session.with_question(confidence=confidence, min_rate_if_bad=tuned.NIGHTLY_FLAKE_RATE):
        found |= trace_from(session, config, tip, uncertain)
    with session.with_question(others="pass"):  # only the new way of failing counts as a failure
        starts = {test: suspicions[test].since for test in forms}
        found |= trace_from(session, config, tip, starts, forms)

    return {test: _worth_reporting(found[test], each) for test, each in suspicions.items()}


def _worth_reporting(findings: list[Finding], suspicion: SuspectedChange) -> list[Finding]:
    """Returns those of a test's findings that the user should see, worded for the report."""
    news = []
    for finding in findings:
        if suspicion.form:
            note = f"It failed before too, in another way. Only {suspicion.form} counts here."
            finding = replace(finding, notes=(Note(NoteKind.ROUTE, note), *finding.notes))
        if is_traced(finding):
            news.append(finding)
        elif suspicion.certain:
            news.append(without_culprit(finding, suspicion.change))
        elif finding.verdict == "undecided":
            news.append(finding)
    return news


def trace_from(
    session: Session,
    config: Config,
    tip: Place,
    starts: Mapping[str, Place],
    forms: Tests | None = None,
) -> dict[str, list[Finding]]:
    """Searches from each test's start to the tip, and returns the findings by test.

    Tests with the same start share a search. `forms` has the failure to look for in each test.
    """
    by_start: dict[Place, dict[str, Failure | None]] = defaultdict(dict)
    for test, start in starts.items():
        by_start[start][test] = forms.get(test) if forms else None
    found: dict[str, list[Finding]] = {test: [] for test in starts}
    for start, tests in by_start.items():
        for finding in _trace(session, config, start, tip, tests):
            found[finding.test].append(finding)
    return found


def is_traced(finding: Finding) -> bool:
    """Says whether the search found a culprit, or a range that holds one."""
    return finding.verdict in ("found", "range")


def fails_where_it_passed(finding: Finding) -> bool:
    """Says whether the test now fails at the very point at which it passed in an earlier night.

    If so, neither a commit nor a driver can be to blame.
    """
    if finding.change != "broke" or finding.verdict not in ("no_change", "undecided"):
        return False
    if finding.strip is None:  # nothing has moved, so there was no search
        return True
    probed = finding.strip.marks
    fails_at_start = any(point.position == 0 and point.fails for point in probed)
    return fails_at_start and not any(point.passes for point in probed)


def _trace(
    session: Session, config: Config, start: Place, tip: Place, tests: Tests
) -> list[Finding]:
    """Makes one search from `start` to the tip, over whatever has moved between them."""
    sources, journal = config.sources, session.journal

    def untraced(verdict: Verdict, why: str) -> list[Finding]:
        point = point_at(sources, tip)
        note = Note(NoteKind.ROUTE, why)
        return [_without_search(config, journal, point, test, verdict, note) for test in tests]

    if not exists(sources, start):
        return untraced("untestable", "The commit of the earlier scheduled run is gone.")
    if point_at(sources, start).content == point_at(sources, tip).content:
        return untraced("no_change", "Neither the files nor the driver have changed.")
    if start.driver != tip.driver and not (start.driver and tip.driver):
        return untraced("untestable", "Only one of the two scheduled runs had a driver.")
    if start.commit == tip.commit or not (start.commit and tip.commit):
        revision = sources.history.revision(tip.commit) if tip.commit else None
        axis = VersionAxis(sources, revision, _versions_between(config.versions, start, tip))
        return findings_of(config, journal, trace(session, axis, tests))

    history = history_at(config, tip.driver)
    repository = sources.history
    base = repository.merge_base(start.commit, tip.commit)
    rolled_back = base == tip.commit
    if base is None or (rolled_back and start.driver != tip.driver):
        return untraced(
            "untestable", "No line of commits leads here from the earlier scheduled run."
        )
    if start.driver == tip.driver:
        ends = (tip.commit, start.commit) if rolled_back else (start.commit, tip.commit)
        findings = findings_of(config, journal, trace(session, history.axis(*ends), tests))
    else:
        versions = _versions_between(config.versions, start, tip)
        findings = Square(config, start.commit, tip.commit, versions).trace(session, tests)
    lost = set(repository.between(tip.commit, start.commit))
    return [_undone(f) if f.axis == "commits" and f.commit in lost else f for f in findings]


def _undone(finding: Finding) -> Finding:
    """Reverses a finding whose culprit the branch has lost: losing a break is a fix."""
    if finding.change is None:
        return finding
    change: Change = "fixed" if finding.change == "broke" else "broke"
    summary = f"{change} by a rewrite of the branch, which dropped this change: {finding.summary}"
    return replace(finding, change=change, summary=summary)


def _versions_between(known: list[str], start: Place, tip: Place) -> list[str]:
    """Returns the driver versions from the start's to the tip's, in that order.

    The start's version may have left the list of known ones, or may be the newer of the two.
    """
    old, new = str(start.driver), str(tip.driver)
    if not {old, new} <= set(known):
        known = natural_order(list({*known, old, new}))
    first, last = known.index(old), known.index(new)
    return known[first : last + 1] if first < last else known[last : first + 1][::-1]


def no_results(config: Config, journal: JournalView, point: Point, tests: list[str]) -> Finding:
    """Returns the finding for a tip at which no test gives a result."""
    note = Note(NoteKind.ADVICE, "`bisector commits ..HEAD --build-only` finds a broken build.")
    test = tests[0] if tests else WHOLE_SUITE
    finding = _without_search(config, journal, point, test, "untestable", note)
    summary = f"untestable: no test gives a result at {point.label}"
    return replace(finding, summary=summary, excerpt=finding.excerpt or "the runner lists no tests")


def _without_search(
    config: Config, journal: JournalView, point: Point, test: str, verdict: Verdict, why: Note
) -> Finding:
    """Returns a finding that rests only on the runs at one point."""
    runs = journal.runs_at(point, test)
    obstacle = journal.obstacle(point, test)
    failures = [(probe, seen.detail) for probe, seen in runs if seen.outcome is Outcome.FAIL]
    if obstacle:
        failures.append((obstacle.probe, obstacle.detail))
    probe, excerpt = failures[0] if failures else (journal.probes_at(point)[-1], "")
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


def without_culprit(finding: Finding, change: Change) -> Finding:
    """Rewords a finding for a test that has certainly changed, although no culprit was found."""
    if finding.verdict == "undecided":
        return replace(finding, change=finding.change or change)
    notes = finding.notes
    if finding.verdict == "no_change":
        notes = tuple(note for note in notes if note.kind is not NoteKind.ADVICE)
        same = "The earlier point now does the same, so look at the machine or the image."
        notes += (Note(NoteKind.ADVICE, same),)
    summary = f"{'fails' if change == 'broke' else 'passes'} now, with no commit or driver to name"
    return replace(finding, change=change, summary=summary, notes=notes)
