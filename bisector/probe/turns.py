"""Lets probes run side by side, or one alone, and tells each whether it had company."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path

from bisector.probe.job import Context
from bisector.storage import locks


class Turns:
    """A lock file that grows by a byte as each turn begins. Other processes may share it."""

    def __init__(self, path: Path) -> None:
        self._path = path

    @contextmanager
    def take(self, context: Context, *, alone: bool) -> Iterator[Callable[[], bool]]:
        """Yields a function that says whether no other turn has overlapped this one so far."""
        # Whoever waits holds the queue, so that later turns cannot keep it waiting for ever.
        with self._wait(self._path.with_suffix(".queue"), context, shared=False):
            first = not locks.is_locked(self._path)
            held = self._wait(self._path, context, shared=not alone)
            size = self.disturb()
        with held:
            yield lambda: (alone or first) and self._path.stat().st_size == size

    def disturb(self) -> int:
        """Tell the turns under way that they have company."""
        self._path.parent.mkdir(exist_ok=True)
        with self._path.open("ab", buffering=0) as file:
            file.write(b".")
            return file.tell()

    def _wait(self, path: Path, context: Context, *, shared: bool) -> locks.Lock:
        if held := locks.try_lock(path, shared=shared):
            return held
        context.announce("waiting, since builds have to take turns")
        return locks.lock(path, context.cancel, shared=shared)
