"""Learns whether a metric needs the machine to itself. An accuracy or a size does not."""

from collections.abc import Iterable

from bisector.model import Observation, Point
from bisector.recipe.schema import Metric


class Noise:
    """Watches a metric's values for signs of noise.

    A time always needs a quiet machine. Any other number does once two runs at one point differ.
    """

    def __init__(self, metric: Metric | None) -> None:
        self.needs_quiet = metric is not None and metric.pattern in ("duration", "benchmark")
        self._first: dict[tuple[Point, str], float] = {}  # each test's first value at each point

    def add(self, point: Point, runs: Iterable[Observation]) -> None:
        for run in runs:
            if run.value is not None:
                first = self._first.setdefault((point.content, run.test), run.value)
                if run.value != first:
                    self.needs_quiet = True
