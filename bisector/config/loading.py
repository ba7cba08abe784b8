"""Makes a `Config` from the command line and the recipe, and refuses what could not work."""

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
from bisector.config.overrides import apply_options
from bisector.errors import UsageError
from bisector.model import BUILD_TEST, WHOLE_SUITE
from bisector.progress import Progress, waiting
from bisector.recipe import scripts
from bisector.recipe.schema import Recipe
from bisector.recipe.variables import expand
from bisector.runners import BENCHMARKING, RUNNERS, runner_for
from bisector.runners.base import Runner, uses_ids
from bisector.runners.idfiles import IdFile, read_contents, read_ids
from bisector.sources.project import Sources
from bisector.storage import cache


def load_config(
    options: Options,
    tests: Sequence[str],
    progress: Progress,
    commit: str | None = None,
    *,
    outputs: Sequence[Path] = (),  # folders that the command writes, which are not sources
    needs_tests: bool = True,  # refuse to go on without a way to judge a point
    may_be_empty: bool = False,  # a file of --tests-from need not name any test
    needs_history: bool = False,  # a folder without git will not do
    moves_driver: bool = False,  # the search varies the driver, the packages or the compiler
) -> Config:
    """Reads the recipe and the files of --tests-from, applies the options, and opens the sources.

    `tests` and `commit` are as the user typed them.
    """
    cache.limit()  # refuse a bad limit before an hour's build, not after it
    has_recipe = bool(options.recipe) or DEFAULT_RECIPE.exists()
    recipe, recipe_dir = Recipe(), Path.cwd()
    if has_recipe:
        from bisector.recipe.loader import load  # PyYAML is slow to import

        path = options.recipe or DEFAULT_RECIPE
        recipe, recipe_dir = load(path), path.resolve().parent
    recipe = apply_options(recipe, options)
    _learn_secrets(recipe, recipe_dir)
    # An artifact says nothing about our build, or about a build against another driver.
    if options.build_only or (moves_driver and recipe.build.run and recipe.build.per_driver):
        recipe = recipe.changed(build={"prebuilt": None})

    options, recipe, id_files = _read_id_files(options, recipe, may_be_empty, progress)
    if recipe.test.metric and recipe.test.metric.pattern == "benchmark":
        recipe = _with_benchmark_runner(recipe)
    if needs_tests:
        _require_commands(options, recipe, has_recipe)

    folder_files = None
    if not (needs_history or commit or recipe.repo or recipe.folder or is_in_a_repository()):
        folder_files = typed_paths.files_to_copy(recipe, tests, outputs, progress)
        recipe = recipe.changed(folder=str(Path.cwd()))
    variables = {**os.environ, "BISECTOR_RECIPE_DIR": str(recipe_dir)}
    expand_on_host = partial(expand, variables=variables)
    sources = Sources(recipe, recipe_dir, expand_on_host, outputs, folder_files)
    if not has_recipe:
        recipe = _in_current_folder(recipe, options, sources)
    typed_paths.add_overlays(sources, recipe, options, progress)
    _hold_submodules(sources, options.submodule, commit)

    runner = runner_for(recipe.test)
    selectors = _selectors(options, recipe, runner, tests, id_files)
    names_tests = not options.build_only and selectors not in ([], [runner.unnamed_test])
    if names_tests and not runner.takes_batches:
        _check_that_ids_are_used(runner.script, sources.worktree / recipe.test.workdir, progress)
    return Config(
        options, recipe, recipe_dir, variables, sources, runner, selectors, id_files, commit
    )


def _read_id_files(
    options: Options, recipe: Recipe, may_be_empty: bool, progress: Progress
) -> tuple[Options, Recipe, list[IdFile]]:
    """Reads the files of --tests-from, and returns them with the options and the recipe.

    If the user has not said how to run the tests, and a log shows which runner wrote it, that
    runner is set in the options and the recipe.
    """
    is_chosen = options.runner or recipe.test.run or recipe.test.runner != "command"
    runner = recipe.test.runner if is_chosen else None
    files = [_read_id_file(name, runner, may_be_empty) for name in options.tests_from]
    writer = next((file.writer for file in files if file.writer), None)
    if writer and not is_chosen:
        progress.note(f"Taking --runner {writer}, which wrote the log.")
        options = replace(options, runner=writer)
        recipe = apply_options(recipe, options)
        files = [read_ids(f.name, f.data, writer, may_be_empty=may_be_empty) for f in files]
    if unnamed := [name for file in files for name in file.without_ids]:
        names = ", ".join(text.abridged(unnamed, 5))
        progress.note(f"Warning: the log gives no test ID for these failures: {names}.")
    return options, recipe, files


def _in_current_folder(recipe: Recipe, options: Options, sources: Sources) -> Recipe:
    """Makes --build and --run start in the subfolder of the checkout in which the user is."""
    folder = typed_paths.current_folder(sources)
    if not folder.parts:
        return recipe
    build = options.build
    if build:
        build = f"cd ./{shlex.quote(str(folder))}\n{build}"
    return recipe.changed(test={"workdir": str(folder)}, build={"run": build})


def _hold_submodules(sources: Sources, specs: Sequence[str], commit: str | None) -> None:
    """Applies each `--submodule PATH=REV`, which keeps a submodule at one revision throughout."""
    for spec in specs:
        submodule, _, rev = spec.partition("=")
        if not rev:
            raise UsageError(f"--submodule {spec}: write it as PATH=REV")
        sources.hold(os.path.normpath(submodule), rev, sources.history.resolve(commit or "HEAD"))


def _selectors(
    options: Options, recipe: Recipe, runner: Runner, tests: Sequence[str], files: list[IdFile]
) -> list[str]:
    """Returns the tests to search for: those the user named, or the recipe's, or else all."""
    if options.build_only:
        selectors = [BUILD_TEST]
    elif tests or files:
        selectors = [*tests, *(entry.test for file in files for entry in file.entries)]
    else:
        selectors = recipe.test.ids or [runner.unnamed_test or WHOLE_SUITE]
    if not all(selectors):
        raise UsageError("a test ID is empty")
    return list(dict.fromkeys(selectors))


def _learn_secrets(recipe: Recipe, recipe_dir: Path) -> None:
    """Tells `redaction` about the secrets in the recipe and in the files that its commands name."""
    build_arguments = recipe.container.args if recipe.container else {}
    for variables in (recipe.env, build_arguments, *recipe.slots, *recipe.driver.versions.values()):
        redaction.learn_variables(variables.items())
    commands = f"{recipe.commands}\n{recipe.other_commands}"
    redaction.learn(commands)
    for text_of_file in scripts.named_file_contents(commands, [Path.cwd(), recipe_dir]).values():
        redaction.learn(text_of_file)


def _with_benchmark_runner(recipe: Recipe) -> Recipe:
    """Checks the runner for `--metric benchmark`, and picks pytest if the test command calls it."""
    if recipe.test.runner not in BENCHMARKING:
        raise UsageError(
            f"--metric benchmark does not work with the runner {recipe.test.runner}: give "
            "--runner pytest for pytest-benchmark, or no --runner for Google Benchmark"
        )
    calls_pytest = re.search(r"(^|[\s/])pytest(\s|$)", recipe.test.run or "")
    return recipe.changed(test={"runner": "pytest"}) if calls_pytest else recipe


def is_in_a_repository() -> bool:
    """Returns whether the current folder is in a git repository.

    This does not ask git. A repository that git refuses to open must still count, so that the user
    later sees git's error.
    """
    folders = (Path.cwd(), *Path.cwd().parents)
    return any((each / ".git").exists() or (each / "HEAD").is_file() for each in folders)


def _require_commands(options: Options, recipe: Recipe, has_recipe: bool) -> None:
    """Checks that there is a way to judge a point, and that the options for it fit together."""
    if options.ask:
        if recipe.test.metric or options.build_only or options.cluster or (options.jobs or 1) > 1:
            raise UsageError("--ask cannot be used with --metric, --build-only, --cluster or -j")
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
        raise UsageError("--match and --any-failure contradict each other: give one of them")


def _check_that_ids_are_used(script: str, folder: Path, progress: Progress) -> None:
    """Makes sure that the test command reads the ID of the test that it is meant to run.

    A command that ignores the ID runs all tests, so each test would get the culprit of any other.
    This is an error if the command calls a known runner, and otherwise only a warning.
    """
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


def _read_id_file(name: str, runner: str | None, may_be_empty: bool) -> IdFile:
    """Reads one file of --tests-from. The name `-` stands for standard input."""
    is_stdin = name == "-"
    label = "standard input" if is_stdin else name
    source = sys.stdin.fileno() if is_stdin else name
    try:
        with waiting(f"test IDs from {label}"), open(source, "rb", closefd=not is_stdin) as file:
            data = read_contents(label, file)
    except OSError as error:
        raise UsageError(f"--tests-from {name}: {error.strerror}") from error
    return read_ids(label, data, runner, may_be_empty=may_be_empty)
