"""Runs, builds and memory that would buy nothing are not spent."""

import re
import resource
import subprocess
import sys

import pytest
from support import CHECK, FAIL, PASS, lines, span, wait_for

COUNTED = f'echo >> "$MARKS/runs"; {CHECK}'


def test_a_failure_that_changes_its_form_takes_one_search_for_each_place(repo, bisector):
    commits = repo.states((70, PASS), (110, "exit 3"), (77, "exit 4"))
    done = bisector("commits", span(commits), "--run", CHECK)
    assert done.culprit == commits[70]
    assert done.points_before_proof <= 18


def test_resuming_takes_only_the_runs_that_were_left(repo, bisector, marks):
    commits = repo.states((2, PASS), (1, ":"))
    search = "commits", span(commits), "--run", COUNTED, "--min-rate=0.2"
    bisector(*search, "--max-runs=40")
    assert bisector(*search).only["verdict"] == "no_change"
    assert len(lines(marks / "runs")) == 2 * 21 + 1  # and the control


def test_the_first_failure_is_shown_at_once(repo, bisector):
    commits = repo.states((3, PASS))
    run = f"--run={sys.executable} -S -c 'import absent'"
    assert "No module named 'absent'" in bisector("commits", span(commits), run, "--max-runs=1").err


@pytest.mark.parametrize("state", [PASS, FAIL])
def test_a_test_that_is_known_to_be_steady_runs_twice_at_each_end(repo, bisector, state):
    commits = repo.states((1, state), (1, f":; {state}"))
    result = bisector("commits", span(commits), "--run", CHECK, "--min-rate=1").only
    assert result["verdict"] == "no_change"
    assert (result["before"]["runs"], result["after"]["runs"]) == (2, 2)


def test_a_number_that_never_varies_does_not_wait_for_the_machine(repo, bisector, marks):
    commits = repo.states((2, "echo error: 1"), (2, "echo error: 2"))
    waits = 'touch "$MARKS/busy"; until [ -e "$MARKS/done" ]; do sleep 0.1; done'
    other = bisector.start("run", "--run", waits)
    wait_for((marks / "busy").exists)
    done = bisector("commits", span(commits), "--run", CHECK, r"--metric=error: (\d+)")
    assert (done.culprit, other.poll()) == (commits[2], None)
    (marks / "done").touch()


def test_a_list_that_is_not_to_be_rewritten_takes_one_run_a_night(repo, bisector, marks):
    repo.commit({"state": PASS, "skipped": "a\nb\n"})
    done = bisector("watch", "--state", marks / "state", "--run", COUNTED, "--tests-from=skipped")
    assert (done.status, len(lines(marks / "runs"))) == (0, 2)


def test_candidates_are_counted_with_the_commits_of_merged_branches(repo, bisector):
    first = repo.commit({"state": PASS})
    repo.branch("topic")
    for _ in range(5):
        repo.commit()
    repo.git("checkout", "-q", "main")
    repo.merge("topic")
    last = repo.commit({"state": FAIL})
    done = bisector("commits", f"{first}..{last}", "--run", CHECK, "--build=true")
    assert "(7 candidates left" in done.err


def test_the_range_does_not_grow_while_the_older_end_is_checked(repo, bisector):
    commits = repo.states((1, PASS), (32, FAIL))
    search = "commits", span(commits), "--run", CHECK, "--build=cat noise number > program"
    left = [int(n) for n in re.findall(r"(\d+) candidates? left", bisector(*search).err)]
    assert len(left) > 3
    assert left == sorted(left, reverse=True)


def test_the_oldest_builds_go_where_the_disk_is_nearly_full(repo):
    if subprocess.run(["unshare", "--map-root-user", "--mount", "true"]).returncode:
        pytest.skip("needs mount namespaces")
    commits = repo.states((11, PASS), (22, FAIL))
    build = {"run": "head -c 5M /dev/zero > program", "incremental": False}
    repo.recipe(build=build, test={"run": CHECK})
    script = f"""
        mkdir "$BISECTOR_HOME" && mount -t tmpfs -o size=20m tmpfs "$BISECTOR_HOME"
        {sys.executable} -m bisector commits {span(commits)}
    """
    command = ["unshare", "--map-root-user", "--mount", "sh", "-c", script]
    done = subprocess.run(command, cwd=repo.path, capture_output=True, text=True)
    assert f"Broke at commit {commits[11][:12]}" in done.stdout, done.stderr
    assert "disk is full" not in done.stderr


def test_an_overlay_that_does_not_fit_in_memory(repo, bisector):
    repo.commit()
    with (repo.path / "weights").open("wb") as sparse:
        sparse.truncate(3 << 30)

    def limit():
        resource.setrlimit(resource.RLIMIT_AS, (2 << 30, 2 << 30))

    done = bisector("run", "--run=true", "--overlay=weights", preexec_fn=limit)
    assert done.status == 2
    assert "weights is too large" in done.err
