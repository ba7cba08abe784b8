import sys
from concurrent.futures import ProcessPoolExecutor
from statistics import mean

from benchmarks.drawn.search import Played, play
from benchmarks.drawn.world import TROUBLES, World
from benchmarks.intervals import share


def row(name: str, played: list[Played]) -> str:
    named, wrong = (share([each.score == score for each in played]) for score in ("named", "wrong"))
    builds, runs = mean(each.builds for each in played), mean(each.runs for each in played)
    return f"| {name} | {len(played)} | {named} | {wrong} | {builds:.1f} | {runs:.0f} |"


def main(worlds: int = 2000, first: int = 0) -> None:
    seeds = range(first, first + worlds)
    with ProcessPoolExecutor() as pool:
        played = dict(zip(seeds, pool.map(play, seeds, chunksize=5), strict=True))
    troubles = {seed: World(seed).troubles for seed in seeds}
    print(
        "| Worlds with | Count | Culprit named | Wrong | Builds | Runs |\n|---|---|---|---|---|---|"
    )
    print(row("Anything", list(played.values())))
    print(row("No trouble", [played[seed] for seed in seeds if not troubles[seed]]))
    for trouble in TROUBLES:
        print(row(trouble.capitalize(), [played[s] for s in seeds if trouble in troubles[s]]))
    print("\nWrong:", *(seed for seed in seeds if played[seed].score == "wrong"))


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
