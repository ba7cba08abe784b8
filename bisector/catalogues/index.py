"""The releases of Python packages, from the index that pip is set up for."""

import re
import shutil
import subprocess
import sys
from collections.abc import Sequence
from functools import partial

from packaging.version import Version

from bisector import faults, text
from bisector.errors import UsageError
from bisector.progress import waiting


def releases(packages: Sequence[str], *, for_any_python: bool) -> list[str]:
    """Those that all of them have, oldest first. Yanked ones are left out."""
    with waiting(f"the index to list {', '.join(packages)}"):
        each = [faults.persist(partial(_listed, name, for_any_python)) for name in packages]
    if not (common := set(each[0]).intersection(*each)):
        raise UsageError(f"{' and '.join(packages)} have no version in common")
    return sorted(common, key=Version)


def without_prereleases(versions: Sequence[str]) -> list[str]:
    """Unless an end is one, as when the user follows nightlies."""
    if Version(versions[0]).is_prerelease or Version(versions[-1]).is_prerelease:
        return list(versions)
    return [version for version in versions if not Version(version).is_prerelease]


def newest(versions: Sequence[str]) -> str:
    return max(versions, key=lambda version: (not Version(version).is_prerelease, Version(version)))


def _listed(package: str, for_any_python: bool) -> list[str]:
    name = package.partition("[")[0]
    options = ["--pre", *["--ignore-requires-python"] * for_any_python]
    # The user's Python first: which wheels fit depends on it.
    for python in filter(None, (shutil.which("python3"), sys.executable)):
        command = [python, "-m", "pip", "index", "versions", *options, name]
        done = subprocess.run(command, stdin=subprocess.DEVNULL, capture_output=True, text=True)
        if listed := re.search(r"(?m)^Available versions: (.+)", done.stdout):
            return listed[1].split(", ")
        if "No module named pip" not in done.stderr:
            break
    faults.raise_if_network_down(done.stderr)
    raise UsageError(f"pip lists no release of {name}:\n{text.excerpt(done.stderr)}")
