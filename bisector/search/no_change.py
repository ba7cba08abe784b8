"""Decides when two ends may be called alike, and says in words what that rules out.

No number of runs proves that a test never fails, but enough of them rule out a given rate. For
example, a test that fails 5% of the time passes 90 runs in a row less than once in 100 tries. So 90
passes at each end rule out a failure rate of 5% or more, at 99% confidence.
"""

from collections.abc import Mapping
from math import ceil, exp, lgamma, log, sqrt
from statistics import NormalDist

from bisector.model import Behaviour
from bisector.search.builds import BuildAt
from bisector.search.constants import MIN_RUNS_A_SIDE
from bisector.search.posterior import Tally


def rate_ruled_out(rare: int, runs: int, rate: float, confidence: float) -> bool:
    """Returns whether `rare` events in `runs` runs are too few for a rate of `rate` or more."""
    if rare >= runs * rate:
        return False
    if rate == 1:
        return runs >= MIN_RUNS_A_SIDE
    # The binomial probability of this many events or fewer, in logarithms to avoid overflow.
    chance = sum(
        exp(
            lgamma(runs + 1) - lgamma(k + 1) - lgamma(runs - k + 1)
            + k * log(rate) + (runs - k) * log(1 - rate)
        )
        for k in range(rare + 1)
    )  # fmt: skip
    return chance <= 1 - confidence


def runs_to_rule_out(rate: float, confidence: float) -> int:
    """Returns how many equal outcomes in a row rule out that the other outcome has this rate."""
    return ceil(log(1 - confidence) / log(1 - rate)) if rate < 1 else MIN_RUNS_A_SIDE


def exceptions_are_rare(old: Tally, new: Tally, rate: float, confidence: float) -> bool:
    """Returns whether both sides behave alike, but for exceptions surely rarer than `rate`."""
    _, rare_old, rare_new = _exceptions(old, new)
    sides = (rare_old, old.runs), (rare_new, new.runs)
    return all(rate_ruled_out(rare, runs, rate, confidence) for rare, runs in sides)


def alike_in_rate(
    old: Tally, new: Tally, min_rate: float, confidence: float
) -> tuple[Behaviour, str] | None:
    """Returns how both ends behave and what is ruled out, or None if they may still differ."""
    usual, rare_old, rare_new = _exceptions(old, new)
    rare_name = "pass" if usual == "fail" else "failure"
    if exceptions_are_rare(old, new, min_rate, confidence):
        behaviour = "flaky" if rare_old or rare_new else usual
        if min_rate == 1:
            return behaviour, f"a {rare_name} in every run"
        return behaviour, f"a {rare_name} rate of {min_rate * 100:g}% or more"
    if rare_old and rare_new:
        # Both ends are flaky. They are alike if the ratio of their rates is surely below 2.
        log_ratio = log((rare_new / new.runs) / (rare_old / old.runs))
        error = sqrt(1 / rare_old - 1 / old.runs + 1 / rare_new - 1 / new.runs)
        if abs(log_ratio) + NormalDist().inv_cdf(confidence) * error < log(2):
            return "flaky", f"a doubling of the {rare_name} rate"
    return None


def _exceptions(old: Tally, new: Tally) -> tuple[Behaviour, int, int]:
    """Returns what the test usually does, and how often each side did otherwise."""
    if old.fails + new.fails > old.passes + new.passes:
        return "fail", old.passes, new.passes
    return "pass", old.fails, new.fails


def only_later_builds_flake(by_build: Mapping[BuildAt, Tally], older_end: int, rate: float) -> bool:
    """Returns whether some builds are flaky, at `rate` or more, but none of the older end's is.

    The ends may then look alike only because the newer end's builds were lucky, or had few runs.
    """
    flaky = {build: tally for build, tally in by_build.items() if not tally.unanimous}
    total = Tally.sum(flaky.values())
    is_new = all(build.at != older_end for build in flaky)
    return is_new and total.fails >= MIN_RUNS_A_SIDE and total.rate >= rate
