"""Chooses between building a new point and repeating the test at a point that is built already.

The posterior says how many bits a run at each point is expected to tell about the culprit: its
gain. If a build takes as long as B runs, one bit from a new point with gain g costs B + 1/g runs.
One bit from a built point with gain g' costs 1/g' runs. So the search repeats while some built
point has g' >= 1 / (B + 1/g), and builds otherwise.

For example, let a build cost 50 runs, and let the best new point have a gain of 0.1 bits. A bit
from there costs 60 runs, so any built point with a gain of at least 1/60 bits is repeated first.
"""

from bisector.search import constants as tuned
from bisector.search.posterior import Posterior
from bisector.search.state import SearchState
from bisector.search.terms import Request


def request_best_probe(state: SearchState, posterior: Posterior) -> Request:
    """Asks for the build or the repeat that tells most for the time that it takes."""
    situation, untried = state.situation, state.untried
    built = set(state.repeatable_without_build)
    low, high = posterior.likeliest.before, posterior.likeliest.after
    spans = [(gap.before, gap.after, chance) for gap, chance in posterior.focused if chance]

    middle = untried.splitting(low, high, spans, pending=(), count=1)
    options = {*middle, *built.intersection(state.with_results), low, high}
    if state.older_end_waits:
        options.discard(0)
    gains = {at: posterior.gain(at) for at in state.runnable(sorted(options))}
    ranked = sorted(gains, key=gains.__getitem__, reverse=True)

    best_unbuilt = next((at for at in ranked if at not in built), None)
    build_worth = 0.0
    if best_unbuilt is not None:
        cost = situation.fetch_cost if best_unbuilt in untried.artifacts else situation.build_cost
        build_worth = _bits_per_run(gains[best_unbuilt], cost)

    if repeats := [at for at in ranked if at in built and gains[at] >= build_worth]:
        best_gain = gains[repeats[0]]
        worthwhile = [at for at in repeats if gains[at] >= best_gain * tuned.SPARE_REPEAT]
        return state.request(worthwhile, worth=best_gain)
    if best_unbuilt in state.evidence.tallies:  # a side of the gap has to be built again
        return state.request([best_unbuilt], worth=build_worth, clean=state.question.confirm_clean)
    new_points = untried.splitting(low, high, spans, situation.pending, situation.free_slots)
    unbuilt = [at for at in new_points if at not in built]
    return state.request(unbuilt or new_points, worth=build_worth)


def best_repeat(state: SearchState, posterior: Posterior, low: int, high: int) -> int:
    """Returns the best point to repeat: a side of the gap from `low` to `high`, or a built one."""

    def worth(at: int) -> float:
        build_cost = 0 if at in state.repeatable_without_build else state.situation.build_cost
        return _bits_per_run(posterior.gain(at), build_cost)

    built = (at for at in state.with_results if at in state.repeatable_without_build)
    return max(state.runnable((low, high, *built)), key=worth)


def _bits_per_run(gain: float, build_cost: float) -> float:
    """Returns the rate at which a point gives information, counting its build as so many runs."""
    return 1 / (build_cost + 1 / gain)
