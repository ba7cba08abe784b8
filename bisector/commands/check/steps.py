"""Checks that each step will find the files, the folder and the program that it names."""

import os
import re
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import NamedTuple

from bisector.commands.check.result import Diagnosis
from bisector.config.config import Config
from bisector.errors import Untestable, UsageError
from bisector.recipe import scripts

_FIRST_WORD = re.compile(r"\s*(?:\w+=\S*\s+)*([\w./+-]+)(?:\s|$)")


class _RecipeStep(NamedTuple):
    key: str
    script: str
    folder: str  # from the checkout's root
    after_build: bool  # which may make what it names


def check_files(config: Config) -> Iterator[Diagnosis]:
    files = set(config.sources.files(config.sources.point(config.revision, None)))
    problems = [*_workdir(config, files)]
    problems += (each for step in _steps(config) for each in _helpers(config, step, files))
    yield from problems or [
        Diagnosis("files", "ok", "each point has the files that the steps name")
    ]


def find_programs(config: Config, is_installed: Callable[[str], bool], where: str) -> str:
    """The first of each step. An earlier step may install it, so a miss there is only a warning."""
    recipe = config.recipe
    for number, step in enumerate([] if "PATH" in recipe.env else _steps(config)):
        first = _FIRST_WORD.match(step.script)
        elsewhere = step.key == "test.run" and recipe.test.on_host and recipe.container
        if not first or elsewhere or "/" in first[1]:
            continue
        if not is_installed(first[1]):
            missing = f"{step.key} runs {first[1]}, which {where} does not have; install it"
            if number or recipe.driver.package:
                raise Untestable(f"{missing}, unless a step does")
            raise UsageError(missing)
    return f"{where} has the programs that the steps start with"


def _steps(config: Config) -> list[_RecipeStep]:
    recipe, built = config.recipe, bool(config.recipe.build.scripts)
    prebuilt = recipe.build.prebuilt
    steps = [
        _RecipeStep("driver.install", recipe.driver.install or "", ".", False),
        _RecipeStep("build.run", recipe.build.run or "", ".", False),
        _RecipeStep("build.prebuilt.fetch", prebuilt.fetch if prebuilt else "", ".", False),
        _RecipeStep("driver.verify", recipe.driver.verify or "", ".", built),
        _RecipeStep("test.run", config.runner.script, recipe.test.workdir, built),
    ]
    return [step for step in steps if step.script]


def _workdir(config: Config, files: set[str]) -> Iterator[Diagnosis]:
    workdir, build = Path(os.path.normpath(config.recipe.test.workdir)), config.recipe.build.scripts
    if "$" in str(workdir) or workdir.is_absolute() or _is_there(str(workdir), files):
        return
    missing = f"test.workdir: the checkout has no folder {workdir}"
    if not build:
        yield Diagnosis("files", "error", f"{missing}; give its path from the repository's root")
    elif not any(part in build for part in workdir.parts):
        yield Diagnosis("files", "warning", f"{missing}; correct it, unless the build makes it")


def _helpers(config: Config, step: _RecipeStep, files: set[str]) -> Iterator[Diagnosis]:
    sources, first = config.sources, _FIRST_WORD.match(step.script)
    words = scripts.words(step.script)
    words += config.recipe.test.ids if step.key == "test.run" else []
    for word in dict.fromkeys(word.partition("::")[0] for word in words):
        path = os.path.normpath(os.path.join(step.folder, word))
        is_run = bool(first and first[1] == word and "/" in word)
        if not (is_run or word.endswith(scripts.SCRIPT_SUFFIXES)) or re.search(
            r"^/|^\.\.|[$*]", path
        ):
            continue
        if _is_there(path, files):
            continue
        if (sources.worktree / path).is_file():
            if not (step.after_build and sources.repository and sources.history.is_ignored(path)):
                fix = f"commit it, or add `overlay: [{path}]`"
                yield Diagnosis("files", "error", f"{step.key} names the untracked {path}; {fix}")
        elif (config.recipe_dir / word).is_file() and not (sources.worktree / word).exists():
            fix = f'write "$BISECTOR_RECIPE_DIR/{os.path.normpath(word)}"'
            yield Diagnosis(
                "files", "error", f"{step.key} runs in the checkout, with no {path}; {fix}"
            )
        elif word in words[:3] and not step.after_build and "cd" not in words[:3]:
            lacking = f"{step.key} names {path}, which the checkout lacks"
            yield Diagnosis("files", "error" if is_run else "warning", lacking)


def _is_there(path: str, files: set[str]) -> bool:
    """As a file, a folder, or inside a submodule."""
    above = (str(parent) for parent in Path(path).parents)
    inside = any(file.startswith(f"{path}/") for file in files)
    return path == "." or path in files or inside or not files.isdisjoint(above)
