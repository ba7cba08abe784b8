"""What a point installs into $BISECTOR_DRIVER_DIR, and the variables that put it in effect."""

import json
import os
import shlex
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from bisector.catalogues.mix import REST_OF_IMAGE, Mix
from bisector.model import Point
from bisector.probe.job import Setup
from bisector.runtimes.base import UNSET

_PROGRAM = Path(__file__).with_name("pip_program.py")


def install_script(setup: Setup, point: Point, search: str) -> str:
    """Empty if there is nothing to install."""
    driver, mix = setup.recipe.driver, setup.mix
    own = driver.install if point.driver is not None or (mix and mix.handed_over) else None
    if point.source and driver.source:
        own = driver.source.install
    if not (plan := _plan(setup, point)):
        return own or ""
    ours = f"python3 -c {shlex.quote(_PROGRAM.read_text())} {shlex.quote(json.dumps(plan))}"
    # A build may install into the environment, and no later search should find that there.
    ours += f" # {search}" if plan["isolated"] and setup.recipe.build.run else ""
    return f"(\n{own}\n)\n{ours}" if own else ours


def variables(setup: Setup, point: Point, folder: str, old: Mapping[str, str]) -> dict[str, str]:
    """`folder`: $BISECTOR_DRIVER_DIR, if there is one yet. `old`: the variables so far."""
    new = {}
    if mix := setup.mix:
        new = {e.name: e.value for e in mix.lines(point).values() if e.kind == "variable"}
        new |= {UNSET: " ".join(names)} if (names := mix.removed(point, "variable")) else {}
    if folder and ((plan := _plan(setup, point)) or setup.recipe.driver.package):
        # By PYTHONPATH too, for a command that names its Python by a path or in a script.
        ours = {"PATH": [f"{folder}/python/bin"], "PYTHONPATH": [f"{folder}/python/site"]}
        ours["PYTHONPATH"] += [folder] if not plan else []  # as the user's own install fills it
        for name, first in ours.items():
            new[name] = os.pathsep.join(filter(None, [*first, new.get(name, old.get(name))]))
        new |= {"VIRTUAL_ENV": f"{folder}/python"} if plan and plan["isolated"] else {}
    return new


def _plan(setup: Setup, point: Point) -> dict[str, Any] | None:
    plan: dict[str, Any] = {"isolated": False, "resolve": False, "unlike": [[], []]}
    plan |= {"install": [], "hide": [], "options": [], "tools": []}
    driver, mix = setup.recipe.driver, setup.mix
    if mix and mix.has_packages and REST_OF_IMAGE not in point.changes:
        return plan | _for_mix(setup, mix, point)
    own_install = point.source and driver.source and driver.source.install
    if not driver.package or point.driver is None or own_install:
        return None
    wanted = [f"{name}=={point.driver}" for name in driver.package]
    return plan | {"resolve": True, "install": [".", *wanted[1:]] if point.source else wanted}


def _for_mix(setup: Setup, mix: Mix, point: Point) -> dict[str, Any]:
    lines = mix.lines(point)
    options = [line for side in (mix.good, mix.bad) for line in side.values()]
    options = list(dict.fromkeys(line for line in options if line.kind == "option"))
    between = [point.release.partition("==")[0]] if point.release else []
    tools = ["pytest"] * (setup.recipe.test.runner == "pytest") + ["pip"] * bool(
        setup.recipe.build.run
    )
    return {
        "isolated": not mix.layered,
        "install": [line.text for line in lines.values() if line.kind == "package"],
        "options": [word for line in options for word in line.text.split()],
        "tools": [tool for tool in tools if tool not in lines],
        "hide": [n for n in mix.removed(point, "package") if mix.layered and n in mix.good],
        "unlike": [point.changes, sorted({*mix.differences} - {*point.changes}) + between],
    }
