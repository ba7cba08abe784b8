"""One invocation of a search: its journal, the probes under way, and its budget."""

import re
import signal
import time
from collections import defaultdict
from collections.abc import Callable, Collection, Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from queue import Empty, SimpleQueue
from threading import Event, Thread
from typing import Any, Self

from bisector import faults, text
from bisector.errors import Cancelled, UsageError
from bisector.executors.base import Executor
from bisector.executors.local import Local
from bisector.journal import Journal, Record, Stop
from bisector.model import Conclusion, Finding, Point, Probe
from bisector.probe.area import Area
from bisector.probe.job import Job
from bisector.workflows.plan import Plan

_WIND_DOWN = 60  # seconds that cancelled probes get to end
_SIBLING_WAIT = 0.1  # of a build's time: those started with it are about to tell more


@dataclass(eq=False)
class Flight:
    job: Job
    cancel: Event = field(default_factory=Event)
    started: float = field(default_factory=time.monotonic)
    thread: Thread | None = None


class Session:
    def __init__(
        self, plan: Plan, command: str, title: str, identity: object, *, carry: Path | None = None
    ) -> None:
        """`identity`: the points and flags that a later invocation must share to resume."""
        self.plan = plan
        self.options = options = plan.options
        self.progress = plan.progress
        self.flights: list[Flight] = []
        self._started = time.monotonic()
        self._landed: SimpleQueue[tuple[Flight, Probe | BaseException]] = SimpleQueue()
        self._probes: dict[Point, list[Probe]] = defaultdict(list)
        self._images: dict[str, str] = {}
        self._build_keys: dict[Point, str] = {}
        self._runs = 0
        self._concluded = False

        verdict_flags = options.confidence, options.trust_ends
        key = text.digest(
            command, identity, plan.method(), plan.selectors, plan.signatures, verdict_flags
        )
        with ExitStack() as resources:
            fresh = options.fresh or command in ("run", "watch")
            self._journal = Journal.open(key, command, text.redact(title), fresh=fresh)
            resources.callback(self._journal.close)
            if carry:
                self._journal.carry(carry)
            self.logs = self.record.folder / "logs"
            self.logs.mkdir(exist_ok=True)
            self._launched = len(list(self.logs.iterdir()))
            area = Area()
            resources.callback(area.close)
            if plan.sources.repository is None:
                plan.sources.freeze(area.path / "folder")
            self.executor = self._executor(area)
            self._resources = resources.pop_all()

        for probe in self.record.probes:
            self._remember(probe)
        if self.record.probes:
            self.progress.note(f"Resuming after {text.count(len(self.record.probes), 'probe')}.")
        if carry:
            self._runs = 0  # each tick has its own budget

    @property
    def record(self) -> Record:
        return self._journal.record

    def probes_at(self, point: Point) -> list[Probe]:
        return self._probes.get(point.content, [])

    @property
    def free_slots(self) -> int:
        return max(0, self.executor.capacity - len(self.flights))

    @property
    def spent(self) -> str | None:
        """The flag whose budget has run out."""
        if self.options.max_runs is not None and self._runs >= self.options.max_runs:
            return "--max-runs"
        return "--max-time" if self._time_left() == 0 else None

    def job(self, point: Point, **details: Any) -> Job:
        self._launched += 1
        name = re.sub(r"[^\w.@-]+", "-", point.label)[:80]
        if point not in self._build_keys:
            self._build_keys[point] = self.plan.sources.build_key(point)
        logs = f"{self._launched:04}-{name}"
        return Job(point, logs, self._build_keys[point], images=dict(self._images), **details)

    def launch(self, job: Job) -> None:
        flight = Flight(job)
        self.flights.append(flight)
        flight.thread = Thread(target=self._fly, args=(flight,), daemon=True)
        flight.thread.start()

    def collect(self) -> list[Probe]:
        """Wait for a probe to end. Empty if it was cancelled, or if the time is up."""
        self._journal.get_ready()
        probes = []
        timeout = self._time_left()
        with suppress(Empty):
            while self.flights:
                flight, result = self._landed.get(timeout=timeout)
                if flight not in self.flights:  # it was given up
                    continue
                self.flights.remove(flight)
                if probe := self._accept(result):
                    probes.append(probe)
                grace = _SIBLING_WAIT * probe.build_seconds if probe else 0
                siblings = any(
                    abs(other.started - flight.started) < grace for other in self.flights
                )
                timeout = grace if siblings else 0
        return probes

    def probe_all(self, jobs: Collection[Callable[[], Job]]) -> None:
        """Run these, side by side where there is room, until they are done or the budget is."""
        waiting = list(jobs)
        while (waiting or self.flights) and not self.spent:
            while waiting and self.free_slots:
                self.launch(waiting.pop(0)())
            self.collect()

    def cancel_flights(self) -> None:
        deadline = time.monotonic() + _WIND_DOWN
        for flight in self.flights:
            flight.cancel.set()
        for flight in self.flights:
            if flight.thread and flight.thread.is_alive():
                flight.thread.join(max(0, deadline - time.monotonic()))
        self.flights.clear()

    def conclude(
        self, findings: Sequence[Finding], *, finished: bool = True, **more: Any
    ) -> Record:
        finished = finished and all(finding.verdict != "undecided" for finding in findings)
        return self._conclude(Conclusion(tuple(findings), finished, **more))

    def _conclude(self, conclusion: Conclusion) -> Record:
        self._journal.append(Stop(conclusion, time.monotonic() - self._started))
        self._concluded = True
        return self.record

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        with _uninterrupted(), self._resources:
            self.cancel_flights()
            if not self._concluded:
                with suppress(OSError):  # a full disk may be why we are stopping
                    self._conclude(Conclusion(finished=False))
            for complaint in self.executor.close():
                self.progress.note(complaint)

    def _executor(self, area: Area) -> Executor:
        plan, options = self.plan, self.options
        if not options.cluster:
            return Local(plan.setup, plan.sources, area, self.logs, options.jobs or 1)
        try:
            from bisector.executors.cluster import Cluster
        except ModuleNotFoundError as error:
            raise UsageError(
                "--cluster needs Dask: install bisector with its `cluster` extra"
            ) from error
        return Cluster(
            options.cluster,
            plan.setup,
            plan.sources,
            area,
            self.logs,
            jobs=options.jobs,
            versions=plan.versions,
        )

    def _fly(self, flight: Flight) -> None:
        point = flight.job.point

        def attempt() -> Probe:
            announce = partial(self.progress.step, point)
            return self.executor.attempt(flight.job, flight.cancel, announce)

        def complain(fault: BaseException) -> None:
            self.progress.note(f"{point.label}: {fault}; trying again")

        result: Probe | BaseException
        try:
            result = faults.persist(attempt, flight.cancel, complain)
        except BaseException as error:
            result = error
        self.progress.step(point, "")
        self._landed.put((flight, result))

    def _accept(self, result: Probe | BaseException) -> Probe | None:
        if isinstance(result, Cancelled):
            return None
        if isinstance(result, BaseException):
            raise result
        container = self.plan.recipe.container
        first_digest = self._images.get(result.image_name, result.image)
        if container and container.image and first_digest != result.image:
            return None  # two workers resolved a moving tag at once; the first answer stands
        self._journal.append(result)
        self._remember(result)
        self.progress.probed(result)
        return result

    def _remember(self, probe: Probe) -> None:
        self._probes[probe.point.content].append(probe)
        self._runs += len(probe.observations)
        if probe.image:
            self._images.setdefault(probe.image_name, probe.image)

    def _time_left(self) -> float | None:
        if self.options.max_time is None:
            return None
        return max(0.0, self._started + self.options.max_time - time.monotonic())


@contextmanager
def _uninterrupted() -> Iterator[None]:
    """A second Ctrl-C must not leave containers behind, or skip the `restore` hook."""
    stops = (signal.SIGINT, signal.SIGTERM, signal.SIGHUP)
    handlers = [signal.signal(stop, lambda *_: None) for stop in stops]
    try:
        yield
    finally:
        for stop, handler in zip(stops, handlers, strict=True):
            signal.signal(stop, handler)
