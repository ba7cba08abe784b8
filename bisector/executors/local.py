"""Probes on this machine."""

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


class Local(ThreadedExecutor):
    def __post_init__(self) -> None:
        super().__post_init__()
        self._prober = Prober(self.setup, self.folder, self.logs)

    @property
    def capacity(self) -> int:
        return (
            1 if self.setup.recipe.hooks.activate_driver else self.jobs or 1
        )  # one host, one driver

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
        job, announce = self._completed(job), partial(self.progress.step, job.point)
        context = Context(self.sources.lay_out, self.logs / job.logs, Event(), announce)
        return self._prober.shell(job, context)

    def close(self) -> None:
        if complaint := self._prober.close():
            self.progress.note(complaint)
