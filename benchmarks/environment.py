"""The time and the space that a point's Python environment takes.

Usage: python -m benchmarks.environment VENV
"""

import json
import os
import subprocess
import sys
import tempfile
from pathlib import Path

from bisector.sources.repository import git

COMMITS = 64
# Fails in the second half of the history, and prints the KiB in files that only its point has.
TEST = f"""
find "$VIRTUAL_ENV" -links 1 -type f -printf '%k\\n' | awk '{{n += $1}} END {{print n}}'
[ $(cat number) -lt {COMMITS // 2 + 5} ]
"""


def plant(project: Path) -> None:
    git(project, "init", "-q")
    (project / "setup.py").touch()
    for number in range(COMMITS + 1):
        (project / "number").write_text(str(number))
        git(project, "add", "-A")
        git(project, "commit", "-qm", "Count", config={"user.name": "A", "user.email": "a@b"})


def search(project: Path, home: Path, venv: Path) -> dict:
    """Its build does nothing, so all of its time goes into the points' environments."""
    env = {"BISECTOR_HOME": str(home), "VIRTUAL_ENV": str(venv)}
    env["PATH"] = f"{venv}/bin:{os.environ['PATH']}"
    command = ["commits", f"HEAD~{COMMITS}..", "--json", "--build=true", f"--run={TEST}"]
    done = subprocess.run(
        [sys.executable, "-m", "bisector", *command],
        cwd=project,
        env=os.environ | env,
        capture_output=True,
    )
    return json.loads(done.stdout)


def main(venv: Path) -> None:
    files = [file for file in venv.rglob("*") if file.is_file()]
    print(f"{len(files)} files, {sum(file.stat().st_size for file in files) >> 20} MiB")
    with tempfile.TemporaryDirectory() as project, tempfile.TemporaryDirectory() as home:
        plant(Path(project))
        first, later = (search(Path(project), Path(home), venv) for _ in range(2))
    seconds, builds = later["cost"]["seconds"], later["cost"]["builds"]
    print(f"The copy, made once: {first['cost']['seconds'] - seconds:.1f} s")
    print(f"Each of {builds} points, with its runs: {seconds / builds:.1f} s")
    print(f"Files of its own: {later['results'][0]['excerpt']} KiB")


if __name__ == "__main__":
    main(Path(sys.argv[1]).resolve())
