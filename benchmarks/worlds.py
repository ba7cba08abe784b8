"""Accuracy where builds differ, machines drift and trees repeat.

python -m benchmarks.worlds [TRIALS]
"""

import sys
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from dataclasses import replace
from functools import partial
from itertools import count
from random import Random
from statistics import mean

from benchmarks.intervals import share
from benchmarks.simulation import PASSED, PROVING, Trial, flaky_test, simulate, simulate_builds
from bisector.engine.session import RULING_OUT_SECONDS
from bisector.search.terms import MetricRules, Question

COMMITS = 64
BUILD_COST = 20
SHIFT, NOISE = 1.1, 0.01
EARLY_RUNS = 40  # a disturbance starts within so many, so that no search is over before it
QUESTION = Question(COMMITS + 1, **PROVING)
COSTS = {"build_cost": BUILD_COST, "ruling_out": RULING_OUT_SECONDS}


def unreliable_builds(culprit: int, random: Random, before: float, after: float, **asked) -> Trial:
    def build(index):
        seen = flaky_test(culprit, before, after, random)(index)
        return lambda: seen

    return simulate_builds(replace(QUESTION, **asked), build, **COSTS)


def slowdown(
    culprit: int, random: Random, machine: Callable[[int, int], float], spread: float = 0
) -> Trial:
    """`machine(run, start)` is how slow that run is. `spread` is the deviation among builds."""
    runs, start = count(), random.randrange(EARLY_RUNS)

    def build(index):
        level = (SHIFT if index >= culprit else 1) * random.gauss(1, spread)
        return lambda: replace(
            PASSED, value=level * machine(next(runs), start) * random.gauss(1, NOISE)
        )

    return simulate_builds(replace(QUESTION, metric=MetricRules()), build, **COSTS)


def repeated_trees(culprit: int, random: Random) -> Trial:
    test = flaky_test(culprit, 0.1, 0.6, random)
    return simulate(QUESTION, test, tree_of=lambda index: (index - culprit) // 3, **COSTS)


WORLDS = {
    "5% of builds come out failing": partial(unreliable_builds, before=0.05, after=1),
    "The bug shows in 70% of builds, with `build.varies`": partial(
        unreliable_builds, before=0, after=0.7, builds_vary=True
    ),
    "The same, without it": partial(unreliable_builds, before=0, after=0.7),
    "The machine slows by 0.5% a run": partial(slowdown, machine=lambda run, _: 1.005**run),
    "It steps 10% slower, once": partial(
        slowdown, machine=lambda run, start: 1.1 if run >= start else 1
    ),
    "A neighbour slows 15 runs in a row by 20%": partial(
        slowdown, machine=lambda run, start: 1.2 if start <= run < start + 15 else 1
    ),
    "A metric varies 3% from build to build": partial(slowdown, machine=lambda *_: 1, spread=0.03),
    "A test fails 10%, then 60%, and every tree occurs three times": repeated_trees,
}


def play(world: str, seed: int) -> tuple[str, int, int]:
    """Right, wrong or open; the builds; the runs."""
    random = Random(seed)
    culprit = random.randint(1, COMMITS)
    trial = WORLDS[world](culprit, random)
    answer, outcome = trial.answer, "open"
    if answer.verdict == "found":
        outcome = "right" if answer.after == culprit else "wrong"
    elif answer.verdict == "no_change" or (
        answer.verdict == "range" and not answer.before < culprit <= answer.after
    ):
        outcome = "wrong"
    return outcome, trial.builds, trial.runs


def main(trials: int = 300) -> None:
    print("| World | Wrong | No culprit named | Builds | Runs |\n|---|---|---|---|---|")
    with ProcessPoolExecutor() as pool:
        for world in WORLDS:
            played = pool.map(partial(play, world), range(trials), chunksize=10)
            outcomes, builds, runs = zip(*played, strict=True)
            wrong, left_open = share([o == "wrong" for o in outcomes]), outcomes.count("open")
            cost = f"{mean(builds):.1f} | {mean(runs):.0f}"
            print(f"| {world} | {wrong} | {left_open / trials:.1%} | {cost} |", flush=True)


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
