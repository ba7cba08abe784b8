"""What a search tells the person who waits for it."""

import time
from collections.abc import Iterator
from contextlib import contextmanager

from bisector.model import Point, Probe

_waits: dict[object, tuple[str, float]] = {}


@contextmanager
def waiting(what: str) -> Iterator[None]:
    """Wraps something that may take long, in any thread. If it does, the user is told of it."""
    token = object()
    _waits[token] = f"Waiting for {what}", time.monotonic()
    try:
        yield
    finally:
        del _waits[token]


def waits() -> list[tuple[str, float]]:
    """Returns the words for each wait that is under way in this process, and when it began."""
    return list(_waits.copy().values())


class Progress:
    """Is told of a search's events. This base class ignores them; `cli.progress` shows them."""

    def note(self, message: str) -> None:
        """Shows the user a message."""

    def step(self, point: Point, step: str) -> None:
        """Records the step that a probe has begun, or "" for none. Any thread may call this."""

    def probed(self, probe: Probe) -> None:
        """Shows the result of a probe that has ended."""

    def outlook(self, candidates: int, seconds: float | None) -> None:
        """Records how many points may still be the culprit, and how long the search may take."""

    def ask(self, question: str) -> str | None:
        """Returns a line that the person types, or None if there is no terminal."""
        return None

    def finish(self) -> None:
        """Clears the way for the report. After this, only notes are shown."""
