"""Finds a list in pasted text, amid what a terminal, a CI log or a bug report puts around it.

A *row* is a line of that text, as opposed to a `Line`, which is an entry that a reader has parsed.
"""

import json
import re
import textwrap
from collections.abc import Sequence
from itertools import takewhile
from pathlib import Path
from typing import Any

from bisector import text

MAX_BYTES = 16 << 20  # the largest list that is read

# 12:00:00, or 2025-01-01T12:00:00.000Z
_TIME = r"(?:\d{4}-\d\d-\d\d[T ])?\d\d:\d\d:\d\d[\d.,]*(?:Z|[+-]\d\d:?\d\d)?"
# What logs put at the start of each row.
_PREFIXES = (
    # A time. `gh` puts the job and the step before it, and GitLab a stream such as 00O after it.
    rf"(?:[^\t]*\t){{0,2}}\ufeff?{_TIME}(?: \d\d[OE]\+?)?",
    r"\[(?!pip)[^][{\"]*\d[^][{\"]*\]",  # "[12:00:00]" or "[job 7]", but not "[pip3]" or JSON
    r"#\d+ \d+\.\d+",  # docker build: "#12 3.456"
    r"[\w.-]+ +\|(?= |$)",  # docker compose: "web-1  |"
    r">(?= |$)",  # a quotation in Markdown or an email: ">"
)
_PREFIX = re.compile(rf"(?:(?:{'|'.join(_PREFIXES)})(?:[ \t]|$))+")
# A row that may surround a list, but is never part of one.
_FRAME = re.compile(
    # A prompt: "(venv) me@box:~/app$ ", "$ " or "PS C:\> ".
    r"(\([\w .-]+\) )?(\[?[\w.-]+@[^\s=]+( \S+)?\]? ?[$#%]|[$%\u276f]|PS .*>)( |$)"
    # A fence or tag of Markdown, or a message from CI or pip: "##[group]", "[notice]", "WARNING: ".
    r"|\s*(```|</?(details|summary|pre)\b)|##\[|::\w+::|\[notice\]|(WARNING|DEPRECATION|warning): "
)
# A row that sets a variable: "A=1", "export A=1" or "declare -x A=1", but not the pin "a==1".
_SETS_VARIABLE = re.compile(r"(export |declare -x )?\w+=(?!=)")
# A row that starts JSON: it has only "[", "{" or "[{", or it begins with '{"' or '[{"'.
_JSON_START = r'(\[\s*)?(\{\s*)?$(?<=[\[{])|(\[\s*)?\{\s*"'
# A row of a table of packages, with a name and then a version: "Flask  3.0.0".
_TABLE_ROW = re.compile(r"\s*\w[\w.-]*\s+v?\d")


def read(path: Path) -> str:
    """Returns the text of a file or pipe, with no-break spaces turned into plain ones."""
    with path.open("rb") as file:
        data = file.read(MAX_BYTES + 1)
    if len(data) > MAX_BYTES:
        raise ValueError(f"a list may have at most {MAX_BYTES >> 20} MiB")
    return text.decode(data).replace("\xa0", " ")


def rows(content: str) -> list[str]:
    """Splits text into rows, and removes their colours and the prefixes that logs add."""
    return list(map(_without_decoration, re.split(r"\r\n?|\n", content)))


def _without_decoration(row: str) -> str:
    if not _SETS_VARIABLE.match(row):  # a variable's value may look like a colour code
        row = text.strip_colour(row)
    prefix = _PREFIX.match(row)
    return row[prefix.end() :] if prefix else row


def is_blank_or_comment(row: str) -> bool:
    return row.strip()[:1] in ("", "#")


def is_frame(row: str) -> bool:
    """Returns whether a row is a prompt, a Markdown fence or a message, which no list has."""
    return bool(_FRAME.match(row))


def find(rows: Sequence[str], pattern: str) -> list[int]:
    """Returns the indices of the rows that start with the pattern, indentation aside."""
    return [number for number, row in enumerate(rows) if re.match(pattern, row.strip())]


def _until_frame(rows: Sequence[str], start: int) -> list[str]:
    """Returns the rows from `start` on, up to the next prompt, fence or message."""
    return list(takewhile(lambda row: not is_frame(row), rows[start:]))


def document(rows: Sequence[str], start: int) -> str:
    """Returns the text from row `start` up to the next prompt, fence or message, dedented."""
    return textwrap.dedent("\n".join(_until_frame(rows, start))) + "\n"


def json_in(rows: Sequence[str], keys: str) -> Any:
    """Parses the JSON that starts on a row of its own. Returns None unless it has one of `keys`.

    `keys` is a regular expression, such as `name|version`.
    """
    starts = find(rows, _JSON_START)
    content = "\n".join(rows[starts[0] :]).strip() if starts else ""
    if not re.search(rf'"({keys})"\s*:', content):
        return None
    data, end = json.JSONDecoder().raw_decode(content)
    if re.search(rf'"({keys})"\s*:', content[end:]):
        raise ValueError("it holds several lists; give just one")
    return data


def only_table(rows: Sequence[str], heading: str) -> list[list[str]] | None:
    """Returns the cells of the table of packages below `heading`, or None if no row matches that.

    The table ends at the first row that has no name and version. It is an error if packages follow
    after such a row, or if there are several tables.
    """
    starts = find(rows, heading)
    if not starts:
        return None
    if len(starts) > 1:
        raise ValueError(f"it holds {len(starts)} tables of packages; give just one")
    body = [row for row in _until_frame(rows, starts[0] + 1) if re.search(r"\w", row)]
    body = [row for row in body if not row.lstrip().startswith("#")]
    entries = list(takewhile(_TABLE_ROW.match, body))
    rest = body[len(entries) :]
    # This takes a dotted version, as in "six 1.16", so that text such as "Took 5 s" may follow.
    if any(re.match(r"\s*[\w.-]+\s+\d+\.\d", row) for row in rest):
        raise ValueError(f"{rest[0].strip()[:100]!r} is not a row of its table of packages")
    return [row.split() for row in entries]
