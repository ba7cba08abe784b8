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

UNSET = "BISECTOR_UNSET"  # a variable that lists the variables that a step must not inherit
_POLL_SECONDS = 0.05  # between checks of whether a running step is cancelled or overdue


@dataclass(frozen=True)
class Command:
    """A shell script to run, with its folder, its variables and the file for its output."""

    script: str
    cwd: Path
    env: Mapping[str, str]
    log: Path
    args: Sequence[str] = ()  # the script's $1, $2 and so on
    as_root: bool = False  # this has an effect only in a container


@dataclass(frozen=True)
class Exit:
    """How a step ended, and how long it took."""

    status: int | None  # None if it ran out of time
    seconds: float

    @property
    def crashed(self) -> bool:
        """Whether a signal killed the step. A shell reports signal N as the status 128 + N."""
        return self.status is not None and 128 < self.status <= 128 + signal.SIGSYS

    @property
    def hung_or_crashed(self) -> bool:
        return self.status is None or self.crashed

    @property
    def signature(self) -> str:
        """The ending in a word or two, such as "timeout", "SIGSEGV" or "exit 1"."""
        if self.status is None:
            return TIMEOUT
        return signal.Signals(self.status - 128).name if self.crashed else f"exit {self.status}"


class Process(ABC):
    """A step that has been started."""

    @abstractmethod
    def wait(self, seconds: float) -> int | None:
        """Returns the exit status, or None if the step is still running after `seconds`."""

    @abstractmethod
    def kill(self) -> None:
        """Kills the step and all of its descendants."""


class Runtime(ABC):
    """The place where one workspace's steps run. It owns every process that they start."""

    inherited: Mapping[str, str]  # the variables that a step has before ours are added

    @abstractmethod
    def path(self, on_host: Path) -> str:
        """Returns a path of the host as a step sees it."""

    @abstractmethod
    def start(self, command: Command) -> Process: ...

    @abstractmethod
    def shell(self, cwd: Path, env: Mapping[str, str]) -> int:
        """Gives the user an interactive shell, and returns its exit status."""

    @abstractmethod
    def running(self) -> frozenset[int]:
        """Returns the IDs of the processes that steps have left running."""

    @abstractmethod
    def end(self, processes: Collection[int]) -> None:
        """Ends these processes. A runtime that cannot pick them out may end others too."""

    @abstractmethod
    def close(self) -> None:
        """Ends whatever the steps have left running."""

    def restart(self) -> None:  # noqa: B027
        """Lets later steps see what has changed on the host, such as the active driver."""

    def recover(self) -> bool:
        """Gets ready to run steps again after a fault. Returns False if its files are lost."""
        return True

    def run(self, command: Command, overdue: Callable[[], bool], cancel: Event) -> Exit:
        """Runs a step to its end, or kills it once `overdue` returns True.

        Once `cancel` is set, this kills the step and raises `Cancelled`.
        """
        if cancel.is_set():
            raise Cancelled
        command.log.touch()
        if UNSET in command.env:
            command = replace(command, script=f"unset ${UNSET}\n{command.script}")
        started = time.monotonic()
        process = self.start(command)
        while (status := process.wait(_POLL_SECONDS)) is None:
            if cancel.is_set() or overdue():
                process.kill()
                break
        # The signal that stops us may have reached the step first, so its status means nothing.
        if cancel.is_set():
            raise Cancelled
        return Exit(status, time.monotonic() - started)


def deadline_in(seconds: float) -> Callable[[], bool]:
    """Returns a function that says whether `seconds` have passed since this call."""
    deadline = time.monotonic() + seconds
    return lambda: time.monotonic() > deadline
