"""A private folder that holds one point's checkout and build, with the runtime that built it.

`prepare` fills a new workspace: it checks the point out, installs the driver and packages, and
builds. `move` takes a built workspace to another point, and redoes only what that changes. `reset`
undoes what tests have left behind. The steps themselves are run by `BuildSteps` and `Installs`.

The folder holds `src` (the checkout), `tests`, `home`, `driver`, `scratch` and `caches`, and any
Python environments of the point.
"""

import secrets
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING

from bisector.errors import BuildFailed, TryAgain, Untestable
from bisector.model import Observation, Origin, Outcome, Point, sample_of
from bisector.probe import cache_keys, caches
from bisector.probe.build_steps import BuildSteps
from bisector.probe.built_state import BuiltState
from bisector.probe.environment import Environment
from bisector.probe.installs import Installs
from bisector.probe.isolation import Isolation
from bisector.probe.job import Context, Job, KeptBuild
from bisector.probe.mover import Mover
from bisector.probe.reads import access_in, keep_git_from_reading
from bisector.runners import RUNNERS
from bisector.runtimes.base import Runtime
from bisector.runtimes.host import HostRuntime
from bisector.sources.project import Layout
from bisector.sources.spare import Spare
from bisector.storage import cache, home, inventory

if TYPE_CHECKING:
    from bisector.probe.build_cache import CachedBuild
    from bisector.runtimes.images import Image


class Workspace:
    """Owns a point's folder, its runtimes and the cache entries that it uses."""

    def __init__(self, environment: Environment, job: Job) -> None:
        self.environment = environment
        self.point = job.point
        self.build_key = ""  # points with this key can share the build; empty while there is none
        self.build_id = ""  # tells this build apart from other builds of the same point
        self.prebuilt = job.prebuilt  # the build is a fetched artifact
        self.ready = False  # tests can run; even if not, there may be a build to share
        self.driver_switches = 0  # how often the host's driver had been switched at its last use
        self.first_results: dict[str, set[Outcome]] = {}  # of the first run after the build
        self.layout = Layout()
        self.laid_out_at = 0.0  # by the monotonic clock
        self.image: Image | None = None
        self._recipe = environment.setup.recipe
        self._start_afresh()

    def _start_afresh(self) -> None:
        """Chooses a new folder, and forgets everything that belonged to the old one."""
        # If the recipe can build too, an artifact is trusted no more than an incremental build.
        self.clean = not self.prebuilt or self.environment.setup.artifacts.cannot_build
        self.root = self.environment.folder.path / secrets.token_hex(4)
        self.checkout = self.root / "src"
        self._installs = Installs(self.environment, self.root)
        self._steps = BuildSteps(
            self.environment, self.root, self._installs, wraps_compiler=bool(self.point.compiling)
        )
        self._isolation: Isolation | None = None  # only for steps on the host
        self._host: HostRuntime | None = None
        self._container: Runtime | None = None
        self._cached: CachedBuild | None = None
        self._mover = Mover(self.environment.folder, self.root)
        self._unread: frozenset[str] = frozenset()  # the files that no build here has read
        self._built_state: BuiltState | None = None  # what `reset` goes back to
        self._build_daemons: frozenset[int] = frozenset()  # the processes that the build left
        self._lost_build_daemons = False  # some of those had to be ended
        self._was_tested = False  # since the latest build

    @property
    def build(self) -> KeptBuild:
        sample = sample_of(self.build_id, self.install_id)
        return KeptBuild(self.point.content, self.build_key, self.clean, sample, self.straight)

    @property
    def install_id(self) -> str:
        return self._installs.id

    @property
    def runtime(self) -> Runtime:
        """Where the build runs: in the container if there is one, and otherwise on the host."""
        runtime = self._container or self._host
        assert runtime, "the workspace has not been prepared"
        return runtime

    @property
    def test_runtime(self) -> Runtime:
        """Where the tests run. With `test.on_host`, that differs from where the build runs."""
        return self._host or self.runtime

    @property
    def straight(self) -> bool:
        """Whether all that the build installed or started, anywhere, must still be as it was."""
        builds = self.environment.builds
        may_be_overwritten = not self._recipe.container and builds.latest is not self
        return not (may_be_overwritten or self._lost_build_daemons)

    @property
    def has_installs(self) -> bool:
        """Whether it has Python environments or packages, which a new workspace must make again."""
        return bool(self._isolation and self._isolation.pythons) or self._installs.has_packages

    @property
    def has_intact_python(self) -> bool:
        """Whether no step has written through the hard links of its Python environments."""
        return not (self._isolation and any(each.is_spoilt for each in self._isolation.pythons))

    @property
    def may_be_spoilt_by_tests(self) -> bool:
        """Whether its tests may have left processes or files that change how later runs go."""
        if not self._built_state or self._processes_left_by_tests():
            return True
        changes = self._built_state.changes()
        # If another point's build may be the cause, a reset that rebuilds would only hide that.
        return bool(changes) and (self.straight or self._built_state.can_undo(changes))

    def can_start_from(self, content: Point | None) -> bool:
        """Whether it holds the build of this content, or a saved copy of that build."""
        return self.point.content == content or self._mover.has_saved(content)

    def is_cached(self, point: Point) -> bool:
        """Whether the cache has a clean build of `point` with this workspace's image and driver."""
        if not (self._cached and self.image):
            return False
        with cache.CacheEntry("builds", self._cache_key(point, self.image)) as entry:
            return entry.complete

    def reads(self) -> tuple[str, ...]:
        """Returns the files that the build and the tests have read, or nothing if that is unknown.

        It is unknown if the build was made elsewhere. It is also unknown after a move: git's index
        is then out of date, so a step that runs `git status` reads every file.
        """
        was_built_elsewhere = self._recipe.build.scripts and not self._steps.seconds
        if not self.clean or was_built_elsewhere:
            return ()
        return tuple(sorted(access_in(self.checkout).read))

    def variables(self) -> dict[str, str]:
        """Returns the environment variables that bisector sets for the tests."""
        return self._installs.variables(self.point, self.test_runtime)

    def prepare(self, job: Job, context: Context, spare: Spare | None) -> Origin:
        """Checks the point out and makes a clean build, or takes one from the cache.

        `spare` is an old workspace's folder, whose untouched files save time. It is used up.
        """
        self._check_out(job, context, spare)
        for folder in ("home", "driver"):
            (self.root / folder).mkdir()
        self._empty_scratch_and_caches()
        self._installs.write_package_list(self.point, self.root)
        if self._uses_host:
            self._open_host(context)
        self._install_driver(job, context)

        restored_image = self._restore_cached_build(job, context)
        self._open_container(restored_image or self.image)
        if not restored_image:
            self._make_first_build(job, context)
        if self._cached:  # all copies of a cached build count as the same build
            self.build_id = self._cached.key
        if job.rebuild and not self.build_id:  # it counts as a new build, even with no build step
            self.build_id = secrets.token_hex(6)
        self._get_ready_for_tests(context)
        self.build_key = job.build_key
        if self.prebuilt:
            return "prebuilt"
        return "cached" if restored_image else "clean"

    def move(self, job: Job, context: Context) -> Origin:
        """Changes this built workspace into the job's point, and rebuilds only if it must."""
        image = self.environment.image(job, context)
        self.ready = False
        self.first_results = {}
        self._clear_leftovers()

        shares_build = job.build_key == self.build_key
        self.build_key = ""  # so an exception while the files are changing leaves no build to share
        if not shares_build and job.point.compiling != self.point.compiling:
            self.clean = False
        if not _have_same_files(job.point, self.point):
            changed = self._move_files(job, context)
            if self._build_ignores(changed, job):
                shares_build = True
        needs_packages = (
            job.reinstall or image != self.image or job.point.driver != self.point.driver
        )
        self.point = job.point
        if image != self.image:
            self.runtime.close()
            self.image = image
            self._open_container(image)
        if shares_build:  # it is whole again, even if the driver should fail to install
            self.build_key = job.build_key
        self._install_driver(job, context)
        if needs_packages:
            for runtime in self._runtimes:
                isolation = self._isolation if runtime is self._host else None
                self._installs.install_packages(self.point, runtime, isolation, context)
        if not shares_build:
            self.end_processes()
            self._build(context)
            if self._unread:
                self._unread &= access_in(self.checkout).unread
        self.build_key = job.build_key
        self._get_ready_for_tests(context)
        return "shared" if shares_build else "incremental"

    def reset(self, job: Job, context: Context) -> None:
        """Undoes what tests have done. If they changed files that were not saved, it rebuilds."""
        self.test_runtime.end(self._processes_left_by_tests())
        if self._built_state:
            lost = self._built_state.restore()
            if not lost:
                return
            self.environment.changed_by_tests |= lost  # later builds will save these
        self.ready = False
        self.build_key = ""
        spare = self.vacate()
        self._start_afresh()
        self.prepare(replace(job, rebuild=True), context, spare)

    def before_tests(self) -> None:
        """Records that tests with no build step may build into a place that all points share.

        Such a build goes by file times, and does nothing for a checkout older than the last one.
        So testing in an older workspace leaves no workspace straight.
        """
        builds = self.environment.builds
        if not self._recipe.build.scripts and builds.latest is not self:
            builds.latest = None

    def after_tests(self, results: Sequence[Observation], workdir: Path) -> None:
        """Stops the search if the tests needed the user's own build, or ran the user's own code."""
        if not self._isolation or self.point.without:
            return
        is_first_run = not self._was_tested
        self._was_tested = True
        if is_first_run:
            self._require_intact_python()
        if redirect := self._isolation.redirect:
            if is_first_run:
                redirect.require_own_build()
            redirect.refuse_users_code(results, workdir)

    @contextmanager
    def removing_new_files(self) -> Iterator[None]:
        """Removes the files that the block makes, so that they cannot spoil later runs."""
        before = BuiltState(self.root, self._python_folders)
        try:
            yield
        finally:
            before.restore()

    def end_processes(self) -> None:
        """Ends every process that the build or the tests have left running."""
        for runtime in self._runtimes:
            running = runtime.running()
            if running & self._build_daemons:
                self._lost_build_daemons = True
            runtime.end(running)

    def close(self) -> None:
        self.environment.folder.discard(self.vacate().root)

    def vacate(self) -> Spare:
        """Shuts the workspace down, and returns its folder for another workspace to reuse."""
        for resource in (self._container, self._host, self._installs, self._cached, self._steps):
            if resource:
                resource.close()
        if self._host:
            runner = RUNNERS[self._recipe.test.runner](self._recipe.test)
            runner.clean_up(self.checkout)
        self._mover.close()
        return Spare(self.root, self.layout.movable)

    # Files.

    def _check_out(self, job: Job, context: Context, spare: Spare | None) -> None:
        """Gets the point's image, and writes the point's files into the new folder."""
        try:
            if self.environment.setup.artifacts.rule_out(job.point):
                raise Untestable("it has no artifact, and the recipe has no build.run")
            self.image = self.environment.image(job, context)
            context.announce("checking out")
            self.root.mkdir()
            if spare and job.straight:  # outputs in a shared folder must not look up to date
                spare.keep_times = False
            self.layout = context.lay_out(job.point, self.root, spare)
        finally:
            if spare:
                self.environment.folder.discard(spare.root)
        self.laid_out_at = time.monotonic()
        if job.records_reads and self._recipe.build.run:
            keep_git_from_reading(self.root / place for place in self.layout.movable)
        for name in job.removed:
            path = self.checkout / name
            if path.parent.resolve().is_relative_to(self.checkout.resolve()):  # not through a link
                home.remove_tree(path)

    def _move_files(self, job: Job, context: Context) -> set[str]:
        """Changes the files to the job's point. Returns the changed paths, from the checkout."""
        context.announce("checking out")
        if self.point.content != job.start and self._mover.has_saved(job.start):
            self.point = self._mover.restore()
            self._unread = frozenset()
        elif self.clean and self.point.content == job.newest:
            self._mover.save(self.point, self._steps.seconds, context)
        layout, changed = self._mover.move(self.point, job.point, context)
        self.layout = layout._replace(movable=self.layout.movable)
        self.clean = False
        if self._isolation:
            self._isolation.adapt_files()
        return {name.removeprefix("src/") for name in changed}

    def _build_ignores(self, changed: set[str], job: Job) -> bool:
        """Whether the job can skip the build, since the build has read none of these files."""
        # If a step uses the commit's hash, that hash is the point's tree, and every build differs.
        depends_on_hash = job.point.tree == job.point.commit
        if not job.incremental or job.start or depends_on_hash:
            return False
        return bool(self._unread) and changed <= self._unread

    def _clear_leftovers(self) -> None:
        """Removes the tests' processes, the bytecode and the caches, before a move."""
        self.test_runtime.end(self._processes_left_by_tests())
        for name in inventory.stamps(self.root, without=self._python_folders):
            if name.endswith("/__pycache__"):
                home.remove_tree(self.root / name)
        self._empty_scratch_and_caches()

    def _empty_scratch_and_caches(self) -> None:
        home.remove_tree(self.root / "scratch")
        (self.root / "scratch").mkdir(exist_ok=True)
        stores = self.environment.stores.path if self._uses_host else None
        caches.empty(self.root / "caches", stores)

    @property
    def _python_folders(self) -> set[str]:
        """The paths of its Python environments, from its root."""
        pythons = self._isolation.pythons if self._isolation else ()
        return {"python", *(str(each.path.relative_to(self.root)) for each in pythons)}

    # Runtimes and installs.

    @property
    def _uses_host(self) -> bool:
        return not self.image or self._recipe.test.on_host

    @property
    def _runtimes(self) -> list[Runtime]:
        return [runtime for runtime in (self._container, self._host) if runtime]

    def _processes_left_by_tests(self) -> frozenset[int]:
        return self.test_runtime.running() - self._build_daemons

    def _open_host(self, context: Context) -> None:
        """Sets up the point's own Python environments and packages, for steps on the host."""
        isolation = Isolation(self.environment.user, self.point, self.root, context)
        self._isolation = isolation
        self._host = HostRuntime(
            self.environment.folder.name, isolation.inherited, isolation.relocate
        )
        isolation.set_up(context)
        self._installs.install_packages(self.point, self._host, isolation, context)

    def _open_container(self, image: "Image | None") -> None:
        if image:
            self._container = self.environment.open_container(
                self.point, image, self.root, self.layout.borrowed
            )

    def _install_driver(self, job: Job, context: Context) -> None:
        self._install_with(self._installs, self.point, context=context, anew=job.reinstall)

    def _install_with(
        self, installs: Installs, point: Point, *, context: Context, anew: bool = False
    ) -> None:
        """Has `installs` install the driver of `point`, in this workspace's image or Python."""
        borrowed = self.layout.borrowed
        installs.install_driver(point, self.image, self._isolation, borrowed, context, anew)

    def _require_intact_python(self) -> None:
        """Raises `TryAgain` if a step has written into Python packages that points share."""
        for copy in list(self.environment.user.copies.values()):
            copy.repair_if_written()
        if not self.has_intact_python:
            self.build_key = ""
            raise TryAgain

    # Builds.

    def _restore_cached_build(self, job: Job, context: Context) -> "Image | None":
        """Copies the point's build from the cache and returns its image, or returns None."""
        # Only an image pins all that a build depends on; a host's tools can change unseen.
        if not (self.image and self._recipe.build.run):
            return None
        needs_a_real_build = (
            self.environment.setup.build_only or job.rebuild or self._steps.wraps_compiler
        )
        if needs_a_real_build or self.prebuilt or self.point.without:
            return None
        from bisector.probe.build_cache import CachedBuild

        key = self._cache_key(self.point, self.image)
        self._cached = CachedBuild(key, self.environment.folder.engine)
        context.announce("looking for a cached build")
        return self._cached.restore(self.root, self.image)

    def _cache_key(self, point: Point, image: "Image") -> str:
        return cache_keys.build_key(self.environment, point, image.id, self._installs.driver_key)

    def _make_first_build(self, job: Job, context: Context) -> None:
        """Builds the new checkout, notes which files the build did not read, and caches it."""
        if self._container:
            self._installs.install_packages(self.point, self._container, None, context)
        self._build(context)
        # A move empties the scratch folder, so a build that writes there can never be skipped.
        if self._steps.seconds and not job.rebuild and not any((self.root / "scratch").iterdir()):
            self._unread = access_in(self.checkout).unread
        if self._cached:
            context.announce("caching the build")
            self._cached.save(self.root, self.runtime, context.cancel)

    def _build(self, context: Context) -> None:
        """Builds the point or fetches its artifact, if the recipe has a step for that."""
        build = self._recipe.build
        if not build.scripts or self.point.without == "files":
            self.environment.builds.latest = self  # its tests may build
            return
        self._steps.remove_carried_files()
        if self._isolation:
            self._isolation.before_build()
        try:
            with self.environment.builds.building(self):
                if self.prebuilt and build.prebuilt:
                    self.build_id = f"artifact-{self.point.commit}"
                    self._steps.fetch(self.point, self.runtime, build.prebuilt.fetch, context)
                elif build.run:
                    self.build_id = secrets.token_hex(6)
                    install = partial(self._install_with, context=context)
                    self._steps.build(self.point, self.runtime, build.run, install, context)
        except BuildFailed:
            self._require_intact_python()  # or else another point may have caused the failure
            raise
        self._installs.hold_packages(self.point, self.runtime, context)
        self._build_daemons = self.runtime.running()
        self._lost_build_daemons = False
        self._was_tested = False

    def _get_ready_for_tests(self, context: Context) -> None:
        """Checks the finished build, and records its state for `reset`."""
        self._steps.add_carried_files()
        if self._isolation:
            self._require_intact_python()
            self._isolation.after_build()
        self._steps.verify(self.point, self.runtime, context)
        if self._recipe.build.scripts:  # with no build, a new checkout is as quick as going back
            to_save = self.environment.changed_by_tests
            self._built_state = BuiltState(self.root, self._python_folders, to_save)
        self.ready = True


def _have_same_files(point: Point, other: Point) -> bool:
    """Whether the points differ at most in their driver, their compilers and their settings."""
    alike = replace(point, driver=other.driver, compiling=other.compiling, settings=other.settings)
    return alike.has_build_of(other)
