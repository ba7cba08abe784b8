"""Reads uv.lock, poetry.lock and pylock.toml, to find the packages that they install.

A lock file covers many platforms and Python versions, so each reader picks the packages that apply
to the Python of the steps. If the recipe's own steps install the mix, nothing is picked. The file
is then only cut into the TOML of each package, so that a mix of two lock files is a lock file too.
"""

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
from bisector.catalogues.lists.lines import Line, ListContext, Listing, from_url, package

_Toml = dict[str, Any]
_PACKAGE_HEADER = r"\[\[\s*packages?\s*\]\]"  # [[package]], or [[packages]] in pylock.toml
# The empty string before each top-level table, such as [[package]] or [metadata]. A package's own
# subtables, such as [package.dependencies], do not match.
_TABLE_START = re.compile(rf"(?m)^(?=\s*{_PACKAGE_HEADER}|\[(?!\[?packages?\.)[\w\[])")
# In uv.lock, a source with one of these keys is a package on the local disk.
_UV_LOCAL_SOURCES = ("editable", "directory", "path", "virtual")


def read(rows: Sequence[str], reading: ListContext) -> Listing | None:
    """Reads a lock file of any of the three kinds."""
    if not pasted.find(rows, rf"{_PACKAGE_HEADER}|lock-version\s*="):
        return None
    # The TOML starts at the first package, or at an earlier key such as `version = 1`.
    start = pasted.find(rows, rf"{_PACKAGE_HEADER}|[\w-]+\s*=\s*[\d\"'\[]")[0]
    content = pasted.document(rows, start)
    lock = tomllib.loads(content)
    if reading.handed_over:
        return Listing(_split_into_tables(content), form="lock")
    if "lock-version" in lock:
        listing = Listing(list(_read_pylock(lock, reading)))
    elif "content-hash" in lock.get("metadata", {}):
        listing = _read_poetry(lock, reading)
    elif "requires-python" in lock:
        listing = _read_uv(content, lock, reading)
    else:
        raise ValueError("this is not a complete uv.lock, poetry.lock or pylock.toml")
    for name, times in Counter(line.name for line in listing.lines).items():
        if times > 1:
            raise ValueError(
                f"it has {times} versions of {name}, and does not say which is for this Python. "
                "Give the requirements that its tool exports."
            )
    return listing


def _split_into_tables(content: str) -> list[Line]:
    """Cuts a lock file into one line for each package, and one each for its start and its end."""
    texts: dict[str, str] = {}
    versions: dict[str, list[str]] = {}
    for piece in _TABLE_START.split(content):
        table = tomllib.loads(piece)
        entries = table.get("package") or table.get("packages") or []
        if len(entries) > 1:
            raise ValueError("to be mixed, each package must have a table of its own")
        if entries:
            name = entries[0]["name"]
            versions.setdefault(name, []).append(entries[0].get("version", ""))
        elif versions:
            name = "the end of the lock"
        else:
            name = "the lock's settings"
        if piece.strip():
            texts[name] = f"{texts.get(name, '')}{piece.strip()}\n"
    return [
        Line("table", name, toml, ", ".join(versions.get(name, []))) for name, toml in texts.items()
    ]


def _read_uv(content: str, lock: _Toml, reading: ListContext) -> Listing:
    """Reads a uv.lock. uv exports its requirements, and we add the index that each comes from."""
    exported = requirements.parse_entries(_uv_export(content, lock), reading)
    sources = {
        (entry["name"], entry.get("version")): entry["source"] for entry in lock.get("package", [])
    }
    lines = []
    for line in exported.lines:
        if line.kind != "package":
            continue
        if line.value:  # a line without a version has a URL of its own
            index = sources[line.name, line.value]["registry"]
            line = line._replace(options=_index_options(index, reading))
        lines.append(line)
    for (name, _), source in sources.items():
        lines += [Line("local", name, name) for key in _UV_LOCAL_SOURCES if key in source]
    extras = {name for entry in lock["package"] for name in _local_extras(entry)}
    return Listing(lines, _left_out_note("Extras", sorted(extras), "uv export --extra NAME"))


def _local_extras(entry: _Toml) -> list[str]:
    """Returns the extras of a package in uv.lock, if it is a local one such as the project."""
    is_local = any(key in entry["source"] for key in _UV_LOCAL_SOURCES)
    return list(entry.get("optional-dependencies", {})) if is_local else []


def _uv_export(content: str, lock: _Toml) -> list[str]:
    """Runs `uv export` on a copy of the lock file, and returns the requirements that it prints."""
    search_path = os.pathsep.join([*os.get_exec_path(), os.path.dirname(sys.executable)])
    uv = shutil.which("uv", path=search_path)
    if not uv:
        raise ValueError("it is a uv.lock, which uv must export, and there is no uv on the PATH")
    command = [uv, "export", "--frozen", "--offline", "--no-config", "--no-cache", "--no-hashes"]
    command.append("--all-packages")
    # uv refuses to export all dependency groups if some of them exclude each other.
    if not any("group" in member for conflict in lock.get("conflicts", []) for member in conflict):
        command.append("--all-groups")
    with TemporaryDirectory() as folder:
        Path(folder, "uv.lock").write_text(content)
        Path(folder, "pyproject.toml").write_text(_stand_in_project(lock))
        env = {name: value for name, value in os.environ.items() if not name.startswith("UV_")}
        done = subprocess.run(command, cwd=folder, env=env, capture_output=True, text=True)
    if done.returncode:
        raise ValueError(f"uv cannot export it:\n{text.excerpt(done.stderr)}")
    rows = text.strip_colour(done.stdout).splitlines()
    return [row for row in rows if not pasted.is_blank_or_comment(row)]


def _stand_in_project(lock: _Toml) -> str:
    """Returns a minimal pyproject.toml. uv insists on one, but needs only the project's name."""
    roots = [each["name"] for each in lock["package"] if "." in each["source"].values()]
    project = f'[project]\nname = {json.dumps(roots[0])}\nversion = "0"\n' if roots else ""
    return f"{project}[tool.uv.workspace]\nmembers = []\n"


def _read_poetry(lock: _Toml, reading: ListContext) -> Listing:
    """Reads a poetry.lock.

    We cannot have Poetry export it: the exporter is a plugin, and needs the pyproject.toml that the
    lock file was made from.
    """
    entries = lock.get("package", [])
    wanted = [entry for entry in entries if not entry.get("optional")]
    if all("groups" in entry for entry in entries):  # Poetry 2 or later wrote it
        wanted = [entry for entry in wanted if _applies_in_a_group(entry, reading)]
        extras = list(lock.get("extras", {}))
        notes = _left_out_note("Extras", extras, "poetry export --extras NAME")
    else:
        unneeded = _only_for_other_platforms(wanted, reading)
        wanted = [entry for entry in wanted if canonicalize_name(entry["name"]) not in unneeded]
        names = [entry["name"] for entry in entries if entry not in wanted]
        notes = _left_out_note("Packages for extras or other platforms", names, "poetry export")
    return Listing([_poetry_line(entry, reading) for entry in wanted], notes)


def _applies_in_a_group(entry: _Toml, reading: ListContext) -> bool:
    """Returns whether any dependency group of a Poetry 2 lock needs the package on this Python."""
    markers = entry.get("markers")  # one for all groups, or a table with one for each
    for group in entry["groups"]:
        marker = markers.get(group) if isinstance(markers, dict) else markers
        if not marker or reading.applies(Marker(marker)):
            return True
    return False


def _only_for_other_platforms(entries: list[_Toml], reading: ListContext) -> set[str]:
    """Returns the names of the packages in a Poetry 1 lock that this platform does not need.

    Such a lock has markers only on dependencies. If click needs colorama on Windows alone, and
    nothing else needs it, then colorama is unneeded on Linux. So is whatever only colorama needs.
    """
    dependants: dict[str, set[str]] = {}  # for each dependency, the packages that need it here
    for entry in entries:
        for name, dependency in entry.get("dependencies", {}).items():
            needed_by = dependants.setdefault(canonicalize_name(name), set())
            if _dependency_applies(dependency, reading):
                needed_by.add(canonicalize_name(entry["name"]))
    unneeded: set[str] = set()
    while True:
        found = {name for name, needed_by in dependants.items() if needed_by <= unneeded}
        if found <= unneeded:
            return unneeded
        unneeded |= found


def _dependency_applies(dependency: Any, reading: ListContext) -> bool:
    """Returns whether a dependency in a Poetry 1 lock may apply to this platform.

    A dependency is a version range, a table that may have markers, or a list of those.
    """
    alternatives = dependency if isinstance(dependency, list) else [dependency]
    for alternative in alternatives:
        marker = alternative.get("markers", "") if isinstance(alternative, dict) else ""
        if not marker or "extra" in marker or reading.applies(Marker(marker)):
            return True
    return False


def _poetry_line(entry: _Toml, reading: ListContext) -> Line:
    name, source = entry["name"], entry.get("source", {})
    match source.get("type"):
        case None:
            return package(name, entry["version"])
        case "legacy":  # Poetry's name for any index other than PyPI
            return package(name, entry["version"], options=_index_options(source["url"], reading))
        case "git":
            url = _vcs_url("git", source["url"], source["resolved_reference"])
            return from_url(name, _with_subdirectory(url, source.get("subdirectory")))
        case _:
            return from_url(name, _with_subdirectory(source["url"], source.get("subdirectory")))


def _read_pylock(table: _Toml, reading: ListContext) -> Iterator[Line]:
    """Yields the packages that a pylock.toml installs with its default groups and no extras."""
    try:
        lock = Pylock.from_dict(table)
    except PylockValidationError as error:
        raise ValueError(str(error)) from error
    chosen = {"extras": frozenset[str](), "dependency_groups": frozenset(lock.default_groups or ())}
    for entry in lock.packages:
        if not entry.marker or entry.marker.evaluate({**reading.markers(), **chosen}, "lock_file"):
            yield _pylock_line(entry, reading)


def _pylock_line(entry: Package, reading: ListContext) -> Line:
    if vcs := entry.vcs:
        place = vcs.url or (reading.folder / (vcs.path or "")).resolve().as_uri()
        url = _vcs_url(vcs.type, place, vcs.commit_id)
        return from_url(entry.name, _with_subdirectory(url, vcs.subdirectory))
    if archive := entry.archive:
        place = archive.url or archive.path or ""
        return from_url(entry.name, _with_subdirectory(place, archive.subdirectory))
    if entry.directory:
        return from_url(entry.name, entry.directory.path)
    file = entry.wheels[0] if entry.wheels else entry.sdist
    assert file
    if not entry.version:
        raise ValueError(f"it gives no version for {entry.name}")
    path = file.url if file.url and file.url.startswith("file:") else file.path
    index = entry.index
    if not index and path:  # the folder of a local file serves as its index
        index = os.path.dirname(path) or "."
    options = _index_options(index, reading) if index else ()
    return package(entry.name, str(entry.version), options=options)


def _index_options(place: str, reading: ListContext) -> tuple[str, ...]:
    """Returns pip's options for installing from a URL or folder that a lock file names.

    A real index takes --index-url. A single page or a plain folder of files takes --find-links.
    """
    if "://" in place and not place.startswith("file:"):
        option = "--find-links" if place.endswith(".html") else "--index-url"
        return option, place.rstrip("/")
    folder = (reading.folder / unquote(place.removeprefix("file://"))).resolve()
    is_index = any(folder.glob("*/index.html"))
    return ("--index-url", folder.as_uri()) if is_index else ("--find-links", str(folder))


def _vcs_url(system: str, url: str, commit: str) -> str:
    """Returns pip's URL for a commit of a repository, such as `git+https://host/repo@1a2b3c`."""
    if "://" not in url:  # the short form of SSH: git@host:repo
        url = f"ssh://{url.replace(':', '/', 1)}"
    return f"{system}+{url.removeprefix(f'{system}+')}@{commit}"


def _with_subdirectory(url: str, subdirectory: str | None) -> str:
    return f"{url}#subdirectory={subdirectory}" if subdirectory else url


def _left_out_note(what: str, names: list[str], export: str) -> tuple[str, ...]:
    """Returns a note on how to get the packages or extras that were left out, if there are any."""
    listed = ", ".join(text.abridged(names, 5))
    note = f"{what} are left out: {listed}. To have them, give what `{export}` prints."
    return (note,) if names else ()
