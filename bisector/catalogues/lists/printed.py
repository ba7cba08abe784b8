"""Reads the installed packages from the output of pip, uv, tox and PyTorch's `collect_env`."""

import re
from collections.abc import Iterable, Sequence

from packaging.utils import canonicalize_name

from bisector.catalogues.lists import pasted, requirements
from bisector.catalogues.lists.lines import (
    Line,
    ListContext,
    Listing,
    from_url,
    package,
    validated_pin,
)

# flask==3.0.0
_PIN = r"[\w.-]+==\d[\w.+!]*"
# Successfully installed Flask-3.0.0 six-1.16.0
_PIP_INSTALLED = r"Successfully installed ([\w.-]+-\d[\w.+!]*\s*)+$"
# Requirement already satisfied: six>=1 in /site (from flask) (1.16.0)
_PIP_SATISFIED = re.compile(r"Requirement already satisfied: ([\w.-]+).* \((\d[\w.+!]*)\)$")
# pip fetches a package by name: "Collecting flask>=3" or "Processing /wheels/flask-3.0.0.tar.gz".
_PIP_FETCHES = re.compile(
    r"Collecting ([\w.-]+)(?![\w.-]*(?:\[.*\])? ?[@+:])|Processing .*/(\w+)-\d"
)
# pip was given a folder or a URL: "Obtaining file:///src", "Processing /src" or
# "Collecting tool @ git+https://git.test/tool".
_PIP_BUILDS = r"Obtaining |Processing (?!.*\.(whl|gz|zip)\b)[./]|Collecting \S+( ?@ )?\S*://"
# "- flask==2.0", or "+ tool==1 (from file:///src)"
_UV_CHANGE = rf"([-+~]) ({_PIN})(?: \(from (\S+)\))?$"
# "py311: a==1,b==2", or "py311 installed: a==1" in tox 3. `.pkg` is tox's environment for builds.
_TOX = rf"(?!\.pkg)([\w.-]+)(?: installed)?: ((?:[^,]*,)*{_PIN}(?:,.*)?)$"
# A fact of `collect_env`: "Nvidia driver version: 550.54" or "OS: Debian".
_FACT = re.compile(r"([\w /.]*(?:[vV]ersion|CUDA|ROCM|OS|GPU)[\w /.]*?) *: +(\S.*)")
# A package of `collect_env`: "[pip3] torch==2.1.0", or "[pip] app 1.0 /src" for an editable one.
_COLLECT_ENV_PIP = re.compile(r"\[pip3?\] +([\w.-]+)(?:==| +)(\d\S*)( +/)?")
# [conda] mkl  2024.1.0  h0_1
_COLLECT_ENV_CONDA = re.compile(r"\[conda\] +(\S+) +(\d\S*) +(\S+)")
_PIP_LIST_HEADING = r"Package\s+Version"


def read_pip_list(rows: Sequence[str], reading: ListContext) -> Listing | None:
    """Reads the output of `pip list`, as a table or as JSON."""
    lines = []
    table = pasted.only_table(rows, _PIP_LIST_HEADING)
    if table is not None:
        heading = rows[pasted.find(rows, _PIP_LIST_HEADING)[0]].replace("\t", " ")
        # An editable install shows its folder in a further column. With --verbose, every package
        # shows one folder anyway.
        usual_folders = 1 if " Location" in heading and "Installer" in heading else 0
        for name, version, *cells in table:
            folders = [cell for cell in cells if "/" in cell or "\\" in cell]
            lines.append(_installed_package(name, version, len(folders) > usual_folders))
        return Listing(lines)
    entries = pasted.json_in(rows, "version")
    if not isinstance(entries, list):
        return None
    for entry in entries:
        name, version = entry["name"], entry["version"]
        lines.append(_installed_package(name, version, "editable_project_location" in entry))
    return Listing(lines)


def read_collect_env(rows: Sequence[str], reading: ListContext) -> Listing | None:
    """Reads the output of PyTorch's `collect_env`.

    Only its `[pip3]` rows become packages. Its `[conda]` rows are kept as facts, because they may
    describe another environment than that of the Python which was run.
    """
    start = pasted.find(rows, r"Collecting environment information|PyTorch version *:")
    if not pasted.find(rows, r"\[(pip3?|conda)\] "):
        return None
    lines = []
    for row in map(str.strip, rows[start[0] if start else 0 :]):
        if pin := _COLLECT_ENV_PIP.match(row):
            lines.append(_installed_package(pin[1], pin[2], bool(pin[3])))
        elif (listed := _COLLECT_ENV_CONDA.match(row)) and "pypi" not in row:
            lines.append(Line("fact", f"[conda] {listed[1]}", " ".join(listed[0].split())))
        elif fact := _FACT.fullmatch(row):
            lines.append(Line("fact", fact[1], f"{fact[1]}: {fact[2]}"))
    if not any(line.kind == "package" for line in lines):
        raise ValueError("this output of collect_env names no package on a [pip3] line")
    lines = [line for line in lines if line.name != "PyTorch version"]  # it repeats torch's pin
    return Listing(_last_for_each_key(lines), is_partial=True)


def read_tox(rows: Sequence[str], reading: ListContext) -> Listing | None:
    """Reads the row in which tox lists the packages of an environment."""
    matches = [match for match in map(_match_tox_row, rows) if match]
    if not matches:
        return None
    if len({match[2] for match in matches}) > 1:
        names = ", ".join(match[1] for match in matches)
        raise ValueError(f"it has several environments of tox ({names}); give the line of one")
    entries = re.split(r",(?![^[]*\])", matches[0][2])  # not at the comma in a[x,y]==1
    entries = [entry for entry in entries if not entry.startswith("#")]
    lines = requirements.parse_entries(entries, reading).lines
    return Listing([reading.mark_own_project(line) for line in lines])


def _match_tox_row(row: str) -> re.Match[str] | None:
    """Matches tox's list of packages. The groups are the environment's name and the packages."""
    if "==" not in row:
        return None
    match = re.match(_TOX, row.strip())
    # Any program might print "word: a==1", so a single package takes a further sign of tox.
    if match and ("," in match[2] or re.match(r"py|\S+ installed", match[0])):
        return match
    return None


def read_installs(rows: Sequence[str], reading: ListContext) -> Listing | None:
    """Reads the log of one or more installs by pip or uv.

    If the output of `pip freeze` follows the installs, that is read instead, since it is complete.
    """
    rows = [row.rstrip() for row in rows]
    pip_rows = pasted.find(rows, _PIP_INSTALLED)
    uv_rows = pasted.find(rows, _UV_CHANGE)
    uv_installs = any(rows[number].lstrip().startswith("+") for number in uv_rows)
    if not (pip_rows or uv_installs):
        return None
    after_installs = rows[max(pip_rows + uv_rows) + 1 :]
    if frozen := pasted.find(after_installs, rf"{_PIN}$"):
        return requirements.read(after_installs[: frozen[-1] + 1], reading)
    return Listing(_replay_installs(rows, pip_rows, reading), is_partial=True)


def _replay_installs(rows: Sequence[str], pip_rows: list[int], reading: ListContext) -> list[Line]:
    """Returns the packages that are left after all installs and removals in a log.

    `pip_rows` holds the indices of pip's "Successfully installed" rows.
    """
    # pip indents what it installs into a temporary build environment, which does not count.
    margin = min((_indent(rows[number]) for number in pip_rows), default=0)
    installed: dict[str, Line] = {}
    for number, row in enumerate(rows):
        if change := re.match(_UV_CHANGE, row.strip()):
            sign, pin, url = change.groups()
            line = package(*pin.split("=="))
            if sign != "-":
                installed[line.name] = from_url(line.name, url) if url else line
            elif line.name in installed and installed[line.name].value == line.value:
                del installed[line.name]
        elif _indent(row) != margin:
            continue
        elif number in pip_rows:
            lines = [package(*word.rsplit("-", 1)) for word in row.split()[2:]]
            for line in _mark_built_as_local(lines, rows):
                installed[line.name] = reading.mark_own_project(line)
        elif satisfied := _PIP_SATISFIED.match(row.strip()):
            line = reading.mark_own_project(package(*satisfied.groups()))
            installed.setdefault(line.name, line)
    return list(installed.values())


def _mark_built_as_local(lines: list[Line], rows: Sequence[str]) -> list[Line]:
    """Marks the packages that pip built from a folder or a URL as local.

    The log does not name them. So if pip was given any folder or URL, a package counts as being on
    an index only if pip fetched it by name.
    """
    if not pasted.find(rows, _PIP_BUILDS):
        return lines
    fetches = filter(None, (_PIP_FETCHES.match(row.strip()) for row in rows))
    fetched = {canonicalize_name(match[1] or match[2]) for match in fetches}
    return [line if line.name in fetched else line._replace(kind="local") for line in lines]


def _installed_package(name: str, version: str, is_editable: bool) -> Line:
    line = package(*validated_pin(name, version))
    return line._replace(kind="local") if is_editable else line


def _last_for_each_key(lines: Iterable[Line]) -> list[Line]:
    return list({line.key: line for line in lines}.values())


def _indent(row: str) -> int:
    return len(row) - len(row.lstrip())
