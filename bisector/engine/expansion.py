"""Expands the user's selectors, which are files, names and patterns, into test IDs.

The runner lists the tests, and that may take a build. So they are listed once, and where possible
at a point that the search would build anyway.
"""

from collections.abc import Sequence
from dataclasses import replace

from bisector.axes.base import Axis
from bisector.config.config import Config
from bisector.engine.positions import Positions
from bisector.engine.reference_runs import take_reference
from bisector.engine.result import Tests
from bisector.engine.session import Session
from bisector.errors import UsageError
from bisector.model import WHOLE_SUITE, Point
from bisector.probe.job import Job
from bisector.runners.selection import is_pattern
from bisector.search.policy import decide
from bisector.search.terms import Request, Situation

Expansion = dict[str, tuple[str, ...]]  # the test IDs of each selector


def tests_on(session: Session, config: Config, axis: Axis, trust_ends: bool = False) -> Tests:
    """Returns the tests to search an axis for. With --compare, also record their reference."""
    tests = with_failures(config, _expand_on(session, config, axis, trust_ends))
    if config.recipe.test.compare:
        take_reference(session, axis.points[0], tests)
    return tests


def _expand_on(session: Session, config: Config, axis: Axis, trust_ends: bool) -> Expansion:
    """Expands the selectors at the newer end, or else at the older end or in the middle.

    Trusted ends are not built, so the search's first probe is tried before them.
    """
    situation = Situation(free_slots=session.executor.capacity)
    positions = Positions(axis)
    question = replace(session.question, trust_ends=trust_ends)
    question = positions.question(question, session.marks(axis))
    opening = decide({}, question, situation)
    first = list(map(positions.point, opening.indices)) if isinstance(opening, Request) else []

    if trust_ends and first:
        expansion = expand(session, config, first[:1], prebuild=first[1:])
        listing = next((p.listed for p in session.journal.probes_at(first[0]) if p.listed), None)
        # Any selector but a test's own ID may stand for more tests at the newer end.
        if listing and all(listed == (selector,) for selector, listed in listing.items()):
            return expansion

    ends = [axis.points[end] for end in (len(axis.points) - 1, 0) if end not in axis.skipped]
    inside = question.between(0, question.size - 1)
    middle = [positions.point(inside[len(inside) // 2])] if inside else []
    return expand(session, config, [*ends, *middle], prebuild=first[1:])


def with_failures(config: Config, expansion: Expansion) -> Tests:
    """Pairs each test with the failure that the user means by its selector, if that is known."""
    return {
        test: config.failure_of(selector) for selector, tests in expansion.items() for test in tests
    }


def expand(
    session: Session,
    config: Config,
    points: Sequence[Point],
    *,
    prebuild: Sequence[Point] = (),
    may_be_empty: bool = False,
) -> Expansion:
    """Returns each selector's test IDs, from the first of `points` at which it has any.

    A selector that has none stands for itself. Free slots meanwhile build the `prebuild` points.
    Unless `may_be_empty`, it is an error if the whole suite has no tests.
    """
    runner = config.runner
    spelled = config.selectors_at(points[0] if points else Point())
    has_patterns = any(map(is_pattern, spelled.values()))
    is_worth_listing = runner.lists_cheaply or (runner.takes_batches and has_patterns)
    if config.options.build_only or not is_worth_listing:
        return {selector: (name,) for selector, name in spelled.items()}

    found: Expansion = {}
    for tried, point in enumerate(points):
        missing = [name for name in spelled.values() if not found.get(name)]
        # A placeholder stands for tests that could not be listed at an earlier point.
        placeholders = [t for tests in found.values() for t in tests if runner.is_placeholder(t)]
        # Only where neither end builds is a third point worth a build of its own.
        has_tried_enough = tried > 1 and found
        if not (missing or placeholders) or has_tried_enough or session.stopped_by:
            break
        wanted = tuple(dict.fromkeys([*missing, *placeholders]))
        listing = _list_at(session, point, wanted, prebuild)
        for name, tests in found.items():
            found[name] = tuple(test for each in tests for test in listing.get(each) or [each])
        found |= {name: listing[name] for name in missing if name in listing}
    if found.get(WHOLE_SUITE) == () and not may_be_empty:
        raise UsageError(f"the runner lists no tests; its output is in {session.journal.logs}")
    return {selector: found.get(name) or (name,) for selector, name in spelled.items()}


def _list_at(
    session: Session, point: Point, selectors: tuple[str, ...], prebuild: Sequence[Point]
) -> Expansion:
    """Lists the selectors' tests at one point, unless the journal has that listing already."""
    probes_at = session.journal.probes_at

    def recorded_listing() -> Expansion | None:
        for probe in probes_at(point):
            if probe.listed is not None and probe.listed.keys() >= set(selectors):
                return probe.listed
        return None

    if recorded_listing() is None and not any(probe.problem for probe in probes_at(point)):
        unbuilt = [each for each in prebuild if not probes_at(each)]
        builds = map(Job, unbuilt[: session.free_slots - 1])
        session.probe_all([Job(point, selectors=selectors), *builds])
    return recorded_listing() or {}
