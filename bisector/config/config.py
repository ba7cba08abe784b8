"""All that a command knows before it starts, and what follows from that."""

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
    """Made by `loading.load_config`. What takes the network or the disk is derived on first use."""

    options: Options
    recipe: Recipe  # with the options applied
    recipe_dir: Path
    variables: dict[str, str]  # for ${NAME} on the host
    sources: Sources
    runner: Runner
    selectors: list[str]  # the tests as the user named them, each once
    id_files: Sequence[IdFile]
    commit: str | None  # the one to pin, or the newer end, as typed
    mix: Mix | None = None  # the two environments of `env`
    compilers: tuple[End, End] | None = None  # GOOD and BAD of `compiler`

    @cached_property
    def revision(self) -> Revision | None:
        """None for a plain folder."""
        if self.sources.repository is None and not self.commit:
            return None
        return self.sources.history.revision(self.sources.history.resolve(self.commit or "HEAD"))

    @cached_property
    def versions(self) -> list[str]:
        if self._has_releases:
            return self.releases(self.recipe.driver.package)
        return versions.known_versions(self.recipe, self.recipe_dir, self.variables)

    def versions_between(self, old: str, new: str) -> Sequence[str]:
        chosen = versions.between(old, new, self.versions)
        return index.without_prereleases(chosen) if self._has_releases else chosen

    def releases(self, packages: Sequence[str], options: Sequence[str] = ()) -> list[str]:
        """Those that fit the Python of the steps. `options`: pip's, such as for another index."""
        if self.recipe.container:
            target = []
            if not self.options.cluster:  # whose workers alone need have an engine
                point = self.sources.point(self.revision, None)
                target = steps_python.pip_options(self.setup, self.sources, point)
            options = [*options, *(target or ["--ignore-requires-python"])]
        return index.releases(packages, options)

    @property
    def _has_releases(self) -> bool:
        driver = self.recipe.driver
        return bool(driver.package and not (driver.versions or driver.list or driver.tags))

    @cached_property
    def artifacts(self) -> Artifacts:
        build = self.recipe.build
        if not build.prebuilt:
            return Artifacts()
        script, history = build.prebuilt.list, self.sources.history
        commits = listed_commits(history, script, self.recipe_dir, self.variables)
        if not (commits or build.run):
            raise UsageError("build.prebuilt.list printed no commit, and there is no build.run")
        return Artifacts(commits, are_all_there_is=not build.run)

    def driver(self, wanted: str | None) -> str | None:
        """The version to pin: the one asked for, the recipe's default, or the newest."""
        version = wanted or expand(self.recipe.driver.default or "", self.variables)
        if version and self.versions:
            return versions.known_as(version, self.versions)
        if self._has_releases:
            return index.newest(self.recipe.driver.package, self.versions)
        installs_mix = self.mix and self.mix.handed_over
        if not (version or self.versions or installs_mix) and self.recipe.driver.install:
            raise UsageError("driver.install needs a version: give --driver, or driver.versions")
        return version or (self.versions[-1] if self.versions else None)

    def behind(self, tests: Sequence[str]) -> "Config":
        """For a search in which these tests run first at every point."""
        return replace(self, sources=self.sources.behind(tests))

    def variables_of(self, chosen: Sequence[str]) -> dict[str, dict[str, str]]:
        if isinstance(chosen, Numbers):
            return {f"{chosen[0]}..{chosen[-1]}": {}}
        variables: dict[str, dict[str, str]] = dict.fromkeys(chosen, {})  # noqa: RUF024 (only read)
        return variables | {
            v: own for v, own in self.recipe.driver.versions.items() if v in variables
        }

    def spelled(self, point: Point) -> dict[str, str]:
        """Each selector, and how the runner must be given it at this point."""
        return self.runner.respell(self.selectors, lambda: self.sources.files(point))

    @cached_property
    def signatures(self) -> dict[str, str]:
        """How the logs say that each test failed. A crash has other names in other runs."""
        entries = (entry for file in self.id_files for entry in file.entries)
        known = {e.test: e.signature for e in entries if e.signature and e.signature != "crash"}
        # Among mixes, failed imports are told apart by more than a log says.
        return {t: s for t, s in known.items() if not (self.mix and s.startswith(IMPORT_PREFIX))}

    def failure_of(self, selector: str) -> Failure | None:
        return Failure(self.signatures[selector]) if selector in self.signatures else None

    @cached_property
    def question(self) -> Question:
        """The part of it that is the same on every axis."""
        options, test, build = self.options, self.recipe.test, self.recipe.build
        if options.ask:  # each point is judged once
            return Question(ask=True, confirm_clean=False, proves=True)
        metric, mixes = test.metric, bool(build.prebuilt and build.run)
        proves = build.confirm and not options.trust_ends
        is_safe = proves and bool(build.run) and not (options.build_only or metric)
        along_commits = is_safe if build.incremental is None else build.incremental
        reuses = along_commits or bool(build.inputs) or mixes
        return Question(
            confidence=options.confidence,
            min_rate=options.min_rate or Question.min_rate,
            failure=MATCHED if test.match else ANY_FAILURE if options.any_failure else None,
            others="hide" if test.match else "fail",
            metric=MetricRules(metric.better == "lower", metric.min_shift) if metric else None,
            min_build_rate=options.min_rate or Question.min_build_rate,
            build_only=options.build_only,
            builds=bool(build.run),
            incremental=along_commits,
            builds_vary=bool(build.varies and build.run),
            second_build=proves and bool(build.run),
            second_install=proves and self._installs,
            doubts_builds=proves and bool(build.run) and build.varies is None,
            # A measurement of an artifact and one of our own build cannot be compared at all.
            confirm_clean=(build.confirm and reuses) or (bool(metric) and mixes),
            proves=proves,
        )

    @property
    def _installs(self) -> bool:
        driver = self.recipe.driver
        return bool(driver.install or driver.package or (self.mix and self.mix.has_packages))

    @cached_property
    def setup(self) -> Setup:
        try:
            files = list(scripts.recipe_files(self.recipe, self.recipe_dir))
        except FileNotFoundError as error:
            raise UsageError(f"container.dockerfile: {error.filename} does not exist") from error
        referred = {name for _, name, _ in references(self.recipe)} - PROVIDED
        repository = self.sources.repository
        return Setup(
            self.recipe,
            self.recipe_dir,
            project=keys.digest(repository.url if repository else self.sources.worktree),
            caller={name: os.environ[name] for name in sorted(referred & os.environ.keys())},
            scripts={os.path.relpath(f, self.recipe_dir): keys.file_digest(f) for f in files},
            sources=keys.digest(self.sources.additions),
            build_only=self.options.build_only,
            has_history=repository is not None,
            checkout=repository.worktree if repository else self.sources.worktree,
            selectors=tuple(self.selectors),
            mix=self.mix,
            compilers=self.compilers,
            artifacts=self.artifacts,
            carried=tuple(
                f for f in self.sources.overlays if not self.sources.carried.get(f.path, True)
            ),
        )
