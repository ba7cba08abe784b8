"""The part of a cluster search that lives in a Dask worker: one station for each search."""

import time
from collections import defaultdict
from dataclasses import dataclass, replace
from pathlib import Path
from threading import Event, Lock, Thread

from bisector import __version__, cache, home, text
from bisector.errors import Cancelled, Fault, UsageError
from bisector.executors import parcels
from bisector.model import Machine, Point, Probe
from bisector.probe.area import Area
from bisector.probe.job import Context, Held, Job, Layout, Setup
from bisector.probe.machine import this_machine
from bisector.probe.station import Station

LEASE = 120  # seconds without word from a search, after which it is taken to be dead


@dataclass(frozen=True)
class Order:
    visit: str  # names the search and the worker
    setup: Setup
    recipe_files: bytes
    job: Job
    checkout: bytes | None  # None where the worker holds the build already
    patched: tuple[str, ...]


@dataclass(frozen=True)
class Delivery:
    result: Probe | Fault | UsageError | Cancelled
    logs: bytes
    held: list[Held]


class _Visit:
    def __init__(self, order: Order) -> None:
        self.heard = time.monotonic()
        self.cancels: dict[str, Event] = defaultdict(Event)
        self.working = Lock()
        self.area = Area()
        self.logs = self.area.path / "logs"
        self.logs.mkdir()
        # At the same path for the same files, so that cache keys match those of earlier searches.
        self.recipe = cache.Entry("shared", text.digest(order.recipe_files))
        self.recipe.ensure(lambda folder: parcels.unpack(order.recipe_files, folder))
        recipe_dir = self.recipe.path / order.setup.recipe_dir.relative_to("/")
        recipe_dir.mkdir(parents=True, exist_ok=True)
        self.station = Station(replace(order.setup, recipe_dir=recipe_dir), self.area, self.logs)


_visits: dict[str, _Visit] = {}


def introduce() -> tuple[str, Machine]:
    return __version__, this_machine()


def probe(order: Order) -> Delivery:
    if order.visit not in _visits:
        _visits[order.visit] = _Visit(order)
        Thread(target=_end_when_abandoned, args=(order.visit,), daemon=True).start()
    visit, job = _visits[order.visit], order.job

    def lay_out(_: Point, root: Path) -> Layout:
        if order.checkout is None:
            raise Fault("the worker no longer holds the build")
        parcels.unpack(order.checkout, root)
        return Layout(order.patched)

    result: Probe | Fault | UsageError | Cancelled
    with visit.working:
        try:
            result = visit.station.probe(
                job, Context(lay_out, visit.cancels[job.logs], lambda _: None)
            )
        except (Fault, UsageError, Cancelled) as error:
            result = error
        logs = parcels.pack_logs(visit.logs / job.logs)
        home.remove_tree(visit.logs / job.logs)
        return Delivery(result, logs, visit.station.held)


def cancel(name: str, job: str) -> None:
    if visit := _visits.get(name):
        visit.cancels[job].set()


def renew(name: str) -> None:
    if visit := _visits.get(name):
        visit.heard = time.monotonic()


def end(name: str) -> str:
    """Returns a complaint if the `restore` hook fails."""
    if not (visit := _visits.pop(name, None)):
        return ""
    for event in list(visit.cancels.values()):
        event.set()
    with visit.working, visit.recipe:
        try:
            return visit.station.close()
        finally:
            visit.area.close()


def _end_when_abandoned(name: str) -> None:
    while (visit := _visits.get(name)) and time.monotonic() - visit.heard < LEASE:
        time.sleep(1)
    end(name)
