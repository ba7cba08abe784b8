"""Runs probes on the workers of a Dask scheduler, one on each worker at a time.

Workers need share no file system with this machine. The checkout is laid out here and sent as an
archive, and the logs come back as one. `worker.py` is the other side of that exchange.

bisector chooses the worker itself, since Dask does not know where the builds are. A repeat goes to
the worker that holds its build. If workers offer resources such as `driver-914.27`, each has that
driver installed on its host, and a point goes only to a worker that has the point's driver.
"""

import secrets
import warnings
from collections.abc import Callable, Collection, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field, replace
from threading import Condition, Event, Thread
from typing import Any

from distributed import Client

from bisector import __version__, redaction
from bisector.errors import Cancelled, Fault, Untestable, UsageError
from bisector.executors import archives, worker
from bisector.executors.base import ThreadedExecutor
from bisector.executors.worker import ProbeReply, ProbeRequest
from bisector.model import Machine, Observation, Point, Probe
from bisector.probe.job import Job, KeptBuild
from bisector.probe.machine import this_machine
from bisector.sources.checkout import make_self_contained
from bisector.storage import home, references

DEVICE = "device"  # the Dask resource by which a worker says that it has an accelerator
DRIVER_PREFIX = "driver-"  # with a version, the resource for a driver that its host has
_POLL_SECONDS = 0.25
_CONNECT_TIMEOUT = 20


@dataclass
class _Worker:
    """What the search knows about one Dask worker."""

    address: str
    machine: Machine
    drivers: set[str]  # the versions that its host has installed
    search: str = field(default_factory=lambda: secrets.token_hex(8))  # this search's ID there
    kept: list[KeptBuild] = field(default_factory=list)
    busy: bool = False
    has_references: bool = False  # it has been sent the reference outputs of --compare


@dataclass(eq=False)
class ClusterExecutor(ThreadedExecutor):
    """The executor for a Dask cluster. It knows which worker keeps which build."""

    address: str  # of the scheduler
    versions: Collection[str]  # the driver versions that the search may ask for

    def __post_init__(self) -> None:
        super().__post_init__()
        self._digests: dict[str, str] = {}  # of each image name, as the first worker resolved it
        self._recipe_files = archives.pack_recipe(self.setup)
        self._workers: dict[str, _Worker] = {}  # by address
        # Two workers can hold a build of the same content. This has the one that probed it last.
        self._last_worker_at: dict[Point, _Worker] = {}
        self._host_drivers: set[str] = set()  # the versions that any worker has, or once had
        self._changed = Condition()  # notified when a worker becomes free
        self._closed = Event()
        warnings.filterwarnings("ignore", "Sending large graph")
        with _cluster_faults(f"cannot reach the scheduler at {self.address}"):
            self._client = Client(self.address, timeout=_CONNECT_TIMEOUT, set_as_default=False)
        self._refresh()
        Thread(target=self._renew_leases, daemon=True).start()

    @property
    def capacity(self) -> int:
        workers = max(1, len(self._workers))
        return min(self.jobs or workers, workers)

    @property
    def kept(self) -> list[KeptBuild]:
        return [
            kept for each in list(self._workers.values()) for kept in self._current_builds(each)
        ]

    @property
    def machines(self) -> frozenset[str]:
        kinds = [self.kind_of(each.machine) for each in list(self._workers.values())]
        return frozenset(kinds or [""])

    def kind_of(self, machine: Machine) -> str:
        # If each host has its own driver, two drivers cannot be tried on one machine. Hosts with
        # the same hardware must then count as one kind.
        return f"{machine.cpu} {machine.gpu}" if self._host_drivers else super().kind_of(machine)

    def attempt(self, job: Job, cancel: Event, announce: Callable[[str], None]) -> Probe:
        job = replace(job, images={**self._digests, **job.images})
        try:
            with self._reserved(job, cancel, announce) as chosen:
                announce(f"on {chosen.machine.name}")
                reply = self._run_on(chosen, self._request(chosen, job), cancel)
                chosen.kept = reply.kept
                self._last_worker_at[job.point.content] = chosen
                chosen.has_references |= bool(job.reference)
        except Untestable as error:
            problem = redaction.redact(str(error))
            return Probe(job.point, this_machine(), job.logs, problem=problem, build=job.logs)
        archives.unpack(reply.logs, self.logs / job.logs)
        if isinstance(reply.result, Exception):
            raise reply.result
        probe = reply.result
        container = self.setup.recipe.container
        first_digest = self._digests.setdefault(probe.image_name, probe.image)
        if container and container.image and probe.image != first_digest:
            raise Cancelled  # the tag moved while two workers were resolving it
        # The worker does not know the secrets that we learnt from the commands.
        runs = tuple(map(_redacted, probe.observations))
        return replace(probe, observations=runs, problem=redaction.redact(probe.problem))

    def close(self) -> None:
        self._closed.set()
        for each in list(self._workers.values()):
            with suppress(Fault), _cluster_faults("cannot end the search"):
                ending = self._submit(each, worker.end, each.search)
                if complaint := self._wait_for(each, ending, lambda: None):
                    self.progress.note(complaint)
        self._client.close()

    def _request(self, chosen: _Worker, job: Job) -> ProbeRequest:
        """Returns the request for a job, with whichever files the worker does not have yet."""
        has_build = any(
            kept.content == job.point.content and (kept.clean or not job.clean)
            for kept in chosen.kept
        )
        checkout: bytes | None = None
        patched: tuple[str, ...] = ()
        if job.rebuild or not has_build:
            checkout, patched = self._pack_checkout(job.point)
        reference_files = None
        if job.reference and not chosen.has_references:
            folder = references.of_search(job.reference.search)
            reference_files = archives.pack(folder, folder.iterdir())
        return ProbeRequest(
            chosen.search, self.setup, self._recipe_files, job, checkout, patched, reference_files
        )

    def _pack_checkout(self, point: Point) -> tuple[bytes, tuple[str, ...]]:
        """Returns an archive of the point's checkout, and the patches that changed something."""
        stage = self.folder.path / secrets.token_hex(4)
        try:
            stage.mkdir()
            patched = self.sources.lay_out(point, stage).patched
            make_self_contained(stage)
            return archives.pack(stage, stage.iterdir()), patched
        finally:
            home.remove_tree(stage)

    def _run_on(self, chosen: _Worker, request: ProbeRequest, cancel: Event) -> ProbeReply:
        """Has a worker make a probe, and waits for its reply."""

        def pass_on_cancel() -> None:
            if cancel.is_set():
                self._client.run(
                    worker.cancel, chosen.search, request.job.logs, workers=[chosen.address]
                )

        with _cluster_faults(f"lost the worker {chosen.address}"):
            reply: ProbeReply = self._wait_for(
                chosen, self._submit(chosen, worker.probe, request), pass_on_cancel
            )
            return reply

    def _submit(self, chosen: _Worker, function: Callable[[Any], object], argument: object) -> Any:
        # The closure keeps Dask from taking the argument apart in search of tasks.
        return self._client.submit(lambda: function(argument), workers=[chosen.address], pure=False)

    def _wait_for(self, chosen: _Worker, future: Any, meanwhile: Callable[[], None]) -> Any:
        """Waits for a worker's task, and calls `meanwhile` every now and then.

        Raises `Fault` if the worker goes, since Dask would wait for ever for it to come back.
        """
        while True:
            with suppress(TimeoutError):
                return (
                    future.result(timeout=_POLL_SECONDS) if not future.done() else future.result()
                )
            if chosen.address not in self._client.nthreads():
                future.cancel()
                self._refresh()
                raise Fault(f"lost the worker {chosen.address}")
            meanwhile()

    @contextmanager
    def _reserved(
        self, job: Job, cancel: Event, announce: Callable[[str], None]
    ) -> Iterator[_Worker]:
        """Waits until the best worker for a job is free, and marks it busy for the block."""
        self._refresh()
        with self._changed:
            if self._choose(job).busy:
                announce("waiting for a worker")
            while (chosen := self._choose(job)).busy:
                if cancel.is_set():
                    raise Cancelled
                self._changed.wait(_POLL_SECONDS)
            chosen.busy = True
        try:
            yield chosen
        finally:
            with self._changed:
                chosen.busy = False
                self._changed.notify_all()

    def _choose(self, job: Job) -> _Worker:
        """Returns the worker that holds the job's build, even a busy one, or else a free worker."""
        able = list(self._workers.values())
        wanted = "worker"
        if self._host_drivers and job.point.driver:
            if job.point.driver not in self._host_drivers:
                raise Untestable(f"no worker has the resource {DRIVER_PREFIX}{job.point.driver}")
            able = [each for each in able if job.point.driver in each.drivers]
            wanted += f" with driver {job.point.driver}"
        if job.machine in self.machines:
            able = [each for each in able if self.kind_of(each.machine) == job.machine]
            wanted += f" like {job.machine}"
        if not able:
            device = f" that has the resource `{DEVICE}`" if self.setup.recipe.needs_device else ""
            raise Fault(f"the cluster has no {wanted}{device}")
        return max(able, key=lambda each: self._suitability(each, job))

    def _suitability(self, candidate: _Worker, job: Job) -> tuple[bool, bool, bool, bool, int]:
        """Returns a key by which the best worker for a job sorts last."""
        contents = [kept.content for kept in self._current_builds(candidate)]
        has_build_to_change = job.start in contents
        has_same_build = job.point.content in contents
        can_share_build = any(kept.build_key == job.build_key for kept in candidate.kept)
        nearness = -_rank_of_nearest(job, candidate.kept)
        return has_build_to_change, has_same_build, not candidate.busy, can_share_build, nearness

    def _current_builds(self, holder: _Worker) -> list[KeptBuild]:
        """Returns a worker's builds, except those of points that another worker has probed since.

        A repeat must go to the build that the search believes it goes to, which is the latest.
        """
        return [
            kept for kept in holder.kept if self._last_worker_at.get(kept.content, holder) is holder
        ]

    def _refresh(self) -> None:
        """Forgets the workers that have left the cluster, and adds those that have joined."""
        with _cluster_faults("lost the scheduler"), self._changed:
            present = self._client.scheduler_info(n_workers=-1)["workers"]
            self._workers = {a: each for a, each in self._workers.items() if a in present}
            for address in sorted(present.keys() - self._workers.keys()):
                resources = present[address].get("resources") or {}
                if DEVICE in resources or not self.setup.recipe.needs_device:
                    self._add_worker(address, resources)

    def _add_worker(self, address: str, resources: Collection[str]) -> None:
        """Starts to use a worker, after checking that it has this version of bisector."""
        try:
            version, machine = self._client.run(worker.introduce, workers=[address])[address]
        except ModuleNotFoundError:
            version = "not installed"
        if version != __version__:
            raise UsageError(
                f"bisector on the worker {address} is {version}; install {__version__}"
            )
        switches_driver = self.setup.recipe.hooks.activate_driver
        if switches_driver and any(each.machine == machine for each in self._workers.values()):
            return  # a host has only one active driver, so only one of its workers can be used
        offered = {r.removeprefix(DRIVER_PREFIX) for r in resources if r.startswith(DRIVER_PREFIX)}
        drivers = set() if switches_driver else offered & set(self.versions)
        self._host_drivers |= drivers
        self._workers[address] = _Worker(address, machine, drivers)

    def _renew_leases(self) -> None:
        """Keeps telling each worker that the search is alive, until the cluster is closed."""
        while not self._closed.wait(worker.LEASE / 8):
            for each in list(self._workers.values()):
                with suppress(Fault), _cluster_faults("cannot renew"):
                    self._client.run(worker.renew, each.search, workers=[each.address])


def _redacted(seen: Observation) -> Observation:
    hide = redaction.redact
    if found := seen.difference:
        found = replace(found, first=hide(found.first), beyond_lines=hide(found.beyond_lines))
    return replace(seen, detail=hide(seen.detail), symptom=hide(seen.symptom), difference=found)


def _rank_of_nearest(job: Job, builds: Collection[KeptBuild]) -> int:
    """Returns the best place in `job.nearest` that one of the builds has.

    If the job may start from none of them, the result ranks after every place.
    """
    contents = {build.content for build in builds} if job.incremental else set()
    ranks = (rank for rank, content in enumerate(job.nearest) if content in contents)
    return next(ranks, len(job.nearest))


@contextmanager
def _cluster_faults(what: str) -> Iterator[None]:
    """Turns any error of Dask's into a `Fault` whose message starts with `what`.

    Dask reports a lost peer by many types of exception, some of them private.
    """
    try:
        yield
    except (Fault, UsageError):
        raise
    except Exception as error:
        raise Fault(f"{what}: {redaction.redact(str(error)) or type(error).__name__}") from error
