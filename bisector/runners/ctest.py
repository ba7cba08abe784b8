"""CTest 3.21 or later. Its report does not say how a test failed; its output does."""

import re
from collections import Counter
from collections.abc import Iterator, Sequence
from pathlib import Path

from bisector import text
from bisector.model import TIMEOUT, Observation, Outcome
from bisector.runners.base import (
    Finished,
    ListingCall,
    NamedTest,
    Runner,
    RunnerCall,
    Transcript,
    absent,
    with_retries,
)
from bisector.runners.reports import read_cases
from bisector.runners.summaries import with_its_cases

# Only the status's first words: a regular expression that was not found follows, over many lines.
_RESULT_LINE = re.compile(
    r"\s*(?:\d+/\d+ +)?Test +#\d+: (.*?) \.{3,} *(Passed|[\w ]*\*{3}\w+(?:: \w+| Run)?)"
)
_START_LINE = re.compile(r"\s*Start +\d+: (.*)")
_SUMMARY_LINE = re.compile(r"\s*\d+ - (.+) \((?!Skipped|Disabled)([\w ]+)\)(?: {2,}.*)?$")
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
    """An ID is the name given to add_test."""

    default_command = "ctest"
    markers = ("Start ", " #")
    level = 2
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
    argument_room = 8000  # its regular expressions have a size limit, and fail with exit 0

    def call(self, tests: Sequence[str], workdir: Path, report: str) -> RunnerCall:
        verbosity = "--verbose" if self.settings.metric else "--output-on-failure"
        # By default the report drops the end of a passing test's output, which tells of its skips.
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

    def results(self, process: Finished) -> list[Observation]:
        cases = read_cases(process.report)
        if cases is None:
            return []
        named = {case.name: case for case in cases if case.name in process.seen.tests}
        lines = text.lines_of(process.log)
        ends = filter(None, map(_RESULT_LINE.match, lines))
        failures = Counter(end[1] for end in ends if _failure_kind(end[2]))  # --repeat until-pass
        results = []
        for test, case in named.items():
            last = case.observed(
                test, process.seen.ended.get(test) or "failed", self.settings.match
            )
            last = with_its_cases(last, case.body)
            results += with_retries(last, failures[test] - (last.outcome is Outcome.FAIL))
        return results + absent(test for test in process.tests if test not in named)

    def list_call(self, selectors: Sequence[str], workdir: Path, report: str) -> RunnerCall:
        return self.with_arguments("-N")

    def listed(self, listing: ListingCall) -> list[str]:
        line = re.compile(r"^ *Test +#\d+: (.*?)(?: \(Disabled\))?$", re.M)
        return [name for chunk in text.chunks(listing.log) for name in line.findall(chunk)]

    def symbol(self, test: str) -> str:
        return test

    @staticmethod
    def read_log(lines: Sequence[str]) -> Iterator[NamedTest]:
        running: dict[str, NamedTest] = {}  # one that never ends has hung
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
        if any("Test project " in line or _RESULT_LINE.match(line) for line in lines):
            yield from running.values()


def _failure_kind(status: str) -> str | None:
    return next((kind for word, kind in _FAILURES.items() if word in status.lower()), None)


RUNNER = CTest
