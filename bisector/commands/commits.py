"""`bisector commits`: the first commit with the new behaviour."""

import re
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import cache, partial
from math import ceil

from bisector import text
from bisector.axes.base import Axis
from bisector.axes.commits import History, Scope
from bisector.commands import control
from bisector.commands.git_bisect import Takeover
from bisector.commands.invocation import Invocation, preview
from bisector.commands.spoilers import with_spoilers
from bisector.config import typed_paths
from bisector.config.config import Config
from bisector.engine.expansion import expand, tests_on, with_failures
from bisector.engine.look_back import look_back, stops
from bisector.engine.result import Results
from bisector.engine.session import Session
from bisector.engine.trace import trace
from bisector.errors import UsageError
from bisector.findings import advice
from bisector.findings.wording import findings_of
from bisector.model import Preview
from bisector.search.splits import halvings
from bisector.sources.bisection import bisection_in
from bisector.sources.build_names import last_before
from bisector.sources.project import Sources
from bisector.sources.test_text import TestTexts
from bisector.storage.view import JournalView

# Test IDs have two dots too, as in ../test.py, //pkg/... and test[1..2], where no revision does.
_ONLY_IN_TESTS = re.compile(r"^\.\./|/\.\.|\[|::")
_FROM_HEAD = re.compile(r"(HEAD|@|)([~^].*)?")


def bisect_commits(
    invocation: Invocation,
    span: str | None,
    driver: str | None = None,
    first_parent: bool = False,
    paths: Sequence[str] = (),
    skip: Sequence[str] = (),
    suspects: Sequence[str] = (),
    since: str | None = None,
) -> JournalView | Preview:
    """`span`: the first argument. If it is no range, it is the first test of a `git bisect`."""
    takeover = None
    if span and ".." in span and not _ONLY_IN_TESTS.search(span):
        config, good, bad = configure_range(invocation, span, since, may_be_open=True)
    else:
        config, takeover = _configure_takeover(invocation, span)
        older, bad = takeover.ends(trusted=config.options.trust_ends)
        config, span = replace(config, commit=bad), f"{older[:12]}..{bad[:12]}"
        good, bad = _ends(config, older, bad, since)
    looks_back = span.startswith("..")
    if since and not looks_back:
        raise UsageError("--since bounds a search with no good end: write the range as ..BAD")
    if looks_back and config.recipe.test.compare:
        raise UsageError("--compare takes its reference from the older end: name one, as GOOD..BAD")
    repository, pinned = config.sources.history, config.driver(driver)
    scope = Scope(
        first_parent,
        tuple(_outer_path(config.sources, bad, path) for path in paths),
        frozenset(commit for spec in skip for commit in repository.resolve_range(spec)),
        tuple(map(repository.resolve, suspects)),
    )
    if scope.paths and not repository.touching(good, bad, scope.paths):
        raise UsageError(f"--path: no commit in the range touches {', '.join(paths)}")
    if takeover:
        scope = takeover.narrowing(scope)
        invocation.progress.note(takeover.news)

    def axis_from(start: str, end: str = bad, config: Config = config) -> Axis:
        axis = history_at(config, pinned, scope).axis(start, end)
        axis.further_back = "" if looks_back else advice.further_back(config, start, driver)
        return axis

    title = f"commits {span}" + (" of a git bisect" if takeover else "")
    title += f" with driver {pinned}" if pinned else ""
    axis = None if looks_back and not config.options.dry_run else axis_from(good)
    if axis and takeover and config.options.dry_run:
        left = len(takeover.left)
        builds = halvings(left) + len({bad, takeover.bisection.bads[-1]}) + 1  # and a good one
        return replace(preview(config, title, axis.points[-1], left + 1, builds), commits=left)
    if axis and config.options.dry_run:
        shown = preview(config, title, axis.points[-1], axis.length, _builds_ahead(config, axis))
        return replace(shown, commits=len(axis.candidates(0, len(axis.points) - 1)))

    older = f"since {since}" if looks_back else good  # "3 weeks ago" moves, and must still resume
    identity = older, bad, config.variables_of([pinned] if pinned else []), scope.first_parent
    session = invocation.start(config, "commits", title, identity, older=good)
    if axis:
        trust_ends = config.options.trust_ends
        tests = tests_on(session, config, axis, trust_ends)
        results = trace(session, axis, tests, trust_ends)
        if takeover:
            axis_to = partial(axis_from, good)
            results = takeover.past_a_first_bad_mark_that_passes(session, results, tests, axis_to)
    else:
        results = _look_back(
            session, config, history_at(config, pinned, scope), good, bad, axis_from
        )
    results = with_spoilers(session, config, results, lambda behind: axis_from(good, bad, behind))
    results = control.of_commits(session, config, results)
    if takeover:
        results = takeover.with_wrong_marks(session, history_at(config, pinned), results)
    return session.conclude(findings_of(config, session.journal, results))


def _configure_takeover(invocation: Invocation, first_test: str | None) -> tuple[Config, Takeover]:
    tests = invocation.tests if first_test is None else [first_test, *invocation.tests]
    config = replace(invocation, tests=tests).configure(None, needs_history=True)
    if not (bisection := bisection_in(config.sources.history)):
        instead = f", not {first_test!r}" if first_test else ""
        raise UsageError(
            f"write the range as GOOD..BAD, such as v1.0..HEAD{instead}. "
            "Only a `git bisect` that is under way needs none."
        )
    return config, Takeover(config.sources.history, bisection)


def _builds_ahead(config: Config, axis: Axis) -> int:
    """The newer end, and a halving of all commits or of the mean gap between artifacts."""
    if config.artifacts.are_all_there_is:
        return 0
    gap = ceil((axis.length - 1) / (len(axis.prebuilt - {0, len(axis.points) - 1}) + 1))
    return halvings(gap) + (len(axis.points) - 1 not in axis.prebuilt)


def _look_back(
    session: Session,
    config: Config,
    history: History,
    oldest: str,
    bad: str,
    axis_from: Callable[[str], Axis],
) -> Results:
    repository, skipped = history.repository, history.scope.skipped
    ancestors = repository.ancestors(bad)
    allowed = [
        bad,
        *(c for c in ancestors[1 : ancestors.index(oldest)] if c not in skipped),
        oldest,
    ]
    point = cache(lambda commit: history.point(repository.revision(commit)))
    tests = with_failures(config, expand(session, config, [point(bad)]))
    return look_back(
        session, [bad, *stops(allowed, repository.releases())], point, axis_from, tests
    )


def configure_range(
    invocation: Invocation,
    span: str,
    since: str | None = None,
    *,
    may_be_open: bool = False,
    moves_driver: bool = False,
) -> tuple[Config, str, str]:
    """The configuration, and the commits at the two ends. With no older one: the oldest allowed."""
    older, dots, newer = span.partition("..")
    if not (older or may_be_open) or not dots or newer.startswith("."):
        raise UsageError(f"write the range as GOOD..BAD, such as v1.0..HEAD, not {span!r}")
    config = invocation.configure(newer, needs_history=True, moves_driver=moves_driver)
    bisection = bisection_in(config.sources.history) if _FROM_HEAD.fullmatch(newer) else None
    if bisection and bisection.midpoint:
        raise UsageError(
            f"a `git bisect` is under way, so HEAD is its midpoint, {bisection.midpoint[:12]}. "
            "To take that bisection over, run `bisector commits` with no range. Or name the newer "
            f"end: {older}..{text.short(bisection.start)} is up to where the bisection started."
        )
    return config, *_ends(config, older, newer, since)


def _ends(config: Config, older: str, newer: str, since: str | None) -> tuple[str, str]:
    history = config.sources.history
    bad = history.resolve(newer or "HEAD")
    floor = last_before(history, bad, since, end_of_day=False) if since else None
    good = history.resolve(older) if older else floor or history.ancestors(bad)[-1]
    if good == bad and not older:
        raise UsageError(f"{bad[:12]} has no older commit" + (f" since {since}" if since else ""))
    config.sources.check_inputs((bad, good))
    return good, bad


def history_at(config: Config, driver: str | None, scope: Scope | None = None) -> History:
    sources = config.sources
    point = partial(sources.point, driver=driver)
    newest = config.revision.commit if config.revision else "HEAD"
    tests = TestTexts(sources.history, newest, sources.overlays, config.runner.script)
    return History(
        sources,
        sources.history,
        point,
        scope or Scope(),
        config.recipe.pins,
        read_test=cache(tests.of),
        artifacts=config.artifacts,
    )


def _outer_path(sources: Sources, commit: str, typed: str) -> str:
    """To the outer repository, a change to a file in a submodule is a change to the submodule."""
    path, submodules = typed_paths.from_root(sources, typed), sources.history.submodules(commit)
    return next((outer for outer in submodules if path.startswith(f"{outer}/")), path)
