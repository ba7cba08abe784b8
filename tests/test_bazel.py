"""The real Bazel, with a test rule of our own, since those of its makers are downloads."""

import os
import subprocess

import pytest
from support import needs, outcomes, span

from bisector.recipe.schema import Recipe
from bisector.runners import runner_for

pytestmark = needs("bazel")

RULE = """
def _write(ctx):
    script = "#!/bin/sh\\n" + ctx.attr.script
    ctx.actions.write(ctx.outputs.executable, script, is_executable = True)
    return [DefaultInfo(runfiles = ctx.runfiles(ctx.files.data))]

script_test = rule(
    _write,
    test = True,
    attrs = {"script": attr.string(), "data": attr.label_list(allow_files = True)},
)
"""
TARGETS = """
script_test(name = "kern", script = "echo took 12 ms")
script_test(name = "gemm_test", script = "echo wrong result; exit 1")
script_test(name = "hang", script = "sleep 600", tags = ["manual"])
script_test(name = "unbuilt", script = "true", data = ["gone.txt"])
script_test(name = "retried", script = "! mkdir {marks}/once", flaky = True)
script_test(name = "sharded", shard_count = 2,
            script = "touch $TEST_SHARD_STATUS_FILE; exit $TEST_SHARD_INDEX")
test_suite(name = "suite", tests = ["kern", "sharded"])
"""


def project(targets):
    options = "--noenable_bzlmod --experimental_repository_disable_download"
    return {
        "WORKSPACE": "",
        ".bazelrc": f"common {options}\nbuild --spawn_strategy=local",
        "kern/rule.bzl": RULE,
        "kern/BUILD": f'load(":rule.bzl", "script_test")\n{targets}',
    }


def test_every_kind_of_result(repo, bisector, marks):
    repo.commit(project(TARGETS.format(marks=marks)))
    names = "//kern", "gemm_test", "kern:hang", "//kern:suite", "//kern/...", "//kern:gone"
    done = bisector("run", *names, "--runner=bazel", "--timeout=2s")
    assert outcomes(done) == {
        "//kern:kern": "pass",
        "//kern:gemm_test": "failed",
        "//kern:hang": "timeout",
        "//kern:sharded": "failed",
        "//kern:retried": "failed",
        "//kern:unbuilt": "untestable",
        "//kern:gone": "untestable",
    }
    results = done.by_test
    assert (results["//kern:retried"]["runs"], results["//kern:sharded"]["runs"]) == (2, 1)
    assert "wrong result" in results["//kern:gemm_test"]["excerpt"]
    assert "gone.txt" in results["//kern:unbuilt"]["excerpt"]
    assert "no such target" in results["//kern:gone"]["excerpt"]


@pytest.mark.slow
def test_a_log_is_all_that_a_search_needs(repo, bisector, marks):
    """No result comes from Bazel's cache, and no output base is left."""
    script = f"echo $TEST_SRCDIR >> {marks}/runs; exit {{}}"
    target = f'script_test(name = "gemm_test", script = "{script}")'
    commits = repo.line(1, lambda n: project(target.format(n)))
    test = "bazel --batch test //... 2>&1; bazel --batch clean --expunge"
    log = subprocess.run(test, shell=True, cwd=repo.path, capture_output=True, text=True).stdout
    done = bisector("commits", span(commits), "--tests-from=-", input=log)
    assert (done.only["test"], done.culprit) == ("//kern:gemm_test", commits[1])
    runs = (marks / "runs").read_text().split()
    assert len(runs) == 1 + done.report["cost"]["runs"]
    assert not any(map(os.path.exists, runs))


def test_a_drivers_variables_reach_the_test(repo, bisector):
    repo.commit(project('script_test(name = "kern", script = "[ $MODE$BISECTOR_DRIVER = fast1 ]")'))
    repo.recipe(driver={"versions": {"1": {"MODE": "fast"}}}, test={"runner": "bazel"})
    assert outcomes(bisector("run", "//kern")) == {"//kern:kern": "pass"}


@pytest.mark.parametrize(("test", "expected"), [({"timeout": "30m"}, True), ({}, False)])
def test_a_timeout_that_equals_the_default_is_passed_on(test, expected, tmp_path):
    recipe = Recipe.model_validate({"test": test}).changed(test={"runner": "bazel"})
    call = runner_for(recipe.test).call(["//a:b"], tmp_path, "report")
    assert ("--test_timeout=1800" in call.args) == expected
