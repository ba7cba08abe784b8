"""Probes on this machine."""

from collections.abc import Callable
from functools import partial
from pathlib import Path
from threading import Event

from bisector.executors.base import ThreadedExecutor
from bisector.model import Probe
from bisector.probe.job import Context, Job, KeptBuild, Setup
from bisector.probe.machine import this_machine
from bisector.probe.prober import Prober
from bisector.probe.work_folder import WorkFolder
from bisector.progress import Progress
from bisector.sources.project import Sources


class Local(ThreadedExecutor):
    def __init__(
        self,
        setup: Setup,
        sources: Sources,
        folder: WorkFolder,
        logs: Path,
        progress: Progress,
        jobs: int | None,
    ) -> None:
        super().__init__(sources, logs, progress)
        self._prober = Prober(setup, folder, logs)
        self._jobs = 1 if setup.recipe.hooks.activate_driver else jobs or 1

    @property
    def capacity(self) -> int:
        return self._jobs

    @property
    def kept(self) -> list[KeptBuild]:
        return self._prober.kept

    @property
    def machines(self) -> frozenset[str]:
        return frozenset({self.kind_of(this_machine())})

    def attempt(self, job: Job, cancel: Event, announce: Callable[[str], None]) -> Probe:
        return self._prober.probe(job, Context(self._sources.lay_out, cancel, announce))

    def shell(self, job: Job) -> int:
        context = Context(self._sources.lay_out, Event(), partial(self._progress.step, job.point))
        return self._prober.shell(self._completed(job), context)

    def close(self) -> None:
        if complaint := self._prober.close():
            self._progress.note(complaint)
