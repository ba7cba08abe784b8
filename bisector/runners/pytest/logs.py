"""Reads pytest's console output: which tests failed, which passed, and in what order they ran.

A failed test shows in one of these ways:

    FAILED tests/test_a.py::test_b - ValueError: x      a line of the short summary
    [gw0] [ 50%] FAILED tests/test_a.py::test_b         the same form, from an xdist worker
    tests/test_a.py::test_b FAILED [ 50%]               a progress line, with -v
    tests/test_a.py::test_b                             no result follows: it crashed or hung
    File "tests/test_a.py", line 7 in test_b            a frame below "Fatal Python error"
"""

import re
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence

from bisector.runners.base import NamedTest
from bisector.runners.pytest.ids import without_group
from bisector.runners.python_ids import failure_kind

_PATH = r"[\w./\\~+@-]+\.py"
_FAILED = r"(?:SUB)?(?:FAILED|FAIL|ERROR)"
_RESULT = rf"(?:{_FAILED}|(?:SUB)?(?:PASSED|SKIPPED)|XFAIL|XPASS|RERUN|RETRY)"
# What plugins and projects put between a result and its ID: a time, a subtest, a word or two.
#     FAILED [0.0123s] tests/test_a.py::test_b
_DECORATION = r"(?: ?\[.*?\]| ?\(.*?\)| [A-Z]+){0,3}:?"
# The prefix of an xdist worker's line, such as "[gw0] [ 50%] ".
_WORKER = r"\[gw\d+\] (?:\[[^]]*\] )?"
# A line that comes before the progress lines:
#     ===== test session starts =====
#     collected 12 items
_SESSION = r"=+ test session starts|(?:collecting \.\.\. )?collected \d+ items?|\d+ workers? \["
# A heading that comes after the progress lines:
#     ===== short test summary info =====
_SECTION = r"=+ (?:FAILURES|ERRORS|(?:short test|warnings) summary|slowest |.* in [\d.]+s)"
_LIVE_LOG = r"-+ live log (?:setup|call|teardown) -+"
# A test's ID, with any parameters and xdist group:
#     tests/test_a.py::test_b[int8]@gpu
_NODE_ID = rf"{_PATH}::[^\s\[]+(?:\[.*?\](?:@\S+)?(?= |$))?"

# SIGN and WORDS are the runner's `log_sign` and `log_words`.
SIGN = (
    rf"{_SESSION}|{_SECTION}|{_WORKER}|\d+ (?:passed|failed)\b.* in [\d.]+s"
    rf"|{_FAILED}{_DECORATION} {_PATH}(?:::| - |$)|{_LIVE_LOG}|^[.sFEx]*Fatal Python error: "
    rf"|{_NODE_ID}(?: <- \S+)? (?:{_RESULT}\b|Fatal Python error)"
)
WORDS = (
    *(".py::", "[gw", "PASS", "FAIL", "ERROR", "SKIPPED", "RERUN", "RETRY"),
    *("=== ", "collected ", " worker", "scheduling tests", " passed", " failed"),
    *("Fatal Python", "Timeout", " in test", " live log "),
)

# A result followed by an ID, and perhaps by a message:
#     FAILED tests/test_a.py::test_b - ValueError: x
_SUMMARY = re.compile(rf"(?:{_WORKER})?({_RESULT}){_DECORATION} ({_PATH}(?:::.*| - .*)?)$")
# An ID followed by anything, which is usually its result:
#     tests/test_a.py::test_b <- tests/base.py PASSED [ 50%]
_PROGRESS = re.compile(rf"({_NODE_ID})(?: <- \S+)?(?: (.*))?$")
# A result at the end of a line. With -s or live logs, a test's output comes between its ID and its
# result.
#     loading weights PASSED [ 50%]
_LATE_RESULT = re.compile(rf"({_RESULT})(?: \(.*\)| +\[[^]]*\]| +[\d.]+m?s)*$")
# The start of a stack dump from faulthandler or pytest-timeout:
#     Fatal Python error: Segmentation fault
#     +++++ Timeout +++++
#     Timeout (0:05:00)!
_CRASH_OR_TIMEOUT = re.compile(r"Fatal Python error: |\+{3} Timeout \+{3}|^Timeout \(\d")
# A test function's frame in such a dump:
#     File "/src/tests/test_a.py", line 7 in test_b
_TEST_FRAME = re.compile(r'File "([^"]*/?test[^"/]*\.py|[^"]*_test\.py)", line \d+,? in (test\w*)')


def read_log(lines: Sequence[str]) -> Iterator[NamedTest]:
    """Yields the tests that failed or never ended."""
    reader = _FailureReader(is_unittest=any("unittest/main.py" in line for line in lines))
    for number, line in enumerate(map(str.strip, lines), 1):
        yield from reader.read_line(line, number)
    yield from reader.running.values()


class _FailureReader:
    """Goes through a log line by line, keeping track of the tests that are running."""

    def __init__(self, *, is_unittest: bool) -> None:
        self.running: dict[str, NamedTest] = {}
        self._is_unittest = is_unittest  # its stack dumps look the same, but are not ours to read
        self._is_parallel = False
        self._in_stack_dump = False
        # Only among the progress lines does an ID at the start of a line mean that a test started.
        self._in_progress = False
        # The last ID seen outside them. If the log is an excerpt, later lines may show that this
        # test did start.
        self._maybe_started: NamedTest | None = None

    def read_line(self, line: str, number: int) -> Iterator[NamedTest]:
        """Yields the tests that this line shows to have failed."""
        if self._maybe_started and (re.match(_LIVE_LOG, line) or _CRASH_OR_TIMEOUT.search(line)):
            self.running = {self._maybe_started.test: self._maybe_started}
            self._maybe_started = None
            self._in_progress = True

        starts_session = bool(re.match(_SESSION, line))
        if starts_session or re.match(_SECTION, line):
            yield from self.running.values()  # these never ended
            self.running = {}
            self._in_progress = starts_session
            self._is_parallel = False
            self._maybe_started = None
        elif summary := _SUMMARY.match(line):
            yield from self._read_summary(summary, number)
        elif progress := _PROGRESS.match(line):
            yield from self._read_progress(progress, number)
        elif self.running and not self._is_parallel and (result := _LATE_RESULT.search(line)):
            _, entry = self.running.popitem()
            if re.match(_FAILED, result[1]):
                yield entry
        elif self._in_stack_dump and not self._is_unittest and (frame := _TEST_FRAME.search(line)):
            self._in_stack_dump = False
            yield NamedTest(f"{frame[1]}::{frame[2]}", number)

        if line.startswith(("[gw", "scheduling tests via ")):
            self._is_parallel = True
        # A stack dump is needed only without -v, when nothing else says which test died.
        if self.running or self._is_parallel:
            self._in_stack_dump = False
        elif _CRASH_OR_TIMEOUT.search(line):
            self._in_stack_dump = True

    def _read_summary(self, summary: re.Match[str], number: int) -> Iterator[NamedTest]:
        test, message = _split_summary(summary[2])
        test = without_group(test)
        self.running.pop(test, None)
        if re.match(_FAILED, summary[1]):
            # pytest cuts the line to the terminal's width, perhaps inside the exception's name.
            is_cut_short = message.endswith("...") and not re.search("[: ]", message)
            yield NamedTest(test, number, None if is_cut_short else failure_kind(message))

    def _read_progress(self, progress: re.Match[str], number: int) -> Iterator[NamedTest]:
        entry = NamedTest(without_group(progress[1]), number)
        rest = progress[2] or ""
        result = re.match(rf"({_RESULT})(?: +[\[(].*)?$", rest) or _LATE_RESULT.search(rest)
        if result or _CRASH_OR_TIMEOUT.search(rest):
            self._in_progress = True
        if not self._in_progress:
            self._maybe_started = entry
            return
        self._maybe_started = None
        if not self._is_parallel:
            self.running.clear()
        if not result:
            self.running[entry.test] = entry
        elif re.match(_FAILED, result[1]):
            yield entry


def read_order(lines: Sequence[str]) -> Iterator[list[str]]:
    """Yields the order of the tests in each session of a verbose log, or in each xdist worker."""
    by_worker: dict[str, dict[str, None]] = defaultdict(dict)
    in_progress = True
    # The added line flushes the last session.
    for line in map(str.strip, [*lines, "= test session starts"]):
        if re.match("=+ test session starts", line):
            if len(by_worker) > 1:
                by_worker.pop("", None)  # under xdist, these lines mix the tests of all workers
            yield from map(list, by_worker.values())
            by_worker = defaultdict(dict)
            in_progress = True
        elif re.match(_SECTION, line):
            in_progress = False
        elif line.startswith("[gw") and (summary := _SUMMARY.match(line)):
            by_worker[line.partition("]")[0]][without_group(summary[2])] = None
        elif in_progress and (progress := _PROGRESS.match(line)):
            by_worker[""][progress[1]] = None


def passed(lines: Iterable[str]) -> set[str]:
    """Returns the tests that passed according to a verbose log.

    The report cannot tell: it calls a test skipped if even one of its subtests was. A test that
    skipped some subtests and passed none does not count as passed.
    """
    results: dict[str, set[str]] = defaultdict(set)
    for line in (line.strip() for line in lines if "PASSED" in line or "SUBSKIPPED" in line):
        if line.startswith("[gw") and (summary := _SUMMARY.match(line)):
            results[without_group(summary[2])].add(summary[1])
        elif progress := _PROGRESS.match(line):
            result = re.match(_RESULT, progress[2] or "")
            if result:
                results[progress[1]].add(result[0])
    return {
        test
        for test, seen in results.items()
        if "PASSED" in seen and ("SUBPASSED" in seen or "SUBSKIPPED" not in seen)
    }


def _split_summary(summary: str) -> tuple[str, str]:
    """Splits "ID - message" in two. The ID's parameters and the message may contain " - " too."""
    head, _, message = summary.partition(" - ")
    if "[" not in head:
        return head, message
    ends = [match.start() + 1 for match in re.finditer(r"\](?= - |$)", summary)]
    balanced = (end for end in ends if summary.count("[", 0, end) <= summary.count("]", 0, end))
    end = next(balanced, ends[0] if ends else len(summary))
    return summary[:end], summary[end + 3 :]
