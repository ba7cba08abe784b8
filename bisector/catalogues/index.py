"""The releases of Python packages, from the index that pip is set up for.

pip does the asking, so its settings and credentials apply. `pip index versions` leaves yanked
releases out, but `pip download` logs every file that it could use. The difference is the yanked.
"""

import os
import re
import shutil
import subprocess
import sys
from collections.abc import Iterable, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import partial

from packaging.utils import canonicalize_name
from packaging.version import Version

from bisector import faults, text
from bisector.errors import UsageError
from bisector.progress import waiting
from bisector.sources.version_names import parsed

_FOUND = re.compile(r"(?m)^\s*Found link .*, version: (\S+)$")
_AVAILABLE = re.compile(r"(?m)^Available versions: (.+)")
_ONLY_FOR_INSTALLS = "--prefer-binary", "--require-hashes"
_PIP_SETTINGS = {"PIP_QUIET": "0", "PIP_REQUIRE_VIRTUALENV": "0"}

_yanked: dict[str, set[Version]] = {}  # of each package that has been listed


def releases(packages: Sequence[str], options: Sequence[str] = ()) -> list[str]:
    """Those that all of them have, oldest first, and the yanked ones too. `options` are pip's."""
    options = [option for option in options if option not in _ONLY_FOR_INSTALLS]
    with waiting(f"the index to list {', '.join(packages)}"):
        each = [faults.persist(partial(_listed, _name(name), options)) for name in packages]
    # The pin ==2.1.0 also installs 2.1.0+cu121.
    pins = [{*listed, *(Version(version.public) for version in listed)} for listed in each]
    if not (common := {v for listed in each for v in listed if all(v in known for known in pins)}):
        raise UsageError(f"{' and '.join(packages)} have no version in common")
    return list(map(str, sorted(common)))


def yanked(packages: Iterable[str], version: str) -> list[str]:
    """Those of them whose release is yanked, as far as `releases` has seen. It asks no index."""
    return [name for name in map(_name, packages) if parsed(version) in _yanked.get(name, ())]


def without_prereleases(versions: Sequence[str]) -> list[str]:
    """Unless an end is one, as when the user follows nightlies."""
    if Version(versions[0]).is_prerelease or Version(versions[-1]).is_prerelease:
        return list(versions)
    return [version for version in versions if not Version(version).is_prerelease]


def newest(packages: Sequence[str], versions: Sequence[str]) -> str:
    """The one that pip would choose."""

    def rank(version: str) -> tuple[bool, bool, Version]:
        return not yanked(packages, version), not Version(version).is_prerelease, Version(version)

    return max(versions, key=rank)


def _name(package: str) -> str:
    return canonicalize_name(package.partition("[")[0])


def _listed(name: str, options: Sequence[str]) -> set[Version]:
    requests = ["download", "-vv", "--no-deps", f"{name}===none"], ["index", "versions", name]
    with ThreadPoolExecutor() as pool:
        download, index = pool.map(lambda words: _pip(*words, "--pre", *options), requests)
    available = _AVAILABLE.search(index.stdout)
    current = _valid(available[1].split(", ") if available else ())
    if not (every := _valid(_FOUND.findall(download.stdout)) | current):
        faults.raise_if_network_down(index.stderr)
        raise UsageError(f"pip lists no release of {name}:\n{text.excerpt(index.stderr)}")
    if not _FOUND.search(download.stdout):  # or else the yanked ones would be lost unnoticed
        faults.raise_if_network_down(download.stderr)
    _yanked[name] = set() if "unknown command" in index.stderr else every - current  # pip < 21.2
    return every


def _valid(versions: Iterable[str]) -> set[Version]:
    """Old releases have names like 0.3.2f.dev, which today's installers refuse."""
    return set(filter(None, map(parsed, versions)))


def _pip(*words: str) -> subprocess.CompletedProcess[str]:
    # The user's Python first: which wheels fit depends on it.
    for python in filter(None, (shutil.which("python3"), sys.executable)):
        done = subprocess.run(
            [python, "-m", "pip", "--disable-pip-version-check", "--no-input", *words],
            stdin=subprocess.DEVNULL,
            capture_output=True,
            text=True,
            env=os.environ | _PIP_SETTINGS,
        )
        if "No module named pip" not in done.stderr:
            break
    return done
