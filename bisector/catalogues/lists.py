"""Reads what `env` compares: package lists, files of variables, and any other list of lines."""

import json
import re
from collections import Counter
from collections.abc import Iterator
from pathlib import Path
from typing import Literal, NamedTuple

from packaging.utils import canonicalize_name

from bisector import text
from bisector.errors import UsageError

MAX_BYTES = 4 << 20

_PIN = re.compile(r"([A-Za-z0-9][\w.-]*)(?:\[[^]]*\])? *===? *([^\s;=]+) *(;.*?)?(?: +--hash.*)?")
_DIRECT = re.compile(r"([A-Za-z0-9][\w.-]*)(?:\[[^]]*\])? *@ *(\S+://.*)")
_LOCAL = re.compile(r"(?:-e|--editable) +\S.*|\.{0,2}/\S*")
_PIP_OPTION = re.compile(r"(-[if]|--(extra-)?index-url|--find-links|--trusted-host)[ =]\S+")
_VARIABLE = re.compile(r"(?:export +|declare -x )?([A-Za-z_]\w*)=(?!=)(.*)", re.ASCII)
_CONDA_EXPORT = re.compile(r"[a-z_][\w.-]*=\d[^=]*=[\w.]+")
_DPKG_HEADER = re.compile(r"Desired=|\| Status=|\|\|?/ |\+\+\+-")


class Line(NamedTuple):
    # "local": a package that no index has. "option": one of pip's, in a requirements file.
    kind: Literal["package", "local", "option", "variable", "other"]
    name: str
    text: str
    value: str = ""  # a package's version, or a variable's value

    @property
    def key(self) -> str:
        return f"${self.name}" if self.kind == "variable" else self.name


def package(name: str, version: str, marker: str = "") -> Line:
    name = canonicalize_name(name)
    return Line("package", name, f"{name}=={version}{marker}", version)


def variable(name: str, value: str) -> Line:
    return Line("variable", name, f"{name}={value}", value)


def read_list(path: Path) -> list[Line]:
    with path.open("rb") as file:
        if len(data := file.read(MAX_BYTES + 1)) > MAX_BYTES:
            raise UsageError(f"{path}: a list may have at most {MAX_BYTES >> 20} MiB")
    content = text.decode(data).replace("\xa0", " ")
    if re.match(r'\s*\[\s*{\s*"name"', content):
        return _from_json(path, content)
    joined = re.sub(r" +\\\s*\n\s*", " ", content)  # pip-compile puts hashes on lines of their own
    rows = [row.strip() for row in joined.splitlines() if row.strip()[:1] not in ("", "#")]
    if table := [n for n, row in enumerate(rows) if re.match(r"Package +Version", row)]:
        return list(_from_table(rows[table[0] + 2 :]))
    lines = list(map(_known_line, rows))
    if all(lines):
        return list(filter(None, lines))
    return list(_other_lines([row for row in rows if not _DPKG_HEADER.match(row)]))


def as_other(lines: list[Line]) -> list[Line]:
    """So that its names agree with those of a list that is of no known kind."""
    return list(_other_lines([line.text for line in lines]))


def first_odd_line(lines: list[Line]) -> str:
    return next(line.text for line in lines if not _known_line(line.text))


def _known_line(row: str) -> Line | None:
    if (assigned := _VARIABLE.fullmatch(row)) and not _CONDA_EXPORT.fullmatch(row):
        quoted = re.fullmatch(r"""(["'])(.*)\1""", assigned[2])
        return variable(assigned[1], quoted[2] if quoted else assigned[2])
    row = re.sub(r"\s+#.*", "", row)
    if pin := _PIN.fullmatch(row):
        return package(pin[1], pin[2], pin[3] or "")
    if direct := _DIRECT.fullmatch(row):
        local = direct[2].startswith("file:")
        return Line("local" if local else "package", canonicalize_name(direct[1]), row)
    if _LOCAL.fullmatch(row):
        egg = re.search(r"#egg=([\w.-]+)", row)
        return Line("local", canonicalize_name(egg[1]) if egg else row, row)
    return Line("option", row, row) if _PIP_OPTION.fullmatch(row) else None


def _from_json(path: Path, content: str) -> list[Line]:
    try:
        return [package(each["name"], each["version"]) for each in json.loads(content)]
    except (ValueError, KeyError, TypeError) as error:
        raise UsageError(f"{path}: not the JSON of `pip list`: {error}") from error


def _from_table(rows: list[str]) -> Iterator[Line]:
    """`pip list`. An editable install has its folder in a further column."""
    for name, version, *rest in (row.split() for row in rows if re.match(r"\w\S* +\d", row)):
        line = package(name, version)
        yield line._replace(kind="local") if any("/" in cell for cell in rest) else line


def _other_lines(rows: list[str]) -> Iterator[Line]:
    """A line's name is its first word, or its second in `dpkg -l`. If that recurs, all of it.

    A whole line may recur too, as a pass does in a pipeline. Each time has a name of its own.
    """
    cells = [re.split(r"[\s=]+", re.sub(r"^[hirpu][a-zA-Z]R? {2,}", "", row)) for row in rows]
    uses = Counter(each[0] for each in cells)
    times: Counter[str] = Counter()
    for row, (name, *rest) in zip(rows, cells, strict=True):
        times[row] += 1
        whole = row if times[row] == 1 else f"{row} (time {times[row]})"
        yield Line("other", name if uses[name] == 1 else whole, row, " ".join(rest))
