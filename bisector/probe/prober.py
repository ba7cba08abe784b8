"""Makes probes on one machine: brings a workspace to the point, then runs the tests there."""

import time
from collections.abc import Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import replace
from pathlib import Path
from threading import Event

from bisector import faults, text
from bisector.errors import BuildFailed, Fault, Untestable
from bisector.model import BUILD_TEST, Observation, Origin, Outcome, Probe
from bisector.probe.environment import Environment
from bisector.probe.hooks import Hooks
from bisector.probe.job import Context, Job, KeptBuild, Setup
from bisector.probe.machine import this_machine
from bisector.probe.pool import Pool
from bisector.probe.steps import Killed
from bisector.probe.test_run import TestRun, last_match
from bisector.probe.turns import Turns
from bisector.probe.work_folder import WorkFolder
from bisector.probe.workspace import Workspace
from bisector.storage import cache, keys, locks

_TRIES_IF_KILLED = 3
_TRIES_IF_CRASHED = 2


class Prober:
    """Owns one search's environment, hooks and workspaces on this machine. Thread-safe."""

    def __init__(self, setup: Setup, work_folder: WorkFolder, logs: Path) -> None:
        self._recipe = setup.recipe
        self._environment = Environment(setup, work_folder, logs)
        self._hooks = Hooks(self._environment)
        self._pool = Pool(setup.recipe.build)
        self._turns = Turns(work_folder.path / "turns.lock")

    @property
    def kept(self) -> list[KeptBuild]:
        """The builds that can run tests at once, with no switch of the host's driver."""
        switches = self._recipe.hooks.activate_driver
        return [
            workspace.build
            for workspace in list(self._pool.idle)
            if workspace.ready
            and (not switches or workspace.point.driver in (None, self._hooks.active_driver))
        ]

    def probe(self, job: Job, context: Context) -> Probe:
        try:
            return self._probe(job, context)
        except OSError as error:
            faults.raise_if_disk_full(str(error), self._environment.folder.path)
            raise Fault(str(error)) from error

    def shell(self, job: Job, context: Context) -> int:
        try:
            with self._workspace(job, context) as (workspace, _):
                tests = TestRun(workspace, self._hooks, {}, context)
                context.announce("")
                folder = tests.workdir if tests.workdir.is_dir() else workspace.checkout
                return workspace.runtime.shell(folder, tests.env)
        except Killed as killed:
            raise Untestable(f"{killed}:\n{killed.output}") from killed

    def close(self) -> str:
        """Returns a complaint if the `restore` hook fails."""
        with ExitStack() as stack:
            stack.callback(self._trim_caches)
            stack.callback(self._environment.close)
            with ThreadPoolExecutor() as pool:
                list(pool.map(Workspace.close, self._pool.idle))
            return self._hooks.restore()

    def _probe(self, job: Job, context: Context) -> Probe:
        for build in job.distrusted:
            cache.discard("builds", build)
        deaths: list[str] = []
        while True:
            started = time.monotonic()
            try:
                # After a death, with no other build of ours to take the memory.
                with self._turns.take(context, alone=bool(deaths)):
                    probe = self._attempt(replace(job, clean=job.clean or bool(deaths)), context)
            except Killed as killed:
                deaths.append(f"{job.point.label}: {killed}, and was tried again.")
                if len(deaths) >= (_TRIES_IF_CRASHED if killed.crashed else _TRIES_IF_KILLED):
                    return self._unprepared(job, killed.for_good(len(deaths)), context, started)
            else:
                return replace(probe, notes=tuple(map(text.redact, deaths[:1])))

    def _attempt(self, job: Job, context: Context) -> Probe:
        started = time.monotonic()
        probe = Probe(job.point, this_machine(), job.logs, batch=job.batch)
        try:
            with self._workspace(job, context) as (workspace, origin):
                probe = replace(
                    probe,
                    origin=origin,
                    clean=workspace.clean,
                    build=workspace.build_id,
                    patched=workspace.layout.patched,
                    image_name=self._environment.image_name(job.point),
                    image=workspace.image.digest if workspace.image else "",
                    build_seconds=time.monotonic() - started,
                )
                return self._test(probe, job, workspace, context)
        except Untestable as error:
            return self._unprepared(job, error, context, started)

    def _unprepared(self, job: Job, error: Untestable, context: Context, started: float) -> Probe:
        probe = Probe(job.point, this_machine(), job.logs, batch=job.batch, build=job.logs)
        probe = replace(probe, build_seconds=time.monotonic() - started)
        if self._environment.setup.build_only and isinstance(error, BuildFailed):
            return replace(probe, observations=(self._build_failure(error, context),))
        return replace(probe, problem=text.redact(str(error)).strip())

    def _test(self, probe: Probe, job: Job, workspace: Workspace, context: Context) -> Probe:
        if self._environment.setup.build_only:
            return replace(probe, observations=(Observation(BUILD_TEST, Outcome.PASS, alone=True),))
        context.announce("waiting for its turn")
        with self._turn(context.cancel) as slot:
            context.announce("listing tests" if job.selectors else "testing")
            started = time.monotonic()
            tests = TestRun(workspace, self._hooks, slot, context)
            if job.selectors:
                return replace(probe, listed=tests.expand(job.selectors))
            observations = tuple(tests.run(job.batch, job.alone))
            return replace(
                probe, observations=observations, test_seconds=time.monotonic() - started
            )

    def _build_failure(self, error: BuildFailed, context: Context) -> Observation:
        match, log = self._recipe.test.match, context.logs / "build.log"
        if error.signature in ("exit 125", "exit 126", "exit 127"):
            return Observation(BUILD_TEST, Outcome.NO_RESULT, detail=str(error), alone=True)
        matched = bool(match and last_match(match, log))
        return Observation(
            BUILD_TEST, Outcome.FAIL, error.signature, str(error), matched=matched, alone=True
        )

    @contextmanager
    def _turn(self, cancel: Event) -> Iterator[Mapping[str, str]]:
        """Wait for a slot and, to measure, for the whole machine."""
        recipe = self._recipe
        has_device = recipe.needs_device or recipe.hooks.reset or recipe.hooks.health
        slots = recipe.slots or ([{}] if has_device else [])
        with ExitStack() as stack:
            position = None
            if slots:
                # Named as release 1 names them, whose searches may be using the same devices.
                names = (keys.release_1_digest(sorted(slot.items())) for slot in slots)
                paths = [locks.machine_lock(f"slot-{name}") for name in names]
                position, held = locks.lock_any(paths, cancel)
                stack.enter_context(held)
            stack.enter_context(locks.at_work(cancel, alone=recipe.test.metric is not None))
            yield {} if position is None else slots[position]

    @contextmanager
    def _workspace(self, job: Job, context: Context) -> Iterator[tuple[Workspace, Origin]]:
        logs = context.logs
        logs.mkdir(parents=True, exist_ok=True)
        for stale in logs.glob("test-*.*"):  # of an attempt that a fault cut short
            stale.unlink()
        self._hooks.activate(job.point, context)
        workspace = self._pool.claim(job, context)
        try:
            with locks.at_work(context.cancel):
                origin = workspace and self._reuse(workspace, job, context)
                if not (workspace and origin):
                    if workspace:
                        context.announce("removing an old build")
                        workspace.close()
                    workspace = Workspace(self._environment, job)
                    origin = workspace.prepare(job, context)
            yield workspace, origin
        except Fault:
            if workspace:
                self._pool.faulted.add(workspace)
            raise
        finally:
            # A build that is whole is kept, even if its point lacks a driver.
            self._pool.release(
                job, workspace if workspace and workspace.build_key else None, context
            )
            if workspace and not workspace.build_key:
                self._pool.faulted.discard(workspace)
                workspace.close()

    def _reuse(self, workspace: Workspace, job: Job, context: Context) -> Origin | None:
        if job.rebuild or (job.clean and not workspace.clean):
            return None
        if workspace.ready and workspace.point.content == job.point.content:
            workspace.point = job.point
            return "kept"
        with suppress(BuildFailed):  # it may be the leftovers' fault, so a clean build follows
            return workspace.move(job, context)
        return None

    def _trim_caches(self) -> None:
        cache.trim(cache.limit())
        if self._recipe.container and self._recipe.build.run:
            from bisector.probe.build_cache import remove_evicted_images

            with suppress(Fault):
                remove_evicted_images(self._environment.folder.engine)
