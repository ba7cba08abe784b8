"""Tracks whose build came last on this machine, since a build may install anywhere on it."""

from collections.abc import Iterator
from contextlib import contextmanager
from threading import Lock


class BuildOrder:
    """Knows the one workspace whose installs no other build can have overwritten. Thread-safe."""

    def __init__(self) -> None:
        self.latest: object = None  # that workspace; None if the last builds overlapped
        self._under_way = 0
        self._lock = Lock()

    @contextmanager
    def building(self, owner: object) -> Iterator[None]:
        """Marks the block as a build of `owner`."""
        with self._lock:
            self.latest = None if self._under_way else owner
            self._under_way += 1
        try:
            yield
        finally:
            with self._lock:
                self._under_way -= 1
