"""The files that a recipe's commands name. Their contents are as much the recipe as its text."""

import os
import re
from collections.abc import Iterator
from pathlib import Path

from bisector.recipe.schema import Recipe

_RECIPE_DIR = re.compile(r"\$\{?BISECTOR_RECIPE_DIR\}?/")
_REDIRECTION = re.compile(r">>?\s*\S+")
SCRIPT_SUFFIXES = (".sh", ".bash", ".py", ".pl")


def relative_files(script: str, folder: Path) -> Iterator[Path]:
    """The files in `folder` that a script run there names, as paths from it."""
    for word in words(script):
        path = Path(os.path.normpath(word))
        if not path.is_absolute() and ".." not in path.parts and os.path.isfile(folder / path):
            yield path


def recipe_files(recipe: Recipe, recipe_dir: Path) -> Iterator[Path]:
    """The files outside the checkout that the recipe's steps use."""
    hooks = "\n".join(filter(None, recipe.hooks.model_dump().values()))
    yield from (
        recipe_dir / path for path in relative_files(hooks, recipe_dir) if _runs(recipe_dir / path)
    )

    driver = recipe.driver
    from_source = driver.source.install if driver.source else None
    steps = (
        driver.install,
        from_source,
        driver.verify,
        recipe.build.scripts,
        recipe.test.run,
        hooks,
    )
    for word in words("\n".join([*filter(None, steps), *recipe.env.values()])):
        if (inside := _RECIPE_DIR.sub("", word)) != word and os.path.isfile(recipe_dir / inside):
            yield recipe_dir / inside
        elif word.startswith("/") and os.path.isfile(word) and _runs(Path(word)):
            yield Path(word)

    if recipe.container and recipe.container.dockerfile:
        dockerfile = recipe_dir / recipe.container.dockerfile
        yield dockerfile
        copies = re.findall(r"(?im)^\s*(?:COPY|ADD)\s.*", dockerfile.read_text(errors="replace"))
        yield from (
            dockerfile.parent / p for p in relative_files("\n".join(copies), dockerfile.parent)
        )


def words(script: str) -> list[str]:
    unquoted = re.sub(r"""["']""", "", script)
    return re.split(r"[\s;|&()<>=`,]+", _REDIRECTION.sub(" ", unquoted))


def _runs(path: Path) -> bool:
    """Other files of the host are state, such as counters and logs, and may change."""
    return path.suffix in SCRIPT_SUFFIXES or os.access(path, os.X_OK)
