"""Reads environment.yml, and the output of `list` and `env export` in conda and (micro)mamba."""

import json
import re
from collections.abc import Iterable, Sequence
from dataclasses import replace
from itertools import takewhile
from typing import Any

import yaml

from bisector.catalogues.lists import pasted, requirements
from bisector.catalogues.lists.lines import (
    Line,
    ListContext,
    Listing,
    package,
    validated_pin,
    variable,
)

# The heading of `conda list`: "# Name  Version  Build  Channel"
_HEADING = r"#?\s*Name\s+Version\s+Build"
# A row of `conda list --export`, with a name, a version and a build: zlib=1.3=h0_1
_EXPORT_ROW = re.compile(r"([a-z\d_][\w.+-]*)=(v?\d[^=\s]*)=([\w.+]+)")
# A row of `conda list --explicit`, with a channel, a name, a version and a build:
# https://conda.anaconda.org/conda-forge/linux-64/zlib-1.3-h0_1.conda
_PACKAGE_URL = re.compile(
    r"(\w+://\S+)/(?:noarch|\w+-\w+)/(\S+)-(\S+)-(\S+)\.(?:conda|tar\.bz2)(?:#\S*)?"
)
# A dependency in environment.yml, with a channel, a name and limits: conda-forge::zlib >=1.3
_SPEC = re.compile(r"(?:(\S+)::)?([\w][\w.+-]*)\s*(.*)")
_YAML_START = r"(name|channels|dependencies|prefix|variables)\s*:"
# A row that may be YAML: one that is indented or empty, a list item, a comment, or `key:`.
_YAML_ROW = re.compile(r"\s|$|[-#\]]|[\w\"'-]+\s*:")


def read_export(rows: Sequence[str], reading: ListContext) -> Listing | None:
    """Reads an environment.yml, or the output of `conda env export` as YAML or JSON."""
    if pasted.find(rows, r"dependencies\s*:"):
        data = _load_yaml(rows)
    else:
        data = pasted.json_in(rows, "dependencies")
    if not isinstance(data, dict) or not isinstance(data.get("dependencies"), list):
        return None
    dependencies = data["dependencies"]
    setting_names = ("name", "channels") if reading.handed_over else ("channels",)
    lines = [_setting_line(name, data[name]) for name in setting_names if data.get(name)]

    specs = [_parse_spec(entry) for entry in dependencies if isinstance(entry, str)]
    if len({line.name for line in specs}) < len(set(specs)):
        raise ValueError("it names a package twice; join those lines into one")
    lines += specs

    pip_sections = (entry["pip"] for entry in dependencies if isinstance(entry, dict))
    pip_entries = [entry for section in pip_sections for entry in section]
    pip_listing = requirements.parse_entries(pip_entries, _with_conda_python(reading, specs))
    lines += map(reading.mark_own_project, pip_listing.lines)

    lines += [variable(name, value) for name, value in (data.get("variables") or {}).items()]
    return Listing(lines, form="conda", is_partial=pip_listing.is_partial)


def _load_yaml(rows: Sequence[str]) -> Any:
    """Parses the environment's YAML, and ignores any text that was pasted around it."""
    start = pasted.find(rows, _YAML_START)[0]
    document = pasted.document(rows, start).split("\n")
    body = list(takewhile(_YAML_ROW.match, document))
    rest = document[len(body) :]
    if pasted.find(rest, r"- \S+=|dependencies\s*:"):  # the list goes on after a row that is broken
        raise ValueError(f"{rest[0][:100]!r} is not YAML")
    return yaml.load("\n".join(body), yaml.BaseLoader)  # this loader does not turn 3.10 into 3.1


def read_list(rows: Sequence[str], reading: ListContext) -> Listing | None:
    """Reads the output of `conda list`: its table, or that of --json, --export or --explicit."""
    if data := pasted.json_in(rows, "build_string"):
        entries = data["packages"] if isinstance(data, dict) else data
        table = [
            [entry["name"], entry["version"], entry["build_string"], _json_channel(entry)]
            for entry in entries
        ]
        return Listing([_installed_package(reading, *cells) for cells in table], form="conda")
    table = pasted.only_table(rows, _HEADING) or _export_table(rows)
    if not table:
        return None
    if reading.handed_over:
        return Listing(_verbatim_lines(rows, {cells[0] for cells in table}))
    return Listing([_installed_package(reading, *cells[:4]) for cells in table])


def _verbatim_lines(rows: Sequence[str], package_names: set[str]) -> list[Line]:
    """Returns the rows of these packages as they were written, for the recipe's steps to read."""
    lines = []
    for row in map(str.strip, rows):
        name = name_in_url(row) or re.split(r"[\s=]", row)[0]
        if name in package_names or name == "@EXPLICIT":  # conda needs this row before URLs
            lines.append(Line("other", name, row))
    return lines


def name_in_url(row: str) -> str | None:
    """Returns the package's name if the row is the URL of a conda package."""
    return found[2] if (found := _PACKAGE_URL.fullmatch(row)) else None


def as_export(lines: Iterable[Line]) -> str:
    """Returns the text of an environment.yml that has these lines."""
    data: dict[str, Any] = {}
    specs = []
    pip_entries = []
    variables = {}
    for line in lines:
        if line.kind == "setting":
            data[line.name] = json.loads(line.value)
        elif line.kind == "conda":
            specs.append(spec(line))
        elif line.kind == "variable":
            variables[line.name] = line.value
        else:
            pip_entries += line.text_with_extras.split("\n")
    data["dependencies"] = [*specs, {"pip": pip_entries}] if pip_entries else specs
    if variables:
        data["variables"] = variables
    return yaml.safe_dump(data, sort_keys=False)


def spec(line: Line) -> str:
    """Returns a conda package as conda takes it, such as `conda-forge::zlib=1.3`."""
    return "::".join([*line.options, line.text])


def channels(lines: Sequence[Line]) -> list[str]:
    """Returns the channels by priority: the environment's own, then those that packages name."""
    listed = [json.loads(line.value) for line in lines if line.key == "conda's channels"]
    of_packages = [line.options for line in lines if line.kind == "conda"]
    return list(dict.fromkeys(channel for group in (*listed, *of_packages) for channel in group))


def _export_table(rows: Sequence[str]) -> list[list[str]]:
    """Parses `conda list --export` or `--explicit` into the cells that its table would have.

    Returns nothing if the rows are another kind of list.
    """
    entries = [row.strip() for row in rows if not pasted.is_blank_or_comment(row)]
    matches = [_EXPORT_ROW.fullmatch(entry) or _PACKAGE_URL.fullmatch(entry) for entry in entries]
    positions = [number for number, match in enumerate(matches) if match]
    if not positions:
        return []
    first, last = positions[0], positions[-1]
    misfits = [entries[number] for number in range(first, last) if not matches[number]]
    # Text around the list is ignored, unless it looks like an entry: A=1, six>=1 or a URL.
    outside = entries[:first] + entries[last + 1 :]
    misfits += [entry for entry in outside if re.match(r"(export )?[\w.-]+[=<>]|\w+://", entry)]
    if len(misfits) >= len(positions):
        return []  # perhaps a list of variables, of which one happens to look like a package
    if misfits:
        raise ValueError(f"{misfits[0][:100]!r} is not a line of `conda list`")
    return [_cells(match) for match in matches if match]


def _cells(match: re.Match[str]) -> list[str]:
    """Returns the name, version and build of a matched row, and the channel if it is a URL."""
    if match.re is _PACKAGE_URL:
        channel, name, version, build = match.groups()
        return [name, version, build, channel]
    return list(match.groups())


def _json_channel(entry: dict[str, str]) -> str:
    """Returns the channel of an entry of `conda list --json`, as a URL if the entry has one."""
    if entry["channel"] == "pypi":
        return "pypi"
    return entry.get("base_url") or entry["channel"]


def _installed_package(
    reading: ListContext, name: str, version: str, build: str, channel: str = ""
) -> Line:
    """Returns the line for a row of `conda list`, which also shows what pip has installed."""
    name, version = validated_pin(name, version)
    if build == "dev_0" or channel == "<develop>":
        return package(name, version)._replace(kind="local")
    if build == "pypi_0":
        return reading.mark_own_project(package(name, version))
    options = (channel,) if channel and channel != "<unknown>" else ()
    return Line("conda", name, f"{name}={version}={build}", version, options=options)


def _parse_spec(entry: str) -> Line:
    """Returns the line for one conda dependency of an environment.yml."""
    if url := _PACKAGE_URL.fullmatch(entry):
        channel, name, version, build = url.groups()
        return Line("conda", name, f"{name}={version}={build}", version, options=(channel,))
    match = _SPEC.fullmatch(entry.strip())
    if not match:
        raise ValueError(f"{entry[:100]!r} is not a conda package")
    channel, name, limits = match.groups()
    pin = re.match(r"=*\s*(\d[\w.!+]*)", limits)  # the 1.3 of =1.3=h0_1, but not of >=1.3
    text = entry.strip().removeprefix(f"{channel}::")
    options = (channel,) if channel else ()
    return Line("conda", name.lower(), text, pin[1] if pin else "", options=options)


def _setting_line(name: str, value: str | list[str]) -> Line:
    shown = value if isinstance(value, str) else ", ".join(value)
    return Line("setting", name, f"{name}: {shown}", json.dumps(value))


def _with_conda_python(reading: ListContext, specs: list[Line]) -> ListContext:
    """Returns a context in which pip's markers refer to the Python that conda will install."""
    version = next((line.value for line in specs if line.name == "python"), "")
    parts = version.strip(".").split(".")
    if len(parts) < 2:
        return reading
    markers = {
        "python_version": ".".join(parts[:2]),
        "python_full_version": ".".join([*parts, "0"][:3]),
    }
    return replace(reading, markers=lambda: {**reading.markers(), **markers})
