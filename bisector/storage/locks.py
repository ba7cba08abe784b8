"""Locks between threads and processes. The kernel frees them however their holder dies."""

import fcntl
import os
import tempfile
from collections.abc import Sequence
from pathlib import Path
from threading import Event
from typing import IO

from bisector.errors import Cancelled

Lock = IO[bytes]  # closing it releases it


def try_lock(path: Path, *, shared: bool = False) -> Lock | None:
    path.parent.mkdir(parents=True, exist_ok=True)
    file = path.open("ab")
    try:
        fcntl.flock(file, (fcntl.LOCK_SH if shared else fcntl.LOCK_EX) | fcntl.LOCK_NB)
    except BlockingIOError:
        file.close()
        return None
    return file


def lock(path: Path, cancel: Event | None = None, *, shared: bool = False) -> Lock:
    return lock_any([path], cancel, shared=shared)[1]


def lock_any(
    paths: Sequence[Path], cancel: Event | None = None, *, shared: bool = False
) -> tuple[int, Lock]:
    """Wait for the first of several locks to come free, and say which it was."""
    cancel = cancel or Event()
    while True:
        for position, path in enumerate(paths):
            if held := try_lock(path, shared=shared):
                return position, held
        if cancel.wait(0.02):
            raise Cancelled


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
    """Held by every build and test on this machine, so that a measurement can have it alone."""
    return lock(machine_lock("work"), cancel, shared=not alone)
