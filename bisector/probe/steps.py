"""Runs the steps that prepare a point, and notices when the machine ends one."""

import re
from itertools import count
from pathlib import Path
from threading import Event

from bisector import faults, text
from bisector.errors import Untestable
from bisector.runtimes.base import Command, Exit, Runtime, after

_EXPLAINING = 1 << 20  # bytes at a log's end; a parallel build goes on long after an error
_FROM_OUTSIDE = ("SIGHUP", "SIGINT", "SIGKILL", "SIGTERM")
_STEPS = ("image", "install", "packages", "fetch", "build")


class Killed(Untestable):
    """A signal from outside ended a step, or the kernel ended a process for lack of memory."""

    def __init__(self, step: str, death: str, exit: Exit, output: str) -> None:
        super().__init__(f"the {step} {death}:\n{output}")
        self.exit = exit
        self.output = output


def run(runtime: Runtime, command: Command, timeout: float, cancel: Event) -> tuple[Exit, str]:
    """How it ended, with an excerpt if it failed. Raises `Fault` or `Killed`."""
    _set_aside(command.log)
    oom_kills = _oom_kills()
    exit = runtime.run(command, after(timeout), cancel)
    if exit.status == 0:
        return exit, ""
    faults.raise_if_disk_full(command.cwd)
    excerpt = text.explanation(command.log)
    if exit.status and _oom_kills() > oom_kills:
        raise Killed(command.log.stem, "ran out of memory", exit, excerpt)
    if exit.signature in _FROM_OUTSIDE:
        raise Killed(command.log.stem, f"was killed ({exit.signature})", exit, excerpt)
    return exit, excerpt


def sign_of_trouble(error: Untestable, logs: Path) -> str:
    """Why it is worth trying again to prepare the point; empty if it is not."""
    if isinstance(error, Killed) or re.search(r"\(SIG[A-Z]+\)", text.headline(str(error))):
        return text.headline(str(error))
    written = [log for step in _STEPS if (log := logs / f"{step}.log").exists()]
    last = max(written, key=lambda log: log.stat().st_mtime_ns, default=None)
    output = text.strip_colour(text.tail(last, _EXPLAINING)) if last else str(error)
    sign = faults.sign_of_trouble(output)
    return sign and f"{text.headline(str(error))} after {sign!r}"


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
