"""Real repositories, and the real program run against them."""

import json
import os
import re
import shlex
import shutil
import socket
import subprocess
import sys
import time
from dataclasses import dataclass
from pathlib import Path

import forked
import psutil
import pytest
import yaml

ROOT = Path(__file__).parent.parent
BUSYBOX = "bisector-test/busybox"
DEBIAN = "bisector-test/debian"
PYTEST = f"{sys.executable} -m pytest"
PATIENCE = 300  # seconds for one command
QUICKLY = "--min-rate=0.9"  # where ruling out is not the subject
CONFIRMING = 2  # builds: one more of each side
# With two in search of a mend, since `number` makes each revert conflict, and three more.
PROVING = CONFIRMING + 2 + 3

# Each commit's `state` file says what its test does.
CHECK = ". ./state"
NOTICING = f"read -r _ < noise; {CHECK}"  # it fails without the files that commits change
PASS, FAIL = "exit 0", "echo wrong result; exit 1"


class Repo:
    def __init__(self, path, *init_options):
        self.path = path
        path.mkdir(parents=True, exist_ok=True)
        self.git("init", "-q", "-b", "main", *init_options)
        self._count = 0

    def git(self, *args, **options):
        command = ["git", "-c", "protocol.file.allow=always", *map(str, args)]
        return subprocess.check_output(command, cwd=self.path, text=True, **options).strip()

    def sh(self, script):
        return subprocess.run(["sh", "-c", script], cwd=self.path, capture_output=True, text=True)

    def write(self, files):
        for name, content in files.items():
            file = self.path / name
            file.parent.mkdir(parents=True, exist_ok=True)
            if content is None:
                file.unlink(missing_ok=True)
            else:
                file.write_text(content)
                file.chmod(0o755 if content.startswith("#!") else 0o644)

    def commit(self, files=None, subject="Change something"):
        """Each commit also adds a file of its own, so that no two have the same tree."""
        self._count += 1
        files = {f"notes/{self._count}": "", **(files or {})}
        self.write(files)
        self.git("add", "-A", "--", *files)
        self.git("commit", "-q", "-m", subject)
        return self.git("rev-parse", "HEAD")

    def line(self, length, files_at):
        """Commits 0 to `length`, each with `files_at(number)`. Returns their hashes."""
        stream = []
        for number in range(length + 1):
            subject = f"Commit {number}"
            stream += [
                "commit refs/heads/main",
                f"committer Test Author <test@example.com> {1700000000 + number} +0000",
                f"data {len(subject)}\n{subject}\ndeleteall",
            ]
            for name, content in {"number": str(number), **files_at(number)}.items():
                mode = "755" if content.startswith("#!") else "644"
                stream.append(f"M {mode} inline {name}\ndata {len(content.encode())}\n{content}")
        self.git("fast-import", "--quiet", input="\n".join(stream) + "\n")
        self.git("reset", "-q", "--hard")
        return self.git("rev-list", "--reverse", "HEAD").split()

    def states(self, *stretches):
        """A line of commits whose `state` files come in (count, content) stretches.

        Every commit changes a line with all their words, so that the search has to halve.
        """
        states = [state for count, state in stretches for _ in range(count)]
        words = " ".join(" ".join(state for _, state in stretches).split())
        return self.line(
            len(states) - 1, lambda n: {"state": states[n], "noise": f"{n} state {words}\n" * 30}
        )

    def merge(self, *branches, files=None):
        self.git("merge", "-q", "--no-ff", "--no-commit", *branches, stderr=subprocess.DEVNULL)
        return self.commit(files, "Merge")

    def branch(self, name, start="HEAD"):
        self.git("checkout", "-q", "-B", name, start)

    def recipe(self, **sections):
        (self.path / "bisector.yaml").write_text(yaml.safe_dump(sections, sort_keys=False))


def span(commits):
    return f"{commits[0]}..{commits[-1]}"


@dataclass
class Done:
    status: int
    out: str
    err: str

    def __post_init__(self):
        assert "\nTraceback (most recent call last)" not in f"\n{self.err}", self.err

    @property
    def report(self):
        assert self.out, self.err
        return json.loads(self.out)

    @property
    def results(self):
        return self.report["results"]

    @property
    def only(self):
        (result,) = self.results
        return result

    @property
    def by_test(self):
        return {result["test"]: result for result in self.results}

    @property
    def culprit(self):
        assert self.only["verdict"] == "found", (self.only, self.err)
        return self.only["culprit"]

    @property
    def builds(self):
        return self.report["cost"]["builds"]

    @property
    def points_before_proof(self):
        progress, is_announced, _ = self.err.partition("Likely culprit")
        assert is_announced, self.err
        return len(set(re.findall(r"(?m)^([0-9a-f]{12}): ", progress)))

    @property
    def warnings(self):
        """The notes, without those on the revert."""
        return [note for note in self.notes.splitlines() if "revert" not in note.lower()]

    @property
    def notes(self):
        return "\n".join([*self.report["notes"], *(n for r in self.results for n in r["notes"])])


class Bisector:
    def __init__(self, cwd):
        self.cwd = cwd
        self._started = []

    def start(self, *args, cwd=None, prefix=(), **options):
        process = subprocess.Popen(
            [*prefix, sys.executable, "-m", "bisector", *map(str, args)],
            cwd=cwd or self.cwd,
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
            text=True,
            **options,
        )
        self._started.append(process)
        return process

    def finish(self, process, input=None):
        out, err = process.communicate(input, timeout=PATIENCE)
        return Done(process.returncode, out, err)

    def text(self, *args, input=None, cwd=None, **options):
        if input is None and not options:
            return Done(*forked.run(list(map(str, args)), cwd or self.cwd, PATIENCE))
        return self.finish(self.start(*args, cwd=cwd, **options), input)

    def __call__(self, command, *args, **options):
        return self.text(command, "--json", *args, **options)

    def as_printed(self, command):
        """Run a command line that a report gives."""
        return self(*shlex.split(command)[1:])

    def kill_all(self):
        for process in self._started:
            process.kill()


def needs(*programs):
    missing = [program for program in programs if not shutil.which(program)]
    return pytest.mark.skipif(bool(missing), reason=f"needs {', '.join(missing)}")


def wait_for(condition, seconds=90, pause=0.02):
    deadline = time.monotonic() + seconds
    while not (result := condition()):
        assert time.monotonic() < deadline, "waited in vain"
        time.sleep(pause)
    return result


def lines(file):
    return file.read_text().splitlines() if file.exists() else []


def is_alive(pid):
    try:
        return psutil.Process(int(pid)).status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False


def free_port():
    with socket.socket() as listener:
        listener.bind(("127.0.0.1", 0))
        return listener.getsockname()[1]


def own_containers(engine):
    home = os.environ["BISECTOR_HOME"]
    containers = engine.api.containers(all=True, filters={"label": "bisector.owner"})
    return [each for each in containers if each["Labels"]["bisector.owner"].startswith(home)]


def fails_at_rate(percent):
    """Shell that fails so often, by a seeded sequence that all points share through $MARKS."""
    return (
        'read -r seed < "$MARKS/seed" || seed=1\n'
        "seed=$(( (seed * 1103515245 + 12345) % 2147483648 ))\n"
        'echo $seed > "$MARKS/seed"\n'
        f"[ $(( seed / 65536 % 100 )) -ge {percent} ] || {{ echo wrong result; exit 1; }}"
    )


def outcomes(done):
    """For each test: pass, untestable, or the kind of failure."""
    return {
        r["test"].rpartition(".py::")[2]: r["excerpt"].split("\n")[0]
        if r["fails"]
        else r["outcome"]
        for r in done.results
    }


def compiled(folder, source, *options):
    program = folder / "tests"
    compiler = ["g++", "-x", "c++", "-", "-o", program, "-pthread", *options]
    subprocess.run(compiler, input=source, text=True, check=True)
    return program


def from_conda(*libraries):
    """Compiler options for Catch2 3 and GoogleTest 1.10, which Debian lacks."""
    prefix = os.environ.get("BISECTOR_TEST_LIBRARIES") or pytest.skip("see docs/contributing.md")
    folders = f"-I{prefix}/include", f"-L{prefix}/lib", f"-Wl,-rpath,{prefix}/lib"
    return [*folders, *(f"-l{name}" for name in libraries)]


def snapshot(folder):
    """Every entry below the folder, with its content or the target of its link."""
    return {
        path: os.readlink(path) if path.is_symlink() else path.is_file() and path.read_bytes()
        for path in folder.rglob("*")
    }
