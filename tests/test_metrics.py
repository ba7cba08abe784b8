"""Slowdowns: where a noisy number shifted."""

import sys

import pytest
from support import CHECK, PYTEST, compiled, lines, needs, span

from bisector.engine import interference


def latency(level):
    """Within 1% of `level`, but 30 times as much in one run of eleven."""
    return (
        'echo >> "$MARKS/runs"; n=$(wc -l < "$MARKS/runs")\n'
        f"echo latency: $(( {level} * (1000 + n * 7 % 10) * (n % 11 ? 1 : 30) ))"
    )


@pytest.mark.parametrize(("better", "change"), [("lower", "broke"), ("higher", "fixed")])
def test_a_shift_among_outliers(repo, bisector, marks, better, change):
    commits = repo.states((11, latency(10)), (6, latency(12)))
    metric = ("--metric", r"latency: (\d+)", "--better", better)
    done = bisector("commits", span(commits), "--run", CHECK, *metric)
    assert (done.culprit, done.only["change"]) == (commits[11], change)
    assert done.only["before"]["median"] == pytest.approx(10_000, rel=0.02)
    assert done.only["ratio"] == pytest.approx(1.2, rel=0.02)


@pytest.mark.parametrize(("min_shift", "verdict"), [("3%", "found"), ("25%", "no_change")])
def test_a_shift_below_min_shift_is_no_change(repo, bisector, marks, min_shift, verdict):
    commits = repo.states((2, latency(10)), (2, latency(11)))
    repo.recipe(test={"run": CHECK, "metric": {"pattern": r": (\d+)", "min_shift": min_shift}})
    assert bisector("commits", span(commits)).only["verdict"] == verdict


def test_duration(repo, bisector):
    commits = repo.states((2, ":"), (2, "sleep 0.3"))
    assert (
        bisector("commits", span(commits), "--run", CHECK, "--metric=duration").culprit
        == commits[2]
    )


def test_a_mark_that_comes_while_the_cure_is_measured(repo, bisector, marks):
    commits = repo.states((2, latency(10)), (3, latency(12)))
    commits.append(repo.commit({"newest": ""}))
    is_reverted = 'grep -q "( 10 " state && [ -f newest ]'
    mark = f"cd {repo.path} && {sys.executable} -m bisector mark {commits[3]} skip"
    at_the_second_run = f'echo >> "$MARKS/cured"; [ $(wc -l < "$MARKS/cured") != 2 ] || ({mark})'
    run = f"if {is_reverted}; then {at_the_second_run}; fi; {CHECK}"
    done = bisector("commits", span(commits), "--run", run, "--metric", r"latency: (\d+)")
    assert "Taking up a mark" in done.err
    assert done.culprit == commits[2]


def test_first_runs_that_are_a_little_slower_are_no_interference(repo, bisector, marks):
    commits = repo.states((2, "level=100"), (2, "level=300"))
    run = (
        f'{CHECK}; last=$(cat "$MARKS/last" || :); echo $PWD > "$MARKS/last"; '
        '[ "$last" = $PWD ] || level=$((level + 6)); echo latency: $level'
    )
    done = bisector("commits", span(commits), "--run", run, "--metric", r"latency: (\d+)")
    assert done.culprit == commits[2]
    assert interference.NOTE not in done.err


def test_a_pattern_that_matches_nothing(repo, bisector):
    done = bisector(
        "commits", span(repo.states((3, "echo 5 ms"))), "--run", CHECK, "--metric=took (.*)"
    )
    assert done.only["verdict"] == "untestable"
    assert "no number matches the metric" in done.only["excerpt"]


def test_measurements_overlap_no_other_work_once_they_have_varied(repo, bisector, marks):
    commits = repo.states((5, latency(10)), (4, latency(20)))
    note = 'flock -n "$MARKS/machine" sleep 0.02 && echo alone || echo overlap'
    repo.recipe(
        build={"run": 'flock --shared "$MARKS/machine" sleep 0.3'},
        test={"run": f'({note}) >> "$MARKS/company"; {CHECK}'},
    )
    assert bisector("commits", span(commits), r"--metric=: (\d+)", "-j4").culprit == commits[5]
    assert set(lines(marks / "company")[8:]) == {"alone"}  # after two runs of each of four jobs


def test_a_machine_that_slows_down_all_the_while(repo, bisector, marks):
    drifting = 'echo >> "$MARKS/runs"; echo $(( {} * (200 + $(wc -l < "$MARKS/runs")) ))'
    commits = repo.states((25, drifting.format(10)), (8, drifting.format(11)))
    done = bisector("commits", span(commits), "--run", CHECK, r"--metric=\d+")
    low, high = done.only["ratio_interval"]
    assert (done.culprit, done.only["change"]) == (commits[25], "broke")
    assert 1.09 < low < 1.1 < high < 1.11
    assert f"({low:.3g} to {high:.3g})" in bisector.text("report").out


def test_a_timeout_is_worse_than_any_number(repo, bisector):
    commits = repo.states((2, "echo 10"), (2, "echo 1; sleep 60"))
    metric = r"--metric=\d+", "--timeout=1s", "--confidence=0.9"
    done = bisector("commits", span(commits), "--run", CHECK, *metric)
    assert (done.culprit, done.only["change"]) == (commits[2], "broke")
    assert (done.only["signature"], done.only["ratio"]) == ("timeout", None)


def test_a_gradual_slowdown_has_no_culprit(repo, bisector):
    commits = repo.line(16, lambda number: {"state": f"echo {1000 + 10 * number}"})
    result = bisector("commits", span(commits), "--run", CHECK, r"--metric=\d+").only
    assert (result["verdict"], result["candidates"]) == ("range", commits[1:])
    assert "gradually" in result["summary"]


def test_runs_on_stale_builds_are_left_out_of_the_medians(repo, bisector):
    commits = repo.line(8, lambda number: {"level": "20" if number >= 3 else "10"})
    repo.recipe(
        build={"run": "[ -e built ] || cp level built", "incremental": True},
        test={"run": "cat built", "metric": {"pattern": r"\d+"}},
    )
    done = bisector("commits", span(commits))
    assert (done.culprit, done.only["ratio"]) == (commits[3], 2)
    assert (done.only["before"]["median"], done.only["after"]["median"]) == (10, 20)
    assert "only clean builds count" in done.notes


def test_benchmarks_that_slow_down_at_different_commits(repo, bisector):
    def files(number):
        return {"a": "20" if number >= 3 else "10", "b": "5" if number >= 6 else "10"}

    commits = repo.line(8, files)
    metric = r"--metric=\d+", "--build=true", "-j2"
    results = bisector("commits", span(commits), "a", "b", '--run=cat "$1"', *metric).by_test
    assert (results["a"]["culprit"], results["a"]["ratio"]) == (commits[3], 2)
    assert (results["b"]["culprit"], results["b"]["change"]) == (commits[6], "fixed")


ODD_BENCHMARKS = """
#include <benchmark/benchmark.h>
#include <cstdio>
static void Work(benchmark::State& state) { for (auto _ : state) state.SetIterationTime(2); }
int main(int argc, char** argv) {
  puts("device0");
  for (auto name : {"conv/shape:[1,3]", "op: add", "x{2}  (a|b)"})
    benchmark::RegisterBenchmark(name, Work)->UseManualTime();
  benchmark::Initialize(&argc, argv);
  benchmark::RunSpecifiedBenchmarks();
}
"""


@needs("g++")
def test_a_google_benchmark_may_have_any_name(repo, bisector, tmp_path):
    program = compiled(tmp_path, ODD_BENCHMARKS, "-lbenchmark")
    repo.commit()
    done = bisector("run", f"--run=echo starting $$; {program}", "--metric=benchmark")
    assert {test: result["median"] for test, result in done.by_test.items()} == {
        f"{name}/manual_time": 2 for name in ("conv/shape:[1,3]", "op: add", "x{2}  (a|b)")
    }


@pytest.mark.parametrize(("typed", "settings"), [("-n2", ""), ("", "-n2")])
def test_pytests_benchmarks_are_measured_without_workers(repo, bisector, typed, settings):
    test = "def test_it(benchmark): benchmark.pedantic(sum, [range(99)], rounds=1)"
    repo.commit({"test_a.py": test, "pytest.ini": f"[pytest]\naddopts = {settings}"})
    run = f"--run={PYTEST} -p pytest_benchmark.plugin -p xdist {typed}"
    assert bisector("run", run, "--metric=benchmark").only["median"] > 0
