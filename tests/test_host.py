"""On the host, the code under test is the point's, whatever the user or a build has installed."""

import os
import signal
import subprocess
import sys
import sysconfig
from pathlib import Path

import pytest
from support import needs, span, wait_for

SETUP = """\
from setuptools import setup
setup(name="calc", version="1.{number}", packages=["calc"], {layout}
      entry_points={{"console_scripts": ["calc = calc:check"]}})
"""
CALC = "from calc.core import answer\ndef check():\n    assert answer() == 42\n"
TEST = "import calc\ndef test_answer():\n    calc.check()\n"
CHECK = "python -c 'import calc; calc.check()'"
CHILD = """\
import subprocess, sys
subprocess.run([sys.executable, "-Ic", "import calc; calc.check()"], check=True)
"""
HIDDEN = """\
import os, sys
del os.environ["PYTHONPATH"]
os.execvp("python", ["python", "-m", "pytest", *sys.argv[1:]])
"""
PIP = "pip install -q --no-build-isolation --no-index"


def project(repo, length, culprit, root="src/", **more):
    def files(number):
        return more | {
            ".gitignore": "*.egg-info\n__pycache__\nbuild\n.venv\n*.so\n_made.py\n",
            "setup.py": SETUP.format(number=number, layout='package_dir={"": "src"},' * bool(root)),
            f"{root}calc/__init__.py": CALC,
            f"{root}calc/core.py": f"def answer():\n    return {42 + (number >= culprit)}\n",
            "tests/test_calc.py": TEST,
        }

    return repo.line(length, files)


@pytest.fixture(scope="session")
def tools(tmp_path_factory):
    """pip and setuptools, which every test's environment borrows."""
    folder = tmp_path_factory.mktemp("tools")
    pip = [sys.executable, "-m", "pip", "install", "-q", "--target", folder]
    subprocess.run([*pip, "pip>=24,<25", "setuptools>=71,<80", "wheel"], check=True)
    return folder


class Venv:
    def __init__(self, repo, tools, monkeypatch):
        # Inside the checkout, as most are.
        self.path, self._repo = repo.path / ".venv", repo
        subprocess.run([sys.executable, "-m", "venv", "--without-pip", self.path], check=True)
        (self.site,) = self.path.glob("lib/*/site-packages")
        (self.site / "tools.pth").write_text(f"{tools}\n{sysconfig.get_path('purelib')}\n")
        (self.path / "bin/pip").write_text('#!/bin/sh\nexec python -m pip "$@"\n')
        (self.path / "bin/pip").chmod(0o755)
        monkeypatch.setenv("PATH", f"{self.path}/bin:{os.environ['PATH']}")
        monkeypatch.setenv("VIRTUAL_ENV", str(self.path))

    def sh(self, script):
        return subprocess.check_output(["sh", "-c", script], cwd=self._repo.path, text=True).strip()

    def files(self):
        files = (file for file in self.path.rglob("*") if "__pycache__" not in file.parts)
        return {
            file: file.is_file() and not file.is_symlink() and file.read_bytes() for file in files
        }


@pytest.fixture
def venv(repo, tools, monkeypatch):
    return Venv(repo, tools, monkeypatch)


@pytest.mark.parametrize(
    ("root", "options", "leaves"),
    [
        ("src/", "--use-pep517", "__editable__*.pth"),
        ("", "--use-pep517", "__editable__*finder.py"),
        ("src/", "--use-pep517 -C editable_mode=strict", "__editable__*.pth"),
        ("src/", "--no-use-pep517", "calc.egg-link"),
    ],
    ids=["pth", "finder", "link tree", "egg-link"],
)
def test_an_editable_install_sees_the_points_code(repo, bisector, venv, root, options, leaves):
    commits = project(repo, 8, 5, root)
    venv.sh(f"{PIP} {options} -e .")
    assert list(venv.site.glob(leaves))
    run = "python -m pytest" if root else "calc"  # which does not look in the current folder
    done = bisector("commits", span(commits), "--run", run, *["--runner=pytest"] * bool(root))
    assert done.culprit == commits[5]


def test_what_gets_round_the_hook_is_right_or_stops(repo, bisector, venv):
    scripts = {"ci.sh": f"export PYTHONPATH=tests\n{CHECK}", "child.py": CHILD, "hidden.py": HIDDEN}
    commits = project(repo, 4, 3, **scripts)
    venv.sh(f"{PIP} -e .")

    def search(run, *more):
        return bisector("commits", span(commits), "--run", run, *more)

    for path in ("src:.", '"$PWD/src"', "tests:$PYTHONPATH"):
        assert search(f"PYTHONPATH={path} {CHECK}").culprit == commits[3]
    for run in ("python -I -c 'import calc'", "python -uE -c 'import calc'", "sh ci.sh"):
        done = search(run, "--build", "true")
        assert (done.status, done.err.count(": building")) == (2, 1)
        assert "your editable install, at every point" in done.err
    done = search("python child.py", "--build", "true")
    assert done.status == 2
    assert f"a failure ran {repo.path}/src/calc/__init__.py" in done.err
    assert bisector("report").report["cost"]["runs"] == 0

    repo.git("checkout", "-q", commits[0])  # so that nothing fails
    done = search("python -S hidden.py", "--runner=pytest")
    assert done.status == 2
    assert "hides PYTHONPATH" in done.err


def test_the_users_own_scripts_and_sitecustomize_still_run(repo, bisector, venv):
    commits = project(repo, 4, 3, root="")
    (venv.site / "sitecustomize.py").write_text("import builtins; builtins.customized = True")
    repo.write(
        {
            "repro.py": "import helper, calc\nassert customized\nhelper.call(calc.check)",
            "helper.py": "def call(function):\n    function()",
            "tests/test_mine.py": TEST,
        }
    )
    done = bisector("commits", span(commits), "--run", f"python {repo.path}/repro.py")
    assert done.culprit == commits[3]
    repo.recipe(test={"run": 'python -m pytest "$BISECTOR_RECIPE_DIR/tests/test_calc.py"'})
    assert bisector("commits", span(commits)).culprit == commits[3]


def test_a_module_that_the_point_lacks_is_not_taken_from_the_checkout(repo, bisector, monkeypatch):
    commits = repo.line(4, lambda n: {"lib/new.py": ""} if n >= 2 else {"lib/old.py": ""})
    monkeypatch.setenv("PYTHONPATH", str(repo.path / "lib"))
    for module in ("new", "old"):
        run = f"{sys.executable} -c 'import {module}'"
        assert bisector("commits", span(commits), "--run", run).culprit == commits[2]


@needs("gcc")
@pytest.mark.parametrize("made", ["_made.py", "_made.so"])
def test_a_module_that_only_the_user_has_built_stops_the_search(repo, bisector, venv, made):
    source = (
        '#include <Python.h>\nstatic PyModuleDef m = {PyModuleDef_HEAD_INIT, "_made"};\n'
        "PyMODINIT_FUNC PyInit__made(void) { return PyModuleDef_Init(&m); }"
    )
    commits = project(repo, 4, 3, **{"made.c": source})
    (venv.site / "calc.pth").write_text(str(repo.path / "src"))
    compiler = f"gcc -shared -fPIC -I{sysconfig.get_path('include')} made.c -o"
    build = f"{compiler if made.endswith('.so') else 'touch'} src/calc/{made}"
    venv.sh(build)
    run = "python -c 'import calc._made; calc.check()'"
    done = bisector("commits", span(commits), "--run", run)
    assert done.status == 2
    assert f"src/calc/{made}, which exists only in your checkout" in done.err
    assert bisector("commits", span(commits), "--run", run, "--build", build).culprit == commits[3]
    # At the user's own commit, as across drivers, it is the point's build.
    assert bisector("run", "--run", "python -c 'import calc._made'").status == 0


def test_a_copy_installed_from_the_checkout_stops_the_search(repo, bisector, venv):
    commits = project(repo, 4, 3)
    venv.sh(f"{PIP} .")
    done = bisector("commits", span(commits), "--run", CHECK)
    assert done.status == 2
    assert "a copy installed from your checkout" in done.err


@needs("gcc")
def test_search_paths_into_the_checkout_lead_to_the_point(repo, bisector, monkeypatch):
    def files(number):
        return {
            ".gitignore": "build",
            "bin/check": '#!/bin/sh\ncmp "$CALC_HOME/number" number && calc',
            "main.c": "int answer(); int main() { return answer(); }",
            "calc.c": f"int answer() {{ return {int(number >= 3)}; }}",
        }

    commits = repo.line(4, files)
    build = (
        "mkdir build; gcc -shared calc.c -o build/libcalc.so\n"
        "gcc main.c -Lbuild -lcalc -o build/calc"
    )
    subprocess.run(build, shell=True, cwd=repo.path, check=True)
    monkeypatch.setenv("PATH", f"{repo.path}/bin:{repo.path}/build:{os.environ['PATH']}")
    monkeypatch.setenv("LD_LIBRARY_PATH", f"{repo.path}/build")
    monkeypatch.setenv("CALC_HOME", str(repo.path))
    done = bisector("commits", span(commits), "--run", "check", "--build", build)
    assert done.culprit == commits[3]
    done = bisector("commits", span(commits), "--run", "check")
    assert done.status == 2
    assert f"your PATH leads to {repo.path}/build/calc" in done.err


@pytest.mark.parametrize(
    ("build", "jobs"), [(f"{PIP} -e .", 1), ("python install.py", 3)], ids=["editable", "unseen"]
)
def test_builds_that_install_leave_the_environment_as_it_was(repo, bisector, venv, build, jobs):
    commits = project(repo, 4, 3, **{"install.py": f"import os; exit(os.system('{PIP} .') > 0)"})
    venv.sh(f"{PIP} --use-pep517 -e .")
    before = venv.files()
    own_code = "python -c 'import calc.core as c; print(c.__file__)' | xargs cmp src/calc/core.py"
    run = f'{own_code} || touch "$BISECTOR_HOME/mixed"; calc'
    done = bisector("commits", span(commits), "--run", run, "--build", build, "-j", jobs)
    assert done.culprit == commits[3]
    assert jobs > 1 or not Path(os.environ["BISECTOR_HOME"], "mixed").exists()
    assert "probes run one at a time" in done.err
    assert f"Restored {venv.site}" in done.err
    assert venv.files() == before
    assert venv.sh("python -c 'import calc; print(calc.__file__)'").startswith(f"{repo.path}/src")


@pytest.mark.parametrize("stop", [signal.SIGTERM, signal.SIGKILL])
def test_the_environment_is_restored_after_an_interruption(repo, bisector, venv, marks, stop):
    project(repo, 1, 1)
    (venv.site / "easy-install.pth").write_text(f"{repo.path}/src\n")  # pip writes to this file
    before = venv.files()
    build = f'{PIP} --no-use-pep517 -e .; touch "$MARKS/installed"; sleep 600'
    process = bisector.start("run", "--run", CHECK, "--build", build)
    wait_for((marks / "installed").exists)
    assert venv.files() != before
    process.send_signal(stop)
    process.wait()
    if stop == signal.SIGKILL:
        assert "An earlier search was killed. Restored" in bisector("run", "--run", "true").err
    assert venv.files() == before


def test_a_file_that_pip_writes_in_place_is_restored(repo, bisector, venv):
    """A pip that does not uninstall first, as when several run at once, truncates REQUESTED."""
    project(repo, 1, 1)
    venv.sh(f"{PIP} .")
    before = venv.files()
    done = bisector("run", "--run", "true", "--build", f"{PIP} --ignore-installed .")
    assert f"Restored {venv.site}" in done.err
    assert venv.files() == before


def test_what_the_user_installs_meanwhile_stays(repo, bisector, venv, marks):
    project(repo, 1, 1)
    build = 'touch "$MARKS/building"; until [ -e "$MARKS/go" ]; do sleep 0.1; done'
    process = bisector.start("run", "--run", "true", "--build", build)
    wait_for((marks / "building").exists)
    venv.sh(f"{PIP} .")
    after = venv.files()
    (marks / "go").touch()
    assert bisector.finish(process).status == 0
    assert venv.files() == after


@needs("make")
@pytest.mark.parametrize("jobs", [1, 4])
@pytest.mark.parametrize("told", [True, False], ids=["on the command line", "in the Makefile"])
def test_only_the_latest_install_to_a_prefix_is_tested(repo, bisector, tmp_path, marks, jobs, told):
    prefix = tmp_path / "prefix"
    default = "unused" if told else prefix
    makefile = f"PREFIX = {default}\ninstall:\n\t{'@' * told}install -D tool $(PREFIX)/bin/tool"
    common = {
        "Makefile": makefile,
        "check.py": f"import os; exit(os.system('{prefix}/bin/tool') > 0)",
    }
    commits = repo.line(16, lambda n: common | {"tool": f"#!/bin/sh\n[ {n} -lt 9 ]"})
    build = f"make install {f'PREFIX={prefix}' * told}"
    run = f"{sys.executable} check.py"
    done = bisector("commits", span(commits), "--build", build, "--run", run, "-j", jobs)
    assert done.culprit == commits[9]
    assert (done.only["before"]["fails"], done.only["after"]["fails"]) == (
        0,
        done.only["after"]["runs"],
    )
    assert f"not restored: {prefix}/bin/tool" in done.err


def test_logs_and_caches_on_a_search_path_are_no_install(repo, bisector, marks, monkeypatch):
    commits = repo.states((5, "exit 0"), (4, "exit 1"))
    for number in range(150):
        (marks / f"package{number}").mkdir()
        (marks / f"package{number}/__init__.py").touch()
    monkeypatch.setenv("PYTHONPATH", str(marks))
    build = 'mkdir "$MARKS/cache$$"; touch "$MARKS/$$.log"'
    done = bisector("commits", span(commits), "--build", build, "--run", ". ./state")
    assert done.culprit == commits[5]
    assert "installed outside" not in done.err
