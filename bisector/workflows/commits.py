"""`bisector commits`: the first commit with the new behaviour."""

from collections.abc import Sequence
from functools import partial

from bisector.errors import UsageError
from bisector.journal import Record
from bisector.model import Preview
from bisector.workflows import leaves, typed_paths
from bisector.workflows.descent import trace
from bisector.workflows.findings import findings_of
from bisector.workflows.history import History, Scope
from bisector.workflows.plan import Plan
from bisector.workflows.session import Session


def bisect_commits(
    plan: Plan,
    span: str,
    *,
    driver: str | None = None,
    first_parent: bool = False,
    paths: Sequence[str] = (),
    skip: Sequence[str] = (),
    suspects: Sequence[str] = (),
) -> Record | Preview:
    repository = plan.sources.history
    good, bad = resolve_ends(plan, span)
    driver = plan.driver(driver)
    scope = Scope(
        first_parent,
        tuple(_outer_path(plan, bad, path) for path in paths),
        frozenset(commit for spec in skip for commit in repository.resolve_range(spec)),
        tuple(map(repository.resolve, suspects)),
    )
    history = history_at(plan, driver, scope)
    line = history.line(good, bad)
    if scope.paths and not repository.touching(good, bad, scope.paths):
        raise UsageError(f"--path: no commit in the range touches {', '.join(paths)}")
    title = f"commits {span}" + (f" with driver {driver}" if driver else "")
    if plan.options.dry_run:
        return leaves.preview(plan, title, line.points[-1], len(line.points))

    identity = good, bad, plan.variables_of([driver] if driver else []), first_parent
    trust_ends = plan.options.trust_ends
    with Session(plan, "commits", title, identity) as session:
        tests = leaves.tests_for_line(session, line, trust_ends=trust_ends)
        results = trace(session, history, line, tests, trust_ends=trust_ends)
        return session.conclude(findings_of(session, results))


def resolve_ends(plan: Plan, span: str) -> tuple[str, str]:
    older, dots, newer = span.partition("..")
    if not older or not dots or newer.startswith("."):
        raise UsageError(f"write the range as GOOD..BAD, such as v1.0..HEAD, not {span!r}")
    repository = plan.sources.history
    good, bad = repository.resolve(older), repository.resolve(newer or "HEAD")
    plan.sources.check_inputs((bad, good))
    plan.hold_submodules(bad)
    return good, bad


def history_at(plan: Plan, driver: str | None, scope: Scope | None = None) -> History:
    sources = plan.sources
    point = partial(sources.point, driver=driver)
    return History(sources, sources.history, point, scope or Scope(), plan.recipe.pins)


def _outer_path(plan: Plan, commit: str, typed: str) -> str:
    """To the outer repository, a change to a file in a submodule is a change to the submodule."""
    path = typed_paths.from_root(plan.sources, typed)
    submodules = plan.sources.history.submodules(commit)
    return next((outer for outer in submodules if path.startswith(f"{outer}/")), path)
