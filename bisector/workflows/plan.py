"""Joins the recipe, the options and the test IDs into all that a search needs before it starts."""

import os
import re
import shlex
import sys
from collections.abc import Sequence
from functools import cached_property
from pathlib import Path

from bisector import cache, text
from bisector.axes import versions
from bisector.axes.repository import Revision
from bisector.errors import UsageError
from bisector.model import BUILD_TEST, WHOLE_SUITE
from bisector.probe import named
from bisector.probe.job import Setup
from bisector.probe.sources import Sources
from bisector.recipe import Recipe
from bisector.recipe.variables import PROVIDED, expand, extends_search_path, references
from bisector.runners import runner_for
from bisector.runners.base import uses_ids
from bisector.runners.idfiles import MAX_BYTES, IdFile, read_ids
from bisector.workflows import typed_paths
from bisector.workflows.options import DEFAULT_RECIPE, Options
from bisector.workflows.overrides import overridden
from bisector.workflows.progress import Progress


class Plan:
    def __init__(
        self,
        options: Options,
        tests: Sequence[str],
        progress: Progress,
        *,
        state: Sequence[Path] = (),
        needs_tests: bool = True,
        may_be_empty: bool = False,
    ) -> None:
        self.options = options
        self.progress = progress
        self._typed_tests = tests
        cache.limit()  # refuse a bad limit before an hour's build, not after it

        path = options.recipe or DEFAULT_RECIPE
        self.has_recipe = bool(options.recipe) or path.exists()
        self.recipe_dir = path.resolve().parent if self.has_recipe else Path.cwd()
        self.recipe = overridden(_load(path) if self.has_recipe else Recipe(), options)
        if needs_tests:
            self._require_commands()
        self.sources = Sources(self.recipe, self.recipe_dir, self.expand, not_sources=state)
        self._run_in_the_current_folder()
        typed_paths.lay_over(self.sources, options, progress)
        self.id_files = [self._read_ids(name, may_be_empty) for name in options.tests_from]
        self._check_that_ids_are_used()

    def close(self) -> None:
        self.sources.clones.close()

    def expand(self, template: str) -> str:
        return expand(template, self._host_env)

    @cached_property
    def versions(self) -> list[str]:
        return versions.known_versions(self.recipe, self.recipe_dir, self._host_env)

    def driver(self, wanted: str | None) -> str | None:
        """The version to pin: the one asked for, the recipe's default, or the newest."""
        default = self.recipe.driver.default
        version = wanted or (default and self.expand(default))
        if not version:
            if self.recipe.driver.install and not self.versions:
                raise UsageError(
                    "driver.install needs a version: give --driver, or driver.versions"
                )
            return self.versions[-1] if self.versions else None
        if self.versions:
            versions.position(version, self.versions)
        return version

    def variables_of(self, chosen: Sequence[str]) -> dict[str, dict[str, str]]:
        return {version: self.recipe.driver.versions.get(version, {}) for version in chosen}

    def revision(self, rev: str | None) -> Revision | None:
        """The commit to pin, HEAD by default; None for a plain folder."""
        if self.sources.repository is None and not rev and not self.options.submodule:
            return None
        repository = self.sources.history
        commit = repository.resolve(rev or "HEAD")
        self.hold_submodules(commit)
        return repository.revision(commit)

    def hold_submodules(self, commit: str) -> None:
        for spec in self.options.submodule:
            path, _, rev = spec.partition("=")
            if not rev:
                raise UsageError(f"--submodule {spec}: write it as PATH=REV")
            self.sources.hold(os.path.normpath(path), rev, commit)

    @cached_property
    def selectors(self) -> list[str]:
        """The tests as the user named them, each once."""
        if self.options.build_only:
            return [BUILD_TEST]
        listed = [entry.test for file in self.id_files for entry in file.entries]
        given = [*self._typed_tests, *listed]
        if not given and not self.id_files:
            given = self.recipe.test.ids or [self.unnamed_test or WHOLE_SUITE]
        if not all(given):
            raise UsageError("a test ID is empty")
        return list(dict.fromkeys(given))

    @property
    def unnamed_test(self) -> str | None:
        """What a plain command with no IDs is called in reports."""
        script = (self.recipe.test.run or "").strip()
        if self.recipe.test.runner != "command":
            return None
        return "test" if "\n" in script or len(script) > 60 else text.redact(script)

    @cached_property
    def signatures(self) -> dict[str, str]:
        """How the logs say that each test failed, where our runner would say it in the same way."""
        if self.recipe.test.runner not in ("pytest", "ctest"):
            return {}
        entries = (entry for file in self.id_files for entry in file.entries)
        return {e.test: e.signature for e in entries if e.signature and e.signature != "crash"}

    @cached_property
    def setup(self) -> Setup:
        try:
            files = list(named.recipe_files(self.recipe, self.recipe_dir))
        except FileNotFoundError as error:
            raise UsageError(f"container.dockerfile: {error.filename} does not exist") from error
        referred = {name for _, name, _ in references(self.recipe)} - PROVIDED
        repository = self.sources.repository
        return Setup(
            self.recipe,
            self.recipe_dir,
            project=text.digest(repository.url if repository else str(self.sources.worktree)),
            caller={name: os.environ[name] for name in sorted(referred & os.environ.keys())},
            scripts={
                os.path.relpath(file, self.recipe_dir): text.file_digest(file) for file in files
            },
            sources=self.sources.digest(),
            build_only=self.options.build_only,
        )

    def method(self) -> str:
        """A digest of how points are built and judged, whichever points and tests they are."""
        recipe = self.recipe.model_dump(
            exclude={"driver": {"versions", "default"}, "test": {"ids"}, "slots": True},
            exclude_defaults=True,
        )
        # Tokens rotate, and search paths differ from one login to the next.
        caller = {
            name: value
            for name, value in self.setup.caller.items()
            if not text.is_secret(name)
            and not (name in self.recipe.env and extends_search_path(name))
        }
        flags = self.options.any_failure, self.options.build_only, self.sources.holds
        return text.digest(recipe, caller, self.setup.scripts, self.setup.sources, flags)

    @cached_property
    def _host_env(self) -> dict[str, str]:
        return {**os.environ, "BISECTOR_RECIPE_DIR": str(self.recipe_dir)}

    def _require_commands(self) -> None:
        options, recipe = self.options, self.recipe
        if options.build_only:
            if not recipe.build.run:
                raise UsageError("--build-only needs a build command: give --build, or build.run")
        elif not runner_for(recipe.test).script:
            if self.has_recipe:
                raise UsageError("there is no test command: give --run, or test.run in the recipe")
            folders = (Path.cwd(), *Path.cwd().parents)
            nearby = next((f for folder in folders for f in folder.glob("bisector.y*ml")), None)
            advice = (
                f"-r {os.path.relpath(nearby)}" if nearby else "-r FILE, or run `bisector init`"
            )
            raise UsageError(f"no {DEFAULT_RECIPE} here: give --run CMD or {advice}")
        if recipe.test.metric and (options.trust_ends or options.build_only):
            raise UsageError(
                "a metric needs both ends measured: drop --trust-ends and --build-only"
            )
        if options.any_failure and options.match:
            raise UsageError("--match narrows and --any-failure widens: give one of them")

    def _run_in_the_current_folder(self) -> None:
        """With no recipe, commands run where the user stands."""
        if not self.has_recipe and (prefix := typed_paths.current_folder(self.sources)).parts:
            build = self.options.build
            self.recipe = self.recipe.changed(
                test={"workdir": str(prefix)},
                build={"run": build and f"cd ./{shlex.quote(str(prefix))}\n{build}"},
            )

    def _check_that_ids_are_used(self) -> None:
        """A command that ignores its ID would give every test the culprit of any."""
        script = self.recipe.test.run or ""
        if self.recipe.test.runner != "command" or self.options.build_only or uses_ids(script):
            return
        if self.selectors in ([], [self.unnamed_test]):
            return
        if runner := re.search(r"\b(pytest|ctest)\b", script):
            raise UsageError(
                f"the test command would ignore the IDs: add --runner {runner[0]}, "
                'or pass "$BISECTOR_TEST" to it'
            )
        folder = self.sources.worktree / self.recipe.test.workdir
        files = (folder / file for file in named.relative_files(script, folder))
        if not any(b"BISECTOR_TEST" in file.read_bytes() for file in files):
            self.progress.note(
                "Warning: the test command does not seem to use its ID. "
                'Pass it "$BISECTOR_TEST", or give --runner.'
            )

    def _read_ids(self, name: str, may_be_empty: bool) -> IdFile:
        source = sys.stdin.fileno() if name == "-" else name
        try:
            with open(source, "rb", closefd=name != "-") as file:
                data = file.read(MAX_BYTES + 1)
        except OSError as error:
            raise UsageError(f"--tests-from {name}: {error.strerror}") from error
        label = "standard input" if name == "-" else name
        found = read_ids(label, data, self.recipe.test.runner, may_be_empty=may_be_empty)
        for complaint in found.unusable:
            self.progress.note(complaint)
        return found


def _load(path: Path) -> Recipe:
    from bisector.recipe.loader import load  # PyYAML is slow to import

    return load(path)
