"""`bisector commits`: the first commit with the new behaviour."""

from collections.abc import Sequence
from functools import partial

from bisector.axes.commits import History, Scope
from bisector.commands.invocation import Invocation, preview
from bisector.config import typed_paths
from bisector.config.config import Config
from bisector.engine.expansion import tests_on
from bisector.engine.trace import trace
from bisector.errors import UsageError
from bisector.findings.wording import findings_of
from bisector.model import Preview
from bisector.sources.project import Sources
from bisector.storage.journal import JournalView


def bisect_commits(
    invocation: Invocation,
    span: str,
    driver: str | None = None,
    first_parent: bool = False,
    paths: Sequence[str] = (),
    skip: Sequence[str] = (),
    suspects: Sequence[str] = (),
) -> JournalView | Preview:
    config, good, bad = configure_range(invocation, span)
    repository, driver = config.sources.history, config.driver(driver)
    scope = Scope(
        first_parent,
        tuple(_outer_path(config.sources, bad, path) for path in paths),
        frozenset(commit for spec in skip for commit in repository.resolve_range(spec)),
        tuple(map(repository.resolve, suspects)),
    )
    axis = history_at(config, driver, scope).axis(good, bad)
    if scope.paths and not repository.touching(good, bad, scope.paths):
        raise UsageError(f"--path: no commit in the range touches {', '.join(paths)}")
    title = f"commits {span}" + (f" with driver {driver}" if driver else "")
    if config.options.dry_run:
        return preview(config, title, axis.points[-1], axis.length)

    identity = good, bad, config.variables_of([driver] if driver else []), first_parent
    session = invocation.start(config, "commits", title, identity)
    trust_ends = config.options.trust_ends
    results = trace(session, axis, tests_on(session, config, axis, trust_ends), trust_ends)
    return session.conclude(findings_of(config, session.journal, results))


def configure_range(invocation: Invocation, span: str) -> tuple[Config, str, str]:
    """The configuration, and the commits at the two ends."""
    older, dots, newer = span.partition("..")
    if not older or not dots or newer.startswith("."):
        raise UsageError(f"write the range as GOOD..BAD, such as v1.0..HEAD, not {span!r}")
    config = invocation.configure(newer)
    good, bad = map(config.sources.history.resolve, (older, newer or "HEAD"))
    config.sources.check_inputs((bad, good))
    return config, good, bad


def history_at(config: Config, driver: str | None, scope: Scope | None = None) -> History:
    sources = config.sources
    point = partial(sources.point, driver=driver)
    return History(sources, sources.history, point, scope or Scope(), config.recipe.pins)


def _outer_path(sources: Sources, commit: str, typed: str) -> str:
    """To the outer repository, a change to a file in a submodule is a change to the submodule."""
    path, submodules = typed_paths.from_root(sources, typed), sources.history.submodules(commit)
    return next((outer for outer in submodules if path.startswith(f"{outer}/")), path)
