"""What every runtime offers: start a shell script, wait for it, kill all that it started."""

import signal
import time
from abc import ABC, abstractmethod
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from threading import Event

from bisector.errors import Cancelled
from bisector.model import TIMEOUT

UNSET = "BISECTOR_UNSET"  # names the variables that a step is not to inherit
_TICK = 0.05


@dataclass(frozen=True)
class Command:
    script: str
    cwd: Path
    env: Mapping[str, str]
    log: Path
    args: Sequence[str] = ()
    as_root: bool = False  # in a container


@dataclass(frozen=True)
class Exit:
    status: int | None  # None: it ran out of time
    seconds: float

    @property
    def crashed(self) -> bool:
        """A shell reports death by signal N as 128 + N."""
        return self.status is not None and 128 < self.status <= 128 + signal.SIGSYS

    @property
    def hung_or_crashed(self) -> bool:
        return self.status is None or self.crashed

    @property
    def signature(self) -> str:
        if self.status is None:
            return TIMEOUT
        return signal.Signals(self.status - 128).name if self.crashed else f"exit {self.status}"


class Process(ABC):
    @abstractmethod
    def wait(self, seconds: float) -> int | None:
        """The exit status, or None if it is still running after `seconds`."""

    @abstractmethod
    def kill(self) -> None:
        """Kill it and all of its descendants."""


class Runtime(ABC):
    """Where one workspace's steps run. It owns all that they start."""

    inherited: Mapping[str, str]  # the variables that a step has before ours are added

    @abstractmethod
    def path(self, on_host: Path) -> str:
        """The path as a step sees it."""

    @abstractmethod
    def start(self, command: Command) -> Process: ...

    @abstractmethod
    def shell(self, cwd: Path, env: Mapping[str, str]) -> int:
        """Give the user an interactive shell, and return its exit status."""

    @abstractmethod
    def running(self) -> frozenset[int]:
        """The processes that its steps have left behind."""

    @abstractmethod
    def end(self, processes: Collection[int]) -> None:
        """End at least these."""

    @abstractmethod
    def close(self) -> None:
        """End whatever its steps left running."""

    def restart(self) -> None:  # noqa: B027
        """Take up what has changed on the host since it was opened."""

    def recover(self) -> bool:
        """After a fault: get ready to run steps again. False if what it held is lost."""
        return True

    def run(self, command: Command, overdue: Callable[[], bool], cancel: Event) -> Exit:
        if cancel.is_set():
            raise Cancelled
        command.log.touch()
        if UNSET in command.env:
            command = replace(command, script=f"unset ${UNSET}\n{command.script}")
        started = time.monotonic()
        process = self.start(command)
        while (status := process.wait(_TICK)) is None:
            if cancel.is_set() or overdue():
                process.kill()
                break
        # The signal that stops us may have reached the step first, so its status means nothing.
        if cancel.is_set():
            raise Cancelled
        return Exit(status, time.monotonic() - started)


def after(seconds: float) -> Callable[[], bool]:
    deadline = time.monotonic() + seconds
    return lambda: time.monotonic() > deadline
