"""What pip, uv, tox and `collect_env` print about the packages that are installed."""

import re
from collections.abc import Iterable, Sequence

from packaging.utils import canonicalize_name

from bisector.catalogues.lists import pasted, requirements
from bisector.catalogues.lists.lines import Line, Listing, Reading, checked, from_url, package

_PIN = r"[\w.-]+==\d[\w.+!]*"
_PIP_INSTALLED = r"Successfully installed ([\w.-]+-\d[\w.+!]*\s*)+$"
_PIP_HAD = re.compile(r"Requirement already satisfied: ([\w.-]+).* \((\d[\w.+!]*)\)$")
_PIP_FETCHES = re.compile(
    r"Collecting ([\w.-]+)(?![\w.-]*(?:\[.*\])? ?[@+:])|Processing .*/(\w+)-\d"
)
_PIP_BUILDS = r"Obtaining |Processing (?!.*\.(whl|gz|zip)\b)[./]|Collecting \S+( ?@ )?\S*://"
_UV_CHANGE = rf"([-+~]) ({_PIN})(?: \(from (\S+)\))?$"
_TOX = rf"(?!\.pkg)([\w.-]+)(?: installed)?: ((?:[^,]*,)*{_PIN}(?:,.*)?)$"
_FACT = re.compile(r"([\w /.]*(?:[vV]ersion|CUDA|ROCM|OS|GPU)[\w /.]*?) *: +(\S.*)")


def read_pip_list(rows: Sequence[str], reading: Reading) -> Listing | None:
    """An editable install has its folder in a further column."""
    if (table := pasted.only_table(rows, r"Package\s+Version")) is not None:
        heading = rows[pasted.find(rows, r"Package\s+Version")[0]].replace("\t", " ")
        # With --verbose, every package has a location.
        folders = 2 if " Location" in heading and "Installer" in heading else 1
        return Listing(
            [
                _installed(name, version, sum("/" in e or "\\" in e for e in rest) >= folders)
                for name, version, *rest in table
            ]
        )
    if isinstance(data := pasted.json_in(rows, "version"), list):
        return Listing(
            [_installed(e["name"], e["version"], "editable_project_location" in e) for e in data]
        )
    return None


def read_collect_env(rows: Sequence[str], reading: Reading) -> Listing | None:
    """Its `[conda]` rows may be of another environment than the Python that was run."""
    start = pasted.find(rows, r"Collecting environment information|PyTorch version *:")
    if not pasted.find(rows, r"\[(pip3?|conda)\] "):
        return None
    lines = []
    for row in map(str.strip, rows[start[0] if start else 0 :]):
        if pin := re.match(r"\[pip3?\] +([\w.-]+)(?:==| +)(\d\S*)( +/)?", row):
            lines.append(_installed(pin[1], pin[2], bool(pin[3])))
        elif (listed := re.match(r"\[conda\] +(\S+) +(\d\S*) +(\S+)", row)) and "pypi" not in row:
            lines.append(Line("fact", f"[conda] {listed[1]}", " ".join(listed[0].split())))
        elif fact := _FACT.fullmatch(row):
            lines.append(Line("fact", fact[1], f"{fact[1]}: {fact[2]}"))
    if not any(line.kind == "package" for line in lines):
        raise ValueError("this output of collect_env names no package on a [pip3] line")
    lines = [line for line in lines if line.name != "PyTorch version"]  # its pin says as much
    return Listing(_last_of_each(lines), is_partial=True)


def read_tox(rows: Sequence[str], reading: Reading) -> Listing | None:
    found = [
        each
        for row in rows
        if "==" in row and (each := re.match(_TOX, row.strip()))
        if "," in each[2] or re.match(r"py|\S+ installed", each[0])
    ]
    if len({each[2] for each in found}) > 1:
        names = ", ".join(each[1] for each in found)
        raise ValueError(f"it has several environments of tox ({names}); give the line of one")
    if not found:
        return None
    entries = re.split(r",(?![^[]*\])", found[0][2])
    lines = requirements.of_entries([e for e in entries if e[:1] != "#"], reading).lines
    return Listing([reading.unless_own(line) for line in lines])


def read_installs(rows: Sequence[str], reading: Reading) -> Listing | None:
    """The log of one or more installs, unless `pip freeze` follows them."""
    rows = [row.rstrip() for row in rows]
    by_pip, by_uv = pasted.find(rows, _PIP_INSTALLED), pasted.find(rows, _UV_CHANGE)
    if not (by_pip or any(rows[number].lstrip().startswith("+") for number in by_uv)):
        return None
    if frozen := pasted.find(rest := rows[max(by_pip + by_uv) + 1 :], rf"{_PIN}$"):
        return requirements.read(rest[: frozen[-1] + 1], reading)
    # pip indents what it installs into the environment of a build.
    margin = min((_indent(rows[number]) for number in by_pip), default=0)
    installed: dict[str, Line] = {}
    for number, row in enumerate(rows):
        if change := re.match(_UV_CHANGE, row.strip()):
            line = package(*change[2].split("=="))
            if change[1] != "-":
                installed[line.name] = from_url(line.name, change[3]) if change[3] else line
            elif line.name in installed and installed[line.name].value == line.value:
                del installed[line.name]
        elif number in by_pip and _indent(row) == margin:
            lines = [package(*word.rsplit("-", 1)) for word in row.split()[2:]]
            installed |= {e.name: reading.unless_own(e) for e in _unless_built(lines, rows)}
        elif (had := _PIP_HAD.match(row.strip())) and _indent(row) == margin:
            line = reading.unless_own(package(had[1], had[2]))
            installed.setdefault(line.name, line)
    return Listing(list(installed.values()), is_partial=True)


def _unless_built(lines: list[Line], rows: Sequence[str]) -> list[Line]:
    """Where pip was given a folder or a URL, only what it fetched by name is on an index."""
    if not pasted.find(rows, _PIP_BUILDS):
        return lines
    fetches = filter(None, (_PIP_FETCHES.match(row.strip()) for row in rows))
    fetched = {canonicalize_name(each[1] or each[2]) for each in fetches}
    return [line if line.name in fetched else line._replace(kind="local") for line in lines]


def _installed(name: str, version: str, is_editable: bool) -> Line:
    line = package(*checked(name, version))
    return line._replace(kind="local") if is_editable else line


def _last_of_each(lines: Iterable[Line]) -> list[Line]:
    return list({line.key: line for line in lines}.values())


def _indent(row: str) -> int:
    return len(row) - len(row.lstrip())
