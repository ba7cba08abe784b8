"""Marks that all of a step's descendants inherit, so that even a daemon can be found and ended.

A mark is carried twice. A variable works on every system, but `env -i` drops it. On Linux it is
also the soft limit on file locks, which the kernel has ignored since 2.4.25 (see getrlimit(2)),
and which survives `env -i`, setsid, a double fork and the death of the search.
"""

import zlib
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from itertools import count

import psutil

VARIABLE = "BISECTOR_STEP"
_LIMIT: int | None = getattr(psutil, "RLIMIT_LOCKS", None)
_PART_BITS, _OWNER_BITS = 16, 30  # with two parts and a leading one, a positive 64-bit number
_numbers = count()


@dataclass(frozen=True)
class ProcessTag:
    """Of a search, of one of its runtimes, or of one step of that. Each covers those inside it."""

    owner: str
    parts: tuple[int, ...] = ()

    def __str__(self) -> str:
        return "/".join([self.owner, *map(str, self.parts)])

    def inner(self) -> "ProcessTag":
        return ProcessTag(self.owner, (*self.parts, next(_numbers) % (1 << _PART_BITS)))

    def put_on(self, pid: int) -> None:
        """For a step's process, before it has forked."""
        if _LIMIT is not None:
            with suppress(psutil.Error, OSError, ValueError):  # a hard limit is in the way
                process = psutil.Process(pid)
                process.rlimit(_LIMIT, (self._number, process.rlimit(_LIMIT)[1]))

    def is_on(self, pid: int) -> bool:
        with suppress(psutil.Error, OSError):
            process = psutil.Process(pid)
            is_marked = self._in_limit(process) or self._in_variable(process)
            return is_marked and process.status() != psutil.STATUS_ZOMBIE
        return False

    def kill_all(self, since: float = 0) -> None:
        """Kill all that bears it, and whatever that forks meanwhile."""
        killed: set[int] = set()
        while marked := [p for p in self._bearers(since) if p.pid not in killed]:
            for process in marked:
                killed.add(process.pid)
                with suppress(psutil.Error):
                    kill_tree(process)

    @property
    def _number(self) -> int:
        number = 1 << _OWNER_BITS | zlib.crc32(self.owner.encode()) % (1 << _OWNER_BITS)
        for part in self.parts:
            number = number << _PART_BITS | part
        return number

    def _bearers(self, since: float) -> Iterator[psutil.Process]:
        for process in psutil.process_iter():
            with suppress(psutil.Error, OSError):
                # Reading an environment is slow, so older processes are passed over.
                if process.create_time() >= since and self.is_on(process.pid):
                    yield process

    def _in_limit(self, process: psutil.Process) -> bool:
        inner_bits = _PART_BITS * (2 - len(self.parts))
        return _LIMIT is not None and process.rlimit(_LIMIT)[0] >> inner_bits == self._number

    def _in_variable(self, process: psutil.Process) -> bool:
        return f"{process.environ().get(VARIABLE)}/".startswith(f"{self}/")


def kill_tree(root: psutil.Process) -> None:
    for process in [root, *root.children(recursive=True)]:
        with suppress(psutil.Error):
            process.kill()
