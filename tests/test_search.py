"""The search and its loop, against simulated tests."""

from dataclasses import replace
from itertools import count
from math import ceil, log2
from random import Random

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from support import CONFIRMING

from benchmarks.simulation import FAILED, PASSED, flaky_test, misleading, simulate, simulate_builds
from benchmarks.worlds import WORLDS, play
from bisector.model import Outcome
from bisector.search.policy import decide
from bisector.search.prior import Weighted
from bisector.search.terms import Answer, Failure, MetricRules, Question, Run, Situation

seeded = settings(derandomize=True, max_examples=150, deadline=None, database=None)


@st.composite
def lines(draw, longest=600):
    """(candidates, culprit)"""
    candidates = draw(st.integers(1, longest))
    return candidates, draw(st.integers(1, candidates))


def steady(culprit, broken=(), fixed=False):
    test = flaky_test(culprit, fixed, not fixed, Random(0))
    return lambda index: None if index in broken else test(index)


@seeded
@given(lines(), st.booleans(), st.sampled_from([0, 1, 100, 10_000]))
def test_a_steady_change_takes_a_binary_search_and_the_two_ends(line, fixed, build_cost):
    candidates, culprit = line
    trial = simulate(Question(candidates + 1), steady(culprit, fixed=fixed), build_cost)
    assert (trial.culprit, trial.answer.change) == (culprit, "fixed" if fixed else "broke")
    assert trial.builds <= ceil(log2(candidates)) + 2
    if build_cost <= 1:
        assert trial.runs - trial.builds <= 7


@seeded
@given(lines(200), st.sets(st.integers(0, 200), max_size=60), st.integers(1, 4))
def test_untestable_points_never_lead_to_a_wrong_answer(line, broken, workers):
    candidates, culprit = line
    answer = simulate(Question(candidates + 1), steady(culprit, broken), workers=workers).answer
    if answer.verdict == "found":
        assert answer.after == culprit
        assert not {culprit - 1, culprit} & broken
    elif answer.verdict == "range":
        assert answer.before < culprit <= answer.after
    else:
        assert {0, candidates} & broken
        assert answer.verdict == "untestable"


@seeded
@given(lines(200), st.sets(st.integers(1, 199), max_size=150), st.booleans())
def test_skipped_points_are_never_probed_and_hide_no_more_than_they_must(line, skipped, trust_ends):
    candidates, culprit = line
    skipped = frozenset(index for index in skipped if index < candidates)

    def test(index):
        assert index not in skipped
        return steady(culprit)(index)

    answer = simulate(Question(candidates + 1, skipped=skipped, trust_ends=trust_ends), test).answer
    allowed = set(range(candidates + 1)) - skipped
    assert answer.before == max(index for index in allowed if index < culprit)
    assert answer.after == min(index for index in allowed if index >= culprit)
    assert answer.verdict == ("found" if answer.after == answer.before + 1 else "range")


@seeded
@given(lines(4000), st.integers(1, 3999), st.integers(1, 2000))
def test_a_broken_stretch_costs_builds_logarithmic_in_its_length(line, start, length):
    candidates, culprit = line
    broken = range(start, min(start + length, candidates))
    trial = simulate(Question(candidates + 1), steady(culprit, broken))
    if culprit in broken or culprit - 1 in broken:
        assert trial.answer.verdict == "range"
        assert (trial.answer.before, trial.answer.after) == (broken[0] - 1, broken[-1] + 1)
    else:
        assert trial.culprit == culprit
    assert trial.builds <= ceil(log2(candidates)) + 2 + 2 * log2(len(broken) + 1) + 10


@seeded
@given(lines(), st.integers(0, 99), st.sampled_from([0, 1, 100]), st.booleans())
def test_a_wrong_prior_costs_at_most_two_builds(line, seed, build_cost, fixed):
    candidates, culprit = line
    question = Question(candidates + 1, prior=misleading(candidates, culprit, Random(seed)))
    trial = simulate(question, steady(culprit, fixed=fixed), build_cost)
    assert trial.culprit == culprit
    assert trial.builds <= ceil(log2(candidates)) + 4


@pytest.mark.parametrize("build_cost", [0, 1, 100])
def test_a_right_prior_takes_the_newer_end_and_the_two_sides(build_cost):
    prior = Weighted([1000 if index == 77 else 1 for index in range(257)])
    assert simulate(Question(257, prior=prior), steady(77), build_cost).builds == 3


def test_a_prior_adds_nothing_to_the_confidence():
    runs = {
        Run(0, Outcome.PASS): 9,
        Run(40, Outcome.PASS): 4,
        Run(41, Outcome.FAIL, Failure("x")): 3,
        Run(41, Outcome.PASS): 3,
        Run(64, Outcome.FAIL, Failure("x")): 9,
        Run(64, Outcome.PASS): 9,
    }
    prior = Weighted([1e6 if index == 41 else 1 for index in range(65)])
    assert not isinstance(decide(runs, Question(65, prior=prior), Situation()), Answer)


@pytest.mark.parametrize(("culprit", "is_built"), [(200, False), (100, False), (30, True)])
def test_the_older_end_is_built_only_while_nothing_passes(culprit, is_built):
    assert (0 in simulate(Question(257), steady(culprit)).answer.seen) == is_built


@seeded
@given(lines(), st.booleans())
def test_trusting_the_ends_saves_them_unless_the_trust_is_misplaced(line, fixed):
    candidates, culprit = line
    trial = simulate(Question(candidates + 1, trust_ends=True), steady(culprit, fixed=fixed))
    assert (trial.culprit, trial.answer.change) == (culprit, "fixed" if fixed else "broke")
    if not fixed:
        assert trial.builds <= ceil(log2(candidates)) + (culprit == 1) + (culprit == candidates)


@pytest.mark.parametrize("rate", [0, 1])
@pytest.mark.parametrize("trust_ends", [False, True])
def test_steady_ends_that_agree_are_no_change(rate, trust_ends):
    trial = simulate(Question(257, trust_ends=trust_ends), flaky_test(1, rate, rate, Random(0)))
    assert trial.answer.verdict == "no_change"
    assert trial.answer.behaviour == ["pass", "fail"][rate]
    assert "5%" in trial.answer.ruled_out
    if not trust_ends:
        assert (trial.builds, trial.runs) == [(2, 180), (4, 182)][rate]


@pytest.mark.parametrize(("workers", "rounds"), [(1, 10), (3, 5), (15, 3)])
def test_workers_split_the_range_one_more_way_than_there_are_of_them(workers, rounds):
    for culprit in (1, 100):
        assert simulate(Question(257), steady(culprit), workers=workers).rounds <= rounds


@pytest.mark.parametrize(("build_cost", "misled"), [(100, False), (1, True)])
def test_calibration(build_cost, misled):
    wrong = 0
    for seed, rates in enumerate([(0, 0.3), (0.1, 0.6), (0.6, 0.1), (0.3, 1)] * 15):
        random = Random(seed)
        culprit = random.randint(1, 64)
        test = flaky_test(culprit, *rates, random)
        question = Question(65, prior=misleading(64, culprit, random)) if misled else Question(65)
        wrong += simulate(question, test, build_cost).culprit != culprit
    assert wrong / 60 <= 0.05


@pytest.mark.parametrize("odd", [Outcome.PASS, Outcome.FAIL])
def test_a_search_ends_where_only_first_runs_differ(odd):
    visited = set()

    def run(index):
        first = index not in visited
        visited.add(index)
        fails = (odd is Outcome.FAIL) == (first and index < 2)
        return FAILED if fails else PASSED

    assert simulate(Question(4), run).answer.verdict == "no_change"


def test_equally_flaky_ends_blame_nobody():
    answers = [
        simulate(Question(65), flaky_test(1, 0.2, 0.2, Random(s)), 100).answer for s in range(4)
    ]
    assert {(a.verdict, a.behaviour, a.ruled_out) for a in answers} == {
        ("no_change", "flaky", "a doubling of the failure rate")
    }


def noisy_metric(culprit, factor, random):
    def run(index):
        outlier = 10 if random.random() < 0.05 else 1
        level = factor if index >= culprit else 1
        return replace(PASSED, value=level * outlier * random.lognormvariate(0, 0.03))

    return run


@pytest.mark.parametrize(("factor", "change"), [(1.1, "broke"), (0.5, "fixed"), (1, None)])
def test_a_noisy_metric_with_outliers(factor, change):
    for seed in range(15):
        answer = simulate(
            Question(65, metric=MetricRules()), noisy_metric(23, factor, Random(seed)), 20
        ).answer
        assert answer.change == change
        assert answer.verdict == ("found" if change else "no_change")
        assert answer.after == (23 if change else 64)


@seeded
@given(lines(), st.booleans(), st.sampled_from([1, 100]), st.booleans())
def test_confirming_takes_two_builds(line, fixed, build_cost, build_only):
    candidates, culprit = line
    question = Question(candidates + 1, second_build=True, build_only=build_only)
    trial = simulate(question, steady(culprit, fixed=fixed), build_cost)
    assert trial.culprit == culprit
    assert trial.builds <= ceil(log2(candidates)) + 2 + CONFIRMING


@seeded
@given(lines(40), st.integers(0, 40), st.sampled_from([PASSED, FAILED, None]), st.booleans())
def test_no_single_wrong_build_changes_the_answer(line, odd, outcome, build_only):
    candidates, culprit = line
    builds = count()

    def build(index):
        seen = outcome if next(builds) == odd % 8 else steady(culprit)(index)
        return lambda: seen

    question = Question(candidates + 1, second_build=True, build_only=build_only)
    assert simulate_builds(question, build, 20).culprit == culprit


@pytest.mark.parametrize("world", WORLDS)
def test_the_worlds_of_the_benchmark(world):
    outcomes = [play(world, seed)[0] for seed in range(12)]
    assert outcomes.count("right") >= (9 if "build to build" in world else 11)


def test_a_run_counts_once_where_a_revert_repeats_a_tree():
    trial = simulate(
        Question(65), flaky_test(40, 0.1, 0.6, Random(0)), tree_of=lambda i: (i >= 40, i % 5)
    )
    assert trial.culprit == 40
    assert sum(seen.runs for seen in trial.answer.seen.values()) == trial.runs


def test_one_stray_failure_is_followed_only_within_the_cap():
    runs = count()
    trial = simulate(Question(65), lambda _: PASSED if next(runs) else FAILED, 20, ruling_out=100)
    assert trial.answer.verdict == "undecided"
    assert trial.runs <= 100
    assert any("Only one run has failed" in note for note in trial.notes)


def test_sides_seen_on_different_machines_are_confirmed_on_one():
    runs = {
        Run(0, Outcome.PASS, machine="a"): 9,
        Run(1, Outcome.FAIL, Failure("x"), machine="b"): 9,
    }
    situation = Situation(machines=frozenset("ab"))
    request = decide(runs, Question(2), situation)
    assert [(check.at, check.machine) for check in request.checks] == [(0, "b")]

    agreeing = decide({**runs, Run(0, Outcome.PASS, machine="b"): 1}, Question(2), situation)
    assert agreeing.verdict == "found"
    disagreeing = decide(
        {**runs, Run(0, Outcome.FAIL, Failure("x"), machine="b"): 90}, Question(2), situation
    )
    assert not isinstance(disagreeing, Answer)
    assert disagreeing.checks[0].machine == "b"
    assert disagreeing.so_far.change is None


@settings(seeded, max_examples=60)
@given(
    lines(40),
    st.dictionaries(st.integers(0, 40), st.booleans(), min_size=1, max_size=3),
    st.sampled_from([(0, 1), (1, 0), (0, 0.4), (0.3, 0.3), (0, 0), (1, 1)]),
    st.booleans(),
)
def test_any_verdicts_let_a_search_end_and_true_ones_keep_its_answer(line, said, rates, truthful):
    candidates, culprit = line
    judged = {at: is_bad for at, is_bad in said.items() if at <= candidates}
    if truthful:
        judged = {at: bool(rates[at >= culprit]) for at in judged}
    question = Question(candidates + 1, 0.9999, 0.2, judged=judged, second_build=True)
    answer = simulate(question, flaky_test(culprit, *rates, Random(0))).answer
    if truthful:
        assert (answer.after if answer.verdict == "found" else None) == (
            culprit if rates[0] != rates[1] else None
        )


@pytest.mark.parametrize("seed", range(3))
def test_a_gentle_slope_is_called_gradual_in_good_time(seed):
    random = Random(seed)

    def run(index):
        return replace(PASSED, value=(1 + 0.06 * index / 64) * random.gauss(1, 0.01))

    trial = simulate(Question(65, metric=MetricRules()), run, 20)
    assert (trial.answer.verdict, trial.answer.gradual) == ("range", True)
    assert trial.runs < 700
