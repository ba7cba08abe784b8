"""A project's pytest settings neither hide a failure nor differ from what plain pytest does."""

import subprocess

import pytest
from support import PYTEST, lines, outcomes, span

ROOTED = """
import pytest
def test_root(pytestconfig, device):
    assert (pytestconfig.rootpath / "the root").exists()
@pytest.mark.parametrize("value", ["a.b/c", "x@y"])
def test_fails(value): assert 0
"""
CONFTEST = "import pytest\n@pytest.fixture\ndef device(): pass"


@pytest.mark.parametrize(
    ("marker", "workdir"),
    [("setup.py", "python/test"), ("pytest.ini", "python/test"), ("pytest.ini", ".")],
)
@pytest.mark.parametrize("options", ["", "-p xdist -n2"])
def test_the_rootdir_is_plain_pytests(repo, bisector, marker, workdir, options):
    files = {f"python/{marker}": "", "python/the root": "", "python/conftest.py": CONFTEST}
    files |= {"python/test/test_a.py": ROOTED, "python/test/test_b.py": "import missing"}
    # From the rootdir, the first file is spelled as this one is from `workdir`.
    repo.commit(files | {"python/test/test/test_a.py": "def test_root(): assert 0"})
    run = f"{PYTEST} --import-mode=importlib {options}"
    repo.recipe(test={"runner": "pytest", "run": run, "workdir": workdir})
    folder = "python/test/" if workdir == "." else ""
    results = bisector("run", folder or ".").by_test
    assert {test.removeprefix(folder): each["outcome"] for test, each in results.items()} == {
        "test/test_a.py::test_root": "fail",
        "test_a.py::test_root": "pass",
        "test_a.py::test_fails[a.b/c]": "fail",
        "test_a.py::test_fails[x@y]": "fail",
        "test_b.py": "fail",
    }


def test_a_configuration_file_in_another_folder(repo, bisector):
    repo.commit({"ci/pytest.ini": "", "tests/test_a.py": "def test_a(): pass"})
    done = bisector("run", "tests/test_a.py", "--runner=pytest", f"--run={PYTEST} -c ci/pytest.ini")
    assert outcomes(done) == {"test_a": "pass"}


GROUPED = """
import os, pytest
pytestmark = pytest.mark.xdist_group("gpu0")
def test_passes(): print("took 12 ms")
@pytest.mark.parametrize("value", ["a"])
def test_fails(value): assert 0
def test_crashes(): os.abort()
"""


@pytest.mark.parametrize(
    "settings",
    [
        "addopts = -p xdist -n2 --dist loadgroup",
        "verbosity_test_cases = 2",
        "addopts = -qq --no-header --tb=no --junit-prefix=nightly\nconsole_output_style = times",
    ],
)
def test_settings_that_change_the_output(repo, bisector, settings):
    repo.commit({"pytest.ini": f"[pytest]\n{settings}", "test_a.py": GROUPED})
    repo.recipe(test={"runner": "pytest", "run": PYTEST})
    assert outcomes(bisector("run")) == {
        "test_passes": "pass",
        "test_fails[a]": "AssertionError",
        "test_crashes": "crash" if "xdist" in settings else "SIGABRT",
    }
    assert bisector("run", "test_passes", "--metric", r"took (\d+)").only["median"] == 12


RETRYING = """
import lib
tries = []
def test_it():
    tries.append(1)
    assert lib.N < 5 or len(tries) > {}
"""


@pytest.mark.parametrize(("failing_tries", "options"), [(1, ""), (2, "-p xdist -n1"), (9, "")])
def test_each_rerun_is_a_run(repo, bisector, failing_tries, options):
    files = {
        "pytest.ini": f"[pytest]\naddopts = -p pytest_rerunfailures --reruns 2 {options}",
        "test_a.py": RETRYING.format(failing_tries),
    }
    commits = repo.line(8, lambda n: files | {"lib.py": f"N = {n}"})
    repo.recipe(test={"runner": "pytest", "run": PYTEST})
    result = bisector("run").only
    assert (result["fails"], result["runs"]) == (min(failing_tries, 3), min(failing_tries + 1, 3))
    if not options:
        assert bisector("commits", span(commits)).culprit == commits[5]


@pytest.mark.parametrize("strict", [False, True])
def test_an_xfail_counts_where_the_user_names_it(repo, bisector, strict):
    test = f"""
import os, pytest
@pytest.mark.xfail(strict={strict})
def test_dot(): assert int(os.environ["BISECTOR_DRIVER"]) >= 3
def test_other(): pass
"""
    repo.commit({"test_a.py": test})
    repo.recipe(driver={"versions": [1, 2, 3, 4]}, test={"runner": "pytest", "run": PYTEST})
    done = bisector("drivers", "1", "4", "test_dot")
    assert (done.culprit, done.only["change"]) == ("3", "fixed")
    for selector in ([], ["test_a.py"], ["test_*"]):
        done = bisector("run", "--driver=1", *selector)
        assert outcomes(done) == {"test_dot": "untestable", "test_other": "pass"}


def test_a_skip_from_one_commit_on(repo, bisector, marks):
    test = "import pytest\ndef test_a(): {}"
    passing, skipping = test.format("1"), test.format("pytest.skip()")
    commits = repo.line(12, lambda n: {"test_a.py": skipping if n >= 7 else passing})
    repo.recipe(build={"run": 'cat number >> "$MARKS/built"; echo >> "$MARKS/built"'})
    done = bisector.text(
        "commits", span(commits), "--runner=pytest", "--run", PYTEST, "--min-rate=.9"
    )
    assert f"Stops running at commit {commits[7][:12]} (skipped)" in done.out
    assert len(set(lines(marks / "built"))) <= 6


@pytest.mark.parametrize("dist", ["", "-p xdist -n1 --dist loadgroup"])
def test_the_log_of_a_crash(repo, bisector, dist):
    """Without -v, only the traceback names the test, and without its class."""
    test = "import os\nclass TestDevice:\n    def test_open(self): os.abort()"
    repo.commit({"tests/test_a.py": test})
    log = subprocess.run(f"{PYTEST} {dist} 2>&1", shell=True, cwd=repo.path, stdout=subprocess.PIPE)
    done = bisector(
        "run", "--tests-from=-", f"--run={PYTEST}", "--runner=pytest", input=log.stdout.decode()
    )
    assert outcomes(done) == {"TestDevice::test_open": "SIGABRT"}


def test_a_command_that_runs_other_tests_too(repo, bisector):
    """Their failures, and their names, are not taken for those of the test that is asked for."""
    files = {f"tests/{name}.py": "def test_it(): assert 0" for name in ("test_b", "x/test_a")}
    repo.commit(files | {"tests/test_a.py": "def test_it(): pass"})
    run = f"--run={PYTEST} --import-mode=importlib tests"
    done = bisector("run", "tests/test_a.py::test_it", "--runner=pytest", run)
    assert (done.only["outcome"], done.only["runs"]) == ("pass", 1)
