"""Lists the releases of Python packages, from the index that pip is set up for.

We ask pip, so that the user's settings and credentials apply. A yanked release may well be the
culprit, but `pip index versions` leaves such releases out. So we also run `pip download` for a
version that does not exist, which logs every file that pip considers. A release that shows only in
that log is yanked.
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

# From `pip download -vv`: "  Found link https://files.test/six-1.16.0.tar.gz, version: 1.16.0"
_FOUND_LINK = re.compile(r"(?m)^\s*Found link .*, version: (\S+)$")
# From `pip index versions`: "Available versions: 1.16.0, 1.15.0"
_AVAILABLE_VERSIONS = re.compile(r"(?m)^Available versions: (.+)")
# A requirements file may have these options, but they do not apply to listing releases.
_INSTALL_ONLY_OPTIONS = "--prefer-binary", "--require-hashes"
# The user's settings must not silence pip, or stop it from running outside a virtual environment.
_PIP_SETTINGS = {"PIP_QUIET": "0", "PIP_REQUIRE_VIRTUALENV": "0"}

_yanked: dict[str, set[Version]] = {}  # by package name; filled in as packages are listed


def releases(packages: Sequence[str], options: Sequence[str] = ()) -> list[str]:
    """Returns the versions that all the packages have, oldest first, yanked ones included.

    `options` are passed on to pip.
    """
    options = [option for option in options if option not in _INSTALL_ONLY_OPTIONS]
    with waiting(f"the index to list {', '.join(packages)}"):
        listings = [
            faults.retry_on_fault(partial(_list_releases, _canonical_name(package), options))
            for package in packages
        ]
    # The pin ==2.1.0 also installs 2.1.0+cu121, so a package that has the latter offers both.
    offers = [{*listed, *(Version(version.public) for version in listed)} for listed in listings]
    common = {
        version
        for listed in listings
        for version in listed
        if all(version in offered for offered in offers)
    }
    if not common:
        raise UsageError(f"{' and '.join(packages)} have no version in common")
    return [str(version) for version in sorted(common)]


def yanked(packages: Iterable[str], version: str) -> list[str]:
    """Returns the names of the packages whose release of this version is yanked.

    This asks no index, so it knows only the packages that `releases` has listed.
    """
    names = map(_canonical_name, packages)
    return [name for name in names if parsed(version) in _yanked.get(name, ())]


def without_prereleases(versions: Sequence[str]) -> list[str]:
    """Drops the pre-releases from a range, unless an end is one, as when following nightlies."""
    if Version(versions[0]).is_prerelease or Version(versions[-1]).is_prerelease:
        return list(versions)
    return [version for version in versions if not Version(version).is_prerelease]


def newest(packages: Sequence[str], versions: Sequence[str]) -> str:
    """Returns the version that pip would choose, which avoids yanked releases and pre-releases."""

    def rank(version: str) -> tuple[bool, bool, Version]:
        return not yanked(packages, version), not Version(version).is_prerelease, Version(version)

    return max(versions, key=rank)


def _canonical_name(package: str) -> str:
    """Returns a package's normalised name without its extras: `jax` for `JAX[cuda]`."""
    return canonicalize_name(package.partition("[")[0])


def _list_releases(name: str, options: Sequence[str]) -> set[Version]:
    """Returns all releases of one package, and notes the yanked ones in `_yanked`."""
    commands = ["download", "-vv", "--no-deps", f"{name}===none"], ["index", "versions", name]
    with ThreadPoolExecutor() as pool:
        download, index = pool.map(lambda words: _run_pip(*words, "--pre", *options), commands)
    available = _AVAILABLE_VERSIONS.search(index.stdout)
    not_yanked = _valid_versions(available[1].split(", ") if available else ())
    all_releases = _valid_versions(_FOUND_LINK.findall(download.stdout)) | not_yanked
    if not all_releases:
        faults.raise_if_network_down(index.stderr)
        raise UsageError(f"pip lists no release of {name}:\n{text.excerpt(index.stderr)}")
    if not _FOUND_LINK.search(download.stdout):
        # If only the download lost the network, the yanked releases would be missing unnoticed.
        faults.raise_if_network_down(download.stderr)
    has_index_command = "unknown command" not in index.stderr  # it came with pip 21.2
    _yanked[name] = all_releases - not_yanked if has_index_command else set()
    return all_releases


def _valid_versions(versions: Iterable[str]) -> set[Version]:
    """Parses the versions, and drops those such as 0.3.2f.dev that today's installers refuse."""
    return set(filter(None, map(parsed, versions)))


def _run_pip(*words: str) -> subprocess.CompletedProcess[str]:
    """Runs the pip of the user's Python, or else of ours. The Python decides which wheels fit."""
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
