"""Trouble with the machine never becomes evidence about a point."""

import subprocess
import sys
from pathlib import Path

import pytest
from support import CHECK, FAIL, PASS, lines, needs, span

# A stand-in device: once a kernel has hung, all that uses it fails until it is reset.
WEDGES = 'touch "$MARKS/wedged"; mkdir -p watcher; echo stuck > watcher/core.log; sleep 600'
ON_DEVICE = f'[ ! -e "$MARKS/wedged" ] || exit 1; {CHECK}'
HEALTH = '[ ! -e "$MARKS/wedged" ]'


@pytest.mark.parametrize("jobs", ["1", "4"])
def test_a_hang_wedges_the_device_until_reset(repo, bisector, marks, jobs):
    commits = repo.states((6, PASS), (3, WEDGES))
    repo.recipe(
        test={"run": ON_DEVICE, "timeout": "1s", "collect": ["watcher/*.log"]},
        hooks={"reset": 'rm -f "$MARKS/wedged"', "health": HEALTH},
    )
    done = bisector("commits", span(commits), "-j", jobs)
    assert (done.culprit, done.only["signature"]) == (commits[6], "timeout")
    assert lines(Path(done.only["logs"], "test-1/watcher/core.log")) == ["stuck"]
    assert not (marks / "wedged").exists()


def test_a_result_from_a_sick_machine_is_void(repo, bisector, marks):
    falls_sick = 'if mkdir "$MARKS/once"; then touch "$MARKS/wedged"; exit 1; fi'
    commits = repo.states((4, PASS), (1, falls_sick), (1, PASS), (3, FAIL))
    repo.recipe(test={"run": ON_DEVICE}, hooks={"health": HEALTH})
    stopped = bisector("commits", span(commits))
    assert stopped.status == 3
    assert "the health hook failed" in stopped.err

    (marks / "wedged").unlink()
    done = bisector("commits", span(commits))
    assert done.culprit == commits[6]
    assert "Resuming after 1 probe" in done.err
    assert f"{commits[4][:12]}: the test passes" in done.err


@needs("unshare", "mount")
def test_a_full_disk_is_a_fault_and_the_search_resumes(repo, marks, tmp_path):
    """On a small file system of its own, in a mount namespace of its own."""
    if subprocess.run(["unshare", "--map-root-user", "--mount", "true"]).returncode:
        pytest.skip("needs mount namespaces")
    commits = repo.states((11, PASS), (6, FAIL))
    hog = (
        'if grep -qx 8 number && mkdir "$MARKS/once"; then cat /dev/zero > "$BISECTOR_HOME/hog"; fi'
    )
    repo.recipe(build={"run": f"{hog}\nhead -c 100k /dev/zero > program"}, test={"run": CHECK})
    script = f"""
        mkdir "$BISECTOR_HOME" && mount -t tmpfs -o size=16m tmpfs "$BISECTOR_HOME"
        {sys.executable} -m bisector commits {span(commits)}; echo "status $?"
        rm "$BISECTOR_HOME/hog"
        {sys.executable} -m bisector commits {span(commits)}; echo "status $?"
    """
    command = ["unshare", "--map-root-user", "--mount", "sh", "-c", script]
    done = subprocess.run(command, cwd=repo.path, capture_output=True, text=True)
    assert done.stdout.startswith("status 3\n"), done.stderr
    assert f"Broke at commit {commits[11][:12]}" in done.stdout, done.stderr
    assert done.stdout.endswith("status 0\n")
    assert "the disk is full" in done.stderr
    assert "Resuming after " in done.stderr
    assert "untestable" not in done.stderr
    assert "Traceback" not in done.stderr
