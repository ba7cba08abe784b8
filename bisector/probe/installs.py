"""Installs a point's driver and Python packages, and tells its steps where they are.

A driver is installed by the recipe's script into a cache entry, which serves other points and later
searches too. Packages, for `--package` and `env`, go into the point's own Python.
"""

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

_PACKAGE_LIST = "env.txt"  # $BISECTOR_ENV_FILE, in the workspace
# This file marks a cached driver that works only with the Python of the point that installed it.
_NEEDS_ITS_PYTHON = ".bisector-needs-its-python"


class Installs:
    """The driver and packages of the workspace at `root`. Owns the driver's cache entry."""

    def __init__(self, environment: Environment, root: Path) -> None:
        self.has_packages = False
        self.id = ""  # equal for workspaces that use the very same install
        self._environment = environment
        self._setup = environment.setup
        self._root = root
        self._host_python: str | None = None  # the host's environment that the packages went into
        self._pythons: dict[Runtime, list[str]] = {}  # the interpreters that have the packages
        self._driver: cache.CacheEntry | None = None
        self._driver_dir = root / "driver"

    @property
    def driver_key(self) -> str | None:
        return self._driver.path.name if self._driver else None

    def variables(self, point: Point, runtime: Runtime, root: Path | None = None) -> dict[str, str]:
        """Returns the variables for a step of the point. `root` replaces the workspace's folder."""
        paths = self._path_variables(runtime, root or self._root)
        own = self._environment.variables(point, paths, runtime.inherited)
        for name, value, separator, _ in point.settings:
            usual = own.get(name, runtime.inherited.get(name)) if separator else None
            own[name] = f"{usual}{separator}{value}" if usual else value
        return self._with_python_active(own, point, runtime)

    def _path_variables(self, runtime: Runtime, root: Path) -> dict[str, str]:
        """Returns the variables that name our folders, by the paths that the runtime sees."""
        on_host = isinstance(runtime, HostRuntime)
        folders = {
            "BISECTOR_DRIVER_DIR": self._driver_dir,
            "BISECTOR_CACHE": self._environment.shared.path,
            "BISECTOR_SCRATCH": root / "scratch",
            "BISECTOR_RECIPE_DIR": self._setup.recipe_dir,
            "BISECTOR_TESTS_DIR": root / "tests",
        }
        if self._setup.mix:
            folders["BISECTOR_ENV_FILE"] = root / _PACKAGE_LIST
        container = self._setup.recipe.container
        if container and not on_host and not container.user and os.getuid():
            folders["HOME"] = root / "home"  # steps run as our user, who has no home in the image
        paths = {name: runtime.path(folder) for name, folder in folders.items()}
        return paths | caches.variables(runtime.path(root / "caches"), on_host=on_host)

    def _with_python_active(
        self, own: dict[str, str], point: Point, runtime: Runtime
    ) -> dict[str, str]:
        """Activates the point's Python, even if a package list or the recipe replaces the PATH."""
        plan = packages.plan(self._setup, point)
        python = self._host_python if isinstance(runtime, HostRuntime) else None
        if plan and plan.from_nothing:
            python = python or runtime.path(self._root / "python")
            own["VIRTUAL_ENV"] = python
            if plan.conda:
                own = packages.activation_variables(self._root) | own
                own |= {"CONDA_PREFIX": python, "CONDA_DEFAULT_ENV": python}
        path = own.get("PATH", runtime.inherited.get("PATH", ""))
        if python and f"{python}/bin" not in path.split(os.pathsep):
            own["PATH"] = f"{python}/bin{os.pathsep}{path}"
        return own

    def run_step(
        self,
        point: Point,
        runtime: Runtime,
        name: str,
        script: str,
        context: Context,
        more_variables: Mapping[str, str],
    ) -> tuple[Exit, str]:
        """Runs a build step in the checkout. Returns its exit, and an excerpt if it failed."""
        point = replace(point, settings=tuple(each for each in point.settings if each.for_build))
        variables = {**self.variables(point, runtime), **more_variables}
        command = Command(script, self._root / "src", variables, context.logs / f"{name}.log")
        return steps.run(runtime, command, self._setup.recipe.build.timeout, context.cancel)

    def write_package_list(self, point: Point, root: Path) -> None:
        """Writes the point's mix of packages to the file that $BISECTOR_ENV_FILE names."""
        if mix := self._setup.mix:
            (root / _PACKAGE_LIST).write_text(mix.text(point))

    def install_packages(
        self, point: Point, runtime: Runtime, isolation: Isolation | None, context: Context
    ) -> None:
        """Installs the packages that the point asks for, if it asks for any.

        On the host they go into the point's environments, and in a container into its own Python.
        """
        plan = packages.plan(self._setup, point)
        if not plan:
            return
        context.announce("installing packages")
        program = runtime.path(plan.write(self._root))
        if isolation:
            targets = self._prepare_host_targets(plan, isolation)
        else:
            targets = [("python3", runtime.path(self._root / "python"))]
        for python, environment in targets:
            self._run_plan(point, plan, runtime, [python, "-B", program, environment], context)
        self._pythons[runtime] = [
            f"{environment}/bin/python" if plan.from_nothing else python
            for python, environment in targets
        ]
        self.has_packages = True
        self.id = secrets.token_hex(6)

    def _prepare_host_targets(
        self, plan: packages.InstallPlan, isolation: Isolation
    ) -> list[tuple[str, str]]:
        """Returns each environment to install into, after the interpreter that is to do it."""
        if not isolation.pythons:
            raise UsageError("there is no python3 on the PATH to install the packages for")
        first, *others = isolation.pythons
        self._host_python = str(first.path)
        if not plan.from_nothing:
            return [(str(each.path / "bin/python"), str(each.path)) for each in isolation.pythons]
        # A mix is a single new environment, so the point's other environments become links to it.
        for other in others:
            home.remove_tree(other.path)
            other.path.parent.mkdir(parents=True, exist_ok=True)
            other.path.symlink_to(first.path)
        return [(str(first.user.executable), str(first.path))]

    def hold_packages(self, point: Point, runtime: Runtime, context: Context) -> None:
        """Makes sure that the versions under test are still installed after a build.

        A build that runs `uv sync` or `pip install .` may have replaced them.
        """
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
        """Runs the program that carries out an install plan. `words` is its command line."""
        folder = self._root / (DRIVER if point.source else "src")
        variables = self.variables(point, runtime)
        log = context.logs / "packages.log"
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
        """Installs the point's driver with the recipe's script, or takes it from the cache.

        With `anew`, the script runs even if the cache has that driver.
        """
        script, files = self._driver_script(point)
        if not script or point.without == "driver":
            return
        named = (self._root / "src" / file for file in files)
        key = cache_keys.driver_key(
            self._environment, point, script, image.id if image else None, named
        )
        if anew:
            key = secrets.token_hex(12)
        self.close()
        self._driver = cache.CacheEntry("drivers", key)
        self._driver_dir = self._driver.path
        has_run = False
        pythons = isolation.pythons if isolation and not image else []
        # conda may have made the environment with another Python, whose packages lie elsewhere.
        pythons = [python for python in pythons if python.site.exists()]

        def install(folder: Path) -> None:
            nonlocal has_run
            context.announce("installing the driver")
            stage = self._make_stage(point, files)
            has_run = True
            before = [python.package_stamps() for python in pythons]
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
            if pythons:
                _make_scripts_portable(folder, self._root)
                is_linked = _links_to_python_in(folder, self._root)
                if is_linked or before != [python.package_stamps() for python in pythons]:
                    (folder / _NEEDS_ITS_PYTHON).touch()

        if not self._driver.complete:
            context.announce("waiting for the driver's install")
        self._driver.ensure(install, context.cancel)
        if anew:
            cache.discard("drivers", key)  # its key is random, so no later search could find it
        if not has_run and (self._driver_dir / _NEEDS_ITS_PYTHON).exists():
            # The cached install belongs to another point's Python, so make a private one.
            self._driver_dir = self._root / "driver"
            home.remove_tree(self._driver_dir)
            self._driver_dir.mkdir()
            install(self._driver_dir)
        if not self.has_packages:
            self.id = key

    def _driver_script(self, point: Point) -> tuple[str | None, list[Path]]:
        """Returns the script that installs the driver, and the checkout's files that it names."""
        driver = self._setup.recipe.driver
        if point.source and driver.source:
            return driver.source.install, []
        mix = self._setup.mix
        recipe_installs_mix = mix and mix.handed_over
        script = driver.install if point.driver is not None or recipe_installs_mix else None
        return script, list(scripts.relative_files(script or "", self._root / "src"))

    def close(self) -> None:
        if self._driver:
            self._driver.close()

    def _make_stage(self, point: Point, files: Sequence[Path]) -> Path:
        """Makes a temporary folder for the install script to run in.

        The folder holds only what the cache key covers, so the script can depend on nothing else.
        """
        stage = self._root.with_suffix(".install")
        for folder in ("src", "scratch", "home", *(f"src/{file.parent}" for file in files)):
            (stage / folder).mkdir(parents=True, exist_ok=True)
        caches.empty(stage / "caches", self._environment.stores.path)
        for file in files:
            shutil.copy2(self._root / "src" / file, stage / "src" / file)
        if point.source:
            shutil.copytree(self._root / DRIVER, stage / "src", symlinks=True, dirs_exist_ok=True)
        self.write_package_list(point, stage)
        return stage

    def _run(self, runtime: Runtime, command: Command, context: Context) -> None:
        """Runs an install, and raises `Untestable` if it fails."""
        exit, output = steps.run(runtime, command, self._setup.recipe.build.timeout, context.cancel)
        if exit.status == 0:
            return
        if self._setup.mix:
            cause = output.rpartition("\n")[2].removeprefix("ERROR: ")
            raise Untestable(f"{MIX_FAILS}: {cause}\n{output}")
        raise Untestable(f"the driver does not install ({exit.signature}):\n{output}")


def _make_scripts_portable(driver: Path, workspace: Path) -> None:
    """Changes the driver's scripts that name this workspace's Python to use any point's."""
    shebang = os.fsencode(f"#!{workspace}/")
    for script in driver.glob("bin/*"):
        if home.start_of(script).startswith(shebang) and not script.is_symlink():
            script.write_bytes(re.sub(rb"\A.*", b"#!/usr/bin/env python3", script.read_bytes()))


def _links_to_python_in(driver: Path, workspace: Path) -> bool:
    """Whether the driver has a virtual environment that was made from this workspace's Python."""
    links = (link for pattern in ("bin/python*", "*/bin/python*") for link in driver.glob(pattern))
    return any(link.is_symlink() and link.readlink().is_relative_to(workspace) for link in links)
