"""Builds on histories with nested, unequal merges, beside real `git bisect`.

python -m benchmarks.merges [HISTORIES]
"""

import subprocess
import sys
import tempfile
from pathlib import Path
from random import Random
from statistics import mean

from benchmarks.projects import Project

COMMITS = 500
CULPRITS = 4  # for each history


def write_history(folder: Path, commits: int, random: Random) -> None:
    """Each commit adds one file like any other's, so that none looks more guilty."""
    stream: list[str] = []
    files: list[frozenset[int]] = [frozenset()]  # by mark

    def commit(*parents: int) -> int:
        mark, first = len(files), files[parents[0]] if parents else frozenset()
        files.append(first | files[parents[1]] if len(parents) > 1 else first | {mark})
        stream.append(f"commit refs/heads/main\nmark :{mark}")
        stream.append(f"committer B <b@example.com> {mark} +0000\ndata 0")
        stream.extend(f"{word} :{p}" for word, p in zip(("from", "merge"), parents, strict=False))
        stream.extend(f"M 644 inline src/{n}.c\ndata 2\n;\n" for n in files[mark] - first)
        return mark

    def line(start: int, length: int, depth: int) -> int:
        tips = [start]
        while length > 0:
            size = int(length * random.random() ** 2) if depth < 3 and random.random() < 0.2 else 0
            branch = [line(random.choice(tips[-5:]), size, depth + 1)] if size else []
            tips.append(commit(tips[-1], *branch))
            length -= size + 1
        return tips[-1]

    line(commit(), commits, 0)
    script = "git init -q -b main && git fast-import --quiet && git reset -q --hard"
    subprocess.run(script, shell=True, cwd=folder, input="\n".join(stream), text=True, check=True)


def race(repo: Project, random: Random) -> tuple[int, int]:
    """git's steps and our builds, to a random commit that is no merge."""
    culprit = random.choice(repo.git("rev-list", "--no-merges", repo.span).split())
    added = repo.git("diff-tree", "-r", "--name-only", "--no-commit-id", culprit).strip()
    test, number = f"[ ! -e {added.removesuffix('c')}? ]", repo.commits.index(culprit)
    ours = repo.bisector("--run", test, culprits={number})
    return repo.git_bisect(test, number).builds, ours.builds


def main(histories: int = 10) -> None:
    races = []
    for seed in range(histories):
        with tempfile.TemporaryDirectory() as folder:
            write_history(Path(folder), COMMITS, random := Random(seed))
            races += [race(Project(Path(folder)), random) for _ in range(CULPRITS)]
    extra = [ours - theirs for theirs, ours in races]
    theirs, ours = (mean(each) for each in zip(*races, strict=True))
    print("| git's steps | Our builds | Most beyond git's | Within 3 of git's |\n|---|---|---|---|")
    within = f"{sum(each <= 3 for each in extra)} of {len(extra)}"
    print(f"| {theirs:.1f} | {ours:.1f} | {max(extra)} | {within} |")


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
