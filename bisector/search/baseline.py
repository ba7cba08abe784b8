"""Tells `watch` whether a metric seems to have moved since earlier nights.

Numbers from different nights, and perhaps from different machines, prove nothing. So this module
only decides when it is worth building an earlier point again, for a search that can tell.

Let s be the standard deviation of one night's value, and Z be SUSPECT_SHIFT. The mean shift of the
last k nights against the baseline is suspect if it exceeds both `min_shift` and

    Z * s * sqrt(1 / k + 1 / 2)

where the half stands for the baseline's own error. For example, with s = 1%, a jump of 4.3% is
caught in its first night, and one of 3.1% hides in the noise until four nights are averaged. A slow
creep is caught too, since the baseline stays where it is while the creep adds up.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import pairwise
from math import sqrt
from statistics import fmean, median

from bisector.search import constants as tuned
from bisector.search.comparisons import shift

_MEDIAN_DIFFERENCE = 0.954  # between two values of a normal distribution, in standard deviations
_NIGHT_NOISE_PER_RUN_NOISE = 0.7  # a median of three runs varies this much less than a single run
_DIFFERENCES_KEPT = 30  # how many recent differences the noise is estimated from
_MIN_NIGHT_DIFFERENCES = 4  # fewer than this say too little about the noise between nights


@dataclass(frozen=True)
class Baseline:
    """The usual value of one test's metric, and its noise. It is stored in the watch state."""

    level: float  # the value at the baseline's point, as today's machine would measure it
    last: float  # last night's value
    shifts: tuple[float, ...] = ()  # each recent night's shift against `level`
    run_steps: tuple[float, ...] = ()  # the sizes of recent shifts from one run to the next
    night_steps: tuple[float, ...] = ()  # the sizes of recent shifts from one night to the next

    def wants_run(self, values: Sequence[float], min_shift: float) -> bool:
        """Returns whether tonight's values need another run. A suspect night gets more of them."""
        if len(values) < tuned.RUNS_A_NIGHT:
            return True
        return len(values) < tuned.RUNS_FOR_A_BASELINE and self.seems_moved(values, min_shift)

    def seems_moved(self, values: Sequence[float], min_shift: float) -> bool:
        """Returns whether tonight's shift and the mean of the last few nights are both suspect."""
        tonight = shift(self.level, median(values))
        shifts = [*self.shifts, tonight]
        for nights in range(1, len(shifts) + 1):
            size = min(abs(fmean(shifts[-nights:])), abs(tonight))
            if size > self._threshold(values, nights, min_shift):
                return True
        return False

    def jumped(self, values: Sequence[float], min_shift: float) -> bool:
        """Returns whether nearly all of the metric's movement has come since last night."""
        since_last_night = abs(shift(self.last, median(values)))
        since_baseline = abs(shift(self.level, median(values)))
        threshold = self._threshold(values, 1, min_shift)
        return since_last_night > max(threshold, since_baseline - min_shift)

    def with_night(self, values: Sequence[float]) -> "Baseline":
        """Returns this baseline with one more night's values recorded. Its level stays the same."""
        tonight = median(values)
        return Baseline(
            level=self.level,
            last=tonight,
            shifts=_latest([*self.shifts, shift(self.level, tonight)], tuned.NIGHTS_AVERAGED - 1),
            run_steps=_latest([*self.run_steps, *_differences(values)]),
            night_steps=_latest([*self.night_steps, *_differences([self.last, tonight])]),
        )

    def moved_to(self, level: float) -> "Baseline":
        """Returns this baseline at a new level, keeping what it knows about the noise."""
        return replace(self, level=level, shifts=())

    def remeasured(self, value: float, of_last_night: bool) -> "Baseline":
        """Corrects the level, after a search has shown that the machine changed and not the code.

        `value` is what the baseline's point measures today, or last night's if `of_last_night`.
        """
        if of_last_night and self.last:
            return self.moved_to(self.level * value / self.last)
        return self.moved_to(value)

    def _threshold(self, values: Sequence[float], nights: int, min_shift: float) -> float:
        """Returns the size above which the mean shift of this many nights is suspect."""
        between_runs = median([*self.run_steps, *_differences(values)] or [0])
        between_nights = _NIGHT_NOISE_PER_RUN_NOISE * between_runs
        if len(self.night_steps) >= _MIN_NIGHT_DIFFERENCES:
            between_nights = max(between_nights, median(self.night_steps))
        suspect = tuned.SUSPECT_SHIFT * between_nights / _MEDIAN_DIFFERENCE
        return max(min_shift, suspect * sqrt(1 / nights + 1 / 2))


def first_baseline(values: Sequence[float]) -> Baseline:
    """Returns the baseline that a test's first night of measurements sets."""
    return Baseline(median(values), median(values), run_steps=_latest(_differences(values)))


def _differences(values: Sequence[float]) -> list[float]:
    """Returns the size of the shift from each value to the next."""
    return [abs(shift(old, new)) for old, new in pairwise(values)]


def _latest(values: Sequence[float], most: int = _DIFFERENCES_KEPT) -> tuple[float, ...]:
    """Returns the last few values, rounded for storage."""
    return tuple(round(value, 5) for value in values[-most:])
