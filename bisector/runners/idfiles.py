"""Finds test IDs in what users have: CI logs, JUnit reports, skip lists and waives."""

import re
from dataclasses import dataclass, field
from itertools import chain
from xml.etree.ElementTree import ParseError

from bisector import text
from bisector.errors import UsageError
from bisector.model import Outcome
from bisector.runners import RUNNERS
from bisector.runners.base import Entry, Runner
from bisector.runners.reports import parse_cases

MAX_BYTES = 256 << 20
_MAX_LINE = 4096

_CI_PREFIX = re.compile(
    r"^(?:[^\t]*\t[^\t]*\t)?\ufeff?\[?\d{4}-\d\d-\d\dT[\d:.]+Z\]? ?(?:##\[error\])?"
)
_LOG_SIGN = re.compile(
    "|".join(runner.log_sign for runner in RUNNERS.values() if runner.log_sign)
    + r"|^##\[group\]|^(g?make(\[\d+\])?|ninja): |: (fatal )?(error|warning): |^Traceback \(most"
)
_WAIVE = re.compile(r"(?:full:([^/\s]+)/)?(.*?)(?:[ \t,]+(?:SKIP|XFAIL|TIMEOUT|ISOLATION)\b.*)?$")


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
        found.entries = _from_report(name, content.lstrip(), RUNNERS[runner])
    else:
        raw = re.split(r"\r\n|\r|\n", content)
        lines = [_CI_PREFIX.sub("", text.strip_colour(line[:_MAX_LINE])).strip() for line in raw]
        found.entries = _from_log(lines, RUNNERS[runner])
        if not found.entries and not any(map(_LOG_SIGN.search, lines)):
            found.is_list = True
            _read_list(lines, RUNNERS[runner], found)
    if not found.entries and not (may_be_empty and found.is_list and not found.unusable):
        raise UsageError(
            "\n".join([*found.unusable[:10], ""])
            + f"{name}: no test IDs found. Looked for pytest's "
            "FAILED and ERROR lines, GoogleTest's [  FAILED  ] lines, CTest's failed tests, "
            "failures in JUnit XML, and a list with one ID a line."
        )
    return found


def _from_report(name: str, xml: str, runner: type[Runner]) -> list[Entry]:
    try:
        cases = parse_cases(xml)
    except ParseError as error:
        raise UsageError(f"{name}: not well-formed JUnit XML: {error}") from error
    writer = runner
    if not runner.shares_process:  # a plain command takes IDs as the report's writer spells them
        signed = (each for each in RUNNERS.values() if each.report_sign and each.report_sign in xml)
        writer = next(signed, runner)
    entries = (writer.read_case(case) for case in cases if case.outcome is Outcome.FAIL)
    return [entry if writer is runner else entry._replace(signature=None) for entry in entries]


def _from_log(lines: list[str], runner: type[Runner]) -> list[Entry]:
    """The runner's own lines, or else those of the outermost runner that wrote any."""
    found = {each: list(each.read_log(lines)) for each in RUNNERS.values()}
    outer = [entry for each in found if each.wraps_runners for entry in found[each]]
    others = outer or sorted(chain(*found.values()), key=lambda entry: entry.line)
    return found[runner] or [entry._replace(signature=None) for entry in others]


def _read_list(lines: list[str], runner: type[Runner], found: IdFile) -> None:
    for number, line in enumerate(lines, 1):
        if not line or line.startswith("#"):
            continue
        # Inside the brackets of an ID, "#" and "SKIP" are text.
        parameters = re.match(r"[^\s\[]*\[.*?\](?=\s+(#|SKIP|XFAIL|TIMEOUT|ISOLATION)|$)", line)
        hidden = line[line.index("[") : parameters.end()] if parameters else ""
        bare = re.sub(r"\s+#.*", "", line.replace(hidden, "\0", 1) if hidden else line)
        scope, test = _WAIVE.match(bare).groups()  # type: ignore[union-attr]
        test = test.replace("\0", hidden)
        is_text = test and test == text.plain(test) and "\ufffd" not in test
        if is_text and (tests := runner.read_list_entry(test)):
            found.entries += [Entry(each, number, scope=scope) for each in tests]
        else:
            found.unusable.append(
                f"{found.name}:{number}: not a test ID: {text.one_line(line)[:120]}"
            )
