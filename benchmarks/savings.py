"""Real builds beside artifacts, and runner processes for many failing tests.

python -m benchmarks.savings
"""

import sys
from tempfile import NamedTemporaryFile

from benchmarks.projects import project

SUITE = """
import pytest

@pytest.mark.parametrize("n", range(200))
def test_it(n):
    assert int(open("number").read()) < 13
"""


def with_artifacts() -> str:
    with project(256, lambda number: {"number": f"{number}\n"}) as repo:
        prebuilt = {"list": f"printf '%s\\n' {' '.join(repo.commits[::8])}", "fetch": "true"}
        builds = []
        for culprit in range(97, 105):
            test = {"run": f'[ "$(cat number)" -lt {culprit} ]'}
            repo.recipe(build={"run": "true", "prebuilt": prebuilt}, test=test)
            builds.append(repo.bisector(culprits={culprit}).builds)
    return f"{min(builds)} to {max(builds)} builds"


def many_failures() -> str:
    with (
        project(32, lambda number: {"number": f"{number}\n", "test_a.py": SUITE}) as repo,
        NamedTemporaryFile() as tally,
    ):
        command = f"echo >> {tally.name}; {sys.executable} -m pytest"
        repo.bisector("--runner=pytest", "--run", command, culprits={13})
        return f"{len(tally.read())} processes"


def main() -> None:
    print("| Work | Measured |\n|---|---|")
    print(
        f"| 256 commits, an artifact for every eighth, confirming included | {with_artifacts()} |"
    )
    print(f"| 200 failing pytest IDs with one culprit among 32 commits | {many_failures()} |")


if __name__ == "__main__":
    main()
