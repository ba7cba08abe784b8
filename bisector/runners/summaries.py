"""Reads the closing lines of a runner that runs inside a test, as pytest does in a plain command.

Such a runner exits with 0 when it has skipped all that failed before.
"""

import re
from collections import Counter
from dataclasses import replace

from bisector import text
from bisector.model import Observation, Outcome

_COUNT = r"\d+ (?:subtests )?(?:x?passed|x?failed|skipped|deselected|errors?|warnings?|rerun)"
_PYTEST = re.compile(rf"(?m)^=* ?((?:{_COUNT}, )*{_COUNT}|no tests ran) in [\d.]+ ?s")
_CARGO = re.compile(r"(?m)^test result: \w+\. (.*)")
_GOOGLETEST = re.compile(r"(?m)^(?:\d+: )?\[ +(PASSED|FAILED|SKIPPED) +\] (\d+) tests?\b")
_LIT = re.compile(r"(?m)^  (Passed|Failed|Unsupported|Expectedly Failed) *: +(\d+)( \(.*%\))?$")
_UNITTEST = re.compile(r"(?m)^Ran (\d+) tests? in .*\s+(?:OK|FAILED|NO TESTS RAN)(.*)")
_CTEST = re.compile(r"(?m)^\d+% tests passed, (\d+) tests failed out of (\d+)|^No tests were found")
_CTEST_SKIP = re.compile(r"(?m)^\s+\d+ - .* \(Skipped\)$")
_KINDS = {
    **dict.fromkeys(("passed", "xpassed"), "passed"),
    **dict.fromkeys(("failed", "failures", "error", "errors"), "failed"),
    **dict.fromkeys(("skipped", "xfailed", "ignored", "unsupported"), "skipped"),
    **dict.fromkeys(("expectedly failed", "expected failures"), "skipped"),
}


def with_its_cases(seen: Observation, output: str) -> Observation:
    """A run in which no case has passed or failed is no result."""
    if seen.outcome not in (Outcome.PASS, Outcome.FAIL):
        return seen
    if (cases := _cases(text.strip_colour(output))) is None:
        return seen
    # A script may go on after the runner, and fail by itself.
    ends_there = _cases(text.strip_colour(output).rstrip().rpartition("\n")[2]) is not None
    if cases["passed"] or cases["failed"] or (seen.outcome is Outcome.FAIL and not ends_there):
        return replace(seen, cases=(cases["passed"], cases["skipped"]))
    outcome = Outcome.SKIPPED if cases["skipped"] else Outcome.ABSENT
    return Observation(seen.test, outcome, detail=text.excerpt(output), seconds=seen.seconds)


def _cases(output: str) -> Counter[str] | None:
    """How many passed, failed and were skipped. None if no runner has said."""
    summaries = [
        *map(_counted, _PYTEST.findall(output)),
        *map(_counted, _CARGO.findall(output)),
        *(_counted(f"{number} {kind}") for kind, number in _GOOGLETEST.findall(output)),
        *(_counted(f"{number} {kind}") for kind, number, _ in _LIT.findall(output)),
    ]
    for total, rest in _UNITTEST.findall(output):
        listed = (f"{number} {kind}" for kind, number in re.findall(r"(\w[\w ]*)=(\d+)", rest))
        summaries.append(_with_passes(_counted(", ".join(listed)), total))
    for failed, total in _CTEST.findall(output):
        skipped = len(_CTEST_SKIP.findall(output))
        summaries.append(_with_passes(Counter(failed=int(failed or 0), skipped=skipped), total))
    return sum(summaries, Counter()) if summaries else None


def _counted(summary: str) -> Counter[str]:
    """From words such as "2 passed, 1 skipped"."""
    counts: Counter[str] = Counter()
    for number, kind in re.findall(r"(\d+) ([a-z ]*[a-z])", summary.lower()):
        counts[_KINDS.get(kind, "other")] += int(number)
    return counts


def _with_passes(others: Counter[str], total: str) -> Counter[str]:
    return others + Counter(passed=int(total or 0) - others["failed"] - others["skipped"])
