"""Installs a plan of `packages.py` into the Python that runs this, or into a new environment.

That Python may be an image's: 3.8 or later, with no bisector. The argument is the new environment.
"""

import json
import os
import re
import shutil
import subprocess
import sys
import sysconfig
from importlib import metadata, util
from typing import Any, Dict, List  # noqa: UP035

PIP = [sys.executable, "-m", "pip", "--disable-pip-version-check"]
_Plan = Dict[str, Any]  # noqa: UP006
_Words = List[str]  # noqa: UP006


def run(*words: str) -> None:
    if subprocess.call(words):
        sys.exit(1)


def installer(action: str, packages: _Words) -> _Words:
    """uv is faster, but ignores pip's settings."""
    if shutil.which("uv"):
        settings = subprocess.run([*PIP, "config", "list"], capture_output=True, text=True).stdout
        if not re.search("index|find-links|cert|constraint", settings):
            return ["uv", "pip", action, "--python", sys.executable, *packages]
    if not util.find_spec("pip"):
        sys.exit(f"ERROR: {sys.executable} has no pip; install pip or uv")
    if action == "uninstall":
        return [*PIP, action, "--yes", *packages]
    # pip refuses to replace what the system installed, but can put another version before it.
    names = {plain(re.split(r"[^\w.-]", package)[0]) for package in packages}
    found = installed()
    by_system = [name for name in names & set(found) if found[name].read_text("RECORD") is None]
    options = ["--ignore-installed"] if by_system else []
    return [*PIP, action, "--no-warn-conflicts", *options, *packages]


def plain(name: str) -> str:
    return re.sub(r"[-_.]+", "-", name).lower()


def installed() -> "dict[str, metadata.Distribution]":
    """Of two with one name, the first on the path is in effect."""
    found = reversed(list(metadata.distributions()))
    return {plain(each.metadata["Name"] or ""): each for each in found}


def go_on_in_new_environment(folder: str) -> None:
    """It borrows this Python's pip, which stands behind any that the list has."""
    run(sys.executable, "-Bm", "venv", "--without-pip", "--clear", folder)
    python, pip = os.path.join(folder, "bin", "python"), util.find_spec("pip")
    if pip and pip.origin:
        shutil.copytree(os.path.dirname(pip.origin), os.path.join(folder, "borrowed", "pip"))
        site = sysconfig.get_path("purelib", "posix_prefix", {"base": folder})
        with open(os.path.join(site, "borrowed.pth"), "w") as file:
            file.write(os.path.join(folder, "borrowed") + "\n")
    for name in ("pip", "pip3"):
        with open(os.path.join(folder, "bin", name), "w") as file:
            file.write('#!/bin/sh\nexec "${0%/*}/python" -m pip "$@"\n')
        os.chmod(file.name, 0o755)
    os.execv(python, [python, __file__])


def check_requirements(plan: _Plan) -> None:
    if not util.find_spec("pip"):
        return
    from pip._vendor.packaging.requirements import Requirement

    found = installed()
    for name, package in found.items():
        for needed in map(Requirement, package.requires or []):
            pair, have = {name, plain(needed.name)}, found.get(plain(needed.name))
            applies = not needed.marker or needed.marker.evaluate({"extra": ""})
            met = have is not None and needed.specifier.contains(have.version, prereleases=True)
            if applies and not met and all(pair & set(side) for side in plan["sides"]):
                sys.exit(f"ERROR: {name} {package.version} requires {needed}")


def main(plan: _Plan) -> None:
    if plan["from_nothing"] and sys.argv[1:]:
        go_on_in_new_environment(sys.argv[1])
    # Even the system's Python is the point's own here: it is a container's.
    os.environ.update(PIP_BREAK_SYSTEM_PACKAGES="1", UV_BREAK_SYSTEM_PACKAGES="1")
    os.environ.update(PIP_ROOT_USER_ACTION="ignore", PIP_REQUIRE_VIRTUALENV="0")
    if plan["tools"]:  # first, so that the list's pins win
        run(*installer("install", plan["tools"]))
    if plan["remove"]:
        run(*installer("uninstall", plan["remove"]))
    if plan["install"]:
        run(*installer("install", plan["install"]), *plan["options"])
    if all(plan["sides"]):
        check_requirements(plan)


if __name__ == "__main__":
    with open(os.path.splitext(__file__)[0] + ".json") as plan_file:
        main(json.load(plan_file))
