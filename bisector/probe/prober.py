"""Makes probes on one machine: brings a workspace to the point, then runs the tests there."""

import errno
import time
from collections.abc import Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import replace
from functools import partial
from pathlib import Path
from threading import Event

from bisector import faults, redaction, text
from bisector.errors import BuildFailed, Fault, NotFetched, TryAgain, Untestable
from bisector.model import BUILD_TEST, Observation, Origin, Outcome, Probe
from bisector.probe import apart, moves, repeats, steps
from bisector.probe.daemons import Daemons, Disturbed
from bisector.probe.environment import Environment
from bisector.probe.hooks import HookRunner
from bisector.probe.job import Context, Job, KeptBuild, Setup
from bisector.probe.machine import this_machine
from bisector.probe.noise import Noise
from bisector.probe.pool import Pool
from bisector.probe.reading import last_match
from bisector.probe.steps import Killed
from bisector.probe.test_run import TestRun
from bisector.probe.work_folder import WorkFolder
from bisector.probe.workspace import Workspace
from bisector.runners.symptoms import symptom_of
from bisector.storage import cache, keys, locks

_TRIES_IF_KILLED = 3
_TRIES_IF_TROUBLED = 2


class Prober:
    """Owns one search's environment, hooks and workspaces on this machine. Thread-safe."""

    def __init__(self, setup: Setup, work_folder: WorkFolder, logs: Path) -> None:
        self._recipe = setup.recipe
        self._environment = Environment(setup, work_folder, logs)
        self._hooks = HookRunner(self._environment)
        self._pool = Pool(setup.recipe)
        self._daemons = Daemons(setup.recipe, work_folder.path / "testing.lock")
        self._noise = Noise(self._recipe.test.metric)
        self._repeats = repeats.Repeats()
        self._moves = moves.Moves()
        self._probing = work_folder.path / "probing.lock"

    @property
    def kept(self) -> list[KeptBuild]:
        """The builds that can run tests at once, with no switch of the host's driver."""
        switches = self._recipe.hooks.activate_driver
        idle = [
            workspace.build
            for workspace in list(self._pool.idle)
            if workspace.ready
            and workspace.is_sound
            and (not switches or workspace.point.driver in (None, self._hooks.active_driver))
        ]
        return [*self._pool.spares.lent.copy().values(), *idle]

    def probe(self, job: Job, context: Context) -> Probe:
        try:
            return self._probe(job, context)
        except OSError as error:
            if error.errno in (errno.ENOSPC, errno.EDQUOT):
                raise Fault(f"the disk is full: {error}") from error
            raise Fault(str(error)) from error

    def shell(self, job: Job, context: Context) -> int:
        self._begin(job, context)
        with self._workspace(job, context) as (workspace, _):
            tests = TestRun(workspace, self._hooks, {}, job, context)
            context.announce("")
            folder = tests.workdir if tests.workdir.is_dir() else workspace.checkout
            return workspace.test_runtime.shell(folder, tests.env)

    def close(self) -> str:
        """Returns what the user should know about the state that the machine is left in."""
        with ExitStack() as stack:
            stack.callback(self._trim_caches)
            stack.callback(self._environment.close)
            notes = self._environment.user.warnings()
            with ThreadPoolExecutor() as pool:
                list(pool.map(Workspace.close, self._pool.idle))
            return "\n".join(filter(None, [*notes, self._hooks.restore()]))

    def _begin(self, job: Job, context: Context) -> None:
        context.logs.mkdir(parents=True, exist_ok=True)
        for build, _, install in (sample.partition("+") for sample in job.distrusted):
            if build:
                cache.discard("builds", build)
            if install:
                cache.discard("drivers", install)
        self._hooks.activate(job.point, context)

    def _probe(self, job: Job, context: Context) -> Probe:
        self._begin(job, context)
        troubles: list[str] = []
        fallback: list[str] = []
        while True:
            started = time.monotonic()
            try:
                # After trouble, with no other build of ours to take the memory.
                alone = bool(troubles) or (job.straight and not self._recipe.container)
                with locks.lock(
                    self._probing, context.cancel, shared=not alone, what="other probes to end"
                ):
                    probe = self._attempt(job, context)
            except TryAgain:
                continue
            except NotFetched as error:
                job = replace(job, prebuilt=False)
                fallback = [f"{job.point.label} was built, since {text.headline(str(error))}."]
            except Untestable as error:
                sign = "" if job.point.without else steps.sign_of_trouble(error, context.logs)
                troubles.append(f"{job.point.label}: {sign}, and was tried again.")
                tries = _TRIES_IF_KILLED if isinstance(error, Killed) else _TRIES_IF_TROUBLED
                if not sign or len(troubles) >= tries:
                    probe = self._unprepared(job, error, context, started)
                    return replace(probe, troubled=bool(sign))
                job = replace(job, clean=True)
                faults.pause(len(troubles), context.cancel)
            else:
                notes = *probe.notes, *fallback, *troubles[:1]
                return replace(probe, notes=tuple(map(redaction.redact, notes)))

    def _attempt(self, job: Job, context: Context) -> Probe:
        started = time.monotonic()
        with self._workspace(job, context) as (workspace, origin):
            probe = Probe(
                job.point,
                this_machine(),
                job.logs,
                batch=job.batch,
                origin=origin,
                clean=workspace.clean,
                prebuilt=workspace.prebuilt,
                build=workspace.build_id,
                install=workspace.install_id,
                straight=workspace.straight,
                patched=workspace.layout.patched,
                image_name=self._environment.image_name(job.point),
                image=workspace.image.digest if workspace.image else "",
                notes=tuple(self._environment.warnings(workspace.image)),
                build_seconds=time.monotonic() - started,
            )
            with suppress(Disturbed):
                return self._test(probe, job, workspace, context)
            workspace.reset(job, context)
            workspace.first_results = {}
            return self._test(probe, job, workspace, context)

    def _unprepared(self, job: Job, error: Untestable, context: Context, started: float) -> Probe:
        probe = Probe(job.point, this_machine(), job.logs, batch=job.batch, build=job.logs)
        probe = replace(probe, build_seconds=time.monotonic() - started)
        if job.point.input and job.incremental and not job.clean:
            probe = replace(probe, origin="incremental", clean=False)
        if job.prebuilt:
            probe = replace(probe, origin="prebuilt", prebuilt=True)
        if isinstance(error, BuildFailed):
            probe = replace(probe, build_failure=error.signature)
            if self._environment.setup.build_only:
                return replace(probe, observations=(self._build_failure(error, context),))
        return replace(probe, problem=redaction.redact(str(error)).strip())

    def _test(self, probe: Probe, job: Job, workspace: Workspace, context: Context) -> Probe:
        if self._environment.setup.build_only:
            return replace(probe, observations=(Observation(BUILD_TEST, Outcome.PASS, alone=True),))
        for stale in context.logs.glob("test-*.*"):  # of an attempt that did not count
            stale.unlink()
        context.announce("waiting for its turn")
        with (
            self._slot(context.cancel) as slot,
            self._daemons.testing(workspace, context.cancel) as had_company,
        ):
            context.announce("listing tests" if job.selectors else "testing")
            started = time.monotonic()
            if job.selectors:
                listed = TestRun(workspace, self._hooks, slot, job, context).expand(job.selectors)
                return replace(probe, listed=listed)
            run = partial(self._run_tests, job, workspace, slot, context)
            is_plain = job.point.after is None and not job.apart and (job.batch or job.alone)
            results = self._repeats.run(workspace, job, context, run) if is_plain else run()
            seconds = time.monotonic() - started
            self._noise.add(job.point, results)
            was_disturbed = had_company() and not self._recipe.container
            straight = probe.straight and workspace.straight and not was_disturbed
        notes = list(probe.notes)
        if job.apart and job.point.after is None and len(job.alone) > apart.GROUPS:
            notes.append(apart.NOTE)
        if self._repeats.resets:
            notes.append(repeats.NOTE)
        if self._moves.always_fail:
            notes.append(moves.NOTE)
        if probe.origin != "kept":
            notes += self._environment.user.warnings()
        return replace(
            probe,
            observations=tuple(results),
            straight=straight,
            notes=tuple(notes),
            reads=workspace.reads() if job.notes_reads else (),
            test_seconds=seconds,
        )

    def _run_tests(
        self, job: Job, workspace: Workspace, slot: Mapping[str, str], context: Context
    ) -> list[Observation]:
        tests, results = TestRun(workspace, self._hooks, slot, job, context), []
        workspace.before_tests()
        if job.point.after is not None:
            for victim in (*job.batch, *job.alone):
                with workspace.forgetting_new_files():
                    results += tests.run_after(job.point.after, victim)
        elif job.apart:
            results = tests.run_apart(job.alone)
        else:
            results = tests.run(job.batch, job.alone)
        if results:
            workspace.after_tests(results, tests.workdir)
        return results

    def _build_failure(self, error: BuildFailed, context: Context) -> Observation:
        match, log = self._recipe.test.match, context.logs / "build.log"
        if error.signature in ("exit 125", "exit 126", "exit 127"):
            return Observation(BUILD_TEST, Outcome.NO_RESULT, detail=str(error), alone=True)
        failure = Observation(BUILD_TEST, Outcome.FAIL, error.signature, str(error), alone=True)
        symptom = symptom_of(error.signature, str(error).partition("\n")[2])
        return replace(failure, symptom=symptom, matched=bool(match and last_match(match, log)))

    @contextmanager
    def _slot(self, cancel: Event) -> Iterator[Mapping[str, str]]:
        """Wait for a slot and, to measure, for the whole machine."""
        recipe = self._recipe
        has_device = recipe.needs_device or recipe.hooks.reset or recipe.hooks.health
        slots = recipe.slots or ([{}] if has_device else [])
        with ExitStack() as stack:
            position = None
            if slots:
                paths = [locks.machine_lock(f"slot-{keys.digest(slot)}") for slot in slots]
                position, held = locks.lock_any(paths, cancel)
                stack.enter_context(held)
            stack.enter_context(locks.at_work(cancel, alone=self._noise.needs_quiet))
            yield {} if position is None else slots[position]

    @contextmanager
    def _workspace(self, job: Job, context: Context) -> Iterator[tuple[Workspace, Origin]]:
        workspace = self._pool.claim(job, context)
        try:
            self._daemons.make_way_for(workspace)
            with locks.at_work(context.cancel):
                origin = workspace and self._reuse(workspace, job, context)
                if not (workspace and origin):
                    if workspace:
                        old, workspace = workspace, None
                        self._pool.retire([old], context)
                    workspace = Workspace(self._environment, job)
                    with self._pool.room_for_a_build(self._environment.folder, context):
                        origin = workspace.prepare(job, context, self._pool.spare_for(workspace))
                    self._moves.built_clean(job.point)
                    if self._pool.spares.lent.pop(job.build_key, None) and not job.rebuild:
                        origin = "kept"
            workspace.activations = self._hooks.activations
            yield workspace, origin
        except Fault:
            if workspace:
                self._pool.faulted.add(workspace)
            raise
        finally:
            if workspace:
                self._daemons.rest(workspace)
            # A build that is whole is kept, even if its point lacks a driver.
            self._pool.release(
                job, workspace if workspace and workspace.build_key else None, context
            )
            if workspace and not workspace.build_key:
                self._pool.faulted.discard(workspace)
                self._pool.retire([workspace], context)

    def _reuse(self, workspace: Workspace, job: Job, context: Context) -> Origin | None:
        if not workspace.is_sound:
            return None
        if not workspace.can_start_from(job.start):
            if job.rebuild or (job.clean and not workspace.clean):
                return None
            if job.straight and not workspace.straight and not job.reinstall:
                return None
        if workspace.activations != self._hooks.activations:
            workspace.runtime.restart()  # NVIDIA's runtime mounts the host's libraries at the start
        if workspace.ready and workspace.point.has_build_of(job.point) and not job.reinstall:
            workspace.point = job.point
            return "kept"
        if workspace.prebuilt or self._moves.always_fail:
            return None
        try:
            origin = workspace.move(job, context)
        except BuildFailed:  # it may be the leftovers' fault, so a clean build follows
            # But many of shrink's inputs cannot build, and its result is proven on clean builds.
            if job.point.input and self._moves.have_worked:
                workspace.build_key = "unfinished"  # no point shares it; the next starts from it
                raise
            self._moves.failed_at(job.point)
            return None
        self._moves.have_worked |= origin == "incremental"
        return origin

    def _trim_caches(self) -> None:
        cache.trim(cache.limit())
        if self._recipe.container and self._recipe.build.run:
            from bisector.probe.build_cache import remove_evicted_images

            with suppress(Fault):
                remove_evicted_images(self._environment.folder.engine)
