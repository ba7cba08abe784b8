"""The report as one HTML page that needs nothing else."""

from dataclasses import dataclass
from math import ceil, log, log10
from pathlib import Path
from statistics import median

from jinja2 import Environment, FileSystemLoader, StrictUndefined

from bisector import text
from bisector.conclusions import Finding, ProbedPoint, Strip, Timeline
from bisector.report.as_text import cell
from bisector.report.drift import Drift
from bisector.report.probed import probed_rows
from bisector.report.view import View

_LEFT, _WIDTH = 60, 780
_ROW = 26  # the height of a row of marks
_MARK_ROOM = 56  # marks that are closer than this go on separate rows
_PLOT = 110  # the height of a plot
_MOST_TICKS = 5
_NIGHT, _NIGHT_PLOT = 27, 56  # the width of a night, and the height of a metric's line


@dataclass(frozen=True)
class Placed:
    """Where a probed point is drawn on the strip."""

    mark: ProbedPoint
    x: float
    row: int
    decisive: bool  # it is one of the two sides

    @property
    def kind(self) -> str:
        if self.mark.fails:
            return "flaky" if self.mark.passes else "fail"
        return "pass" if self.mark.passes else "untestable"


class Chart:
    """The geometry of one finding's strip, probability bars and metric plot."""

    left, right, row_height, plot_height = _LEFT, _LEFT + _WIDTH, _ROW, _PLOT

    def __init__(self, finding: Finding, strip: Strip) -> None:
        self._size = strip.size
        sides = {side.label for side in (finding.before, finding.after) if side}
        self.marks: list[Placed] = []
        row_ends: list[float] = []  # the x of the last point in each row
        for mark in strip.marks:
            x = self.x(mark.position)
            with_room = (row for row, end in enumerate(row_ends) if x - end >= _MARK_ROOM)
            row = next(with_room, len(row_ends))
            if row == len(row_ends):
                row_ends.append(x)
            row_ends[row] = x
            self.marks.append(Placed(mark, x, row, mark.label in sides))
        self.rows = len(row_ends)
        self.bars = [
            (self.x(low), max(3.0, self.x(high) - self.x(low)), chance)
            for low, high, chance in strip.chances
        ]
        self.values = sorted(value for mark in strip.marks for value in mark.values)

    def x(self, position: int) -> float:
        return _x_of(position, self._size)

    def y(self, value: float) -> float:
        """Places a value, on a logarithmic scale if it can, so that an outlier flattens nothing."""
        scale = log if self.values[0] > 0 else float
        low, high = scale(self.values[0]), scale(self.values[-1])
        return round(_PLOT * (1 - (scale(value) - low) / (high - low) if high > low else 0.5), 1)


class DriftChart:
    """The geometry of the largest errors: a logarithmic scale, with a floor below it for zero."""

    left, right, floor = _LEFT, _LEFT + _WIDTH, _PLOT + _ROW

    def __init__(self, drift: Drift) -> None:
        self._size = drift.size
        self._decades = drift.decades
        stride = max(1, ceil(len(self._decades) / _MOST_TICKS))
        self.ticks = [10.0**power for power in self._decades[::stride]]

    def x(self, position: int) -> float:
        return _x_of(position, self._size)

    def y(self, error: float) -> float:
        if not error:
            return self.floor
        low, high = self._decades[0], self._decades[-1]
        return round(_PLOT * (high - log10(error)) / max(1, high - low), 1)


class NightChart:
    """The geometry of one test's nights: a row of boxes or, for a metric, a line."""

    left = 76

    def __init__(self, timeline: Timeline) -> None:
        nights = [(at, each) for at, each in enumerate(timeline.showings) if each]
        measured = [(at, each.value) for at, each in nights if each.value is not None]
        values = [value for _, value in measured]
        self.right = self.left + _NIGHT * len(timeline.showings)
        # The scale spans a fifth of the value at least, so that noise does not look like a change.
        margin = max(0, abs(max(values)) / 5 - (max(values) - min(values))) / 2 if values else 0
        self.bounds = [min(values) - margin, max(values) + margin] if values else []
        self.floor = _NIGHT_PLOT + 16 if values else 22
        self.line = " ".join(f"{self.x(at)},{self.y(value)}" for at, value in measured)
        blamed = [(at, each.culprit) for at, each in nights if each.culprit]
        self.culprits = [
            (self.x(at) - _NIGHT / 2, row % 3, name) for row, (at, name) in enumerate(blamed)
        ]
        self.height = self.floor + 4 + 14 * min(3, len(blamed))

    def x(self, night: int) -> float:
        return self.left + _NIGHT * (night + 0.5)

    def y(self, value: float) -> float:
        low, high = self.bounds
        return round(8 + _NIGHT_PLOT * ((high - value) / (high - low) if high > low else 0.5), 1)


def _x_of(position: int, size: int) -> float:
    return round(_LEFT + _WIDTH * position / max(1, size - 1), 1)


def _kind_of_line(line: str) -> str:
    """Returns the CSS class of a line of a diff."""
    if line.startswith(("diff ", "index ", "--- ", "+++ ", "@@")):
        return "faint"
    return {"+": "added", "-": "removed"}.get(line[:1], "")


def render(view: View) -> str:
    environment = Environment(
        loader=FileSystemLoader(Path(__file__).parent),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.globals.update(abridged=text.abridged, short=text.short, cell=cell, median=median)
    environment.globals.update(quantity=text.quantity, Chart=Chart)
    environment.globals.update(DriftChart=DriftChart, NightChart=NightChart)
    environment.globals.update(probed_rows=probed_rows, kind_of_line=_kind_of_line)
    return text.for_readers(environment.get_template("page.html").render(view=view))
