"""`Config`: all that a command knows before its search starts, and what follows from that."""

import os
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path

from bisector.catalogues import index, versions
from bisector.catalogues.artifacts import Artifacts, listed_commits
from bisector.catalogues.mix import Mix
from bisector.catalogues.numbers import Numbers
from bisector.compilers.ends import End
from bisector.config import steps_python
from bisector.config.options import Options
from bisector.errors import UsageError
from bisector.model import IMPORT_PREFIX, Point
from bisector.probe.job import Setup
from bisector.recipe import scripts
from bisector.recipe.schema import Recipe
from bisector.recipe.variables import PROVIDED, expand, references
from bisector.runners.base import Runner
from bisector.runners.idfiles import IdFile
from bisector.search.terms import ANY_FAILURE, MATCHED, Failure, MetricRules, Question
from bisector.sources.project import Sources
from bisector.sources.repository import Revision
from bisector.storage import keys


@dataclass(frozen=True)
class Config:
    """The options, the recipe, the sources and the tests of one command.

    `loading.load_config` makes it. Whatever needs the network or the disk, such as the list of
    versions, is worked out on first use.
    """

    options: Options
    recipe: Recipe  # with the options applied
    recipe_dir: Path  # the current folder, if there is no recipe file
    variables: dict[str, str]  # the values for expanding ${NAME} on the host
    sources: Sources
    runner: Runner
    selectors: list[str]  # the tests as the user named them, each once
    id_files: Sequence[IdFile]  # the files of --tests-from
    commit: str | None  # as typed: the newer end of a range, or else the commit to stay at
    mix: Mix | None = None  # the two environments that `bisector env` compares
    compilers: tuple[End, End] | None = None  # the two that `bisector compiler` compares

    @cached_property
    def revision(self) -> Revision | None:
        """The revision that `commit` names, or HEAD by default. None for a folder without git."""
        if self.sources.repository is None and not self.commit:
            return None
        return self.sources.history.revision(self.sources.history.resolve(self.commit or "HEAD"))

    @cached_property
    def versions(self) -> list[str]:
        """All known versions of the driver, oldest first."""
        if self._versions_come_from_index:
            return self.releases(self.recipe.driver.package)
        return versions.known_versions(self.recipe, self.recipe_dir, self.variables)

    def versions_between(self, old: str, new: str) -> Sequence[str]:
        """Returns the driver versions to search, from `old` to `new` inclusive."""
        chosen = versions.between(old, new, self.versions)
        return index.without_prereleases(chosen) if self._versions_come_from_index else chosen

    def releases(self, packages: Sequence[str], options: Sequence[str] = ()) -> list[str]:
        """Returns the releases of the packages that fit the Python in which the steps run.

        `options` are passed on to pip, for example to name another index.
        """
        if self.recipe.container:
            target = []
            # On a cluster only the workers need a container engine, so we cannot ask the image.
            if not self.options.cluster:
                point = self.sources.point(self.revision, None)
                target = steps_python.pip_options(self.setup, self.sources, point)
            options = [*options, *(target or ["--ignore-requires-python"])]
        return index.releases(packages, options)

    @property
    def _versions_come_from_index(self) -> bool:
        driver = self.recipe.driver
        return bool(driver.package and not (driver.versions or driver.list or driver.tags))

    @cached_property
    def artifacts(self) -> Artifacts:
        """The commits that have a prebuilt artifact, according to `build.prebuilt.list`."""
        build = self.recipe.build
        if not build.prebuilt:
            return Artifacts()
        script = build.prebuilt.list
        commits = listed_commits(self.sources.history, script, self.recipe_dir, self.variables)
        if not (commits or build.run):
            raise UsageError("build.prebuilt.list printed no commit, and there is no build.run")
        return Artifacts(commits, cannot_build=not build.run)

    def driver(self, wanted: str | None) -> str | None:
        """Returns the driver version to stay at: `wanted`, the recipe's default, or the newest.

        None means that the search has no driver.
        """
        version = wanted or expand(self.recipe.driver.default or "", self.variables)
        if version and self.versions:
            return versions.listed_spelling(version, self.versions)
        if self._versions_come_from_index:
            return index.newest(self.recipe.driver.package, self.versions)
        if version:
            return version
        if self.versions:
            return self.versions[-1]
        installs_mix = self.mix and self.mix.handed_over  # which takes no version
        if self.recipe.driver.install and not installs_mix:
            raise UsageError("driver.install needs a version: give --driver, or driver.versions")
        return None

    def with_tests_first(self, tests: Sequence[str]) -> "Config":
        """Returns a copy for a search in which these tests run first at every point."""
        return replace(self, sources=self.sources.after_tests(tests))

    def variables_of(self, chosen: Sequence[str]) -> dict[str, dict[str, str]]:
        """Returns each chosen version with the variables that the recipe gives it.

        This goes into a search's key. A range of numbers may be huge, so it is a single entry.
        """
        if isinstance(chosen, Numbers):
            return {f"{chosen[0]}..{chosen[-1]}": {}}
        return {version: self.recipe.driver.versions.get(version, {}) for version in chosen}

    def selectors_at(self, point: Point) -> dict[str, str]:
        """Maps each selector to the spelling that the runner needs at this point."""
        return self.runner.respell(self.selectors, lambda: self.sources.files(point))

    @cached_property
    def signatures(self) -> dict[str, str]:
        """How each test failed, according to the logs of --tests-from."""
        logged = {
            entry.test: entry.signature
            for file in self.id_files
            for entry in file.entries
            # A crash is left out, because our own runs would give it another name.
            if entry.signature and entry.signature != "crash"
        }
        if not self.mix:
            return logged
        # `env` tells failed imports apart in more detail than a log gives.
        return {test: kind for test, kind in logged.items() if not kind.startswith(IMPORT_PREFIX)}

    def failure_of(self, selector: str) -> Failure | None:
        """Returns the failure to look for in this test, if a log showed how the test fails."""
        return Failure(self.signatures[selector]) if selector in self.signatures else None

    @cached_property
    def question(self) -> Question:
        """The settings for the search that are the same on every axis."""
        options, test, build = self.options, self.recipe.test, self.recipe.build
        if options.ask:  # a person judges each point once, so there are no runs to weigh
            return Question(ask=True, confirm_clean=False, proves=True)

        metric = test.metric
        builds = bool(build.run)
        proves = build.confirm and not options.trust_ends
        incremental = build.incremental
        if incremental is None:
            # An incremental build can be wrong, so it is the default only where clean builds
            # will check the verdict.
            incremental = proves and builds and not (options.build_only or metric)
        has_both_kinds_of_build = bool(build.prebuilt and build.run)
        reuses_builds = incremental or bool(build.inputs) or has_both_kinds_of_build
        # A measurement of an artifact and one of our own build cannot be compared at all.
        measures_both_kinds = bool(metric) and has_both_kinds_of_build

        failure = None
        if test.match:
            failure = MATCHED
        elif options.any_failure:
            failure = ANY_FAILURE
        return Question(
            confidence=options.confidence,
            min_rate=options.min_rate or Question.min_rate,
            failure=failure,
            others="hide" if test.match else "fail",
            metric=MetricRules(metric.better == "lower", metric.min_shift) if metric else None,
            min_build_rate=options.min_rate or Question.min_build_rate,
            build_only=options.build_only,
            builds=builds,
            incremental=incremental,
            builds_vary=bool(build.varies) and builds,
            second_build=proves and builds,
            second_install=proves and self._has_install_step,
            checks_lucky_builds=proves and builds and build.varies is None,
            confirm_clean=(build.confirm and reuses_builds) or measures_both_kinds,
            proves=proves,
        )

    @property
    def _has_install_step(self) -> bool:
        driver = self.recipe.driver
        return bool(driver.install or driver.package or (self.mix and self.mix.has_packages))

    @cached_property
    def setup(self) -> Setup:
        """What every probe of the search needs to know, here or on a cluster's worker."""
        try:
            files = list(scripts.recipe_files(self.recipe, self.recipe_dir))
        except FileNotFoundError as error:
            raise UsageError(f"container.dockerfile: {error.filename} does not exist") from error
        referred = {name for _, name, _ in references(self.recipe)} - PROVIDED
        repository = self.sources.repository
        # The untracked files that only the tests need, and that the build may make by itself.
        carried_for_tests = tuple(
            file for file in self.sources.overlays if not self.sources.carried.get(file.path, True)
        )
        return Setup(
            self.recipe,
            self.recipe_dir,
            project=keys.digest(repository.url if repository else self.sources.worktree),
            caller_variables={
                name: os.environ[name] for name in sorted(referred & os.environ.keys())
            },
            script_digests={
                os.path.relpath(f, self.recipe_dir): keys.file_digest(f) for f in files
            },
            additions_digest=keys.digest(self.sources.additions),
            build_only=self.options.build_only,
            has_history=repository is not None,
            checkout=repository.worktree if repository else self.sources.worktree,
            selectors=tuple(self.selectors),
            mix=self.mix,
            compilers=self.compilers,
            artifacts=self.artifacts,
            carried=carried_for_tests,
        )
