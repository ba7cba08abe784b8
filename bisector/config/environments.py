"""The two environments that `env` is given: files, or images whose contents we read."""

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
from bisector.catalogues.lists.lines import Listing, Reading, package, variable
from bisector.catalogues.lists.pasted import MAX_BYTES
from bisector.catalogues.mix import Mix
from bisector.config.config import Config
from bisector.config.steps_python import markers
from bisector.errors import Untestable, UsageError
from bisector.probe.python.packages import is_listed
from bisector.progress import waiting
from bisector.recipe import scripts

_PULL_TIME = 4 * 3600
_SEPARATOR = "--- system packages"
_INVENTORY = f"""
python3 -c 'import importlib.metadata as m, json
print(json.dumps([[d.metadata["Name"], d.version] for d in m.distributions()]))' 2>/dev/null
echo {_SEPARATOR}
dpkg-query --show 2>/dev/null || rpm --query --all 2>/dev/null || apk info -v 2>/dev/null || true
"""


class EnvironmentContents(NamedTuple):
    listing: Listing
    system: frozenset[str] = frozenset()  # an image's packages that we cannot swap


def is_file(name: str) -> bool:
    """A pipe, as from <(pip freeze), is one too."""
    if Path(name).exists() and not Path(name).is_dir():
        return True
    if name.endswith(
        (".txt", ".env", ".lock", ".json", ".toml", ".yml", ".yaml")
    ) or name.startswith(("/", ".")):
        raise UsageError(f"{name}: no such file")
    return False


def read_image(name: str) -> EnvironmentContents:
    from bisector.runtimes import images
    from bisector.runtimes.engine import Engine

    engine = Engine()
    with waiting(f"the contents of {name}"), TemporaryDirectory() as folder:
        try:
            transfer = images.Transfer("inventory", _PULL_TIME, Path(folder, "log"), Event())
            image = images.obtain(engine, name, transfer)
        except Untestable as error:
            raise UsageError(f"{name} is no file, and there is {error}") from error
        python, _, system = engine.output_of(image.id, _INVENTORY).partition(_SEPARATOR)
    # The first on Python's path is the one in effect.
    pins = [package(*each) for each in reversed(json.loads(python.strip() or "[]")) if each[0]]
    variables = [variable(*item) for item in image.env.items()]
    rows = (" ".join(row.split()) for row in system.strip().splitlines())
    lines = [*sorted({pin.key: pin for pin in pins}.values()), *variables]
    return EnvironmentContents(Listing(lines), frozenset(rows))


def read_files(config: Config, paths: Sequence[Path], driver: str | None) -> list[Listing]:
    @cache
    def ask() -> dict[str, str]:
        version = config.driver(driver) if config.recipe.container else None  # it names the image
        return markers(config.setup, config.sources, config.sources.point(config.revision, version))

    handed_over, project = _is_handed_over(config), _project_name(config.sources.worktree)
    # A pipe has no folder of its own.
    folders = [Path.cwd() if path.is_fifo() else path.absolute().parent for path in paths]
    return [
        read_list(path, Reading(folder, ask, handed_over, project))
        for path, folder in zip(paths, folders, strict=True)
    ]


def with_mix(
    config: Config, good: Listing, bad: Listing, layered: bool, bad_image: str | None = None
) -> Config:
    sides, handed_over = [good.lines, bad.lines], _is_handed_over(config)
    for line in (*good.lines, *bad.lines):
        redaction.learn(" ".join([line.text, *line.options]))
    if handed_over and good.lines and good.form != bad.form:
        raise UsageError("a mix for $BISECTOR_ENV_FILE takes two files of the same kind")
    if any(line.kind == "other" for side in sides for line in side):  # their names must agree
        sides = [other.named([line.spelled for line in side]) for side in sides]
    mix = Mix(
        Mix.table(sides[0]),
        Mix.table(sides[1]),
        layered,
        handed_over,
        bad_image,
        bad.form if handed_over else "lines",
        good.is_partial or bad.is_partial,
    )
    if mix.has_conda and layered:
        raise UsageError("conda packages cannot be laid over an image's: drop --image")
    return replace(config, mix=mix)


def driver_beside(config: Config, wanted: str | None) -> str | None:
    """The version to pin. There is none if the lists say which version its packages have."""
    names, mix = config.recipe.driver.package, config.mix
    listed = [name for name in names if mix and mix.has_packages and is_listed(name, mix)]
    if listed and wanted:
        raise UsageError(f"the lists give the version of {listed[0]}: drop --driver")
    return None if listed and listed == list(names) else config.driver(wanted)


def _is_handed_over(config: Config) -> bool:
    return any("BISECTOR_ENV_FILE" in step for step in _steps(config))


def _project_name(checkout: Path) -> str:
    with suppress(OSError, ValueError, KeyError):
        data = tomllib.loads((checkout / "pyproject.toml").read_text())
        return canonicalize_name((data.get("project") or data["tool"]["poetry"])["name"])
    for file in (checkout / "setup.cfg", checkout / "setup.py"):
        content = file.read_text(errors="replace") if file.is_file() else ""
        if named := re.search(r"""(?m)(^|setup\()\s*name *= *["']?([\w.-]+)["',\n]""", content):
            return canonicalize_name(named[2])
    return ""


def _steps(config: Config) -> Iterator[str]:
    """The recipe, and the scripts that its steps name."""
    recipe, worktree = config.recipe, config.sources.worktree
    yield recipe.model_dump_json()
    commands = "\n".join(filter(None, (recipe.driver.install, recipe.build.run, recipe.test.run)))
    named = [worktree / file for file in scripts.relative_files(commands, worktree)]
    for file in (*named, *scripts.recipe_files(recipe, config.recipe_dir)):
        if file.stat().st_size < MAX_BYTES:
            yield file.read_text(errors="replace")
