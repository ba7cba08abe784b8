"""Ways in which bisections have gone wrong in public, each with one job and with four."""

import signal
from math import ceil, log2

import pytest
from support import (
    CHECK,
    FAIL,
    NOTICING,
    PASS,
    PROVING,
    PYTEST,
    fails_at_rate,
    is_alive,
    lines,
    span,
    wait_for,
)

TEST_FILE = "import lib\n\ndef test_it():\n    assert lib.VALUE == 1\n"


@pytest.fixture(params=["1", "4"], ids=["j1", "j4"])
def search(request, bisector):
    return lambda *args, **options: bisector(*args, "-j", request.param, **options)


def test_no_regression_between_the_ends(repo, search):
    done = search("commits", span(repo.states((9, PASS))), "--run", NOTICING)
    assert (done.status, done.only["verdict"], done.only["behaviour"]) == (1, "no_change", "pass")
    assert done.only["culprit"] is None
    assert "5%" in done.notes


def test_one_flake_at_an_innocent_midpoint(repo, search, marks):
    once = f'if mkdir "$MARKS/flaked"; then {FAIL}; fi'
    commits = repo.states((1, PASS), (12, once), (4, FAIL))
    assert search("commits", span(commits), "--run", CHECK).culprit == commits[13]
    assert (marks / "flaked").exists()


def test_absent_from_older_commits_is_not_failing(repo, search):
    def files(n):
        return {"lib.py": f"VALUE = {1 + (n >= 6)}", **({"test_a.py": TEST_FILE} if n >= 3 else {})}

    commits = repo.line(8, files)
    done = search(
        "commits", span(commits), "test_a.py::test_it", "--runner=pytest", "--run", PYTEST
    )
    assert done.culprit == commits[6]
    done = search(
        "commits",
        span(commits[:6]),
        "test_a.py::test_it",
        "--runner=pytest",
        "--run",
        PYTEST,
        "--min-rate=0.9",
    )
    assert f"--overlay {commits[5][:12]}:test_a.py" in done.notes


def test_the_runner_rejects_an_old_config_file(repo, search):
    files = {"setup.cfg": "[pytest]\n", "lib.py": "VALUE = 1", "test_a.py": TEST_FILE}
    commits = repo.line(2, lambda n: files)
    done = search(
        "commits", span(commits), "test_a.py::test_it", "--runner=pytest", "--run", PYTEST
    )
    assert done.only["verdict"] == "untestable"
    assert "[pytest] section in setup.cfg" in done.only["excerpt"]


@pytest.mark.parametrize("unrelated", ["exit 3", "kill -SEGV $$"])
def test_an_unrelated_failure_inside_the_range(repo, search, unrelated):
    commits = repo.states((5, PASS), (6, unrelated), (3, PASS), (3, FAIL))
    assert search("commits", span(commits), "--run", CHECK).culprit == commits[14]


def test_an_unrelated_failure_next_to_the_culprit_gives_both_edges(repo, search):
    commits = repo.states((5, PASS), (3, "exit 3"), (9, FAIL))
    result = search("commits", span(commits), "--run", CHECK).only
    assert (result["culprit"], result["signature"]) == (commits[5], "exit 3")
    assert (result["first_failure"], result["first_matching_failure"]) == (commits[5], commits[8])
    result = search("commits", span(commits), "--run", CHECK, "--match", "wrong result").only
    assert (result["verdict"], result["candidates"]) == ("range", commits[5:9])
    assert (result["first_failure"], result["first_matching_failure"]) == (commits[5], commits[8])
    assert search("commits", span(commits), "--run", CHECK, "--any-failure").culprit == commits[5]


def test_a_download_that_loses_its_connection_is_retried(repo, search, marks):
    commits = repo.states((11, PASS), (6, FAIL))
    build = 'if mkdir "$MARKS/$(cat number)"; then echo "Connection reset by peer"; exit 1; fi'
    done = search("commits", span(commits), "--run", CHECK, "--build", build)
    assert done.culprit == commits[11]
    assert "tried again" in done.err
    assert "untestable" not in done.err


def test_a_bug_that_shows_in_two_runs_of_ten(repo, bisector, marks):
    commits = repo.states((11, PASS), (6, fails_at_rate(20)))
    done = bisector("commits", span(commits), "--run", CHECK, "--confidence", "0.9999")
    assert done.culprit == commits[11]
    assert done.only["before"]["fails"] == 0
    assert 0 < done.only["after"]["fails"] < done.only["after"]["runs"]


def test_a_segfault_is_a_failure(repo, search):
    commits = repo.states((3, PASS), (6, "kill -SEGV $$"))
    done = search("commits", span(commits), "--run", CHECK)
    assert (done.culprit, done.only["signature"]) == (commits[3], "SIGSEGV")


def test_a_hang_is_a_failure(repo, search):
    commits = repo.states((3, PASS), (1, "sleep 600"))
    done = search("commits", span(commits), "--run", CHECK, "--timeout", "1s")
    assert (done.culprit, done.only["signature"]) == (commits[3], "timeout")


def test_the_good_end_is_no_ancestor(repo, search):
    main = repo.states((6, PASS), (3, FAIL))
    repo.branch("release", main[2])
    good = repo.commit()
    assert search("commits", f"{good}..main", "--run", CHECK).culprit == main[6]


def test_the_merge_base_is_tested_first_and_may_be_bad(repo, search):
    main = repo.states((9, FAIL))
    repo.branch("release", main[2])
    _, fix, good = repo.commit(), repo.commit({"state": PASS}), repo.commit()
    done = search("commits", f"{good}..main", "--run", CHECK)
    assert (done.culprit, done.only["change"]) == (fix, "fixed")


@pytest.mark.parametrize(
    ("missing", "verdict", "candidates"),
    [
        ("1", "found", []),
        ("8", "found", []),
        ("4", "range", ["4", "5"]),
        ("5", "range", ["5", "6"]),
    ],
)
def test_a_version_has_no_artifact(repo, search, missing, verdict, candidates):
    repo.commit()
    repo.recipe(
        driver={"versions": list("12345678"), "install": f'[ "$BISECTOR_DRIVER" != {missing} ]'},
        test={"run": '[ "$BISECTOR_DRIVER" -lt 5 ]'},
    )
    result = search("drivers", "1", "8").only
    assert (result["verdict"], result["candidates"]) == (verdict, candidates)
    assert result["culprit"] == ("5" if verdict == "found" else None)


def test_both_ends_are_the_same_point(repo, search):
    repo.commit()
    done = search("commits", "main..HEAD", "--run", "true")
    assert done.status == 2
    assert "both ends are the same commit" in done.err


def test_unbuildable_commits_are_stepped_round(repo, search):
    commits = repo.line(
        64, lambda n: {"state": FAIL if n >= 50 else PASS, "ok": str(not 20 < n < 45)}
    )
    assert (
        search("commits", span(commits), "--run", CHECK, "--build", "grep True ok").culprit
        == commits[50]
    )


@pytest.mark.parametrize("stop", [signal.SIGINT, signal.SIGTERM])
def test_an_interruption_leaves_no_process(repo, bisector, marks, stop):
    hang = 'setsid sleep 600 & echo $! >> "$MARKS/pids"; echo $$ >> "$MARKS/pids"; wait'
    process = bisector.start("commits", span(repo.states((3, hang))), "--run", CHECK)
    wait_for(lambda: len(lines(marks / "pids")) == 2)
    process.send_signal(stop)
    assert bisector.finish(process).status == 130
    assert not any(map(is_alive, lines(marks / "pids")))


def test_nothing_of_another_point_is_reused(repo, search):
    commits = repo.states((11, PASS), (6, FAIL))
    build = 'cp -n state built; cp -n state "$BISECTOR_SCRATCH/jit"'
    done = search(
        "commits",
        span(commits),
        "--build",
        build,
        "--run",
        'cmp built "$BISECTOR_SCRATCH/jit"; . ./built',
    )
    assert done.culprit == commits[11]


def test_not_yet_broken_is_not_fixed(repo, search):
    main = repo.states((2, PASS), (3, FAIL))
    repo.branch("old", main[0])
    repo.commit(), repo.commit({"cure": "exit 0"}), repo.commit()
    repo.branch("main", main[-1])
    merge = repo.merge("old")
    done = search("commits", f"{main[3]}..{repo.commit()}", "--run", f"[ -e cure ] || {CHECK}")
    assert (done.culprit, done.only["change"]) == (merge, "fixed")
    assert "shares with the main line" in done.notes


def test_a_shallow_clone_is_deepened_in_our_own_copy(repo, bisector, search, tmp_path):
    commits = repo.states((4, PASS), (5, FAIL))
    clone = tmp_path / "clone"
    repo.git("clone", "-q", "--depth=1", f"file://{repo.path}", clone)
    assert search("commits", "HEAD~8..HEAD", "--run", CHECK, cwd=clone).culprit == commits[4]
    assert repo.git("-C", clone, "rev-list", "--count", "HEAD") == "1"

    repo.git("-C", clone, "remote", "remove", "origin")
    bisector.text("clean")
    done = search("commits", "HEAD~8..HEAD", "--run", CHECK, cwd=clone)
    assert done.status == 2
    assert "git fetch --unshallow" in done.err


@pytest.mark.parametrize("culprit", [1, 37, 64])
def test_the_number_of_builds(repo, bisector, marks, culprit):
    commits = repo.states((culprit, PASS), (65 - culprit, FAIL))
    done = bisector("commits", span(commits), "--run", CHECK, "--build", 'echo >> "$MARKS/builds"')
    assert (done.status, done.culprit) == (0, commits[culprit])
    assert done.builds == len(lines(marks / "builds")) <= ceil(log2(64)) + 2 + PROVING
