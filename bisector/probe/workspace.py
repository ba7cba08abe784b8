"""A private checkout of one point, built, with the runtime that it was built in."""

import os
import secrets
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING

from bisector.errors import BuildFailed, NotFetched, TryAgain, Untestable
from bisector.model import Observation, Origin, Outcome, Point, sample_of
from bisector.probe import cache_keys, caches
from bisector.probe.built_state import BuiltState
from bisector.probe.environment import Environment
from bisector.probe.installs import Installs
from bisector.probe.isolation import Isolation
from bisector.probe.job import Context, Job, KeptBuild
from bisector.probe.mover import Mover
from bisector.probe.reads import access_in, keep_git_from_reading
from bisector.probe.steps import Killed
from bisector.probe.wrapping import Wrapping
from bisector.runners import RUNNERS
from bisector.runtimes.base import Exit, Runtime
from bisector.runtimes.host import HostRuntime
from bisector.sources.project import Layout
from bisector.sources.spare import Spare
from bisector.storage import cache, home, inventory

if TYPE_CHECKING:
    from bisector.probe.build_cache import CachedBuild
    from bisector.runtimes.images import Image


class Workspace:
    """Owns a folder, a runtime and the cache entries in use. `prepare` it, then `move` it."""

    def __init__(self, environment: Environment, job: Job) -> None:
        self.environment = environment
        self.point = job.point
        self.build_key = ""  # empty while it holds no whole build
        self.build_id = ""
        self.prebuilt = job.prebuilt
        self.ready = False  # to run tests; one that is not may still hold a build to share
        self.activations = 0  # of a driver on the host, when its runtime last started
        self.first_results: dict[str, set[Outcome]] = {}  # of the first tests after its build
        self.layout = Layout()
        self.laid_out = 0.0  # when, by the monotonic clock
        self.image: Image | None = None
        self._recipe = environment.setup.recipe
        self._start_afresh()

    def _start_afresh(self) -> None:
        # Where we can build too, an artifact is doubted as a build on top of another is.
        self.clean = not self.prebuilt or self.environment.setup.artifacts.are_all_there_is
        self.root = self.environment.folder.path / secrets.token_hex(4)
        self.checkout = self.root / "src"
        self._installs = Installs(self.environment, self.root)
        self._wrapping = Wrapping(self.environment, self.root) if self.point.compiling else None
        self._isolation: Isolation | None = None
        self._host: HostRuntime | None = None
        self._container: Runtime | None = None
        self._cached: CachedBuild | None = None
        self._mover = Mover(self.environment.folder, self.root)
        self._build_seconds = 0.0  # of its latest build; 0 if its files came from elsewhere
        self._unread: frozenset[str] = frozenset()  # the files that none of its builds has read
        self._built: BuiltState | None = None
        self._build_daemons: frozenset[int] = frozenset()  # the processes that its build left
        self._lost_build_daemons = False
        self._was_tested = False

    @property
    def build(self) -> KeptBuild:
        content, sample = self.point.content, sample_of(self.build_id, self.install_id)
        return KeptBuild(content, self.build_key, self.clean, sample, self.straight)

    @property
    def install_id(self) -> str:
        return self._installs.id

    @property
    def runtime(self) -> Runtime:
        runtime = self._container or self._host
        assert runtime, "the workspace has not been prepared"
        return runtime

    @property
    def test_runtime(self) -> Runtime:
        return self._host or self.runtime

    @property
    def straight(self) -> bool:
        """Whatever its build installed or started, anywhere, is still as it was."""
        is_replaced = not self._recipe.container and self.environment.builds.latest is not self
        return not (is_replaced or self._lost_build_daemons)

    @property
    def has_installs(self) -> bool:
        """That a new workspace would have to make again."""
        return bool(self._isolation and self._isolation.pythons) or self._installs.has_packages

    @property
    def is_sound(self) -> bool:
        """No other point has written through the hard links of its Python environment."""
        return not (self._isolation and any(each.is_spoilt for each in self._isolation.pythons))

    @property
    def may_be_spoilt(self) -> bool:
        """By its own tests, in a way that `reset` undoes and that nothing else explains."""
        if not self._built or self.test_runtime.running() - self._build_daemons:
            return True
        changes = self._built.changes()
        return bool(changes) and (self.straight or self._built.can_undo(changes))

    def can_start_from(self, content: Point | None) -> bool:
        """It holds that build, or a copy of it."""
        return self.point.content == content or self._mover.has_saved(content)

    def is_cached(self, point: Point) -> bool:
        """Whether an earlier search has left a clean build of a point that is set up like this."""
        if not (self._cached and self.image):
            return False
        key = cache_keys.build_key(
            self.environment, point, self.image.id, self._installs.driver_key
        )
        with cache.CacheEntry("builds", key) as entry:
            return entry.complete

    def reads(self) -> tuple[str, ...]:
        """The files that its build and tests have read. None if it was built elsewhere.

        After a move git's index is out of date, so a step's `git status` reads every file.
        """
        if not self.clean or (self._recipe.build.scripts and not self._build_seconds):
            return ()
        return tuple(sorted(access_in(self.checkout).read))

    def variables(self) -> dict[str, str]:
        """As the tests get them."""
        return self._installs.variables(self.point, self.test_runtime)

    def prepare(self, job: Job, context: Context, spare: Spare | None) -> Origin:
        """From nothing, or from the untouched files of `spare`, which is used up."""
        environment, build = self.environment, self._recipe.build
        try:
            if environment.setup.artifacts.rule_out(job.point):
                raise Untestable("it has no artifact, and the recipe has no build.run")
            self.image = environment.image(job, context)
            context.announce("checking out")
            self.root.mkdir()
            if spare and job.straight:
                spare.keep_times = False
            self.layout = context.lay_out(job.point, self.root, spare)
        finally:
            if spare:
                environment.folder.discard(spare.root)
        self.laid_out = time.monotonic()
        if job.notes_reads and build.run:
            keep_git_from_reading(map(self.root.joinpath, self.layout.movable))
        for path in map(self.checkout.joinpath, job.removed):
            if path.parent.resolve().is_relative_to(self.checkout.resolve()):
                home.remove_tree(path)
        for folder in ("home", "driver"):
            (self.root / folder).mkdir()
        self._empty_scratch_and_caches()
        self._installs.write_list(self.point, self.root)
        if not self.image or self._recipe.test.on_host:
            self._open_host(context)
        self._install_driver(job, context)

        # Only an image pins all that a build depends on; a host's tools can change unseen.
        uncached = environment.setup.build_only or job.rebuild or self.prebuilt or self._wrapping
        if self.image and build.run and not (uncached or self.point.without):
            from bisector.probe.build_cache import CachedBuild

            key = cache_keys.build_key(
                environment, self.point, self.image.id, self._installs.driver_key
            )
            self._cached = CachedBuild(key, environment.folder.engine)
            context.announce("looking for a cached build")
        restored = self._cached and self.image and self._cached.restore(self.root, self.image)
        self._open_container(restored or self.image)
        if not restored:
            if self._container:
                self._installs.install_packages(self.point, self._container, None, context)
            self._build(context)
            # A move empties the scratch folder, so a build that fills it cannot be shared.
            if self._build_seconds and not (job.rebuild or any((self.root / "scratch").iterdir())):
                self._unread = access_in(self.checkout).unread
            if self._cached:
                context.announce("caching the build")
                self._cached.save(self.root, self.runtime, context.cancel)
        if self._cached:  # every copy of it is the same build
            self.build_id = self._cached.key
        if job.rebuild and not self.build_id:  # a new sample, though nothing was built
            self.build_id = secrets.token_hex(6)
        self._finish(context)
        self.build_key = job.build_key
        return "prebuilt" if self.prebuilt else "cached" if restored else "clean"

    def move(self, job: Job, context: Context) -> Origin:
        """From the build of another point, which is rebuilt only if its inputs differ."""
        image = self.environment.image(job, context)
        self.ready, self.first_results = False, {}
        self.test_runtime.end(self.test_runtime.running() - self._build_daemons)
        for name in inventory.stamps(self.root, without=self._pythons):
            if name.endswith("/__pycache__"):
                home.remove_tree(self.root / name)
        self._empty_scratch_and_caches()

        # Until the files are whole again, an exception leaves no build to share.
        shared, self.build_key = job.build_key == self.build_key, ""
        self.clean &= shared or job.point.compiling == self.point.compiling
        if not _has_files_of(job.point, self.point):
            changed = self._move_files(job, context)
            # Where a step asks for the commit, the point's tree is that, and its build its own.
            may_share = job.incremental and not job.start and job.point.tree != job.point.commit
            shared |= may_share and bool(self._unread) and changed <= self._unread
        has_new_packages = (
            job.reinstall or image != self.image or job.point.driver != self.point.driver
        )
        self.point = job.point
        if image != self.image:
            self.runtime.close()
            self.image = image
            self._open_container(image)
        self.build_key = job.build_key if shared else ""
        self._install_driver(job, context)
        for runtime in filter(None, (self._container, self._host)) if has_new_packages else ():
            isolation = self._isolation if runtime is self._host else None
            self._installs.install_packages(self.point, runtime, isolation, context)
        if not shared:
            self.end_processes()
            self._build(context)
            if self._unread:
                self._unread &= access_in(self.checkout).unread
        self.build_key = job.build_key
        self._finish(context)
        return "shared" if shared else "incremental"

    def reset(self, job: Job, context: Context) -> None:
        """Go back to the built state. Where that takes files that we did not save, build anew."""
        self.test_runtime.end(self.test_runtime.running() - self._build_daemons)
        if self._built:
            if not (lost := self._built.restore()):
                return
            self.environment.changed_by_tests |= lost
        self.ready, self.build_key, spare = False, "", self.vacate()
        self._start_afresh()
        self.prepare(replace(job, rebuild=True), context, spare)

    def before_tests(self) -> None:
        """With no build step, tests may build into a place that all points share.

        Their build then goes by file times, and does nothing for a checkout older than the last.
        """
        builds = self.environment.builds
        if not self._recipe.build.scripts and builds.latest is not self:
            builds.latest = None

    def after_tests(self, results: Sequence[Observation], workdir: Path) -> None:
        """Stops the search if the tests lacked the user's build, or have run the user's code."""
        if not self._isolation or self.point.without:
            return
        is_first, self._was_tested = not self._was_tested, True
        if is_first:
            self._check_links()
        if redirect := self._isolation.redirect:
            if is_first:
                redirect.require_own_build()
            redirect.refuse_users_code(results, workdir)

    @contextmanager
    def forgetting_new_files(self) -> Iterator[None]:
        """A file that one test leaves must not spoil the runs that are made without that test."""
        before = BuiltState(self.root, self._pythons)
        try:
            yield
        finally:
            before.restore()

    def end_processes(self) -> None:
        for runtime in filter(None, (self._container, self._host)):
            running = runtime.running()
            self._lost_build_daemons |= bool(running & self._build_daemons)
            runtime.end(running)

    def close(self) -> None:
        self.environment.folder.discard(self.vacate().root)

    def vacate(self) -> Spare:
        """End all that runs in it, and hand over its folder."""
        for resource in (self._container, self._host, self._installs, self._cached, self._wrapping):
            if resource:
                resource.close()
        if self._host:
            RUNNERS[self._recipe.test.runner](self._recipe.test).clean_up(self.checkout)
        self._mover.close()
        return Spare(self.root, self.layout.movable)

    @property
    def _pythons(self) -> set[str]:
        """Its Python environments, from its root."""
        pythons = self._isolation.pythons if self._isolation else ()
        return {"python", *(str(each.path.relative_to(self.root)) for each in pythons)}

    def _empty_scratch_and_caches(self) -> None:
        home.remove_tree(self.root / "scratch")
        (self.root / "scratch").mkdir(exist_ok=True)
        on_host = not self.image or self._recipe.test.on_host
        caches.empty(self.root / "caches", self.environment.stores.path if on_host else None)

    def _open_host(self, context: Context) -> None:
        self._isolation = isolation = Isolation(
            self.environment.user, self.point, self.root, context
        )
        self._host = HostRuntime(
            self.environment.folder.name, isolation.inherited, isolation.relocate
        )
        isolation.set_up(context)
        self._installs.install_packages(self.point, self._host, isolation, context)

    def _open_container(self, image: "Image | None") -> None:
        if image:
            borrowed = self.layout.borrowed
            self._container = self.environment.open_container(
                self.point, image, self.root, borrowed
            )

    def _install_driver(self, job: Job, context: Context) -> None:
        self._installs.install_driver(
            self.point, self.image, self._isolation, self.layout.borrowed, context, job.reinstall
        )

    def _move_files(self, job: Job, context: Context) -> set[str]:
        """Returns the files that changed, by their paths from the checkout."""
        context.announce("checking out")
        if self.point.content != job.start and self._mover.has_saved(job.start):
            self.point, self._unread = self._mover.restore(), frozenset()
        elif self.clean and self.point.content == job.newest:
            self._mover.save(self.point, self._build_seconds, context)
        layout, changed = self._mover.move(self.point, job.point, context)
        self.layout = layout._replace(movable=self.layout.movable)
        self.clean = False
        if self._isolation:
            self._isolation.fit_files()
        return {name.removeprefix("src/") for name in changed}

    def _build(self, context: Context) -> None:
        if not self._recipe.build.scripts or self.point.without == "files":
            self.environment.builds.latest = self  # its tests may build
            return
        for file in self.environment.setup.carried:
            if file.path not in self.environment.made_by_builds:
                file.remove(self.checkout)
        if self._isolation:
            self._isolation.before_build()
        try:
            with self.environment.builds.building(self):
                if self.prebuilt and (prebuilt := self._recipe.build.prebuilt):
                    self._fetch(prebuilt.fetch, context)
                elif script := self._recipe.build.run:
                    self._compile(script, context)
        except BuildFailed:
            self._check_links()
            raise
        self._installs.hold_packages(self.point, self.runtime, context)
        self._build_daemons, self._lost_build_daemons = self.runtime.running(), False
        self._was_tested = False

    def _compile(self, script: str, context: Context) -> None:
        context.announce("building")
        self.build_id = secrets.token_hex(6)
        started = time.monotonic()
        wrapping, variables = self._wrapping, {}
        if wrapping:
            install = partial(self._install_compiler, context)
            variables = wrapping.prepare(self.point, self.runtime, install)
        exit, output = self._installs.step(
            self.point, self.runtime, "build", script, context, variables
        )
        self._build_seconds = time.monotonic() - started
        if exit.status != 0:
            message = f"the build failed ({exit.signature}):\n{output}"
            raise BuildFailed(message, signature=exit.signature)
        if wrapping:
            wrapping.check(self.runtime, context.logs)

    def _install_compiler(self, context: Context, installs: Installs, point: Point) -> None:
        borrowed = self.layout.borrowed
        installs.install_driver(point, self.image, self._isolation, borrowed, context, False)

    def _fetch(self, script: str, context: Context) -> None:
        context.announce("fetching its artifact")
        self.build_id = f"artifact-{self.point.commit}"
        try:
            exit, output = self._step("fetch", script, context)
        except Killed as killed:
            exit, output = killed.exit, killed.output
        if exit.status != 0:
            why = f"its artifact cannot be fetched ({exit.signature}):\n{output}"
            raise NotFetched(why) if self._recipe.build.run else Untestable(why)

    def _finish(self, context: Context) -> None:
        """All that comes between the build and the tests."""
        environment = self.environment
        for file in environment.setup.carried:
            if os.path.lexists(self.checkout / file.path) and not file.is_in(self.checkout):
                environment.made_by_builds.add(file.path)
            if file.path not in environment.made_by_builds:
                file.carry(self.checkout)
        if self._isolation:
            self._check_links()
            self._isolation.after_build()
        self._verify(context)
        if self._wrapping:
            self._wrapping.require_guilty_part()
        if self._recipe.build.scripts:  # with no build, a new checkout is as quick as going back
            self._built = BuiltState(self.root, self._pythons, environment.changed_by_tests)
        self.ready = True

    def _verify(self, context: Context) -> None:
        """After the build, which could have pulled in another version of the driver."""
        if not (self.point.source or self.point.without) and (script := self._recipe.driver.verify):
            context.announce("verifying the driver")
            try:
                exit, output = self._step("verify", script, context)
            except Killed as killed:  # as a broken driver does to it; a new build would not help
                exit, output = killed.exit, killed.output
            if exit.status != 0:
                raise Untestable(f"driver.verify failed for {self.point.driver}\n{output}")

    def _check_links(self) -> None:
        for copy in list(self.environment.user.copies.values()):
            copy.check()
        if not self.is_sound:
            self.build_key = ""
            raise TryAgain

    def _step(self, name: str, script: str, context: Context) -> tuple[Exit, str]:
        return self._installs.step(self.point, self.runtime, name, script, context, {})


def _has_files_of(point: Point, other: Point) -> bool:
    alike = replace(point, driver=other.driver, compiling=other.compiling, settings=other.settings)
    return alike.has_build_of(other)
