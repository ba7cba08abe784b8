"""Turns the files, names and patterns that the user gave into test IDs, once."""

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
    """With `--compare`, their outputs at the older end become the reference."""
    tests = _listed_on(session, config, axis, trust_ends)
    if config.recipe.test.compare:
        take_reference(session, axis.points[0], tests)
    return tests


def _listed_on(session: Session, config: Config, axis: Axis, trust_ends: bool) -> Tests:
    """At the first point that the search would build anyway."""
    situation = Situation(free_slots=session.executor.capacity)
    positions = Positions(axis)
    question = positions.question(
        replace(session.question, trust_ends=trust_ends), session.said(axis)
    )
    opening = decide({}, question, situation)
    first = list(map(positions.point, opening.indices)) if isinstance(opening, Request) else []
    if trust_ends and first:
        expansion = expand(session, config, first[:1], prebuild=first[1:])
        listing = next((p.listed for p in session.journal.probes_at(first[0]) if p.listed), None)
        # Anything but an ID may stand for more tests at the newer end.
        if listing and all(listed == (name,) for name, listed in listing.items()):
            return with_failures(config, expansion)
    last = len(axis.points) - 1
    ends = [axis.points[end] for end in (last, 0) if end not in axis.skipped]
    inside = question.between(0, question.size - 1)
    middle = [positions.point(i) for i in inside[len(inside) // 2 :][:1]]
    return with_failures(config, expand(session, config, [*ends, *middle], prebuild=first[1:]))


def with_failures(config: Config, expansion: Expansion) -> Tests:
    return {test: config.failure_of(name) for name, each in expansion.items() for test in each}


def expand(
    session: Session,
    config: Config,
    points: Sequence[Point],
    *,
    prebuild: Sequence[Point] = (),
    may_be_empty: bool = False,
) -> Expansion:
    """From the first of `points` that has any. A selector that has none stands for itself."""
    spelled, runner = config.spelled(points[0] if points else Point()), config.runner
    has_patterns = any(map(is_pattern, spelled.values()))
    lists = runner.lists_cheaply or (runner.takes_batches and has_patterns)
    if config.options.build_only or not lists:
        return {selector: (name,) for selector, name in spelled.items()}

    found: Expansion = {}
    for tried, point in enumerate(points):
        hiding = [
            each for listed in found.values() for each in listed if runner.is_placeholder(each)
        ]
        missing = [name for name in spelled.values() if not found.get(name)]
        # Only where neither end builds is a third point worth a build of its own.
        if not (missing or hiding) or (tried > 1 and found) or session.spent:
            break
        listing = _listed(session, point, tuple(dict.fromkeys([*missing, *hiding])), prebuild)
        for name, listed in found.items():
            found[name] = tuple(test for each in listed for test in listing.get(each) or [each])
        found |= {name: listing[name] for name in missing if name in listing}
    if found.get(WHOLE_SUITE) == () and not may_be_empty:
        raise UsageError(f"the runner lists no tests; its output is in {session.journal.logs}")
    return {selector: found.get(name) or (name,) for selector, name in spelled.items()}


def _listed(
    session: Session, point: Point, selectors: tuple[str, ...], prebuild: Sequence[Point]
) -> Expansion:
    """Slots that the listing leaves free start on the builds that come next."""
    probes_at = session.journal.probes_at

    def listings() -> list[Expansion]:
        known = (probe.listed for probe in probes_at(point) if probe.listed is not None)
        return [each for each in known if each.keys() >= {*selectors}]

    if not (listings() or any(probe.problem for probe in probes_at(point))):
        extra = [each for each in prebuild if not probes_at(each)][: session.free_slots - 1]
        session.probe_all([Job(point, selectors=selectors), *map(Job, extra)])
    return next(iter(listings()), {})
