"""The time and the space that a point's Python environment takes.

Usage: python -m benchmarks.environment VENV
"""

import json
import os
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path
from statistics import median

# Prints the kibibytes in the files that are the point's alone.
OWN_SPACE = 'find "$VIRTUAL_ENV" -links 1 -type f -printf "%k\\n" | awk "{n += \\$1} END {print n}"'


def probe(folder: Path, venv: Path, build: str) -> tuple[float, int]:
    """The seconds that it took to prepare one point, and the kibibytes that only it holds."""
    env = {"BISECTOR_HOME": f"{folder}/home", "VIRTUAL_ENV": str(venv)}
    env["PATH"] = f"{venv}/bin:{os.environ['PATH']}"
    command = [sys.executable, "-m", "bisector", "run", "--json", "--build", build]
    done = subprocess.run(
        [*command, "--run", f"{OWN_SPACE}; false"],
        cwd=folder / "project",
        env=os.environ | env,
        capture_output=True,
    )
    report = json.loads(done.stdout)
    return report["cost"]["seconds"], int(report["results"][0]["excerpt"].split()[-1])


def main(venv: Path) -> None:
    files = [file for file in venv.rglob("*") if file.is_file()]
    print(f"{len(files)} files, {sum(file.stat().st_size for file in files) >> 20} MiB")
    folder = Path(tempfile.mkdtemp())
    (folder / "project").mkdir()
    (folder / "project/setup.py").touch()
    first, _ = probe(folder, venv, "true")
    later = [probe(folder, venv, "true") for _ in range(5)]
    print(f"The first point: {first:.1f} s")
    print(f"The only point of a later search: {median(each[0] for each in later):.1f} s")
    print(f"Files of its own: {later[0][1]} KiB")
    shutil.rmtree(folder)


if __name__ == "__main__":
    main(Path(sys.argv[1]).resolve())
