"""File locks between threads and processes. The kernel releases them however their holder dies."""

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

_POLL_SECONDS = 0.02
# What the user reads after "Waiting for", by the name of the lock.
_WAITS = {
    "driver.lock": "another search, which switches this machine's driver, to end",
    "slot-*.lock": "a device slot that another test is using",
    "*.fill": "another probe or search to finish the same fetch, install or build",
}


def try_lock(path: Path, *, shared: bool = False) -> Lock | None:
    """Takes the lock and returns it, or returns None if someone else holds it."""
    home.make_private(path.parent)
    file = path.open("ab")
    try:
        fcntl.flock(file, (fcntl.LOCK_SH if shared else fcntl.LOCK_EX) | fcntl.LOCK_NB)
    except BlockingIOError:
        file.close()
        return None
    return file


def lock(path: Path, cancel: Event | None = None, *, shared: bool = False, what: str = "") -> Lock:
    """Waits for the lock and returns it. `what` tells the user what the wait is for."""
    return lock_any([path], cancel, shared=shared, what=what)[1]


def lock_any(
    paths: Sequence[Path], cancel: Event | None = None, *, shared: bool = False, what: str = ""
) -> tuple[int, Lock]:
    """Waits for any one of several locks, and returns its position in `paths` and the lock.

    flock keeps no queue, so a busy holder could release its lock and take it back for ever. Each
    lock therefore has a second one, its turnstile. Whoever has to wait holds the turnstile, and
    everyone else must pass it on their way to the lock.
    """
    turnstiles = [path.with_name(f"{path.name}.turn") for path in paths]
    # A lock has no turnstile file until someone has had to wait for it.
    for position, path in enumerate(paths):
        if not turnstiles[position].exists() and (held := try_lock(path, shared=shared)):
            return position, held

    cancel = cancel or Event()
    next_in_line: set[Path] = set()  # the locks whose turnstiles we hold
    with ExitStack() as held_turnstiles, waiting(what or _purpose(paths[0])):
        while True:
            for position, path in enumerate(paths):
                if path not in next_in_line:
                    turnstile = try_lock(turnstiles[position], shared=shared)
                    if not turnstile:
                        continue
                    held_turnstiles.enter_context(turnstile)
                    next_in_line.add(path)
                if held := try_lock(path, shared=shared):
                    return position, held
            if cancel.wait(_POLL_SECONDS):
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
    """Returns the path of a lock that all of this user's searches share, whatever their home."""
    return Path(tempfile.gettempdir(), f"bisector-{os.getuid()}", f"{name}.lock")


def work_lock(cancel: Event, *, alone: bool = False) -> Lock:
    """Takes the lock that every build and test on this machine shares while it runs.

    A measurement takes it `alone`, to have the machine to itself. Never take it twice in one
    thread: if a measurement asked for it in between, both would wait for ever.
    """
    if alone:
        what = "your other builds and tests on this machine to pause, so as to measure alone"
    else:
        what = "a --metric search, which needs this machine to itself while it measures"
    return lock(machine_lock("work"), cancel, shared=not alone, what=what)
