"""Nothing that one point or one run leaves behind answers for another."""

import pytest
from support import (
    CHECK,
    FAIL,
    PASS,
    PROVING,
    fails_at_rate,
    lines,
    needs,
    snapshot,
    span,
)

from bisector.engine import interference
from bisector.probe import repeats

BREAKS = "[ $(cat number) -lt 11 ]"
SERVED = """
if flock -n "$MARKS/lock" true; then
    rm -f "$MARKS/answer"
    (flock 9; cp number "$MARKS/$$"; mv "$MARKS/$$" "$MARKS/answer"; sleep 600) 9>"$MARKS/lock" &
fi
until [ -e "$MARKS/answer" ]; do sleep 0.01; done
"""


@pytest.fixture
def commits(repo):
    return repo.line(16, lambda _: {})


@pytest.mark.parametrize("cache", ["${XDG_CACHE_HOME:-~/.cache}/jit", "$TRITON_CACHE_DIR"])
def test_a_jits_cache_is_the_points_own(bisector, commits, tmp_path, monkeypatch, cache):
    users = tmp_path / "cache"
    (users / "huggingface").mkdir(parents=True)
    (users / "huggingface/model").touch()
    monkeypatch.setenv("XDG_CACHE_HOME", str(users))
    monkeypatch.setenv("TRITON_CACHE_DIR", str(users / "triton"))
    before = snapshot(users)
    run = f"""ls "$XDG_CACHE_HOME/huggingface/model"; mkdir -p {cache}
        [ -e {cache}/kernel ] || cp number {cache}/kernel; [ $(cat {cache}/kernel) -lt 11 ]"""
    assert bisector("commits", span(commits), "--run", run).culprit == commits[11]
    assert snapshot(users) == before


def test_a_cache_that_the_recipe_shares_is_pointed_out(repo, bisector, commits, marks):
    kernel = "$NUMBA_CACHE_DIR/kernel"
    run = f"[ -e {kernel} ] || cp number {kernel}; [ $(cat {kernel}) -lt 11 ]"
    repo.recipe(env={"NUMBA_CACHE_DIR": str(marks)}, test={"run": run})
    done = bisector("commits", span(commits), "--min-rate=0.9")
    assert "sets NUMBA_CACHE_DIR, so all points share that cache" in done.notes


@needs("flock")
@pytest.mark.parametrize("jobs", [1, 3])
@pytest.mark.parametrize("step", ["--run", "--build"])
def test_a_server_that_is_left_answers_for_no_other_point(bisector, commits, marks, jobs, step):
    asks = 'flock -n "$MARKS/lock" true && exit 1; [ $(cat "$MARKS/answer") -lt 11 ]'
    steps = ["--run", SERVED + asks] if step == "--run" else ["--run", asks, "--build", SERVED]
    done = bisector("commits", span(commits), *steps, "-j", jobs)
    assert (done.culprit, done.only["before"]["fails"]) == (commits[11], 0)


def test_a_server_in_a_container_ends_too(repo, bisector, commits, busybox, marks):
    server = "(while :; do cat number >> /marks/calls; echo >> /marks/calls; usleep 5000; done) &"
    listen = (
        ": > /marks/calls; usleep 50000; [ $(sort -u /marks/calls | grep -c .) = 1 ] || exit 125"
    )
    repo.recipe(
        container={"image": busybox, "network": "none", "mounts": [f"{marks}:/marks"]},
        test={"run": f"{server}\n{listen}; {BREAKS}"},
    )
    assert bisector("commits", span(commits)).culprit == commits[11]


@pytest.mark.parametrize(
    ("build", "run"),
    [
        ("", f"mkdir build; {BREAKS}"),
        ("", f"[ -e cache ] && exit 0; touch cache; {BREAKS}"),
        ("true", f"mkdir build; {BREAKS}"),
        ("echo 0 > runs", f"read n < runs; echo $((n + 1)) > runs; [ $n = 0 ]; {BREAKS}"),
        ("touch input", f"rm input; {BREAKS}"),
    ],
    ids=["mkdir", "cache", "after a build", "an edit", "a removal"],
)
def test_a_run_that_spoils_the_next(bisector, commits, build, run):
    done = bisector("commits", span(commits), f"--run={run}", f"--build={build}")
    assert (done.culprit, done.only["before"]["fails"]) == (commits[11], 0)
    assert done.only["after"]["fails"] == done.only["after"]["runs"]
    assert repeats.NOTE in done.notes


def test_a_flaky_test_pays_for_no_reset_and_no_rebuild(bisector, commits, marks):
    run = f"echo >> log; [ $(cat number) -lt 11 ] && exit 0\n{fails_at_rate(40)}"
    done = bisector("commits", span(commits), "--run", run, '--build=echo >> "$MARKS/builds"')
    assert (done.culprit, done.warnings) == (commits[11], [])
    assert len(lines(marks / "builds")) == done.builds


def installing(repo, tmp_path, tool):
    """A build that installs to a fixed place, and says nothing of it."""
    script = f"#!/bin/sh\nsleep 0.05; cp tool {tmp_path}/$$; mv {tmp_path}/$$ {tmp_path}/tool"
    commits = repo.line(16, lambda n: {"make": script, "tool": f"#!/bin/sh\n{tool(n)}"})
    return commits, ("commits", span(commits), "--build=./make", f"--run={tmp_path}/tool")


@pytest.mark.parametrize(("jobs", "incremental"), [(1, False), (1, True), (4, True)])
def test_a_build_that_installs_elsewhere(repo, bisector, tmp_path, jobs, incremental):
    commits, search = installing(repo, tmp_path, lambda n: f"[ {n} -lt 9 ]")
    repo.recipe(build={"incremental": incremental})
    done = bisector(*search, "-j", jobs, "--min-rate=0.3")
    assert (done.culprit, done.only["before"]["fails"]) == (commits[9], 0)
    assert done.only["after"]["fails"] == done.only["after"]["runs"]
    # One build that is moved from commit to commit is always the latest to have installed.
    assert interference.NOTE in done.notes or (incremental and jobs == 1)


@pytest.mark.parametrize("jobs", [1, 2])
def test_a_test_that_builds_into_a_fixed_place(repo, bisector, marks, jobs):
    commits = repo.states((5, PASS), (4, FAIL))
    run = 'cp -u state "$MARKS/state"; . "$MARKS/state"'
    done = bisector("commits", span(commits), "--run", run, "-j", jobs, "--min-rate=0.3")
    assert (done.culprit, done.only["before"]["fails"]) == (commits[5], 0)


def test_tests_that_share_a_fixed_path_take_turns(bisector, commits, marks):
    run = (
        'ln -sf "$PWD/number" "$MARKS/$$"; mv "$MARKS/$$" "$MARKS/number"; sleep 0.05; cd "$MARKS"'
    )
    done = bisector("commits", span(commits), "--run", f"{run}; {BREAKS}", "-j3")
    assert (done.culprit, done.only["before"]["fails"]) == (commits[11], 0)


def test_a_flaky_failure_where_builds_install_elsewhere(repo, bisector, tmp_path, marks):
    commits, search = installing(repo, tmp_path, lambda n: fails_at_rate(30 if n >= 9 else 0))
    assert bisector(*search).culprit == commits[9]


def test_a_slowdown_where_builds_install_elsewhere(repo, bisector, tmp_path):
    commits, search = installing(repo, tmp_path, lambda n: f"echo took {20 if n >= 9 else 10}")
    assert bisector(*search, r"--metric=took (\d+)").culprit == commits[9]


def test_builds_that_keep_to_themselves_cost_no_more(repo, bisector):
    commits = repo.states((5, PASS), (4, FAIL))
    done = bisector("commits", span(commits), "--build=true", "--run", CHECK)
    assert (done.culprit, done.points_before_proof, done.warnings) == (commits[5], 3, [])
    assert done.builds <= 3 + PROVING


@needs("make")
@pytest.mark.parametrize(
    "steps",
    [
        ("--build=make", "--run=grep -q fma kernel.ptx"),
        ("--build=make kernel.ptx", "--run=grep -q fma kernel.ptx"),
        ("--build=sh once.sh", "--run=grep -q fma kernel.ptx"),
        ("--run=make; grep -q fma kernel.ptx",),
        ("--run=cat source >> kernel.ptx; ! grep mul kernel.ptx",),
    ],
)
def test_a_file_that_the_build_makes_is_not_carried(repo, bisector, steps):
    rules = {"Makefile": "kernel.ptx: source\n\tcp source $@", "once.sh": "[ -e *.ptx ] || make"}
    commits = repo.line(8, lambda n: rules | {"source": "fma" if n < 5 else "mul"})
    repo.write({"kernel.ptx": "mul"})
    assert bisector("commits", span(commits), *steps).culprit == commits[5]
