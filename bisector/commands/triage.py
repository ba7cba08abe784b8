"""`bisector triage`: both the commit and the driver moved. Which is to blame?"""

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
from bisector.config.config import Config
from bisector.engine.descent import Descent
from bisector.engine.expansion import tests_on
from bisector.engine.result import Result, Results, Tests
from bisector.engine.session import Session
from bisector.engine.trace import trace
from bisector.findings.wording import findings_of
from bisector.model import AxisKind, Finding, Note, NoteKind, Preview
from bisector.search.terms import Failure
from bisector.storage.view import JournalView

_CAUSES = {
    "commit": "The commit is the cause; the driver makes no difference.",
    "driver": "The driver is the cause; the commit makes no difference.",
    "either": "Either change alone is enough, the commit or the driver.",
    "both": "It takes the two together: neither the commit nor the driver alone is enough.",
}


class _Edge(NamedTuple):
    """One side of the square of corners: an axis, with the other one at its old or its new end."""

    axis: AxisKind
    other_is_new: bool


def triage(invocation: Invocation, span: str, old: str, new: str) -> JournalView | Preview:
    config, good, bad = configure_range(invocation, span, moves_driver=True)
    versions = config.versions_between(old, new)
    commits = history_at(config, new).axis(good, bad)
    title = f"triage of commits {span} and drivers {old} to {new}"
    if config.options.dry_run:
        return preview(config, title, commits.points[-1], commits.length + len(versions))

    identity = good, bad, config.variables_of(versions)
    session = invocation.start(config, "triage", title, identity, older=good, versions=versions)
    square = Square(config, good, bad, versions)
    return session.conclude(square.trace(session, tests_on(session, config, square.ways[0])))


class Square:
    """The four corners that two commits and two drivers make, and the edges between them."""

    def __init__(self, config: Config, good: str, bad: str, versions: Sequence[str]) -> None:
        self._config, self._versions = config, versions
        self._revisions = old, new = [config.sources.history.revision(c) for c in (good, bad)]
        point, first, last = config.sources.point, versions[0], versions[-1]
        self.ways = [
            CornerAxis(point(old, first), corner, point(new, last))
            for corner in (point(new, first), point(old, last))
        ]

    def trace(self, session: Session, tests: Tests) -> list[Finding]:
        """Go from the old corner to the new one by both ways round, then along the guilty edges."""
        # The corners are confirmed last, so that the news of the culprit does not wait for that.
        self._trace(session, tests, Descent(session).locate)
        return self._trace(session, tests, partial(trace, session))

    def _trace(
        self, session: Session, tests: Tests, round_corners: Callable[[Axis, Tests], Results]
    ) -> list[Finding]:
        one_way = round_corners(self.ways[0], tests)
        answers = {test: result.answer for test, result in one_way.items()}
        changed = {t: tests[t] for t, a in answers.items() if a.verdict in ("found", "range")}
        other_way = round_corners(self.ways[1], changed)

        word = partial(findings_of, self._config, session.journal)
        findings: dict[str, list[Finding]] = {test: [] for test in tests}
        guilty: dict[_Edge, dict[str, Failure | None]] = defaultdict(dict)
        causes: dict[str, str | None] = {}
        notes: dict[str, list[Note]] = {}
        for test in tests:
            ways = [way[test] for way in (one_way, other_way) if test in way]
            edges, notes[test] = self._guilty_edges(ways), _obstacles(session.journal, ways, test)
            unfinished = [way for way in ways if way.answer.verdict == "undecided"]
            if unfinished or not edges:
                way = _without_a_culprit((unfinished or ways)[0]).noted(*notes[test])
                findings[test] = word({test: way}, without=[NoteKind.OBSTACLE])
                continue
            if all(way.answer.verdict == "found" for way in ways):
                causes[test] = cause = _cause(edges)
                notes[test].insert(0, Note(NoteKind.ROUTE, _CAUSES[cause]))
            for edge in edges:
                guilty[edge][test] = changed[test]

        for edge in sorted(guilty):
            results = trace(session, self._axis(edge), guilty[edge])
            for finding in word({test: each.noted(*notes[test]) for test, each in results.items()}):
                findings[finding.test].append(replace(finding, cause=causes.get(finding.test)))
        return [finding for each in findings.values() for finding in each]

    def _guilty_edges(self, ways: list[Result]) -> list[_Edge]:
        """At most one for each axis."""
        edges = sorted(
            _Edge(corners.moves(way.answer.after), other_is_new=way.answer.before == 1)
            for corners, way in zip(self.ways, ways, strict=False)
            if way.answer.verdict == "found"
        )
        return list({edge.axis: edge for edge in edges}.values())

    def _axis(self, edge: _Edge) -> Axis:
        end, (good, bad) = -1 if edge.other_is_new else 0, self._revisions
        if edge.axis == "commits":
            return history_at(self._config, self._versions[end]).axis(good.commit, bad.commit)
        return VersionAxis(self._config.sources, self._revisions[end], self._versions)


def _cause(edges: list[_Edge]) -> str:
    if len(edges) == 1:
        return edges[0].axis.removesuffix("s")
    return "both" if edges[0].other_is_new else "either"


def _obstacles(journal: JournalView, ways: list[Result], test: str) -> list[Note]:
    return [
        Note(NoteKind.ROUTE, f"The corner {way.axis.label(index)} cannot be tested: {why.brief}.")
        for way in ways
        for index, seen in way.answer.seen.items()
        if not seen.runs and (why := journal.obstacle(way.axis.points[index], test))
    ]


def _without_a_culprit(way: Result) -> Result:
    """A change that lies somewhere among the corners says nothing about commit or driver."""
    if way.answer.verdict != "range":
        return way
    return replace(
        way, answer=replace(way.answer, verdict="untestable", change=None, confidence=None)
    )
