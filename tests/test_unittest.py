"""The real unittest and absltest."""

import sys
from pathlib import Path

import pytest
from support import outcomes, span

from bisector.recipe import schema
from bisector.runners import runner_for

SUITE = """
import os, signal, time, unittest
import lib

class Kinds(unittest.TestCase):
    def test_passes(self): print("took 12 ms")
    def test_fails(self): self.assertEqual(1, 2)
    def test_raises(self): raise KeyError(1)
    def test_crashes(self): os.kill(os.getpid(), signal.SIGSEGV)
    def test_exits(self): os._exit(0)
    @unittest.skip("no device")
    def test_skips(self): pass
    @unittest.expectedFailure
    def test_known(self): self.fail()
    @unittest.expectedFailure
    def test_mended(self): pass
    def test_subtest_fails(self):
        with self.subTest(1): self.skipTest("no device")
        with self.subTest(2): raise ValueError
    def test_subtest_skips(self):
        with self.subTest(1): self.skipTest("no device")
        with self.subTest(2): pass
    def test_subtests_skip(self):
        with self.subTest(1): self.skipTest("no device")

class NoSetUp(unittest.TestCase):
    @classmethod
    def setUpClass(cls): raise OSError("no device")
    def test_it(self): pass

class NoTearDown(unittest.TestCase):
    @classmethod
    def tearDownClass(cls): raise OSError("no device")
    def test_it(self): pass
"""
MAIN = "\nif __name__ == '__main__': unittest.main()\n"
EXPECTED = {
    "Kinds::test_passes": "pass",
    "Kinds::test_fails": "AssertionError",
    "Kinds::test_raises": "KeyError",
    "Kinds::test_crashes": "SIGSEGV",
    "Kinds::test_exits": "untestable",
    "Kinds::test_skips": "untestable",
    "Kinds::test_known": "untestable",
    "Kinds::test_mended": "unexpected success",
    "Kinds::test_subtest_fails": "ValueError",
    "Kinds::test_subtest_skips": "pass",
    "Kinds::test_subtests_skip": "untestable",
    "NoSetUp::test_it": "OSError",
    "NoTearDown::test_it": "at exit: OSError",
}
KERNELS = """
from absl.testing import absltest, parameterized
N = int(open("number").read())
class KernelTest(parameterized.TestCase):
    def test_add(self): self.create_tempdir()  # only once absltest has parsed its flags
    def test_scan(self): self.assertLess(N, 2)
    @parameterized.parameters(dict(width=16), dict(width=32))
    def test_cast(self, width): self.assertTrue(width == 32 or N < 2)
    @parameterized.named_parameters(("_f32[1.5] $(touch pwned)", 2))
    def test_dot(self, limit): self.assertLess(N, limit)
if __name__ == "__main__": absltest.main()
"""


@pytest.fixture(autouse=True)
def this_python(monkeypatch):
    monkeypatch.setenv("PATH", str(Path(sys.executable).parent), prepend=":")


@pytest.mark.parametrize(
    ("run", "main"),
    [
        (None, ""),
        (None, MAIN),
        ("PYTHONPATH=. python -W ignore", MAIN),
        ("python -m unittest -v -f -b", MAIN),
        ("python -m unittest discover -s test", ""),
        ('cd test && PYTHONPATH=.. python test_a.py "$@" -v  # a comment', MAIN),
    ],
    ids=["default", "default with main", "interpreter", "module", "discover", "script"],
)
def test_every_kind_of_result(repo, bisector, run, main):
    repo.commit({"test/test_a.py": SUITE + main, "lib.py": ""})
    repo.recipe(test={"runner": "unittest", "run": run})
    assert outcomes(bisector("run")) == EXPECTED
    runner = runner_for(schema.Test(runner="unittest", run=run))
    by_hand = repo.sh(runner.manual_command("test/test_a.py::Kinds::test_fails", repo.path))
    assert "Ran 1 test" in by_hand.stderr
    assert "1 != 2" in by_hand.stderr


def test_names_as_people_type_them(repo, bisector):
    repo.commit({"pkg/__init__.py": "", "pkg/test_a.py": f"from . import lib{SUITE}{MAIN}"})
    repo.commit({"lib.py": "", "pkg/lib.py": ""})
    names = {
        "pkg.test_a.Kinds.test_known": ("Kinds::test_known", "AssertionError"),
        "pkg/test_a.py Kinds.test_mended": ("Kinds::test_mended", "pass"),
        "test_a.py::Kinds::test_fails": ("Kinds::test_fails", "AssertionError"),
        "Kinds.test_passes": ("Kinds::test_passes", "pass"),
        "test_raises": ("Kinds::test_raises", "KeyError"),
        "NoSetUp": ("NoSetUp::test_it", "OSError"),
        "pkg.test_a.Kinds.test_gone": ("Kinds::test_gone", "untestable"),
    }
    assert outcomes(bisector("run", "--runner=unittest", *names)) == dict(names.values())
    measured = bisector("run", "--runner=unittest", "test_passes", "--metric", r"took (\d+)")
    assert measured.only["median"] == 12


@pytest.mark.parametrize("main", ["", MAIN], ids=["module", "script"])
def test_files_that_do_not_import(repo, bisector, main):
    starts = {"a": "import missing", "b": "1 / 0", "c": "raise unittest.SkipTest('no device')"}
    repo.commit({f"t/test_{n}.py": f"import unittest\n{line}{main}" for n, line in starts.items()})
    done = bisector("run", "--runner=unittest", *(f"t/test_{n}.py::T::test_{n}" for n in starts))
    assert outcomes(done) == {
        "T::test_a": "on import: ImportError",
        "T::test_b": "on import: ZeroDivisionError",
        "T::test_c": "untestable",
    }


def test_a_hang_costs_no_other_its_result(repo, bisector):
    tests = "def test_a(s): pass\n def test_b(s): time.sleep(600)\n def test_c(s): pass"
    repo.commit({"test_a.py": f"import time, unittest\nclass T(unittest.TestCase):\n {tests}"})
    repo.recipe(test={"runner": "unittest", "timeout": "2s", "startup": "4s"})
    expected = {"T::test_a": "pass", "T::test_b": "timeout", "T::test_c": "pass"}
    assert outcomes(bisector("run")) == expected


@pytest.mark.parametrize("options", ["2>&1", "--xml_output_file=/dev/stdout"])
def test_absltests_log_is_all_that_a_search_needs(repo, bisector, options):
    commits = repo.line(3, lambda n: {"test/kernel_test.py": KERNELS})
    log = repo.sh(f"python test/kernel_test.py {options}").stdout
    done = bisector("commits", span(commits), "--min-rate=1", "--tests-from=-", input=log)
    names = "test_scan", "test_cast0", "test_dot_f32[1.5] $(touch pwned)"
    assert {test: result["culprit"] for test, result in done.by_test.items()} == {
        f"test/kernel_test.py::KernelTest::{name}": commits[2] for name in names
    }
    for result in done.results:
        assert "FAILED (failures=1)" in repo.sh(result["test_command"]).stderr
    assert not (repo.path / "pwned").exists()


def test_absltest_runs_its_own_main(repo, bisector):
    repo.line(2, lambda n: {"test/kernel_test.py": KERNELS})
    done = bisector("run", "--runner=unittest", "KernelTest.test_cast", "test_add")
    assert outcomes(done) == {
        "KernelTest::test_add": "pass",
        "KernelTest::test_cast0": "AssertionError",
        "KernelTest::test_cast1": "pass",
    }


@pytest.mark.parametrize("options", ["", "-v"])
def test_the_log_of_a_crash(repo, bisector, options):
    repo.commit({"test_a.py": SUITE, "lib.py": ""})
    log = repo.sh(f"python -X faulthandler -m unittest {options}").stderr
    done = bisector("run", "--tests-from=-", input=log)
    assert outcomes(done) == {"Kinds::test_crashes": "SIGSEGV"}
    assert "Taking --runner unittest" in done.err


def test_a_failed_doctest_is_not_dropped_in_silence(repo, bisector):
    repo.commit({"tests/test_a.py": ""})
    log = "FAIL: test_b (tests.test_a.T.test_b)\nFAIL: scan (kernels.core)\nRan 2 tests in 0.1s\n"
    done = bisector("run", "--tests-from=-", "--dry-run", input=log)
    assert done.report["tests"] == ["tests/test_a.py::T::test_b"]
    assert "no test ID for these failures: scan (kernels.core)." in done.err
