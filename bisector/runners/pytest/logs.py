"""Reads pytest's own words about failures: in a log that the user brings, and in a report."""

import re
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence

from bisector.runners.base import NamedTest
from bisector.runners.pytest.ids import without_group
from bisector.runners.python_ids import failure_kind

_PATH = r"[\w./\\~+@-]+\.py"
_BAD = r"(?:SUB)?(?:FAILED|FAIL|ERROR)"
_RESULT = rf"(?:{_BAD}|(?:SUB)?(?:PASSED|SKIPPED)|XFAIL|XPASS|RERUN|RETRY)"
# Plugins and projects put things between a result and its ID: a time, a subtest, a word or two.
_DECORATION = r"(?: ?\[.*?\]| ?\(.*?\)| [A-Z]+){0,3}:?"
_WORKER = r"\[gw\d+\] (?:\[[^]]*\] )?"
_SESSION = r"=+ test session starts|(?:collecting \.\.\. )?collected \d+ items?|\d+ workers? \["
_SECTION = r"=+ (?:FAILURES|ERRORS|(?:short test|warnings) summary|slowest |.* in [\d.]+s)"
_LIVE_LOG = r"-+ live log (?:setup|call|teardown) -+"
_NODE = rf"{_PATH}::[^\s\[]+(?:\[.*?\](?:@\S+)?(?= |$))?"

SIGN = (
    rf"{_SESSION}|{_SECTION}|{_WORKER}|\d+ (?:passed|failed)\b.* in [\d.]+s"
    rf"|{_BAD}{_DECORATION} {_PATH}(?:::| - |$)|{_LIVE_LOG}|^[.sFEx]*Fatal Python error: "
    rf"|{_NODE}(?: <- \S+)? (?:{_RESULT}\b|Fatal Python error)"
)
WORDS = (
    *(".py::", "[gw", "PASS", "FAIL", "ERROR", "SKIPPED", "RERUN", "RETRY"),
    *("=== ", "collected ", " worker", "scheduling tests", " passed", " failed"),
    *("Fatal Python", "Timeout", " in test", " live log "),
)

_SUMMARY = re.compile(rf"(?:{_WORKER})?({_RESULT}){_DECORATION} ({_PATH}(?:::.*| - .*)?)$")
_PROGRESS = re.compile(rf"({_NODE})(?: <- \S+)?(?: (.*))?$")
# With -s or live logs, a test's output comes between its ID and its result.
_LATE_RESULT = re.compile(rf"({_RESULT})(?: \(.*\)| +\[[^]]*\]| +[\d.]+m?s)*$")
_DEATH = re.compile(r"Fatal Python error: |\+{3} Timeout \+{3}|^Timeout \(\d")
_TEST_FRAME = re.compile(r'File "([^"]*/?test[^"/]*\.py|[^"]*_test\.py)", line \d+,? in (test\w*)')


def read_log(lines: Sequence[str]) -> Iterator[NamedTest]:
    running: dict[str, NamedTest] = {}
    # Outside the list of progress, a line that starts with an ID is something else.
    in_progress = side_by_side = dying = False
    named = None  # by such a line. In an excerpt of a log, what follows may show that it started.
    is_unittest = any("unittest/main.py" in line for line in lines)  # whose tests die alike
    for number, line in enumerate(map(str.strip, lines), 1):
        if named and (re.match(_LIVE_LOG, line) or _DEATH.search(line)):
            running, named, in_progress = {named.test: named}, None, True
        if (session := re.match(_SESSION, line)) or re.match(_SECTION, line):
            yield from running.values()
            running, in_progress, side_by_side = {}, bool(session), False
            named = None
        elif summary := _SUMMARY.match(line):
            test, message = _split_summary(summary[2])
            running.pop(test := without_group(test), None)
            if re.match(_BAD, summary[1]):
                cut_short = message.endswith("...") and not re.search("[: ]", message)
                yield NamedTest(test, number, None if cut_short else failure_kind(message))
        elif progress := _PROGRESS.match(line):
            test, rest = without_group(progress[1]), progress[2] or ""
            result = re.match(rf"({_RESULT})(?: +[\[(].*)?$", rest) or _LATE_RESULT.search(rest)
            in_progress |= bool(result or _DEATH.search(rest))
            named = None if in_progress else NamedTest(test, number)
            if in_progress and not side_by_side:
                running.clear()
            if in_progress and not result:
                running[test] = NamedTest(test, number)
            elif result and re.match(_BAD, result[1]):
                yield NamedTest(test, number)
        elif running and not side_by_side and (result := _LATE_RESULT.search(line)):
            _, entry = running.popitem()
            if re.match(_BAD, result[1]):
                yield entry
        elif dying and not is_unittest and (frame := _TEST_FRAME.search(line)):
            dying = False
            yield NamedTest(f"{frame[1]}::{frame[2]}", number)
        side_by_side |= line.startswith(("[gw", "scheduling tests via "))
        # Without -v, only the traceback says which test died.
        dying = (dying or bool(_DEATH.search(line))) and not running and not side_by_side
    yield from running.values()


def read_order(lines: Sequence[str]) -> Iterator[list[str]]:
    """From a verbose log. Under xdist, each worker has an order of its own."""
    by_worker: dict[str, dict[str, None]] = defaultdict(dict)
    in_progress = True
    for line in map(str.strip, [*lines, "= test session starts"]):
        if re.match("=+ test session starts", line):
            if len(by_worker) > 1:
                by_worker.pop("", None)
            yield from map(list, by_worker.values())
            by_worker, in_progress = defaultdict(dict), True
        elif re.match(_SECTION, line):
            in_progress = False
        elif line.startswith("[gw") and (summary := _SUMMARY.match(line)):
            by_worker[line.partition("]")[0]][without_group(summary[2])] = None
        elif in_progress and (progress := _PROGRESS.match(line)):
            by_worker[""][progress[1]] = None


def passed(lines: Iterable[str]) -> set[str]:
    """From a verbose log. A report calls a test skipped if just one of its subtests was."""
    results: dict[str, set[str]] = defaultdict(set)
    for line in (line.strip() for line in lines if "PASSED" in line or "SUBSKIPPED" in line):
        if line.startswith("[gw") and (summary := _SUMMARY.match(line)):
            results[without_group(summary[2])].add(summary[1])
        elif (progress := _PROGRESS.match(line)) and (
            result := re.match(_RESULT, progress[2] or "")
        ):
            results[progress[1]].add(result[0])
    return {
        test
        for test, seen in results.items()
        if "PASSED" in seen and ("SUBPASSED" in seen or "SUBSKIPPED" not in seen)
    }


def _split_summary(summary: str) -> tuple[str, str]:
    """An ID and its message. The dash between them can also occur inside either."""
    head, _, message = summary.partition(" - ")
    if "[" not in head:
        return head, message
    ends = [match.start() + 1 for match in re.finditer(r"\](?= - |$)", summary)]
    balanced = (end for end in ends if summary.count("[", 0, end) <= summary.count("]", 0, end))
    end = next(balanced, ends[0] if ends else len(summary))
    return summary[:end], summary[end + 3 :]
