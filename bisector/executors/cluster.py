"""Probes on the workers of a Dask scheduler, one on each at a time."""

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

DEVICE = "device"
DRIVER_PREFIX = "driver-"
_POLL = 0.25
_CONNECT_TIMEOUT = 20


@dataclass
class _Worker:
    address: str
    machine: Machine
    drivers: set[str]
    search: str = field(default_factory=lambda: secrets.token_hex(8))
    kept: list[KeptBuild] = field(default_factory=list)
    busy: bool = False
    has_references: bool = False


@dataclass(eq=False)
class Cluster(ThreadedExecutor):
    """Owns the connection to the scheduler, and knows which worker keeps which build."""

    address: str
    versions: Collection[str]

    def __post_init__(self) -> None:
        super().__post_init__()
        self._digests: dict[str, str] = {}  # of each image name, as the first worker resolved it
        self._recipe_files = archives.pack_recipe(self.setup)
        self._workers: dict[str, _Worker] = {}
        self._last_at: dict[Point, _Worker] = {}  # by content, since two can hold a build of it
        self._host_drivers: set[str] = set()  # of all workers so far, lost ones too
        self._changed = Condition()
        self._closed = Event()
        warnings.filterwarnings("ignore", "Sending large graph")
        with _cluster_faults(f"cannot reach the scheduler at {self.address}"):
            self._client = Client(self.address, timeout=_CONNECT_TIMEOUT, set_as_default=False)
        self._refresh()
        Thread(target=self._keep_in_touch, daemon=True).start()

    @property
    def capacity(self) -> int:
        workers = max(1, len(self._workers))
        return min(self.jobs or workers, workers)

    @property
    def kept(self) -> list[KeptBuild]:
        return [kept for each in list(self._workers.values()) for kept in self._in_use(each)]

    @property
    def machines(self) -> frozenset[str]:
        return frozenset(
            self.kind_of(each.machine) for each in list(self._workers.values())
        ) or frozenset({""})

    def kind_of(self, machine: Machine) -> str:
        # Where each host has its own driver, two drivers cannot be tried on one machine.
        return f"{machine.cpu} {machine.gpu}" if self._host_drivers else super().kind_of(machine)

    def attempt(self, job: Job, cancel: Event, announce: Callable[[str], None]) -> Probe:
        job = replace(job, images={**self._digests, **job.images})
        try:
            with self._reserved(job, cancel, announce) as chosen:
                announce(f"on {chosen.machine.name}")
                reply = self._send(chosen, self._request(chosen, job), cancel)
                chosen.kept, self._last_at[job.point.content] = reply.kept, chosen
                chosen.has_references |= bool(job.reference)
        except Untestable as error:
            problem = redaction.redact(str(error))
            return Probe(job.point, this_machine(), job.logs, problem=problem, build=job.logs)
        archives.unpack(reply.logs, self.logs / job.logs)
        if isinstance(reply.result, Exception):
            raise reply.result
        probe, container = reply.result, self.setup.recipe.container
        first_digest = self._digests.setdefault(probe.image_name, probe.image)
        if container and container.image and probe.image != first_digest:
            raise Cancelled  # two workers resolved a moving tag at once
        # The worker does not know the secrets that we learnt from the commands.
        runs = tuple(map(_redacted, probe.observations))
        return replace(probe, observations=runs, problem=redaction.redact(probe.problem))

    def close(self) -> None:
        self._closed.set()
        for each in list(self._workers.values()):
            with suppress(Fault), _cluster_faults("cannot end the search"):
                ending = self._submit(each, worker.end, each.search)
                if complaint := self._result(each, ending, lambda: None):
                    self.progress.note(complaint)
        self._client.close()

    def _request(self, chosen: _Worker, job: Job) -> ProbeRequest:
        checkout: bytes | None = None
        patched: tuple[str, ...] = ()
        if job.rebuild or not any(
            h.content == job.point.content and (h.clean or not job.clean) for h in chosen.kept
        ):
            stage = self.folder.path / secrets.token_hex(4)
            try:
                stage.mkdir()
                patched = self.sources.lay_out(job.point, stage).patched
                make_self_contained(stage)
                checkout = archives.pack(stage, stage.iterdir())
            finally:
                home.remove_tree(stage)
        saved = None
        if job.reference and not chosen.has_references:
            folder = references.of_search(job.reference.search)
            saved = archives.pack(folder, folder.iterdir())
        return ProbeRequest(
            chosen.search, self.setup, self._recipe_files, job, checkout, patched, saved
        )

    def _send(self, chosen: _Worker, request: ProbeRequest, cancel: Event) -> ProbeReply:
        def pass_on_cancel() -> None:
            if cancel.is_set():
                self._client.run(
                    worker.cancel, chosen.search, request.job.logs, workers=[chosen.address]
                )

        with _cluster_faults(f"lost the worker {chosen.address}"):
            reply: ProbeReply = self._result(
                chosen, self._submit(chosen, worker.probe, request), pass_on_cancel
            )
            return reply

    def _submit(self, chosen: _Worker, function: Callable[[Any], object], argument: object) -> Any:
        # In a closure, so that Dask does not take the argument apart in search of tasks.
        return self._client.submit(lambda: function(argument), workers=[chosen.address], pure=False)

    def _result(self, chosen: _Worker, future: Any, meanwhile: Callable[[], None]) -> Any:
        """A task that is tied to a worker would wait for ever once that worker is gone."""
        while True:
            with suppress(TimeoutError):
                return future.result(timeout=_POLL) if not future.done() else future.result()
            if chosen.address not in self._client.nthreads():
                future.cancel()
                self._refresh()
                raise Fault(f"lost the worker {chosen.address}")
            meanwhile()

    @contextmanager
    def _reserved(
        self, job: Job, cancel: Event, announce: Callable[[str], None]
    ) -> Iterator[_Worker]:
        self._refresh()
        with self._changed:
            if self._choose(job).busy:
                announce("waiting for a worker")
            while (chosen := self._choose(job)).busy:
                if cancel.is_set():
                    raise Cancelled
                self._changed.wait(_POLL)
            chosen.busy = True
        try:
            yield chosen
        finally:
            with self._changed:
                chosen.busy = False
                self._changed.notify_all()

    def _choose(self, job: Job) -> _Worker:
        """The worker that holds the build, even if that means waiting; or else one that is free."""
        able, wanted = list(self._workers.values()), "worker"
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
        return max(
            able,
            key=lambda each: (
                any(kept.content == job.start for kept in self._in_use(each)),
                any(kept.content == job.point.content for kept in self._in_use(each)),
                not each.busy,
                any(kept.build_key == job.build_key for kept in each.kept),
                -_rank_of_nearest(job, each.kept),
            ),
        )

    def _in_use(self, holder: _Worker) -> list[KeptBuild]:
        """Repeats must go to the build that the search believes them to go to."""
        return [kept for kept in holder.kept if self._last_at.get(kept.content, holder) is holder]

    def _refresh(self) -> None:
        with _cluster_faults("lost the scheduler"), self._changed:
            present = self._client.scheduler_info(n_workers=-1)["workers"]
            self._workers = {a: each for a, each in self._workers.items() if a in present}
            for address in sorted(present.keys() - self._workers.keys()):
                resources = present[address].get("resources") or {}
                if DEVICE in resources or not self.setup.recipe.needs_device:
                    self._enlist(address, resources)

    def _enlist(self, address: str, resources: Collection[str]) -> None:
        try:
            version, machine = self._client.run(worker.introduce, workers=[address])[address]
        except ModuleNotFoundError:
            version = "not installed"
        if version != __version__:
            raise UsageError(
                f"bisector on the worker {address} is {version}; install {__version__}"
            )
        switches = self.setup.recipe.hooks.activate_driver
        if switches and any(each.machine == machine for each in self._workers.values()):
            return  # one host, one driver at a time
        offered = {r.removeprefix(DRIVER_PREFIX) for r in resources if r.startswith(DRIVER_PREFIX)}
        drivers = set() if switches else offered & {*self.versions}
        self._host_drivers |= drivers
        self._workers[address] = _Worker(address, machine, drivers)

    def _keep_in_touch(self) -> None:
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
    """Among the builds that the job may start from. With none, it ranks last."""
    contents = {build.content for build in builds} if job.incremental else set()
    ranks = (rank for rank, content in enumerate(job.nearest) if content in contents)
    return next(ranks, len(job.nearest))


@contextmanager
def _cluster_faults(what: str) -> Iterator[None]:
    """Dask reports a lost peer by many types, some of them private."""
    try:
        yield
    except (Fault, UsageError):
        raise
    except Exception as error:
        raise Fault(f"{what}: {redaction.redact(str(error)) or type(error).__name__}") from error
