"""Real pytest, GoogleTest and CTest, judged test by test."""

from pathlib import Path

import pytest
from support import PYTEST, compiled, from_conda, lines, needs, outcomes, span

ODD_PARAMETERS = ["a b", "x::y", "$(touch pwned)", "q'\"", "]", "p - q", "é", "a/b.c"]
SUITE = f"""
import os, signal, time, pytest

with open(os.environ["MARKS"] + "/imports", "a") as imports:
    imports.write("x\\n")

def test_passes(): pass
def test_fails(): assert 1 == 2
def test_raises(): raise ValueError(id(object()))
def test_crashes(): os.kill(os.getpid(), signal.SIGSEGV)
def test_hangs(): time.sleep(600)
def test_exits(): os._exit(0)
def test_skips(): pytest.skip("no device")
@pytest.mark.xfail
def test_xfails(): assert False
class TestClass:
    def test_method(self): pass
@pytest.mark.parametrize("value", {ODD_PARAMETERS!r})
def test_odd(value): assert value != "]"
"""


@pytest.fixture
def suite(repo, marks):
    repo.commit(
        {"tests/test_a.py": SUITE, "tests/test_broken.py": "import missing\ndef test_x(): pass"}
    )
    repo.recipe(test={"runner": "pytest", "run": PYTEST, "timeout": "3s", "startup": "10s"})


@pytest.mark.parametrize("options", ["", " -q -x -o log_cli=true", " -p xdist -n2"])
def test_pytest_no_id_costs_another_its_result(bisector, suite, options):
    expected = {
        "test_fails": "AssertionError",
        "test_missing": "untestable",
        "test_raises": "ValueError",
        "test_crashes": "crash" if "xdist" in options else "SIGSEGV",
        "test_skips": "untestable",
        "test_hangs": "timeout",
        "test_xfails": "AssertionError",
        "TestClass::test_method": "pass",
        "test_passes": "pass",
    }
    ids = [f"tests/test_a.py::{name}" for name in expected]
    done = bisector(
        "run", *ids, "tests/test_broken.py::test_x", "gone.py::test_y", "--run", PYTEST + options
    )
    assert outcomes(done) == expected | {"test_x": "on import: ImportError", "test_y": "untestable"}


def test_pytest_exit_zero_is_no_pass(bisector, suite):
    done = bisector("run", "test_exits", "test_passes")
    assert outcomes(done) == {"test_exits": "untestable", "test_passes": "pass"}


def test_pytest_odd_ids_stay_text_in_one_process(bisector, suite, marks):
    done = bisector("run", "tests/test_a.py::test_odd")
    assert len(done.results) == len(ODD_PARAMETERS)
    assert [name for name, outcome in outcomes(done).items() if outcome != "pass"] == [
        "test_odd[]]"
    ]
    assert len(lines(marks / "imports")) == 2  # to list them, and to run them


@pytest.mark.parametrize(
    ("selector", "count"),
    [
        ("test_method", 1),
        ("*::test_odd[a*]", 2),
        ('tests/test_a.py::test_odd[r"a|x"]@regexp', 3),
        ("tests/test_a.py -k odd", 8),
    ],
)
def test_pytest_selectors(bisector, suite, selector, count):
    done = bisector("run", selector)
    assert [r["runs"] for r in done.results] == [1] * count


def test_pytest_an_ambiguous_name(repo, bisector, suite):
    repo.commit({"tests/test_b.py": "def test_passes(): pass"})
    done = bisector("run", "test_passes")
    assert done.status == 2
    assert "tests/test_b.py::test_passes" in done.err


@pytest.mark.parametrize(
    "written",
    ["python/test/unit/a/test_a.py", "test/unit/a/test_a.py", "test_a.py", "/ci/x/a/test_a.py"],
)
def test_pytest_ids_are_matched_to_workdir(repo, bisector, written):
    repo.commit({"python/test/unit/a/test_a.py": "def test_x(): pass"})
    repo.recipe(test={"runner": "pytest", "workdir": "python/test/unit"})
    assert bisector("run", f"{written}::test_x", "--dry-run").report["tests"] == [
        "a/test_a.py::test_x"
    ]


POISON = """
import lib
context = []
def test_first():
    if lib.N >= 2:
        context.append("lost")
        assert False
def test_victim():
    assert not context and lib.N < 4
"""


def test_a_victim_of_another_test_gets_its_own_culprit(repo, bisector):
    commits = repo.line(4, lambda n: {"lib.py": f"N = {n}", "test_a.py": POISON})
    done = bisector("commits", span(commits), "test_a.py", "--runner=pytest", "--run", PYTEST)
    assert [result["culprit"] for result in done.results] == [commits[2], commits[4]]


@pytest.mark.parametrize(("at_the_end", "culprit"), [("import missing", 1), ("N = 2", 3)])
def test_an_import_error_counts_only_if_the_end_fails_so(repo, bisector, at_the_end, culprit):
    libs = ["N = 1", "import missing", "import missing" if culprit == 1 else "N = 1", at_the_end]
    test = "import lib\ndef test_x(): assert lib.N == 1"
    commits = repo.line(3, lambda n: {"lib.py": libs[n], "test_a.py": test})
    assert (
        bisector("commits", span(commits), "test_x", "--runner=pytest", "--run", PYTEST).culprit
        == commits[culprit]
    )


def test_match_narrows_to_one_failure(repo, bisector):
    commits = repo.line(
        6,
        lambda n: {
            "state": ["true", "echo other; false", "true", "echo Mismatch; false"][min(n, 3)]
        },
    )
    done = bisector("commits", span(commits), "--run", ". ./state", "--match", "Mis+match")
    assert done.culprit == commits[3]


GTEST = r"""
#include <gtest/gtest.h>
#include <fstream>
#include <random>
#include <unistd.h>
TEST(S, Passes) {}
TEST(S, Fails) { EXPECT_EQ(1, 2); }
TEST(S, Crashes) { raise(SIGSEGV); }
TEST(S, Hangs) { pause(); }
TEST(S, Exits) { exit(0); }
TEST(S, Skips) { GTEST_SKIP(); }
TEST(S, Throws) { throw std::runtime_error("no"); }
TEST(S, DISABLED_Off) {}
struct Odd : testing::Test { void TestBody() override { FAIL(); } };
auto odd = testing::RegisterTest("smoke/Conv", "Run/IS=(1.3, -30)_prec:f32", nullptr, nullptr,
    __FILE__, __LINE__, [] { return static_cast<testing::Test*>(new Odd); });
TEST(S, FailsFirst) { static int runs; EXPECT_GT(runs++, 0); }
struct Leaky : testing::Test { static void TearDownTestSuite() { abort(); } };
TEST_F(Leaky, T) {}
struct Unready : testing::Test { static void SetUpTestSuite() { FAIL(); } };
TEST_F(Unready, T) {}
struct P : testing::TestWithParam<int> {};
TEST_P(P, T) { EXPECT_EQ(GetParam(), 0); }
INSTANTIATE_TEST_SUITE_P(I, P, testing::Values(0, 1));
TEST(Conv, Flaky) {
    int number, run = 0;
    std::ifstream("number") >> number;
    std::string counter = std::string(getenv("MARKS")) + "/runs";
    std::ifstream(counter) >> run;
    std::ofstream(counter) << run + 1;
    EXPECT_FALSE(number >= 11 && std::mt19937(run)() % 100 < 7);
}
struct Device : testing::Environment {
    void SetUp() override { ASSERT_FALSE(getenv("NO_DEVICE")); }
};
auto device = testing::AddGlobalTestEnvironment(new Device);
"""


@pytest.fixture(scope="module")
def gtest(tmp_path_factory):
    if not Path("/usr/include/gtest").exists():
        pytest.skip("needs GoogleTest")
    return compiled(tmp_path_factory.mktemp("gtest"), GTEST, "-lgtest", "-lgtest_main")


def test_gtest_no_id_costs_another_its_result(repo, bisector, gtest):
    repo.commit()
    expected = {
        "S.Passes": "pass",
        "S.Fails": "assertion",
        "S.Crashes": "SIGSEGV",
        "S.Hangs": "timeout",
        "S.Exits": "untestable",
        "S.Skips": "untestable",
        "S.Throws": "exception",
        "S.DISABLED_Off": "untestable",
        "Leaky.T": "SIGABRT",
        "Unready.T": "assertion",
        "smoke/Conv.Run/IS=(1.3, -30)_prec:f32": "assertion",
        "S.Missing": "untestable",
        "S.Odd-S.Passes": "untestable",
    }
    done = bisector("run", *expected, "P.T", "--runner=gtest", "--run", gtest, "--timeout=2s")
    assert outcomes(done) == expected | {"I/P.T/0": "pass", "I/P.T/1": "assertion"}


@pytest.mark.parametrize(
    ("command", "outcome"),
    [
        ("{} --gtest_unknown", "untestable"),
        ("NO_DEVICE=1 {}", "untestable"),
        ("{} --gtest_repeat=3", "assertion"),
    ],
)
def test_gtest_reports_that_look_like_a_pass(repo, bisector, gtest, command, outcome):
    repo.commit()
    done = bisector("run", "S.FailsFirst", "--runner=gtest", "--run", command.format(gtest))
    assert outcomes(done) == {"S.FailsFirst": outcome}


def test_gtest_settings_that_hide_tests(repo, bisector, gtest, monkeypatch):
    repo.commit()
    monkeypatch.setenv("GTEST_BRIEF", "1")
    command = f"{gtest} --gtest_fail_fast"
    done = bisector("run", "S.Fails", "S.Crashes", "S.Throws", "--runner=gtest", "--run", command)
    assert outcomes(done) == {
        "S.Fails": "assertion",
        "S.Crashes": "SIGSEGV",
        "S.Throws": "exception",
    }


def test_gtest_a_skip_in_version_1_10(repo, bisector, tmp_path):
    source = "#include <gtest/gtest.h>\nTEST(S, Skips) { GTEST_SKIP(); }\nTEST(S, Passes) {}"
    program = compiled(tmp_path, source, *from_conda("gtest_main", "gtest"))
    repo.commit()
    done = bisector("run", "--runner=gtest", "--run", program)
    assert outcomes(done) == {"S.Skips": "untestable", "S.Passes": "pass"}


@pytest.mark.slow
def test_gtest_a_failure_in_seven_runs_of_a_hundred(repo, bisector, gtest, marks):
    commits = repo.line(16, lambda n: {})
    done = bisector(
        "commits", span(commits), "*Flaky*", "--runner=gtest", "--run", gtest, "--confidence=0.9999"
    )
    assert done.culprit == commits[11]


@needs("ctest")
def test_ctest_no_id_costs_another_its_result(repo, bisector):
    scripts = {
        "a b[1]-(x)": "true",
        "a": "false",
        "crash": "kill -SEGV $$",
        "hang": "sleep 600",
        "aa": "true",
    }
    tests = "".join(
        f'add_test([=[{name}]=] sh -c "{script}")\n' for name, script in scripts.items()
    )
    many = [f"many.{number}" for number in range(12)]
    tests += (
        "".join(f"add_test({name} true)\n" for name in many)
        + "add_test(unbuilt /no/such/program)\n"
    )
    repo.commit({"build/CTestTestfile.cmake": tests})
    done = bisector(
        "run",
        *scripts,
        "many.*",
        "unbuilt",
        "missing",
        "--runner=ctest",
        "--run=ctest --test-dir build",
        "--timeout=2s",
    )
    assert outcomes(done) == dict.fromkeys(["a b[1]-(x)", "aa", *many], "pass") | {
        "a": "failed",
        "crash": "SIGSEGV",
        "hang": "timeout",
        "unbuilt": "untestable",
        "missing": "untestable",
    }


@needs("ctest")
def test_ctest_settings(repo, bisector):
    tests = """
    add_test(regex echo nothing)
    set_tests_properties(regex PROPERTIES PASS_REGULAR_EXPRESSION "timeout;other")
    add_test(slow sleep 1.5)
    add_test(slower sleep 1.5)
    add_test(third sh -c "echo x >> tries; [ $(wc -l < tries) = 3 ]")
    """
    repo.commit({"CTestTestfile.cmake": tests})
    run = "--run=ctest --repeat until-pass:3 --stop-on-failure"
    done = bisector("run", "--runner=ctest", run, "--timeout=2.5s")
    counts = {test: (each["fails"], each["runs"]) for test, each in done.by_test.items()}
    assert counts == {"regex": (3, 3), "slow": (0, 1), "slower": (0, 1), "third": (2, 3)}
    assert outcomes(done)["regex"] == "failed"


@needs("ctest")
def test_ctest_a_fixture_that_fails_is_found_by_halving(repo, bisector):
    def files(n):
        return {
            "CTestTestfile.cmake": f"""
            add_test(prepare {"false" if n >= 7 else "true"})
            add_test(use true)
            set_tests_properties(prepare PROPERTIES FIXTURES_SETUP device)
            set_tests_properties(use PROPERTIES FIXTURES_REQUIRED device)
            """
        }

    commits = repo.line(16, files)
    done = bisector("commits", span(commits), "use", "--runner=ctest", "--min-rate=0.9")
    assert done.only["summary"] == f"stops running at commit {commits[7][:12]} (skipped)"
    assert (done.only["verdict"], done.only["candidates"]) == ("range", commits[7:])
    assert done.builds <= 6


REPORT = """<testsuites><testsuite>
<testcase classname="a.B" name="ok"/><testcase classname="a.B" name="off"><skipped/></testcase>
<testcase classname="a.B" name="bad"><error type="java.io.IOException" message="line 7"/></testcase>
</testsuite></testsuites>"""


def test_junit_goes_by_the_report_whatever_the_exit(repo, bisector):
    repo.commit({"report.xml": REPORT})
    done = bisector(
        "run",
        "a.B.ok",
        "a.B#bad",
        "off",
        "gone",
        "--runner=junit",
        '--run=cp report.xml "$BISECTOR_JUNIT"',
    )
    assert outcomes(done) == {
        "a.B.ok": "pass",
        "a.B#bad": "IOException",
        "off": "untestable",
        "gone": "untestable",
    }
    for script in ("true", "false"):
        assert outcomes(bisector("run", "ok", "--runner=junit", "--run", script)) == {
            "ok": "untestable"
        }


def test_junit_retries_sections_and_near_names(repo, bisector):
    report = """<testsuite>
    <testcase classname="A" name="flaky"><flakyFailure type="a.BadError"/></testcase>
    <testcase classname="A" name="bad"><failure/><rerunFailure/><rerunFailure/></testcase>
    <testcase classname="A" name="whole"/>
    <testcase classname="A" name="whole/part"><failure/></testcase>
    <testcase classname="A" name="only/a/part"/>
    </testsuite>"""
    repo.commit({"report.xml": report})
    ids = "flaky", "bad", "whole", "A.only", "A.flakey"
    done = bisector("run", *ids, "--runner=junit", '--run=cp report.xml "$BISECTOR_JUNIT"')
    counts = [(each["fails"], each["runs"]) for each in done.results]
    assert counts == [(1, 2), (3, 3), (1, 1), (0, 1), (0, 0)]
    assert "the nearest names: A.flaky" in done.by_test["A.flakey"]["excerpt"]


def test_junit_a_crash_is_pinned_on_one_id(repo, bisector):
    repo.commit({"report.xml": REPORT})
    script = 'case "$*" in *bad*) kill -SEGV $$;; esac; cp report.xml "$BISECTOR_JUNIT"'
    assert outcomes(bisector("run", "ok", "bad", "--runner=junit", "--run", script)) == {
        "ok": "pass",
        "bad": "SIGSEGV",
    }


def test_command_follows_git_bisect_run(repo, bisector):
    repo.commit()
    done = bisector(
        "run", "0", "1", "125", "126", "127", "139", "255", "--run", "exit $BISECTOR_TEST"
    )
    assert list(outcomes(done).values()) == [
        "pass",
        "exit 1",
        *["untestable"] * 3,
        "SIGSEGV",
        "exit 255",
    ]


def test_command_ids_stay_text(repo, bisector, marks):
    repo.commit()
    ids = ['$(touch "$MARKS/pwned")', "a 'b' \"c\"; d", "*", "${HOME}"]
    assert (
        bisector("run", *ids, "--run", 'printf "%s\\n" "$BISECTOR_TEST" >> "$MARKS/ids"').status
        == 0
    )
    assert lines(marks / "ids") == ids
    assert not (marks / "pwned").exists()


def test_a_module_that_stops_importing_does_not_drop_out_of_the_suite(repo, bisector):
    files = {"test_a.py": "def test_a(): pass", "test_b.py": "from m import f\ndef test_b(): pass"}
    commits = repo.line(1, lambda n: files | {"m.py": "" if n else "f = 1"})
    repo.recipe(test={"runner": "pytest", "run": f"{PYTEST}  # a comment"})
    assert bisector("run").by_test["test_b.py"]["outcome"] == "fail"
    results = bisector("commits", span(commits), "--min-rate=0.9").by_test
    assert results["test_b.py::test_b"]["culprit"] == commits[1]


@pytest.mark.parametrize("command", ["python3 check.py", "sh check.sh", "bash check.sh"])
def test_command_a_missing_script_is_absent(repo, bisector, command):
    commits = repo.line(2, lambda n: {"check.py": "", "check.sh": ""} if n else {})
    done = bisector("commits", span(commits), "--run", command, "--min-rate=0.9")
    assert (done.only["change"], done.only["behaviour"]) == (None, "pass")
    assert f"--overlay {commits[2][:12]}:{command.split()[1]}" in done.notes


def test_command_ids_that_would_be_ignored(repo, bisector):
    repo.commit()
    assert "add --runner pytest" in bisector("run", "test_a.py::test_a", "--run", PYTEST).err
    assert "does not seem to use its ID" in bisector("run", "a", "--run", "true").err


def test_a_misspelt_id_costs_only_the_ends(repo, bisector):
    commits = repo.line(16, lambda n: {})
    done = bisector("commits", span(commits), "tset.sh", "--run", 'sh "$1"')
    assert (done.only["verdict"], done.builds) == ("untestable", 2)
    assert "absent at both ends" in done.notes


SUBTESTS = """
import pytest
N = int(open("number").read())
def test_breaks(subtests):
    with subtests.test("gpu"): pytest.skip("no device")
    with subtests.test("cpu"): assert N < 1
def test_wakes(subtests):
    with subtests.test("gpu"): assert pytest.skip("not yet") if N < 1 else False
    with subtests.test("cpu"): pass
def test_only_skips(subtests):
    with subtests.test("gpu"): pytest.skip("no device")
"""


def test_pytest_a_subtest_that_skips_hides_no_other(repo, bisector):
    commits = repo.line(1, lambda n: {"test_a.py": SUBTESTS})
    options = "--runner=pytest", f"--run={PYTEST}", "--min-rate=1"
    results = bisector("commits", span(commits), "test_a.py", *options).by_test
    assert results["test_a.py::test_breaks"]["culprit"] == commits[1]
    assert results["test_a.py::test_wakes"]["verdict"] != "found"  # it has never passed
    assert results["test_a.py::test_only_skips"]["verdict"] == "untestable"
