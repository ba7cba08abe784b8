"""Generated repositories, and timed runs of bisector and of `git bisect run` in them."""

import json
import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import NamedTuple

import psutil


class Cost(NamedTuple):
    seconds: float
    builds: int = 0
    own_seconds: float = 0  # CPU time, without that of the steps
    megabytes: float = 0


class Project:
    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self.commits = self.git("rev-list", "--reverse", "HEAD").split()
        self.span = f"{self.commits[0]}..{self.commits[-1]}"

    def git(self, *args: str) -> str:
        return subprocess.check_output(
            ["git", *args], cwd=self.folder, text=True, stderr=subprocess.DEVNULL
        )

    def recipe(self, **sections: object) -> None:
        (self.folder / "bisector.yaml").write_text(json.dumps(sections))

    def git_bisect(self, script: str, culprit: int) -> Cost:
        started = time.monotonic()
        self.git("bisect", "start", self.commits[-1], self.commits[0])
        log = self.git("bisect", "run", "sh", "-c", f"echo one-more-step; {script}")
        blamed = self.git("rev-parse", "bisect/bad").strip()
        self.git("bisect", "reset")
        seconds = time.monotonic() - started
        self._expect({blamed}, {culprit})
        return Cost(seconds, log.splitlines().count("one-more-step"))

    def bisector(
        self, *args: str, culprits: set[int], when_likely: Callable[[], object] = lambda: None
    ) -> Cost:
        command = "commits", self.span, "--json", *args
        cost, output = run_bisector(*command, cwd=self.folder, when_likely=when_likely)
        report = json.loads(output)
        self._expect({result["culprit"] for result in report.get("results", [])}, culprits)
        return cost._replace(builds=report["cost"]["builds"]) if culprits else cost

    def _expect(self, blamed: set[str], culprits: set[int]) -> None:
        if blamed != {self.commits[number] for number in culprits}:
            raise SystemExit(f"a wrong culprit: {blamed}")


def run_bisector(
    *args: str, cwd: Path | None = None, when_likely: Callable[[], object] = lambda: None
) -> tuple[Cost, str]:
    """With a new home, so that nothing is cached. It calls back at each likely culprit."""
    with tempfile.TemporaryDirectory() as home, tempfile.TemporaryFile("w+") as output:
        started = time.monotonic()
        process = psutil.Popen(
            [Path(sys.executable).with_name("bisector"), *args],
            cwd=cwd,
            env=os.environ | {"BISECTOR_HOME": home},
            stdout=output,
            stderr=subprocess.PIPE,
        )
        for line in process.stderr:
            if line.startswith(b"Likely culprit"):
                when_likely()
        os.waitid(os.P_PID, process.pid, os.WEXITED | os.WNOWAIT)
        seconds, own = time.monotonic() - started, process.cpu_times()
        usage = os.wait4(process.pid, 0)[2]
        output.seek(0)
        return Cost(seconds, 0, own.user + own.system, usage.ru_maxrss / 1024), output.read()


@contextmanager
def project(length: int, changes: Callable[[int], Mapping[str, str]]) -> Iterator[Project]:
    """Commits 0 to `length`. Each writes the files that `changes` gives for its number."""
    stream = []
    for number in range(length + 1):
        stream.append(f"commit refs/heads/main\ncommitter B <b@example.com> {number} +0000\ndata 0")
        for name, content in changes(number).items():
            stream.append(f"M 644 inline {name}\ndata {len(content)}\n{content}")
    with tempfile.TemporaryDirectory() as folder:
        script = "git init -q -b main && git fast-import --quiet && git reset -q --hard"
        subprocess.run(
            script, shell=True, cwd=folder, input="\n".join(stream), text=True, check=True
        )
        yield Project(Path(folder))
