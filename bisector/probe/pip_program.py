"""Installs Python packages into a folder of their own. `packages.py` writes its plan.

It runs as text in the Python of the steps, which may be an image's: 3.8 or later, with no bisector.
"""

import json
import os
import re
import shutil
import subprocess
import sys
from importlib import metadata, util
from typing import Any, Dict, List  # noqa: UP035

HOME = os.path.join(os.environ.get("BISECTOR_DRIVER_DIR", ""), "python")
SITE = os.path.join(HOME, "site")
PIP = [sys.executable, "-m", "pip", "--disable-pip-version-check"]
_Plan = Dict[str, Any]  # noqa: UP006
_Words = List[str]  # noqa: UP006


def run(*words: str) -> None:
    if subprocess.call(words):
        sys.exit(1)


def installer() -> _Words:
    """uv is faster, but ignores pip's settings."""
    if shutil.which("uv"):
        settings = subprocess.run([*PIP, "config", "list"], capture_output=True, text=True).stdout
        if not re.search("index|find-links|cert|constraint", settings):
            return ["uv", "pip", "install", "--python", sys.executable]
    if not util.find_spec("pip"):
        sys.exit(f"ERROR: {sys.executable} has no pip; install pip or uv")
    return [*PIP, "install", "--no-warn-conflicts"]


def can_report() -> bool:
    """Ubuntu 22.04's pip cannot, and nor can uv. All dependencies are installed then."""
    usage = subprocess.run([*PIP, "install", "--help"], capture_output=True, text=True).stdout
    return "--report" in usage


def missing_dependencies(plan: _Plan) -> _Words:
    """What pip would add or move in this environment, which it does not touch."""
    report = os.path.join(HOME, "report.json")
    run(*PIP, "install", "--dry-run", "--quiet", "--report", report, *plan["install"])
    with open(report) as file:
        extra = [each["metadata"] for each in json.load(file)["install"] if not each["requested"]]
    return [f"{each['name']}=={each['version']}" for each in extra]


def make_venv(tools: _Words) -> None:
    run(sys.executable, "-m", "venv", "--without-pip", HOME)
    site = os.path.join(HOME, "lib", "python{}.{}".format(*sys.version_info), "site-packages")
    os.symlink(site, SITE)
    if tools:  # behind the list's own packages
        run(*installer(), "--target", os.path.join(HOME, "tools"), *tools)
        with open(os.path.join(site, "tools.pth"), "w") as file:
            file.write(os.path.join(HOME, "tools") + "\n")


def adopt_scripts() -> None:
    """They were written for the Python that installed them."""
    for scripts in (os.path.join(HOME, part, "bin") for part in ("tools", "site")):
        for name in os.listdir(scripts) if os.path.isdir(scripts) else ():
            with open(os.path.join(scripts, name), "rb") as file:
                content = file.read()
            with open(os.path.join(HOME, "bin", name), "wb") as file:
                file.write(re.sub(rb"\A#!.*python.*", b"#!/usr/bin/env python3", content))
            os.chmod(os.path.join(HOME, "bin", name), 0o755)


def hide(package: str) -> None:
    """One that lies below our folder cannot be removed, but its import can be made to fail."""
    tops = {
        file.parts[0] for file in metadata.files(package) or [] if file.suffix in (".py", ".so")
    }
    for module in filter(str.isidentifier, (top.partition(".")[0] for top in tops)):
        with open(os.path.join(SITE, f"{module}.py"), "w") as file:
            file.write(f"raise ModuleNotFoundError({f'No module named {module!r}'!r})\n")


def check_requirements(plan: _Plan, path: _Words) -> None:
    """A conflict that either list has too is the user's own, and is no reason to stop."""
    if not util.find_spec("pip"):
        return
    from pip._vendor.packaging.requirements import Requirement
    from pip._vendor.packaging.utils import canonicalize_name as plain

    # The first on the path is the one in effect.
    named = [(each.metadata["Name"] or "", each) for each in metadata.distributions(path=path)]
    found = {plain(name): each for name, each in named[::-1] if plain(name) not in plan["hide"]}
    for name, package in found.items():
        for needed in map(Requirement, package.requires or []):
            pair, have = {name, plain(needed.name)}, found.get(plain(needed.name))
            applies = not needed.marker or needed.marker.evaluate({"extra": ""})
            met = have is not None and needed.specifier.contains(have.version, prereleases=True)
            if applies and not met and all(pair & set(side) for side in plan["unlike"]):
                sys.exit(f"ERROR: {name} {package.version} requires {needed}")


def main(plan: _Plan) -> None:
    os.makedirs(os.path.join(HOME, "bin"))
    wanted = plan["install"]
    if plan["isolated"]:
        make_venv(plan["tools"])
    os.makedirs(SITE, exist_ok=True)
    options = [*plan["options"], "--no-deps"]
    if plan["resolve"] and can_report():
        wanted = [*wanted, *missing_dependencies(plan)]
    elif plan["resolve"]:
        options.remove("--no-deps")
    if wanted:
        run(*installer(), "--target", os.path.realpath(SITE), *options, *wanted)
    for package in plan["hide"]:
        hide(package)
    adopt_scripts()
    if all(plan["unlike"]):
        check_requirements(plan, [SITE] if plan["isolated"] else [SITE, *sys.path])


if __name__ == "__main__":
    main(json.loads(sys.argv[1]))
