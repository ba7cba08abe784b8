"""Locks between threads and processes. The kernel frees them however their holder dies."""

import fcntl
import os
import tempfile
from collections.abc import Sequence
from contextlib import ExitStack
from pathlib import Path
from threading import Event
from typing import IO

from bisector.errors import Cancelled
from bisector.progress import waiting
from bisector.storage import home

Lock = IO[bytes]  # closing it releases it

_POLL = 0.02
# What a wait is for, by the lock's name.
_WAITS = {
    "driver.lock": "another search, which switches this machine's driver, to end",
    "slot-*.lock": "a device slot that another test is using",
    "*.fill": "another probe or search to finish the same fetch, install or build",
}


def try_lock(path: Path, *, shared: bool = False) -> Lock | None:
    home.make_private(path.parent)
    file = path.open("ab")
    try:
        fcntl.flock(file, (fcntl.LOCK_SH if shared else fcntl.LOCK_EX) | fcntl.LOCK_NB)
    except BlockingIOError:
        file.close()
        return None
    return file


def lock(path: Path, cancel: Event | None = None, *, shared: bool = False, what: str = "") -> Lock:
    return lock_any([path], cancel, shared=shared, what=what)[1]


def lock_any(
    paths: Sequence[Path], cancel: Event | None = None, *, shared: bool = False, what: str = ""
) -> tuple[int, Lock]:
    """Wait for the first of several locks to come free, and say which it was.

    flock keeps no queue, so a busy holder could take its lock back for ever. Whoever has to wait
    therefore holds the lock's turnstile, which all must pass on their way to the lock.
    """
    turnstiles = [path.with_name(f"{path.name}.turn") for path in paths]
    for position, path in enumerate(paths):
        if not turnstiles[position].exists() and (held := try_lock(path, shared=shared)):
            return position, held

    cancel, next_at = cancel or Event(), set()
    with ExitStack() as places, waiting(what or _purpose(paths[0])):
        while True:
            for position, path in enumerate(paths):
                if path not in next_at and (place := try_lock(turnstiles[position], shared=shared)):
                    places.enter_context(place)
                    next_at.add(path)
                if path in next_at and (held := try_lock(path, shared=shared)):
                    return position, held
            if cancel.wait(_POLL):
                raise Cancelled


def _purpose(path: Path) -> str:
    return next((what for name, what in _WAITS.items() if path.match(name)), f"the lock {path}")


def is_locked(path: Path) -> bool:
    if not path.exists():
        return False
    if held := try_lock(path):
        held.close()
    return held is None


def machine_lock(name: str) -> Path:
    """A lock on something that all of this user's searches share, whatever their home."""
    return Path(tempfile.gettempdir(), f"bisector-{os.getuid()}", f"{name}.lock")


def at_work(cancel: Event, *, alone: bool = False) -> Lock:
    """Held by every build and test on this machine, so that a measurement can have it alone.

    Never take it twice in one thread: a measurement that came between would wait for ever.
    """
    what = "a --metric search, which measures with this machine to itself"
    if alone:
        what = "your other builds and tests on this machine to pause, so as to measure alone"
    return lock(machine_lock("work"), cancel, shared=not alone, what=what)
