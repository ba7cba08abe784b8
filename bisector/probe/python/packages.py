"""Plans what `--package` and `env` install at a point. `pip_program.py` carries the plan out."""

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

_PROGRAMS = "pip_program.py", "conda_program.py"  # the first is run, and imports the second
_FOLDER = "installer"  # in a workspace, for the programs and the plan
_ACTIVATION = "activation.json"  # in that folder; pip_program.py writes it


@dataclass(frozen=True)
class InstallPlan:
    """What to install and remove at one point. The plan is also part of the point's cache keys."""

    # Exact versions to install without their dependencies. Each inner list is the arguments of one
    # install, since a lock file can give each package its own index.
    pins: list[list[str]] = field(default_factory=list)
    wanted: list[str] = field(default_factory=list)  # to install with their dependencies
    options: list[str] = field(default_factory=list)  # the installer's options for `wanted`
    constraints: list[str] = field(default_factory=list)  # limits on what `wanted` brings in
    # The packages whose missing dependencies are installed too, unless those are to stay `absent`.
    completed: list[str] = field(default_factory=list)
    absent: list[str] = field(default_factory=list)  # must not come in as a dependency
    remove: list[str] = field(default_factory=list)  # to uninstall first
    from_nothing: bool = False  # start from an empty environment, and not from the user's packages
    held: list[str] = field(default_factory=list)  # the names whose versions no build may change
    project: bool = False  # install the checkout's own package too, as editable
    tools: list[str] = field(default_factory=list)  # such as pytest, if the list lacks it
    conda: list[str] = field(default_factory=list)  # the arguments of `conda create`
    # Of the packages that differ, those that have BAD's version here, and those that do not. A
    # conflict across the two comes from mixing the lists. Any other was in the user's own list.
    sides: tuple[list[str], list[str]] = field(default_factory=lambda: ([], []))

    def write(self, root: Path) -> Path:
        """Writes the plan and the programs into a workspace, and returns the program to run."""
        folder = root / _FOLDER
        folder.mkdir(exist_ok=True)
        (folder / _ACTIVATION).unlink(missing_ok=True)
        (folder / "plan.json").write_text(json.dumps(asdict(self)))
        for name in _PROGRAMS:
            shutil.copy(Path(__file__).with_name(name), folder)
        if self.completed or all(self.sides):  # the program will have to parse requirements
            shutil.copytree(packaging.__path__[0], folder / "packaging", dirs_exist_ok=True)
        return program_in(root)


def program_in(root: Path) -> Path:
    return root / _FOLDER / _PROGRAMS[0]


def activation_variables(root: Path) -> dict[str, str]:
    """Returns the variables that a point's conda packages set on activation."""
    file = root / _FOLDER / _ACTIVATION
    return json.loads(file.read_text()) if file.exists() else {}


def plan(setup: Setup, point: Point) -> InstallPlan | None:
    """Returns the plan for a point, or None if it has no Python packages to install."""
    driver = setup.recipe.driver
    mix = setup.mix
    has_own_install = point.source and driver.source and driver.source.install
    names = driver.package if point.driver is not None and not has_own_install else []
    if mix and mix.has_packages and REST_OF_IMAGE not in point.changes:
        unlisted = [f"{name}=={point.driver}" for name in names if not is_listed(name, mix)]
        return _plan_for_mix(setup, mix, point, unlisted)
    if not names:
        return None
    if point.without == "driver":
        return InstallPlan(remove=[name.partition("[")[0] for name in names])
    wanted = [f"{name}=={point.driver}" for name in names]
    if point.source:
        wanted[0] = "."  # the first package is built from the driver's checkout
    return InstallPlan(wanted=wanted, held=list(map(_package_name, names)))


def _package_name(requirement: str) -> str:
    """Returns the normalised name in a requirement, such as "jax" for `JAX[cuda]==0.4`."""
    return canonicalize_name(re.split(r"[\[=]", requirement)[0])


def is_listed(package: str, mix: Mix) -> bool:
    """Says whether either of the two lists has the package."""
    name = _package_name(package)
    lines = (*mix.good.values(), *mix.bad.values())
    return any(line.name == name and line.kind in ("package", "conda") for line in lines)


def _plan_for_mix(setup: Setup, mix: Mix, point: Point, driver: list[str]) -> InstallPlan:
    """Returns the plan for a point of `env`. `driver` has the pins of --package to add to it."""
    lines = list(mix.lines(point).values())
    listed = [line for line in lines if line.kind in ("package", "constraint")]
    packages = [line for line in listed if line.kind == "package"]
    removed = [line.name for line in mix.removed(point) if line.kind in ("package", "conda")]
    both_lists = (*mix.good.values(), *mix.bad.values())
    local = [line.name for line in both_lists if line.kind == "local"]

    absent = list(local)
    if point.without:
        absent += mix.differing_packages
    if not mix.is_partial:
        absent += removed

    # A layered mix is installed over an environment that already has all that does not differ.
    tools = [] if mix.layered else _missing_tools(setup.recipe, lines)
    is_installed_otherwise = mix.layered or setup.recipe.build.scripts
    return InstallPlan(
        pins=_pinned_installs(listed),
        wanted=[*(line.text_with_extras for line in packages if is_loose(line)), *driver],
        options=_common_options(listed),
        constraints=[line.text for line in listed if "://" not in line.text],
        completed=[] if mix.layered else [line.name + line.extras for line in packages],
        absent=absent,
        remove=[name for name in removed if mix.layered and name in mix.good],
        from_nothing=not mix.layered,
        held=[*(line.name for line in packages), *map(_package_name, driver)],
        project=not is_installed_otherwise and _project_needs_install(setup, local),
        tools=tools,
        conda=_conda_arguments(lines, bool(packages or tools or driver)) if mix.has_conda else [],
        sides=_sides(mix, point),
    )


def _pinned_installs(lines: list[Line]) -> list[list[str]]:
    """Returns the arguments of one install for each set of options that pinned lines have."""
    installs: dict[tuple[str, ...], list[str]] = {}
    for line in lines:
        if not is_loose(line):
            installs.setdefault(line.options, ["--no-deps", *line.options]).append(line.text)
    return list(installs.values())


def _sides(mix: Mix, point: Point) -> tuple[list[str], list[str]]:
    """Splits the packages that differ into those that have BAD's version here, and the others."""
    differing = {key for key in mix.differences if mix.differs_in_text(key)}
    as_in_bad = sorted(differing.intersection(point.changes))
    others = sorted(differing.difference(point.changes))
    if point.release:  # a version between the two lists' own
        others.append(point.release.partition("==")[0])
    return as_in_bad, others


def _missing_tools(recipe: Recipe, lines: list[Line]) -> list[str]:
    """Returns the tools that the steps use and the list lacks, as lists often do."""
    listed = {line.name for line in lines if line.kind != "constraint"}
    is_used = {
        "pytest": "pytest" in f"{recipe.test.runner} {recipe.test.run}",
        "setuptools": "setup.py" in recipe.commands,
    }
    return [tool for tool in is_used if is_used[tool] and tool not in listed]


def _project_needs_install(setup: Setup, local: list[str]) -> bool:
    """Says whether a list has the project itself, or Python would not find its code in `src`."""
    return bool(local or (setup.checkout and (setup.checkout / "src").is_dir()))


def _common_options(lines: list[Line]) -> list[str]:
    """Returns the options of all the lines, for one install.

    An install has only one main index. If a line names one, the commonest options are used alone.
    """
    counts = Counter(line.options for line in lines)
    if any("--index-url" in options for options in counts):
        commonest, _ = counts.most_common(1)[0]
        return list(commonest)
    return [word for options in counts for word in options]


def _conda_arguments(lines: list[Line], uses_pip: bool) -> list[str]:
    specs = {line.name: conda.spec(line) for line in lines if line.kind == "conda"}
    if uses_pip and "python" in specs:
        specs.setdefault("pip", "pip")
    channels = conda.channels(lines)
    words = ["--yes", *(f"--channel={each}" for each in channels if each != "nodefaults")]
    if "nodefaults" in channels:
        words.append("--override-channels")
    return [*words, *specs.values()]
