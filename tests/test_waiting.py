"""Every long wait says what it is for, and comes to its turn."""

import os
import pty
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from threading import Event

import pytest
from support import CHECK, FAIL, PASS, span, wait_for

from bisector.errors import Cancelled
from bisector.progress import waits
from bisector.storage import locks

HELD = 'touch "$MARKS/held"; until [ -e "$MARKS/go" ]; do sleep 0.05; done'
METRIC = ("--metric", "duration")


@pytest.fixture(autouse=True)
def nothing_stays_held(marks):
    yield
    (marks / "go").touch()


def read_until(stream, words):
    for line in stream:
        if words in line:
            return
    pytest.fail(f"it never said {words!r}")


@pytest.mark.parametrize(
    ("busy", "waiting", "words"),
    [
        ((), METRIC, "Waiting for your other builds and tests on this machine to pause"),
        (METRIC, (), "Waiting for a --metric search"),
    ],
)
def test_a_measurement_and_another_search_take_turns(repo, bisector, marks, busy, waiting, words):
    repo.commit()
    # With two of these overlapping, the machine is never idle.
    endless = ("run", "--repeat=100000", "--run", f"{HELD}; sleep 0.3; echo took 1", *busy)
    others = [bisector.start(*endless) for _ in range(2)]
    wait_for((marks / "held").exists)
    process = bisector.start("run", "--run", "echo took 1", "--max-time=1m", *waiting)
    read_until(process.stderr, words)
    (marks / "go").touch()
    assert bisector.finish(process).status == 0
    for other in others:
        other.terminate()
        assert bisector.finish(other).status == 130


@pytest.mark.parametrize(("holder", "waiter"), [(True, False), (False, True), (False, False)])
def test_a_lock_cannot_be_taken_back_past_a_waiter(tmp_path, holder, waiter):
    path, impatient = tmp_path / "lock", Event()
    impatient.set()
    held = locks.lock(path, shared=holder)
    with ThreadPoolExecutor() as pool:
        turn = pool.submit(locks.lock, path, shared=waiter)
        wait_for(lambda: locks.is_locked(tmp_path / "lock.turn"))
        assert [words for words, _ in waits()] == [f"Waiting for the lock {path}"]
        held.close()
        with pytest.raises(Cancelled):
            locks.lock(path, impatient, shared=holder).close()
        turn.result().close()
    locks.lock(path, impatient).close()
    assert not waits()


@pytest.mark.parametrize(
    ("recipe", "words"),
    [
        ({"driver": {"list": f"{HELD}; echo 1"}}, "Waiting for driver.list to print the versions"),
        ({"repo": "me@slow:project"}, "Waiting for a fetch of me@slow:project"),
        ({"test": {"run": HELD}}, ": testing ("),
        ({"hooks": {"restore": HELD}}, "Waiting for the clean-up"),
    ],
)
def test_a_long_wait_is_told_in_a_plain_log(repo, bisector, marks, monkeypatch, recipe, words):
    repo.commit()
    repo.recipe(**{"test": {"run": "true"}} | recipe)
    monkeypatch.setenv("GIT_SSH_VARIANT", "simple")
    monkeypatch.setenv("GIT_SSH_COMMAND", f"{HELD}; exec git upload-pack {repo.path} #")
    process = bisector.start("run")
    read_until(process.stderr, words)
    (marks / "go").touch()
    assert bisector.finish(process).status == 0


def test_on_a_terminal_waits_are_told_and_the_report_is_whole(repo, marks, monkeypatch):
    commits = repo.states((2, PASS), (1, FAIL))
    repo.recipe(test={"run": CHECK}, hooks={"restore": HELD})
    monkeypatch.setenv("TERM", "xterm")
    ours, theirs = pty.openpty()
    command = [sys.executable, "-m", "bisector", "commits", span(commits)]
    with subprocess.Popen(command, cwd=repo.path, stdout=theirs, stderr=theirs) as process:
        os.close(theirs)
        shown = b""
        while b"Waiting for the clean-up" not in shown:
            shown += os.read(ours, 4096)
        (marks / "go").touch()
    os.close(ours)
    after_the_live_line = shown.rpartition(b"\x1b")[2].decode()
    assert (process.returncode, f"at commit {commits[2][:12]}" in after_the_live_line) == (0, True)
