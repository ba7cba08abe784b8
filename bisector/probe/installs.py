"""Installs a point's driver and Python packages, and tells its steps where they are."""

import os
import re
import secrets
import shutil
from collections.abc import Mapping, Sequence
from contextlib import closing
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING

from bisector.catalogues.mix import MIX_FAILS
from bisector.errors import Untestable, UsageError
from bisector.model import Point
from bisector.probe import cache_keys, caches, steps
from bisector.probe.environment import Environment
from bisector.probe.isolation import Isolation
from bisector.probe.job import Context
from bisector.probe.python import packages
from bisector.recipe import scripts
from bisector.runtimes.base import Command, Exit, Runtime
from bisector.runtimes.host import HostRuntime
from bisector.sources.project import DRIVER
from bisector.storage import cache, home

if TYPE_CHECKING:
    from bisector.runtimes.images import Image

_LIST = "env.txt"
_NEEDS_ITS_PYTHON = ".bisector-needs-its-python"  # in a driver's folder that cannot serve others


class Installs:
    """Of one workspace. Owns the cache entry of its driver."""

    def __init__(self, environment: Environment, root: Path) -> None:
        self.has_packages = False
        self.id = ""  # as in Probe.install
        self._environment, self._setup, self._root = environment, environment.setup, root
        self._host_python: str | None = None  # the environment that packages went into
        self._pythons: dict[Runtime, list[str]] = {}  # that have the point's packages
        self._driver: cache.CacheEntry | None = None
        self._driver_dir = root / "driver"

    @property
    def driver_key(self) -> str | None:
        return self._driver.path.name if self._driver else None

    def variables(self, point: Point, runtime: Runtime, root: Path | None = None) -> dict[str, str]:
        environment, root, on_host = (
            self._environment,
            root or self._root,
            isinstance(runtime, HostRuntime),
        )
        folders = {
            "BISECTOR_DRIVER_DIR": self._driver_dir,
            "BISECTOR_CACHE": environment.shared.path,
            "BISECTOR_SCRATCH": root / "scratch",
            "BISECTOR_RECIPE_DIR": self._setup.recipe_dir,
            "BISECTOR_TESTS_DIR": root / "tests",
        }
        if self._setup.mix:
            folders["BISECTOR_ENV_FILE"] = root / _LIST
        container = self._setup.recipe.container
        if container and not on_host and not container.user and os.getuid():
            folders["HOME"] = root / "home"  # the image has none for the caller's user
        paths = {name: runtime.path(folder) for name, folder in folders.items()}
        paths |= caches.variables(runtime.path(root / "caches"), on_host=on_host)
        own = environment.variables(point, paths, runtime.inherited)
        for name, value, separator, _ in point.settings:
            usual = own.get(name, runtime.inherited.get(name)) if separator else None
            own[name] = f"{usual}{separator}{value}" if usual else value
        # The point's Python stays in effect, even if a list or the recipe replaces the PATH.
        plan, python = packages.plan(self._setup, point), self._host_python if on_host else None
        if plan and plan.from_nothing:
            python = own["VIRTUAL_ENV"] = python or runtime.path(self._root / "python")
            if plan.conda:
                own = packages.activation(self._root) | own
                own |= {"CONDA_PREFIX": python, "CONDA_DEFAULT_ENV": python}
        path = own.get("PATH", runtime.inherited.get("PATH", ""))
        if python and f"{python}/bin" not in path.split(os.pathsep):
            own["PATH"] = f"{python}/bin{os.pathsep}{path}"
        return own

    def step(
        self,
        point: Point,
        runtime: Runtime,
        name: str,
        script: str,
        context: Context,
        more_variables: Mapping[str, str],
    ) -> tuple[Exit, str]:
        point = replace(point, settings=tuple(each for each in point.settings if each.for_build))
        variables = {**self.variables(point, runtime), **more_variables}
        command = Command(script, self._root / "src", variables, context.logs / f"{name}.log")
        return steps.run(runtime, command, self._setup.recipe.build.timeout, context.cancel)

    def write_list(self, point: Point, root: Path) -> None:
        if mix := self._setup.mix:
            (root / _LIST).write_text(mix.text(point))

    def install_packages(
        self, point: Point, runtime: Runtime, isolation: Isolation | None, context: Context
    ) -> None:
        """On the host into the point's environments; in a container into its own Python."""
        if not (plan := packages.plan(self._setup, point)):
            return
        context.announce("installing packages")
        program = runtime.path(plan.write(self._root))
        targets = [("python3", runtime.path(self._root / "python"))]
        if isolation:
            targets = [
                (
                    str(p.user.executable if plan.from_nothing else p.path / "bin/python"),
                    str(p.path),
                )
                for p in isolation.pythons
            ]
        if not targets:
            raise UsageError("there is no python3 on the PATH to install the packages for")
        if isolation:
            self._host_python = targets[0][1]
        if isolation and plan.from_nothing:  # a mix is one environment, under each of their names
            targets = targets[:1]
            for other in isolation.pythons[1:]:
                home.remove_tree(other.path)
                other.path.parent.mkdir(parents=True, exist_ok=True)
                other.path.symlink_to(isolation.pythons[0].path)
        for python, environment in targets:
            self._run_plan(point, plan, runtime, [python, "-B", program, environment], context)
        self._pythons[runtime] = [
            f"{environment}/bin/python" if plan.from_nothing else python
            for python, environment in targets
        ]
        self.has_packages, self.id = True, secrets.token_hex(6)

    def hold_packages(self, point: Point, runtime: Runtime, context: Context) -> None:
        """A build that runs `uv sync` or `pip install .` may replace the versions under test."""
        plan = packages.plan(self._setup, point)
        if not (plan and plan.held):
            return
        program = runtime.path(packages.program_in(self._root))
        for python in self._pythons.get(runtime, ()):
            self._run_plan(point, plan, runtime, [python, "-B", program, "--after-build"], context)

    def _run_plan(
        self,
        point: Point,
        plan: packages.InstallPlan,
        runtime: Runtime,
        words: list[str],
        context: Context,
    ) -> None:
        folder = self._root / (DRIVER if point.source else "src")
        variables, log = self.variables(point, runtime), context.logs / "packages.log"
        command = Command('exec "$@"', folder, variables, log, words, as_root=not plan.from_nothing)
        self._run(runtime, command, context)

    def install_driver(
        self,
        point: Point,
        image: "Image | None",
        isolation: Isolation | None,
        borrowed: Sequence[Path],
        context: Context,
        anew: bool,
    ) -> None:
        """By the recipe's script, which sees only what its key covers. `anew`: past the cache."""
        driver, mix, checkout = self._setup.recipe.driver, self._setup.mix, self._root / "src"
        script = driver.install if point.driver is not None or (mix and mix.handed_over) else None
        files = list(scripts.relative_files(script or "", checkout))
        if point.source and driver.source:
            script, files = driver.source.install, []
        if not script or point.without == "driver":
            return
        named = (checkout / file for file in files)
        key = cache_keys.driver_key(
            self._environment, point, script, image.id if image else None, named
        )
        if anew:
            key = secrets.token_hex(12)
        self.close()
        self._driver = cache.CacheEntry("drivers", key)
        self._driver_dir, has_run = self._driver.path, False
        pythons = isolation.pythons if isolation and not image else []
        pythons = [python for python in pythons if python.site.exists()]  # conda's may be another

        def install(folder: Path) -> None:
            nonlocal has_run
            context.announce("installing the driver")
            stage, has_run = self._stage(point, files), True
            before = [python.packages() for python in pythons]
            if image:
                runtime = self._environment.open_container(point, image, stage, borrowed)
            else:
                assert isolation
                runtime = HostRuntime(
                    self._environment.folder.name, isolation.inherited, isolation.relocate
                )
            try:
                with closing(runtime):
                    variables = self.variables(point, runtime, stage)
                    log = context.logs / "install.log"
                    self._run(runtime, Command(script, stage / "src", variables, log), context)
            finally:
                home.remove_tree(stage)
            is_tied = pythons and not _untie(folder, self._root)
            if is_tied or before != [python.packages() for python in pythons]:
                (folder / _NEEDS_ITS_PYTHON).touch()

        if not self._driver.complete:
            context.announce("waiting for the driver's install")
        self._driver.ensure(install, context.cancel)
        if anew:
            cache.discard("drivers", key)  # no later search can find it
        if not has_run and (self._driver_dir / _NEEDS_ITS_PYTHON).exists():
            self._driver_dir = self._root / "driver"
            home.remove_tree(self._driver_dir)
            self._driver_dir.mkdir()
            install(self._driver_dir)
        if not self.has_packages:
            self.id = key

    def close(self) -> None:
        if self._driver:
            self._driver.close()

    def _stage(self, point: Point, files: Sequence[Path]) -> Path:
        stage = self._root.with_suffix(".install")
        for folder in ("src", "scratch", "home", *(f"src/{file.parent}" for file in files)):
            (stage / folder).mkdir(parents=True, exist_ok=True)
        caches.empty(stage / "caches", self._environment.stores.path)
        for file in files:
            shutil.copy2(self._root / "src" / file, stage / "src" / file)
        if point.source:
            shutil.copytree(self._root / DRIVER, stage / "src", symlinks=True, dirs_exist_ok=True)
        self.write_list(point, stage)
        return stage

    def _run(self, runtime: Runtime, command: Command, context: Context) -> None:
        exit, output = steps.run(runtime, command, self._setup.recipe.build.timeout, context.cancel)
        if exit.status == 0:
            return
        if self._setup.mix:
            cause = output.rpartition("\n")[2].removeprefix("ERROR: ")
            raise Untestable(f"{MIX_FAILS}: {cause}\n{output}")
        raise Untestable(f"the driver does not install ({exit.signature}):\n{output}")


def _untie(driver: Path, workspace: Path) -> bool:
    """Let its scripts run in any point's Python. False if it needs this workspace's even so."""
    for script in driver.glob("bin/*"):
        if (
            home.start_of(script).startswith(os.fsencode(f"#!{workspace}/"))
            and not script.is_symlink()
        ):
            script.write_bytes(re.sub(rb"\A.*", b"#!/usr/bin/env python3", script.read_bytes()))
    links = (link for pattern in ("bin/python*", "*/bin/python*") for link in driver.glob(pattern))
    return not any(
        link.is_symlink() and link.readlink().is_relative_to(workspace) for link in links
    )
