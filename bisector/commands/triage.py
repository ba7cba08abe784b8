"""`bisector triage`: finds what is to blame when both the commit and the driver have moved.

The two commits and the two drivers make a square, and two routes lead from its old corner to its
new one:

    old commit, old driver  ->  new commit, old driver
              |                           |
              v                           v
    old commit, new driver  ->  new commit, new driver

On each route, the behaviour changes along one of the two edges. If both routes blame a move of the
commit, the commit is the cause, and likewise for the driver. If both blame their first edge, either
move is enough. If both blame their second, it takes the two together. Each guilty edge is then
searched as `commits` or `drivers` would.
"""

from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from typing import NamedTuple

from bisector.axes.base import Axis
from bisector.axes.corners import CornerAxis
from bisector.axes.versions import VersionAxis
from bisector.commands.commits import configure_range, history_at
from bisector.commands.invocation import Invocation, preview
from bisector.conclusions import Finding, Note, NoteKind, Preview
from bisector.config.config import Config
from bisector.engine.descent import Descent
from bisector.engine.expansion import tests_on
from bisector.engine.result import Result, Results, Tests
from bisector.engine.session import Session
from bisector.engine.trace import trace
from bisector.findings.wording import findings_of
from bisector.model import AxisKind
from bisector.search.terms import Failure
from bisector.storage.view import JournalView

_CAUSES = {
    "commit": "The commit is the cause; the driver makes no difference.",
    "driver": "The driver is the cause; the commit makes no difference.",
    "either": "Either change alone is enough, the commit or the driver.",
    "both": "It takes the two together: neither the commit nor the driver alone is enough.",
}


class _Edge(NamedTuple):
    """One side of the square: the axis that moves, and the end at which the other one stays."""

    axis: AxisKind
    other_is_new: bool


def triage(invocation: Invocation, span: str, old: str, new: str) -> JournalView | Preview:
    """Searches the commits of `span` and the driver versions from `old` to `new`."""
    config, good, bad = configure_range(invocation, span, moves_driver=True)
    versions = config.versions_between(old, new)
    commits = history_at(config, new).axis(good, bad)
    title = f"triage of commits {span} and drivers {old} to {new}"
    if config.options.dry_run:
        return preview(config, title, commits.points[-1], commits.length + len(versions))

    identity = good, bad, config.variables_of(versions)
    session = invocation.start(config, "triage", title, identity, older=good, versions=versions)
    square = Square(config, good, bad, versions)
    tests = tests_on(session, config, square.routes[0])
    return session.conclude(square.trace(session, tests))


class Square:
    """The four corners that two commits and two drivers make, and the edges between them."""

    def __init__(self, config: Config, good: str, bad: str, versions: Sequence[str]) -> None:
        self._config = config
        self._versions = versions
        self._revisions = [config.sources.history.revision(commit) for commit in (good, bad)]
        old_commit, new_commit = self._revisions
        old_driver, new_driver = versions[0], versions[-1]
        point = config.sources.point
        self.routes = [
            CornerAxis(point(old_commit, old_driver), middle, point(new_commit, new_driver))
            for middle in (point(new_commit, old_driver), point(old_commit, new_driver))
        ]

    def trace(self, session: Session, tests: Tests) -> list[Finding]:
        """Compares the corners along both routes, and then searches the guilty edges."""
        # The first pass leaves the corners unproven, so that the culprit is announced early. The
        # second proves them, and finds the rest of its probes in the journal.
        self._trace(session, tests, Descent(session).locate)
        return self._trace(session, tests, partial(trace, session))

    def _trace(
        self, session: Session, tests: Tests, search_corners: Callable[[Axis, Tests], Results]
    ) -> list[Finding]:
        commit_first = search_corners(self.routes[0], tests)
        changed = {
            test: tests[test]
            for test, result in commit_first.items()
            if result.answer.verdict in ("found", "range")
        }
        driver_first = search_corners(self.routes[1], changed)

        to_findings = partial(findings_of, self._config, session.journal)
        findings: dict[str, list[Finding]] = {test: [] for test in tests}
        guilty: dict[_Edge, dict[str, Failure | None]] = defaultdict(dict)
        causes: dict[str, str | None] = {}
        notes: dict[str, list[Note]] = {}
        for test in tests:
            routes = [route[test] for route in (commit_first, driver_first) if test in route]
            edges = self._guilty_edges(routes)
            notes[test] = _untestable_corners(session.journal, routes, test)
            unfinished = [route for route in routes if route.answer.verdict == "undecided"]
            if unfinished or not edges:
                route = _without_a_culprit((unfinished or routes)[0]).with_notes(*notes[test])
                findings[test] = to_findings({test: route}, without=[NoteKind.OBSTACLE])
                continue
            if all(route.answer.verdict == "found" for route in routes):
                cause = _cause(edges)
                causes[test] = cause
                notes[test].insert(0, Note(NoteKind.ROUTE, _CAUSES[cause]))
            for edge in edges:
                guilty[edge][test] = changed[test]

        for edge in sorted(guilty):
            results = trace(session, self._axis(edge), guilty[edge])
            results = {test: result.with_notes(*notes[test]) for test, result in results.items()}
            for finding in to_findings(results):
                findings[finding.test].append(replace(finding, cause=causes.get(finding.test)))
        return [finding for each in findings.values() for finding in each]

    def _guilty_edges(self, routes: list[Result]) -> list[_Edge]:
        """Returns the edges along which the behaviour changes, at most one for each axis.

        If both routes blame the same axis, the edge with the other axis at its new end is kept.
        """
        edges = sorted(
            _Edge(corners.moves(route.answer.after), other_is_new=route.answer.before == 1)
            for corners, route in zip(self.routes, routes, strict=False)
            if route.answer.verdict == "found"
        )
        return list({edge.axis: edge for edge in edges}.values())

    def _axis(self, edge: _Edge) -> Axis:
        """Returns the commits or the versions along an edge."""
        end = -1 if edge.other_is_new else 0
        good, bad = self._revisions
        if edge.axis == "commits":
            return history_at(self._config, self._versions[end]).axis(good.commit, bad.commit)
        return VersionAxis(self._config.sources, self._revisions[end], self._versions)


def _cause(edges: list[_Edge]) -> str:
    """Returns the key of `_CAUSES` that these guilty edges mean."""
    if len(edges) == 1:
        return "commit" if edges[0].axis == "commits" else "driver"
    return "both" if edges[0].other_is_new else "either"


def _untestable_corners(journal: JournalView, routes: list[Result], test: str) -> list[Note]:
    """Returns a note for each corner at which the test gave no result."""
    notes = []
    for route in routes:
        for index, seen in route.answer.seen.items():
            if not seen.runs and (why := journal.obstacle(route.axis.points[index], test)):
                message = f"The corner {route.axis.label(index)} cannot be tested: {why.brief}."
                notes.append(Note(NoteKind.ROUTE, message))
    return notes


def _without_a_culprit(route: Result) -> Result:
    """Turns a range of corners into "untestable", since it blames neither commit nor driver."""
    if route.answer.verdict != "range":
        return route
    return replace(
        route, answer=replace(route.answer, verdict="untestable", change=None, confidence=None)
    )
