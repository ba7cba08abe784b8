"""What `--package` and `env` install at a point. `pip_program.py` carries the plan out."""

import json
import shutil
from dataclasses import asdict, dataclass, field
from pathlib import Path

from bisector.catalogues.mix import REST_OF_IMAGE, Mix
from bisector.model import Point
from bisector.probe.job import Setup

_PROGRAM = Path(__file__).with_name("pip_program.py")


@dataclass(frozen=True)
class Plan:
    install: list[str]
    options: list[str] = field(default_factory=list)
    remove: list[str] = field(default_factory=list)
    from_nothing: bool = False  # the environment is to have just these, and the tools
    tools: list[str] = field(default_factory=list)
    # The packages that are as in BAD, and those that are not. A conflict between two of them is
    # the mix's doing; any other is the user's own.
    sides: tuple[list[str], list[str]] = field(default_factory=lambda: ([], []))

    def write(self, folder: Path) -> Path:
        """Returns the program, which finds the plan beside itself."""
        (folder / "install.json").write_text(json.dumps(asdict(self)))
        return Path(shutil.copy(_PROGRAM, folder / "install.py"))


def plan(setup: Setup, point: Point) -> Plan | None:
    driver, mix = setup.recipe.driver, setup.mix
    if mix and mix.has_packages and REST_OF_IMAGE not in point.changes:
        return _for_mix(setup, mix, point)
    own_install = point.source and driver.source and driver.source.install
    if not driver.package or point.driver is None or own_install:
        return None
    if point.without == "driver":
        return Plan([], remove=[name.partition("[")[0] for name in driver.package])
    wanted = [f"{name}=={point.driver}" for name in driver.package]
    return Plan([".", *wanted[1:]] if point.source else wanted)


def _for_mix(setup: Setup, mix: Mix, point: Point) -> Plan:
    lines = mix.lines(point)
    both = (line for side in (mix.good, mix.bad) for line in side.values())
    options = dict.fromkeys(line.text for line in both if line.kind == "option")
    between = [point.release.partition("==")[0]] if point.release else []
    test = setup.recipe.test
    needs_pytest = "pytest" in f"{test.runner} {test.run}" and "pytest" not in lines
    return Plan(
        [line.text for line in lines.values() if line.kind == "package"],
        ["--no-deps", *(word for option in options for word in option.split())],
        [name for name in mix.removed(point, "package") if mix.layered and name in mix.good],
        from_nothing=not mix.layered,
        tools=["pytest"] if needs_pytest and not mix.layered else [],
        sides=(list(point.changes), sorted({*mix.differences} - {*point.changes}) + between),
    )
