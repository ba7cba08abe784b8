"""`--compare`: whole searches, in which the older end's output is the reference."""

import shlex
import sys

import pytest
from support import lines, span

SAVE = f"{sys.executable} save.py"


@pytest.fixture
def search(repo, bisector):
    """Commit N has the Nth value in the file `value`."""

    def run(values, command, *options):
        commits = repo.line(len(values) - 1, lambda n: {"value": f"{values[n]}\n"})
        done = bisector("commits", span(commits), "--run", command, "--min-rate=1", *options)
        done.commits = commits
        return done

    return run


def test_our_paths_the_commit_and_a_timestamp_are_no_change(search, bisector):
    command = "pwd; git describe --always; date +%s; cat value; echo $BISECTOR_COMMIT >&2"
    done = search([1.5] * 3 + [1.75] * 3, command, "--compare=stdout")
    assert done.culprit == done.commits[3]
    assert done.only["summary"].startswith("output changed at")
    assert done.only["left_out"] == {"stdout": [3]}
    assert "Left out 1 line of stdout that varied at the older end: line 3" in done.notes
    assert done.only["remedy"] == "conflicts"
    assert done.only["differences"][-1] == {
        "point": done.commits[-1][:12],
        "first_difference": "stdout, line 4: '1.5' became '1.75'",
        "largest_error": 0.25,
        "largest_relative_error": pytest.approx(1 / 6),
    }
    assert 'aria-label="The largest error' in bisector.text("report", "--format=html").out
    assert "became '1.75'; largest error 0.25" in bisector.text("report", "--format=markdown").out
    assert bisector.as_printed(done.only["reproduce"]).only["outcome"] == "fail"


def test_a_tolerance_lets_the_first_drift_pass(search):
    done = search([1, 1.001, 1.001, 1.1, 1.1], "cat value >> out", "--compare=out", "--rtol=1e-2")
    assert done.culprit == done.commits[3]
    errors = {each["point"]: each["largest_error"] for each in done.only["differences"]}
    assert errors[done.commits[2][:12]] == pytest.approx(0.001)


def test_the_first_of_two_drifts_is_named(repo, bisector):
    commits = [repo.commit({"a": "1\n", "b": "1\n"}), repo.commit(), repo.commit({"b": "2\n"})]
    commits += [repo.commit(), repo.commit({"a": "2\n"}), repo.commit()]
    done = bisector("commits", span(commits), "--run=cat a b", "--compare=stdout", "--min-rate=1")
    assert done.culprit == commits[2]
    assert done.only["first_matching_failure"] == commits[4]


def test_a_revert_cures_it_and_verify_agrees(repo, bisector):
    commits = [repo.commit({"a": "1\n"}), repo.commit(), repo.commit({"a": "2\n"}), repo.commit()]
    options = "--build=cp a made", "--run=true", "--compare=made", "--min-rate=1"
    assert bisector("commits", span(commits), *options).only["remedy"] == "cures"
    assert bisector("verify").only["remedy"] == "cures"


def test_a_line_that_varies_only_later_is_not_blamed_on_a_commit(search, marks):
    """As a date does at midnight."""
    command = "echo >> $MARKS/runs; echo day $(( $(wc -l < $MARKS/runs) > 5 )); cat value"
    done = search([1] * 7 + [2] * 2, command, "--compare=stdout", "--min-rate=0.05")
    assert done.culprit == done.commits[7]
    assert done.only["left_out"] == {"stdout": [1]}


def test_a_change_in_a_line_that_varies_is_not_called_none(search):
    done = search([1, 1, 2], "echo $(date +%N) $(cat value)", "--compare=stdout")
    assert done.only["verdict"] == "undecided"
    assert "may lie in a line that was left out" in done.notes


def test_ignored_lines_may_come_and_go(repo, bisector):
    commits = repo.line(2, lambda n: {"value": "# note\n" * n + "1\n"})
    repo.recipe(test={"run": "cat value", "compare": {"outputs": "stdout", "ignore": "^#"}})
    assert bisector("commits", span(commits), "--min-rate=1").only["verdict"] == "no_change"


def test_a_first_run_that_prints_more_than_its_repeats(search):
    command = "[ -e cache ] || echo compiling; touch cache; cat value"
    done = search([1, 1, 2, 2], command, "--compare=stdout", "--min-rate=0.05")
    assert done.culprit == done.commits[2]


def test_arrays_that_vary_stop_the_search_with_a_tolerance_that_works(search, repo, bisector):
    repo.write({"save.py": (
        "import numpy, os\n"
        "numpy.save('x', numpy.loadtxt('value') + numpy.array([0, os.getpid() % 1000 * 1e-12]))"
    )})  # fmt: skip
    done = search([1, 1, 2], SAVE, "--compare=*.npy")
    assert done.status == 2
    assert "x.npy[1]: 1.0" in done.err
    assert "allow for this with --rtol 1e-" in done.err
    options = "--run", SAVE, "--compare=*.npy", "--rtol=1e-8", "--trust-ends"
    assert bisector("commits", span(done.commits), *options).culprit == done.commits[2]


@pytest.mark.parametrize(
    ("command", "why"),
    [("echo oops; exit 1", "fails there (exit 1):\noops"), ("true", "It wrote no value")],
)
def test_an_older_end_that_gives_no_reference(search, command, why):
    done = search([1, 2], command, "--compare=value")
    assert done.status == 2
    assert why in done.err


def test_a_file_outside_the_workspace_is_neither_removed_nor_taken_when_stale(search, marks):
    out = marks / "out"
    done = search([1, 1, 0, 0], f"grep -q 0 value || cp value {out}", f"--compare={out}")
    assert done.culprit == done.commits[2]
    assert "was not written" in done.only["excerpt"]
    assert lines(out) == ["1"]


def test_a_drivers_number_is_masked_only_where_the_reference_has_its_own(repo, bisector):
    repo.commit()
    run = "echo driver $BISECTOR_DRIVER; echo count $(( BISECTOR_DRIVER < 5 ? 3 : 6 ))"
    repo.recipe(driver={"versions": list("123456")}, test={"run": run})
    done = bisector("drivers", "1", "6", "--compare=stdout", "--all", "--min-rate=1")
    assert done.culprit == "5"
    assert len(done.only["differences"]) == 6


def test_a_result_that_equals_the_drivers_number_gets_no_wrong_culprit(repo, bisector):
    repo.commit()
    run = "echo $(( BISECTOR_DRIVER < 2 ? 1 : 2 ))"
    repo.recipe(driver={"versions": list("1234")}, test={"run": run})
    done = bisector("drivers", "1", "4", "--compare=stdout", "--min-rate=1")
    assert done.only["verdict"] == "undecided"


def test_triage_and_env(repo, bisector):
    commits = repo.line(2, lambda n: {})
    run = 'echo $(( ${BISECTOR_DRIVER:-0} > 10 )) "${FAST:-0}"'
    repo.recipe(
        driver={"versions": ["10", "20"]}, test={"run": run, "compare": {"outputs": "stdout"}}
    )
    assert bisector("triage", span(commits), "10", "20", "--min-rate=1").only["cause"] == "driver"
    repo.write({"good.env": "A=0\nFAST=0", "bad.env": "A=1\nFAST=1"})
    assert bisector("env", "good.env", "bad.env", "--min-rate=1").culprit == "FAST=1"


def test_in_a_container_with_a_secret_and_a_resume(search, bisector, busybox, monkeypatch):
    monkeypatch.setenv("API_TOKEN", "s3cr3tT0kenValue")
    options = "--compare=stdout", "--image", busybox, "-j2"
    command = "echo s3cr3tT0kenValue $(cat value)"
    first = search([1, 1, 2, 2], command, *options, "--max-runs=2")
    assert first.only["verdict"] == "undecided"
    done = bisector("commits", span(first.commits), "--run", command, "--min-rate=1", *options)
    assert (done.culprit, done.report["id"]) == (first.commits[2], first.report["id"])
    assert "'*** 1' became '*** 2'" in done.only["excerpt"]


@pytest.mark.parametrize(
    ("words", "why"),
    [
        ("commits HEAD~..HEAD --rtol=1e-3", "need --compare"),
        ("commits HEAD~..HEAD --compare=stdout --atol=-1", "--atol"),
        ("commits HEAD~..HEAD --compare=stdout --metric=duration", "cannot be used with --metric"),
        ("commits ..HEAD --compare=stdout", "older end"),
        ("watch --state=state --compare=stdout", "no older end"),
    ],
)
def test_refusals(repo, bisector, words, why):
    repo.line(1, lambda n: {})
    done = bisector(*shlex.split(words), "--run=true")
    assert done.status == 2
    assert why in done.err


def test_the_time_of_the_build_costs_one_more_build(search):
    build = "--build=date +built%N > banner"
    done = search([0] * 7 + [1] * 5, "cat banner value", "--compare=stdout", build)
    assert done.culprit == done.commits[7]
    assert done.report["cost"]["builds"] <= 18
    assert done.err.count("Likely culprit") == 1


def test_two_variables_that_each_move_the_output(repo, bisector):
    repo.commit({"good": "A=1\nB=1\nC=1", "bad": "A=2\nB=2\nC=2"})
    done = bisector("env", "good", "bad", "--run=echo $((A * 100 + C))", "--compare=stdout")
    assert done.culprit == "A=2"
    assert "With all of BAD: stdout, line 1: '101' became '202'" in done.notes
