"""When two ends may be called alike, and what that rules out."""

from collections.abc import Sequence
from math import exp, floor, lgamma, log, sqrt
from statistics import NormalDist, median

from bisector.model import Behaviour
from bisector.search.posterior import Tally
from bisector.search.terms import Metric


def rate_ruled_out(rare: int, runs: int, rate: float, confidence: float) -> bool:
    """Would so few events be a surprise if each run had one with chance `rate`?"""
    if rare >= runs * rate:
        return False
    chance = sum(
        exp(
            lgamma(runs + 1) - lgamma(k + 1) - lgamma(runs - k + 1)
            + k * log(rate) + (runs - k) * log(1 - rate)
        )
        for k in range(rare + 1)
    )  # fmt: skip
    return chance <= 1 - confidence


def only_oddities(old: Tally, new: Tally, rate: float, confidence: float) -> bool:
    """Do both sides behave in one way, with exceptions that are surely rarer than `rate`?"""
    _, rare_old, rare_new = _exceptions(old, new)
    sides = (rare_old, old.runs), (rare_new, new.runs)
    return all(rate_ruled_out(rare, runs, rate, confidence) for rare, runs in sides)


def alike_in_rate(
    old: Tally, new: Tally, min_rate: float, confidence: float
) -> tuple[Behaviour, str] | None:
    """How both ends behave and what is ruled out, or None while a change remains possible."""
    usual, rare_old, rare_new = _exceptions(old, new)
    rare_name = "pass" if usual == "fail" else "failure"
    if only_oddities(old, new, min_rate, confidence):
        behaviour = "flaky" if rare_old or rare_new else usual
        return behaviour, f"a {rare_name} rate of {min_rate * 100:g}% or more"
    if rare_old and rare_new:
        log_ratio = log((rare_new / new.runs) / (rare_old / old.runs))
        error = sqrt(1 / rare_old - 1 / old.runs + 1 / rare_new - 1 / new.runs)
        if abs(log_ratio) + NormalDist().inv_cdf(confidence) * error < log(2):
            return "flaky", f"a doubling of the {rare_name} rate"
    return None


def shift_bounds(
    old: Sequence[float], new: Sequence[float], confidence: float
) -> tuple[float, float] | None:
    """Bounds on the relative change of the median, or None with too few values to say."""
    # Two independent intervals of this width, taken together, reach the confidence.
    z = NormalDist().inv_cdf((1 + confidence) / 2) / sqrt(2)
    old_bounds, new_bounds = _median_bounds(old, z), _median_bounds(new, z)
    if old_bounds is None or new_bounds is None:
        return None
    scale = abs(median(old)) or abs(median(new)) or 1.0
    return (new_bounds[0] - old_bounds[1]) / scale, (new_bounds[1] - old_bounds[0]) / scale


def alike_in_value(bounds: tuple[float, float] | None, metric: Metric) -> str | None:
    if bounds and max(map(abs, bounds)) < metric.min_shift:
        return f"a shift of {metric.min_shift * 100:g}% or more"
    return None


def midway(old: Sequence[float], new: Sequence[float]) -> float:
    """The value that divides "as before" from "as after". Timing noise is multiplicative."""
    a, b = median(old), median(new)
    return sqrt(a * b) if a > 0 and b > 0 else (a + b) / 2


def _exceptions(old: Tally, new: Tally) -> tuple[Behaviour, int, int]:
    """What the test usually does, and how often each side did otherwise."""
    if old.fails + new.fails > old.passes + new.passes:
        return "fail", old.passes, new.passes
    return "pass", old.fails, new.fails


def _median_bounds(values: Sequence[float], z: float) -> tuple[float, float] | None:
    """ProbeRequest statistics, so that neither the noise's shape nor its outliers matter."""
    count = len(values)
    rank = floor((count - z * sqrt(count)) / 2 + 0.55)  # to the nearest; in doubt, the inner
    if rank < 1:
        return None
    ordered = sorted(values)
    return ordered[rank - 1], ordered[-rank]
