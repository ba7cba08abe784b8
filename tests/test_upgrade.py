"""Release 1's own program leaves work unfinished, and today's goes on from it."""

import os
import subprocess
from pathlib import Path

import pytest
from support import CHECK, FAIL, PASS, ROOT, Repo, lines, span

RELEASE_1 = "5afbc20"
BUILD = 'echo "$(cat number) $BISECTOR_DRIVER" >> "$MARKS/builds"'


@pytest.fixture
def release_1(bisector, tmp_path):
    archive = subprocess.run(["git", "archive", RELEASE_1], cwd=ROOT, capture_output=True)
    if archive.returncode:
        pytest.skip("needs this project's history")
    (tmp_path / "release-1").mkdir()
    subprocess.run(["tar", "-xC", tmp_path / "release-1"], input=archive.stdout, check=True)
    env = {"PYTHONPATH": str(tmp_path / "release-1")}
    return lambda *args: bisector(*args, env=os.environ | env)


@pytest.fixture
def commits(repo, marks, monkeypatch):
    """A project whose recipe has something in every part of a search's key."""
    commits = repo.line(16, lambda n: {"a": "1\n", "state": FAIL if n >= 3 else PASS})
    patch = "--- a/a\n+++ b/a\n@@ -1 +1 @@\n-1\n+2\n"
    repo.write({"check": CHECK, "helper.sh": ":", "p.patch": patch})
    monkeypatch.setenv("OPT", "é")
    repo.recipe(
        driver={"versions": {str(n): {"PIN": f"p{n}"} for n in range(1, 9)}},
        env={"FLAGS": "-O${OPT}"},
        overlay=["check"],
        patches=[{"file": "p.patch"}],
        build={"run": f'. "$BISECTOR_RECIPE_DIR/helper.sh"; {BUILD}', "timeout": "1h30m"},
        test={"run": "[ $1 = code ] || exit $((BISECTOR_DRIVER >= 2)); . ./check"},
    )
    return commits


@pytest.mark.parametrize("command", ["commits", "drivers", "triage"])
def test_an_unfinished_search_goes_on(bisector, release_1, commits, marks, command):
    args, culprit = {
        "commits": ((span(commits), "code"), commits[3]),
        "drivers": (("1", "8", "driver"), "2"),
        "triage": ((span(commits), "1", "8", "code"), commits[3]),
    }[command]
    then = release_1(command, *args, "--max-runs=3")
    newer_end = lines(marks / "builds")[0]
    assert then.only["verdict"] == "undecided"
    (journal,) = Path(os.environ["BISECTOR_HOME"]).glob("searches/*/journal.jsonl")
    assert '"version": 1' in lines(journal)[0]
    bisector(command, *args, "--max-runs=4")
    now = bisector(command, *args)
    assert (now.report["id"], now.culprit) == (then.report["id"], culprit)
    assert "Resuming after 4 probes" in now.err
    if command != "triage":  # whose corners are the sides of a step, and so are run again
        assert lines(marks / "builds").count(newer_end) == 1


def test_a_search_with_a_held_submodule_goes_on(repo, bisector, release_1, tmp_path):
    held = Repo(tmp_path / "lib").states((2, PASS))[0]
    repo.git("submodule", "-q", "add", "../lib", "lib")
    commits = [repo.commit({"state": state}) for state in (PASS, FAIL, FAIL)]
    args = ("commits", span(commits), "--run", CHECK, "--submodule", f"lib={held}")
    then, now = release_1(*args, "--max-runs=2"), bisector(*args)
    assert (now.report["id"], now.culprit) == (then.report["id"], commits[1])


def test_a_search_of_a_plain_folder_goes_on(repo, bisector, release_1):
    repo.recipe(folder=".", driver={"list": "seq 8"}, test={"run": "[ $BISECTOR_DRIVER -lt 3 ]"})
    then, now = release_1("drivers", "1", "8", "--max-runs=2"), bisector("drivers", "1", "8")
    assert (now.report["id"], now.culprit) == (then.report["id"], "3")


def test_a_watch_state_goes_on(bisector, release_1, commits, marks, tmp_path):
    tick = ("watch", "code", "driver", "--state", tmp_path / "state")
    release_1(*tick, "--commit", commits[0])
    assert not release_1(*tick, "--max-runs=9").report["finished"]
    built = lines(marks / "builds")
    assert built[-1] == "4 8"

    now = bisector(*tick)
    assert (now.status, now.culprit, now.report["notes"]) == (1, commits[3], [])
    assert [each["test"] for each in now.report["known"]] == ["driver"]
    on_the_way = now.err.partition("Likely culprit")[0].count(": building")
    assert {"0 8", "8 8", "16 8"}.isdisjoint(lines(marks / "builds")[len(built) :][:on_the_way])
