"""--tests-from: logs, reports and skip lists as users have them."""

import io
import subprocess
import sys

import pytest
from support import PYTEST, span

from bisector.errors import UsageError
from bisector.runners import RUNNERS
from bisector.runners.idfiles import read_contents, read_ids

SUITE = """
import pytest

pytestmark = pytest.mark.quick

def test_passes(): pass

@pytest.mark.parametrize("value", ["a - b", "x::y", "[1]"])
def test_odd(value): raise KeyError("this - that]")

class TestGroup:
    def test_method(self): assert 0
"""
FAILING = {
    *(f"tests/test_a.py::test_odd[{value}]" for value in ("a - b", "x::y", "[1]")),
    "tests/test_a.py::TestGroup::test_method",
}
GTEST_LOG = """\
[==========] Running 4 tests from 2 test suites.
[ RUN      ] Math.Adds
[       OK ] Math.Adds (0 ms)
[ RUN      ] Sizes/Conv.Matches/0
[  FAILED  ] Sizes/Conv.Matches/0, where GetParam() = 4 (12 ms)
[  FAILED  ] 1 test, listed below:
[  FAILED  ] Sizes/Conv.Matches/0, where GetParam() = 4
[ RUN      ] Math.Crashes
"""
CTEST_LOG = """\
Test project /build
1/3 Test #1: fine .............................   Passed    0.01 sec
2/3 Test #2: conv [fp16] ......................***Failed    0.01 sec
[  FAILED  ] Inner.Name (0 ms)
The following tests FAILED:
\t  2 - conv [fp16] (Failed)
\t  3 - slow (Timeout)
\t  4 - dependent (Not Run)
"""
SKIP_LIST = """\
# https://example.com/issues/1
a/test_x.py::test_dot[1-64 # SKIP é]  # since 821

a/test_x.py::test_all
a/test_x.py::test_op[r"128-.*"]@regexp
full:H100/b/test_y.py::test_big SKIP (a reason that says SKIP)
b/test_z.py -k "not slow" SKIP # (https://example.com/issues/2)
b/one.py b/two.py TIMEOUT (90)
"""
LISTED = [
    "a/test_x.py::test_dot[1-64 # SKIP é]",
    "a/test_x.py::test_all",
    'a/test_x.py::test_op[r"128-.*"]@regexp',
    "b/test_y.py::test_big",
    'b/test_z.py -k "not slow"',
    "b/one.py",
    "b/two.py",
]
SAVED = {
    "clean": str.encode,
    "crlf": lambda text: text.replace("\n", "\r\n").encode(),
    "bom": lambda text: text.encode("utf-8-sig"),
    "powershell": lambda text: text.replace("\n", "\r\n").encode("utf-16"),
    "copied from a page": lambda text: text.replace(" ", "\xa0").encode(),
    "trailing spaces": lambda text: text.replace("\n", "  \n").rstrip().encode(),
}
STAMP = "2026-05-25T01:35:35.2997019Z "


def ids(data, runner):
    return list(dict.fromkeys(entry.test for entry in read_ids("file", data, runner).entries))


@pytest.fixture
def pytest_output(repo):
    def run(*options):
        repo.write({"tests/test_a.py": SUITE})
        command = [sys.executable, "-m", "pytest", *options]
        return subprocess.run(command, cwd=repo.path, capture_output=True, text=True).stdout

    return run


@pytest.mark.parametrize("options", ["-q", "-v -rN", "-v -rN -p xdist -n2", "--color=yes"])
def test_real_pytest_logs(pytest_output, options):
    assert set(ids(pytest_output(*options.split()).encode(), "pytest")) == FAILING


def test_a_pytest_that_crashed():
    log = b"a.py::test_ok PASSED [ 50%]\na.py::test_seg Fatal Python error: Segmentation fault"
    assert ids(log, "pytest") == ["a.py::test_seg"]


def test_a_real_junit_report(repo, pytest_output):
    pytest_output("--junitxml=report.xml")
    assert set(ids((repo.path / "report.xml").read_bytes(), "pytest")) == FAILING


@pytest.mark.parametrize("prefix", [STAMP, f"unit tests\tUNKNOWN STEP\t{STAMP}"])
def test_github_actions_logs(pytest_output, prefix):
    lines = ["##[group]Run pytest", *pytest_output("--color=yes").splitlines()]
    log = "".join(f"{prefix}{line}\r\n" for line in lines)
    assert set(ids(log.encode("utf-8-sig"), "pytest")) == FAILING
    assert set(ids(log.replace("\x1b", "^[").encode(), "pytest")) == FAILING


@pytest.mark.parametrize("save", SAVED.values(), ids=SAVED)
@pytest.mark.parametrize(
    ("content", "runner", "expected"),
    [
        (GTEST_LOG, "gtest", ["Sizes/Conv.Matches/0", "Math.Crashes"]),
        (CTEST_LOG, "ctest", ["conv [fp16]", "slow", "dependent"]),
        (SKIP_LIST, "pytest", LISTED),
    ],
    ids=["gtest", "ctest", "skip list"],
)
def test_as_windows_and_editors_save_them(save, content, runner, expected):
    assert ids(save(content), runner) == expected


PREFIXES = {
    "none": "",
    "Buildkite": "\x1b_bk;t=19000000000{n:02}\x07",
    "GitLab": "2031-01-02T03:04:{n:02}.000001Z 0{n}O ",
    "Jenkins": "[2031-01-02T03:04:{n:02}.001Z] ",
    "a clock": "03:04:{n:02} ",
    "compose": "gpu-tests-1  | ",
    "BuildKit": "#12 {n}.34 ",
    "syslog": "Jan  2 03:04:{n:02} rig7 nightly[81]: ",
    "kubectl": "[pod/ci-7f9c/main] ",
    "TeamCity": "[03:04:{n:02}]i:\t [Step 2/3] ",
}
LOGS = {
    "unittest": (
        """\
test_add (tests.test_a.T) ... ok
test_doc (tests.test_a.T)
Has a docstring. ... FAIL
ERROR: test_b (unittest.loader._FailedTest)
ERROR: pkg.test_c (unittest.loader._FailedTest.pkg.test_c)
ERROR: setUpClass (tests.test_a.Device)
ERROR: setUpModule (tests.test_d)
FAIL: test_doc (tests.test_a.T)
FAIL: test_sub (tests.test_a.T.test_sub) [big] (dtype=(np.float32))
FAIL [0.002s]: test_op_cuda (__main__.TestOpsCUDA.test_op_cuda)
Traceback (most recent call last):
  File "/ci/torch/testing/test_util.py", line 3, in test_wrapper
  File "/ci/test/test_ops.py", line 6, in test_op
AssertionError: no
UNEXPECTED SUCCESS: test_mended (__main__.T.test_mended)
Ran 9 tests in 0.001s
Running tests under Python 3.12.1: /ci/bin/python
[ RUN      ] K.test_subtest_skips
[ RUN      ] K.test_cast0 (width=16)
[  FAILED  ] K.test_cast0 (width=16)
[ RUN      ] K.test_named_1.5 (x)y
[  FAILED  ] K.test_named_1.5 (x)y
[ RUN      ] K.test_crashes
Running tests under Python 3.12.1: /ci/bin/python
Ran 0 tests in 0.000s
test_hangs (tests.test_a.T.test_hangs) ... opening the device
""",
        [
            *("test_b.py", "pkg/test_c.py", "tests/test_a.py::Device", "tests/test_d.py"),
            *("tests/test_a.py::T::test_doc", "tests/test_a.py::T::test_sub"),
            *("/ci/test/test_ops.py::TestOpsCUDA::test_op_cuda", "T::test_mended"),
            *("K::test_cast0", "K::test_named_1.5 (x)y", "K::test_crashes"),
            "tests/test_a.py::T::test_hangs",
        ],
    ),
    "gtest": (GTEST_LOG, ["Sizes/Conv.Matches/0", "Math.Crashes"]),
    "ctest": (
        CTEST_LOG + "    Start 5: never ends\n",
        ["conv [fp16]", "slow", "dependent", "never ends"],
    ),
    "lit": (
        """\
PASS: K :: a.mlir (1 of 3)
FAIL: K :: b.mlir (2 of 3)
[  FAILED  ] Inner.Name (0 ms)
Unsupported Tests (1):
  K :: c.mlir
Timed Out Tests (1):
  K Unit :: ./Tests/0/1

Total :: none
""",
        ["K :: b.mlir", "K Unit :: ./Tests/0/1"],
    ),
    "bazel": (
        """\
FAIL: //a:cut_off (see /logs/test.log)
FAILED a/inner.py::test_x - assert 0
//a:fine            (cached) PASSED in 0.4s
//a:unbuilt         FAILED TO BUILD
@@//a:flaky         FLAKY, failed in 1 out of 2 in 2.0s
@lib//b/c:slow      TIMEOUT in 300.0s
""",
        ["//a:cut_off", "//a:flaky", "@lib//b/c:slow"],
    ),
    "pytest": (
        """\
===== test session starts =====
collecting ... collected 6 items
Running 2 items in this shard: a.py::test_1, a.py::test_listed
a.py::test_1 <- test/a.py PASSED [0.1s] [ 10%]
a.py::test_2[x y] FAILED [1.2s] [ 20%]
a.py::test_3 opening the device
PASSED
a.py::test_4
----- live log call -----
ERROR    root:a.py:3 harmless
FAILED                         [ 40%]
===== FAILURES =====
E       FAILED inner.py::test_quoted - assert 0
===== warnings summary =====
a.py::test_warns
===== short test summary info =====
SKIPPED [1] a.py:3: no device
FAILED [0.4200s] a.py::T::test_5[1] - ValueError: see [b.py::c]
SUBFAILED(i=1) a.py::test_6 - AssertionError
FAILED CONSISTENTLY: a.py::test_7
ERROR b.py - ImportError
===== test session starts =====
scheduling tests via LoadGroupScheduling
a.py::test_hangs
b.py::test_8@gpu0
[gw1] [ 50%] FAILED b.py::test_8@gpu0
""",
        [
            *(
                f"a.py::{name}"
                for name in ("test_2[x y]", "test_4", "T::test_5[1]", "test_6", "test_7")
            ),
            *("b.py", "b.py::test_8", "a.py::test_hangs"),
        ],
    ),
}


@pytest.mark.parametrize("prefix", PREFIXES.values(), ids=PREFIXES)
@pytest.mark.parametrize("runner", LOGS)
def test_logs_behind_any_prefix(runner, prefix):
    log, expected = LOGS[runner]
    data = "".join(f"{prefix.format(n=n)}{line}\n" for n, line in enumerate(log.splitlines()))
    assert ids(data.encode(), runner) == ids(data.encode(), None) == expected
    assert read_ids("file", data.encode(), None).writer == runner


EXCERPTS = {
    "TAP": (
        "TAP version 13\n1..4\nok 1 - add\nnot ok 2 \u2013 scan it\0\nnot ok 3 - x # TODO\n"
        "not ok 4\nnot ok 5 - cast # 3ms",
        None,
        ["scan it", "cast"],
    ),
    "cargo": (
        "running 2 tests\ntest a::copy ... ok\ntest a::scale ... FAILED\n\n"
        "test result: FAILED. 1 passed; 1 failed; 0 ignored; finished in 0.10s",
        None,
        ["a::scale"],
    ),
    "go": ("=== RUN   TestScan\n--- FAIL: TestScan (0.00s)\nFAIL", None, ["TestScan"]),
    "a live log that aborts": (
        "a.py::T::test_split \n----- live log call -----\nINFO no device\n"
        'Fatal Python error: Aborted\n  File "/ci/rt/client.py", line 16 in connect',
        "pytest",
        ["a.py::T::test_split"],
    ),
    "absltest with no banner": (
        "[ RUN      ] K.test_scan\n[  FAILED  ] K.test_scan\nRan 1 test in 0.001s",
        "unittest",
        ["K::test_scan"],
    ),
    "GoogleTest between two of absltest": (
        "Running tests under Python 3.12.1: python\nRan 0 tests in 0.000s\n"
        "[ RUN      ] K.test_scan\n[  FAILED  ] K.test_scan (1 ms)\nRan 1 test in 0.001s",
        "gtest",
        ["K.test_scan"],
    ),
}


@pytest.mark.parametrize("prefix", ["", STAMP, "gpu-1  | "])
@pytest.mark.parametrize(("log", "writer", "expected"), EXCERPTS.values(), ids=EXCERPTS)
def test_excerpts_and_the_logs_of_other_tools(log, writer, expected, prefix):
    data = "".join(f"{prefix}{line}\n" for line in log.splitlines()).encode()
    assert ids(data, None) == ids(data, "command") == expected
    assert read_ids("file", data, None).writer == writer


@pytest.mark.parametrize("runner", RUNNERS)
@pytest.mark.parametrize(
    "log",
    ["1..2\nok 1\nok 2", "add OK\nscan FAILED", "PASS: add\nFAIL: scan", "scan\n1 failing", "a ok"],
)
def test_a_log_that_cannot_be_read_is_no_list(runner, log):
    with pytest.raises(UsageError, match=r"not a test ID|no line that bisector can read"):
        ids(log.encode(), runner)


@pytest.mark.parametrize("runner", ["pytest", "unittest"])
@pytest.mark.parametrize(
    ("attributes", "expected"),
    [
        ('classname="K" name="test_a" file="k_test.py"', "k_test.py::K::test_a"),
        ('classname="K" name="test_a" file="../lib/decorators.py"', "K::test_a"),
        ('classname="__main__.K" name="test_a0 (width=16)"', "K::test_a0"),
        ('classname="t.test_k.K" name="test_a" file="t/test_base.py"', "t/test_k.py::K::test_a"),
    ],
)
def test_junit_reports_of_pytorch_and_absltest(runner, attributes, expected):
    xml = f"<testsuite><testcase {attributes}><failure/></testcase></testsuite>"
    assert ids(xml.encode(), runner) == [expected]


@pytest.mark.parametrize("encoding", ["utf-8", "utf-16"])
@pytest.mark.parametrize("runner", LOGS)
def test_of_a_long_log_only_what_matters_is_kept(runner, encoding):
    log, expected = LOGS[runner]
    noise = "g++ -O2 -c kernel.cc -o kernel.o\n" * 20_000
    kept = read_contents("file", io.BytesIO(f"{noise}{log}\n{noise}".encode(encoding)))
    assert ids(kept, runner) == ids(kept, None) == expected
    assert len(kept) < len(log) + 10_000


@pytest.mark.parametrize(
    ("runner", "content", "expected"),
    [
        (
            "command",
            "# board A\nimage.blit, FAIL\nspec@a (b, c),Crash",
            ["image.blit", "spec@a (b, c)"],
        ),
        (
            "command",
            "tests/a.sh\n./b.sh  # FAILED c.py::d\nfp16 large",
            ["tests/a.sh", "./b.sh", "fp16 large"],
        ),
        ("ctest", "conv [fp16]\nS.T/(1,2,3)", ["conv [fp16]", "S.T/(1,2,3)"]),
        ("catch2", "Scenario: it adds.\n[gpu]", ["Scenario: it adds.", "[gpu]"]),
        ("pytest", "a.py::b\na.py::c\n\n2 tests collected in 0.1s", ["a.py::b", "a.py::c"]),
        ("lit", "K :: a/b.mlir\ntest/c.ll", ["K :: a/b.mlir", "test/c.ll"]),
        ("bazel", "//a:b\n//c/...", ["//a:b", "//c/..."]),
    ],
)
def test_lists(runner, content, expected):
    assert ids(content.encode(), runner) == expected


@pytest.mark.parametrize("runner", RUNNERS)
@pytest.mark.parametrize(
    "line",
    [
        "[ 12%] Building CXX object lib/a.o",
        "[3/40] Linking liba.so",
        "-- The C compiler identification is GNU 12.2.0",
        "g++ -O2 -c a.cc",
        "make: *** [Makefile:3: all] Error 1",
        "2031-01-02T03:04:05Z Cloning",
        "smoke,unit.test_gemm.TestGemm,test_int8",
        '{"tests": ["a"]}',
        "\x00\x01",
    ],
)
def test_what_is_no_list_is_refused_at_its_first_odd_line(runner, line):
    with pytest.raises(UsageError, match="file:3: not a test ID"):
        ids(f"# a comment\nfirst\n{line}\nlast\n".encode(), runner)


@pytest.mark.parametrize("content", ["", "# nothing\n", "===== 3 passed in 0.1s =====\n"])
def test_a_file_with_no_ids_says_what_was_looked_for(content):
    with pytest.raises(UsageError, match="Looked for failures in the logs of pytest"):
        ids(content.encode(), "pytest")


def test_files_and_standard_input_fold_and_follow_workdir(repo, bisector):
    repo.commit({"python/test/test_a.py": ""})
    repo.write({"skip.txt": "python/test/test_a.py::test_1\ntest_a.py::test_2\n"})
    repo.recipe(test={"runner": "pytest", "workdir": "python/test"})
    sources = ("--tests-from", "skip.txt", "--tests-from", "-")
    done = bisector("run", "--dry-run", *sources, input="FAILED test/test_a.py::test_1 - boom\n")
    assert done.report["tests"] == ["test_a.py::test_1", "test_a.py::test_2"]


def test_the_log_says_which_failure_is_meant(repo, bisector):
    bodies = ["pass", "raise KeyError", "raise KeyError", "raise OSError"]
    commits = repo.line(3, lambda n: {"test_a.py": f"def test_it(): {bodies[n]}"})
    repo.recipe(test={"runner": "pytest", "run": PYTEST})
    log = "FAILED test_a.py::test_it - KeyError: 3\n"
    assert bisector("commits", span(commits), "--tests-from", "-", input=log).culprit == commits[1]
