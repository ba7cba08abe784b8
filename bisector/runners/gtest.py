"""The runner for GoogleTest.

A test program exits with 0 even if it ran nothing, so results come only from its report.
"""

import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from pathlib import Path

from bisector import text
from bisector.model import Observation, Outcome
from bisector.runners.base import (
    FinishedListing,
    FinishedProcess,
    NamedTest,
    Runner,
    RunnerCall,
    Transcript,
    absent,
)
from bisector.runners.reports import Case, read_cases
from bisector.runners.unittest.logs import unittest_line_flags

# The start or end of a test. Names are matched loosely, because projects patch GoogleTest to allow
# any, such as smoke/Conv.Run/IS=(1.3.30)_prec=f32.
#     [ RUN      ] Conv.Matches
#     [  FAILED  ] Sizes/Conv.Matches/0, where GetParam() = 4 (12 ms)
_STATUS_LINE = re.compile(
    r"\[ +(RUN|OK|FAILED|SKIPPED) +\] ([^\s,.]+\.\S.*?)(?:, where .*| \(\d+ ms\).*)?\s*$"
)
# A line of --gtest_list_tests: a suite, as in "Sizes/Conv.", or an indented test of that suite, as
# in "  Matches/0  # GetParam() = 4".
_LISTED_LINE = re.compile(r"^(  )?(\S.*?)(?:  # .*)?$", re.M)
# These characters have a meaning in a filter and cannot be escaped, so ? stands in for them.
_FILTER_SYNTAX = re.compile(r"[-:*]")


class GoogleTest(Runner):
    """Runs GoogleTest tests. An ID is Suite.Name, where either part may have a /parameter."""

    markers = (" ] ",)
    log_sign = r"\[={10}\] |\[ +(?:RUN|OK|PASSED|FAILED|SKIPPED) +\] "
    log_words = "=====]", "[ RUN", " OK ]", "PASS", "FAIL", "SKIPPED"
    max_id_characters = 100_000  # the filter is one argument, which Linux limits to 128 KiB

    def call(self, tests: Sequence[str], workdir: Path, report: str) -> RunnerCall:
        options = *self.selection(tests), f"--gtest_output=xml:{report}", "--gtest_color=no"
        # GTEST_BRIEF is a variable because versions before 1.11 run nothing if given the flag.
        return self.with_arguments(*options, GTEST_BRIEF="0")

    def selection(self, tests: Sequence[str]) -> list[str]:
        return [f"--gtest_filter={':'.join(_FILTER_SYNTAX.sub('?', test) for test in tests)}"]

    def follow(self, line: str, seen: Transcript) -> None:
        if status := _STATUS_LINE.search(line):
            if status[1] == "RUN":
                seen.start(status[2])
            else:
                seen.end(status[2], "assertion" if status[1] == "FAILED" else "")

    def results(self, process: FinishedProcess) -> list[Observation]:
        cases = read_cases(process.report)
        if cases is None:
            return []
        named = {f"{case.classname}.{case.name}": case for case in cases}
        # If the global set-up fails, the report has a nameless case for it, and the tests look as
        # if they had passed.
        output = text.tail(process.log)
        if not process.seen.ended and "Global test environment" in output and process.exit.status:
            return []
        ran = [test for test in named if test in process.seen.tests]
        results = [self._observed(test, named[test], process.seen, output) for test in ran]
        return results + absent(test for test in process.tests if test not in named)

    def _observed(self, test: str, case: Case, seen: Transcript, output: str) -> Observation:
        if case.outcome is Outcome.SKIPPED and f"] {case.classname}: SetUpTestSuite" in output:
            case = replace(case, outcome=Outcome.FAIL, message="SetUpTestSuite failed")
        if case.outcome is Outcome.PASS and seen.ended.get(test):
            # With --gtest_repeat, the report holds the last iteration only.
            case = replace(case, outcome=Outcome.FAIL, message="failed in an earlier iteration")
        threw = re.search(r"(C\+\+|SEH) exception .* thrown in", case.message, re.S)
        return case.observed(test, "exception" if threw else "assertion", self.settings.match)

    def unit(self, test: str) -> str:
        return test.partition(".")[0]

    def list_call(self, selectors: Sequence[str], workdir: Path, report: str) -> RunnerCall:
        return self.with_arguments("--gtest_list_tests")

    def listed(self, listing: FinishedListing) -> list[str]:
        tests, suite = [], ""
        for chunk in text.chunks(listing.log):
            for indent, name in _LISTED_LINE.findall(chunk):
                if not indent:
                    suite = name if re.fullmatch(r"[^\s.]+\.", name) else ""
                elif suite:
                    tests.append(suite + name)
        return tests

    def groups(self, test: str) -> Iterable[str]:
        suite, _, name = test.partition(".")
        function = name.partition("/")[0]
        return suite, f"{suite}.{function}", f"{_fixture(suite)}.{function}"

    def short_names(self, test: str) -> Mapping[str, str]:
        suite, _, name = test.partition(".")
        function = name.partition("/")[0]
        return dict.fromkeys((name, function), f"{_fixture(suite)}.{function}")

    @staticmethod
    def read_log(lines: Sequence[str]) -> Iterator[NamedTest]:
        running: dict[str, NamedTest] = {}  # a test that never ends has crashed or hung
        flagged = zip(lines, unittest_line_flags(lines), strict=True)
        for number, (line, is_unittest) in enumerate(flagged, 1):
            if is_unittest or not (match := _STATUS_LINE.search(line)):
                continue
            status = match[1]
            entry = NamedTest(match[2], number)
            was_running = running.pop(entry.test, None)
            if status == "FAILED" or (status == "RUN" and was_running):
                yield entry
            if status == "RUN":
                running[entry.test] = entry
        yield from running.values()

    @staticmethod
    def read_order(lines: Sequence[str]) -> Iterator[list[str]]:
        for process in "\n".join(lines).split("[==========] Running "):
            statuses = map(_STATUS_LINE.search, process.splitlines())
            yield [status[2] for status in statuses if status and status[1] == "RUN"]

    @staticmethod
    def read_list_entry(entry: str) -> list[str] | None:
        # A name or pattern, such as Conv.*. Any text may follow Suite.Name/ as its parameter.
        return [entry] if re.fullmatch(r"[\w/.*?]+|[\w/*?]+\.[\w*?]+/\S+", entry) else None


def _fixture(suite: str) -> str:
    """Returns the fixture that a suite instantiates: Fixture for Prefix/Fixture or Fixture/0."""
    return re.sub(r"/\d+$", "", suite).rpartition("/")[2]


RUNNER = GoogleTest
