"""Loads an earlier search for `verify` and `shrink`, which go on from its answer."""

import os
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from bisector.commands.invocation import Invocation
from bisector.conclusions import Finding
from bisector.config.config import Config
from bisector.config.identity import FAILURES, TESTS, differences, key_parts
from bisector.config.loading import is_in_a_repository
from bisector.config.options import VERIFY_OPTIONS
from bisector.config.record import options_of
from bisector.errors import UsageError
from bisector.model import BUILD_TEST
from bisector.storage import home, journal
from bisector.storage.entries import SavedInvocation
from bisector.storage.view import JournalView

NON_SEARCH_COMMANDS = ("verify", "shrink", "run")  # these find no culprit of their own
NOT_RECORDED = "the journal does not say how this search was run; run it again"
# If a failure has shown in every run so far, later steps only rule out this rate or a higher one,
# which takes few runs.
STEADY_RATE = 0.5
_FLAKY_RATE = 0.05  # for a flaky failure, they rule out at least this rate


def find_search(search_id: str | None) -> JournalView:
    """Returns the search with this ID, or by default the latest that looked for a culprit."""
    search = journal.find(search_id, lambda each: each.header.command not in NON_SEARCH_COMMANDS)
    if not search_id:
        require_this_project(search)
    return search


def is_of_another_project(search: JournalView) -> bool:
    """Whether we are in some other repository than the one that was searched."""
    if not search.invocation or journal.is_of_this_project(search):
        return False
    is_in_a_workspace = Path.cwd().is_relative_to(home.work_dir().resolve())  # as in `run --shell`
    return is_in_a_repository() and not is_in_a_workspace


def require_this_project(search: JournalView) -> None:
    """Refuses to act on another project's search, which the user has not asked for by its ID."""
    if search.invocation and is_of_another_project(search):
        raise UsageError(
            f"this checkout has no recent search. To use the one in {search.invocation.folder}, "
            f"give its ID: {search.header.id}"
        )


def repeatable_call(search: JournalView, verb: str) -> SavedInvocation:
    """Returns how the search was invoked, or raises a UsageError if that cannot be repeated.

    `verb` says in that error what the user wanted to do, as in "verify".
    """
    call = search.invocation
    if not call:
        raise UsageError(NOT_RECORDED)
    if not os.path.isdir(call.folder):
        raise UsageError(f"the search was run in {call.folder}, which is gone")
    if call.options.get("ask"):
        raise UsageError(f"a person judged this search, so no test can {verb} it")
    if call.redacted:
        raise UsageError(
            f"--{call.redacted[0]} held a secret, which was not stored. Export the secret, and "
            "search again with its name in single quotes, as in --run './test.sh \"$TOKEN\"'."
        )
    return call


def restore_invocation(
    invocation: Invocation, call: SavedInvocation, findings: Sequence[Finding]
) -> Invocation:
    """Returns an invocation with the earlier search's options, and the tests of these findings.

    The options that `verify` and `shrink` take themselves stay as they were just typed. This also
    changes the current folder to the one in which the search was run.
    """
    os.chdir(call.folder)
    typed_now = {name: getattr(invocation.options, name) for name in VERIFY_OPTIONS}
    options = replace(options_of(call), **typed_now, tests_from=())
    if any(map(is_about_the_build, findings)):
        options = replace(options, build_only=True, metric=None)
    return replace(invocation, options=options, tests=[finding.test for finding in findings])


def is_about_the_build(finding: Finding) -> bool:
    """Whether the finding is about the build itself, as opposed to a test named "build"."""
    return finding.test == BUILD_TEST and not finding.test_command


def warn_of_changes(invocation: Invocation, config: Config, call: SavedInvocation) -> None:
    """Warns if the recipe, its scripts or its variables have changed since the search."""
    now = key_parts(config, "verify", ())
    expected = TESTS, FAILURES, "--build-only"  # `restore_invocation` changes these itself
    changed = [
        name for name in differences(call.parts, now) if name in now and name not in expected
    ]
    if changed:
        invocation.progress.note(f"Warning: changed since the search: {', '.join(changed)}.")


def rate_to_rule_out(finding: Finding) -> float:
    """Returns the failure rate to rule out before saying that this finding's failure is gone."""
    probed = finding.strip.marks if finding.strip else ()
    fails = sum(point.fails for point in probed)
    passes = sum(point.passes for point in probed if point.fails)
    if not passes:
        return STEADY_RATE
    observed_rate = fails / (fails + passes)
    return min(_FLAKY_RATE, observed_rate / 2)
