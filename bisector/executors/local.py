"""Runs probes on this machine."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from threading import Event

from bisector.executors.base import ThreadedExecutor
from bisector.model import Probe
from bisector.probe.job import Context, Job, KeptBuild
from bisector.probe.machine import this_machine
from bisector.probe.prober import Prober
from bisector.storage import references


class LocalExecutor(ThreadedExecutor):
    """The executor that runs each probe on this machine, in a thread of its own."""

    def __post_init__(self) -> None:
        super().__post_init__()
        self._prober = Prober(self.setup, self.folder, self.logs)

    @property
    def capacity(self) -> int:
        if self.setup.recipe.hooks.activate_driver:
            return 1  # a host has only one active driver at a time
        return self.jobs or 1

    @property
    def shares_host(self) -> bool:
        return not self.setup.recipe.container

    @property
    def kept(self) -> list[KeptBuild]:
        return self._prober.kept

    @property
    def machines(self) -> frozenset[str]:
        return frozenset({self.kind_of(this_machine())})

    def attempt(self, job: Job, cancel: Event, announce: Callable[[str], None]) -> Probe:
        context = Context(self.sources.lay_out, self.logs / job.logs, cancel, announce)
        if job.reference:
            context = replace(context, references=references.of_search(job.reference.search))
        return self._prober.probe(job, context)

    def shell(self, job: Job) -> int:
        job = self._filled_in(job)
        announce = partial(self.progress.step, job.point)
        context = Context(self.sources.lay_out, self.logs / job.logs, Event(), announce)
        return self._prober.shell(job, context)

    def close(self) -> None:
        if complaint := self._prober.close():
            self.progress.note(complaint)
