"""The files that are compiled, beside `git bisect run` in one folder.

python -m benchmarks.incremental [CULPRITS]

Each commit edits one of the project's C files, and gives no clue. The compiler is a stand-in that
takes a moment, and counts its calls.
"""

import sys
import tempfile
from pathlib import Path
from random import Random
from statistics import mean

from benchmarks.projects import project

COMMITS, FILES = 256, 120
MAKEFILE = """\
program: $(patsubst %.c,%.o,$(wildcard src/*.c))
\tcat $^ > $@
%.o: %.c
\tsleep 0.03; echo >> {count}; cp $< $@
"""
BUILD, TEST = "make -s", "! grep -q 7777 program"


def trial(seed: int, count: Path) -> tuple[int, int, int]:
    """The files that git compiles, and that we do up to the likely culprit and up to the end."""
    random = Random(seed)
    culprit = random.randint(1, COMMITS)
    lines = {f"src/{file}.c": [f"{file}\n"] for file in range(FILES)}

    def changes(number: int) -> dict[str, str]:
        if number == 0:
            sources = {name: "".join(text) for name, text in lines.items()}
            return sources | {"Makefile": MAKEFILE.format(count=count)}
        name = random.choice(list(lines))
        place = random.randrange(len(lines[name]) + 1)
        lines[name].insert(place, "7777\n" if number == culprit else f"{1000 + number}\n")
        return {name: "".join(lines[name])}

    def compiled() -> int:
        return len(count.read_text())

    with project(COMMITS, changes) as repo:
        count.write_text("")
        repo.git_bisect(f"{BUILD}; {TEST}", culprit)
        theirs, likely = compiled(), []
        repo.git("clean", "-qxf")
        count.write_text("")
        steps = f"--build={BUILD}", f"--run={TEST}"
        repo.bisector(*steps, culprits={culprit}, when_likely=lambda: likely.append(compiled()))
        return theirs, likely[0], compiled()


def main(culprits: int = 10) -> None:
    with tempfile.TemporaryDirectory() as folder:
        trials = [trial(seed, Path(folder, "count")) for seed in range(culprits)]
    theirs, likely, end = map(mean, zip(*trials, strict=True))
    print("| Files compiled | Mean | Beside git |\n|---|---|---|")
    print(f"| `git bisect run` | {theirs:.0f} | |")
    print(f"| To the likely culprit | {likely:.0f} | {likely / theirs:.2f} x |")
    print(f"| To the end of the proof | {end:.0f} | {end / theirs:.2f} x |")


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
