"""What the engine needs from a place that runs probes."""

import re
from abc import ABC, abstractmethod
from collections.abc import Callable
from concurrent.futures import Future
from dataclasses import dataclass, replace
from functools import cache, partial
from itertools import count
from pathlib import Path
from threading import Event, Thread

from bisector import faults
from bisector.errors import UsageError
from bisector.model import Machine, Probe
from bisector.probe.job import Job, KeptBuild, Setup
from bisector.probe.work_folder import WorkFolder
from bisector.progress import Progress
from bisector.sources.project import Sources
from bisector.storage.steps import Board


class Executor(ABC):
    """Turns jobs into probes. benchmarks/simulation.py has one that builds nothing."""

    @property
    @abstractmethod
    def capacity(self) -> int:
        """How many probes may be under way."""

    @property
    @abstractmethod
    def kept(self) -> list[KeptBuild]: ...

    @property
    @abstractmethod
    def machines(self) -> frozenset[str]:
        """The `kind_of` each machine that can take a probe."""

    @property
    def shares_host(self) -> bool:
        """Whether its builds can install over each other."""
        return False

    def kind_of(self, machine: Machine) -> str:
        """Results are like for like where this is equal."""
        return f"{machine.name} {machine.cpu} {machine.gpu}"

    @abstractmethod
    def submit(self, job: Job, cancel: Event) -> Future[Probe]:
        """Start a probe. Once `cancel` is set, the future soon ends, most likely in `Cancelled`."""

    def shell(self, job: Job) -> int:
        """Give the user a shell in the built point, and return its exit status."""
        raise UsageError("a shell works on this machine only: drop --cluster")


@dataclass(eq=False)
class ThreadedExecutor(Executor):
    """Gives each job a thread and a folder for its logs, and tries it again after a fault."""

    setup: Setup
    sources: Sources
    folder: WorkFolder
    logs: Path
    progress: Progress
    jobs: int | None

    def __post_init__(self) -> None:
        taken = (int(folder.name.partition("-")[0]) for folder in self.logs.glob("[0-9]*-*"))
        self._numbers = count(max(taken, default=0) + 1)
        self._board = Board(self.logs.parent)
        self._build_key = cache(self.sources.build_key)

    @abstractmethod
    def attempt(self, job: Job, cancel: Event, announce: Callable[[str], None]) -> Probe: ...

    def submit(self, job: Job, cancel: Event) -> Future[Probe]:
        future: Future[Probe] = Future()
        job = self._completed(job)

        def announce(step: str) -> None:
            self.progress.step(job.point, step)
            self._board.post(job.logs, job.point.label, step)

        attempt = partial(self.attempt, job, cancel, announce)

        def complain(fault: BaseException) -> None:
            self.progress.note(f"{job.point.label}: {fault}; trying again")

        def work() -> None:
            try:
                future.set_result(self._without_outputs(faults.persist(attempt, cancel, complain)))
            except BaseException as error:
                future.set_exception(error)

        future.add_done_callback(lambda _: announce(""))
        # Not a pool's thread: Python waits for those at exit, and a step can be stuck in a driver.
        Thread(target=work, daemon=True).start()
        return future

    def _without_outputs(self, probe: Probe) -> Probe:
        """A build reads its own outputs too, and may have very many."""
        if not probe.reads:
            return probe
        sources = set(self.sources.files(probe.point))
        return replace(probe, reads=tuple(path for path in probe.reads if path in sources))

    def _completed(self, job: Job) -> Job:
        name = re.sub(r"[^\w.@-]+", "-", job.point.label)[:80]
        logs = f"{next(self._numbers):04}-{name}"
        build, driver = self.setup.recipe.build, self.setup.recipe.driver
        is_installed = job.point.driver and (driver.install or driver.package)
        if job.reinstall and is_installed and not build.per_driver:
            job = replace(job, rebuild=False)
        artifacts, wants_ours = self.setup.artifacts, job.clean or job.rebuild
        wants_ours |= bool(job.point.input)  # an artifact was built from the commit's own file
        prebuilt = artifacts.cover(job.point) and (artifacts.are_all_there_is or not wants_ours)
        return replace(job, logs=logs, build_key=self._build_key(job.point), prebuilt=prebuilt)
