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
from bisector.storage.steps import RunningSteps


class Executor(ABC):
    """Turns jobs into probes. benchmarks/simulation.py has one that builds nothing."""

    @property
    @abstractmethod
    def capacity(self) -> int:
        """How many probes may run at the same time."""

    @property
    @abstractmethod
    def kept(self) -> list[KeptBuild]:
        """The builds that are kept, so that their tests can run again without a new build."""

    @property
    @abstractmethod
    def machines(self) -> frozenset[str]:
        """The kinds of machine that can take a probe, as `kind_of` names them."""

    @property
    def shares_host(self) -> bool:
        """Whether builds run on one host with no container, and so can install over each other."""
        return False

    def kind_of(self, machine: Machine) -> str:
        """Returns a name that two machines share only if their results can be compared."""
        return f"{machine.name} {machine.cpu} {machine.gpu}"

    @abstractmethod
    def submit(self, job: Job, cancel: Event) -> Future[Probe]:
        """Starts a probe. Once `cancel` is set, the future soon ends, usually in `Cancelled`."""

    def shell(self, job: Job) -> int:
        """Gives the user a shell in the built point, and returns its exit status."""
        raise UsageError("a shell works on this machine only: drop --cluster")


@dataclass(eq=False)
class ThreadedExecutor(Executor):
    """Gives each job a thread and a folder for its logs, and tries it again after a fault."""

    setup: Setup
    sources: Sources
    folder: WorkFolder
    logs: Path
    progress: Progress
    jobs: int | None  # the value of -j

    def __post_init__(self) -> None:
        # A resumed search goes on numbering its folders of logs where it stopped.
        taken = (int(folder.name.partition("-")[0]) for folder in self.logs.glob("[0-9]*-*"))
        self._numbers = count(max(taken, default=0) + 1)
        self._board = RunningSteps(self.logs.parent)
        self._build_key = cache(self.sources.build_key)

    @abstractmethod
    def attempt(self, job: Job, cancel: Event, announce: Callable[[str], None]) -> Probe:
        """Tries the job once, and passes the name of each step to `announce`."""

    def submit(self, job: Job, cancel: Event) -> Future[Probe]:
        future: Future[Probe] = Future()
        job = self._filled_in(job)

        def announce(step: str) -> None:
            self.progress.step(job.point, step)
            self._board.post(job.logs, job.point.label, step)

        attempt = partial(self.attempt, job, cancel, announce)

        def note_retry(fault: BaseException) -> None:
            self.progress.note(f"{job.point.label}: {fault}; trying again")

        def work() -> None:
            try:
                probe = faults.retry_on_fault(attempt, cancel, note_retry)
                future.set_result(self._with_source_reads_only(probe))
            except BaseException as error:
                future.set_exception(error)

        future.add_done_callback(lambda _: announce(""))
        # Python would wait at exit for a pool's thread, even if its step is stuck in a driver.
        Thread(target=work, daemon=True).start()
        return future

    def _with_source_reads_only(self, probe: Probe) -> Probe:
        """Drops the build's own outputs, which can be very many, from the files that were read."""
        if not probe.reads:
            return probe
        sources = set(self.sources.files(probe.point))
        return replace(probe, reads=tuple(path for path in probe.reads if path in sources))

    def _filled_in(self, job: Job) -> Job:
        """Returns the job with its folder of logs, its build key and `prebuilt` filled in."""
        name = re.sub(r"[^\w.@-]+", "-", job.point.label)[:80]
        logs = f"{next(self._numbers):04}-{name}"

        recipe = self.setup.recipe
        installs_driver = job.point.driver and (recipe.driver.install or recipe.driver.package)
        if job.reinstall and installs_driver and not recipe.build.per_driver:
            job = replace(job, rebuild=False)  # the build does not depend on the install

        artifacts = self.setup.artifacts
        # An artifact was built from the commit's own file, and not from an input that was shrunk.
        wants_own_build = job.clean or job.rebuild or bool(job.point.input)
        prebuilt = artifacts.cover(job.point) and (artifacts.cannot_build or not wants_own_build)
        return replace(job, logs=logs, build_key=self._build_key(job.point), prebuilt=prebuilt)
