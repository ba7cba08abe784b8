"""The nights of `watch` that go wrong, and those with metrics."""

import re
import shutil
import subprocess

import pytest
from support import FAIL, PASS, PYTEST, needs

from benchmarks import nights

BOARD = '[ ! -e "$MARKS/down" ] || { echo no device; exit 1; }; . "./$1"'
TIMED = {"run": 'echo "took $(( $(cat "$1") * $(cat "$MARKS/machine") )) ms"', "ids": ["a", "b"]}


@pytest.fixture
def night(bisector, tmp_path, marks):
    return lambda *args: bisector("watch", "--state", tmp_path / "state", *args)


def day(repo, files=None):
    return [repo.commit(), repo.commit(files), repo.commit()][1]


@pytest.fixture
def watched(repo, night):
    repo.commit({"conv": PASS, "gemm": FAIL, "make": PASS})
    repo.recipe(build={"run": ". ./make"}, test={"run": BOARD, "ids": ["conv", "gemm"]})
    assert night().status == 0


@pytest.mark.parametrize("moves", [True, False])
def test_a_board_that_is_down_is_a_fault_and_hides_nothing(repo, night, watched, marks, moves):
    if moves:
        day(repo)
    (marks / "down").touch()
    down = night("--min-rate=0.5")
    assert down.status == 3
    assert "the machine or the image is at fault" in down.notes

    (marks / "down").unlink()
    culprit = day(repo, {"conv": FAIL})
    done = night()
    assert (done.status, done.culprit) == (1, culprit)


def test_a_failure_that_is_here_to_stay_can_be_taken_as_known(repo, night, watched, marks):
    (marks / "down").touch()
    assert [night().status, night("--fresh").status, night().status] == [3, 1, 0]


@pytest.fixture
def programs(repo, night):
    """Two tests, each a program of its own."""
    sources = {"gemm.c": "int f(); int main() { return f(); }", "f.c": "int f() { return 0; }"}
    build = "chmod +x *; cc -shared -o libf.so f.c; cc -o gemm gemm.c -L. -lf"
    repo.commit(sources | {"conv": PASS})
    repo.recipe(
        build={"run": build},
        test={"run": 'LD_LIBRARY_PATH=. "./$1"', "ids": ["conv", "gemm"]},
    )
    assert night().status == 0


@needs("cc")
@pytest.mark.parametrize(
    "script",
    ["#!/bin/sh\nno-such-tool", "#!/bin/bash\nbin/no-such-tool", "LD_LIBRARY_PATH= ./gemm"],
)
def test_a_test_that_lacks_a_tool_or_a_library_is_not_taken_as_removed(
    repo, night, programs, script
):
    day(repo, {"conv": script})
    for done in (night(), night()):
        assert done.status == 1
        assert "Skipped, or gave no result: conv" in done.notes


@needs("cc")
def test_a_program_that_is_gone_is_taken_as_removed(repo, night, programs):
    repo.git("rm", "conv")
    day(repo)
    done = night()
    assert done.status == 0
    assert "Removed or renamed, and no longer followed: conv" in done.notes


@pytest.mark.parametrize("shell", ["sh", "bash"])
@pytest.mark.parametrize("line", ["bin/no-such-tool", "cat < no-such-file"])
def test_a_script_that_lacks_a_file_is_not_missing_itself(repo, night, shell, line):
    repo.commit({"conv.sh": PASS, "gemm.sh": PASS})
    repo.recipe(test={"run": f'{shell} "$1"', "ids": ["conv.sh", "gemm.sh"]})
    assert night().status == 0
    day(repo, {"conv.sh": line})
    assert night().status == 1

    repo.git("rm", "conv.sh")
    day(repo)
    assert "Removed or renamed, and no longer followed: conv.sh" in night().notes


def test_a_known_failure_that_changes_its_form_is_traced(repo, night, watched):
    culprit = day(repo, {"gemm": "kill -ABRT $$"})
    done = night()
    assert (done.status, done.culprit, done.only["signature"]) == (1, culprit, "SIGABRT")
    day(repo)
    assert (night().status, night().results) == (0, [])


def test_a_broken_build_is_traced_and_the_newest_that_builds_is_tested(
    repo, bisector, night, watched
):
    broke_test = day(repo, {"conv": FAIL})
    broke_build = day(repo, {"make": "echo 'a.cu:3: error: no such kernel'; exit 2"})
    done = night()
    assert done.status == 1
    assert {r["test"]: r["culprit"] for r in done.results} == {
        "build": broke_build,
        "conv": broke_test,
    }
    assert "no such kernel" in done.by_test["build"]["excerpt"]
    assert f"ran at {repo.git('rev-parse', broke_build + '~')[:12]}" in done.notes
    assert bisector("verify").only["remedy"] == "cures"

    day(repo)
    again = night()
    assert (again.status, again.culprit) == (1, broke_build)
    assert again.report["cost"]["runs"] == 2
    day(repo, {"make": PASS})
    assert night().status == 0


def test_a_build_that_a_merged_branch_breaks(repo, night, watched):
    start = repo.git("rev-parse", "HEAD")
    repo.branch("topic")
    culprit = day(repo, {"make": FAIL})
    repo.branch("main", start)
    newest = repo.commit()
    repo.merge("topic")
    done = night()
    assert done.culprit == culprit
    assert f"ran at {newest[:12]}" in done.notes


def test_a_build_that_fails_at_last_nights_commit_too(repo, night, marks):
    repo.commit({"conv": PASS})
    repo.recipe(build={"run": '[ ! -e "$MARKS/down" ]'}, test={"run": BOARD, "ids": ["conv"]})
    night()
    day(repo)
    (marks / "down").touch()
    assert night().status == 3


@pytest.mark.parametrize("how", [{"conv": "exit 125", "gemm": "exit 125"}, {"conv": "sleep 600"}])
def test_a_night_that_tested_nothing_is_never_green(repo, night, watched, how):
    day(repo, how)
    assert [night("--max-time=2s").status for _ in range(2)] == [1, 1]


@pytest.fixture
def measured(repo, night, marks):
    (marks / "machine").write_text("10")
    repo.commit({"a": "100", "b": "100"})
    repo.recipe(test={**TIMED, "metric": {"pattern": r"took (\d+)"}})
    assert night().status == 0


def test_a_slowdown_is_traced_once_and_drawn(repo, bisector, night, measured):
    day(repo)
    quiet = night()
    assert (quiet.status, quiet.builds) == (0, 1)
    culprit = day(repo, {"b": "1800"})
    done = night()
    assert (done.status, done.only["test"], done.culprit, done.only["ratio"]) == (
        1,
        "b",
        culprit,
        18,
    )
    assert "pass" not in done.err
    assert bisector("verify").only["ratio"] == pytest.approx(1 / 18)
    day(repo)
    quiet = night()
    assert (quiet.status, quiet.builds) == (0, 1)
    page = bisector.text("report", "--format=html").out
    assert (page.count("<polyline"), page.count('class="culprit"')) == (2, 1)
    assert culprit[:12] in page

    gain = day(repo, {"a": "50"})
    done = night()
    assert (done.status, done.culprit, done.only["change"]) == (0, gain, "fixed")


def test_a_slower_machine_is_no_news_and_costs_one_build_once(repo, night, measured, marks):
    (marks / "machine").write_text("15")
    day(repo)
    slower = night()
    assert (slower.status, slower.results, slower.builds) == (0, [], 2)
    day(repo)
    assert night().builds == 1


def test_a_creep_adds_up_even_while_machines_change(repo, night, measured, marks):
    for number in range(1, 9):
        (marks / "machine").write_text("10" if number < 2 else "20")
        day(repo, {"a": str(100 + number)})
        if (done := night()).status:
            break
    assert (done.status, done.only["verdict"]) == (1, "range")
    assert "gradually" in done.only["summary"]


def test_a_measured_test_that_starts_to_fail(repo, night, measured):
    repo.recipe(
        test={**TIMED, "run": f"grep . $1; {TIMED['run']}", "metric": {"pattern": r"took (\d+)"}}
    )
    night()
    culprit = day(repo, {"a": ""})
    assert night().only["summary"] == f"broke at commit {culprit[:12]}"


def test_quiet_nights_raise_no_alarm_in_simulation():
    followed = [nights.follow(nights.flat, (0.02, 0.03, 0), 100, seed) for seed in range(50)]
    assert len({night for _, alarms in followed for night in alarms}) <= 1
    assert len({night for searched, _ in followed for night in searched}) <= 15
    assert nights.follow(nights.creep, (0.01, 0, 0), 30, 0)[1]


SUITE = """
import time
def test_plain(): pass
def test_fast(benchmark): benchmark.pedantic(time.sleep, [0.02], rounds=1)
def test_slow(benchmark): benchmark.pedantic(time.sleep, [float(open("pause").read())], rounds=3)
"""


@pytest.mark.slow
def test_pytest_benchmark_across_a_change_of_units(repo, night):
    repo.commit({"test_a.py": SUITE, "pause": "0.0005"})
    run = f"{PYTEST} -p pytest_benchmark.plugin"
    repo.recipe(test={"run": run, "metric": {"pattern": "benchmark", "min_shift": "50%"}})
    night("test_slow")
    culprit = repo.commit({"pause": "0.03"})
    done = night("test_slow", "--confidence=0.9")
    assert (done.status, done.culprit, done.only["unit"]) == (1, culprit, "s")
    assert 0.03 <= done.only["after"]["median"] < 1
    assert re.search(r"\d ms", done.err)


def test_only_pytests_benchmarks_are_measured(repo, bisector):
    repo.commit({"test_a.py": SUITE, "pause": "0"})
    done = bisector("run", "--run", f"{PYTEST} -p pytest_benchmark.plugin", "--metric=benchmark")
    assert list(done.by_test) == ["test_a.py::test_fast", "test_a.py::test_slow"]


BENCHMARKS = """
#include <benchmark/benchmark.h>
#include <fstream>
static void Work(benchmark::State& state) {
  double seconds = 5e-4;
  if (state.range(0) == 2) std::ifstream("seconds") >> seconds;
  if (seconds > 1) state.SkipWithError("no device");
  for (auto _ : state) state.SetIterationTime(seconds);
}
int main(int argc, char** argv) {
  double seconds; std::ifstream("seconds") >> seconds;
  benchmark::RegisterBenchmark("Work<a+b>", Work)->Arg(2)->Arg(22)->UseManualTime()->Iterations(2)
      ->Unit(seconds < 1e-3 ? benchmark::kMicrosecond : benchmark::kMillisecond);
  benchmark::Initialize(&argc, argv);
  benchmark::RunSpecifiedBenchmarks();
}
"""


@needs("g++")
@pytest.mark.parametrize(
    "flags", ["", " --benchmark_repetitions=2 --benchmark_report_aggregates_only"]
)
def test_google_benchmark_across_a_change_of_units(repo, night, tmp_path, flags):
    compiler = ["g++", "-x", "c++", "-", "-o", tmp_path / "bench", "-lbenchmark", "-pthread"]
    if subprocess.run(compiler, input=BENCHMARKS, text=True).returncode:
        pytest.skip("needs Google Benchmark")
    args = "--run", f"{tmp_path / 'bench'}{flags}", "--metric=benchmark"
    repo.commit({"seconds": "5e-4"})
    assert night(*args).status == 0
    culprit = day(repo, {"seconds": "5e-3"})
    done = night(*args)
    assert (done.status, done.culprit) == (1, culprit)
    assert done.only["test"].startswith("Work<a+b>/2/")
    assert done.only["ratio"] == pytest.approx(10)
    if not flags:
        culprit = day(repo, {"seconds": "9"})
        assert night(*args).only["excerpt"] == "no device"


HOG = "x=$(head -c $(cat megabytes)000000 /dev/zero | tr '\\0' x)"


@pytest.mark.parametrize("where", ["host", "busybox", "debian"])
def test_peak_memory(repo, bisector, request, where):
    """The BusyBox image has only `time`, and the Debian image only python3."""
    commits = [repo.commit({"megabytes": size}) for size in ("10", "30")]
    settings = {"test": {"run": HOG}}
    if where in ("busybox", "debian"):
        settings["container"] = {"image": request.getfixturevalue(where), "network": "none"}
    repo.recipe(**settings)
    small, large = (
        bisector("run", "--commit", c, "--metric=memory").only["median"] for c in commits
    )
    assert 10e6 < small < 50e6
    assert 20e6 <= large - small < 90e6


def test_a_crash_under_the_memory_metric_keeps_its_signal(repo, bisector):
    repo.commit()
    assert (
        bisector("run", "--run=kill -SEGV $$", "--metric=memory")
        .only["excerpt"]
        .startswith("SIGSEGV")
    )


def test_a_slowdown_whose_earlier_point_is_gone_is_still_news(repo, night, measured):
    shutil.rmtree(repo.path / ".git")
    repo.git("init", "-q")
    repo.commit({"a": "100", "b": "1800"})
    done = night()
    assert (done.status, done.only["test"], done.only["culprit"]) == (1, "b", None)
    assert night().status == 0


def test_a_followed_test_that_loses_its_result_is_not_green(repo, night, watched):
    day(repo, {"conv": "exit 126"})
    assert night().status == 1


def test_a_lucky_start_of_a_flaky_test_blames_nobody(repo, night, marks):
    draws = "0" + "110" + "0" * 12 + "1001000100" * 200
    (marks / "draws").write_text("\n".join(draws))
    draw = 'echo >> "$MARKS/n"; exit $(sed -n "$(wc -l < "$MARKS/n")p" "$MARKS/draws")'
    repo.commit()
    repo.recipe(test={"run": draw})
    night()
    repo.commit()
    done = night()
    assert (done.status, done.results) == (0, [])


def test_a_budget_neither_fakes_a_fault_nor_carries_one_on(repo, night, watched, marks):
    day(repo), day(repo)
    (marks / "down").touch()
    assert night("--max-runs=40").status == 3
    (marks / "down").unlink()
    culprit = repo.commit({"conv": FAIL})
    day(repo)
    assert 3 not in [night("--max-runs=2").status for _ in range(5)]
    done = night()
    assert culprit in (*(r["culprit"] for r in done.results), done.report["known"][0]["culprit"])
