"""False alarms and delays of `watch` on metrics, over simulated nights.

python -m benchmarks.nights [NIGHTS]
"""

import sys
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from dataclasses import replace
from functools import partial
from random import Random
from statistics import median

from benchmarks.simulation import PASSED, simulate
from bisector.engine.session import RULING_OUT_SECONDS
from bisector.search import constants as tuned
from bisector.search.baseline import first_baseline
from bisector.search.terms import MetricRules, Question

BENCHMARKS, COMMITS_A_NIGHT, CHANGE_AT = 50, 8, 20
# The deviation from run to run, the share of runs that take thrice as long, and that of machines.
NOISES = {"1%": (0.01, 0, 0), "5%, outliers": (0.05, 0.03, 0), "2%, machines 5%": (0.02, 0, 0.05)}
METRIC = MetricRules()


def follow(
    truth: Callable[[float], float], noise: tuple[float, float, float], nights: int, seed: int
) -> tuple[list[int], list[int]]:
    """One benchmark's nights with a second build, and those with an alarm."""
    random, (deviation, outliers, machines) = Random(seed), noise

    def run(when: float, night: int) -> float:
        machine = Random(night).lognormvariate(0, machines)
        outlier = 3 if random.random() < outliers else 1
        return truth(when) * machine * outlier * random.lognormvariate(0, deviation)

    def search(start: int, night: int):
        size = (night - start) * COMMITS_A_NIGHT + 1
        question = Question(size, tuned.NIGHTLY_CONFIDENCE, metric=METRIC, second_build=True)

        def test(at: int):
            return replace(PASSED, value=run(start + at / COMMITS_A_NIGHT, night))

        return simulate(question, test, 20, ruling_out=RULING_OUT_SECONDS).answer

    baseline, anchor = first_baseline([run(0, 0) for _ in range(tuned.RUNS_FOR_A_BASELINE)]), 0
    searched, alarms = [], []
    for night in range(1, nights + 1):
        values: list[float] = []
        while baseline.wants_run(values, METRIC.min_shift):
            values.append(run(night, night))
        if baseline.seems_moved(values, METRIC.min_shift):
            searched.append(night)
            jumped = baseline.jumped(values, METRIC.min_shift)
            if (answer := search(night - 1 if jumped else anchor, night)).change:
                alarms.append(night)
                baseline, anchor = baseline.moved_to(median(values)), night
            else:
                baseline = baseline.remeasured(median(answer.seen[0].values), jumped)
        baseline = baseline.with_night(values)
    return searched, alarms


def flat(when: float) -> float:
    return 1


def step(when: float) -> float:
    return 1.2 if when > CHANGE_AT - 0.5 else 1


def creep(when: float) -> float:
    return 1.01 ** max(0, when - CHANGE_AT)


def delay(pool, truth, noise) -> str:
    followed = pool.map(partial(follow, truth, noise, 2 * CHANGE_AT + 10), range(20))
    delays = [next((n for n in alarms if n >= CHANGE_AT), 99) - CHANGE_AT for _, alarms in followed]
    return f"{median(delays):g}, at most {max(delays)}"


def main(nights: int = 300) -> None:
    print("| Noise | False alarms | Nights with a second build | A 20% step | A creep of 1% |")
    print("|---|---|---|---|---|")
    with ProcessPoolExecutor() as pool:
        for name, noise in NOISES.items():
            quiet = list(pool.map(partial(follow, flat, noise, nights), range(BENCHMARKS)))
            searched, alarms = ({n for each in quiet for n in each[part]} for part in (0, 1))
            delays = f"{delay(pool, step, noise)} | {delay(pool, creep, noise)}"
            print(
                f"| {name} | {len(alarms)} | {len(searched) / nights:.1%} | {delays} |", flush=True
            )


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
