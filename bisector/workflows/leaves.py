"""Turns the tests that the user named into leaf IDs, once."""

from collections.abc import Sequence
from functools import partial

from bisector import search, text
from bisector.errors import UsageError
from bisector.model import WHOLE_SUITE, Point, Preview
from bisector.runners import runner_for
from bisector.runners.selection import is_pattern
from bisector.workflows.line import Line
from bisector.workflows.loop import Tests, question_for
from bisector.workflows.plan import Plan
from bisector.workflows.session import Session
from bisector.workflows.workdir import from_workdir


def preview(plan: Plan, title: str, newer: Point, points: int) -> Preview:
    tests = dict.fromkeys(from_workdir(plan, newer).values())
    return Preview(text.redact(title), tuple(tests), points)


def tests_for_line(session: Session, line: Line, *, trust_ends: bool = False) -> Tests:
    """The leaves are listed at the first point that the search would build anyway."""
    situation = search.Situation(free_slots=session.executor.capacity)
    opening = search.decide({}, question_for(session, line, trust_ends=trust_ends), situation)
    first = [line.points[i] for i in opening.indices] if isinstance(opening, search.Request) else []
    ends = [line.points[i] for i in (-1, 0) if line.names[i] not in line.skipped]
    first = [
        point for point in first if point in ends or point not in (line.points[0], line.points[-1])
    ]
    middle = line.points[len(line.points) // 2]
    if trust_ends and first:
        leaves = expand(session, first[:1], prebuild=first[1:])
        listing = next((p.listed for p in session.probes_at(first[0]) if p.listed), None)
        # Anything but a leaf may stand for more tests at the newer end.
        if listing and all(listed == (name,) for name, listed in listing.items()):
            return with_signatures(session.plan, leaves)
    leaves = expand(session, ends, middle=middle, prebuild=first[1:])
    return with_signatures(session.plan, leaves)


def with_signatures(plan: Plan, leaves: dict[str, tuple[str, ...]]) -> Tests:
    return {
        leaf: plan.signatures.get(selector) for selector, each in leaves.items() for leaf in each
    }


def expand(
    session: Session,
    points: Sequence[Point],
    *,
    middle: Point | None = None,
    prebuild: Sequence[Point] = (),
) -> dict[str, tuple[str, ...]]:
    """The leaves of each selector, from the first of `points` that has any. If none has: itself."""
    plan = session.plan
    spelled = from_workdir(plan, points[0] if points else middle or Point())
    runner = runner_for(plan.recipe.test)
    has_patterns = any(map(is_pattern, spelled.values()))
    if plan.options.build_only or not (runner.markers or (runner.shares_process and has_patterns)):
        return {selector: (name,) for selector, name in spelled.items()}

    found: dict[str, tuple[str, ...]] = {}
    for point in filter(None, [*points, middle]):
        hiding = [each for listed in found.values() for each in listed if runner.hides_leaves(each)]
        missing = [name for name in spelled.values() if not found.get(name)]
        # Only where no end builds is the middle worth a build of its own.
        if not (missing or hiding) or (point is middle and found) or session.spent:
            break
        listing = _listed(session, point, tuple(dict.fromkeys([*missing, *hiding])), prebuild)
        for name, listed in found.items():
            found[name] = tuple(leaf for each in listed for leaf in listing.get(each) or [each])
        found |= {name: listing[name] for name in missing if name in listing}
    if WHOLE_SUITE in found and not found[WHOLE_SUITE] and session.record.header.command != "watch":
        raise UsageError(f"the runner lists no tests; its output is in {session.logs}")
    return {selector: found.get(name) or (name,) for selector, name in spelled.items()}


def _listed(
    session: Session, point: Point, selectors: tuple[str, ...], prebuild: Sequence[Point]
) -> dict[str, tuple[str, ...]]:
    """Slots that the listing leaves free start on the builds that come next."""
    if not any(probe.problem or probe.listed is not None for probe in session.probes_at(point)):
        extra = [p for p in prebuild if not session.probes_at(p)][: session.free_slots - 1]
        builds = (partial(session.job, each) for each in extra)
        session.probe_all([partial(session.job, point, selectors=selectors), *builds])
    return next((probe.listed for probe in session.probes_at(point) if probe.listed), {})
