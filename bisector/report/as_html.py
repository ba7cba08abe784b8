"""The report as one HTML page that needs nothing else."""

from dataclasses import dataclass
from math import log
from pathlib import Path
from statistics import median

from jinja2 import Environment, FileSystemLoader, StrictUndefined

from bisector import text
from bisector.model import Finding, Mark, Strip
from bisector.report.as_text import cell
from bisector.report.view import View

_LEFT, _WIDTH = 60, 780
_ROW = 26  # the height of a row of marks
_MARK_ROOM = 56  # marks that are closer than this go on separate rows
_PLOT = 110


@dataclass(frozen=True)
class Placed:
    mark: Mark
    x: float
    row: int
    decisive: bool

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
        row_ends: list[float] = []
        for mark in strip.marks:
            x = self.x(mark.position)
            row = next(
                (r for r, end in enumerate(row_ends) if x - end >= _MARK_ROOM), len(row_ends)
            )
            row_ends[row : row + 1] = [x]
            self.marks.append(Placed(mark, x, row, mark.label in sides))
        self.rows = len(row_ends)
        self.bars = [
            (self.x(low), max(3.0, self.x(high) - self.x(low)), chance)
            for low, high, chance in strip.chances
        ]
        self.values = sorted(value for mark in strip.marks for value in mark.values)

    def x(self, position: int) -> float:
        return round(_LEFT + _WIDTH * position / max(1, self._size - 1), 1)

    def y(self, value: float) -> float:
        """Logarithmic where the values allow it, so that one outlier flattens nothing."""
        scale = log if self.values[0] > 0 else float
        low, high = scale(self.values[0]), scale(self.values[-1])
        return round(_PLOT * (1 - (scale(value) - low) / (high - low) if high > low else 0.5), 1)


def render(view: View) -> str:
    environment = Environment(
        loader=FileSystemLoader(Path(__file__).parent),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.globals.update(abridged=text.abridged, short=text.short, cell=cell, median=median)
    return text.inert(environment.get_template("page.html").render(view=view, Chart=Chart))
