"""The part of a cluster search that lives in a Dask worker: one prober for each search."""

import time
from collections import defaultdict
from dataclasses import dataclass, replace
from pathlib import Path
from threading import Event, Lock, Thread

from bisector import __version__
from bisector.errors import Cancelled, Fault, UsageError
from bisector.executors import archives, nanny
from bisector.model import Machine, Point, Probe
from bisector.probe.job import Context, Job, KeptBuild, Setup
from bisector.probe.machine import this_machine
from bisector.probe.prober import Prober
from bisector.probe.work_folder import WorkFolder
from bisector.sources.project import Layout
from bisector.sources.spare import Spare
from bisector.storage import cache, home, keys, references

LEASE = 120  # seconds without word from a search, after which it is taken to be dead


@dataclass(frozen=True)
class ProbeRequest:
    search: str  # names the search and the worker
    setup: Setup
    recipe_files: bytes
    job: Job
    checkout: bytes | None  # None where the worker holds the build already
    patched: tuple[str, ...]
    references: bytes | None  # None where it has them already, or the job has none


@dataclass(frozen=True)
class ProbeReply:
    result: Probe | Fault | UsageError | Cancelled
    logs: bytes
    kept: list[KeptBuild]


class _WorkerSearch:
    """One search's prober and folders on this worker, kept from one probe to the next."""

    def __init__(self, request: ProbeRequest) -> None:
        nanny.restore_environment()
        self.heard = time.monotonic()
        self.cancels: dict[str, Event] = defaultdict(Event)
        self.working = Lock()
        self.folder = WorkFolder()
        self.logs = self.folder.path / "logs"
        self.logs.mkdir()
        self.checkouts: dict[Point, tuple[Path, tuple[str, ...]]] = {}  # with their patches
        # At the same path for the same files, so that cache keys match those of earlier searches.
        self.recipe = cache.CacheEntry("shared", keys.digest(request.recipe_files))
        self.recipe.ensure(lambda folder: archives.unpack(request.recipe_files, folder))
        recipe_dir = self.recipe.path / request.setup.recipe_dir.relative_to("/")
        recipe_dir.mkdir(parents=True, exist_ok=True)
        self.prober = Prober(replace(request.setup, recipe_dir=recipe_dir), self.folder, self.logs)

    def keep_checkout(self, request: ProbeRequest) -> None:
        """For as long as its build is kept, since the prober may have to start that anew."""
        content = request.job.point.content
        for gone in self.checkouts.keys() - {content, *(kept.content for kept in self.prober.kept)}:
            self.checkouts.pop(gone)[0].unlink()
        if request.checkout is not None:
            archive = self.folder.path / f"{keys.digest(content)}.tar"
            archive.write_bytes(request.checkout)
            self.checkouts[content] = archive, request.patched


_searches: dict[str, _WorkerSearch] = {}


def introduce() -> tuple[str, Machine]:
    return __version__, this_machine()


def probe(request: ProbeRequest) -> ProbeReply:
    if request.search not in _searches:
        _searches[request.search] = _WorkerSearch(request)
        Thread(target=_end_when_abandoned, args=(request.search,), daemon=True).start()
    search, job = _searches[request.search], request.job

    def lay_out(point: Point, root: Path, _: Spare | None) -> Layout:
        if point.content not in search.checkouts:
            raise Fault("the worker no longer holds the build")
        archive, patched = search.checkouts[point.content]
        archives.unpack(archive.read_bytes(), root)
        return Layout(patched)

    logs_of_job, saved = search.logs / job.logs, search.folder.path / references.FOLDER
    context = Context(lay_out, logs_of_job, search.cancels[job.logs], lambda _: None, saved)
    result: Probe | Fault | UsageError | Cancelled
    with search.working:
        search.keep_checkout(request)
        if request.references is not None:
            archives.unpack(request.references, saved)
        try:
            result = search.prober.probe(job, context)
        except (Fault, UsageError, Cancelled) as error:
            result = error
        logs = archives.pack_logs(context.logs)
        home.remove_tree(context.logs)
        return ProbeReply(result, logs, search.prober.kept)


def cancel(name: str, job: str) -> None:
    if search := _searches.get(name):
        search.cancels[job].set()


def renew(name: str) -> None:
    if search := _searches.get(name):
        search.heard = time.monotonic()


def end(name: str) -> str:
    """Returns what the user should know about the state that the machine is left in."""
    if not (search := _searches.pop(name, None)):
        return ""
    for event in list(search.cancels.values()):
        event.set()
    with search.working, search.recipe:
        try:
            return search.prober.close()
        finally:
            search.folder.close()


def _end_when_abandoned(name: str) -> None:
    while (search := _searches.get(name)) and time.monotonic() - search.heard < LEASE:
        time.sleep(1)
    end(name)
