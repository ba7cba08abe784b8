"""Reads the closing summary of a runner that runs inside a test, as pytest may in a plain command.

Such a runner exits with 0 even if it skipped every case. Without its summary, a commit that only
skips the failing case would look like a fix.
"""

import re
from collections import Counter
from dataclasses import replace

from bisector import text
from bisector.model import Observation, Outcome

_COUNT = r"\d+ (?:subtests )?(?:x?passed|x?failed|skipped|deselected|errors?|warnings?|rerun)"
# pytest:
#     ===== 1 failed, 2 passed, 1 skipped in 0.12s =====
_PYTEST = re.compile(rf"(?m)^=* ?((?:{_COUNT}, )*{_COUNT}|no tests ran) in [\d.]+ ?s")
# cargo:
#     test result: ok. 2 passed; 0 failed; 1 ignored
_CARGO = re.compile(r"(?m)^test result: \w+\. (.*)")
# GoogleTest, perhaps behind the test number that `ctest --verbose` adds:
#     3: [  PASSED  ] 2 tests.
_GOOGLETEST = re.compile(r"(?m)^(?:\d+: )?\[ +(PASSED|FAILED|SKIPPED) +\] (\d+) tests?\b")
# lit:
#       Unsupported: 1 (25.00%)
_LIT = re.compile(r"(?m)^  (Passed|Failed|Unsupported|Expectedly Failed) *: +(\d+)( \(.*%\))?$")
# unittest: "Ran 3 tests in 0.002s", and below that "OK (skipped=1)".
_UNITTEST = re.compile(r"(?m)^Ran (\d+) tests? in .*\s+(?:OK|FAILED|NO TESTS RAN)(.*)")
# CTest, which counts skipped tests as passed and lists them below:
#     67% tests passed, 1 tests failed out of 3
_CTEST = re.compile(r"(?m)^\d+% tests passed, (\d+) tests failed out of (\d+)|^No tests were found")
_CTEST_SKIP = re.compile(r"(?m)^\s+\d+ - .* \(Skipped\)$")
# What each runner's word for an outcome counts as.
_KINDS = {
    **dict.fromkeys(("passed", "xpassed"), "passed"),
    **dict.fromkeys(("failed", "failures", "error", "errors"), "failed"),
    **dict.fromkeys(("skipped", "xfailed", "ignored", "unsupported"), "skipped"),
    **dict.fromkeys(("expectedly failed", "expected failures"), "skipped"),
}


def with_case_counts(observation: Observation, output: str) -> Observation:
    """Adds to an observation the counts of passed and skipped cases from an inner runner's summary.

    If no case passed or failed, the observation becomes SKIPPED or ABSENT instead.
    """
    if observation.outcome not in (Outcome.PASS, Outcome.FAIL):
        return observation
    uncoloured = text.strip_colour(output)
    counts = _count_cases(uncoloured)
    if counts is None:
        return observation
    # A script may go on after the runner, and fail for a reason of its own.
    last_line = uncoloured.rstrip().rpartition("\n")[2]
    failed_later = observation.outcome is Outcome.FAIL and _count_cases(last_line) is None
    if counts["passed"] or counts["failed"] or failed_later:
        return replace(observation, cases=(counts["passed"], counts["skipped"]))
    outcome = Outcome.SKIPPED if counts["skipped"] else Outcome.ABSENT
    return Observation(
        observation.test, outcome, detail=text.excerpt(output), seconds=observation.seconds
    )


def _count_cases(output: str) -> Counter[str] | None:
    """Counts the passed, failed and skipped cases. Returns None if the output has no summary."""
    summaries = [
        *map(_parse_counts, _PYTEST.findall(output)),
        *map(_parse_counts, _CARGO.findall(output)),
        *(_parse_counts(f"{number} {kind}") for kind, number in _GOOGLETEST.findall(output)),
        *(_parse_counts(f"{number} {kind}") for kind, number, _ in _LIT.findall(output)),
    ]
    for total, rest in _UNITTEST.findall(output):
        listed = (f"{number} {kind}" for kind, number in re.findall(r"(\w[\w ]*)=(\d+)", rest))
        summaries.append(_with_passes(_parse_counts(", ".join(listed)), total))
    for failed, total in _CTEST.findall(output):
        skipped = len(_CTEST_SKIP.findall(output))
        summaries.append(_with_passes(Counter(failed=int(failed or 0), skipped=skipped), total))
    return sum(summaries, Counter()) if summaries else None


def _parse_counts(summary: str) -> Counter[str]:
    """Reads the counts from text such as "2 passed, 1 skipped"."""
    counts: Counter[str] = Counter()
    for number, kind in re.findall(r"(\d+) ([a-z ]*[a-z])", summary.lower()):
        counts[_KINDS.get(kind, "other")] += int(number)
    return counts


def _with_passes(others: Counter[str], total: str) -> Counter[str]:
    """Adds the number of passes, for a runner that gives only the total and the other outcomes."""
    return others + Counter(passed=int(total or 0) - others["failed"] - others["skipped"])
