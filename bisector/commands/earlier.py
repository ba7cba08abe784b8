"""Takes up an earlier search, for the commands that go on from its answer."""

import os
from collections.abc import Sequence
from dataclasses import replace

from bisector.commands.invocation import Invocation
from bisector.config.config import Config
from bisector.config.identity import FAILURES, TESTS, differences, key_parts
from bisector.config.options import VERIFY_OPTIONS
from bisector.config.record import options_of
from bisector.errors import UsageError
from bisector.model import BUILD_TEST, Finding
from bisector.storage import journal
from bisector.storage.entries import SavedInvocation
from bisector.storage.view import JournalView

NO_SEARCHES = ("verify", "shrink", "run")  # these commands find no culprit of their own
NOT_RECORDED = "the journal does not say how this search was run; run it again"
STEADY_RATE = 0.5  # that a failure which has always shown must be seen to keep


def find_search(search_id: str | None) -> JournalView:
    return journal.find(search_id, lambda each: each.header.command not in NO_SEARCHES)


def checked_call(search: JournalView, verb: str) -> SavedInvocation:
    """How the search was asked for, if that can be done again."""
    if not (call := search.call):
        raise UsageError(NOT_RECORDED)
    if not os.path.isdir(call.folder):
        raise UsageError(f"the search was run in {call.folder}, which is gone")
    if call.options.get("ask"):
        raise UsageError(f"a person judged this search, so no test can {verb} it")
    if call.redacted:
        raise UsageError(
            f"--{call.redacted[0]} held a secret, which was not stored. Export the secret, and "
            "search again with the variable's name in single quotes in place of its value."
        )
    return call


def take_up(
    invocation: Invocation, call: SavedInvocation, findings: Sequence[Finding]
) -> Invocation:
    """With the search's options and the tests of these findings. It changes to its folder."""
    os.chdir(call.folder)
    own = {name: getattr(invocation.options, name) for name in VERIFY_OPTIONS}
    options = replace(options_of(call), **own, tests_from=())
    if any(map(is_the_build, findings)):
        options = replace(options, build_only=True, metric=None)
    return replace(invocation, options=options, tests=[finding.test for finding in findings])


def is_the_build(finding: Finding) -> bool:
    return finding.test == BUILD_TEST and not finding.test_command


def warn_of_changes(invocation: Invocation, config: Config, call: SavedInvocation) -> None:
    now = key_parts(config, "verify", ())
    differing = (name for name in differences(call.parts, now) if name in now)
    if method := [name for name in differing if name not in (TESTS, FAILURES, "--build-only")]:
        invocation.progress.note(f"Warning: changed since the search: {', '.join(method)}.")


def rate_to_rule_out(finding: Finding) -> float:
    marks = finding.strip.marks if finding.strip else ()
    fails = sum(mark.fails for mark in marks)
    passes = sum(mark.passes for mark in marks if mark.fails)
    return STEADY_RATE if not passes else min(0.05, fails / (fails + passes) / 2)
