"""Rounds of builds to a steady culprit, by the number of workers.

python -m benchmarks.workers
"""

from math import log
from random import Random
from statistics import mean

from benchmarks.simulation import flaky_test, simulate
from bisector.search.terms import Question

COMMITS = 4096
TRIALS = 100


def main() -> None:
    culprits = Random(0).sample(range(1, COMMITS + 1), TRIALS)
    print("| Workers | Bound | Rounds, mean | Rounds, most | Builds |\n|---|---|---|---|---|")
    for workers in (1, 2, 3, 4, 8, 16, 32, 64):
        trials = [
            simulate(Question(COMMITS + 1), flaky_test(culprit, 0, 1, Random(0)), 1, workers)
            for culprit in culprits
        ]
        if [trial.culprit for trial in trials] != culprits:
            raise SystemExit(f"a wrong culprit with {workers} workers")
        rounds = [trial.rounds for trial in trials]
        print(
            f"| {workers} | {log(COMMITS, workers + 1):.1f} | {mean(rounds):.1f} | {max(rounds)} "
            f"| {mean(trial.builds for trial in trials):.0f} |"
        )


if __name__ == "__main__":
    main()
