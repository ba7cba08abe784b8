"""On the host, the code under test is the point's, whatever the user or a build has installed."""

import os
import shutil
import subprocess
import sys
import sysconfig
from pathlib import Path

import pytest
from support import FAIL, PASS, needs, snapshot, span, wait_for

from bisector.storage import inventory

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
subprocess.run([sys.executable, "-Ic", "import calc; calc.check()"], env={}, check=True)
"""
MICROMAMBA = shutil.which("micromamba")
UV = Path(sys.executable).with_name("uv")
EXTENSION = """\
#include <Python.h>
static PyModuleDef module = {PyModuleDef_HEAD_INIT, "_made"};
PyMODINIT_FUNC PyInit__made(void) { return PyModuleDef_Init(&module); }
"""
PIP = "pip install -q --no-build-isolation --no-index"


def project(repo, length, culprit, root="src/", **more):
    layout = 'package_dir={"": "src"},' if root else ""

    def files(number):
        return more | {
            ".gitignore": "*.egg-info\n__pycache__\nbuild\n.venv\n*.so\n_made.py\n",
            "setup.py": SETUP.format(number=number, layout=layout),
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
    subprocess.run(
        [*pip, "pip>=24,<25", "setuptools>=71,<80", "wheel", "scikit-build-core"], check=True
    )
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
    done = bisector("commits", span(commits), "--run=calc")  # which ignores the current folder
    assert done.culprit == commits[5]


@pytest.mark.parametrize(
    "run",
    [
        "python child.py",
        f"PYTHONPATH=tests {CHECK}",
        "env -i .venv/bin/calc",
        "{venv}/bin/calc",
        "sh activating.sh",
        "sh {outside}",
        "./shebang.py",
        "make check",
        "PYTHONPATH={repo}/src /usr/bin/python3 -Bc 'import calc; calc.check()'",
        "uv run --no-sync calc",
    ],
)
def test_every_way_to_the_environment_leads_to_the_points(repo, bisector, venv, monkeypatch, run):
    activating = f". {venv.path}/bin/activate\n{CHECK}"
    (outside := repo.path.with_name("outside.sh")).write_text(activating)
    scripts = {"child.py": CHILD, "activating.sh": activating}
    scripts["shebang.py"] = f"#!{venv.path}/bin/python\nimport calc; calc.check()"
    commits = project(repo, 4, 3, **scripts, Makefile=f"check:\n\t{venv.path}/bin/calc")
    (venv.site / "calc.pth").write_text(f"{repo.path}/src\n")
    (venv.path / "bin/calc").write_text(f"#!{venv.path}/bin/python\nimport calc; calc.check()")
    (venv.path / "bin/calc").chmod(0o755)
    if "python " not in run:  # it is not even active
        monkeypatch.delenv("VIRTUAL_ENV")
        monkeypatch.setenv("PATH", f"{UV.parent}:/usr/bin:/bin")
    before = snapshot(repo.path)
    done = bisector(
        "commits",
        span(commits),
        "--run",
        run.format(venv=venv.path, repo=repo.path, outside=outside),
    )
    assert done.culprit == commits[3]
    assert snapshot(repo.path) == before


def test_a_failure_in_the_users_own_code_stops_the_search(repo, bisector, venv):
    sly = f"import sys; sys.path.insert(0, '{repo.path}/src'); import calc; calc.check()"
    commits = project(repo, 4, 3, **{"sly.py": sly})
    done = bisector("commits", span(commits), "--run", "python -m sly")
    assert done.status == 2
    assert f"a failure ran {repo.path}/src/calc/__init__.py" in done.err


def test_an_editable_install_follows_a_move_into_src(repo, bisector, venv):
    commits = repo.line(6, lambda n: {"src/calc.py" if n > 4 else "calc.py": f"assert {n} < 2"})
    (venv.site / "calc.pth").write_text(f"{repo.path}/src\n")
    assert (
        bisector("commits", span(commits), "--run=python -Ic 'import calc'").culprit == commits[2]
    )


def test_the_users_own_scripts_and_sitecustomize_still_run(
    repo, bisector, venv, marks, monkeypatch
):
    commits = project(repo, 4, 3, root="")
    # Not in the environment, where the one in Debian's standard library would hide it.
    (marks / "sitecustomize.py").write_text("import builtins; builtins.customized = True")
    monkeypatch.setenv("PYTHONPATH", str(marks))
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


def test_a_test_can_be_copied_from_the_checkout_by_its_full_path(repo, bisector):
    commits = repo.line(4, lambda n: {"tests/t.sh": "true" if n < 4 else "[ $(cat number) -lt 2 ]"})
    run = f"cp {repo.path}/tests/t.sh tests/ && sh tests/t.sh"
    assert bisector("commits", span(commits), "--run", run).culprit == commits[2]


@pytest.mark.parametrize(
    "line",
    [
        "cp number {0}/config",
        "cp /dev/null {0}/",
        "git -C {0} reset -q --hard",
        "git -C {0} clean -fdxq",
        "sed -i s/my/no/ {0}/config",
        "rm -rf {0}/build",
        "echo log > {0}/build.log",
        "mkdir -p {0}/build; cp number {0}/build/lib; cd {0}/build; cd ..",
        "WORK={0.parent}; cd $WORK/project",
        "cd ${{SOURCES:-{0}}}",
    ],
)
def test_a_full_path_into_the_checkout_leads_to_the_point(repo, bisector, line):
    commits = repo.line(4, lambda n: {"config": ""})
    repo.write({"config": "my edit", "build/lib": "mine", "build.log": "mine"})
    before = snapshot(repo.path)
    run = f"{line.format(repo.path)}\n[ $(cat number) -lt 2 ]"
    assert bisector("commits", span(commits), "--run", run).culprit == commits[2]
    assert snapshot(repo.path) == before


@pytest.mark.parametrize("target", ["checkout", "environment"])
def test_a_link_on_the_path_leads_to_the_point(repo, bisector, venv, marks, monkeypatch, target):
    commits = project(
        repo, 4, 3, tool='#!/bin/sh\ngrep -qx "[012]" "$(dirname $(realpath $0))/number"'
    )
    (venv.site / "calc.pth").write_text(str(repo.path / "src"))
    program = repo.path / "tool"
    if target == "environment":
        program = venv.site.parents[2] / "bin/own-tool"
        program.write_text(f"#!{program.with_name('python')}\nimport calc; calc.check()")
        program.chmod(0o755)
    (marks / "tool").symlink_to(program)
    monkeypatch.setenv("PATH", f"{marks}:{os.environ['PATH']}")
    assert bisector("commits", span(commits), "--run=tool").culprit == commits[3]


def test_a_module_that_the_point_lacks_is_not_taken_from_the_checkout(repo, bisector, monkeypatch):
    commits = repo.line(4, lambda n: {"lib/new.py": ""} if n >= 2 else {"lib/old.py": ""})
    monkeypatch.setenv("PYTHONPATH", str(repo.path / "lib"))
    for module in ("new", "old"):
        run = f"{sys.executable} -c 'import {module}'"
        assert bisector("commits", span(commits), "--run", run).culprit == commits[2]


@needs("gcc")
@pytest.mark.parametrize("made", ["_made.py", "_made.so"])
def test_a_module_that_only_the_user_has_built_stops_the_search(repo, bisector, venv, made):
    commits = project(repo, 4, 3, **{"made.c": EXTENSION})
    (venv.site / "calc.pth").write_text(str(repo.path / "src"))
    compiler = f"gcc -shared -fPIC -I{sysconfig.get_path('include')} made.c -o"
    build = f"{compiler if made.endswith('.so') else 'touch'} src/calc/{made}"
    venv.sh(build)
    run = "python -c 'import calc._made; calc.check()'"
    done = bisector("commits", span(commits), "--run", run)
    assert done.status == 2
    assert f"src/calc/{made} comes from your own build" in done.err
    assert bisector("commits", span(commits), "--run", run, "--build", build).culprit == commits[3]
    assert bisector("commits", span(commits), "--run", f"{build}; {run}").culprit == commits[3]
    # At the user's own commit, as across drivers, it is the point's build.
    assert bisector("run", "--run", "python -c 'import calc._made'").status == 0


def test_a_copy_installed_from_the_checkout_gives_way_to_the_points_code(repo, bisector, venv):
    commits = project(repo, 4, 3)
    venv.sh(f"{PIP} .")
    assert bisector("commits", span(commits), "--run", "calc").culprit == commits[3]


def test_a_module_that_only_an_installed_older_release_has_asks_for_no_build(repo, bisector, venv):
    commits = project(repo, 4, 3)
    repo.commit({"src/calc/legacy.py": ""})
    venv.sh(f"{PIP} .")
    repo.git("rm", "-q", "src/calc/legacy.py")
    repo.commit()
    assert bisector("commits", span(commits), "--run", "calc").culprit == commits[3]


@needs("gcc", "cmake")
def test_an_extension_that_scikit_build_installed_asks_for_a_build(repo, bisector, venv):
    cmake = """
        cmake_minimum_required(VERSION 3.15)
        project(ext C)
        find_package(Python COMPONENTS Interpreter Development.Module REQUIRED)
        python_add_library(_made MODULE made.c WITH_SOABI)
        install(TARGETS _made DESTINATION .)
    """
    settings = "[build-system]\nrequires = []\nbuild-backend = 'scikit_build_core.build'\n"
    settings += "[project]\nname = 'ext'\nversion = '1'"
    files = {"CMakeLists.txt": cmake, "pyproject.toml": settings, "made.c": EXTENSION}
    commits = repo.line(1, lambda _: files)
    venv.sh(f"{PIP} -e .")
    done = bisector("commits", span(commits), "--run", "python -c 'import _made; assert 0'")
    assert (done.status, "comes from your own build" in done.err) == (2, True)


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
    assert f"leads to {repo.path}/build, which exists only in your checkout" in done.err


@pytest.mark.parametrize(
    "build",
    [f"{PIP} -e .", "python install.py", f"{UV} pip install -q --no-build-isolation --no-index ."],
    ids=["editable", "unseen", "uv"],
)
def test_builds_that_install_overlap_and_change_nothing(repo, bisector, venv, marks, build):
    commits = project(repo, 3, 2, **{"install.py": f"import os; exit(os.system('{PIP} .') > 0)"})
    venv.sh(f"{PIP} --use-pep517 -e .")
    before = snapshot(repo.path)
    meet = 'echo >> "$MARKS/here"; until [ $(wc -l < "$MARKS/here") -ge 2 ]; do sleep 0.1; done'
    done = bisector("commits", span(commits), "--run=calc", f"--build={meet}; {build}", "-j2")
    assert done.culprit == commits[2]
    assert "Warning" not in done.err
    assert snapshot(repo.path) == before


def test_uv_installs_into_no_environment_of_the_users(repo, bisector, venv, tmp_path, monkeypatch):
    project(repo, 1, 1, Makefile=f"tools:\n\t-uv venv {tmp_path}/tools")
    monkeypatch.setenv("VIRTUAL_ENV", f"{repo.path}/src/../.venv")
    monkeypatch.setenv("PATH", f"{os.environ['PATH']}:{UV.parent}")
    venv.sh(f"uv venv -q {tmp_path}/tools; touch {tmp_path}/tools/mine")
    before, install = snapshot(repo.path), "uv pip install --no-build-isolation --no-index"
    build = f"make; {install} .; {install} --system .; uv venv"
    assert bisector("run", "--build", build, "--run=true").status == 0
    assert snapshot(repo.path) == before
    assert (tmp_path / "tools/mine").exists()


def test_a_test_that_installs_changes_nothing(repo, bisector, venv):
    commits = project(repo, 1, 1, Makefile=f"test:\n\t{PIP} .\n\tcalc")
    before = snapshot(repo.path)
    assert bisector("run", "--commit", commits[0], "--run=make test").status == 0
    assert snapshot(repo.path) == before


def test_a_drivers_own_install_reaches_each_point(repo, bisector, venv):
    project(repo, 1, 1)
    install = f"{PIP} $BISECTOR_RECIPE_DIR/driver"
    repo.write(
        {"driver/setup.py": SETUP.format(number=7, layout=""), "driver/calc/__init__.py": ""}
    )
    repo.recipe(
        driver={"versions": ["7"], "install": install},
        test={"run": "python -Ic 'import calc'"},
    )
    before = snapshot(venv.path)
    assert [bisector("run").status for _ in range(2)] == [0, 0]
    assert snapshot(venv.path) == before


@needs("/usr/bin/python3")
def test_the_systems_python_with_packages_in_the_users_home(repo, bisector, tmp_path, monkeypatch):
    commits = project(repo, 4, 3)
    monkeypatch.setenv("PATH", f"{tmp_path}/local/bin:/usr/bin:/bin")
    monkeypatch.setenv("PYTHONUSERBASE", str(tmp_path / "local"))
    monkeypatch.delenv("VIRTUAL_ENV", raising=False)
    site = Path(subprocess.getoutput("python3 -m site --user-site"))
    site.mkdir(parents=True)
    (site / "calc.pth").write_text(f"{repo.path}/src\n")
    (script := tmp_path / "local/bin/calc").parent.mkdir()
    script.write_text("#!/usr/bin/python3\nimport calc; calc.check()")
    script.chmod(0o755)
    for run in ("calc", "/usr/bin/python3 -c 'import calc; calc.check()'"):
        assert bisector("commits", span(commits), "--run", run).culprit == commits[3]


@needs("micromamba")
def test_a_conda_environment(repo, bisector, monkeypatch):
    prefix = os.environ.get("BISECTOR_TEST_LIBRARIES") or pytest.skip("see docs/contributing.md")
    commits = project(repo, 2, 2)
    monkeypatch.setenv("PATH", f"{prefix}/bin:/usr/bin:/bin")
    monkeypatch.setenv("CONDA_PREFIX", prefix)
    monkeypatch.delenv("VIRTUAL_ENV", raising=False)
    before = inventory.stamps(prefix, inventory.content_stamp)
    monkeypatch.setenv("CONDA_ENVS_PATH", os.path.dirname(prefix))
    by_name = f"{MICROMAMBA} run -n {os.path.basename(prefix)}"
    build = f'{by_name} {PIP} . && touch "$CONDA_PREFIX/lib/libcalc.so"'
    assert bisector("commits", span(commits), "--run=calc", "--build", build).culprit == commits[2]
    assert inventory.stamps(prefix, inventory.content_stamp) == before


def test_a_build_that_writes_into_a_package_changes_only_its_own(repo, bisector, venv):
    (venv.site / "lib.py").write_text("N = 'the user\\'s own'")
    commits = repo.line(8, lambda n: {"setup.py": "", "made": f"N = {n}"})
    build, run = f"cp made {venv.site}/lib.py", "python -Bc 'import lib; assert lib.N < 5'"
    before = snapshot(venv.path)
    done = bisector("commits", span(commits), "--build", build, "--run", run)
    assert (done.culprit, done.only["before"]["fails"], done.warnings) == (commits[5], 0, [])
    assert snapshot(venv.path) == before
    own = bisector("run", "--build=true", "--run=python -c 'import lib; assert \"own\" in lib.N'")
    assert own.status == 0


@needs("make")
def test_what_a_makefile_does_by_a_full_path_is_reported_and_left(repo, bisector, venv):
    commits = project(repo, 1, 1, Makefile=f"all:\n\ttouch {venv.site}/stray.py")
    done = bisector("commits", span(commits), "--build=make", f"--run=cd src && {CHECK}")
    assert f"your environment {venv.path} changed during the search: stray.py" in done.notes
    assert (venv.site / "stray.py").exists()


@pytest.mark.parametrize("killed", [False, True])
def test_what_the_user_installs_meanwhile_stays(repo, bisector, venv, marks, killed):
    project(repo, 1, 1)
    build = f'{PIP} .; touch "$MARKS/built"; until [ -e "$MARKS/go" ]; do sleep 0.1; done'
    process = bisector.start("run", "--run", "true", "--build", build)
    wait_for((marks / "built").exists)
    if killed:
        process.kill()
    (venv.site / "mine.py").touch()
    after = snapshot(venv.path)
    (marks / "go").touch()
    process.communicate()
    assert bisector("run", "--run=python -c 'import mine'", "--build=true").status == 0
    assert snapshot(venv.path) == after


def test_a_full_path_after_dash_o_leaves_the_users_file_alone(repo, bisector):
    commits = repo.states((2, PASS), (2, FAIL))
    repo.write({"program": "my own build"})
    program = repo.path / "program"
    build, run = f"sort state -o {program}", f". {program}"
    assert bisector("commits", span(commits), "--build", build, "--run", run).culprit == commits[2]
    assert program.read_text() == "my own build"
