"""Tests that fail only after others: `bisector order`, and the searches that find that out."""

import subprocess

import pytest
from support import PYTEST, compiled, lines, span

SUITE = """
import os, pytest, lib
with open(os.environ["MARKS"] + "/processes", "a") as processes:
    processes.write("x\\n")
state = set()
@pytest.mark.parametrize("n", range({size}))
def test_early(n):
    if lib.N >= 5:
        {spoil}
def test_victim():
    assert not ({spoilt})
def test_late(): pass
"""
VICTIM = "test_a.py::test_victim"


def early(number):
    return f"test_a.py::test_early[{number}]"


@pytest.fixture
def suite(repo, marks):
    def make(size=20, spoil="state.add(n)", spoilt="7 in state"):
        test = SUITE.format(size=size, spoil=spoil, spoilt=spoilt)
        commits = repo.line(8, lambda n: {"lib.py": f"N = {n}", "test_a.py": test})
        repo.recipe(test={"runner": "pytest", "run": PYTEST})
        return commits

    return make


def log_of(repo, *options):
    command = [*PYTEST.split(), "-p", "no:cacheprovider", *options]
    (repo.path / "ci.log").write_bytes(
        subprocess.run(command, cwd=repo.path, capture_output=True).stdout
    )
    return "--tests-from=ci.log"


@pytest.mark.slow
def test_one_spoiler_among_a_thousand(bisector, suite, marks):
    suite(1000, spoilt="613 in state")
    done = bisector("order", "test_victim")
    assert (done.culprit, done.only["axis"], done.only["needs"]) == (early(613), "order", [])
    assert len(lines(marks / "processes")) <= 25
    assert done.builds == 1
    assert bisector.as_printed(done.only["reproduce"]).by_test[VICTIM]["outcome"] == "fail"


def test_two_spoilers_and_resuming(repo, bisector, suite):
    suite(spoilt="{3, 11} <= state")
    first = bisector("order", VICTIM, "--max-runs=4")
    done = bisector("order", VICTIM)
    assert (done.culprit, done.only["needs"]) == (early(11), [early(3)])
    assert (first.only["verdict"], first.report["id"]) == ("undecided", done.report["id"])
    assert "1 failed, 2 passed" in repo.sh(done.only["test_command"]).stdout


def test_a_file_that_is_left_and_a_test_that_crashes(bisector, suite):
    suite(8, "n == 2 and os.abort(); open(f'left{n}', 'w')", "os.path.exists('left4')")
    assert bisector("order", VICTIM).culprit == early(4)


def test_the_order_of_a_log(repo, bisector, suite):
    suite(6, spoilt="4 in state or 1 in state")
    log = log_of(repo, "-v", *map(early, (5, 4, 3, 1)), VICTIM)
    assert bisector("order", VICTIM, log).culprit == early(4)


def test_gtest(repo, bisector, tmp_path):
    tests = "".join(f"TEST(S, T{n}) {{ spoilt |= {n} == 6; }}\n" for n in range(12))
    source = (
        f"#include <gtest/gtest.h>\nbool spoilt;\n{tests}TEST(V, V) {{ EXPECT_FALSE(spoilt); }}"
    )
    program = compiled(tmp_path, source, "-lgtest", "-lgtest_main")
    repo.commit()
    assert bisector("order", "V.V", "--runner=gtest", "--run", program).culprit == "S.T6"


@pytest.mark.parametrize("start", ["log", "file"])
def test_commits_finds_the_spoiler_by_itself(repo, bisector, suite, start):
    commits = suite(8)
    tests = log_of(repo) if start == "log" else "test_a.py"
    result = bisector("commits", span(commits), tests, "--min-rate=0.9").by_test[VICTIM]
    assert (result["culprit"], result["needs"]) == (commits[5], [early(7)])
    assert bisector.as_printed(result["reproduce"]).by_test[VICTIM]["outcome"] == "fail"


def test_a_log_that_cannot_be_reproduced(repo, bisector, suite):
    commits = suite(2)
    repo.write({"ci.log": f"FAILED {VICTIM} - assert 0"})
    done = bisector("commits", span(commits), "--tests-from=ci.log", "--min-rate=0.9")
    assert "could not be reproduced here, alone or after the 2 tests before it" in done.notes


@pytest.mark.slow
def test_watch_finds_the_spoiler_by_itself(bisector, suite):
    commits = suite(8)
    assert bisector("watch", "--state=state", "--commit", commits[3]).status == 0
    done = bisector("watch", "--state=state", "--min-rate=0.9")
    assert (done.status, done.culprit, done.only["needs"]) == (1, commits[5], [early(7)])
    assert bisector("watch", "--state=state").status == 0


def test_in_a_container_with_one_build(repo, bisector, busybox):
    repo.commit()
    repo.recipe(
        container={"image": busybox, "network": "none"},
        build={"run": "touch built"},
        test={"run": 'ls built; touch "ran-$1"; [ "$1" != victim ] || [ ! -e ran-e ]'},
    )
    done = bisector("order", "victim", *"abcdefgh", "-j3")
    assert (done.culprit, done.builds) == ("e", 1)


@pytest.mark.parametrize(
    ("spoiler", "culprit"),
    [
        ("import state\nstate.MODE = 1\ndef test_late(): pass", "test_z.py"),
        ("import state\ndef test_late(): state.MODE = 1", "test_z.py::test_late"),
    ],
)
def test_a_spoiler_that_comes_later_or_spoils_on_import(repo, bisector, spoiler, culprit):
    victim = "import state\ndef test_victim(): assert not state.MODE"
    files = {"test_a.py": "def test_one(): pass", "test_m.py": victim, "test_z.py": spoiler}
    repo.commit({"state.py": "MODE = 0", **files})
    assert bisector("order", "test_victim", "--runner=pytest", "--run", PYTEST).culprit == culprit
