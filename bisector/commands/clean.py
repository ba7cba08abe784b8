"""`bisector clean`: shows the disk space that searches have left in use, and frees it."""

from collections import Counter
from collections.abc import Iterator
from contextlib import suppress

from pydantic import ByteSize

from bisector import text
from bisector.errors import Fault
from bisector.probe.work_folder import clear_abandoned_folders
from bisector.storage import cache, home, journal, locks
from bisector.storage.logs import scrub

# What to call each kind of cache, where its own name would not be clear.
_CACHE_NAMES = {
    "drivers": "driver installs",
    "pythons": "Python packages",
    "repos": "repositories",
    "shared": "$BISECTOR_CACHE",
}


def clean(*, searches: bool, dry_run: bool) -> Iterator[str]:
    """Frees the caches, and with `searches` the journals too. Yields the lines to print."""
    sizes: Counter[str] = Counter()
    for entry in cache.usage():
        sizes[entry.kind] += entry.size
    yield f"Caches in {home.cache_dir()}, limited to {_size(cache.limit())}:"
    for kind in cache.KINDS:
        yield f"  {_CACHE_NAMES.get(kind, kind):<16} {_size(sizes[kind]):>9}"
    folders = journal.search_folders()
    logs = _size(sum(map(home.tree_size, folders)))
    yield f"Journals and logs in {home.searches_dir()}: {len(folders)}, {logs}"
    if dry_run:
        return

    containers = _remove_orphaned_containers()  # first, as clearing a folder would not count them
    leftovers = text.count(clear_abandoned_folders(), "abandoned work folder")
    freed = sum(entry.size for entry in cache.trim(0))
    yield f"Freed {_size(freed)} of caches and {leftovers}."
    with suppress(Fault):  # without a container engine, there is nothing to remove from it
        images = text.count(_remove_images(), "image")
        yield f"Removed {text.count(containers, 'container')} and {images}."
    idle = [folder for folder in folders if not locks.is_locked(folder / "lock")]
    if searches:
        for folder in idle:
            home.remove_tree(folder)
        yield f"Removed {text.count(len(idle), 'journal')}."
    elif folders:
        for folder in idle:  # a search that was killed has not removed the secrets from its logs
            scrub(folder / "logs")
        yield "Journals and logs stay; --searches removes them too."


def _remove_orphaned_containers() -> int:
    from bisector.runtimes.engine import Engine  # imported late, as its SDK is slow to load

    try:
        return Engine().remove_orphans()
    except Fault:  # there is no container engine
        return 0


def _remove_images() -> int:
    from bisector.probe.build_cache import remove_evicted_images
    from bisector.runtimes.engine import Engine
    from bisector.runtimes.images import ENVIRONMENTS

    engine = Engine()
    return remove_evicted_images(engine) + engine.remove_images(ENVIRONMENTS)


def _size(size: int) -> str:
    return ByteSize(size).human_readable(separator=" ")
