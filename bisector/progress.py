"""What a search tells the person who waits for it."""

import time
from collections.abc import Iterator
from contextlib import contextmanager

from bisector.model import Point, Probe

_waits: dict[object, tuple[str, float]] = {}


@contextmanager
def waiting(what: str) -> Iterator[None]:
    """Around all that may take long, in any thread. If it does, the user reads what it is for."""
    _waits[token := object()] = f"Waiting for {what}", time.monotonic()
    try:
        yield
    finally:
        del _waits[token]


def waits() -> list[tuple[str, float]]:
    """The words for each wait that is under way in this process, and when it began."""
    return list(_waits.copy().values())


class Progress:
    """This base class tells nobody."""

    def note(self, message: str) -> None:
        """Something that the user should read."""

    def step(self, point: Point, step: str) -> None:
        """A probe has begun a step. Empty: it has none under way. May come from any thread."""

    def probed(self, probe: Probe) -> None:
        """A probe is in the journal."""

    def outlook(self, candidates: int, seconds: float | None) -> None:
        """What is left."""

    def ask(self, question: str) -> str | None:
        """A line that the person types. None if there is no terminal."""
        return None

    def finish(self) -> None:
        """The report comes next. Only notes follow it."""
