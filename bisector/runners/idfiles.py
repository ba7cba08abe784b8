"""Finds test IDs in what users have: CI logs, JUnit reports, skip lists and waives."""

import re
from collections.abc import Iterator
from dataclasses import dataclass, field
from xml.etree.ElementTree import ParseError

from bisector import text
from bisector.errors import UsageError
from bisector.model import Outcome
from bisector.runners import ctest, gtest, junit, pytest
from bisector.runners.reports import Case, parse_cases

MAX_BYTES = 256 << 20
_MAX_LINE = 4096

_CI_PREFIX = re.compile(
    r"^(?:[^\t]*\t[^\t]*\t)?\ufeff?\[?\d{4}-\d\d-\d\dT[\d:.]+Z\]? ?(?:##\[error\])?"
)
_LOG_SIGN = re.compile(
    r"^=+ .* =+$|^\[=+\] |^Test project |^##\[group\]|^\d+ (passed|failed)\b.* in [\d.]+s"
    r"|^\[ +(RUN|OK|PASSED) +\]|::\S.* (PASSED|SKIPPED)\b|^\[gw\d+\]"
    r"|^(g?make(\[\d+\])?|ninja): |: (fatal )?(error|warning): |^Traceback \(most"
)
_PYTEST_SUMMARY = re.compile(
    r"(?:\[gw\d+\] (?:\[[^]]*\] )?)?(?:FAILED|ERROR) (\S+\.py(?:::.*| - .*)?)$"
)
_PYTEST_VERBOSE = re.compile(r"(\S+\.py::.*?)(?: <- \S+)? (?:FAILED|ERROR)(?: +\[[ \d/%]+\])?$")
_PYTEST_CRASH = re.compile(r"(\S+\.py::.*?) Fatal Python error: ")
_CTEST_SUMMARY = re.compile(r"\d+ - (.+) \((?!Skipped|Disabled)([\w ]+)\)(?: {2,}.*)?$")
_WAIVE = re.compile(r"(?:full:([^/\s]+)/)?(.*?)(?:[ \t,]+(?:SKIP|XFAIL|TIMEOUT|ISOLATION)\b.*)?$")
_PYTEST_ID = re.compile(r"[^\s\[]+(\[.*\](@regexp)?)?( -[km] .+)?")


@dataclass(frozen=True)
class Entry:
    test: str
    line: int
    signature: str | None = None
    scope: str | None = None  # the hardware that a waive is limited to


@dataclass
class IdFile:
    name: str
    data: bytes
    entries: list[Entry] = field(default_factory=list)
    unusable: list[str] = field(default_factory=list)
    is_list: bool = False  # a skip list, as opposed to a log or a report


def read_ids(name: str, data: bytes, runner: str, *, may_be_empty: bool = False) -> IdFile:
    if len(data) > MAX_BYTES:
        raise UsageError(f"{name}: a file of test IDs may have at most {MAX_BYTES >> 20} MiB")
    content = text.decode(data)
    found = IdFile(name, data)
    if content.lstrip().startswith("<"):
        found.entries = list(_from_report(name, content.lstrip(), runner))
    else:
        raw = re.split(r"\r\n|\r|\n", content)
        lines = [_CI_PREFIX.sub("", text.strip_colour(line[:_MAX_LINE])).strip() for line in raw]
        found.entries = _from_log(lines, runner)
        if not found.entries and not any(map(_LOG_SIGN.search, lines)):
            found.is_list = True
            _read_list(lines, runner, found)
    if not found.entries and not (may_be_empty and found.is_list and not found.unusable):
        raise UsageError(
            "\n".join([*found.unusable[:10], ""])
            + f"{name}: no test IDs found. Looked for pytest's "
            "FAILED and ERROR lines, GoogleTest's [  FAILED  ] lines, CTest's failed tests, "
            "failures in JUnit XML, and a list with one ID a line."
        )
    return found


def _from_report(name: str, xml: str, runner: str) -> Iterator[Entry]:
    try:
        cases = parse_cases(xml)
    except ParseError as error:
        raise UsageError(f"{name}: not well-formed JUnit XML: {error}") from error
    from_pytest = runner == "pytest" or (runner == "command" and 'name="pytest' in xml)
    for case in cases:
        if case.outcome is Outcome.FAIL:
            if from_pytest:
                yield Entry(_pytest_id(case), 0, pytest.failure_kind(case.message))
            else:
                yield Entry(junit.full_name(case), 0)


def _pytest_id(case: Case) -> str:
    """Where the report names no file, classes are told from modules by their capital letter."""
    if not case.classname:
        return case.name.replace(".", "/") + ".py"
    parts = case.classname.split(".")
    module = case.file.removesuffix(".py").split("/")
    if parts[: len(module)] != module:
        module = list(parts)
        while len(module) > 1 and module[-1][:1].isupper():
            module.pop()
    return "::".join(["/".join(module) + ".py", *parts[len(module) :], case.name])


def _from_log(lines: list[str], runner: str) -> list[Entry]:
    entries, by_ctest = [], []
    running: Entry | None = None  # a GoogleTest that never ends has crashed or hung
    for number, line in enumerate(lines, 1):
        if match := _PYTEST_SUMMARY.match(line):
            test, message = _split_summary(match[1])
            cut_short = message.endswith("...") and not re.search("[: ]", message)
            entries.append(Entry(test, number, None if cut_short else pytest.failure_kind(message)))
        elif match := _PYTEST_VERBOSE.match(line) or _PYTEST_CRASH.match(line):
            entries.append(Entry(match[1], number))
        elif match := gtest.STATUS_LINE.search(line):
            if match[1] == "RUN" and running:
                entries.append(running)
            running = Entry(match[2], number) if match[1] == "RUN" else None
            if match[1] == "FAILED":
                entries.append(Entry(match[2], number))
        elif match := ctest.RESULT_LINE.match(line):
            if kind := ctest.failure_kind(match[2]):
                by_ctest.append(Entry(match[1], number, kind))
        elif match := _CTEST_SUMMARY.match(line):
            by_ctest.append(Entry(match[1], number, ctest.failure_kind(match[2])))
    if running:
        entries.append(running)
    # CTest's log holds the output of the programs that it ran, with their own names for tests.
    preferred = entries if runner in ("pytest", "gtest") else by_ctest
    return preferred or entries or by_ctest


def _split_summary(summary: str) -> tuple[str, str]:
    """An ID and its message. The dash between them can also occur inside either."""
    head, _, message = summary.partition(" - ")
    if "[" not in head:
        return head, message
    ends = [match.start() + 1 for match in re.finditer(r"\](?= - |$)", summary)]
    balanced = (end for end in ends if summary.count("[", 0, end) <= summary.count("]", 0, end))
    end = next(balanced, ends[0] if ends else len(summary))
    return summary[:end], summary[end + 3 :]


def _read_list(lines: list[str], runner: str, found: IdFile) -> None:
    for number, line in enumerate(lines, 1):
        if not line or line.startswith("#"):
            continue
        # Inside the brackets of an ID, "#" and "SKIP" are text.
        parameters = re.match(r"[^\s\[]*\[.*?\](?=\s+(#|SKIP|XFAIL|TIMEOUT|ISOLATION)|$)", line)
        hidden = line[line.index("[") : parameters.end()] if parameters else ""
        bare = re.sub(r"\s+#.*", "", line.replace(hidden, "\0", 1) if hidden else line)
        scope, test = _WAIVE.match(bare).groups()  # type: ignore[union-attr]
        test = test.replace("\0", hidden)
        if tests := _usable_ids(test, runner):
            found.entries += [Entry(each, number, scope=scope) for each in tests]
        else:
            found.unusable.append(
                f"{found.name}:{number}: not a test ID: {text.one_line(line)[:120]}"
            )


def _usable_ids(entry: str, runner: str) -> list[str]:
    if not entry or entry != text.plain(entry) or "\ufffd" in entry:
        return []
    if runner == "gtest":
        return [entry] if re.fullmatch(r"[\w/.*?]+", entry) else []
    if runner != "pytest" or _PYTEST_ID.fullmatch(entry):
        return [entry]
    paths, option = re.match(r"(.*?)( -[km] .+)?$", entry).groups("")  # type: ignore[union-attr]
    several = paths.split()
    return (
        [path + option for path in several] if all(re.search(r"/|\.py", p) for p in several) else []
    )
