"""Installs a plan of `packages.py` into the Python that runs this, or into a new environment.

That Python may be an image's: 3.8 or later, with no bisector. The argument is the new environment,
or else --after-build, to put back the versions that a build has replaced.
"""

import json
import os
import re
import shutil
import subprocess
import sys
import sysconfig
from importlib import import_module, invalidate_caches, metadata, util
from typing import Any, Dict, Iterable, Iterator, List  # noqa: UP035

HERE = os.path.dirname(os.path.abspath(__file__))
PIP = [sys.executable, "-m", "pip", "--disable-pip-version-check"]
_ONLY_FOR_PIP = {"--prefer-binary", "--use-feature"}
_PlanJson = Dict[str, Any]  # noqa: UP006
_Arguments = List[str]  # noqa: UP006


def run(*words: str) -> None:
    if subprocess.call(words):
        sys.exit(1)


def installer(action: str, packages: _Arguments) -> _Arguments:
    """uv is faster, but ignores pip's settings."""
    # As pip does in a requirements file, where a token for an index is often given so.
    packages = [re.sub(r"\$\{(\w+)\}", lambda v: os.getenv(v[1]) or v[0], e) for e in packages]
    has_pip = util.find_spec("pip")
    if shutil.which("uv") and not (has_pip and needs_pip(packages)):
        options = options_for_uv(packages) if action == "install" else []
        words = [word for word in packages if word != "--prefer-binary"]
        return ["uv", "pip", action, "--python", sys.executable, *options, *words]
    if not has_pip:
        sys.exit(f"ERROR: {sys.executable} has no pip; install pip or uv")
    if action == "uninstall":
        return [*PIP, action, "--yes", *packages]
    # pip refuses to replace what the system installed, but can put another version before it.
    names = {plain(re.split(r"[^\w.-]", package)[0]) for package in packages if package[0] != "-"}
    found = installed()
    by_system = [name for name in names & set(found) if found[name].read_text("RECORD") is None]
    options = ["--ignore-installed"] if by_system else []
    return [*PIP, action, "--no-warn-conflicts", *options, *packages]


def needs_pip(words: _Arguments) -> bool:
    settings = subprocess.run([*PIP, "config", "list"], capture_output=True, text=True).stdout
    has_settings = re.search("index|find-links|cert|constraint", settings)
    return bool(has_settings or _ONLY_FOR_PIP.intersection(words))


def options_for_uv(words: _Arguments) -> _Arguments:
    """It is to look where pip would: uv alone stops at the first index that has the name."""
    options = []
    for name in ("index-url", "extra-index-url", "find-links"):
        values = os.getenv(f"PIP_{name.upper().replace('-', '_')}", "").split()
        if name != "index-url" or "--index-url" not in words:
            options += [f"--{name}={value}" for value in values]
    if os.getenv("PIP_NO_INDEX", "0").lower() in ("1", "true", "yes", "on"):
        options.append("--no-index")
    if any(word.startswith("--extra-index-url") for word in (*options, *words)):
        options.append(f"--index-strategy={os.getenv('UV_INDEX_STRATEGY', 'unsafe-best-match')}")
    return options


def plain(name: str) -> str:
    return re.sub(r"[-_.]+", "-", name).lower()


def installed() -> "dict[str, metadata.Distribution]":
    """Of two with one name, the first on the path is in effect."""
    invalidate_caches()
    found = reversed(list(metadata.distributions()))
    return {plain(each.metadata["Name"] or ""): each for each in found}


def go_on_in_new_environment(folder: str, conda: _Arguments) -> None:
    """It borrows this Python's pip, which stands behind any that the list has."""
    python, pip = os.path.join(folder, "bin", "python"), util.find_spec("pip")
    if os.path.lexists(folder):
        shutil.rmtree(folder)
    if conda:
        conda_program = import_module("conda_program")
        conda_program.create(folder, conda)
        if not os.path.exists(record := os.path.join(HERE, "activation.json")):
            conda_program.activate(folder, record)  # of several, only the first is active
        if os.path.exists(python):
            os.execv(python, [python, "-B", __file__])
    run(sys.executable, "-Bm", "venv", "--without-pip", folder)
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


def parsed(requirement: str) -> Any:
    """pip's copy of `packaging` fits this Python. Ours lies beside this file."""
    module = "pip._vendor.packaging" if util.find_spec("pip") else "packaging"
    return import_module(f"{module}.requirements").Requirement(requirement)


def needs(package: metadata.Distribution, extras: Iterable[str] = ()) -> Iterator[Any]:
    for line in package.requires or []:
        try:
            needed = parsed(line)
        except ValueError:  # old releases have such lines, and installers pass over them
            continue
        if not needed.marker or any(needed.marker.evaluate({"extra": e}) for e in ("", *extras)):
            needed.marker = None
            yield needed


def missing(plan: _PlanJson) -> _Arguments:
    """What the listed packages need, and neither list says anything about."""
    found, lacking, seen = installed(), [], set()
    waiting = [parsed(each) for each in plan["completed"] if "://" not in each]
    while waiting:
        wanted = waiting.pop()
        name = plain(wanted.name)
        if name in plan["absent"] or str(wanted) in seen:
            continue
        seen.add(str(wanted))
        if name in found:
            waiting += needs(found[name], wanted.extras)
        else:
            lacking.append(str(wanted))
    return sorted(lacking)


def install_with_dependencies(wanted: _Arguments, plan: _PlanJson) -> None:
    options, before = plan["options"], installed()
    if plan["constraints"]:
        with open(os.path.join(HERE, "constraints.txt"), "w") as file:
            file.write("\n".join(plan["constraints"]))
        options = [*options, "--constraint", file.name]
    run(*installer("install", [*options, *wanted]))
    if strays := [name for name in plan["absent"] if name in installed() and name not in before]:
        run(*installer("uninstall", strays))


def prefer_plain_releases(plan: _PlanJson) -> None:
    """The pin ==2.0 takes 2.0+cpu where an index has both, but those are two points."""
    found = installed()
    for name, _, version in (pin.partition("==") for pin in plan["wanted"]):
        package = found.get(plain(name.partition("[")[0]))
        if version and package and "+" in package.version and "+" not in version:
            subprocess.call(installer("install", [*plan["options"], f"{name}==={version}"]))


def check_requirements(plan: _PlanJson) -> None:
    found = installed()
    for name, package in found.items():
        for needed in needs(package):
            pair, have = {name, plain(needed.name)}, found.get(plain(needed.name))
            met = have is not None and needed.specifier.contains(have.version, prereleases=True)
            if not met and all(pair & set(side) for side in plan["sides"]):
                sys.exit(f"ERROR: {name} {package.version} requires {needed}")


def install_project() -> None:
    """A project that does not install may still import from the checkout, so this may fail."""
    if os.path.exists("pyproject.toml") or os.path.exists("setup.py"):
        subprocess.call(installer("install", ["--no-deps", "--editable", "."]))


def install(plan: _PlanJson) -> None:
    # Even the system's Python is the point's own here: it is a container's.
    os.environ.update(PIP_BREAK_SYSTEM_PACKAGES="1", UV_BREAK_SYSTEM_PACKAGES="1")
    os.environ.update(PIP_ROOT_USER_ACTION="ignore", PIP_REQUIRE_VIRTUALENV="0")
    if plan["tools"]:  # first, so that the list's pins win
        run(*installer("install", plan["tools"]))
    if plan["remove"]:
        run(*installer("uninstall", plan["remove"]))
    for words in plan["pins"]:
        run(*installer("install", words))
    if wanted := [*plan["wanted"], *missing(plan)]:
        install_with_dependencies(wanted, plan)
        prefer_plain_releases(plan)


def held_versions(plan: _PlanJson) -> "dict[str, str]":
    return {name: each.version for name, each in installed().items() if name in plan["held"]}


def main(plan: _PlanJson) -> None:
    record = os.path.join(HERE, "held.json")
    if sys.argv[1:] == ["--after-build"]:
        with open(record) as file:
            if json.load(file) != held_versions(plan):
                print("The build has replaced packages that the point holds. They are put back.")
                install(plan)
        return
    if plan["from_nothing"] and sys.argv[1:]:
        go_on_in_new_environment(sys.argv[1], plan["conda"])
    install(plan)
    if all(plan["sides"]):
        check_requirements(plan)
    if plan["project"]:
        install_project()
    with open(record, "w") as file:
        json.dump(held_versions(plan), file)


if __name__ == "__main__":
    with open(os.path.join(HERE, "plan.json")) as plan_file:
        main(json.load(plan_file))
