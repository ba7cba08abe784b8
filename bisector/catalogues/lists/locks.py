"""uv.lock, poetry.lock and pylock.toml: the packages that they install for one Python."""

import json
import os
import re
import shutil
import subprocess
import sys
import tomllib
from collections import Counter
from collections.abc import Iterator, Sequence
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any
from urllib.parse import unquote

from packaging.markers import Marker
from packaging.pylock import Package, Pylock, PylockValidationError
from packaging.utils import canonicalize_name

from bisector import text
from bisector.catalogues.lists import pasted, requirements
from bisector.catalogues.lists.lines import Line, Listing, Reading, from_url, package

_Table = dict[str, Any]
_ENTRY = r"\[\[\s*packages?\s*\]\]"
_UV_LOCAL = ("editable", "directory", "path", "virtual")


def read(rows: Sequence[str], reading: Reading) -> Listing | None:
    if not pasted.find(rows, rf"{_ENTRY}|lock-version\s*="):
        return None
    content = pasted.document(rows, pasted.find(rows, rf"{_ENTRY}|[\w-]+\s*=\s*[\d\"'\[]")[0])
    lock = tomllib.loads(content)
    if reading.handed_over:
        return Listing(_tables(content), form="lock")
    if "lock-version" in lock:
        listing = Listing(list(_of_pylock(lock, reading)))
    elif "content-hash" in lock.get("metadata", {}):
        listing = _of_poetry(lock, reading)
    elif "requires-python" in lock:
        listing = _of_uv(content, lock, reading)
    else:
        raise ValueError("this is no whole uv.lock, poetry.lock or pylock.toml")
    for name, times in Counter(line.name for line in listing.lines).items():
        if times > 1:
            raise ValueError(
                f"it has {times} versions of {name}, and does not say which is for this Python. "
                "Give the requirements that its tool exports."
            )
    return listing


def _tables(content: str) -> list[Line]:
    """Each package's own text, so that a mix of two lock files is one too."""
    texts: dict[str, str] = {}
    versions: dict[str, list[str]] = {}
    for piece in re.split(rf"(?m)^(?=\s*{_ENTRY}|\[(?!\[?packages?\.)[\w\[])", content):
        table = tomllib.loads(piece)
        entries = table.get("package") or table.get("packages") or []
        if len(entries) > 1:
            raise ValueError("to be mixed, each package must have a table of its own")
        name = entries[0]["name"] if entries else "the lock's settings"
        if not entries and versions:
            name = "the end of the lock"
        elif entries:
            versions.setdefault(name, []).append(entries[0].get("version", ""))
        if piece.strip():
            texts[name] = f"{texts.get(name, '')}{piece.strip()}\n"
    return [Line("table", n, each, ", ".join(versions.get(n, []))) for n, each in texts.items()]


def _of_uv(content: str, lock: _Table, reading: Reading) -> Listing:
    exported = requirements.of_entries(_uv_export(content, lock), reading)
    sources = {
        (each["name"], each.get("version")): each["source"] for each in lock.get("package", [])
    }
    lines = [
        line._replace(options=_source(sources[line.name, line.value]["registry"], reading))
        if line.value
        else line
        for line in exported.lines
        if line.kind == "package"
    ]
    for (name, _), source in sources.items():
        lines += [Line("local", name, name) for key in _UV_LOCAL if key in source]
    extras = {name for each in lock["package"] for name in _own_extras(each)}
    return Listing(lines, _left_out("Extras", sorted(extras), "uv export --extra NAME"))


def _own_extras(entry: _Table) -> list[str]:
    is_own = any(key in entry["source"] for key in _UV_LOCAL)
    return list(entry.get("optional-dependencies", {})) if is_own else []


def _uv_export(content: str, lock: _Table) -> list[str]:
    places = os.pathsep.join([*os.get_exec_path(), os.path.dirname(sys.executable)])
    if not (uv := shutil.which("uv", path=places)):
        raise ValueError("it is a uv.lock, which uv must export, and there is no uv on the PATH")
    has_rival_groups = any("group" in e for rivals in lock.get("conflicts", []) for e in rivals)
    command = [uv, "export", "--frozen", "--offline", "--no-config", "--no-cache", "--no-hashes"]
    command += ["--all-packages"] if has_rival_groups else ["--all-packages", "--all-groups"]
    with TemporaryDirectory() as folder:
        Path(folder, "uv.lock").write_text(content)
        Path(folder, "pyproject.toml").write_text(_stand_in_project(lock))
        plain = {name: value for name, value in os.environ.items() if not name.startswith("UV_")}
        done = subprocess.run(command, cwd=folder, env=plain, capture_output=True, text=True)
    if done.returncode:
        raise ValueError(f"uv cannot export it:\n{text.excerpt(done.stderr)}")
    rows = text.strip_colour(done.stdout).splitlines()
    return [row for row in rows if row.strip()[:1] not in ("", "#")]


def _stand_in_project(lock: _Table) -> str:
    """uv wants a pyproject.toml beside the lock, but takes only the root's name from it."""
    roots = [each["name"] for each in lock["package"] if "." in each["source"].values()]
    project = f'[project]\nname = {json.dumps(roots[0])}\nversion = "0"\n' if roots else ""
    return f"{project}[tool.uv.workspace]\nmembers = []\n"


def _of_poetry(lock: _Table, reading: Reading) -> Listing:
    """Poetry's exporter is a plugin, and needs the pyproject.toml that the lock was made from."""
    entries = lock.get("package", [])
    wanted = [each for each in entries if not each.get("optional")]
    if all("groups" in each for each in entries):
        wanted = [each for each in wanted if _is_in_a_group(each, reading)]
        notes = _left_out("Extras", list(lock.get("extras", {})), "poetry export --extras NAME")
    else:
        foreign = _only_for_other_platforms(wanted, reading)
        wanted = [each for each in wanted if canonicalize_name(each["name"]) not in foreign]
        names = [each["name"] for each in entries if each not in wanted]
        notes = _left_out("Packages for extras or other platforms", names, "poetry export")
    return Listing([_poetry_line(each, reading) for each in wanted], notes)


def _is_in_a_group(entry: _Table, reading: Reading) -> bool:
    markers = entry.get("markers")
    by_group = (markers.get(g) if isinstance(markers, dict) else markers for g in entry["groups"])
    return any(not marker or reading.applies(Marker(marker)) for marker in by_group)


def _only_for_other_platforms(entries: list[_Table], reading: Reading) -> set[str]:
    """Before Poetry 2, a lock has markers only on what its packages need."""
    needers: dict[str, set[str]] = {}
    for entry in entries:
        for name, needs in entry.get("dependencies", {}).items():
            ways = needs if isinstance(needs, list) else [needs]
            markers = [way.get("markers", "") if isinstance(way, dict) else "" for way in ways]
            here = needers.setdefault(canonicalize_name(name), set())
            if any(not m or "extra" in m or reading.applies(Marker(m)) for m in markers):
                here.add(canonicalize_name(entry["name"]))
    foreign: set[str] = set()
    while more := {name for name, each in needers.items() if each <= foreign} - foreign:
        foreign |= more
    return foreign


def _poetry_line(entry: _Table, reading: Reading) -> Line:
    name, source = entry["name"], entry.get("source", {})
    match source.get("type"):
        case None:
            return package(name, entry["version"])
        case "legacy":
            return package(name, entry["version"], options=_source(source["url"], reading))
        case "git":
            url = _vcs_url("git", source["url"], source["resolved_reference"])
            return from_url(name, _inside(url, source.get("subdirectory")))
        case _:
            return from_url(name, _inside(source["url"], source.get("subdirectory")))


def _of_pylock(table: _Table, reading: Reading) -> Iterator[Line]:
    try:
        lock = Pylock.from_dict(table)
    except PylockValidationError as error:
        raise ValueError(str(error)) from error
    chosen = {"extras": frozenset[str](), "dependency_groups": frozenset(lock.default_groups or ())}
    for each in lock.packages:
        if not each.marker or each.marker.evaluate({**reading.markers(), **chosen}, "lock_file"):
            yield _pylock_line(each, reading)


def _pylock_line(entry: Package, reading: Reading) -> Line:
    if vcs := entry.vcs:
        place = vcs.url or (reading.folder / (vcs.path or "")).resolve().as_uri()
        url = _vcs_url(vcs.type, place, vcs.commit_id)
        return from_url(entry.name, _inside(url, vcs.subdirectory))
    if archive := entry.archive:
        return from_url(
            entry.name, _inside(archive.url or archive.path or "", archive.subdirectory)
        )
    if entry.directory:
        return from_url(entry.name, entry.directory.path)
    file = entry.wheels[0] if entry.wheels else entry.sdist
    assert file
    if not entry.version:
        raise ValueError(f"it gives no version for {entry.name}")
    path = file.url if file.url and file.url.startswith("file:") else file.path
    index = entry.index or (path and (os.path.dirname(path) or "."))
    return package(entry.name, str(entry.version), options=_source(index, reading) if index else ())


def _source(place: str, reading: Reading) -> tuple[str, ...]:
    """The options for an index that a lock names. A folder of files or a single page is flat."""
    if "://" in place and not place.startswith("file:"):
        return "--find-links" if place.endswith(".html") else "--index-url", place.rstrip("/")
    folder = (reading.folder / unquote(place.removeprefix("file://"))).resolve()
    is_index = any(folder.glob("*/index.html"))
    return ("--index-url", folder.as_uri()) if is_index else ("--find-links", str(folder))


def _vcs_url(system: str, url: str, commit: str) -> str:
    if "://" not in url:  # as scp spells it
        url = f"ssh://{url.replace(':', '/', 1)}"
    return f"{system}+{url.removeprefix(f'{system}+')}@{commit}"


def _inside(url: str, subdirectory: str | None) -> str:
    return f"{url}#subdirectory={subdirectory}" if subdirectory else url


def _left_out(what: str, names: list[str], export: str) -> tuple[str, ...]:
    listed = ", ".join(text.abridged(names, 5))
    note = f"{what} are left out: {listed}. To have them, give what `{export}` prints."
    return (note,) if names else ()
