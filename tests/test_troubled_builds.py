"""Builds that the machine ends, output that only looks like a fault, and stray processes."""

import re

import pytest
from support import CHECK, FAIL, PASS, QUICKLY, is_alive, lines, needs, span, wait_for

ONCE = 'mkdir "$MARKS/once" 2>/dev/null'
REFUSED = 'echo "cache: 127.0.0.1:$$: Connection refused"'
# gcc runs its compiler proper through the wrapper, which dies as if the kernel had chosen it.
COMPILE = "gcc -wrapper ./wrapper -c a.c"
PROJECT = {
    "Makefile": f"all:\n\t{COMPILE}\n",
    "build.ninja": f"rule cc\n  command = {COMPILE}\nbuild a.o: cc\n",
    "wrapper": f'#!/bin/sh\nif grep -qx 6 number && {ONCE}; then kill -9 $$; fi; exec "$@"',
}


@needs("gcc", "make", "ninja")
@pytest.mark.parametrize("build", ["make", "ninja", "./wrapper gcc -c a.c"])
def test_a_compiler_that_is_killed_once_is_not_the_culprit(repo, bisector, marks, build):
    commits = repo.line(8, lambda n: PROJECT | {"a.c": "int a = b;" if n >= 7 else "int a;"})
    done = bisector("commits", span(commits), "--build-only", "--build", build)
    assert done.culprit == commits[7]
    assert re.search(f"{commits[6][:12]}: the build .*[Kk]illed.* tried again", done.err)


@needs("gcc")
def test_a_build_that_never_has_the_memory_is_another_failure(repo, bisector):
    hungry = "".join(f"#define M{n + 1} M{n} M{n}\n" for n in range(30)) + "int a[] = {M30};"
    sources = {4: f"#define M0 1,\n{hungry}", 7: "int a = b;", 8: "int a = b;"}
    commits = repo.line(8, lambda n: {"a.c": sources.get(n, "int a;")})
    build = "ulimit -v 150000; gcc -c a.c"
    done = bisector("commits", span(commits), "--build-only", "--build", build)
    assert done.culprit == commits[7]
    assert f"{commits[4][:12]}: the test fails" in done.err


def test_a_container_out_of_memory_is_noticed_though_the_build_hides_it(repo, bisector, busybox):
    commits = repo.states((4, PASS), (1, "tail /dev/zero"), (2, PASS), (2, FAIL))
    repo.recipe(
        container={"image": busybox, "network": "none", "memory": "16m"},
        build={"run": "sh state >/dev/null 2>&1 || exit 1"},
    )
    done = bisector("commits", span(commits), "--build-only")
    assert done.culprit == commits[7]
    assert f"{commits[4][:12]}: cannot be tested: the build ran out of memory" in done.err


def test_a_compiler_that_always_crashes_on_a_commit_fails_the_build(repo, bisector):
    commits = repo.states((3, PASS), (2, "kill -SEGV $$"))
    done = bisector("commits", span(commits), "--build-only", "--build", CHECK)
    assert (done.culprit, done.only["signature"]) == (commits[3], "SIGSEGV")


def test_a_build_next_to_the_culprit_that_dies_is_tried_again_from_clean(repo, bisector, marks):
    commits = repo.states((5, PASS), (4, FAIL))
    build = f"[ ! -e torn ]; if grep -qx 4 number && {ONCE}; then touch torn; kill -9 $$; fi"
    repo.recipe(build={"run": build, "incremental": True}, test={"run": CHECK})
    done = bisector("commits", span(commits))
    assert done.culprit == commits[5]
    assert "untestable" not in done.err


def test_watch_tries_a_killed_build_again(repo, bisector, marks, tmp_path):
    repo.commit({"state": PASS})
    build = f"if [ -e dies ] && {ONCE}; then kill -9 $$; fi"
    repo.recipe(build={"run": build}, test={"run": CHECK})
    bisector("watch", "--state", tmp_path / "state")
    repo.commit()
    culprit = repo.commit({"state": FAIL, "dies": ""})
    assert bisector("watch", "--state", tmp_path / "state").culprit == culprit
    assert (marks / "once").exists()


def test_what_successful_builds_print_too_is_no_fault_even_on_resuming(repo, bisector):
    commits = repo.states((6, PASS), (3, FAIL))
    build = f"{REFUSED}; if grep -qx 4 number; then exit 1; fi"
    command = ("commits", span(commits), "--run", CHECK, "--build", build)
    bisector(*command, "--max-runs", "1")
    done = bisector(*command)
    assert done.culprit == commits[6]
    assert f"{commits[4][:12]}: cannot be tested: the build failed" in done.err


@needs("gcc")
def test_a_compile_error_is_no_fault_even_in_the_first_build(repo, bisector):
    commits = repo.line(4, lambda n: {"a.c": "int a = b;" if n >= 3 else "int a;"})
    done = bisector("commits", span(commits), "--build-only", "--build", f"{REFUSED}; gcc -c a.c")
    assert done.culprit == commits[3]


@pytest.mark.parametrize("options", [["--build-only"], ["--run=true"]])
def test_a_commit_that_prints_a_network_error_has_failed_by_itself(repo, bisector, options):
    commits = repo.states((3, PASS), (2, "echo 503 Service Unavailable; exit 1"))
    done = bisector("commits", span(commits), "--build", CHECK, *options, QUICKLY)
    assert done.only["culprit"] == commits[3] or done.only["candidates"] == commits[3:]


def test_a_test_that_fills_a_device_has_failed(repo, bisector):
    commits = repo.states((3, PASS), (2, "cp noise /dev/full"))
    assert bisector("commits", span(commits), "--run", CHECK).culprit == commits[3]


@pytest.mark.parametrize("complaint", [REFUSED, "echo no licence"])
@pytest.mark.parametrize("options", [["--build-only"], ["--run", CHECK]])
def test_an_outage_is_told_by_a_point_that_worked(repo, bisector, marks, complaint, options):
    commits = repo.states((11, PASS), (6, FAIL))
    begins = f'if grep -qx 12 number && {ONCE}; then touch "$MARKS/down"; fi'
    build = f'{begins}\nif [ -e "$MARKS/down" ]; then {complaint}; exit 9; fi'
    if "--build-only" in options:
        build += f"\n{CHECK}"
    command = "commits", span(commits), *options, "--build", build
    stopped = bisector(*command)
    assert (stopped.status, "could be prepared before" in stopped.err) == (3, True)
    (marks / "down").unlink()
    done = bisector(*command)
    assert (done.culprit, "Resuming" in done.err) == (commits[11], True)


def test_a_device_that_wedges_without_a_word_is_told_by_points_that_passed(repo, bisector, marks):
    commits = repo.states((14, PASS), (3, FAIL))
    run = f'if grep -qx 14 number && {ONCE}; then touch "$MARKS/wedged"; fi\n'
    run += f'[ ! -e "$MARKS/wedged" ] || {{ {FAIL}; }}\n{CHECK}'
    stopped = bisector("commits", span(commits), "--run", run)
    assert (stopped.status, "now fails there every time" in stopped.err) == (3, True)
    (marks / "wedged").unlink()
    assert bisector("commits", span(commits), "--run", run).culprit == commits[14]


def test_helpers_that_drop_their_variables_and_their_session_are_ended(repo, bisector, marks):
    repo.commit()
    helpers = (
        'for how in "env -i" "env -i setsid"; do\n'
        '($how sleep 600 >/dev/null 2>&1 & echo $! >> "$MARKS/pids"); done'
    )
    assert bisector("run", "--run", helpers).status == 0
    assert len(lines(marks / "pids")) == 2
    wait_for(lambda: not any(map(is_alive, lines(marks / "pids"))), seconds=10)
