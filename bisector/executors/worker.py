"""The part of a cluster search that runs inside a Dask worker.

`cluster.py` calls the functions here through Dask. The worker keeps a prober for each search, so
that builds last from one probe to the next. If a search stops renewing its lease, as when it was
killed, the worker cleans up after it.
"""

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
    """A job, with all the files that a worker needs for it. The bytes are archives."""

    search: str  # an ID for this search on this worker
    setup: Setup
    recipe_files: bytes
    job: Job
    checkout: bytes | None  # None if the worker already holds the build
    patched: tuple[str, ...]  # the patches that changed something in the checkout
    references: bytes | None  # for --compare; None if the worker has them, or the job has none


@dataclass(frozen=True)
class ProbeReply:
    """A worker's answer to a request. An error is returned, so that its logs come back too."""

    result: Probe | Fault | UsageError | Cancelled
    logs: bytes  # an archive
    kept: list[KeptBuild]  # the builds that the worker holds now


class _WorkerSearch:
    """One search's prober and folders on this worker, kept from one probe to the next."""

    def __init__(self, request: ProbeRequest) -> None:
        nanny.restore_environment()
        self.last_heard = time.monotonic()
        self.cancel_events: dict[str, Event] = defaultdict(Event)  # by the job's folder of logs
        self.working = Lock()
        self.folder = WorkFolder()
        self.logs = self.folder.path / "logs"
        self.logs.mkdir()
        # By the point's content: the archive of its checkout, and the patches that applied.
        self.checkouts: dict[Point, tuple[Path, tuple[str, ...]]] = {}
        # The same files get the same path, so that cache keys match those of earlier searches.
        self.recipe = cache.CacheEntry("shared", keys.digest(request.recipe_files))
        self.recipe.ensure(lambda folder: archives.unpack(request.recipe_files, folder))
        recipe_dir = self.recipe.path / request.setup.recipe_dir.relative_to("/")
        recipe_dir.mkdir(parents=True, exist_ok=True)
        self.prober = Prober(replace(request.setup, recipe_dir=recipe_dir), self.folder, self.logs)

    def keep_checkout(self, request: ProbeRequest) -> None:
        """Stores the request's checkout, and deletes those whose builds are no longer kept.

        A checkout must last as long as its build, since the prober may have to build it again.
        """
        content = request.job.point.content
        needed = {content, *(kept.content for kept in self.prober.kept)}
        for unneeded in self.checkouts.keys() - needed:
            archive, _ = self.checkouts.pop(unneeded)
            archive.unlink()
        if request.checkout is not None:
            archive = self.folder.path / f"{keys.digest(content)}.tar"
            archive.write_bytes(request.checkout)
            self.checkouts[content] = archive, request.patched


_searches: dict[str, _WorkerSearch] = {}


def introduce() -> tuple[str, Machine]:
    """Returns the version of bisector on this worker, and a description of its machine."""
    return __version__, this_machine()


def probe(request: ProbeRequest) -> ProbeReply:
    """Makes one probe. The first request of a search also sets that search up on this worker."""
    if request.search not in _searches:
        _searches[request.search] = _WorkerSearch(request)
        Thread(target=_end_when_abandoned, args=(request.search,), daemon=True).start()
    search = _searches[request.search]
    job = request.job

    def lay_out(point: Point, root: Path, _: Spare | None) -> Layout:
        if point.content not in search.checkouts:
            raise Fault("the worker no longer holds the build")
        archive, patched = search.checkouts[point.content]
        archives.unpack(archive.read_bytes(), root)
        return Layout(patched)

    reference_folder = search.folder.path / references.FOLDER
    cancelled = search.cancel_events[job.logs]
    context = Context(lay_out, search.logs / job.logs, cancelled, lambda _: None, reference_folder)
    result: Probe | Fault | UsageError | Cancelled
    with search.working:
        search.keep_checkout(request)
        if request.references is not None:
            archives.unpack(request.references, reference_folder)
        try:
            result = search.prober.probe(job, context)
        except (Fault, UsageError, Cancelled) as error:
            result = error
        logs = archives.pack_logs(context.logs)
        home.remove_tree(context.logs)
        return ProbeReply(result, logs, search.prober.kept)


def cancel(name: str, job: str) -> None:
    """Cancels one job of the search `name`. The job is named by its folder of logs."""
    if search := _searches.get(name):
        search.cancel_events[job].set()


def renew(name: str) -> None:
    """Renews the lease of the search `name`."""
    if search := _searches.get(name):
        search.last_heard = time.monotonic()


def end(name: str) -> str:
    """Stops a search on this worker, and cleans up after it.

    Returns what the user should know about the state that the machine is left in, if anything.
    """
    if not (search := _searches.pop(name, None)):
        return ""
    for event in list(search.cancel_events.values()):
        event.set()
    with search.working, search.recipe:
        try:
            return search.prober.close()
        finally:
            search.folder.close()


def _end_when_abandoned(name: str) -> None:
    while (search := _searches.get(name)) and time.monotonic() - search.last_heard < LEASE:
        time.sleep(1)
    end(name)
