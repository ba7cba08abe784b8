"""Carries out a plan of `packages.py`, in the Python that runs this or in a new environment.

That Python may be an image's, so this must run under Python 3.8, and without bisector. The plan is
the file plan.json beside this one.

The argument is the folder for a new environment. With --after-build in its place, the program puts
back the versions that a build has replaced.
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
    """Runs a command, and exits if it fails."""
    if subprocess.call(words):
        sys.exit(1)


def installer_command(action: str, packages: _Arguments) -> _Arguments:
    """Returns the command to "install" or "uninstall" packages.

    It uses uv, which is faster, unless pip has settings or options that uv would ignore.
    """
    packages = [expand_variables(word) for word in packages]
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
    names = {normalised(re.split(r"[^\w.-]", word)[0]) for word in packages if word[0] != "-"}
    found = installed()
    by_system = [name for name in names & set(found) if found[name].read_text("RECORD") is None]
    options = ["--ignore-installed"] if by_system else []
    return [*PIP, action, "--no-warn-conflicts", *options, *packages]


def expand_variables(word: str) -> str:
    """Fills in ${NAME}, as pip does in a requirements file. An index's token is often given so."""
    return re.sub(r"\$\{(\w+)\}", lambda match: os.getenv(match[1]) or match[0], word)


def needs_pip(words: _Arguments) -> bool:
    """Says whether pip's configuration, or one of these arguments, rules uv out."""
    settings = subprocess.run([*PIP, "config", "list"], capture_output=True, text=True).stdout
    has_settings = re.search("index|find-links|cert|constraint", settings)
    return bool(has_settings or _ONLY_FOR_PIP.intersection(words))


def options_for_uv(words: _Arguments) -> _Arguments:
    """Returns the options that make uv look for packages where pip would.

    By itself, uv ignores pip's variables, and stops at the first index that has the name.
    """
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


def normalised(name: str) -> str:
    return re.sub(r"[-_.]+", "-", name).lower()


def installed() -> "dict[str, metadata.Distribution]":
    """Returns the installed packages by name. Of two with one name, the first on the path wins."""
    invalidate_caches()
    found = reversed(list(metadata.distributions()))
    return {normalised(each.metadata["Name"] or ""): each for each in found}


def restart_in_new_environment(folder: str, conda: _Arguments) -> None:
    """Makes an empty environment in `folder`, and replaces this process with a run inside it.

    `conda` has the arguments of `conda create`, if the list has conda packages.
    """
    python = os.path.join(folder, "bin", "python")
    pip = util.find_spec("pip")
    if os.path.lexists(folder):
        shutil.rmtree(folder)
    if conda:
        conda_program = import_module("conda_program")
        conda_program.create(folder, conda)
        record = os.path.join(HERE, "activation.json")
        if not os.path.exists(record):  # of a point's environments, only the first is active
            conda_program.activate(folder, record)
        if os.path.exists(python):
            os.execv(python, [python, "-B", __file__])
    run(sys.executable, "-Bm", "venv", "--without-pip", folder)
    if pip and pip.origin:
        # Borrow this Python's pip. A .pth file puts it behind any pip that the list installs.
        shutil.copytree(os.path.dirname(pip.origin), os.path.join(folder, "borrowed", "pip"))
        site = sysconfig.get_path("purelib", "posix_prefix", {"base": folder})
        with open(os.path.join(site, "borrowed.pth"), "w") as file:
            file.write(os.path.join(folder, "borrowed") + "\n")
    for name in ("pip", "pip3"):
        with open(os.path.join(folder, "bin", name), "w") as file:
            file.write('#!/bin/sh\nexec "${0%/*}/python" -m pip "$@"\n')
        os.chmod(file.name, 0o755)
    os.execv(python, [python, __file__])


def parse_requirement(requirement: str) -> Any:
    """Parses a requirement with pip's copy of `packaging`, which is sure to suit this Python.

    If there is no pip, it uses our copy, which lies beside this file.
    """
    module = "pip._vendor.packaging" if util.find_spec("pip") else "packaging"
    return import_module(f"{module}.requirements").Requirement(requirement)


def dependencies(package: metadata.Distribution, extras: Iterable[str] = ()) -> Iterator[Any]:
    """Yields the requirements of a package that apply on this machine, with these extras."""
    for line in package.requires or []:
        try:
            needed = parse_requirement(line)
        except ValueError:  # old releases have such lines, and installers pass over them
            continue
        if not needed.marker or any(needed.marker.evaluate({"extra": e}) for e in ("", *extras)):
            needed.marker = None
            yield needed


def missing_dependencies(plan: _PlanJson) -> _Arguments:
    """Returns the listed packages' dependencies that are neither installed nor to stay absent."""
    found = installed()
    lacking = []
    seen = set()
    waiting = [parse_requirement(each) for each in plan["completed"] if "://" not in each]
    while waiting:
        wanted = waiting.pop()
        name = normalised(wanted.name)
        if name in plan["absent"] or str(wanted) in seen:
            continue
        seen.add(str(wanted))
        if name in found:
            waiting += dependencies(found[name], wanted.extras)
        else:
            lacking.append(str(wanted))
    return sorted(lacking)


def install_with_dependencies(wanted: _Arguments, plan: _PlanJson) -> None:
    """Installs packages within the plan's constraints, and removes any that had to stay absent."""
    options = plan["options"]
    before = installed()
    if plan["constraints"]:
        with open(os.path.join(HERE, "constraints.txt"), "w") as file:
            file.write("\n".join(plan["constraints"]))
        options = [*options, "--constraint", file.name]
    run(*installer_command("install", [*options, *wanted]))
    if strays := [name for name in plan["absent"] if name in installed() and name not in before]:
        run(*installer_command("uninstall", strays))


def prefer_plain_releases(plan: _PlanJson) -> None:
    """Tries to replace a local version such as 2.0+cpu, if the plan asked for plain 2.0.

    The pin ==2.0 takes 2.0+cpu if an index has both, but to a search they are two points.
    """
    found = installed()
    for name, _, version in (pin.partition("==") for pin in plan["wanted"]):
        package = found.get(normalised(name.partition("[")[0]))
        if version and package and "+" in package.version and "+" not in version:
            subprocess.call(installer_command("install", [*plan["options"], f"{name}==={version}"]))


def check_requirements(plan: _PlanJson) -> None:
    """Exits if mixing the two lists has left a package with a dependency that it rejects."""
    found = installed()
    for name, package in found.items():
        for needed in dependencies(package):
            needed_name = normalised(needed.name)
            have = found.get(needed_name)
            met = have is not None and needed.specifier.contains(have.version, prereleases=True)
            spans_both_sides = all(name in side or needed_name in side for side in plan["sides"])
            if not met and spans_both_sides:
                sys.exit(f"ERROR: {name} {package.version} requires {needed}")


def install_project() -> None:
    """Installs the checkout as editable. A failure is ignored, since it may import even so."""
    if os.path.exists("pyproject.toml") or os.path.exists("setup.py"):
        subprocess.call(installer_command("install", ["--no-deps", "--editable", "."]))


def install(plan: _PlanJson) -> None:
    # If this is a system's Python, the system is the point's container, so changing it is safe.
    os.environ.update(PIP_BREAK_SYSTEM_PACKAGES="1", UV_BREAK_SYSTEM_PACKAGES="1")
    os.environ.update(PIP_ROOT_USER_ACTION="ignore", PIP_REQUIRE_VIRTUALENV="0")
    if plan["tools"]:  # first, so that the list's pins win
        run(*installer_command("install", plan["tools"]))
    if plan["remove"]:
        run(*installer_command("uninstall", plan["remove"]))
    for words in plan["pins"]:
        run(*installer_command("install", words))
    if wanted := [*plan["wanted"], *missing_dependencies(plan)]:
        install_with_dependencies(wanted, plan)
        prefer_plain_releases(plan)


def held_versions(plan: _PlanJson) -> "dict[str, str]":
    """Returns the installed versions of the packages that no build may change."""
    return {name: each.version for name, each in installed().items() if name in plan["held"]}


def main(plan: _PlanJson) -> None:
    record = os.path.join(HERE, "held.json")
    if sys.argv[1:] == ["--after-build"]:
        with open(record) as file:
            if json.load(file) != held_versions(plan):
                print("The build has replaced packages that are under test. They are put back.")
                install(plan)
        return
    if plan["from_nothing"] and sys.argv[1:]:
        restart_in_new_environment(sys.argv[1], plan["conda"])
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
