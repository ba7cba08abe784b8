"""Finds test IDs in the files given to `--tests-from`: CI logs, JUnit reports and lists.

A file that starts like XML is a JUnit report. A file with a line that only a test runner writes is
a log. Anything else must be a list, with an ID on every line. Lists include skip lists and waives
files, whose lines add remarks to the ID.
"""

import re
import tempfile
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import chain
from typing import BinaryIO, cast
from xml.etree.ElementTree import ParseError

from bisector import text
from bisector.errors import UsageError
from bisector.model import Outcome
from bisector.runners import RUNNERS, long_logs, other_logs
from bisector.runners.base import NamedTest
from bisector.runners.prefixes import find_runner_text, without_prefixes
from bisector.runners.reports import parse_cases

_MAX_BYTES = 256 << 20
_LONG_FILE_BYTES = 1 << 20  # a longer log is abridged before it is read
_MAX_LINE_LENGTH = 4096
_KNOWN_LOGS = [*(name for name, runner in RUNNERS.items() if runner.log_sign), *other_logs.NAMES]
_LOOKED_FOR = (
    f"Looked for failures in the logs of {', '.join(_KNOWN_LOGS)} and in JUnit XML, "
    "and for a list with one ID a line."
)

_XML = re.compile(r"\s*<[?!a-zA-Z]")
# A line of a waives file. The groups are the hardware, if any, and the ID.
#     full:H100/tests/test_a.py::test_b SKIP (reason)
_WAIVE = re.compile(r"(?:full:([^/\s]+)/)?(.*?)(?:[ \t,]+(?:SKIP|XFAIL|TIMEOUT|ISOLATION)\b.*)?$")
# A line of Mesa's *-fails.txt or of deqp-runner's results. The name may contain anything.
#     dEQP-VK.api.smoke.triangle,Fail
_WITH_STATUS = re.compile(
    r"(\S.*?) *[,;\t] *(Fail|Crash|Timeout|Flake|KnownFlake|Missing|Warn|Skip|Pass|"
    r"(?:Une|E)xpected(?:Fail|Pass|Improvement\(\w+\)))(?:,[^,]*)?",
    re.IGNORECASE,
)
# A test's result, or a count of results. A log has such lines, whatever tool wrote it, and a list
# does not.
#     gemm ... FAILED
#     not ok 3 - gemm
#     12 passing
_VERDICT = re.compile(
    r"(?:^|\s)[\[(]?(?:OK|X?PASS(?:ED)?|X?FAIL(?:ED|URE)?|ERROR|SKIPPED)[\]):!]*(?:\s|$)"
    r"|^(?:not )?ok(?:\s|$)|^\d+\.\.\d+$|\b\d+ (?i:passed|failed|passing|failing|failures?)\b"
    r"|^\S+:? +(?i:ok|passed|failed)$"
)


@dataclass(frozen=True)
class IdFile:
    """A file that the user gave to `--tests-from`, and the tests that it names."""

    name: str
    data: bytes
    entries: list[NamedTest]
    is_list: bool = False  # a skip list, as opposed to a log or a report
    writer: str | None = None  # the runner that wrote it, if that can be told
    orders: Sequence[Sequence[str]] = ()  # the tests that each process in a log ran
    without_ids: Sequence[str] = ()  # the failures that have no ID to run them by


def read_contents(name: str, file: BinaryIO) -> bytes:
    """Reads a file for `read_ids`. Of a long log, keeps only the parts that may mention tests."""
    with tempfile.SpooledTemporaryFile(_LONG_FILE_BYTES) as copy:  # a pipe cannot be read twice
        while chunk := file.read(_LONG_FILE_BYTES):
            copy.write(chunk)
            if copy.tell() > _MAX_BYTES:
                raise UsageError(
                    f"{name} is too large: the limit for a file of IDs is {_MAX_BYTES >> 20} MiB"
                )
        is_long = copy.tell() > _LONG_FILE_BYTES
        copy.seek(0)
        if is_long and _is_log(content := long_logs.abridged(cast(BinaryIO, copy))):
            return content.encode()
        copy.seek(0)
        return copy.read()


def read_ids(name: str, data: bytes, runner: str | None, *, may_be_empty: bool = False) -> IdFile:
    """Finds the test IDs in a report, log or list, and raises UsageError if there are none.

    If `runner` is None, the IDs in a log or report are those of the runner that wrote it.
    `may_be_empty` allows a list with no entries.
    """
    content = text.decode(data)
    found = IdFile(name, data, [])
    if _XML.match(content):
        found = _from_report(found, content.lstrip(), runner)
        why_empty = "no test failed in this JUnit report"
    elif log := without_prefixes(lines := list(_plain_lines(content))):
        found = _from_log(found, list(map(text.plain, log)), runner)
        why_empty = "this looks like a log, but no line that bisector can read names a failed test"
    else:
        found = replace(found, entries=_from_list(name, lines, runner or "command"), is_list=True)
        why_empty = "it has only comments and empty lines"
    if not found.entries and not (may_be_empty and found.is_list):
        raise UsageError(f"{name}: no test IDs found: {why_empty}.\n{_LOOKED_FOR}")
    return found


def _is_log(content: str) -> bool:
    return not _XML.match(content) and any(map(find_runner_text, _plain_lines(content)))


def _plain_lines(content: str) -> Iterator[str]:
    """Yields the lines without colour codes, byte order marks or non-breaking spaces."""
    for line in re.split(r"\r*\n|\r", content):
        uncoloured = text.strip_colour(line[:_MAX_LINE_LENGTH])
        yield uncoloured.replace("\ufeff", "").replace("\xa0", " ").rstrip()


def _from_report(file: IdFile, xml: str, runner: str | None) -> IdFile:
    """Returns `file` with the tests that failed or were retried in a JUnit report."""
    try:
        cases = parse_cases(xml)
    except ParseError as error:
        raise UsageError(f"{file.name}: not well-formed JUnit XML: {error}") from error
    possible_writers = (
        name for name, each in RUNNERS.items() if each.report_sign and each.report_sign in xml
    )
    writer = next(possible_writers, None)
    reader = runner or "command"
    if not RUNNERS[reader].takes_batches:  # a plain command takes IDs as their writer spells them
        reader = writer or reader
    failed = (case for case in cases if case.outcome is Outcome.FAIL or case.retries)
    entries = list(map(RUNNERS[reader].read_case, failed))
    if runner not in (reader, None):
        entries = _without_signatures(entries)
    return replace(file, entries=entries, writer=writer)


def _from_log(file: IdFile, lines: list[str], runner: str | None) -> IdFile:
    """Returns `file` with the tests that failed in a log.

    One runner's log may contain another's, as CTest's contains GoogleTest's. The failures that
    `runner` reports are used if there are any, and otherwise those of the outermost runners.
    """
    failures = {}
    for name, runner_class in RUNNERS.items():
        if named := list(runner_class.read_log(lines)):
            failures[name] = named
    if not failures:
        return replace(file, entries=list(other_logs.read_log(lines)))
    top_level = max(RUNNERS[name].nesting_level for name in failures)
    outermost = [name for name in failures if RUNNERS[name].nesting_level == top_level]
    writer = max(outermost, key=lambda name: len(failures[name]))
    entries = failures.get(runner or writer)
    if not entries:
        outer_failures = chain.from_iterable(failures[name] for name in outermost)
        entries = _without_signatures(sorted(outer_failures, key=lambda entry: entry.line))
    reader = RUNNERS[runner if runner in failures else writer]
    return replace(
        file,
        entries=entries,
        writer=writer,
        orders=list(reader.read_order(lines)),
        without_ids=list(reader.read_failures_without_ids(lines)),
    )


def _without_signatures(entries: list[NamedTest]) -> list[NamedTest]:
    """Drops the signatures, for a runner that names failures differently from the writer."""
    return [entry._replace(signature=None) for entry in entries]


def _from_list(name: str, lines: list[str], runner: str) -> list[NamedTest]:
    """Returns the entries of a list, and raises UsageError at the first line that is not one."""
    entries = []
    for number, line in enumerate(map(str.strip, lines), 1):
        if not line or line.startswith("#"):
            continue
        scope, test = _parse_waive(line)
        tests = _selectors_in(test, runner)
        is_garbled = test != text.plain(test) or "\ufffd" in test
        if tests is None or is_garbled:
            raise UsageError(
                f"{name}:{number}: not a test ID: {text.one_line(line)[:120]}\n"
                f"{_LOOKED_FOR} This file is not a list for the {runner} runner, because of "
                "the line above. Remove that line, or give the IDs on the command line."
            )
        entries += [NamedTest(each, number, scope=scope) for each in tests]
    return entries


def _selectors_in(entry: str, runner: str) -> list[str] | None:
    """Returns the selectors in one entry of a list, or None if it is not a valid entry."""
    if with_status := _WITH_STATUS.fullmatch(entry):
        return [with_status[1]]
    # A word such as FAIL is harmless in a test's [parameters], or after pytest's -k or -m.
    name = re.sub(r"(?<=\w)\[.*\]| -[km] .*", "", entry)
    if not entry or _VERDICT.search(name):
        return None
    return RUNNERS[runner].read_list_entry(entry)


def _parse_waive(line: str) -> tuple[str | None, str]:
    """Returns the hardware that a list's line is limited to, and its ID without any remarks."""
    # Inside an ID's brackets, # and SKIP are ordinary text, so a NUL stands in for that part.
    bracketed = re.match(r"[^\s\[]*\[.*?\](?=\s+(#|SKIP|XFAIL|TIMEOUT|ISOLATION)|$)", line)
    parameters = line[line.index("[") : bracketed.end()] if bracketed else ""
    if parameters:
        line = line.replace(parameters, "\0", 1)
    uncommented = re.sub(r"\s+#.*", "", line)
    scope, test = _WAIVE.match(uncommented).groups()  # type: ignore[union-attr]
    if parameters:
        test = test.replace("\0", parameters)
    return scope, test
