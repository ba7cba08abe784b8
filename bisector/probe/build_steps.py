"""Runs the recipe's steps that build a point: `build.run`, `prebuilt.fetch` and `driver.verify`."""

import os
import time
from pathlib import Path

from bisector.errors import BuildFailed, NotFetched, Untestable
from bisector.model import Point
from bisector.probe.environment import Environment
from bisector.probe.installs import Installs
from bisector.probe.job import Context
from bisector.probe.steps import Killed
from bisector.probe.wrapping import InstallDriver, Wrapping
from bisector.runtimes.base import Exit, Runtime


class BuildSteps:
    """Runs the build steps of one workspace, and turns their failures into exceptions.

    The workspace decides whether and when each step runs.
    """

    def __init__(
        self, environment: Environment, root: Path, installs: Installs, *, wraps_compiler: bool
    ) -> None:
        self.wraps_compiler = wraps_compiler  # `compiler`: we choose who compiles each file
        self.seconds = 0.0  # how long the latest build took; 0 if nothing was built here
        self._environment = environment
        self._recipe = environment.setup.recipe
        self._checkout = root / "src"
        self._installs = installs
        self._wrapping = Wrapping(environment, root) if wraps_compiler else None

    def build(
        self,
        point: Point,
        runtime: Runtime,
        script: str,
        install_compiler: InstallDriver,
        context: Context,
    ) -> None:
        """Runs the build script, and raises `BuildFailed` if it fails.

        `install_compiler` is called only if the compiler is wrapped, once for each version.
        """
        context.announce("building")
        started = time.monotonic()
        variables = {}
        if self._wrapping:
            variables = self._wrapping.prepare(point, runtime, install_compiler)
        exit, output = self._installs.run_step(point, runtime, "build", script, context, variables)
        self.seconds = time.monotonic() - started
        if exit.status != 0:
            message = f"the build failed ({exit.signature}):\n{output}"
            raise BuildFailed(message, signature=exit.signature)
        if self._wrapping:
            self._wrapping.check(runtime, context.logs)

    def fetch(self, point: Point, runtime: Runtime, script: str, context: Context) -> None:
        """Fetches the point's artifact. Raises `NotFetched` if a build should be tried instead."""
        context.announce("fetching its artifact")
        exit, output = self._run_without_retry(point, runtime, "fetch", script, context)
        if exit.status == 0:
            return
        why = f"its artifact cannot be fetched ({exit.signature}):\n{output}"
        if self._recipe.build.run:
            raise NotFetched(why)
        raise Untestable(why)

    def verify(self, point: Point, runtime: Runtime, context: Context) -> None:
        """Raises `Untestable` unless the built point has the driver and compiler that it asks for.

        This comes after the build, which could have pulled in another version of the driver.
        """
        script = self._recipe.driver.verify
        if script and not (point.source or point.without):
            context.announce("verifying the driver")
            # A broken driver can get the step killed, and a new build would not help with that.
            exit, output = self._run_without_retry(point, runtime, "verify", script, context)
            if exit.status != 0:
                raise Untestable(f"driver.verify failed for {point.driver}\n{output}")
        if self._wrapping:
            self._wrapping.require_guilty_part_compiled()

    def remove_carried_files(self) -> None:
        """Takes the user's files out of the checkout, so that a build can make its own."""
        for file in self._environment.setup.carried:
            if file.path not in self._environment.made_by_builds:
                file.remove(self._checkout)

    def add_carried_files(self) -> None:
        """Copies in the user's files that the tests need, except those that any build has made."""
        made_by_builds = self._environment.made_by_builds
        for file in self._environment.setup.carried:
            if os.path.lexists(self._checkout / file.path) and not file.is_backdated_in(
                self._checkout
            ):
                made_by_builds.add(file.path)
            if file.path not in made_by_builds:
                file.write_backdated(self._checkout)

    def close(self) -> None:
        if self._wrapping:
            self._wrapping.close()

    def _run_without_retry(
        self, point: Point, runtime: Runtime, name: str, script: str, context: Context
    ) -> tuple[Exit, str]:
        """Runs a step for which being killed is an ordinary failure, and no reason to try again."""
        try:
            return self._installs.run_step(point, runtime, name, script, context, {})
        except Killed as killed:
            return killed.exit, killed.output
