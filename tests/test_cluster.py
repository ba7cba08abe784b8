"""A real Dask scheduler and worker processes on loopback. Each worker has a home of its own."""

import io
import os
import re
import shlex
import subprocess
import sys
import tarfile
from pathlib import Path

import psutil
import pytest
import servers
from distributed import Client
from support import (
    CHECK,
    FAIL,
    PASS,
    PROVING,
    ROOT,
    Done,
    Repo,
    free_port,
    lines,
    span,
    wait_for,
)

from bisector.errors import Fault
from bisector.executors import archives

LOOPBACK = ("--host=127.0.0.1", "--no-dashboard", "--dashboard-address=127.0.0.1:0")
OF_THE_NANNY = re.compile(r"\w+_NUM_THREADS|PYTHONHASHSEED|MALLOC_\w+|__DASK\w+")
DEBIANS_PYTHON = "/usr/bin/python3.11"


def as_documented(command, address):
    line = re.search(rf"(?m)^dask {command} .*", (ROOT / "docs/cluster.md").read_text())[0]
    words = shlex.split(line.replace("tcp://127.0.0.1:8786", address), comments=True)
    return ["-m", *words, *LOOPBACK]


@pytest.fixture
def cluster(tmp_path, stack):
    """Starts one worker for each string of resources. Returns the address, and them by name."""

    def start(*resources, python=sys.executable, options=(), **variables):
        port, workers = free_port(), {}
        address = f"tcp://127.0.0.1:{port}"
        scheduler = as_documented("scheduler", address)
        stack.enter_context(servers.running(sys.executable, *scheduler, f"--port={port}"))
        inherited = {n: value for n, value in os.environ.items() if not OF_THE_NANNY.fullmatch(n)}
        for name, offered in zip("abc", resources, strict=False):
            env = inherited | variables | {"BISECTOR_HOME": str(tmp_path / name), "WORKER": name}
            command = [*as_documented("worker", address), f"--resources={offered}", *options]
            workers[name] = stack.enter_context(
                servers.running(python, *command, env=env, cwd=tmp_path)
            )
        with Client(address, timeout=90) as client:
            client.wait_for_workers(len(resources), timeout=90)
        return address, workers

    return start


def test_a_worker_moves_its_build_on(repo, bisector, cluster, marks):
    address, _ = cluster("device=1")
    commits = repo.states((11, PASS), (6, FAIL))
    build = """
        [ -e made ] && kind=moved || kind=clean
        echo $kind >> "$MARKS/builds"; cat state number > made
    """
    repo.recipe(slots=[{}], build={"run": build}, test={"run": CHECK})
    assert bisector("commits", span(commits), "--cluster", address).culprit == commits[11]
    builds = lines(marks / "builds")
    assert builds[:4] == ["clean", "moved", "moved", "moved"]


def test_a_large_reference_reaches_every_worker(repo, bisector, cluster):
    address, _ = cluster("device=1", "device=1")
    commits = repo.states((3, "echo 1"), (3, "echo 2"))
    options = f"--run=seq -f %01000g 5000; {CHECK}", "--compare=stdout", "--min-rate=1"
    done = bisector("commits", span(commits), *options, "--cluster", address)
    assert done.culprit == commits[3]
    assert "line 5001: '1' became '2'" in done.only["excerpt"]


def test_a_worker_is_killed_in_mid_build(repo, bisector, cluster, marks, tmp_path):
    address, workers = cluster("device=1", "device=1", "cpu=1")
    commits = repo.states((11, PASS), (6, FAIL))
    repo.write({"check.sh": CHECK, "note.sh": 'echo "$WORKER $(cat number)" >> "$MARKS/builds"'})
    # It also shows that a checkout leans on nothing of the client's.
    build = f"""
        . "$BISECTOR_RECIPE_DIR/note.sh"
        git fsck && ! grep -r {repo.path} .git/objects/info || exit 1
        if [ $(wc -l < "$MARKS/builds") -ge 3 ] && mkdir "$MARKS/once"; then
            echo $WORKER > "$MARKS/victim"; while kill -0 $PPID; do sleep 0.1; done
        fi
    """
    clean = {"run": build, "incremental": False}  # so that each build stays where it was made
    repo.recipe(slots=[{}], overlay=["check.sh"], build=clean, test={"run": "sh check.sh"})
    process = bisector.start("commits", span(commits), "--cluster", address, "--json")
    (victim,) = wait_for(lambda: lines(marks / "victim"))
    nanny = psutil.Process(workers[victim].pid)
    for each in (nanny, *nanny.children()):  # as when its machine goes down
        each.kill()

    done = bisector.finish(process)
    assert done.culprit == commits[11]
    assert "lost the worker" in done.err
    assert "untestable" not in done.err
    builds = lines(marks / "builds")
    assert {build[0] for build in builds} == {"a", "b"}
    # The two sides, the newer end, and the two commits at which a mend is sought.
    built_again_for_the_proof = "10", "11", "16", "12", "15"
    others = [build for build in builds if build.split()[1] not in built_again_for_the_proof]
    assert len(builds) - len(set(builds)) <= PROVING
    assert len(others) == len(set(others)), "repeats go to the worker that holds the build"
    assert "wrong result" in Path(done.only["logs"], "test-1.log").read_text()
    survivor = tmp_path / ({"a", "b"} - {victim}).pop()
    assert not list((survivor / "work").iterdir())


def test_a_pool_of_hosts_bisects_their_drivers(repo, bisector, cluster):
    address, _ = cluster("driver-1=1", "driver-2=1", "driver-3=1")
    repo.commit()
    repo.recipe(driver={"versions": list("1234")}, test={"run": "[ $WORKER != c ]"})
    done = bisector("drivers", "1", "4", "--cluster", address)
    assert done.culprit == "3"
    assert "no worker has the resource driver-4" in done.notes


def test_steps_have_the_users_variables_and_none_of_the_nannys(
    repo, bisector, cluster, marks, monkeypatch
):
    """Nor after the nanny has replaced a worker that died."""
    monkeypatch.setenv("BISECTOR_RETRY_PAUSE", "2")
    own = {"MKL_NUM_THREADS": "1", "PYTHONHASHSEED": "7"}
    configured = {"DASK_DISTRIBUTED__NANNY__ENVIRON": "{'OPENBLAS_NUM_THREADS': 4}"}
    address, _ = cluster("device=1", **own, **configured)
    commits = repo.states((1, PASS), (1, f'[ "$OMP_NUM_THREADS" = 1 ] || {{ {FAIL}; }}'))
    build = 'env >> "$MARKS/env"; if mkdir "$MARKS/once"; then kill -9 $PPID; fi'
    repo.recipe(build={"run": build}, test={"run": CHECK})
    assert bisector("commits", span(commits), "--cluster", address).culprit == commits[1]
    seen = {line for line in lines(marks / "env") if OF_THE_NANNY.match(line)}
    assert seen == {"MKL_NUM_THREADS=1", "PYTHONHASHSEED=7", "OPENBLAS_NUM_THREADS=4"}


def test_a_worker_with_no_nanny_keeps_its_variables(repo, bisector, cluster):
    address, _ = cluster("device=1", options=["--no-nanny"], OMP_NUM_THREADS="1")
    commits = repo.states((1, PASS), (1, '[ "$OMP_NUM_THREADS" != 1 ]'))
    done = bisector("commits", span(commits), "--run", CHECK, "--cluster", address)
    assert done.culprit == commits[1]


@pytest.mark.skipif(
    sys.version_info[:2] != (3, 11) or not os.path.exists(DEBIANS_PYTHON),
    reason="needs Debian 12's Python, and packages that were installed for 3.11",
)
def test_the_oldest_python(repo, cluster, monkeypatch):
    """Debian 12 has 3.11.2, whose tarfile has no filters."""
    packages = [str(ROOT), *(path for path in sys.path if path.endswith("site-packages"))]
    monkeypatch.setenv("PYTHONPATH", os.pathsep.join(packages))
    address, _ = cluster("device=1", python=DEBIANS_PYTHON)
    (repo.path / "shell").symlink_to("/bin/sh")
    repo.git("add", "shell")
    commits = [repo.commit({"state": state}) for state in (PASS, FAIL)]
    run = '[ -z "$PYTHONHASHSEED" ] && ./shell state'
    search = ["commits", span(commits), "--run", run, "--cluster", address, "--json"]
    done = subprocess.run(
        [DEBIANS_PYTHON, "-m", "bisector", *search], cwd=repo.path, capture_output=True, text=True
    )
    assert Done(done.returncode, done.stdout, done.stderr).culprit == commits[1]


@pytest.mark.parametrize(
    "members",
    [
        [("../outside", tarfile.REGTYPE, "")],
        [("up", tarfile.SYMTYPE, ".."), ("up/outside", tarfile.REGTYPE, "")],
        [("link", tarfile.LNKTYPE, "../outside")],
        [("pipe", tarfile.FIFOTYPE, "")],
    ],
)
def test_an_archive_holds_only_files_of_its_own_folder(tmp_path, members):
    buffer = io.BytesIO()
    with tarfile.open(fileobj=buffer, mode="w") as archive:
        for name, kind, target in members:
            member = tarfile.TarInfo(name)
            member.type, member.linkname = kind, target
            archive.addfile(member)
    (tmp_path / "outside").write_text("untouched")
    with pytest.raises(Fault, match=members[-1][0]):
        archives.unpack(buffer.getvalue(), tmp_path / "folder")
    assert (tmp_path / "outside").read_text() == "untouched"


def test_env_order_and_a_drivers_source(repo, bisector, cluster, tmp_path):
    address, _ = cluster("device=1", "device=1")
    source = Repo(tmp_path / "compiler")
    commits = source.line(4, lambda n: {})
    repo.commit({"good.txt": "A=0\nB=0\nC=0", "bad.txt": "A=1\nB=1\nC=1"})
    on_cluster = "--cluster", address
    assert bisector("env", "good.txt", "bad.txt", "--run=exit $B", *on_cluster).culprit == "B=1"
    spoils = '--run=touch "ran-$1"; [ "$1" != v ] || [ ! -e ran-b ]'
    assert bisector("order", "v", "a", "b", "c", spoils, *on_cluster).culprit == "b"
    driver = {
        "versions": {str(n): {"REV": commits[n]} for n in (0, 4)},
        "install": 'echo $BISECTOR_DRIVER > "$BISECTOR_DRIVER_DIR/number"',
        "source": {
            "repo": "../compiler",
            "tag": "${REV}",
            "install": 'cp number "$BISECTOR_DRIVER_DIR"',
        },
    }
    repo.recipe(driver=driver, test={"run": '[ $(cat "$BISECTOR_DRIVER_DIR/number") -lt 3 ]'})
    assert bisector("drivers", "0", "4", *on_cluster).culprit == commits[3]
