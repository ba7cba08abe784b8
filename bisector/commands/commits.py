"""`bisector commits`: finds the first commit with the new behaviour.

The range comes in one of three forms. `v1..HEAD` names both ends. `..HEAD` names only the newer
one, and the search first looks back for an older commit that behaves differently. With no range,
the command takes over the `git bisect` that is under way.
"""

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
from bisector.conclusions import Preview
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
from bisector.search.splits import halvings
from bisector.sources.bisection import bisection_in
from bisector.sources.build_names import last_before
from bisector.sources.project import Sources
from bisector.sources.test_text import TestTexts
from bisector.storage.view import JournalView

# Test IDs can have two dots too, as in ../test.py, //pkg/... and test[1..2]. No range matches this.
_ONLY_IN_TESTS = re.compile(r"^\.\./|/\.\.|\[|::")
_RELATIVE_TO_HEAD = re.compile(r"(HEAD|@|)([~^].*)?")  # an empty end means HEAD too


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
    """Searches a range of commits.

    `span` is the first argument. If it is not a range, it is the first test to search in the
    `git bisect` that is under way.
    """
    takeover = None
    if span and ".." in span and not _ONLY_IN_TESTS.search(span):
        config, good, bad = configure_range(invocation, span, since, may_be_open=True)
    else:
        config, takeover = _configure_takeover(invocation, span)
        older, bad = takeover.ends(trusted=config.options.trust_ends)
        config = replace(config, commit=bad)
        span = f"{older[:12]}..{bad[:12]}"
        good, bad = _resolve_ends(config, older, bad, since)
    looks_back = span.startswith("..")
    if since and not looks_back:
        raise UsageError("--since bounds a search with no good end: write the range as ..BAD")
    if looks_back and config.recipe.test.compare:
        raise UsageError("--compare takes its reference from the older end: name one, as GOOD..BAD")
    pinned = config.driver(driver)
    scope = _scope(config, good, bad, first_parent, paths, skip, suspects)
    title = f"commits {span}"
    if takeover:
        scope = takeover.narrow(scope)
        invocation.progress.note(takeover.announcement)
        title += " of a git bisect"
    if pinned:
        title += f" with driver {pinned}"

    def axis_from(start: str, end: str = bad, config: Config = config) -> Axis:
        axis = history_at(config, pinned, scope).axis(start, end)
        if looks_back or not config.sources.history.parents(start):
            axis.advice_if_ends_fail = ""
        else:
            axis.advice_if_ends_fail = advice.further_back(config, start, driver)
        return axis

    if config.options.dry_run:
        return _preview(config, title, axis_from(good), bad, takeover)

    axis = None if looks_back else axis_from(good)
    # A date such as "3 weeks ago" moves, so the key has the words that were typed, not the commit.
    older = f"since {since}" if looks_back else good
    identity = older, bad, config.variables_of([pinned] if pinned else []), scope.first_parent
    session = invocation.start(config, "commits", title, identity, older=good)
    if axis:
        trust_ends = config.options.trust_ends
        tests = tests_on(session, config, axis, trust_ends)
        results = trace(session, axis, tests, trust_ends)
        if takeover:
            axis_to = partial(axis_from, good)
            results = takeover.retry_up_to_latest_bad(session, results, tests, axis_to)
    else:
        history = history_at(config, pinned, scope)
        results = _look_back(session, config, history, good, bad, axis_from)
    results = with_spoilers(session, config, results, partial(axis_from, good, bad))
    results = control.check_commits(session, config, results)
    if takeover:
        results = takeover.warn_of_wrong_marks(session, history_at(config, pinned), results)
    return session.conclude(findings_of(config, session.journal, results))


def configure_range(
    invocation: Invocation,
    span: str,
    since: str | None = None,
    *,
    may_be_open: bool = False,
    moves_driver: bool = False,
) -> tuple[Config, str, str]:
    """Returns the configuration for a range such as v1..HEAD, and the commits at its two ends.

    With `may_be_open`, the older end may be left out, and is then the oldest that `since` allows.
    """
    older, dots, newer = span.partition("..")
    has_three_dots = newer.startswith(".")
    if not dots or has_three_dots or not (older or may_be_open):
        raise UsageError(f"write the range as GOOD..BAD, such as v1.0..HEAD, not {span!r}")
    config = invocation.configure(newer, needs_history=True, moves_driver=moves_driver)
    bisection = bisection_in(config.sources.history) if _RELATIVE_TO_HEAD.fullmatch(newer) else None
    if bisection and bisection.midpoint:
        raise UsageError(
            f"a `git bisect` is under way, so HEAD is its midpoint, {bisection.midpoint[:12]}. "
            "To take that bisection over, run `bisector commits` with no range. Or name the newer "
            f"end: {older}..{text.short(bisection.start)} ends where the bisection started."
        )
    good, bad = _resolve_ends(config, older, newer, since)
    return config, good, bad


def history_at(config: Config, driver: str | None, scope: Scope | None = None) -> History:
    """Returns the project's history, from which to make axes that all have this driver."""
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


def _configure_takeover(invocation: Invocation, first_test: str | None) -> tuple[Config, Takeover]:
    tests = invocation.tests if first_test is None else [first_test, *invocation.tests]
    config = replace(invocation, tests=tests).configure(None, needs_history=True)
    bisection = bisection_in(config.sources.history)
    if not bisection:
        instead = f", not {first_test!r}" if first_test else ""
        raise UsageError(
            f"write the range as GOOD..BAD, such as v1.0..HEAD{instead}. "
            "You can leave it out only while a `git bisect` is under way."
        )
    return config, Takeover(config.sources.history, bisection)


def _resolve_ends(config: Config, older: str, newer: str, since: str | None) -> tuple[str, str]:
    """Returns the commits at the two ends. An empty `older` means as far back as is allowed."""
    history = config.sources.history
    bad = history.resolve(newer or "HEAD")
    oldest_allowed = last_before(history, bad, since, end_of_day=False) if since else None
    if older:
        good = history.resolve(older)
    else:
        good = oldest_allowed or history.ancestors(bad)[-1]
        if good == bad:
            limit = f" since {since}" if since else ""
            raise UsageError(f"{bad[:12]} has no older commit{limit}")
    config.sources.check_inputs((bad, good))
    return good, bad


def _scope(
    config: Config,
    good: str,
    bad: str,
    first_parent: bool,
    paths: Sequence[str],
    skip: Sequence[str],
    suspects: Sequence[str],
) -> Scope:
    """Resolves the options that say which commits to try."""
    repository = config.sources.history
    scope = Scope(
        first_parent,
        tuple(_outer_path(config.sources, bad, path) for path in paths),
        frozenset(commit for spec in skip for commit in repository.resolve_range(spec)),
        tuple(map(repository.resolve, suspects)),
    )
    if scope.paths and not repository.touching(good, bad, scope.paths):
        raise UsageError(f"--path: no commit in the range touches {', '.join(paths)}")
    return scope


def _outer_path(sources: Sources, commit: str, typed: str) -> str:
    """Returns a path from the repository's root, or the submodule's path if it lies in one.

    To the outer repository, a change to a file in a submodule is a change to the submodule.
    """
    path = typed_paths.from_root(sources, typed)
    submodules = sources.history.submodules(commit)
    return next((outer for outer in submodules if path.startswith(f"{outer}/")), path)


def _preview(
    config: Config, title: str, axis: Axis, bad: str, takeover: Takeover | None
) -> Preview:
    """Returns what --dry-run shows."""
    if takeover:
        commits = len(takeover.remaining)
        bad_ends = len({bad, takeover.bisection.bads[-1]})
        builds = halvings(commits) + bad_ends + 1  # the last is for a good commit
        shown = preview(config, title, axis.points[-1], commits + 1, builds)
    else:
        shown = preview(config, title, axis.points[-1], axis.length, _expected_builds(config, axis))
        commits = len(axis.candidates(0, len(axis.points) - 1))
    return replace(shown, commits=commits)


def _expected_builds(config: Config, axis: Axis) -> int:
    """Estimates the builds of a search, without those of the proof.

    Artifacts narrow the range for free, so only the mean gap between two has to be bisected.
    """
    if config.artifacts.cannot_build:
        return 0
    newest = len(axis.points) - 1
    artifacts_inside = len(axis.prebuilt - {0, newest})
    builds = halvings(ceil((axis.length - 1) / (artifacts_inside + 1)))
    return builds if newest in axis.prebuilt else builds + 1


def _look_back(
    session: Session,
    config: Config,
    history: History,
    oldest: str,
    bad: str,
    axis_from: Callable[[str], Axis],
) -> Results:
    """Steps back from `bad` until a commit behaves differently, and searches from that commit."""
    repository = history.repository
    ancestors = repository.ancestors(bad)
    inside = ancestors[1 : ancestors.index(oldest)]
    allowed = [bad, *(commit for commit in inside if commit not in history.scope.skipped), oldest]
    point = cache(lambda commit: history.point(repository.revision(commit)))
    tests = with_failures(config, expand(session, config, [point(bad)]))
    commits_to_try = [bad, *stops(allowed, repository.releases())]
    return look_back(session, commits_to_try, point, axis_from, tests)
