"""Tags that all of a step's descendants inherit, so that even a daemon can be found and ended.

Tags nest. A search may have the tag `a1b2`, one of its runtimes `a1b2/3`, and a step of that
runtime `a1b2/3/7`. Killing all that has `a1b2/3` ends whatever any step of that runtime started.

A process carries its tag in two ways. A variable works on every system, but `env -i` drops it. On
Linux the tag is also stored as the soft limit on file locks, which the kernel has ignored since
2.4.25 (see getrlimit(2)). That limit survives `env -i`, setsid, a double fork and the death of the
search.
"""

import zlib
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from itertools import count

import psutil

VARIABLE = "BISECTOR_STEP"
_LIMIT: int | None = getattr(psutil, "RLIMIT_LOCKS", None)
# As a limit, a step's tag is a 1 bit, a hash of its owner, and two parts. That makes 63 bits, and
# so a positive 64-bit number.
_OWNER_BITS = 30
_PART_BITS = 16
_part_numbers = count()


@dataclass(frozen=True)
class ProcessTag:
    """The tag of a search, of one of its runtimes, or of one step. It covers those inside it."""

    owner: str  # names the search
    parts: tuple[int, ...] = ()  # the number of the runtime, and then that of the step

    def __str__(self) -> str:
        return "/".join([self.owner, *map(str, self.parts)])

    def inner(self) -> "ProcessTag":
        """Returns a new tag inside this one."""
        return ProcessTag(self.owner, (*self.parts, next(_part_numbers) % (1 << _PART_BITS)))

    def put_on(self, pid: int) -> None:
        """Stores the tag in a process's limit. Only children that it forks later inherit it."""
        if _LIMIT is not None:
            with suppress(psutil.Error, OSError, ValueError):  # a hard limit is in the way
                process = psutil.Process(pid)
                process.rlimit(_LIMIT, (self._as_limit, process.rlimit(_LIMIT)[1]))

    def is_on(self, pid: int) -> bool:
        """Says whether a living process has this tag, or a tag inside it."""
        with suppress(psutil.Error, OSError):
            process = psutil.Process(pid)
            is_tagged = self._in_limit(process) or self._in_variable(process)
            return is_tagged and process.status() != psutil.STATUS_ZOMBIE
        return False

    def kill_all(self, since: float = 0) -> None:
        """Kills every process with this tag, and whatever those fork meanwhile.

        Processes that started before the time `since` are not looked at.
        """
        killed: set[int] = set()
        while tagged := [p for p in self._tagged_processes(since) if p.pid not in killed]:
            for process in tagged:
                killed.add(process.pid)
                with suppress(psutil.Error):
                    kill_tree(process)

    @property
    def _as_limit(self) -> int:
        number = 1 << _OWNER_BITS | zlib.crc32(self.owner.encode()) % (1 << _OWNER_BITS)
        for part in self.parts:
            number = number << _PART_BITS | part
        return number

    def _tagged_processes(self, since: float) -> Iterator[psutil.Process]:
        for process in psutil.process_iter():
            with suppress(psutil.Error, OSError):
                # Reading an environment is slow, so older processes are passed over.
                if process.create_time() >= since and self.is_on(process.pid):
                    yield process

    def _in_limit(self, process: psutil.Process) -> bool:
        inner_bits = _PART_BITS * (2 - len(self.parts))
        return _LIMIT is not None and process.rlimit(_LIMIT)[0] >> inner_bits == self._as_limit

    def _in_variable(self, process: psutil.Process) -> bool:
        return f"{process.environ().get(VARIABLE)}/".startswith(f"{self}/")


def kill_tree(root: psutil.Process) -> None:
    """Kills a process and all of its descendants."""
    for process in [root, *root.children(recursive=True)]:
        with suppress(psutil.Error):
            process.kill()
