"""A private checkout of one point, built, with the runtime that it was built in."""

import os
import secrets
import shutil
import time
from collections.abc import Iterator, Mapping
from contextlib import AbstractContextManager, contextmanager, nullcontext, suppress
from dataclasses import replace
from itertools import chain
from pathlib import Path
from typing import TYPE_CHECKING

from bisector.catalogues.mix import MIX_FAILS
from bisector.errors import BuildFailed, Fault, NotFetched, Untestable
from bisector.model import Observation, Origin
from bisector.probe import cache_keys, packages, sync
from bisector.probe.environment import Environment
from bisector.probe.host.guard import Guard
from bisector.probe.job import Context, Job, KeptBuild
from bisector.probe.steps import Killed
from bisector.recipe import scripts
from bisector.recipe.schema import Build
from bisector.runners import RUNNERS
from bisector.runtimes.base import Command, Exit, Runtime
from bisector.runtimes.host import Host
from bisector.sources.project import DRIVER, Layout
from bisector.sources.spare import Spare
from bisector.storage import cache, home

if TYPE_CHECKING:
    from bisector.probe.build_cache import CachedBuild
    from bisector.runtimes.images import Image

_LIST = "env.txt"
_BYTECODE = "/__pycache__"


def shares_builds(build: Build) -> bool:
    """Whether one point's build may be moved to another."""
    return bool(build.incremental or build.inputs or not build.per_driver)


class Workspace:
    """Owns a folder, a runtime and the cache entries in use. `prepare` it, then `move` it."""

    def __init__(self, environment: Environment, job: Job) -> None:
        self.environment = environment
        self.point = job.point
        self.build_key = ""  # empty while it holds no whole build
        self.build_id = ""
        self.prebuilt = job.prebuilt
        # Where we can build too, an artifact is doubted as a build on top of another is.
        self.clean = not job.prebuilt or environment.setup.artifacts.are_all_there_is
        self.ready = False  # to run tests; one that is not may still hold a build to share
        self.generation = 0  # of the host's installs, as it last left them
        self.activations = 0  # of a driver on the host, when its runtime last started
        self._guard: Guard | None = None
        self.layout = Layout()
        self.laid_out = 0.0  # when, by the monotonic clock
        self.image: Image | None = None
        self.root = environment.folder.path / secrets.token_hex(4)
        self.checkout = self.root / "src"
        self._recipe = environment.setup.recipe
        self._runtime: Runtime | None = None
        self._host = Host(environment.folder.name) if self._tests_leave_container else None
        self._driver: cache.Entry | None = None
        self._cached: CachedBuild | None = None
        self._manifest: sync.Manifest = {}
        self._stage: Spare | None = None  # what is left of the layout that it last moved to

    @property
    def build(self) -> KeptBuild:
        return KeptBuild(self.point.content, self.build_key, self.clean, self.build_id)

    @property
    def runtime(self) -> Runtime:
        assert self._runtime, "the workspace has not been prepared"
        return self._runtime

    @property
    def test_runtime(self) -> Runtime:
        return self._host or self.runtime

    @property
    def _tests_leave_container(self) -> bool:
        return bool(self._recipe.container and self._recipe.test.on_host)

    def variables(self) -> dict[str, str]:
        """As the tests get them."""
        return self._variables(self.test_runtime, self.root)

    def prepare(self, job: Job, context: Context, spare: Spare | None) -> Origin:
        """From nothing, or from the untouched files of `spare`, which is used up."""
        try:
            if self.environment.setup.artifacts.rule_out(job.point):
                raise Untestable("it has no artifact, and the recipe has no build.run")
            self.image = self.environment.image(job, context)
            context.announce("checking out")
            self.root.mkdir()
            self.layout = context.lay_out(job.point, self.root, spare)
        finally:
            if spare:
                self.environment.folder.discard(spare.root)
        self.laid_out = time.monotonic()
        build = self._recipe.build
        if shares_builds(build):
            self._manifest = sync.manifest(self.root)
        for folder in ("scratch", "home", "driver"):
            (self.root / folder).mkdir()
        self._write_list(self.root)
        context.announce("looking at the environment")
        self._guard = self.environment.guard(self.point, self.checkout)
        self._install_driver(context)

        # Only an image pins all that a build depends on; a host's tools can change unseen.
        uncached = self.environment.setup.build_only or job.rebuild or self.prebuilt
        if self.image and build.run and not uncached:
            from bisector.probe.build_cache import CachedBuild

            driver = self._driver.path.name if self._driver else None
            key = cache_keys.build_key(self.environment, self.point, self.image.id, driver)
            self._cached = CachedBuild(key, self.environment.folder.engine)
            context.announce("looking for a cached build")
        restored = self._cached and self.image and self._cached.restore(self.root, self.image)
        image = restored or self.image
        self._open(image)
        if not restored:
            self._build(context)
            if self._cached:
                context.announce("caching the build")
                self._cached.save(self.root, self.runtime, context.cancel)
        if self._cached:  # every copy of it is the same build
            self.build_id = self._cached.key
        self._verify(context)
        self.build_key, self.ready = job.build_key, True
        return "prebuilt" if self.prebuilt else "cached" if restored else "clean"

    def move(self, job: Job, context: Context) -> Origin:
        """From the build of another point, which is rebuilt only if its inputs differ."""
        image = self.environment.image(job, context)
        self.ready = False
        bytecode = [
            Path(parent) for parent, _, _ in os.walk(self.root) if parent.endswith(_BYTECODE)
        ]
        for stale in [self.root / "scratch", *bytecode]:
            home.remove_tree(stale)
        (self.root / "scratch").mkdir(exist_ok=True)

        # Until the files are whole again, an exception leaves no build to share.
        shared, self.build_key = job.build_key == self.build_key, ""
        if not replace(job.point, driver=self.point.driver).has_build_of(self.point):
            self._move_files(job, context)
        self.point = job.point
        if image != self.image:
            self.runtime.close()
            self.image = image
            self._open(image)
        self.build_key = job.build_key if shared else ""
        self._install_driver(context)
        if not shared:
            self._build(context)
        self.build_key = job.build_key
        self._verify(context)
        self.ready = True
        return "shared" if shared else "incremental"

    def testing(
        self, workdir: Path, env: Mapping[str, str], logs: Path
    ) -> AbstractContextManager[list[Observation]]:
        """Around a probe's tests, whose results the caller adds to the list."""
        if self._guard is None:
            return nullcontext([])
        return self._guard.testing(self.point, workdir, env, logs)

    @contextmanager
    def forgetting_new_files(self) -> Iterator[None]:
        """A file that one test leaves must not spoil the runs that are made without that test."""

        def files() -> set[str]:
            walk = chain(os.walk(self.checkout), os.walk(self.root / "scratch"))
            return {f"{parent}/{name}" for parent, dirs, names in walk for name in dirs + names}

        before = files()
        try:
            yield
        finally:
            for path in map(Path, sorted(files() - before, reverse=True)):
                remove = path.rmdir if path.is_dir() and not path.is_symlink() else path.unlink
                if "__pycache__" not in path.parts:
                    with suppress(OSError):  # a folder that holds bytecode
                        remove()

    def close(self) -> None:
        self.environment.folder.discard(self.vacate().root)

    def vacate(self) -> Spare:
        """End all that runs in it, and hand over its folder."""
        for resource in (self._runtime, self._host, self._driver, self._cached):
            if resource:
                resource.close()
        if self._host or not self._recipe.container:
            RUNNERS[self._recipe.test.runner](self._recipe.test).clean_up(self.checkout)
        if self._stage:
            self.environment.folder.discard(self._stage.root)
        return Spare(self.root, self.layout.movable)

    def _open(self, image: "Image | None") -> None:
        environment = self.environment
        if self._guard:
            self._runtime = self._guard.open(environment.folder.name)
        else:
            self._runtime = environment.open(self.point, image, self.root, self.layout.borrowed)

    def _move_files(self, job: Job, context: Context) -> None:
        context.announce("checking out")
        fresh, spare = self.root.with_suffix(f".{secrets.token_hex(4)}"), self._stage
        fresh.mkdir()
        self._stage = Spare(fresh, {})
        try:
            layout = context.lay_out(job.point, fresh, spare)
        finally:
            if spare:
                self.environment.folder.discard(spare.root)
        self._stage = Spare(fresh, layout.movable, keep_times=True)
        self.layout = layout._replace(movable=self.layout.movable)
        self._manifest = sync.move(self.root, self._manifest, fresh)
        self.clean = False

    def _install_driver(self, context: Context) -> None:
        script = packages.install_script(
            self.environment.setup, self.point, self.environment.folder.name
        )
        if not script:
            return
        own = "" if self.point.source else self._recipe.driver.install or ""
        files = list(scripts.relative_files(own, self.checkout))
        image_id = self.image.id if self.image else None
        named = (self.checkout / file for file in files)
        key = cache_keys.driver_key(self.environment, self.point, script, image_id, named)
        if self._driver:
            self._driver.close()
        self._driver = cache.Entry("drivers", key)

        def install(_: Path) -> None:
            # It sees only what its key covers, and leaves only the driver's folder.
            context.announce("installing the driver")
            stage = self.root.with_suffix(".install")
            for folder in ("src", "scratch", "home", *(f"src/{file.parent}" for file in files)):
                (stage / folder).mkdir(parents=True, exist_ok=True)
            for file in files:
                shutil.copy2(self.checkout / file, stage / "src" / file)
            if self.point.source:
                shutil.copytree(
                    self.root / DRIVER, stage / "src", symlinks=True, dirs_exist_ok=True
                )
            self._write_list(stage)
            runtime = self.environment.open(self.point, self.image, stage, self.layout.borrowed)
            try:
                exit, output = self._step(runtime, stage, "install", script, context)
            finally:
                runtime.close()
                home.remove_tree(stage)
            if exit.status != 0:
                if self.environment.setup.mix:
                    cause = output.rpartition("\n")[2].removeprefix("ERROR: ")
                    raise Untestable(f"{MIX_FAILS}: {cause}\n{output}")
                raise Untestable(f"the driver does not install ({exit.signature}):\n{output}")

        if not self._driver.complete:
            context.announce("waiting for the driver's install")
        self._driver.ensure(install, context.cancel)

    def _write_list(self, root: Path) -> None:
        if mix := self.environment.setup.mix:
            (root / _LIST).write_text(mix.text(self.point))

    def _build(self, context: Context) -> None:
        if self.prebuilt and (prebuilt := self._recipe.build.prebuilt):
            self._fetch(prebuilt.fetch, context)
        elif script := self._recipe.build.run:
            context.announce("building")
            self.build_id = secrets.token_hex(6)
            started = time.time()
            exit, output = self._step(self.runtime, self.root, "build", script, context)
            if self._guard:
                self._guard.after_build(
                    context.logs / "build.log", started, failed=exit.status != 0
                )
            if exit.status != 0:
                message = f"the build failed ({exit.signature}):\n{output}"
                raise BuildFailed(message, signature=exit.signature)

    def _fetch(self, script: str, context: Context) -> None:
        context.announce("fetching its artifact")
        self.build_id, started = f"artifact-{self.point.commit}", time.time()
        try:
            exit, output = self._step(self.runtime, self.root, "fetch", script, context)
        except Fault as fault:
            if not self._recipe.build.run:
                raise
            raise NotFetched(f"its artifact cannot be fetched: {fault}") from fault
        except Killed as killed:
            exit, output = killed.exit, killed.output
        if self._guard:
            self._guard.after_build(context.logs / "fetch.log", started, failed=exit.status != 0)
        if exit.status != 0:
            why = f"its artifact cannot be fetched ({exit.signature}):\n{output}"
            raise NotFetched(why) if self._recipe.build.run else Untestable(why)

    def _verify(self, context: Context) -> None:
        """After the build, which could have pulled in another version of the driver."""
        if not self.point.source and (script := self._recipe.driver.verify):
            context.announce("verifying the driver")
            try:
                exit, output = self._step(self.runtime, self.root, "verify", script, context)
            except Killed as killed:  # as a broken driver does to it; a new build would not help
                exit, output = killed.exit, killed.output
            if exit.status != 0:
                raise Untestable(f"driver.verify failed for {self.point.driver}\n{output}")

    def _step(
        self, runtime: Runtime, root: Path, name: str, script: str, context: Context
    ) -> tuple[Exit, str]:
        log = context.logs / f"{name}.log"
        command = Command(script, root / "src", self._variables(runtime, root), log)
        return self.environment.steps.run(runtime, command, context.cancel)

    def _variables(self, runtime: Runtime, root: Path) -> dict[str, str]:
        folders = {
            "BISECTOR_DRIVER_DIR": self._driver.path if self._driver else root / "driver",
            "BISECTOR_CACHE": self.environment.shared.path,
            "BISECTOR_SCRATCH": root / "scratch",
            "BISECTOR_RECIPE_DIR": self.environment.setup.recipe_dir,
            "BISECTOR_TESTS_DIR": root / "tests",
        }
        if self.environment.setup.mix:
            folders["BISECTOR_ENV_FILE"] = root / _LIST
        container = self._recipe.container
        if container and runtime is not self._host and not container.user and os.getuid():
            folders["HOME"] = root / "home"  # the image has none for the caller's user
        paths = {name: runtime.path(folder) for name, folder in folders.items()}
        return self.environment.variables(self.point, paths, runtime.inherited)
