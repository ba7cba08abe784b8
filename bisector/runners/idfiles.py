"""Finds test IDs in what users have: CI logs, JUnit reports, skip lists and waives."""

import re
import tempfile
from collections import Counter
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
from bisector.runners.prefixes import own_start, without_prefixes
from bisector.runners.reports import parse_cases

_MAX_BYTES = 256 << 20
_LONG = 1 << 20
_MAX_LINE = 4096
_READ = [*(name for name, runner in RUNNERS.items() if runner.log_sign), *other_logs.NAMES]
_LOOKED_FOR = (
    f"Looked for failures in the logs of {', '.join(_READ)} and in JUnit XML, and for a list with "
    "one ID a line."
)

_XML = re.compile(r"\s*<[?!a-zA-Z]")
_WAIVE = re.compile(r"(?:full:([^/\s]+)/)?(.*?)(?:[ \t,]+(?:SKIP|XFAIL|TIMEOUT|ISOLATION)\b.*)?$")
# As Mesa's *-fails.txt and deqp-runner's results have it. Such a name may hold anything.
_WITH_STATUS = re.compile(
    r"(\S.*?) *[,;\t] *(Fail|Crash|Timeout|Flake|KnownFlake|Missing|Warn|Skip|Pass|"
    r"(?:Une|E)xpected(?:Fail|Pass|Improvement\(\w+\)))(?:,[^,]*)?",
    re.IGNORECASE,
)
# Whatever tool wrote it, a log says how tests ended or counts them, and a list does not.
_VERDICT = re.compile(
    r"(?:^|\s)[\[(]?(?:OK|X?PASS(?:ED)?|X?FAIL(?:ED|URE)?|ERROR|SKIPPED)[\]):!]*(?:\s|$)"
    r"|^(?:not )?ok(?:\s|$)|^\d+\.\.\d+$|\b\d+ (?i:passed|failed|passing|failing|failures?)\b"
    r"|^\S+:? +(?i:ok|passed|failed)$"
)


@dataclass(frozen=True)
class IdFile:
    name: str
    data: bytes
    entries: list[NamedTest]
    is_list: bool = False  # a skip list, as opposed to a log or a report
    writer: str | None = None  # the runner that wrote it, if that shows
    orders: Sequence[Sequence[str]] = ()  # the tests that each process in a log ran
    without_ids: Sequence[str] = ()  # the failures in it that cannot be run by a name


def read_contents(name: str, file: BinaryIO) -> bytes:
    """For `read_ids`. Of a long log, only the parts that can tell anything."""
    with tempfile.SpooledTemporaryFile(_LONG) as copy:  # a pipe cannot be read twice
        while chunk := file.read(_LONG):
            copy.write(chunk)
            if copy.tell() > _MAX_BYTES:
                raise UsageError(
                    f"{name}: a file of test IDs may have at most {_MAX_BYTES >> 20} MiB"
                )
        is_long = copy.tell() > _LONG
        copy.seek(0)
        if is_long and _is_log(content := long_logs.abridged(cast(BinaryIO, copy))):
            return content.encode()
        copy.seek(0)
        return copy.read()


def read_ids(name: str, data: bytes, runner: str | None, *, may_be_empty: bool = False) -> IdFile:
    """With no `runner`, a log or a report is read for the one that wrote it."""
    content, found = text.decode(data), IdFile(name, data, [])
    if _XML.match(content):
        found = _from_report(found, content.lstrip(), runner)
        lack = "no test failed in this JUnit report"
    elif log := without_prefixes(lines := list(_plain_lines(content))):
        found = _from_log(found, list(map(text.plain, log)), runner)
        lack = "this looks like a log, but no line that bisector can read names a failed test"
    else:
        found = replace(found, entries=_from_list(name, lines, runner or "command"), is_list=True)
        lack = "it has only comments and empty lines"
    if not found.entries and not (may_be_empty and found.is_list):
        raise UsageError(f"{name}: no test IDs found: {lack}.\n{_LOOKED_FOR}")
    return found


def _is_log(content: str) -> bool:
    return not _XML.match(content) and any(map(own_start, _plain_lines(content)))


def _plain_lines(content: str) -> Iterator[str]:
    for line in re.split(r"\r*\n|\r", content):
        yield (
            text.strip_colour(line[:_MAX_LINE]).replace("\ufeff", "").replace("\xa0", " ").rstrip()
        )


def _from_report(file: IdFile, xml: str, runner: str | None) -> IdFile:
    try:
        cases = parse_cases(xml)
    except ParseError as error:
        raise UsageError(f"{file.name}: not well-formed JUnit XML: {error}") from error
    signed = (
        name for name, each in RUNNERS.items() if each.report_sign and each.report_sign in xml
    )
    writer, reader = next(signed, None), runner or "command"
    if not RUNNERS[reader].takes_batches:  # a plain command takes IDs as their writer spells them
        reader = writer or reader
    failed = (case for case in cases if case.outcome is Outcome.FAIL or case.retries)
    entries = list(map(RUNNERS[reader].read_case, failed))
    is_own = runner in (reader, None)
    return replace(file, entries=entries if is_own else _unsigned(entries), writer=writer)


def _from_log(file: IdFile, lines: list[str], runner: str | None) -> IdFile:
    """The runner's own lines, or else those of the outermost runners that wrote any."""
    found = {name: own for name, each in RUNNERS.items() if (own := list(each.read_log(lines)))}
    if not found:
        return replace(file, entries=list(other_logs.read_log(lines)))
    top = max(RUNNERS[name].level for name in found)
    outer = {name: entries for name, entries in found.items() if RUNNERS[name].level == top}
    writer = Counter({name: len(entries) for name, entries in outer.items()}).most_common()[0][0]
    others = sorted(chain(*outer.values()), key=lambda entry: entry.line)
    entries = found.get(runner or writer) or _unsigned(others)
    reader = RUNNERS[runner if runner in found else writer]
    orders, others_failed = list(reader.read_order(lines)), reader.read_failures_without_ids(lines)
    return replace(
        file, entries=entries, writer=writer, orders=orders, without_ids=list(others_failed)
    )


def _unsigned(entries: list[NamedTest]) -> list[NamedTest]:
    """Another runner has other names for the kinds of failure."""
    return [entry._replace(signature=None) for entry in entries]


def _from_list(name: str, lines: list[str], runner: str) -> list[NamedTest]:
    entries = []
    for number, line in enumerate(map(str.strip, lines), 1):
        if not line or line.startswith("#"):
            continue
        scope, test = _without_remarks(line)
        if with_status := _WITH_STATUS.fullmatch(test):
            tests: list[str] | None = [with_status[1]]
        elif not test or _VERDICT.search(re.sub(r"(?<=\w)\[.*\]| -[km] .*", "", test)):
            tests = None
        else:
            tests = RUNNERS[runner].read_list_entry(test)
        if tests is None or test != text.plain(test) or "\ufffd" in test:
            raise UsageError(
                f"{name}:{number}: not a test ID: {text.one_line(line)[:120]}\n"
                f"{_LOOKED_FOR} As a list for the {runner} runner, it does not fit from there."
            )
        entries += [NamedTest(each, number, scope=scope) for each in tests]
    return entries


def _without_remarks(line: str) -> tuple[str | None, str]:
    """A waive's hardware, and its ID. Inside the brackets of an ID, # and SKIP are text."""
    parameters = re.match(r"[^\s\[]*\[.*?\](?=\s+(#|SKIP|XFAIL|TIMEOUT|ISOLATION)|$)", line)
    hidden = line[line.index("[") : parameters.end()] if parameters else ""
    bare = re.sub(r"\s+#.*", "", line.replace(hidden, "\0", 1) if hidden else line)
    scope, test = _WAIVE.match(bare).groups()  # type: ignore[union-attr]
    return scope, test.replace("\0", hidden) if hidden else test
