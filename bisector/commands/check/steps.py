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

# The program that a script starts with, after any assignments: `make` in `CC=gcc make all`.
_FIRST_WORD = re.compile(r"\s*(?:\w+=\S*\s+)*([\w./+-]+)(?:\s|$)")
# A path that leaves the checkout, or that the shell will expand.
_CANNOT_BE_CHECKED = re.compile(r"^/|^\.\.|[$*]")


class _RecipeStep(NamedTuple):
    """One of the recipe's commands, and where it runs."""

    key: str  # such as build.run
    script: str
    folder: str  # relative to the checkout's root
    after_build: bool  # a build runs first, and may make the files that this step names


def check_files(config: Config) -> Iterator[Diagnosis]:
    """Checks that the checkout has the tests' folder, and the scripts that the steps name."""
    files = set(config.sources.files(config.sources.point(config.revision, None)))
    problems = [*_check_workdir(config, files)]
    problems += (each for step in _steps(config) for each in _check_scripts(config, step, files))
    yield from problems or [
        Diagnosis("files", "ok", "each point has the files that the steps name")
    ]


def find_programs(config: Config, is_installed: Callable[[str], bool], where: str) -> str:
    """Checks that the program which each step starts with is installed.

    A missing program is only a warning if an earlier step may install it.
    """
    recipe = config.recipe
    steps = [] if "PATH" in recipe.env else _steps(config)  # its own PATH may lead anywhere
    for number, step in enumerate(steps):
        first = _FIRST_WORD.match(step.script)
        runs_outside_image = step.key == "test.run" and recipe.test.on_host and recipe.container
        if not first or runs_outside_image or "/" in first[1]:
            continue
        if not is_installed(first[1]):
            missing = f"{step.key} runs {first[1]}, which {where} does not have; install it"
            if number > 0 or recipe.driver.package:
                raise Untestable(f"{missing}, unless a step does")
            raise UsageError(missing)
    return f"{where} has the programs that the steps start with"


def _steps(config: Config) -> list[_RecipeStep]:
    """Returns the steps that the recipe has, in the order in which they run."""
    recipe = config.recipe
    built = bool(recipe.build.scripts)
    prebuilt = recipe.build.prebuilt
    steps = [
        _RecipeStep("driver.install", recipe.driver.install or "", ".", False),
        _RecipeStep("build.run", recipe.build.run or "", ".", False),
        _RecipeStep("build.prebuilt.fetch", prebuilt.fetch if prebuilt else "", ".", False),
        _RecipeStep("driver.verify", recipe.driver.verify or "", ".", built),
        _RecipeStep("test.run", config.runner.script, recipe.test.workdir, built),
    ]
    return [step for step in steps if step.script]


def _check_workdir(config: Config, files: set[str]) -> Iterator[Diagnosis]:
    workdir = Path(os.path.normpath(config.recipe.test.workdir))
    build = config.recipe.build.scripts
    if "$" in str(workdir) or workdir.is_absolute() or _is_in_checkout(str(workdir), files):
        return
    missing = f"test.workdir: the checkout has no folder {workdir}"
    if not build:
        yield Diagnosis("files", "error", f"{missing}; give its path from the repository's root")
    elif not any(part in build for part in workdir.parts):
        yield Diagnosis("files", "warning", f"{missing}; correct it, unless the build makes it")


def _check_scripts(config: Config, step: _RecipeStep, files: set[str]) -> Iterator[Diagnosis]:
    """Yields a diagnosis for each script that a step names, and that a checkout will lack."""
    sources = config.sources
    first = _FIRST_WORD.match(step.script)
    words = scripts.words(step.script)
    if step.key == "test.run":
        words += config.recipe.test.ids
    for word in dict.fromkeys(word.partition("::")[0] for word in words):
        path = os.path.normpath(os.path.join(step.folder, word))
        is_program = bool(first and first[1] == word and "/" in word)
        is_script = is_program or word.endswith(scripts.SCRIPT_SUFFIXES)
        if not is_script or _CANNOT_BE_CHECKED.search(path) or _is_in_checkout(path, files):
            continue
        if (sources.worktree / path).is_file():
            is_built = step.after_build and sources.repository and sources.history.is_ignored(path)
            if not is_built:
                fix = f"commit it, or add `overlay: [{path}]`"
                yield Diagnosis("files", "error", f"{step.key} names the untracked {path}; {fix}")
        elif (config.recipe_dir / word).is_file() and not (sources.worktree / word).exists():
            fix = f'write "$BISECTOR_RECIPE_DIR/{os.path.normpath(word)}"'
            yield Diagnosis(
                "files", "error", f"{step.key} runs in the checkout, with no {path}; {fix}"
            )
        elif word in words[:3] and not step.after_build and "cd" not in words[:3]:
            # Later in a script, the file may have been made by then, or be in another folder.
            lacking = f"{step.key} names {path}, which the checkout lacks"
            yield Diagnosis("files", "error" if is_program else "warning", lacking)


def _is_in_checkout(path: str, files: set[str]) -> bool:
    """Says whether the path is one of the files, a folder of them, or inside a submodule."""
    is_folder = any(file.startswith(f"{path}/") for file in files)
    is_in_submodule = any(str(parent) in files for parent in Path(path).parents)
    return path == "." or path in files or is_folder or is_in_submodule
