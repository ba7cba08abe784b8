"""CTest 3.21 or later. Its report does not say how a test failed; its output does."""

import re
from collections.abc import Sequence
from pathlib import Path

from bisector import text
from bisector.model import TIMEOUT, Observation, Outcome
from bisector.runners.base import Call, Ending, Runner, Sightings
from bisector.runners.reports import read_cases

RESULT_LINE = re.compile(r"\s*(?:\d+/\d+ +)?Test +#\d+: (.*?) \.{3,} *(.*?) *[\d.]+ sec")
_START_LINE = re.compile(r"\s*Start +\d+: (.*)")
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
    default_command = "ctest"
    markers = ("Start ", " #")
    argument_room = 8000  # its regular expressions have a size limit, and fail with exit 0

    def call(self, tests: Sequence[str], report: str) -> Call:
        names = "|".join(re.sub(r"([^\w])", r"\\\1", test) for test in tests)
        verbosity = "--verbose" if self.settings.metric else "--output-on-failure"
        return self.with_arguments("-R", f"^({names})$", "--output-junit", report, verbosity)

    def follow(self, line: str, seen: Sightings) -> None:
        if start := _START_LINE.match(line):
            seen.start(start[1])
        elif result := RESULT_LINE.match(line):
            seen.end(result[1], failure_kind(result[2]) or "")

    def results(self, ending: Ending) -> list[Observation]:
        cases = read_cases(ending.report)
        if cases is None:
            return []
        named = {case.name: case for case in cases if case.name in ending.seen.tests}
        kinds, match = ending.seen.ended, self.settings.match
        return [
            *(
                case.observed(test, kinds.get(test) or "failed", match)
                for test, case in named.items()
            ),
            *(
                Observation(t, Outcome.ABSENT, detail="no such test")
                for t in ending.tests
                if t not in named
            ),
        ]

    def list_call(self, selectors: Sequence[str], workdir: Path, report: str) -> Call:
        return self.with_arguments("-N")

    def listed(self, log: Path, report: Path) -> list[str]:
        line = re.compile(r"^ *Test +#\d+: (.*?)(?: \(Disabled\))?$", re.M)
        return [name for chunk in text.chunks(log) for name in line.findall(chunk)]


def failure_kind(status: str) -> str | None:
    return next((kind for word, kind in _FAILURES.items() if word in status.lower()), None)
