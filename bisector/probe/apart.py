"""Shows that tests which failed after others fail by themselves too, in few processes.

Only a process's first failure is surely the test's own. So the tests are cut into a few groups,
which run in reverse order, and a first failure vouches for the others that read the same. That
holds only while company is seen to make no difference: if any test now passes, or fails in another
way when it comes first, the tests in doubt get a process each.
"""

import re
from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import replace
from itertools import pairwise

from bisector.model import Observation, Outcome

GROUPS = 12  # up to so many tests, that is a process each
_VARYING = re.compile(r"\S*/\S*|\w*\d\w*")  # paths, numbers, addresses and numbered names
_MESSAGE = re.compile(r"(?m)^E +(.*)")

NOTE = (
    "Tests that failed after others were checked in groups, not each alone. One that reads the "
    "same as the rest may still be their victim; test.isolate rules that out."
)

Batch = Callable[[Sequence[str]], list[Observation]]


def run_apart(tests: Sequence[str], run: Batch) -> list[Observation]:
    """`run` makes one process of its tests."""
    cuts = sorted({len(tests) * number // GROUPS for number in range(GROUPS + 1)})
    groups = [tests[start:end][::-1] for start, end in pairwise(cuts)]
    settled, doubtful = _sorted_out([seen for group in groups for seen in run(group)])
    company_matters = any(seen.outcome is not Outcome.FAIL for seen in settled)

    kinds: dict[str, list[Observation]] = defaultdict(list)
    for seen in doubtful:
        kinds[_shape(seen)].append(seen)
    vouched = set(map(_shape, settled))
    for shape, alike in kinds.items():
        while alike and (company_matters or shape not in vouched):
            own = run([alike.pop().test])
            settled += own
            company_matters |= any(_shape(seen) != shape for seen in own)
            vouched.add(shape)
        settled += alike
    return [replace(seen, alone=True, after_failure=False) for seen in settled]


def _sorted_out(results: list[Observation]) -> tuple[list[Observation], list[Observation]]:
    """The results that no other failure can have caused, and one of each test's that it can."""
    doubtful = {seen.test: seen for seen in results if seen.after_failure}
    return [seen for seen in results if seen.test not in doubtful], list(doubtful.values())


def _shape(seen: Observation) -> str:
    """What a failure says, without what differs from test to test."""
    message = (_MESSAGE.findall(seen.detail) or [seen.detail])[0]
    for name in re.findall(r"\w{4,}", seen.test):
        message = message.replace(name, "")
    return f"{seen.outcome} {seen.signature} {seen.matched} {_VARYING.sub('', message)}"
