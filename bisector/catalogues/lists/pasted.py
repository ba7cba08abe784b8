"""Takes off what a terminal, a CI system or a bug report puts around a list."""

import json
import re
import textwrap
from collections.abc import Sequence
from itertools import takewhile
from pathlib import Path
from typing import Any

from bisector import text

MAX_BYTES = 16 << 20

_TIME = r"(?:\d{4}-\d\d-\d\d[T ])?\d\d:\d\d:\d\d[\d.,]*(?:Z|[+-]\d\d:?\d\d)?"
_PREFIXES = (
    rf"(?:[^\t]*\t){{0,2}}\ufeff?{_TIME}(?: \d\d[OE]\+?)?",  # `gh` adds the job and the step
    r"\[(?!pip)[^][{\"]*\d[^][{\"]*\]",  # a time or a job's number
    r"#\d+ \d+\.\d+",  # docker build
    r"[\w.-]+ +\|(?= |$)",  # docker compose
    r">(?= |$)",  # a quotation
)
_PREFIX = re.compile(rf"(?:(?:{'|'.join(_PREFIXES)})(?:[ \t]|$))+")
# No list has such a line: a prompt, a fence of Markdown, or a message of CI's or of pip's.
_FRAME = re.compile(
    r"(\([\w .-]+\) )?(\[?[\w.-]+@[^\s=]+( \S+)?\]? ?[$#%]|[$%\u276f]|PS .*>)( |$)"
    r"|\s*(```|</?(details|summary|pre)\b)|##\[|::\w+::|\[notice\]|(WARNING|DEPRECATION|warning): "
)


def read(path: Path) -> str:
    with path.open("rb") as file:
        if len(data := file.read(MAX_BYTES + 1)) > MAX_BYTES:
            raise ValueError(f"a list may have at most {MAX_BYTES >> 20} MiB")
    return text.decode(data).replace("\xa0", " ")


def rows(content: str) -> list[str]:
    return list(map(_bare, re.split(r"\r\n?|\n", content)))


def _bare(row: str) -> str:
    if not re.match(
        r"(export |declare -x )?\w+=(?!=)", row
    ):  # a variable's value may look like a colour's code
        row = text.strip_colour(row)
    return row[found.end() :] if (found := _PREFIX.match(row)) else row


def is_frame(row: str) -> bool:
    return bool(_FRAME.match(row))


def find(rows: Sequence[str], pattern: str) -> list[int]:
    return [number for number, row in enumerate(rows) if re.match(pattern, row.strip())]


def below(rows: Sequence[str], start: int) -> list[str]:
    """From that row to the next prompt."""
    return list(takewhile(lambda row: not is_frame(row), rows[start:]))


def document(rows: Sequence[str], start: int) -> str:
    return textwrap.dedent("\n".join(below(rows, start))) + "\n"


def json_in(rows: Sequence[str], keys: str) -> Any:
    """The JSON that starts on a row of its own, if it has one of these keys."""
    starts = find(rows, r'(\[\s*)?(\{\s*)?$(?<=[\[{])|(\[\s*)?\{\s*"')
    content = "\n".join(rows[starts[0] :]).strip() if starts else ""
    if not re.search(rf'"({keys})"\s*:', content):
        return None
    data, end = json.JSONDecoder().raw_decode(content)
    if re.search(rf'"({keys})"\s*:', content[end:]):
        raise ValueError("it holds several lists; give just one")
    return data


def only_table(rows: Sequence[str], heading: str) -> list[list[str]] | None:
    """The cells below a heading, down to the last row that has a name and a version."""
    if not (starts := find(rows, heading)):
        return None
    if len(starts) > 1:
        raise ValueError(f"it holds {len(starts)} tables of packages; give just one")
    body = [row for row in below(rows, starts[0] + 1) if re.search(r"\w", row)]
    body = [row for row in body if not row.lstrip().startswith("#")]
    is_entry = re.compile(r"\s*\w[\w.-]*\s+v?\d").match
    entries = list(takewhile(is_entry, body))
    if any(re.match(r"\s*[\w.-]+\s+\d+\.\d", row) for row in body[len(entries) :]):
        raise ValueError(f"{body[len(entries)].strip()[:100]!r} is no row of its table")
    return [row.split() for row in entries]
