"""The real lit."""

import subprocess
import sys
from pathlib import Path

import pytest
from support import compiled, needs, outcomes, span

LIT = str(Path(sys.executable).with_name("lit"))
SUITE = {
    "test/lit.cfg.py": """
import lit.formats
config.name = "KERN (x)"
config.test_format = lit.formats.ShTest()
config.suffixes = [".mlir"]
""",
    "test/Lower/add.mlir": "RUN: echo took 12 ms",
    "test/Lower/add.mlir+.mlir": "RUN: false",
    "test/Lower/dot.mlir": "RUN: sh -c 'echo wrong result; exit 1'",
    "test/crash.mlir": "RUN: sh -c 'kill -SEGV $$'",
    "test/gpu.mlir": "REQUIRES: gpu\nRUN: true",
    "test/known.mlir": "XFAIL: *\nRUN: false",
    "test/mended.mlir": "XFAIL: *\nRUN: true",
    "test/retry.mlir": "ALLOW_RETRIES: 2\nRUN: sh -c '! mkdir %t.once'",
}


def by_path(done):
    return {test.partition(" :: ")[2] or test: each for test, each in outcomes(done).items()}


@pytest.fixture
def suite(repo):
    repo.commit(SUITE)
    repo.recipe(test={"runner": "lit", "run": LIT, "timeout": "4s"})


def test_every_kind_of_result(repo, bisector, suite):
    repo.commit({"test/hang.mlir": "RUN: sleep 600"})
    done = bisector("run")
    assert by_path(done) | {"retry.mlir": "pass"} == {
        "Lower/add.mlir": "pass",
        "Lower/add.mlir+.mlir": "failed",
        "Lower/dot.mlir": "failed",
        "crash.mlir": "SIGSEGV",
        "gpu.mlir": "untestable",
        "hang.mlir": "timeout",
        "known.mlir": "untestable",
        "mended.mlir": "XPASS",
        "retry.mlir": "pass",
    }
    assert "wrong result" in done.by_test["KERN (x) :: Lower/dot.mlir"]["excerpt"]


def test_names_retries_and_metrics(bisector, suite):
    names = "test/known.mlir", "KERN (x) :: mended.mlir", "retry.mlir", "test/Lower/", "gone.mlir"
    done = bisector("run", *names, f"--run={LIT} -sv test")
    assert by_path(done) == {
        "known.mlir": "failed",
        "mended.mlir": "pass",
        "retry.mlir": "retried",
        "Lower/add.mlir": "pass",
        "Lower/add.mlir+.mlir": "failed",
        "Lower/dot.mlir": "failed",
        "gone.mlir": "untestable",
    }
    assert bisector("run", "add.mlir", "--metric", r"^# . took (\d+)").only["median"] == 12


@pytest.mark.parametrize("options", ["", "-v", "-s", "--xunit-xml-output=/dev/stderr"])
def test_its_logs(repo, bisector, suite, options):
    done = subprocess.run(
        [LIT, "test", *options.split()], cwd=repo.path, capture_output=True, text=True
    )
    log = done.stderr if "xml" in options else done.stdout
    assert sorted(bisector("run", "--dry-run", "--tests-from=-", input=log).report["tests"]) == [
        f"KERN (x) :: {path}.mlir" for path in ("Lower/add.mlir+", "Lower/dot", "crash", "mended")
    ]


def test_a_log_is_all_that_a_search_needs(repo, bisector, monkeypatch):
    dot = "test/Lower/dot.mlir"
    commits = repo.line(6, lambda n: SUITE | {dot: f"RUN: test {n} -lt 4"})
    monkeypatch.setenv("PATH", str(Path(LIT).parent), prepend=":")
    log = "Failed Tests (1):\n  KERN (x) :: Lower/dot.mlir\n"
    done = bisector("commits", span(commits), "--tests-from=-", input=log)
    assert done.culprit == commits[4]
    assert "--runner lit" in done.only["reproduce"]


UNIT_SUITE = """
import lit.formats
config.name = "Unit"
config.test_format = lit.formats.GoogleTest(".", "Tests")
"""
UNIT_TESTS = """
#include <csignal>
#include <fstream>
#include <gtest/gtest.h>
TEST(Math, Adds) {}
TEST(Math, Scans) { int n; std::ifstream("number") >> n; EXPECT_LT(n, 2); }
TEST(Math, Crashes) { if (std::ifstream("crash")) raise(SIGSEGV); }
struct Conv : testing::TestWithParam<int> {};
TEST_P(Conv, Runs) { EXPECT_EQ(GetParam(), 1); }
INSTANTIATE_TEST_SUITE_P(Sizes, Conv, testing::Values(1, 2));
"""


@needs("g++")
def test_its_googletest_format(repo, bisector, tmp_path):
    program = compiled(tmp_path, UNIT_TESTS, "-lgtest_main", "-lgtest")
    start = f'#!/bin/sh\ncd "$(dirname "$0")/../.."; exec {program} "$@"'
    files = {"unit/lit.cfg.py": UNIT_SUITE, "unit/Support/KernTests": start}
    commits = repo.line(3, lambda n: files)
    repo.recipe(test={"runner": "lit", "run": f"{LIT} unit"})
    kern = "Unit :: Support/./KernTests/"

    log = repo.sh(f"{LIT} unit").stdout
    done = bisector("commits", span(commits), "--min-rate=1", "--tests-from=-", input=log)
    assert set(done.by_test) == {f"{kern}Math/Scans", f"{kern}Sizes/Conv/Runs/1"}
    scans = done.by_test[f"{kern}Math/Scans"]
    assert scans["culprit"] == commits[2]
    assert "Failed: 1" in repo.sh(scans["test_command"]).stdout

    repo.commit({"crash": ""})
    expected = {"Math/Adds": "pass", "Math/Crashes": "SIGSEGV", "Math/Gone": "untestable"}
    done = bisector("run", *(f"KernTests/{name}" for name in expected))
    assert outcomes(done) == {kern + name: outcome for name, outcome in expected.items()}
    assert bisector("run").by_test[kern]["outcome"] == "fail"
