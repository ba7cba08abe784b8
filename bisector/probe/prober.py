"""Makes probes on one machine: builds a point, runs its tests and returns what happened.

`Prober.probe` turns a `Job` into a `Probe` in three stages.

1. Get a workspace, which is a private folder with a checkout and its build. Builds are expensive,
   so a pool keeps the workspaces of earlier probes. If the pool has one for commit A, another probe
   of A uses it as it is, and a probe of B may *move* it: change the files to B's and build on top.
   If no workspace will do, or the build on top fails, the point is built in a new one.
2. Wait until the tests may run, since they may need a device or a quiet machine, and run them.
3. Give the workspace back to the pool.

A point that does not build is an ordinary result: a `Probe` that has a `problem`. If the machine
may have caused the failure, as when a download fails, the point is first tried again. Trouble that
says nothing about the point, such as a full disk, is raised as a `Fault`.

A job names its tests in two lists. Those of `batch` may share a process, and those of `alone` each
get their own. With `apart`, these have failed in a batch, and to save time they are checked in a
few groups first. A job that has `selectors` runs nothing, and only lists the tests that they match.

Without a container, one point's build can overwrite what another's has installed on the host. A
probe is called *straight* if its tests come straight after its own build, with no other between.

Probes run in parallel threads. Each takes these locks, always in this order:

- The probing lock is held for a whole attempt. It is shared, unless the probe must be straight or
  is a retry, and so needs the host to itself.
- A slot's lock is held while testing, so that no two tests use one device at once.
- The work lock is held while building, and again while testing. Every search on the machine shares
  it, except that a measurement that needs a quiet machine holds it exclusively.
- The lock of `Daemons` is held while testing. If one point's server may have answered another's
  tests, it makes the points take turns from then on.
"""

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
from bisector.probe import apart, move_history, repeats, steps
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

# How often to try to prepare a point before calling it untestable.
_TRIES_IF_KILLED = 3  # a signal or a lack of memory ended a step
_TRIES_IF_TROUBLED = 2  # a step's output points to the machine or the network
# These say nothing about the build: 125 is "skip this point", and the others "could not be run".
_NO_VERDICT_ON_BUILD = ("exit 125", "exit 126", "exit 127")
# No point has this build key. So the pool keeps the workspace, but only to build on top of it.
_UNFINISHED_BUILD = "unfinished"


class Prober:
    """Makes all of one search's probes on this machine. Thread-safe."""

    def __init__(self, setup: Setup, work_folder: WorkFolder, logs: Path) -> None:
        self._recipe = setup.recipe
        self._environment = Environment(setup, work_folder, logs)  # images and variables
        self._hooks = HookRunner(self._environment)  # switches the host's driver, resets devices
        self._pool = Pool(setup.recipe)  # the workspaces of earlier probes
        # Ends the processes, such as servers, that one point leaves running for the next.
        self._daemons = Daemons(setup.recipe, work_folder.path / "testing.lock")
        # These three learn from earlier probes how later ones must be made.
        self._noise = Noise(self._recipe.test.metric)  # does a measurement need a quiet machine?
        self._repeats = repeats.Repeats()  # does one run of a test spoil the next?
        self._moves = move_history.MoveHistory()  # does building on top of a build ever work?
        self._probing_lock = work_folder.path / "probing.lock"

    @property
    def kept(self) -> list[KeptBuild]:
        """The builds that can run tests with no rebuild and no switch of the host's driver."""
        idle = [each.build for each in list(self._pool.idle) if self._can_test_at_once(each)]
        # Without a build step, a new point may take over an idle point's checkout, to save writing
        # every file. The point that has *lent* it still counts as kept: it is as cheap to get back.
        lent = self._pool.spares.lent.copy().values()
        return [*lent, *idle]

    def probe(self, job: Job, context: Context) -> Probe:
        """Builds the job's point and runs its tests. Raises `Fault` if the machine fails."""
        try:
            self._begin(job, context)
            return self._probe_with_retries(job, context)
        except OSError as error:
            if error.errno in (errno.ENOSPC, errno.EDQUOT):
                raise Fault(f"the disk is full: {error}") from error
            raise Fault(str(error)) from error

    def shell(self, job: Job, context: Context) -> int:
        """Builds the point, opens a shell where its tests would run, and returns the status."""
        self._begin(job, context)
        self._hooks.activate(job.point, context)
        while True:
            try:
                return self._open_shell(job, context)
            except TryAgain:
                continue
            except NotFetched:
                job = replace(job, prebuilt=False)

    def close(self) -> str:
        """Cleans up, and returns any warnings about the state that the machine is left in."""
        with ExitStack() as stack:
            stack.callback(self._trim_caches)
            stack.callback(self._environment.close)
            try:
                warnings = self._environment.user.warnings()
                with ThreadPoolExecutor() as threads:
                    list(threads.map(Workspace.close, self._pool.idle))
            finally:  # the host must get its own driver back, whatever else goes wrong
                complaint = self._hooks.restore()
            if complaint:
                warnings.append(complaint)
            return "\n".join(warnings)

    def _open_shell(self, job: Job, context: Context) -> int:
        with self._workspace(job, context) as (workspace, _):
            no_slot: dict[str, str] = {}
            tests = TestRun(workspace, self._hooks, no_slot, job, context)
            context.announce("")  # no step is under way any more
            folder = tests.workdir if tests.workdir.is_dir() else workspace.checkout
            return workspace.test_runtime.shell(folder, tests.env)

    # One probe, and what happens if its point cannot be prepared.

    def _begin(self, job: Job, context: Context) -> None:
        """Makes the folder for the logs, and drops the cache entries that the job distrusts."""
        context.logs.mkdir(parents=True, exist_ok=True)
        for ids in job.distrusted:
            build, _, install = ids.partition("+")  # the IDs of a build and of a driver's install
            if build:
                cache.discard("builds", build)
            if install:
                cache.discard("drivers", install)

    def _probe_with_retries(self, job: Job, context: Context) -> Probe:
        """Attempts the probe until it succeeds, or until the point itself must be to blame."""
        troubles: list[str] = []  # the attempts that failed; shown if a later one succeeds
        fetch_notes: list[str] = []
        while True:
            # A retry has the host to itself, so that no other build of ours takes its memory.
            exclusive = bool(troubles) or (job.straight and not self._recipe.container)
            started = time.monotonic()
            try:
                # This needs no lock: with that hook, the executor runs one probe at a time.
                self._hooks.activate(job.point, context)
                with self._probing(exclusive, context.cancel):
                    probe = self._attempt(job, context)
            except TryAgain:
                # A step has written into Python packages that points shared. From now on each point
                # gets its own copy, so it cannot happen again.
                continue
            except NotFetched as error:  # the artifact is missing, so build the point instead
                job = replace(job, prebuilt=False)
                fetch_notes = [f"{job.point.label} was built, since {text.headline(str(error))}."]
            except Untestable as error:
                # A control leaves out the changed files, the driver or the packages, to check that
                # the test depends on them. It is expected to fail, so it is not tried again.
                is_control = bool(job.point.without)
                sign = "" if is_control else steps.sign_of_trouble(error, context.logs)
                troubles.append(f"{job.point.label}: {sign}, and was tried again.")
                tries = _TRIES_IF_KILLED if isinstance(error, Killed) else _TRIES_IF_TROUBLED
                if not sign or len(troubles) >= tries:
                    probe = self._failed_probe(job, error, context, started)
                    return _with_notes(replace(probe, troubled=bool(sign)), fetch_notes)
                job = replace(job, clean=True)
                faults.pause(len(troubles), context.cancel)
            else:
                return _with_notes(probe, [*fetch_notes, *troubles[:1]])

    def _probing(self, exclusive: bool, cancel: Event) -> locks.Lock:
        shared = not exclusive
        return locks.lock(self._probing_lock, cancel, shared=shared, what="other probes to end")

    def _attempt(self, job: Job, context: Context) -> Probe:
        """Gets a built workspace, records how it was built, and runs the tests in it."""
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
            try:
                return self._test(probe, job, workspace, context)
            except Disturbed:
                # Another point's server may have answered those tests, so discard their results.
                # Points take turns to test from now on, so it cannot happen a second time.
                workspace.reset(job, context)
                workspace.first_results = {}  # what `Repeats` compares later runs with
                return self._test(probe, job, workspace, context)

    def _failed_probe(self, job: Job, error: Untestable, context: Context, started: float) -> Probe:
        """Returns the probe of a point that could not be checked out, installed or built."""
        build_id = job.logs  # the folder's name is unique, so each failed build counts once
        probe = Probe(job.point, this_machine(), job.logs, batch=job.batch, build=build_id)
        probe = replace(probe, build_seconds=time.monotonic() - started)
        # For such a job, `_reuse` may have left out the clean build that confirms a failure. That
        # cannot be seen from here, so the failure is recorded as that of an incremental build.
        if job.may_fail_incrementally:
            probe = replace(probe, origin="incremental", clean=False)
        if job.prebuilt:
            probe = replace(probe, origin="prebuilt", prebuilt=True)
        if isinstance(error, BuildFailed):
            probe = replace(probe, build_failure=error.signature)
            if self._environment.setup.build_only:
                return replace(probe, observations=(self._build_as_failed_test(error, context),))
        return replace(probe, problem=redaction.redact(str(error)).strip())

    def _build_as_failed_test(self, error: BuildFailed, context: Context) -> Observation:
        """Describes a failed build as a run of the one "test" that --build-only has."""
        if error.signature in _NO_VERDICT_ON_BUILD:
            return Observation(BUILD_TEST, Outcome.NO_RESULT, detail=str(error), alone=True)
        failure = Observation(BUILD_TEST, Outcome.FAIL, error.signature, str(error), alone=True)
        _, _, output = str(error).partition("\n")
        symptom = symptom_of(error.signature, output)
        pattern = self._recipe.test.match
        matched = bool(pattern and last_match(pattern, context.logs / "build.log"))
        return replace(failure, symptom=symptom, matched=matched)

    # Getting a workspace, and giving it back.

    @contextmanager
    def _workspace(self, job: Job, context: Context) -> Iterator[tuple[Workspace, Origin]]:
        """Yields a workspace that is built at the job's point, and where its build came from."""
        workspace = self._pool.claim(job, context)
        try:
            self._daemons.make_way_for(workspace)
            with locks.work_lock(context.cancel):  # so as not to build during a measurement
                origin = self._reuse(workspace, job, context) if workspace else None
                if workspace is None or origin is None:
                    if workspace:
                        unsuitable = workspace
                        workspace = None  # it must not go back to the pool, whatever happens
                        self._pool.retire([unsuitable], context)
                    workspace = Workspace(self._environment, job)
                    origin = self._build_from_nothing(workspace, job, context)
            workspace.driver_switches = self._hooks.driver_switches
            yield workspace, origin
        except Fault:
            if workspace:
                self._pool.faulted.add(workspace)  # the pool checks its runtime before reusing it
            raise
        finally:
            self._give_back(workspace, job, context)

    def _reuse(self, workspace: Workspace, job: Job, context: Context) -> Origin | None:
        """Brings a workspace from the pool to the job's point. Returns None if it will not do."""
        if not _is_suitable(workspace, job):
            return None
        if workspace.driver_switches != self._hooks.driver_switches:
            # The host's driver has changed, and a container mounts its libraries only as it starts.
            workspace.runtime.restart()
        if workspace.ready and workspace.point.has_build_of(job.point) and not job.reinstall:
            workspace.point = job.point
            return "kept"
        if workspace.prebuilt or self._moves.always_fail:
            return None
        try:
            origin = workspace.move(job, context)
        except BuildFailed:
            if job.expects_build_failures and self._moves.have_worked:
                # Most inputs that `bisector shrink` tries do not build, so skip the clean build.
                workspace.build_key = _UNFINISHED_BUILD
                raise
            # What the earlier build left may be to blame, so let a clean build decide.
            self._moves.failed_at(job.point)
            return None
        if origin == "incremental":
            self._moves.have_worked = True
        return origin

    def _build_from_nothing(self, workspace: Workspace, job: Job, context: Context) -> Origin:
        """Checks the point out in a new workspace, and builds it there."""
        with self._pool.room_for_a_build(self._environment.folder, context):
            origin = workspace.prepare(job, context, self._pool.spare_for(workspace))
        self._moves.built_clean(job.point)
        # `kept` has listed a point that only lent its checkout, so this is no new build of it.
        had_lent_its_files = self._pool.spares.lent.pop(job.build_key, None) is not None
        if had_lent_its_files and not job.rebuild:
            return "kept"
        return origin

    def _give_back(self, workspace: Workspace | None, job: Job, context: Context) -> None:
        """Ends the job's claim on the pool, which keeps the workspace if that holds a build."""
        if workspace:
            self._daemons.note_idle(workspace)
        # The build is worth keeping even if the probe failed, as when a driver did not install.
        to_keep = workspace if workspace and workspace.build_key else None
        self._pool.release(job, to_keep, context)
        # Do not read `build_key` again: another thread may have claimed the workspace by now.
        if workspace and not to_keep:
            self._pool.faulted.discard(workspace)
            self._pool.retire([workspace], context)

    def _can_test_at_once(self, workspace: Workspace) -> bool:
        if not (workspace.ready and workspace.has_intact_python):
            return False
        if not self._recipe.hooks.activate_driver:
            return True
        return workspace.point.driver in (None, self._hooks.active_driver)

    # Running the tests.

    def _test(self, probe: Probe, job: Job, workspace: Workspace, context: Context) -> Probe:
        """Runs or lists the job's tests, and returns `probe` with the results filled in."""
        if self._environment.setup.build_only:
            return replace(probe, observations=(Observation(BUILD_TEST, Outcome.PASS, alone=True),))
        for stale_log in context.logs.glob("test-*.*"):  # left by an attempt that was discarded
            stale_log.unlink()
        context.announce("waiting for its turn")
        with (
            self._slot(context.cancel) as slot,
            self._daemons.testing(workspace, context.cancel) as other_tests_overlapped,
        ):
            context.announce("listing tests" if job.selectors else "testing")
            started = time.monotonic()
            if job.selectors:
                listed = TestRun(workspace, self._hooks, slot, job, context).expand(job.selectors)
                return replace(probe, listed=listed)
            run = partial(self._run_tests, job, workspace, slot, context)
            is_ordinary_run = job.point.after is None and not job.apart
            if is_ordinary_run and (job.batch or job.alone):
                # This makes more runs if it suspects that an earlier run has spoilt this one.
                results = self._repeats.run(workspace, job, context, run)
            else:
                results = run()
            seconds = time.monotonic() - started
            self._noise.add(job.point, results)
            shared_the_host = other_tests_overlapped() and not self._recipe.container
            straight = probe.straight and workspace.straight and not shared_the_host
        return replace(
            probe,
            observations=tuple(results),
            straight=straight,
            notes=(*probe.notes, *self._notes_for_user(job, probe.origin)),
            reads=workspace.reads() if job.records_reads else (),
            test_seconds=seconds,
        )

    def _run_tests(
        self, job: Job, workspace: Workspace, slot: Mapping[str, str], context: Context
    ) -> list[Observation]:
        """Runs the job's tests once, in the way that the job asks for."""
        tests = TestRun(workspace, self._hooks, slot, job, context)
        workspace.before_tests()
        results: list[Observation] = []
        if job.point.after is not None:
            # In `bisector order`, a point is a list of tests to run before the one under study.
            for victim in (*job.batch, *job.alone):
                with workspace.removing_new_files():
                    results += tests.run_after(job.point.after, victim)
        elif job.apart:  # do tests that failed in a batch also fail by themselves?
            results = tests.run_apart(job.alone)
        else:
            results = tests.run(job.batch, job.alone)
        if results:
            workspace.after_tests(results, tests.workdir)
        return results

    @contextmanager
    def _slot(self, cancel: Event) -> Iterator[Mapping[str, str]]:
        """Waits for a free slot, such as one GPU of several, and yields the slot's variables.

        A measurement that is sensitive to noise also waits until it has the machine to itself.
        """
        recipe = self._recipe
        slots = recipe.slots
        if not slots and (recipe.needs_device or recipe.hooks.reset or recipe.hooks.health):
            slots = [{}]  # there is a device, so the tests must take turns on it
        with ExitStack() as stack:
            variables: Mapping[str, str] = {}
            if slots:
                paths = [locks.machine_lock(f"slot-{keys.digest(slot)}") for slot in slots]
                position, held = locks.lock_any(paths, cancel)
                stack.enter_context(held)
                variables = slots[position]
            stack.enter_context(locks.work_lock(cancel, alone=self._noise.needs_quiet))
            yield variables

    def _notes_for_user(self, job: Job, origin: Origin) -> list[str]:
        """Returns what the report should say about how the point was built and tested."""
        notes = []
        if job.apart and job.point.after is None and len(job.alone) > apart.GROUPS:
            notes.append(apart.NOTE)
        if self._repeats.resets_before_each_run:
            notes.append(repeats.NOTE)
        if self._moves.always_fail:
            notes.append(move_history.NOTE)
        if origin != "kept":  # a build may have changed the user's own Python environment
            notes += self._environment.user.warnings()
        return notes

    def _trim_caches(self) -> None:
        """Shrinks the cache to its limit, and removes the images of the builds that it drops."""
        cache.trim(cache.limit())
        if self._recipe.container and self._recipe.build.run:
            # Imported late, since the Docker SDK would slow down every search on the host.
            from bisector.probe.build_cache import remove_evicted_images

            with suppress(Fault):
                remove_evicted_images(self._environment.folder.engine)


def _with_notes(probe: Probe, notes: list[str]) -> Probe:
    return replace(probe, notes=tuple(map(redaction.redact, [*probe.notes, *notes])))


def _is_suitable(workspace: Workspace, job: Job) -> bool:
    """Whether the job may use the workspace's build, either as it is or to build on top of."""
    if not workspace.has_intact_python:
        return False
    # To confirm a culprit, `job.start` names its neighbour's build to build on top of, so that only
    # that one commit differs. This overrides `rebuild` and `clean`.
    if workspace.can_start_from(job.start):
        return True
    if job.rebuild or (job.clean and not workspace.clean):
        return False
    # Installing the point again makes its workspace straight again.
    return not job.straight or workspace.straight or job.reinstall
