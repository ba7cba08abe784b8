"""Reads the recipe and the files of test IDs, and refuses what could not work."""

import os
import re
import shlex
import sys
from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path

from bisector import redaction, text
from bisector.config import typed_paths
from bisector.config.config import Config
from bisector.config.options import DEFAULT_RECIPE, Options
from bisector.config.overrides import overridden
from bisector.errors import UsageError
from bisector.model import BUILD_TEST, WHOLE_SUITE
from bisector.progress import Progress, waiting
from bisector.recipe import scripts
from bisector.recipe.schema import Recipe
from bisector.recipe.variables import expand
from bisector.runners import BENCHMARKING, RUNNERS, runner_for
from bisector.runners.base import uses_ids
from bisector.runners.idfiles import IdFile, read_contents, read_ids
from bisector.sources.project import Sources
from bisector.storage import cache


def load_config(
    options: Options,
    tests: Sequence[str],
    progress: Progress,
    commit: str | None = None,
    *,
    outputs: Sequence[Path] = (),  # folders that are no part of the sources
    needs_tests: bool = True,
    may_be_empty: bool = False,
    needs_history: bool = False,
    moves_driver: bool = False,
) -> Config:
    cache.limit()  # refuse a bad limit before an hour's build, not after it
    path, recipe, recipe_dir = options.recipe or DEFAULT_RECIPE, Recipe(), Path.cwd()
    if has_recipe := bool(options.recipe) or path.exists():
        from bisector.recipe.loader import load  # PyYAML is slow to import

        recipe, recipe_dir = load(path), path.resolve().parent
    recipe = overridden(recipe, options)
    _learn_secrets(recipe, recipe_dir)
    # An artifact says nothing about our build, or about a build against another driver.
    if options.build_only or (moves_driver and recipe.build.run and recipe.build.per_driver):
        recipe = recipe.changed(build={"prebuilt": None})
    chosen = options.runner or recipe.test.run or recipe.test.runner != "command"
    wanted = recipe.test.runner if chosen else None
    files = [_read_ids(name, wanted, may_be_empty) for name in options.tests_from]
    if writer := next((file.writer for file in files if not chosen and file.writer), None):
        progress.note(f"Taking --runner {writer}, which wrote the log.")
        options = replace(options, runner=writer)
        recipe = overridden(recipe, options)
        files = [read_ids(f.name, f.data, writer, may_be_empty=may_be_empty) for f in files]
    if unnamed := [name for file in files for name in file.without_ids]:
        names = ", ".join(text.abridged(unnamed, 5))
        progress.note(f"Warning: the log gives no test ID for these failures: {names}.")
    if recipe.test.metric and recipe.test.metric.pattern == "benchmark":
        recipe = _for_benchmarks(recipe)
    if needs_tests:
        _require_commands(options, recipe, has_recipe)

    only = None
    if not (needs_history or commit or recipe.repo or recipe.folder or _is_in_a_repository()):
        only = typed_paths.few_files(recipe, tests, outputs, progress)
        recipe = recipe.changed(folder=str(Path.cwd()))
    variables = {**os.environ, "BISECTOR_RECIPE_DIR": str(recipe_dir)}
    sources = Sources(recipe, recipe_dir, partial(expand, variables=variables), outputs, only)
    if not has_recipe and (here := typed_paths.current_folder(sources)).parts:
        build = options.build and f"cd ./{shlex.quote(str(here))}\n{options.build}"
        recipe = recipe.changed(test={"workdir": str(here)}, build={"run": build})
    typed_paths.lay_over(sources, recipe, options, progress)
    for spec in options.submodule:
        submodule, _, rev = spec.partition("=")
        if not rev:
            raise UsageError(f"--submodule {spec}: write it as PATH=REV")
        sources.hold(os.path.normpath(submodule), rev, sources.history.resolve(commit or "HEAD"))

    runner = runner_for(recipe.test)
    given = [*tests, *(entry.test for file in files for entry in file.entries)]
    if options.build_only:
        given = [BUILD_TEST]
    elif not given and not files:
        given = recipe.test.ids or [runner.unnamed_test or WHOLE_SUITE]
    if not all(given):
        raise UsageError("a test ID is empty")
    selectors = list(dict.fromkeys(given))
    if not (runner.takes_batches or options.build_only or selectors in ([], [runner.unnamed_test])):
        _check_that_ids_are_used(runner.script, sources.worktree / recipe.test.workdir, progress)
    return Config(options, recipe, recipe_dir, variables, sources, runner, selectors, files, commit)


def _learn_secrets(recipe: Recipe, recipe_dir: Path) -> None:
    """Those that the recipe, its commands and the files that they name give to the steps."""
    for variables in (recipe.env, *recipe.driver.versions.values()):
        redaction.learn_variables(variables.items())
    redaction.learn(recipe.commands)
    for text_of_file in scripts.named_texts(recipe.commands, [Path.cwd(), recipe_dir]).values():
        redaction.learn(text_of_file)


def _for_benchmarks(recipe: Recipe) -> Recipe:
    if recipe.test.runner not in BENCHMARKING:
        raise UsageError(
            "--metric benchmark reads pytest-benchmark, with --runner pytest, and Google "
            f"Benchmark, with no --runner; {recipe.test.runner} is neither"
        )
    calls_pytest = re.search(r"(^|[\s/])pytest(\s|$)", recipe.test.run or "")
    return recipe.changed(test={"runner": "pytest"}) if calls_pytest else recipe


def _is_in_a_repository() -> bool:
    """One that git will not open counts, since the user must hear why."""
    folders = (Path.cwd(), *Path.cwd().parents)
    return any((each / ".git").exists() or (each / "HEAD").is_file() for each in folders)


def _require_commands(options: Options, recipe: Recipe, has_recipe: bool) -> None:
    if options.ask:
        if recipe.test.metric or options.build_only or options.cluster or (options.jobs or 1) > 1:
            raise UsageError("--ask takes none of --metric, --build-only, --cluster and -j")
    elif options.build_only:
        if not recipe.build.run:
            raise UsageError("--build-only needs a build command: give --build, or build.run")
    elif not RUNNERS[recipe.test.runner](recipe.test).script:
        if has_recipe or options.runner:
            raise UsageError("there is no test command: give --run, or test.run in the recipe")
        folders = (Path.cwd(), *Path.cwd().parents)
        nearby = next((f for folder in folders for f in folder.glob("bisector.y*ml")), None)
        advice = f"-r {os.path.relpath(nearby)}" if nearby else "-r FILE, or run `bisector init`"
        raise UsageError(f"no {DEFAULT_RECIPE} here: give --run CMD or {advice}")
    if recipe.test.metric and (options.trust_ends or options.build_only):
        raise UsageError("a metric needs both ends measured: drop --trust-ends and --build-only")
    if options.any_failure and options.match:
        raise UsageError("--match narrows and --any-failure widens: give one of them")


def _check_that_ids_are_used(script: str, folder: Path, progress: Progress) -> None:
    """A command that ignores its ID would give every test the culprit of any."""
    if uses_ids(script):
        return
    for name, runner in RUNNERS.items():
        if runner.default_command and re.search(rf"\b{name}\b", script):
            raise UsageError(
                f"the test command would ignore the IDs: add --runner {name}, "
                'or pass "$BISECTOR_TEST" to it'
            )
    files = (folder / file for file in scripts.relative_files(script, folder))
    if not any(b"BISECTOR_TEST" in file.read_bytes() for file in files):
        progress.note(
            "Warning: the test command does not seem to use its ID. "
            'Pass it "$BISECTOR_TEST", or give --runner.'
        )


def _read_ids(name: str, runner: str | None, may_be_empty: bool) -> IdFile:
    label, source = ("standard input", sys.stdin.fileno()) if name == "-" else (name, name)
    try:
        with waiting(f"test IDs from {label}"), open(source, "rb", closefd=name != "-") as file:
            data = read_contents(label, file)
    except OSError as error:
        raise UsageError(f"--tests-from {name}: {error.strerror}") from error
    return read_ids(label, data, runner, may_be_empty=may_be_empty)
