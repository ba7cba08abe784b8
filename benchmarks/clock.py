"""bisector on the clock, beside real `git bisect run`.

python -m benchmarks.clock [IMAGE]

IMAGE is any local image with a shell. Without it, the row about Docker is left out.
"""

import sys
import time
from collections.abc import Iterator
from contextlib import AbstractContextManager
from random import Random
from statistics import median

from benchmarks.projects import Project, project, run_bisector

Row = tuple[str, str]

COMMITS = 255
CULPRITS = (37, 128, 230)
C_FILES = 200
MAKEFILE = """\
program: $(patsubst %.c,%.o,$(wildcard src/*.c))
\t$(CC) -o $@ $^
%.o: %.c
\t$(CC) -O2 -c -o $@ $<
"""
REPORTS_EACH_ID = """
    read -r n < number; [ "$n" -lt 37 ] || verdict='<failure/>'
    { echo '<testsuite>'; printf "<testcase name='%s'>$verdict</testcase>" "$@"
      echo '</testsuite>'; } > "$BISECTOR_JUNIT"
"""


def numbered(length: int = COMMITS) -> AbstractContextManager[Project]:
    return project(length, lambda number: {"number": f"{number}\n"})


def before(culprit: object) -> str:
    return f'read -r n < number; [ "$n" -lt {culprit} ]'


def sleeping_builds() -> Iterator[Row]:
    with numbered() as repo:
        theirs = sum(repo.git_bisect(f"sleep 1; {before(c)}", c).seconds for c in CULPRITS)
        for name, flag in (("`--trust-ends`", "--trust-ends"), ("ends checked, `-j 3`", "-j3")):
            ours = sum(
                repo.bisector("--build=sleep 1", f"--run={before(c)}", flag, culprits={c}).seconds
                for c in CULPRITS
            )
            yield f"A 1 s build, {name}", compared(ours / 3, theirs / 3, "s")


def many_tests() -> Iterator[Row]:
    culprits = [CULPRITS[number % 3] for number in range(8)]
    with numbered() as repo:
        theirs = sum(repo.git_bisect(before(c), c).builds for c in culprits)
        tests = [f"{culprit}-{number}" for number, culprit in enumerate(culprits)]
        ours = repo.bisector("--run", before("${1%-*}"), *tests, culprits={*culprits}).builds
    yield "8 tests with 3 culprits", compared(ours, theirs, "builds")


def c_project() -> Iterator[Row]:
    """Every other commit edits one of the C files; the rest edit the documentation."""
    random, culprit = Random(0), 128

    def source(file: int, edit: int) -> str:
        body = "for (int i = 0; i < n; i++) x = x * {} + (x >> (i & 7)); return x;"
        return "\n".join(
            f"int f{file}_{k}(int x, int n) {{ {body.format(edit + k)} }}" for k in range(3)
        )

    def changes(number: int) -> dict[str, str]:
        if number == 0:
            sources = {f"src/{file}.c": source(file, 0) for file in range(C_FILES)}
            return sources | {"Makefile": MAKEFILE, "src/main.c": "int main() { return 0; }"}
        if number == culprit:
            return {"src/main.c": "int main() { return 1; }"}
        file = random.randrange(C_FILES)
        return {"README": str(number)} if number % 2 else {f"src/{file}.c": source(file, number)}

    with project(COMMITS, changes) as repo:
        theirs = repo.git_bisect("make -s; ./program", culprit).seconds
        repo.git("clean", "-qxf")
        times = [time.monotonic()]
        steps = "--build=make -s", "--run=./program"
        ours = repo.bisector(
            *steps, culprits={culprit}, when_likely=lambda: times.append(time.monotonic())
        )
    yield "A C project, to the likely culprit", compared(times[1] - times[0], theirs, "s")
    yield "A C project, to the end of the proof", compared(ours.seconds, theirs, "s")


def overhead(image: str | None) -> Iterator[Row]:
    """A search whose steps do nothing, less a dry run, over the number of its builds."""
    places = {"on the host": {}}
    if image:
        places["in Docker"] = {"container": {"image": image, "network": "none"}}
    with numbered() as repo:
        for name, place in places.items():
            repo.recipe(build={"run": ":"}, test={"run": before(128)}, **place)
            searches = [repo.bisector(culprits={128}) for _ in range(5)]
            start = median(repo.bisector("--dry-run", culprits=set()).seconds for _ in range(5))
            per_build = median((search.seconds - start) / search.builds for search in searches)
            yield f"Overhead per build, {name}", f"{per_build * 1000:.0f} ms"


def start_up() -> Iterator[Row]:
    yield (
        "`bisector --help`",
        f"{median(run_bisector('--help')[0].seconds for _ in range(9)):.2f} s",
    )


def long_history() -> Iterator[Row]:
    costs = []
    for length in (100_000, 10_000):
        with numbered(length) as repo:
            costs.append(repo.bisector("--run", before(length // 3), culprits={length // 3}))
    ratio = compared(costs[0].seconds, costs[1].seconds, "s")
    yield "100,000 commits beside 10,000", f"{ratio}, {costs[0].megabytes:.0f} MB"


def many_ids() -> Iterator[Row]:
    with numbered() as repo:
        repo.recipe(test={"runner": "junit", "run": REPORTS_EACH_ID})
        many, few = (repo.bisector(*map(str, range(n)), culprits={37}) for n in (1000, 100))
    yield "1,000 test IDs beside 100", compared(many.own_seconds, few.own_seconds, "s of CPU")


def compared(ours: float, theirs: float, unit: str) -> str:
    return f"{ours / theirs:.2f} x ({ours:.3g} against {theirs:.3g} {unit})"


def main(image: str | None = None) -> None:
    print("| Work | Measured |\n|---|---|")
    parts = sleeping_builds(), many_tests(), c_project(), overhead(image), start_up()
    for part in (*parts, long_history(), many_ids()):
        for work, measured in part:
            print(f"| {work} | {measured} |", flush=True)


if __name__ == "__main__":
    main(*sys.argv[1:])
