"""What a search tells the person who waits for it. This base class tells nobody."""

from bisector.model import Point, Probe


class Progress:
    def note(self, message: str) -> None:
        """Something that the user should read."""

    def step(self, point: Point, step: str) -> None:
        """A probe has begun a step. Empty: it has none under way. May come from any thread."""

    def probed(self, probe: Probe) -> None:
        """A probe is in the journal."""

    def outlook(self, candidates: int, seconds: float | None) -> None:
        """What is left."""
