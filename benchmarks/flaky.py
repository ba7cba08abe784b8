"""Accuracy and cost on flaky tests, beside binary search and git-bayesect.

python -m benchmarks.flaky [TRIALS]
"""

import sys
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from math import sqrt
from random import Random
from statistics import mean, stdev
from typing import NamedTuple

import numpy as np
from git_bayesect import Bisector

from benchmarks.intervals import share
from benchmarks.simulation import PROVING, Test, flaky_test, misleading, simulate
from bisector.model import Outcome
from bisector.search.prior import EVEN, Prior
from bisector.search.terms import Question

COMMITS = 256
RATES = [(0, 1), (0, 0.3), (0, 0.07), (0.1, 0.6), (0.2, 0.2)]
MISLED = "bisector, misled"
BAYESECT_CONFIDENCE = 0.95  # its default
BAYESECT_RUNS = {True: 20_000, False: 500}  # with and without a culprit to find


class Result(NamedTuple):
    blamed: int | None
    builds: int
    runs: int


def binary_search(run: Test) -> Result:
    good, bad, steps = 0, COMMITS, 0
    while bad - good > 1:
        middle = (good + bad) // 2
        good, bad = (good, middle) if run(middle).outcome is Outcome.FAIL else (middle, bad)
        steps += 1
    return Result(bad, steps, steps)


def bayesect(run: Test, max_runs: int) -> Result:
    peer = Bisector(np.ones(COMMITS + 1))  # it counts back from the newest commit
    built = set()
    with np.errstate(all="ignore"):
        for runs in range(1, max_runs + 1):
            age = peer.select()
            built.add(age)
            peer.record(age, run(COMMITS - age).outcome is Outcome.FAIL)
            if peer.distribution.max() >= BAYESECT_CONFIDENCE:
                return Result(COMMITS - int(peer.distribution.argmax()), len(built), runs)
    return Result(None, len(built), max_runs)


def bisector(run: Test, build_cost: int, prior: Prior = EVEN) -> Result:
    trial = simulate(Question(COMMITS + 1, prior=prior, **PROVING), run, build_cost)
    return Result(trial.culprit, trial.builds, trial.runs)


def play(
    search: Callable[..., Result], rates: tuple[float, float], misled: bool, seed: int
) -> tuple[bool, Result]:
    """Whether the search was right or, where there is no culprit, whether it blamed one."""
    random = Random(seed)
    culprit = random.randint(1, COMMITS)
    prior = {"prior": misleading(COMMITS, culprit, random)} if misled else {}
    result = search(flaky_test(culprit, *rates, random), **prior)
    return result.blamed is not None if rates[0] == rates[1] else result.blamed == culprit, result


def costs(results: list[Result], build_cost: int) -> list[int]:
    return [result.builds * build_cost + result.runs for result in results]


def ratio(ours: list[int], theirs: list[int]) -> str:
    value = mean(ours) / mean(theirs)
    error = sqrt(sum((stdev(c) / mean(c)) ** 2 / len(c) for c in (ours, theirs)))
    return f"{value:.2f} ± {1.96 * error * value:.2f}"


def main(trials: int = 500) -> None:
    print("| Fails before, after | Build cost | Search | Right | Builds | Runs | Cost ratio |")
    print("|---|---|---|---|---|---|---|")
    with ProcessPoolExecutor() as pool:
        for rates in RATES:
            has_culprit = rates[0] != rates[1]
            searches = [
                ("git-bayesect", None, partial(bayesect, max_runs=BAYESECT_RUNS[has_culprit])),
                ("binary search", None, binary_search),
                ("bisector", 100, partial(bisector, build_cost=100)),
                ("bisector", 1, partial(bisector, build_cost=1)),
                (MISLED, 100, partial(bisector, build_cost=100)),
                (MISLED, 1, partial(bisector, build_cost=1)),
            ]
            peer: list[Result] = []
            for name, build_cost, search in searches:
                trial = partial(play, search, rates, name == MISLED)
                played = list(pool.map(trial, range(trials), chunksize=10))
                results = [result for _, result in played]
                peer = peer or results
                compared = ""
                if build_cost and has_culprit:
                    compared = ratio(costs(results, build_cost), costs(peer, build_cost))
                print(
                    f"| {rates[0]:.0%}, {rates[1]:.0%} | {build_cost or 'any'} | {name} "
                    f"| {'' if has_culprit else 'blames '}{share([hit for hit, _ in played])} "
                    f"| {mean(r.builds for r in results):.1f} "
                    f"| {mean(r.runs for r in results):.0f} | {compared} |",
                    flush=True,
                )


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
