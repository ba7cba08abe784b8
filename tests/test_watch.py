"""Scheduled CI: each tick on a new machine, with only the state folder carried along."""

import fcntl
import json
import shutil
import signal
from itertools import count

import pytest
from support import CHECK, FAIL, PASS, PYTEST, fails_at_rate, lines, wait_for

# One script for each test. $BISECTOR_DRIVER is a plain number.
TESTS = ("conv", "gemm", "norm", "pool")


@pytest.fixture
def state(tmp_path):
    return tmp_path / "state"


@pytest.fixture
def night(repo, bisector, state, tmp_path, monkeypatch, marks):
    numbers = count()

    def tick(*args):
        monkeypatch.setenv("BISECTOR_HOME", str(tmp_path / f"home-{next(numbers)}"))
        moved = tmp_path / f"cache-{next(numbers)}"
        if state.exists():
            state.rename(moved)
        done = bisector("watch", "--state", moved, *args)
        moved.rename(state)
        return done

    return tick


@pytest.fixture
def release(repo, marks):
    """Sets up a project whose tests all pass. Releases drivers up to a number."""

    def up_to(newest):
        (marks / "released").write_text("".join(f"{n}\n" for n in range(1, newest + 1)))

    repo.commit(dict.fromkeys(TESTS, PASS))
    repo.recipe(
        driver={"list": 'cat "$MARKS/released"'}, test={"run": '. "./$1"', "ids": list(TESTS)}
    )
    up_to(1)
    return up_to


def news(done):
    return {(r["test"], r["change"], r["culprit"]) for r in done.results}


def known(done):
    return {each["test"]: each for each in done.report["known"]}


def work(repo, files=None):
    """A day's commits, with `files` changed in the middle one."""
    return [repo.commit(), repo.commit(files), repo.commit()][1]


@pytest.fixture
def quiet_nights(repo, night):
    def pass_nights(number=1):
        for _ in range(number):
            work(repo)
            done = night()
            assert (done.status, done.results, done.builds) == (0, [], 1)
        return done

    return pass_nights


@pytest.fixture
def watched(repo, night, release, quiet_nights):
    """A project with a baseline, in which drivers 3 to 8 break gemm, and 6 and 7 break pool."""
    gemm = "[ $BISECTOR_DRIVER -lt 3 -o $BISECTOR_DRIVER -ge 9 ] || exit 1"
    repo.commit({"gemm": gemm, "pool": "[ $BISECTOR_DRIVER != 6 -a $BISECTOR_DRIVER != 7 ]"})
    assert "baseline" in night().notes
    quiet_nights()


def test_a_commit_breaks_a_test_which_is_known_from_then_on(repo, night, quiet_nights, watched):
    culprit = work(repo, {"conv": FAIL})
    done = night()
    assert (done.status, news(done)) == (1, {("conv", "broke", culprit)})
    conv = known(quiet_nights(3))["conv"]
    assert (conv["culprit"], bool(conv["since"])) == (culprit, True)
    assert known(quiet_nights())["conv"]["runs"] == conv["runs"] + 1


def test_a_driver_breaks_a_test(night, release, quiet_nights, watched):
    release(4)
    done = night()
    assert (done.status, news(done)) == (1, {("gemm", "broke", "3")})
    quiet_nights(2)


def test_commits_and_drivers_move_in_one_night(repo, night, release, quiet_nights, watched):
    work(repo, {"conv": FAIL})
    release(4)
    night()

    release(7)
    culprit = work(repo, {"norm": FAIL})
    done = night()
    assert news(done) == {("norm", "broke", culprit), ("pool", "broke", "6")}
    assert {r["test"]: r["cause"] for r in done.results} == {"norm": "commit", "pool": "driver"}

    fix = work(repo, dict.fromkeys(("conv", "norm"), PASS))
    release(10)
    done = night()
    fixes = {"conv": fix, "norm": fix, "gemm": "9", "pool": "8"}
    assert (done.status, news(done)) == (0, {(test, "fixed", at) for test, at in fixes.items()})
    assert not known(quiet_nights(5))


def test_one_flake_blames_nobody(repo, night, quiet_nights, watched):
    work(repo, {"conv": 'if mkdir "$MARKS/flaked"; then exit 1; fi'})
    done = night()
    assert (done.status, done.results, done.builds) == (0, [], 1)
    assert "too rarely to blame anything yet: conv" in done.notes
    quiet_nights(3)


def test_a_force_push_brings_a_regression(repo, night, quiet_nights, watched):
    repo.git("reset", "-q", "--hard", "HEAD~2")
    culprit = work(repo, {"norm": FAIL})
    done = night()
    assert (done.status, news(done)) == (1, {("norm", "broke", culprit)})
    assert "force-pushed" in done.notes
    quiet_nights()


def test_the_next_tick_finishes_one_that_was_cut_short(repo, night, quiet_nights, watched):
    work(repo, {"norm": FAIL})
    night()
    culprit = work(repo, {"pool": FAIL})
    done = night("--max-runs=9")
    assert not done.report["finished"]
    assert "cut short" in done.notes
    work(repo)
    done = night()
    assert (done.status, news(done)) == (1, {("pool", "broke", culprit)})
    assert "Resuming" in done.err
    assert set(known(quiet_nights(2))) == {"norm", "pool"}


def test_a_rate_that_has_risen_is_traced(repo, night, release):
    release(1)
    for _ in range(4):
        night("conv")
    culprit = work(repo, {"conv": fails_at_rate(40)})
    ticks = (night("conv", "--confidence=0.9999") for _ in range(12))
    assert news(next(done for done in ticks if done.results)) == {("conv", "broke", culprit)}


REPORTS_EACH_ID = """
    { echo "<testsuite>"; printf "<testcase name='%s'>$(cat verdict)</testcase>" "$@"
      echo "</testsuite>"; } > "$BISECTOR_JUNIT"
"""


def test_five_hundred_failures_cost_one_search(repo, bisector, night):
    repo.commit({"verdict": ""})
    repo.recipe(test={"runner": "junit", "run": REPORTS_EACH_ID, "ids": list(range(500))})
    night()
    culprit = work(repo, {"verdict": "<failure/>"})
    done = night()
    assert [result["culprit"] for result in done.results] == [culprit] * 500
    assert done.builds <= 4
    assert bisector.text("report").out.partition("In short")[0].count("Broke at") == 1


def test_the_whole_suite_with_tests_that_come_and_go(repo, night):
    repo.commit({"test_a.py": "def test_it(): pass", "test_old.py": "def test_old(): pass"})
    repo.recipe(test={"runner": "pytest", "run": PYTEST})
    night()
    repo.commit({"test_old.py": None, "test_new.py": "def test_new(): pass"})
    done = night()
    assert (done.status, done.results) == (0, [])
    assert "no longer followed: test_old.py::test_old" in done.notes
    culprit = repo.commit({"test_a.py": "import missing"})
    assert news(night()) == {("test_a.py::test_it", "broke", culprit)}


def test_sigterm_loses_nothing(repo, bisector, night, release, state, marks):
    night()
    stall = 'if mkdir "$MARKS/once"; then sleep 600; fi'
    repo.commit({"conv": stall})
    culprit = repo.commit({"conv": FAIL})
    process = bisector.start("watch", "--state", state)
    wait_for((marks / "once").exists)
    process.send_signal(signal.SIGTERM)
    assert bisector.finish(process).status == 130
    done = night()
    assert (done.status, news(done)) == (1, {("conv", "broke", culprit)})
    assert "Resuming" in done.err


def test_a_skip_list_is_cleared_only_of_what_is_proven(repo, night, release, marks, tmp_path):
    repo.commit(
        {
            "conv": "[ $BISECTOR_DRIVER -ge 3 ]",
            "gemm": FAIL,
            "norm": 'echo >> "$MARKS/norm"; [ $(( $(wc -l < "$MARKS/norm") % 14 )) != 0 ]',
        }
    )
    rows = ["# wrong results", "conv SKIP (old)", "gemm", "", "norm  # rare", "full:X999/pool SKIP"]
    skip_list = tmp_path / "waives.txt"
    skip_list.write_bytes("\r\n".join(rows).encode("utf-8-sig"))
    args = ("--tests-from", skip_list, "--write-skiplist", skip_list)
    assert night(*args).report["cleared"] == []

    release(4)
    (cleared,) = night(*args).report["cleared"]
    assert (cleared["entry"], cleared["since_driver"]) == ("conv", "3")
    assert cleared["runs"] >= 90
    assert skip_list.read_bytes() == "\r\n".join(rows[:1] + rows[2:]).encode("utf-8-sig")


def test_a_pattern_stays_while_any_match_fails(repo, night, tmp_path):
    suite = (
        "import pytest\n@pytest.mark.parametrize('n', [10, 11, 20])\ndef test_it(n): assert n < 20"
    )
    repo.commit({"test_a.py": suite})
    repo.recipe(test={"runner": "pytest", "run": PYTEST})
    rows = ['test_a.py::test_it[r"1."]@regexp', 'test_a.py::test_it[r".0"]@regexp']
    (tmp_path / "in").write_text("\n".join(rows))
    night("--tests-from", tmp_path / "in", "--write-skiplist", tmp_path / "out", "--min-rate=0.7")
    assert lines(tmp_path / "out") == rows[1:]


def test_upheavals_get_a_message_and_a_next_step(repo, bisector, night, release, state):
    night()
    with (state / "lock").open() as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        overlapping = bisector("watch", "--state", state)
    assert overlapping.status == 3
    assert "another scheduled run" in overlapping.err

    assert "The recipe has changed" in night("--build=true").notes
    assert night("--build=false").status == 1
    assert night("--build=false").status == 3, "nothing was tested, and nothing has moved"

    shutil.rmtree(repo.path / ".git")
    repo.git("init", "-q")
    repo.commit(dict.fromkeys(TESTS, PASS) | {"conv": FAIL})
    done = night()
    assert (done.status, done.only["culprit"]) == (1, None)
    assert "is gone, as after a force-push" in done.notes

    stored = json.loads((state / "state.json").read_text())
    (state / "state.json").write_text(json.dumps(stored | {"version": 99}))
    assert "newer bisector" in night().err
    (state / "state.json").write_text('{"version": 1, "te')
    assert "is damaged" in night().notes
    assert (state / "state.damaged").exists()


def test_news_outlives_a_kill_later_in_its_tick(repo, bisector, night, release, state, marks):
    night()
    culprit = repo.commit({"conv": FAIL})
    night("--max-runs=1")
    repo.commit({"gemm": 'if mkdir "$MARKS/once"; then sleep 600; fi'})
    process = bisector.start("watch", "--state", state)
    wait_for((marks / "once").exists)
    process.terminate()
    process.wait()
    assert news(night()) == {("conv", "broke", culprit)}


@pytest.mark.parametrize("goes_on", [False, True])
def test_a_force_push_that_drops_a_fix_breaks_the_test(repo, night, release, goes_on):
    broken, fix = repo.commit({"conv": FAIL}), repo.commit({"conv": PASS})
    night()
    repo.git("reset", "-q", "--hard", broken)
    if goes_on:
        work(repo)
    done = night()
    assert (done.status, news(done)) == (1, {("conv", "broke", fix)})
    assert "dropped this change: fixed at commit" in done.only["summary"]


def test_a_tick_that_cannot_finish_blocks_no_later_one(repo, night, release, state):
    night()
    repo.commit({"gemm": "sleep 600"})
    assert "Not one probe ended" in night("--max-time=1s").notes
    repo.git("reset", "-q", "--hard", "HEAD~1")
    repo.commit({"gemm": "[ $BISECTOR_DRIVER = 1 ]"})
    release(2)
    night("--max-runs=1")
    (state / "pending.jsonl").write_text("")
    done = night()
    assert ("gemm", "broke", "2") in news(done)
    assert "journal of the last scheduled run is lost" in done.notes


def test_a_tick_on_some_tests_keeps_the_record_of_the_others(repo, night, release):
    night()
    culprit = repo.commit({"gemm": FAIL})
    assert (night("conv").results, night("conv").report["cost"]["runs"]) == ([], 1)
    repo.commit()
    assert news(night()) == {("gemm", "broke", culprit)}


def test_a_skip_list_is_cleared_only_at_the_tip_and_may_end_up_empty(repo, night, release):
    repo.commit({"conv": "[ $BISECTOR_DRIVER = 2 -o $BISECTOR_DRIVER = 4 ]", "skip": "conv"})
    args = ("--tests-from=skip", "--write-skiplist=skip", "--min-rate=0.5")
    night(*args)
    release(2)
    night(*args, "--max-runs=1")
    release(3)
    night(*args, "--max-runs=15")
    assert lines(repo.path / "skip") == ["conv"]
    release(4)
    night(*args)
    assert lines(repo.path / "skip") == []
    done = night(*args)
    assert (done.status, done.builds) == (0, 0)


def test_a_failure_that_was_only_masked_for_a_while_is_no_news(repo, bisector, tmp_path):
    repo.recipe(test={"run": CHECK})
    statuses = []
    for state in ("exit 3", "exit 4", "exit 3"):
        repo.commit({"state": state})
        statuses.append(bisector("watch", "--state", tmp_path / "state").status)
    assert statuses == [0, 1, 0]
