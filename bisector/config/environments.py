"""The two environments that `env` is given: files, or images whose contents we read."""

import json
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from tempfile import TemporaryDirectory
from threading import Event
from typing import NamedTuple

from bisector import redaction
from bisector.catalogues import lists
from bisector.catalogues.lists import Line
from bisector.catalogues.mix import Mix
from bisector.config.config import Config
from bisector.errors import Untestable, UsageError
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


class Contents(NamedTuple):
    lines: list[Line]
    system: frozenset[str] = frozenset()  # an image's packages that we cannot swap


def is_file(name: str) -> bool:
    """A pipe, as from <(pip freeze), is one too."""
    if Path(name).exists() and not Path(name).is_dir():
        return True
    if name.endswith((".txt", ".env", ".lock", ".json")) or name.startswith(("/", ".")):
        raise UsageError(f"{name}: no such file")
    return False


def read_image(name: str) -> Contents:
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
    pins = [
        lists.package(*each) for each in reversed(json.loads(python.strip() or "[]")) if each[0]
    ]
    variables = [lists.variable(*item) for item in image.env.items()]
    rows = (" ".join(row.split()) for row in system.strip().splitlines())
    return Contents([*sorted({pin.key: pin for pin in pins}.values()), *variables], frozenset(rows))


def with_mix(
    config: Config, good: list[Line], bad: list[Line], bad_image: str | None = None
) -> Config:
    steps = "\n".join(_steps(config))
    for line in (*good, *bad):
        redaction.learn(line.text)
    if others := [line for line in (*good, *bad) if line.kind == "other"]:
        if "BISECTOR_ENV_FILE" not in steps:
            odd = redaction.redact(lists.first_odd_line(others))[:100]
            raise UsageError(
                f"{odd!r} is neither NAME==VERSION nor NAME=value. To mix a list of another kind, "
                "install $BISECTOR_ENV_FILE in the recipe's driver.install."
            )
        good, bad = (lists.as_other(side) for side in (good, bad))
    layered = bool(bad_image) or (not good and bool(config.options.image))
    mix = Mix(Mix.table(good), Mix.table(bad), layered, "BISECTOR_ENV_FILE" in steps, bad_image)
    return replace(config, mix=mix)


def _steps(config: Config) -> Iterator[str]:
    """The recipe, and the scripts that its steps name."""
    recipe, worktree = config.recipe, config.sources.worktree
    yield recipe.model_dump_json()
    commands = "\n".join(filter(None, (recipe.driver.install, recipe.build.run, recipe.test.run)))
    named = [worktree / file for file in scripts.relative_files(commands, worktree)]
    for file in (*named, *scripts.recipe_files(recipe, config.recipe_dir)):
        if file.stat().st_size < lists.MAX_BYTES:
            yield file.read_text(errors="replace")
