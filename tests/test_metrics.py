"""Slowdowns: where a noisy number shifted."""

import pytest
from support import CHECK, span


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


def test_a_pattern_that_matches_nothing(repo, bisector):
    done = bisector(
        "commits", span(repo.states((3, "echo 5 ms"))), "--run", CHECK, "--metric=took (.*)"
    )
    assert done.only["verdict"] == "untestable"
    assert "no number matches the metric" in done.only["excerpt"]


def test_measurements_overlap_no_other_work(repo, bisector, marks):
    commits = repo.states((5, latency(10)), (4, latency(20)))
    repo.recipe(
        build={"run": 'flock --shared "$MARKS/machine" sleep 0.3'},
        test={"run": f'flock -n "$MARKS/machine" sleep 0.02 || touch "$MARKS/overlap"; {CHECK}'},
    )
    assert bisector("commits", span(commits), r"--metric=: (\d+)", "-j4").culprit == commits[5]
    assert not (marks / "overlap").exists()
