"""Checks, with few processes, that tests which failed in a batch also fail by themselves.

Only the first failure in a process is surely the test's own: it may have wedged the device for all
later tests. But a process for each of 600 failures would take too long. So they are split into 12
groups of 50, each of which runs in reverse order. A test that fails first in its group confirms all
the others that fail with the same message. Of each other message, one test is run alone.

This shortcut holds only while sharing a process seems to make no difference. If any test now
passes, or fails in another way when it runs alone, the tests still in doubt get a process each.
"""

import re
from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import replace
from itertools import pairwise

from bisector.model import Observation, Outcome

GROUPS = 12  # so up to 12 tests get a process each
_VARYING = re.compile(r"\S*/\S*|\w*\d\w*")  # paths, numbers, addresses and numbered names
_MESSAGE = re.compile(r"(?m)^E +(.*)")  # how pytest marks the lines of an error

NOTE = (
    "Tests that failed after other failures were checked in groups, not one by one. A test that "
    "fails with the same message as the rest may still fail only because of them. Set test.isolate "
    "to rule that out."
)

RunInOneProcess = Callable[[Sequence[str]], list[Observation]]


def run_apart(tests: Sequence[str], run: RunInOneProcess) -> list[Observation]:
    """Returns results for the tests that count as if each test had run alone."""
    cuts = sorted({len(tests) * number // GROUPS for number in range(GROUPS + 1)})
    groups = [tests[start:end][::-1] for start, end in pairwise(cuts)]
    settled, doubtful = _split_by_doubt([seen for group in groups for seen in run(group)])
    sharing_matters = any(seen.outcome is not Outcome.FAIL for seen in settled)

    doubtful_by_shape: dict[str, list[Observation]] = defaultdict(list)
    for seen in doubtful:
        doubtful_by_shape[_shape(seen)].append(seen)
    confirmed_shapes = set(map(_shape, settled))
    for shape, alike in doubtful_by_shape.items():
        while alike and (sharing_matters or shape not in confirmed_shapes):
            by_itself = run([alike.pop().test])
            settled += by_itself
            if any(_shape(seen) != shape for seen in by_itself):
                sharing_matters = True
            confirmed_shapes.add(shape)
        settled += alike
    return [replace(seen, alone=True, after_failure=False) for seen in settled]


def _split_by_doubt(results: list[Observation]) -> tuple[list[Observation], list[Observation]]:
    """Returns the trusted results, and one result for each test that failed after another."""
    doubtful = {seen.test: seen for seen in results if seen.after_failure}
    trusted = [seen for seen in results if seen.test not in doubtful]
    return trusted, list(doubtful.values())


def _shape(seen: Observation) -> str:
    """Returns what a failure says, without the names and numbers that differ between tests."""
    error_line = _MESSAGE.search(seen.detail)
    message = error_line[1] if error_line else seen.detail
    for name in re.findall(r"\w{4,}", seen.test):
        message = message.replace(name, "")
    return f"{seen.outcome} {seen.signature} {seen.matched} {_VARYING.sub('', message)}"
