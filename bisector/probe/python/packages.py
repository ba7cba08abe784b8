"""What `--package` and `env` install at a point. `pip_program.py` carries the plan out."""

import json
import re
import shutil
from collections import Counter
from dataclasses import asdict, dataclass, field
from pathlib import Path

import packaging
from packaging.utils import canonicalize_name

from bisector.catalogues.lists import conda
from bisector.catalogues.lists.lines import Line
from bisector.catalogues.lists.requirements import is_loose
from bisector.catalogues.mix import REST_OF_IMAGE, Mix
from bisector.model import Point
from bisector.probe.job import Setup
from bisector.recipe.schema import Recipe

_PROGRAMS = "pip_program.py", "conda_program.py"
_FOLDER, _ACTIVATION = "installer", "activation.json"


@dataclass(frozen=True)
class InstallPlan:
    # Each is the arguments of one install, since a lock file gives each package its own index.
    pins: list[list[str]] = field(default_factory=list)  # without their dependencies
    wanted: list[str] = field(default_factory=list)  # with theirs
    options: list[str] = field(default_factory=list)  # for those
    constraints: list[str] = field(default_factory=list)
    # These packages get what they need, unless it is there already or is to stay `absent`.
    completed: list[str] = field(default_factory=list)
    absent: list[str] = field(default_factory=list)
    remove: list[str] = field(default_factory=list)
    from_nothing: bool = False  # the environment is to have just these, and the tools
    held: list[str] = field(default_factory=list)  # the names whose versions no build may change
    project: bool = False  # install the checkout's own package too, as editable
    tools: list[str] = field(default_factory=list)
    conda: list[str] = field(default_factory=list)  # the arguments of `conda create`
    # The packages that are as in BAD, and those that are not. A conflict between two of them is
    # the mix's doing; any other is the user's own.
    sides: tuple[list[str], list[str]] = field(default_factory=lambda: ([], []))

    def write(self, root: Path) -> Path:
        """Returns the program, which finds the plan and its libraries beside itself."""
        (folder := root / _FOLDER).mkdir(exist_ok=True)
        (folder / _ACTIVATION).unlink(missing_ok=True)
        (folder / "plan.json").write_text(json.dumps(asdict(self)))
        for name in _PROGRAMS:
            shutil.copy(Path(__file__).with_name(name), folder)
        if self.completed or all(self.sides):
            shutil.copytree(packaging.__path__[0], folder / "packaging", dirs_exist_ok=True)
        return program_in(root)


def program_in(root: Path) -> Path:
    return root / _FOLDER / _PROGRAMS[0]


def activation(root: Path) -> dict[str, str]:
    """The variables that a point's conda packages set when their environment is activated."""
    file = root / _FOLDER / _ACTIVATION
    return json.loads(file.read_text()) if file.exists() else {}


def plan(setup: Setup, point: Point) -> InstallPlan | None:
    driver, mix = setup.recipe.driver, setup.mix
    own_install = point.source and driver.source and driver.source.install
    names = driver.package if point.driver is not None and not own_install else []
    if mix and mix.has_packages and REST_OF_IMAGE not in point.changes:
        besides = [name for name in names if not is_listed(name, mix)]
        return _for_mix(setup, mix, point, [f"{name}=={point.driver}" for name in besides])
    if not names:
        return None
    if point.without == "driver":
        return InstallPlan(remove=[name.partition("[")[0] for name in names])
    wanted = [f"{name}=={point.driver}" for name in names]
    held = list(map(_name, names))
    return InstallPlan(wanted=[".", *wanted[1:]] if point.source else wanted, held=held)


def _name(requirement: str) -> str:
    return canonicalize_name(re.split(r"[\[=]", requirement)[0])


def is_listed(package: str, mix: Mix) -> bool:
    name = _name(package)
    lines = (*mix.good.values(), *mix.bad.values())
    return any(line.name == name and line.kind in ("package", "conda") for line in lines)


def _for_mix(setup: Setup, mix: Mix, point: Point, driver: list[str]) -> InstallPlan:
    lines = list(mix.lines(point).values())
    listed = [line for line in lines if line.kind in ("package", "constraint")]
    pins: dict[tuple[str, ...], list[str]] = {}
    for line in listed:
        if not is_loose(line):
            pins.setdefault(line.options, ["--no-deps", *line.options]).append(line.text)
    removed = [line.name for line in mix.removed(point) if line.kind in ("package", "conda")]
    local = [e.name for side in (mix.good, mix.bad) for e in side.values() if e.kind == "local"]
    left_out = mix.differing_packages if point.without else []
    moved = {key for key in mix.differences if mix.has_two_versions(key)}
    between = [point.release.partition("==")[0]] if point.release else []
    tools = [] if mix.layered else _tools(setup.recipe, lines)
    packages = [line for line in listed if line.kind == "package"]
    return InstallPlan(
        list(pins.values()),
        [*(line.spelled for line in packages if is_loose(line)), *driver],
        _common_options(listed),
        [line.text for line in listed if "://" not in line.text],
        completed=[] if mix.layered else [line.name + line.extras for line in packages],
        absent=[*local, *left_out, *([] if mix.is_partial else removed)],
        remove=[name for name in removed if mix.layered and name in mix.good],
        from_nothing=not mix.layered,
        held=[*(line.name for line in packages), *map(_name, driver)],
        project=not (mix.layered or setup.recipe.build.scripts) and _needs_install(setup, local),
        tools=tools,
        conda=_conda_arguments(lines, bool(packages or tools or driver)) if mix.has_conda else [],
        sides=(sorted(moved & {*point.changes}), sorted(moved - {*point.changes}) + between),
    )


def _tools(recipe: Recipe, lines: list[Line]) -> list[str]:
    """Those that the steps use, and that lists often lack."""
    listed = {line.name for line in lines if line.kind != "constraint"}
    is_used = {
        "pytest": "pytest" in f"{recipe.test.runner} {recipe.test.run}",
        "setuptools": "setup.py" in recipe.commands,
    }
    return [tool for tool in is_used if is_used[tool] and tool not in listed]


def _needs_install(setup: Setup, local: list[str]) -> bool:
    """A list says that the project was installed, or its code lies where Python does not look."""
    return bool(local or (setup.checkout and (setup.checkout / "src").is_dir()))


def _common_options(lines: list[Line]) -> list[str]:
    """Those of both lists. An install has one main index, so then those of most packages."""
    each = Counter(line.options for line in lines)
    if any("--index-url" in options for options in each):
        return list(each.most_common(1)[0][0])
    return [word for options in each for word in options]


def _conda_arguments(lines: list[Line], uses_pip: bool) -> list[str]:
    specs = {line.name: conda.spec(line) for line in lines if line.kind == "conda"}
    if uses_pip and "python" in specs:
        specs.setdefault("pip", "pip")
    channels = conda.channels(lines)
    words = ["--yes", *(f"--channel={each}" for each in channels if each != "nodefaults")]
    if "nodefaults" in channels:
        words.append("--override-channels")
    return [*words, *specs.values()]
