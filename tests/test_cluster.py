"""A real Dask scheduler and worker processes on loopback. Each worker has a home of its own."""

import os
import sys
from pathlib import Path

import pytest
import servers
from distributed import Client
from support import CHECK, CONFIRMING, FAIL, PASS, free_port, lines, span, wait_for

DASK = (sys.executable, "-m", "dask")
LOOPBACK = ("--host=127.0.0.1", "--no-dashboard", "--dashboard-address=127.0.0.1:0")


@pytest.fixture
def cluster(tmp_path, stack):
    """Starts one worker for each string of resources. Returns the address, and them by name."""

    def start(*resources):
        port, workers = free_port(), {}
        address = f"tcp://127.0.0.1:{port}"
        stack.enter_context(servers.running(*DASK, "scheduler", f"--port={port}", *LOOPBACK))
        for name, offered in zip("abc", resources, strict=False):
            env = os.environ | {"BISECTOR_HOME": str(tmp_path / name), "WORKER": name}
            options = ["--no-nanny", "--nthreads=1", f"--resources={offered}", *LOOPBACK]
            worker = servers.running(*DASK, "worker", address, *options, env=env, cwd=tmp_path)
            workers[name] = stack.enter_context(worker)
        with Client(address, timeout=90) as client:
            client.wait_for_workers(len(resources), timeout=90)
        return address, workers

    return start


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
    repo.recipe(slots=[{}], overlay=["check.sh"], build={"run": build}, test={"run": "sh check.sh"})
    process = bisector.start("commits", span(commits), "--cluster", address, "--json")
    (victim,) = wait_for(lambda: lines(marks / "victim"))
    workers[victim].kill()

    done = bisector.finish(process)
    assert done.culprit == commits[11]
    assert "lost the worker" in done.err
    assert "untestable" not in done.err
    builds = lines(marks / "builds")
    assert {build[0] for build in builds} == {"a", "b"}
    others = [build for build in builds if build.split()[1] not in ("10", "11")]
    assert len(builds) - len(set(builds)) <= CONFIRMING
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
