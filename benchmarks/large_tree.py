"""A search of a history with many files, beside one `git clone` of it.

python -m benchmarks.large_tree [FILES]
"""

import resource
import sys
import tempfile
import time
from collections.abc import Callable
from functools import partial
from statistics import median

from benchmarks.projects import Project, project

COMMITS = 256
CULPRITS = (37, 128, 230)
FILES_PER_FOLDER = 30
FILES_PER_COMMIT = 5


def changes(files: int, number: int) -> dict[str, str]:
    """The first commit writes every file, and each later one a few, all over the tree."""
    edited = ((number * FILES_PER_COMMIT + n) * 7919 % files for n in range(FILES_PER_COMMIT))
    written = {"number": f"{number}\n"}
    for n in edited if number else range(files):
        folder = n // FILES_PER_FOLDER
        written[f"src/{folder % 30}/{folder}/{n}.c"] = f"int f{n}() {{ return {number}; }}\n" * 40
    return written


def timed(work: Callable[[], object]) -> tuple[float, float]:
    """Seconds on the clock, and of CPU time in all the processes that it starts."""

    def now() -> tuple[float, float]:
        usage = resource.getrusage(resource.RUSAGE_CHILDREN)
        return time.monotonic(), usage.ru_utime + usage.ru_stime

    before = now()
    work()
    after = now()
    return after[0] - before[0], after[1] - before[1]


def clone(repo: Project) -> tuple[float, float]:
    with tempfile.TemporaryDirectory() as folder:
        return timed(partial(repo.git, "clone", "-q", ".", folder))


def search(repo: Project, culprit: int, *options: str) -> tuple[float, float]:
    test = f'--run=read -r n < number; [ "$n" -lt {culprit} ]'
    return timed(partial(repo.bisector, test, *options, culprits={culprit}))


def main(files: int = 30_000) -> None:
    with project(COMMITS, partial(changes, files)) as repo:
        # In turns, since a file system's speed depends on what it has just done.
        rounds = [
            (clone(repo), search(repo, culprit), search(repo, culprit, "--build=cat number"))
            for culprit in CULPRITS
        ]
    clones, *searches = zip(*rounds, strict=True)
    print(f"| {files} files | bisector | `git clone` | Ratio |\n|---|---|---|---|")
    for work, times in zip(("No build", "Incremental builds"), searches, strict=True):
        for column, name in enumerate(("wall time", "CPU time")):
            theirs, ours = (median(each[column] for each in side) for side in (clones, times))
            print(f"| {work}, {name} | {ours:.1f} s | {theirs:.1f} s | {ours / theirs:.1f} |")


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
