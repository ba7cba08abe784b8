"""Probes on this machine."""

from collections.abc import Callable
from pathlib import Path
from threading import Event

from bisector.executors.base import Executor
from bisector.model import Probe
from bisector.probe.area import Area
from bisector.probe.job import Context, Held, Job, Setup
from bisector.probe.machine import this_machine
from bisector.probe.sources import Sources
from bisector.probe.station import Station


class Local(Executor):
    def __init__(self, setup: Setup, sources: Sources, area: Area, logs: Path, jobs: int) -> None:
        self._station = Station(setup, area, logs)
        self._sources = sources
        self._jobs = 1 if setup.recipe.hooks.activate_driver else jobs

    @property
    def capacity(self) -> int:
        return self._jobs

    @property
    def held(self) -> list[Held]:
        return self._station.held

    @property
    def machines(self) -> frozenset[str]:
        return frozenset({self.kind_of(this_machine())})

    def attempt(self, job: Job, cancel: Event, announce: Callable[[str], None]) -> Probe:
        return self._station.probe(job, Context(self._sources.lay_out, cancel, announce))

    def shell(self, job: Job, announce: Callable[[str], None]) -> int:
        return self._station.shell(job, Context(self._sources.lay_out, Event(), announce))

    def close(self) -> list[str]:
        return list(filter(None, [self._station.close()]))
