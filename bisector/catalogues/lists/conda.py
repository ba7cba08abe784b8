"""environment.yml, and what `list` and `env export` print in conda, mamba and micromamba."""

import json
import re
from collections.abc import Iterable, Sequence
from dataclasses import replace
from itertools import takewhile
from typing import Any

import yaml

from bisector.catalogues.lists import pasted, requirements
from bisector.catalogues.lists.lines import Line, Listing, Reading, checked, package, variable

_HEADING = r"#?\s*Name\s+Version\s+Build"
_EXPORTED = re.compile(r"([a-z\d_][\w.+-]*)=(v?\d[^=\s]*)=([\w.+]+)")
_URL = re.compile(r"(\w+://\S+)/(?:noarch|\w+-\w+)/(\S+)-(\S+)-(\S+)\.(?:conda|tar\.bz2)(?:#\S*)?")
_SPEC = re.compile(r"(?:(\S+)::)?([\w][\w.+-]*)\s*(.*)")
_YAML_START = r"(name|channels|dependencies|prefix|variables)\s*:"
_YAML_ROW = re.compile(r"\s|$|[-#\]]|[\w\"'-]+\s*:")


def read_export(rows: Sequence[str], reading: Reading) -> Listing | None:
    if pasted.find(rows, r"dependencies\s*:"):
        start = pasted.find(rows, _YAML_START)[0]
        every = pasted.document(rows, start).split("\n")
        body = list(takewhile(_YAML_ROW.match, every))
        if pasted.find(every[len(body) :], r"- \S+=|dependencies\s*:"):
            raise ValueError(f"{every[len(body)][:100]!r} is not YAML")
        data = yaml.load("\n".join(body), yaml.BaseLoader)  # in which 3.10 stays 3.10
    else:
        data = pasted.json_in(rows, "dependencies")
    if not isinstance(data, dict) or not isinstance(data.get("dependencies"), list):
        return None
    keys = ("name", "channels") if reading.handed_over else ("channels",)
    lines = [_setting(key, data[key]) for key in keys if data.get(key)]
    specs = [_spec(each) for each in data["dependencies"] if isinstance(each, str)]
    if len({line.name for line in specs}) < len(set(specs)):
        raise ValueError("it names a package twice; join those lines into one")
    entries = [e for each in data["dependencies"] if isinstance(each, dict) for e in each["pip"]]
    of_pip = requirements.of_entries(entries, _for_its_python(reading, specs))
    lines += [*specs, *map(reading.unless_own, of_pip.lines)]
    lines += [variable(*item) for item in (data.get("variables") or {}).items()]
    return Listing(lines, form="conda", is_partial=of_pip.is_partial)


def read_list(rows: Sequence[str], reading: Reading) -> Listing | None:
    if data := pasted.json_in(rows, "build_string"):
        entries = data["packages"] if isinstance(data, dict) else data
        cells = [[e["name"], e["version"], e["build_string"], _channel(e)] for e in entries]
        return Listing([_installed(reading, *each) for each in cells], form="conda")
    if not (table := pasted.only_table(rows, _HEADING) or _listed(rows)):
        return None
    if not reading.handed_over:
        return Listing([_installed(reading, *each[:4]) for each in table])
    names = {cells[0] for cells in table}
    own = (row.strip() for row in rows)
    named = ((name_in_url(row) or re.split(r"[\s=]", row)[0], row) for row in own)
    return Listing([Line("other", n, row) for n, row in named if n in names or n == "@EXPLICIT"])


def name_in_url(row: str) -> str | None:
    return found[2] if (found := _URL.fullmatch(row)) else None


def as_export(lines: Iterable[Line]) -> str:
    """An environment.yml."""
    data: dict[str, Any] = {}
    specs, of_pip, variables = [], [], {}
    for line in lines:
        if line.kind == "setting":
            data[line.name] = json.loads(line.value)
        elif line.kind == "conda":
            specs.append(spec(line))
        elif line.kind == "variable":
            variables[line.name] = line.value
        else:
            of_pip += line.spelled.split("\n")
    data["dependencies"] = [*specs, {"pip": of_pip}] if of_pip else specs
    return yaml.safe_dump(data | ({"variables": variables} if variables else {}), sort_keys=False)


def spec(line: Line) -> str:
    return "::".join([*line.options, line.text])


def channels(lines: Sequence[Line]) -> list[str]:
    """In the order of their priority."""
    listed = [json.loads(line.value) for line in lines if line.key == "conda's channels"]
    own = [line.options for line in lines if line.kind == "conda"]
    return list(dict.fromkeys(channel for each in (*listed, *own) for channel in each))


def _listed(rows: Sequence[str]) -> list[list[str]]:
    """With --export or --explicit."""
    entries = [row.strip() for row in rows if row.strip()[:1] not in ("", "#")]
    found = [_EXPORTED.fullmatch(entry) or _URL.fullmatch(entry) for entry in entries]
    places = [number for number, each in enumerate(found) if each]
    if not places:
        return []
    odd = [entries[n] for n in range(places[0], places[-1]) if not found[n]]
    outside = entries[: places[0]] + entries[places[-1] + 1 :]
    odd += [entry for entry in outside if re.match(r"(export )?[\w.-]+[=<>]|\w+://", entry)]
    if odd and len(odd) >= len(places):
        return []  # such as variables, of which one has the same shape
    if odd:
        raise ValueError(f"{odd[0][:100]!r} is no line of `conda list`")
    return [
        [*each.groups()[1:], each[1]] if each.re is _URL else list(each.groups())
        for each in filter(None, found)
    ]


def _channel(entry: dict[str, str]) -> str:
    return "pypi" if entry["channel"] == "pypi" else entry.get("base_url") or entry["channel"]


def _installed(reading: Reading, name: str, version: str, build: str, channel: str = "") -> Line:
    name, version = checked(name, version)
    if build == "dev_0" or channel == "<develop>":
        return package(name, version)._replace(kind="local")
    if build == "pypi_0":
        return reading.unless_own(package(name, version))
    options = (channel,) if channel and channel != "<unknown>" else ()
    return Line("conda", name, f"{name}={version}={build}", version, options=options)


def _spec(entry: str) -> Line:
    if url := _URL.fullmatch(entry):
        return Line("conda", url[2], "=".join(url.groups()[1:]), url[3], options=(url[1],))
    if not (found := _SPEC.fullmatch(entry.strip())):
        raise ValueError(f"{entry[:100]!r} is no package of conda's")
    channel, name, limits = found.groups()
    version = re.match(r"=*\s*(\d[\w.!+]*)", limits)
    text = entry.strip().removeprefix(f"{channel}::")
    options = (channel,) if channel else ()
    return Line("conda", name.lower(), text, version[1] if version else "", options=options)


def _setting(name: str, value: str | list[str]) -> Line:
    shown = value if isinstance(value, str) else ", ".join(value)
    return Line("setting", name, f"{name}: {shown}", json.dumps(value))


def _for_its_python(reading: Reading, specs: list[Line]) -> Reading:
    """pip's markers are about the Python that conda installs."""
    parts = next((e.value.strip(".").split(".") for e in specs if e.name == "python"), [])
    if len(parts) < 2:
        return reading
    own = {
        "python_version": ".".join(parts[:2]),
        "python_full_version": ".".join([*parts, "0"][:3]),
    }
    return replace(reading, markers=lambda: {**reading.markers(), **own})
