"""The runner for CTest 3.21 or later.

CTest's report does not say how a test failed, so the kind of failure is read from its output.
"""

import re
from collections import Counter
from collections.abc import Iterator, Sequence
from pathlib import Path

from bisector import text
from bisector.model import TIMEOUT, Observation, Outcome
from bisector.runners.base import (
    FinishedListing,
    FinishedProcess,
    NamedTest,
    Runner,
    RunnerCall,
    Transcript,
    absent,
    with_retries,
)
from bisector.runners.reports import read_cases
from bisector.runners.summaries import with_case_counts

# The end of a test. Only the first words of the status are captured, because CTest may go on to
# quote, over many lines, a regular expression that it did not find.
#     1/2 Test #1: gemm .............***Exception: SegFault  0.01 sec
_RESULT_LINE = re.compile(
    r"\s*(?:\d+/\d+ +)?Test +#\d+: (.*?) \.{3,} *(Passed|[\w ]*\*{3}\w+(?:: \w+| Run)?)"
)
# The start of a test:
#     Start 1: gemm
_START_LINE = re.compile(r"\s*Start +\d+: (.*)")
# An entry below "The following tests FAILED:", which may be followed by its labels:
#     1 - gemm (Timeout)
_SUMMARY_LINE = re.compile(r"\s*\d+ - (.+) \((?!Skipped|Disabled)([\w ]+)\)(?: {2,}.*)?$")
# The signature for each word that a status may contain. The first match counts.
_FAILURES = {
    "timeout": TIMEOUT,
    "segfault": "SIGSEGV",
    "aborted": "SIGABRT",
    "illegal": "SIGILL",
    "numerical": "SIGFPE",
    "exception": "crash",
    "failed": "failed",
}


class CTest(Runner):
    """Runs CTest tests. An ID is the name given to `add_test`."""

    default_command = "ctest"
    markers = ("Start ", " #")
    nesting_level = 2
    log_sign = (
        r"Test project /|(?:\d+/\d+ +)?Test +#\d+: |Start +\d+: \S|The following tests FAILED:"
    )
    log_words = (
        "Test ",
        "Start ",
        "FAIL",
        "Failed",
        "Timeout",
        "FAULT)",
        "ILLEGAL)",
        "NUMERICAL)",
        "aborted)",
        "Not Run",
    )
    max_id_characters = 8000  # CTest rejects a longer regular expression, and then exits with 0

    def call(self, tests: Sequence[str], workdir: Path, report: str) -> RunnerCall:
        verbosity = "--verbose" if self.settings.metric else "--output-on-failure"
        # By default the report drops the end of a passing test's output, which is where an inner
        # runner counts its skips.
        reporting = "--output-junit", report, "--test-output-size-passed", "16384"
        return self.with_arguments(*self.selection(tests), *reporting, verbosity)

    def selection(self, tests: Sequence[str]) -> list[str]:
        names = "|".join(re.sub(r"([^\w])", r"\\\1", test) for test in tests)
        return ["-R", f"^({names})$"]

    def follow(self, line: str, seen: Transcript) -> None:
        if start := _START_LINE.match(line):
            seen.start(start[1])
        elif result := _RESULT_LINE.match(line):
            seen.end(result[1], _failure_kind(result[2]) or "")

    def results(self, process: FinishedProcess) -> list[Observation]:
        cases = read_cases(process.report)
        if cases is None:
            return []
        named = {case.name: case for case in cases if case.name in process.seen.tests}
        lines = text.lines_of(process.log)
        ends = filter(None, map(_RESULT_LINE.match, lines))
        # With --repeat until-pass, only the output shows the tries that failed.
        failures = Counter(end[1] for end in ends if _failure_kind(end[2]))  # --repeat until-pass
        results = []
        for test, case in named.items():
            signature = process.seen.ended.get(test) or "failed"
            last = with_case_counts(case.observed(test, signature, self.settings.match), case.body)
            retries = failures[test]
            if last.outcome is Outcome.FAIL:
                retries -= 1
            results += with_retries(last, retries)
        return results + absent(test for test in process.tests if test not in named)

    def list_call(self, selectors: Sequence[str], workdir: Path, report: str) -> RunnerCall:
        return self.with_arguments("-N")

    def listed(self, listing: FinishedListing) -> list[str]:
        line = re.compile(r"^ *Test +#\d+: (.*?)(?: \(Disabled\))?$", re.M)
        return [name for chunk in text.chunks(listing.log) for name in line.findall(chunk)]

    def symbol(self, test: str) -> str:
        return test

    @staticmethod
    def read_log(lines: Sequence[str]) -> Iterator[NamedTest]:
        running: dict[str, NamedTest] = {}  # a test that never ends has hung
        in_summary = False
        for number, line in enumerate(lines, 1):
            in_summary |= "The following tests FAILED:" in line
            if start := _START_LINE.match(line):
                running[start[1]] = NamedTest(start[1], number)
            elif end := _RESULT_LINE.match(line):
                running.pop(end[1], None)
                if kind := _failure_kind(end[2]):
                    yield NamedTest(end[1], number, kind)
            elif (end := _SUMMARY_LINE.match(line)) and (in_summary or _failure_kind(end[2])):
                yield NamedTest(end[1], number, _failure_kind(end[2]))
        # Other programs print "Start 1: ..." too, so look for another sign of CTest.
        if any("Test project " in line or _RESULT_LINE.match(line) for line in lines):
            yield from running.values()


def _failure_kind(status: str) -> str | None:
    """Returns the signature for one of CTest's statuses, or None if the status is no failure."""
    return next((kind for word, kind in _FAILURES.items() if word in status.lower()), None)


RUNNER = CTest
