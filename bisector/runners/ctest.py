"""CTest 3.21 or later. Its report does not say how a test failed; its output does."""

import re
from collections.abc import Iterator, Sequence
from pathlib import Path

from bisector import text
from bisector.model import TIMEOUT, Observation
from bisector.runners.base import Call, Entry, Finished, Runner, Transcript, absent
from bisector.runners.reports import read_cases

_RESULT_LINE = re.compile(r"\s*(?:\d+/\d+ +)?Test +#\d+: (.*?) \.{3,} *(.*?) *[\d.]+ sec")
_START_LINE = re.compile(r"\s*Start +\d+: (.*)")
_SUMMARY_LINE = re.compile(r"\d+ - (.+) \((?!Skipped|Disabled)([\w ]+)\)(?: {2,}.*)?$")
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
    log_sign = "^Test project "
    wraps_runners = True
    argument_room = 8000  # its regular expressions have a size limit, and fail with exit 0

    def call(self, tests: Sequence[str], report: str) -> Call:
        names = "|".join(re.sub(r"([^\w])", r"\\\1", test) for test in tests)
        verbosity = "--verbose" if self.settings.metric else "--output-on-failure"
        return self.with_arguments("-R", f"^({names})$", "--output-junit", report, verbosity)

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
        kinds, match = process.seen.ended, self.settings.match
        results = [case.observed(t, kinds.get(t) or "failed", match) for t, case in named.items()]
        return results + absent(test for test in process.tests if test not in named)

    def list_call(self, selectors: Sequence[str], workdir: Path, report: str) -> Call:
        return self.with_arguments("-N")

    def listed(self, log: Path, report: Path) -> list[str]:
        line = re.compile(r"^ *Test +#\d+: (.*?)(?: \(Disabled\))?$", re.M)
        return [name for chunk in text.chunks(log) for name in line.findall(chunk)]

    @staticmethod
    def read_log(lines: Sequence[str]) -> Iterator[Entry]:
        for number, line in enumerate(lines, 1):
            match = _RESULT_LINE.match(line) or _SUMMARY_LINE.match(line)
            if match and ((kind := _failure_kind(match[2])) or match.re is _SUMMARY_LINE):
                yield Entry(match[1], number, kind)


def _failure_kind(status: str) -> str | None:
    return next((kind for word, kind in _FAILURES.items() if word in status.lower()), None)


RUNNER = CTest
