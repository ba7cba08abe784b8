"""Runs probes on one machine, and keeps a few of their workspaces for repeats."""

import time
from collections.abc import Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import replace
from pathlib import Path
from threading import Condition, Event

from bisector import cache, faults, locks, text
from bisector.errors import BuildFailed, Cancelled, Fault, Untestable
from bisector.model import BUILD_TEST, Observation, Origin, Outcome, Probe
from bisector.probe.area import Area
from bisector.probe.hooks import Hooks
from bisector.probe.job import Context, Held, Job, Setup
from bisector.probe.machine import this_machine
from bisector.probe.site import Site
from bisector.probe.testing import Bench, last_match
from bisector.probe.workspace import Workspace
from bisector.search import surplus_builds


class Station:
    def __init__(self, setup: Setup, area: Area, logs: Path) -> None:
        self._recipe = setup.recipe
        self._site = Site(setup, area, logs)
        self._hooks = Hooks(self._site)
        self._idle: list[Workspace] = []  # least recently used first
        self._busy: list[Job] = []
        self._shaken: set[Workspace] = set()  # a fault struck while they were in use
        self._changed = Condition()

    @property
    def held(self) -> list[Held]:
        """The builds that can run tests at once, with no switch of the host's driver."""
        switches = self._recipe.hooks.activate_driver
        with self._changed:
            return [
                workspace.held
                for workspace in self._idle
                if workspace.ready
                and (not switches or workspace.point.driver in (None, self._hooks.active_driver))
            ]

    def probe(self, job: Job, context: Context) -> Probe:
        try:
            return self._probe(job, context)
        except OSError as error:
            faults.raise_if_disk_full(str(error), self._site.area.path)
            raise Fault(str(error)) from error

    def shell(self, job: Job, context: Context) -> int:
        with self._workspace(job, context) as (workspace, _):
            bench = Bench(workspace, self._hooks, {}, self._site.logs / job.logs, context.cancel)
            context.announce("")
            folder = bench.workdir if bench.workdir.is_dir() else workspace.checkout
            return workspace.runtime.shell(folder, bench.env)

    def close(self) -> str:
        """Returns a complaint if the `restore` hook fails."""
        with ExitStack() as stack:
            stack.callback(self._trim_caches)
            stack.callback(self._site.close)
            with ThreadPoolExecutor() as pool:
                list(pool.map(Workspace.close, self._idle))
            return self._hooks.restore()

    def _probe(self, job: Job, context: Context) -> Probe:
        started = time.monotonic()
        probe = Probe(job.point, this_machine(), job.logs, batch=job.batch)
        try:
            with self._workspace(job, context) as (workspace, origin):
                probe = replace(
                    probe,
                    origin=origin,
                    clean=workspace.clean,
                    patched=workspace.layout.patched,
                    image_name=self._site.image_name(job.point),
                    image=workspace.image.digest if workspace.image else "",
                    build_seconds=time.monotonic() - started,
                )
                return self._test(probe, job, workspace, context)
        except Untestable as error:
            probe = replace(probe, build_seconds=time.monotonic() - started)
            if self._site.setup.build_only and isinstance(error, BuildFailed):
                return replace(probe, observations=(self._build_failure(error, job),))
            return replace(probe, problem=text.redact(str(error)).strip())

    def _test(self, probe: Probe, job: Job, workspace: Workspace, context: Context) -> Probe:
        if self._site.setup.build_only:
            return replace(probe, observations=(Observation(BUILD_TEST, Outcome.PASS, alone=True),))
        context.announce("waiting for its turn")
        with self._turn(context.cancel) as slot:
            context.announce("listing tests" if job.selectors else "testing")
            started = time.monotonic()
            bench = Bench(workspace, self._hooks, slot, self._site.logs / job.logs, context.cancel)
            if job.selectors:
                return replace(probe, listed=bench.expand(job.selectors))
            observations = tuple(bench.run(job.batch, job.alone))
            return replace(
                probe, observations=observations, test_seconds=time.monotonic() - started
            )

    def _build_failure(self, error: BuildFailed, job: Job) -> Observation:
        match, log = self._recipe.test.match, self._site.logs / job.logs / "build.log"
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
                paths = [
                    locks.machine_lock(f"slot-{text.digest(sorted(s.items()))}") for s in slots
                ]
                position, held = locks.lock_any(paths, cancel)
                stack.enter_context(held)
            stack.enter_context(_at_work(cancel, alone=recipe.test.metric is not None))
            yield {} if position is None else slots[position]

    @contextmanager
    def _workspace(self, job: Job, context: Context) -> Iterator[tuple[Workspace, Origin]]:
        logs = self._site.logs / job.logs
        logs.mkdir(parents=True, exist_ok=True)
        for stale in logs.glob("test-*.*"):  # of an attempt that a fault cut short
            stale.unlink()
        self._hooks.activate(job.point, logs, context.cancel)
        earlier = self._claim(job, context.cancel)
        workspace = None
        try:
            with _at_work(context.cancel):
                workspace, origin = self._bring_to_point(earlier, job, context)
            yield workspace, origin
        except Fault:
            if workspace:
                self._shaken.add(workspace)
            raise
        finally:
            self._release(job, workspace)

    def _bring_to_point(
        self, earlier: Workspace | None, job: Job, context: Context
    ) -> tuple[Workspace, Origin]:
        if earlier:
            with ExitStack() as unless_usable:
                unless_usable.callback(earlier.close)
                try:
                    origin = self._reuse(earlier, job, context)
                except (Cancelled, Untestable):
                    if earlier.build_key:  # a missing driver must not cost the shared build
                        unless_usable.pop_all()
                        with self._changed:
                            self._idle.append(earlier)
                    raise
                if origin:
                    unless_usable.pop_all()
                    return earlier, origin
        with ExitStack() as unless_built:
            workspace = Workspace(self._site, job)
            unless_built.callback(workspace.close)
            origin = workspace.prepare(job, context)
            unless_built.pop_all()
            return workspace, origin

    def _reuse(self, workspace: Workspace, job: Job, context: Context) -> Origin | None:
        if job.clean and not workspace.clean:
            return None
        if workspace.ready and workspace.point.content == job.point.content:
            workspace.point = job.point
            return "kept"
        with suppress(BuildFailed):  # it may be the leftovers' fault, so a clean build follows
            return workspace.move(job, context)
        return None

    def _claim(self, job: Job, cancel: Event) -> Workspace | None:
        """The workspace to use or to start from. Waits for a build that can be shared."""
        for shaken in list(self._shaken):
            recovered = shaken.runtime.recover()
            with self._changed:
                self._shaken.discard(shaken)
                if not recovered and shaken in self._idle:
                    self._idle.remove(shaken)
                    shaken.close()
        with self._changed:
            while not job.clean and any(other.build_key == job.build_key for other in self._busy):
                if cancel.is_set():
                    raise Cancelled
                self._changed.wait(0.1)
            self._busy.append(job)
            if workspace := self._best_start(job):
                self._idle.remove(workspace)
            return workspace

    def _best_start(self, job: Job) -> Workspace | None:
        build, idle = self._recipe.build, [w for w in self._idle if w not in self._shaken]
        same = next((w for w in idle if w.point.content == job.point.content), None)
        if same or job.clean:
            return same
        if sharing := next((w for w in idle if w.build_key == job.build_key), None):
            return sharing
        # A build system does not see that the driver has changed.
        related = [w for w in idle if not build.per_driver or w.point.driver == job.point.driver]
        if not build.incremental or not related:
            return None
        distance = {content: rank for rank, content in enumerate(job.nearest)}
        return min(related, key=lambda w: distance.get(w.point.content, len(distance)))

    def _release(self, job: Job, workspace: Workspace | None) -> None:
        with self._changed:
            self._busy.remove(job)
            self._idle += [workspace] if workspace else []
            needed = [w for w in self._idle if w is workspace or w.point.content in job.keep]
            surplus = surplus_builds(self._idle, needed)
            self._idle = [w for w in self._idle if w not in surplus]
            self._shaken -= set(surplus)
            self._changed.notify_all()
        for old in surplus:
            old.close()

    def _trim_caches(self) -> None:
        cache.trim(cache.limit())
        if self._recipe.container and self._recipe.build.run:
            from bisector.probe.stored import remove_evicted_images

            with suppress(Fault):
                remove_evicted_images(self._site.area.engine)


def _at_work(cancel: Event, *, alone: bool = False) -> locks.Lock:
    """Held by every build and test on this machine, so that a measurement can have it alone."""
    return locks.lock(locks.machine_lock("work"), cancel, shared=not alone)
