"""What the workflows need from a place that runs probes."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from threading import Event

from bisector.model import Machine, Probe
from bisector.probe.job import Held, Job


class Executor(ABC):
    @property
    @abstractmethod
    def capacity(self) -> int:
        """How many probes may be under way."""

    @property
    @abstractmethod
    def held(self) -> list[Held]: ...

    @property
    @abstractmethod
    def machines(self) -> frozenset[str]:
        """The `kind_of` each machine that can take a probe."""

    def kind_of(self, machine: Machine) -> str:
        """Results are like for like where this is equal."""
        return f"{machine.name} {machine.cpu} {machine.gpu}"

    @abstractmethod
    def attempt(self, job: Job, cancel: Event, announce: Callable[[str], None]) -> Probe:
        """One try at a probe. Called from a thread of its own."""

    @abstractmethod
    def close(self) -> list[str]:
        """Returns what went wrong in closing."""
