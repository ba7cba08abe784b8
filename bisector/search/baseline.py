"""Does a metric seem to have moved since earlier nights? Only a search can say that it has.

Numbers of different nights, and perhaps machines, prove nothing, so this only decides when a second
build is worth it. With s the deviation of one night's value, the mean shift of the last k nights
against the baseline is suspect if it exceeds both `min_shift` and

    Z * s * sqrt(1 / k + 1 / 2)

where the half stands for the baseline's own error. k = 1 catches a step in the night that it comes.
Larger k catch one that hides in the noise. A creep adds up, since the baseline stays where it is.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import pairwise
from math import sqrt
from statistics import fmean, median

from bisector.search import constants as tuned
from bisector.search.comparisons import shift

_MEDIAN_STEP = 0.954  # between two normal values, in deviations
_OF_A_NIGHT = 0.7  # the deviation of a median of three runs, in that of one
_KEPT = 30
_FEWEST_STEPS = 4


@dataclass(frozen=True)
class Baseline:
    level: float  # at the point that it was set at, as today's machine would measure it
    last: float  # in the last night
    shifts: tuple[float, ...] = ()  # of the last nights, against the level
    run_steps: tuple[float, ...] = ()  # the sizes of the shifts from run to run
    night_steps: tuple[float, ...] = ()  # and from night to night

    def wants_run(self, values: Sequence[float], min_shift: float) -> bool:
        if len(values) < tuned.RUNS_A_NIGHT:
            return True
        return len(values) < tuned.RUNS_FOR_A_BASELINE and self.seems_moved(values, min_shift)

    def seems_moved(self, values: Sequence[float], min_shift: float) -> bool:
        shifts = [*self.shifts, shift(self.level, median(values))]
        return any(
            min(abs(fmean(shifts[-nights:])), abs(shifts[-1]))
            > self._bar(values, nights, min_shift)
            for nights in range(1, len(shifts) + 1)
        )

    def jumped(self, values: Sequence[float], min_shift: float) -> bool:
        """Since the last night, and by most of what it has moved at all."""
        step, whole = (abs(shift(old, median(values))) for old in (self.last, self.level))
        return step > max(self._bar(values, 1, min_shift), whole - min_shift)

    def after(self, values: Sequence[float]) -> "Baseline":
        """One more night, at the same level."""
        tonight = median(values)
        return Baseline(
            self.level,
            tonight,
            _latest([*self.shifts, shift(self.level, tonight)], tuned.NIGHTS_AVERAGED - 1),
            _latest([*self.run_steps, *_steps(values)]),
            _latest([*self.night_steps, *_steps([self.last, tonight])]),
        )

    def moved_to(self, level: float) -> "Baseline":
        return replace(self, level=level, shifts=())

    def remeasured(self, value: float, of_last_night: bool) -> "Baseline":
        """It was the machine: the baseline's point, or the last night's, gives `value` today."""
        return self.moved_to(
            self.level * value / self.last if of_last_night and self.last else value
        )

    def _bar(self, values: Sequence[float], nights: int, min_shift: float) -> float:
        step = _OF_A_NIGHT * median([*self.run_steps, *_steps(values)] or [0])
        if len(self.night_steps) >= _FEWEST_STEPS:
            step = max(step, median(self.night_steps))
        return max(min_shift, tuned.SUSPECT_SHIFT * step / _MEDIAN_STEP * sqrt(1 / nights + 1 / 2))


def first_baseline(values: Sequence[float]) -> Baseline:
    return Baseline(median(values), median(values), run_steps=_latest(_steps(values)))


def _steps(values: Sequence[float]) -> list[float]:
    return [abs(shift(old, new)) for old, new in pairwise(values)]


def _latest(values: Sequence[float], most: int = _KEPT) -> tuple[float, ...]:
    return tuple(round(value, 5) for value in values[-most:])
