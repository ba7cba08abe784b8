"""Runs the steps that prepare a point, and notices when the machine is why one failed."""

import re
from itertools import count
from pathlib import Path
from threading import Event

from bisector import faults, text
from bisector.errors import Untestable
from bisector.runtimes.base import Command, Exit, Runtime, deadline_in

# How much of a log's end to search. A parallel build goes on printing long after an error.
_TAIL_BYTES = 1 << 20
_SIGNALS_FROM_OUTSIDE = ("SIGHUP", "SIGINT", "SIGKILL", "SIGTERM")
_STEPS = ("image", "install", "packages", "fetch", "build")  # each writes a log of its name


class Killed(Untestable):
    """A signal from outside ended a step, or the kernel ended a process for lack of memory."""

    def __init__(self, step: str, what_happened: str, exit: Exit, output: str) -> None:
        super().__init__(f"the {step} {what_happened}:\n{output}")
        self.exit = exit
        self.output = output


def run(runtime: Runtime, command: Command, timeout: float, cancel: Event) -> tuple[Exit, str]:
    """Runs a step, and returns its exit and, if it failed, an excerpt of its output.

    Raises `Fault` if the disk is full, and `Killed` if something outside the step ended it.
    """
    _set_aside(command.log)
    oom_kills = _oom_kills()
    exit = runtime.run(command, deadline_in(timeout), cancel)
    if exit.status == 0:
        return exit, ""
    faults.raise_if_disk_full(command.cwd)
    excerpt = text.explanation(command.log)
    if exit.status and _oom_kills() > oom_kills:
        raise Killed(command.log.stem, "ran out of memory", exit, excerpt)
    if exit.signature in _SIGNALS_FROM_OUTSIDE:
        raise Killed(command.log.stem, f"was killed ({exit.signature})", exit, excerpt)
    return exit, excerpt


def sign_of_trouble(error: Untestable, logs: Path) -> str:
    """Returns why the machine may have caused the error, or an empty string if nothing says so."""
    headline = text.headline(str(error))
    if isinstance(error, Killed) or re.search(r"\(SIG[A-Z]+\)", headline):
        return headline
    written = filter(Path.exists, (logs / f"{step}.log" for step in _STEPS))
    last = max(written, key=lambda log: log.stat().st_mtime_ns, default=None)
    output = text.strip_colour(text.tail(last, _TAIL_BYTES)) if last else str(error)
    sign = faults.sign_of_trouble(output)
    return f"{headline} after {sign!r}" if sign else ""


def _set_aside(log: Path) -> None:
    """Renames an earlier try's log, so that its output is not mistaken for this try's."""
    if log.exists():
        names = (log.with_stem(f"{log.stem}-try-{number}") for number in count(1))
        log.rename(next(name for name in names if not name.exists()))


def _oom_kills() -> int:
    """Returns how many processes the kernel has killed for lack of memory, containers included.

    The exit status is not enough, since a build may hide what its compiler died of.
    """
    counters = Path("/proc/vmstat")
    match = re.search(r"(?m)^oom_kill (\d+)", counters.read_text()) if counters.exists() else None
    return int(match[1]) if match else 0
