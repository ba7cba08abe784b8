"""Runs the steps that prepare a point, and tells whose doing it is when one fails."""

import re
from collections import Counter
from itertools import count
from pathlib import Path
from threading import Event, Lock

from bisector import faults, text
from bisector.errors import BuildFailed, Untestable
from bisector.runtimes.base import Command, Exit, Runtime, after
from bisector.storage import cache, home, keys

_EXPLAINING = 1 << 20  # bytes at a log's end; a parallel build goes on long after an error
_FROM_OUTSIDE = ("SIGHUP", "SIGINT", "SIGKILL", "SIGTERM")
_VARYING = re.compile(r"\S*/\S*|\w*\d\w*")  # paths, times, ports and addresses


class Killed(Exception):
    """A step, or a program under it, died of a signal or for lack of memory."""

    def __init__(
        self, step: str, death: str, exit: Exit, output: str, *, crashed: bool = False
    ) -> None:
        super().__init__(f"the {step} {death}")
        self.step = step
        self.exit = exit
        self.output = output
        self.crashed = crashed  # by itself, as a compiler may on the point's code

    def for_good(self, tries: int) -> Untestable:
        """Only a crash of the build can be the point's own doing, and so fail --build-only."""
        message = f"{self}, in {tries} tries out of {tries}:\n{self.output}"
        if self.crashed and self.step == "build":
            return BuildFailed(message, signature=self.exit.signature)
        return Untestable(message)


class Steps:
    """Remembers the signs of trouble that each script printed when it last succeeded.

    Those do not explain a failure: a build may try in vain to reach a compiler cache every time.
    They are kept in the cache, since a search that resumes may begin with the build that fails.
    """

    def __init__(self, project: str, timeout: float) -> None:
        self._timeout = timeout
        self._harmless = cache.Entry("shared", keys.digest(project, "harmless output"))
        self._harmless.ensure(lambda _: None)
        self._writing = Lock()

    def run(self, runtime: Runtime, command: Command, cancel: Event) -> tuple[Exit, str]:
        """How it ended, with an excerpt if it failed. Raises `Fault` or `Killed`."""
        _set_aside(command.log)
        oom_kills = _oom_kills()
        exit = runtime.run(command, after(self._timeout), cancel)
        record = self._harmless.path / keys.digest(command.script)
        if exit.status == 0:
            self._remember(record, command.log)
            return exit, ""

        end = text.tail(command.log)
        faults.raise_if_disk_full(end, command.cwd)
        harmless = record.read_text().splitlines() if record.exists() else []
        news = _without(harmless, text.strip_colour(text.tail(command.log, _EXPLAINING)))
        excerpt = text.explanation(command.log)
        if exit.status and (death := _death(exit, news, oom_kill=_oom_kills() > oom_kills)):
            raise Killed(command.log.stem, death, exit, excerpt)
        if not faults.has_compile_error(news):
            faults.raise_if_network_down(news[-len(end) :])
        if crash := (exit.signature if exit.crashed else faults.sign_of(faults.CRASH, news)):
            raise Killed(command.log.stem, f"crashed ({crash})", exit, excerpt, crashed=True)
        return exit, excerpt

    def close(self) -> None:
        self._harmless.close()

    def _remember(self, record: Path, log: Path) -> None:
        # A build that fails stops early, so the end of its log may be the start of this one.
        chunks = [next(text.chunks(log), "")]
        chunks += [text.tail(log, _EXPLAINING)] if log.stat().st_size > _EXPLAINING else []
        troubled = faults.troubled_lines(text.strip_colour("\n".join(chunks)))
        lines = [_shape(line) for line in troubled]
        if lines or record.exists():
            with self._writing:
                home.write_atomically(record, "\n".join(lines).encode())


def _death(exit: Exit, output: str, *, oom_kill: bool) -> str:
    """How the machine ended a step that failed; empty if it did not."""
    if sign := faults.sign_of(faults.NO_MEMORY, output):
        return f"ran out of memory ({sign})"
    sign = (
        exit.signature if exit.signature in _FROM_OUTSIDE else faults.sign_of(faults.KILL, output)
    )
    if oom_kill and (sign or not faults.has_compile_error(output)):
        return f"ran out of memory ({sign or 'the kernel killed a process'})"
    return sign and f"was killed, perhaps for lack of memory ({sign})"


def _without(harmless: list[str], output: str) -> str:
    """Each line is excused as often as it was printed: pip says the same at its every retry."""
    left = Counter(harmless)
    for line in faults.troubled_lines(output) if left else ():
        if left[_shape(line)] > 0:
            left[_shape(line)] -= 1
            output = output.replace(line, "", 1)
    return output


def _shape(line: str) -> str:
    return keys.digest(_VARYING.sub("", line[:1000]).split())


def _set_aside(log: Path) -> None:
    """What an earlier try printed says nothing about this one."""
    if log.exists():
        names = (log.with_stem(f"{log.stem}-try-{number}") for number in count(1))
        log.rename(next(name for name in names if not name.exists()))


def _oom_kills() -> int:
    """On the whole machine, containers included. A build may hide what its compiler died of."""
    counters = Path("/proc/vmstat")
    match = re.search(r"(?m)^oom_kill (\d+)", counters.read_text()) if counters.exists() else None
    return int(match[1]) if match else 0
