"""Reads the two environments that `env` is given, which are either files or container images."""

import json
import re
import tomllib
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import cache
from pathlib import Path
from tempfile import TemporaryDirectory
from threading import Event
from typing import NamedTuple

from packaging.utils import canonicalize_name

from bisector import redaction
from bisector.catalogues.lists import other, read_list
from bisector.catalogues.lists.lines import Line, ListContext, Listing, package, variable
from bisector.catalogues.lists.pasted import MAX_BYTES
from bisector.catalogues.mix import Mix
from bisector.config.config import Config
from bisector.config.steps_python import markers
from bisector.errors import Untestable, UsageError
from bisector.probe.python.packages import is_listed
from bisector.progress import waiting
from bisector.recipe import scripts

_PULL_TIMEOUT = 4 * 3600  # seconds
_LIST_SUFFIXES = (".txt", ".env", ".lock", ".json", ".toml", ".yml", ".yaml")
# `name = app` in setup.cfg, or `name="app",` in setup.py.
_SETUP_NAME = re.compile(r"""(?m)(^|setup\()\s*name *= *["']?([\w.-]+)["',\n]""")
_SEPARATOR = "--- system packages"
# Runs in an image. It prints the Python packages as JSON, the separator, and the system packages.
_INVENTORY_SCRIPT = f"""
python3 -c 'import importlib.metadata as m, json
print(json.dumps([[d.metadata["Name"], d.version] for d in m.distributions()]))' 2>/dev/null
echo {_SEPARATOR}
dpkg-query --show 2>/dev/null || rpm --query --all 2>/dev/null || apk info -v 2>/dev/null || true
"""


class EnvironmentContents(NamedTuple):
    """What one of the two environments holds."""

    listing: Listing
    system: frozenset[str] = frozenset()  # an image's system packages, which we cannot swap


def is_file(name: str) -> bool:
    """Returns whether an argument of `env` names a file or a pipe, as opposed to an image.

    A name that looks like a path but does not exist is an error, and is not tried as an image.
    """
    if Path(name).exists() and not Path(name).is_dir():
        return True
    if name.endswith(_LIST_SUFFIXES) or name.startswith(("/", ".")):
        raise UsageError(f"{name}: no such file")
    return False


def read_image(name: str) -> EnvironmentContents:
    """Returns the packages and variables of an image, which is pulled if necessary."""
    from bisector.runtimes import images
    from bisector.runtimes.engine import Engine

    engine = Engine()
    with waiting(f"the contents of {name}"), TemporaryDirectory() as folder:
        try:
            transfer = images.Transfer("inventory", _PULL_TIMEOUT, Path(folder, "log"), Event())
            image = images.obtain(engine, name, transfer)
        except Untestable as error:
            raise UsageError(f"{name} is not a file, and there is {error}") from error
        python, _, system = engine.output_of(image.id, _INVENTORY_SCRIPT).partition(_SEPARATOR)
    pins: dict[str, Line] = {}
    for distribution, version in json.loads(python.strip() or "[]"):
        if distribution:
            pin = package(distribution, version)
            pins.setdefault(pin.key, pin)  # the first on Python's path is the one in effect
    variables = [variable(*item) for item in image.env.items()]
    system_packages = frozenset(" ".join(row.split()) for row in system.strip().splitlines())
    return EnvironmentContents(Listing([*sorted(pins.values()), *variables]), system_packages)


def read_files(config: Config, paths: Sequence[Path], driver: str | None) -> list[Listing]:
    """Reads lists from files or pipes, for the Python in which the steps will run."""

    @cache
    def target_markers() -> dict[str, str]:
        # The driver's version matters only if it may be part of an image's name.
        version = config.driver(driver) if config.recipe.container else None
        return markers(config.setup, config.sources, config.sources.point(config.revision, version))

    handed_over = _is_handed_over(config)
    project = _project_name(config.sources.worktree)
    listings = []
    for path in paths:
        folder = Path.cwd() if path.is_fifo() else path.absolute().parent  # a pipe has no folder
        listings.append(read_list(path, ListContext(folder, target_markers, handed_over, project)))
    return listings


def with_mix(
    config: Config, good: Listing, bad: Listing, layered: bool, bad_image: str | None = None
) -> Config:
    """Returns a copy of the config that has the `Mix` of these two lists.

    `layered` means that the changes are applied on top of an image, which has the other lines.
    """
    handed_over = _is_handed_over(config)
    for line in (*good.lines, *bad.lines):
        redaction.learn(" ".join([line.text, *line.options]))
        if line.kind == "variable":
            redaction.learn_environment([(line.name, line.value)])
    if handed_over and good.lines and good.form != bad.form:
        raise UsageError("to be mixed in $BISECTOR_ENV_FILE, both lists must be of the same kind")
    good_lines, bad_lines = good.lines, bad.lines
    if any(line.kind == "other" for line in (*good_lines, *bad_lines)):
        # One list was read as plain lines. Name both in that way, or their lines would not pair up.
        good_lines = other.named_lines([line.text_with_extras for line in good_lines])
        bad_lines = other.named_lines([line.text_with_extras for line in bad_lines])
    mix = Mix(
        Mix.table(good_lines),
        Mix.table(bad_lines),
        layered=layered,
        handed_over=handed_over,
        bad_image=bad_image,
        form=bad.form if handed_over else "lines",
        is_partial=good.is_partial or bad.is_partial,
    )
    if mix.has_conda and layered:
        raise UsageError("conda packages cannot be installed on top of an image's: drop --image")
    return replace(config, mix=mix)


def driver_for_mix(config: Config, wanted: str | None) -> str | None:
    """Returns the driver version to use along with a mix.

    If the driver consists of Python packages and the lists name them all, the lists decide their
    versions, and the result is None.
    """
    packages, mix = config.recipe.driver.package, config.mix
    listed = []
    if mix and mix.has_packages:
        listed = [name for name in packages if is_listed(name, mix)]
    if listed and wanted:
        raise UsageError(f"the lists give the version of {listed[0]}: drop --driver")
    if listed and listed == list(packages):
        return None
    return config.driver(wanted)


def _is_handed_over(config: Config) -> bool:
    """Returns whether the recipe's own steps install the mix, as they do if they name its file."""
    return any("BISECTOR_ENV_FILE" in step for step in _step_texts(config))


def _project_name(checkout: Path) -> str:
    """Returns the name of the Python package in the checkout, or "" if none is found."""
    with suppress(OSError, ValueError, KeyError):
        data = tomllib.loads((checkout / "pyproject.toml").read_text())
        return canonicalize_name((data.get("project") or data["tool"]["poetry"])["name"])
    for file in (checkout / "setup.cfg", checkout / "setup.py"):
        content = file.read_text(errors="replace") if file.is_file() else ""
        if named := _SETUP_NAME.search(content):
            return canonicalize_name(named[2])
    return ""


def _step_texts(config: Config) -> Iterator[str]:
    """Yields the whole recipe as text, and then the text of each script that its steps name."""
    recipe, worktree = config.recipe, config.sources.worktree
    yield recipe.model_dump_json()
    commands = "\n".join(filter(None, (recipe.driver.install, recipe.build.run, recipe.test.run)))
    named = [worktree / file for file in scripts.relative_files(commands, worktree)]
    for file in (*named, *scripts.recipe_files(recipe, config.recipe_dir)):
        if file.stat().st_size < MAX_BYTES:
            yield file.read_text(errors="replace")
