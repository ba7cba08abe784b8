"""Tells whether a metric needs the machine to itself. An accuracy or a size does not."""

from collections.abc import Iterable

from bisector.model import Observation, Point
from bisector.recipe.schema import Metric


class Noise:
    """A time is known to vary. Any other number is, once two runs at one point have differed."""

    def __init__(self, metric: Metric | None) -> None:
        self.needs_quiet = metric is not None and metric.pattern in ("duration", "benchmark")
        self._first: dict[tuple[Point, str], float] = {}

    def add(self, point: Point, runs: Iterable[Observation]) -> None:
        for run in runs:
            if run.value is not None:
                first = self._first.setdefault((point.content, run.test), run.value)
                self.needs_quiet |= run.value != first
