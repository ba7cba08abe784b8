"""Which failure is meant: by its statement and its message, for plain commands too."""

import sys

import pytest
from support import CHECK, FAIL, PASS, PYTEST, QUICKLY, fails_at_rate, lines, needs, span

from bisector.model import Observation, Outcome
from bisector.runners.summaries import with_case_counts
from bisector.runners.symptoms import symptom_of

pytestmark = pytest.mark.quick

OTHER, THIRD = "echo wrong type; exit 1", "echo wrong shape; exit 1"
REPRO = "import lib\nassert lib.total([1, 2]) == 3\n"
PYTHON = f"{sys.executable} -S"


def traceback(statement, message, line=3):
    return (
        f'Traceback (most recent call last):\n  File "/tmp/{line}/t.py", line {line}, in <module>\n'
        f"    {statement}\n{message}\n"
    )


def in_pytest(statement, *errors):
    explanation = "".join(f"E       {error}\n" for error in errors)
    return f"    def test_a():\n>       {statement}\n{explanation}\ntest_a.py:3: AssertionError"


@pytest.mark.parametrize(
    ("one", "other"),
    [
        (
            traceback("f()", "ValueError: 3 at 0x7f in /a/b"),
            traceback("f()", "ValueError: -4.5e3 at 0xbeef in /c", 9),
        ),
        (
            in_pytest("assert f() == 3", "assert 4 == 3"),
            in_pytest("assert f() == 3", "assert None == 3"),
        ),
        ("tensor_12 of ab3f16 has error 0.5", "tensor_7 of c9de32 has error 1.25"),
        ("step 1\nFAIL: error is 0.25", "other noise\nFAIL: error is nan"),
        ("a.cc:3\nValue of: ok()\n  Actual: false", "a.cc:9\nValue of: ok()\n  Actual: true"),
    ],
)
def test_numbers_paths_and_values_make_no_other_failure(one, other):
    assert symptom_of("exit 1", one) == symptom_of("exit 1", other) != ""


@pytest.mark.parametrize(
    ("one", "other"),
    [
        (traceback("f()", "ValueError: bad"), traceback("f()", "TypeError: bad")),
        (traceback("assert f(1)", "AssertionError"), traceback("assert f(2)", "AssertionError")),
        (in_pytest("assert n < 3", "assert 4 < 3"), in_pytest("assert n > 9", "assert 4 > 9")),
        ("a.c:1:2: error: unknown type\nmake: *** Error 1", "./app\nmake: *** Error 1"),
        ("a.cc:3\nValue of: ok()\n  Actual: false", "a.cc:3\nValue of: done()\n  Actual: false"),
        ("result: test_conv2d FAILED", "result: test_conv3d FAILED"),
        ("CUDA error 700", "CUDA error 209"),
        ("ok 1 - init\nnot ok 2 - add\n# 1 failed", "ok 1 - init\nnot ok 3 - matmul\n# 1 failed"),
        ("FAILED t.py::a\n1 failed in 1s", "FAILED t.py::a\nFAILED t.py::b\n2 failed in 1s"),
    ],
)
def test_another_statement_or_message_is_another_failure(one, other):
    assert symptom_of("exit 1", one) != symptom_of("exit 1", other)


def test_what_comes_before_a_crash_says_nothing():
    assert symptom_of("SIGSEGV", "loading") == symptom_of("SIGSEGV", "running")


@pytest.mark.parametrize("raising", [range(4, 12), range(13)])
def test_another_exception_of_a_plain_command(repo, bisector, raising):
    def files(n):
        body = "sum(v) + 1" if n >= 14 else "v.sum()" if n in raising else "sum(v)"
        return {"repro.py": REPRO, "lib.py": f"def total(v):\n    return {body}\nREV = {n}\n"}

    commits = repo.line(16, files)
    assert bisector("commits", span(commits), "--run", f"{PYTHON} repro.py").culprit == commits[14]


def test_another_assertion_of_the_same_test(repo, bisector):
    test = (
        "def test_a():\n    n = int(open('number').read())\n"
        "    assert not 2 <= n < 6\n    assert n < 7\n"
    )
    commits = repo.line(8, lambda n: {"test_a.py": test})
    assert (
        bisector("commits", span(commits), "--runner=pytest", "--run", PYTEST).culprit == commits[7]
    )


@needs("make", "gcc")
@pytest.mark.parametrize(
    "steps", [["--run=make test"], ["--build=make app | tee log", f"--run={PYTHON} t.py"]]
)
@pytest.mark.parametrize("first", [4, 5, 11])  # a reused build keeps its program if make fails
def test_a_compile_error_is_not_the_failure(repo, bisector, steps, first):
    def files(n):
        return {
            "Makefile": "test: app\n\t./app\napp: a.c\n\tgcc a.c -o app\n",
            "a.c": f"int main() {{ return {int(n >= 12)}; }} {'oops' if 4 <= n <= 9 else ''}",
            "t.py": "import subprocess; subprocess.run(['./app'], check=True)",
        }

    commits = repo.line(16, files)
    done = bisector("commits", span(commits), *steps, "--suspect", commits[first])
    assert done.culprit == commits[12]


def test_a_race_that_changes_its_form_is_counted_whole(repo, bisector, marks):
    race = fails_at_rate(30).replace("exit 1", 'echo x >> "$MARKS/$(cat number)"; exit $status')
    commits = repo.states((5, PASS), (7, f"status=3; {race}"), (5, f"status=1; {race}"))
    done = bisector("commits", span(commits), "--run", CHECK)
    assert (done.culprit, done.only["first_matching_failure"]) == (commits[5], commits[12])
    assert done.only["after"]["fails"] == len(lines(marks / "5"))


def test_a_pass_between_two_other_failures_ends_the_stretch(repo, bisector):
    commits = repo.states((4, PASS), (14, OTHER), (1, PASS), (7, THIRD), (7, FAIL))
    done = bisector("commits", span(commits), "--run", CHECK)
    assert (done.culprit, done.only["first_matching_failure"]) == (commits[19], commits[26])


def test_a_failure_that_changes_its_form_takes_one_search_for_each_place(repo, bisector):
    commits = repo.states((40, PASS), (60, OTHER), (28, FAIL))
    done = bisector("commits", span(commits), "--run", CHECK)
    assert (done.culprit, done.only["first_matching_failure"]) == (commits[40], commits[100])
    assert done.builds <= 18


def test_with_no_pass_the_answer_is_the_range_up_to_todays_failure(repo, bisector):
    commits = repo.states((6, OTHER), (5, FAIL))
    result = bisector("commits", span(commits), "--run", CHECK).only
    assert (result["verdict"], result["candidates"]) == ("range", commits[1:7])
    assert result["first_matching_failure"] == commits[6]


def test_a_message_that_differs_at_each_run_is_one_failure(repo, bisector):
    random = "tr -dc a-z < /dev/urandom | head -c 12; exit 1"
    commits = repo.states((3, PASS), (6, random))
    done = bisector("commits", span(commits), "--run", CHECK)
    assert (done.culprit, done.only["first_matching_failure"]) == (commits[3], None)
    again = bisector("commits", span(commits[3:]), "--run", CHECK, QUICKLY).only
    assert (again["verdict"], again["behaviour"]) == ("no_change", "fail")


@pytest.mark.parametrize(
    ("output", "outcome"),
    [
        ("===== 1 skipped in 0.01s =====", Outcome.SKIPPED),
        ("1 xfailed, 2 warnings in 0.01s", Outcome.SKIPPED),
        ("1 passed, 1 skipped in 0.01s", Outcome.PASS),
        ("[  PASSED  ] 0 tests.\n[  SKIPPED ] 1 test, listed below:", Outcome.SKIPPED),
        ("[  PASSED  ] 0 tests.", Outcome.ABSENT),
        ("Ran 2 tests in 0.000s\n\nOK (skipped=2)", Outcome.SKIPPED),
        ("Ran 2 tests in 0.000s\n\nOK (skipped=1)", Outcome.PASS),
        ("No tests were found!!!", Outcome.ABSENT),
        ("test result: ok. 0 passed; 0 failed; 1 ignored; 0 measured", Outcome.SKIPPED),
        ("copied 0 files in 0.5s", Outcome.PASS),
        ("3 kernels in 0.5s", Outcome.PASS),
    ],
)
def test_a_runner_that_ran_nothing_has_not_passed(output, outcome):
    assert with_case_counts(Observation("t", Outcome.PASS), output).outcome is outcome


@pytest.mark.parametrize("others", ["", "def test_b(): pass\n"])
def test_a_skip_under_a_plain_command_is_no_fix(repo, bisector, others):
    def files(n):
        skip = "@pytest.mark.skip\n" if n >= 2 else ""
        return {"test_a.py": f"import pytest\n{skip}def test_a(): assert False\n{others}"}

    commits = repo.line(3, files)
    done = bisector("commits", span(commits), "--run", f"{PYTEST} test_a.py", QUICKLY)
    assert (done.only["change"], done.only["after"]["commit"]) == (None, commits[1])
    assert "skipped" in done.notes


@needs("cmake", "ctest")
def test_a_skip_under_ctest_is_no_fix(repo, bisector):
    project = "project(x NONE)\nenable_testing()\nadd_test(conv sh ${CMAKE_SOURCE_DIR}/state)"
    skipped = "echo '[  PASSED  ] 0 tests.'; echo '[  SKIPPED ] 1 test, listed below:'"
    commits = repo.line(
        3, lambda n: {"CMakeLists.txt": project, "state": skipped if n > 1 else FAIL}
    )
    steps = "--runner=ctest", "--build=cmake -B b", "--run=ctest --test-dir b"
    result = bisector("commits", span(commits), "conv", *steps, QUICKLY).only
    assert (result["change"], result["after"]["commit"]) == (None, commits[1])


@pytest.mark.parametrize("worse", ["echo loss nan", "echo loss -inf", "echo loss 1.5; exit 1"])
def test_a_metric_that_is_no_number_is_worse_than_any(repo, bisector, worse):
    commits = repo.states((5, "echo loss 1.5"), (4, f"echo loss 1.5; {worse}"))
    done = bisector("commits", span(commits), "--run", CHECK, r"--metric=loss (\d\.\d)")
    assert (done.culprit, done.only["change"]) == (commits[5], "broke")


def test_the_command_that_reproduces_keeps_the_lines_of_a_script(repo, bisector):
    commits = repo.line(2, lambda n: {})
    script = "echo 'start \\n' # it's a comment\n[ $(cat number) -lt 2 ]"
    report = bisector.text("commits", span(commits), "--run", script).out
    command = report.partition("reproduce  bisector ")[2].splitlines()[0]
    assert repo.sh(f"{sys.executable} -m bisector {command}").returncode == 1
