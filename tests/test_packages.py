"""A Python package as the driver, and going on from a driver's releases into its commits."""

import os
import subprocess
import sys

import pytest
import wheels
from support import Repo, snapshot

REPRO = "import lib; assert not lib.BUG"


@pytest.fixture
def folder(tmp_path):
    """No repository, and no recipe."""
    (tmp_path / "plain").mkdir()
    (tmp_path / "plain/repro.py").write_text(REPRO)
    return tmp_path / "plain"


def test_releases_with_no_recipe(bisector, publish, folder):
    publish("helper", "1")
    for version in ("0.9", "0.10", "0.11rc1", "0.11", "0.12", "1.0"):
        code = "import helper, twin; assert twin.VERSION == VERSION"
        code += f"; BUG = {version not in ('0.9', '0.10')}"
        publish("lib", version, code, ["helper", "pytest"])  # the index has no pytest, but we do
        publish("twin", version)
    publish("lib", "0.10.1")
    search = "drivers", "0.9", "1.0", "--package=lib,twin", "--run=python repro.py"
    assert bisector(*search, "--dry-run", cwd=folder).report["points"] == 5
    first = bisector(*search, "--max-runs=3", cwd=folder)
    done = bisector(*search, cwd=folder)
    assert (done.culprit, done.report["id"]) == ("0.11", first.report["id"])
    bisector.cwd = folder
    assert bisector.as_printed(done.only["reproduce"]).only["outcome"] == "fail"
    assert "pip lists no release of lbi" in bisector("run", "--package=lbi", "--run=true").err


def test_of_a_large_folder_only_the_scripts_are_copied(bisector, folder):
    with (folder / "weights").open("wb") as sparse:
        sparse.truncate(1 << 30)
    (folder / "named.txt").touch()
    done = bisector("run", "--run=ls named.txt repro.*; ! ls weight*", cwd=folder)
    assert (done.status, "This folder is large" in done.err) == (0, True)


def test_a_venv_is_copied_only_from_a_folder_that_the_recipe_names(bisector, folder):
    (folder / "env").mkdir()
    (folder / "env/pyvenv.cfg").touch()
    assert bisector("run", "--run=ls repro.py && ! ls env", cwd=folder).status == 0
    (folder / "bisector.yaml").write_text("version: 1\nfolder: .\n")
    assert bisector("run", "--run=ls env/pyvenv.cfg", cwd=folder).status == 0


def test_a_source_that_does_not_build_costs_only_its_ends(bisector, publish, folder, tmp_path):
    source = Repo(tmp_path / "lib")
    commits = source.line(9, lambda n: {})
    for version, commit in (("1", commits[0]), ("2", commits[9])):
        publish("lib", version, f"BUG = {version == '2'}")
        source.git("tag", f"lib-{version}", commit)
    options = "--package=lib", "--source=../lib", "--run=python repro.py"
    done = bisector("drivers", "1", "2", *options, cwd=folder)
    assert (done.culprit, done.builds) == ("2", 4 + 2)
    assert "do not both give a result" in done.notes


@pytest.mark.parametrize("in_source", [True, False])
def test_on_into_the_commits(bisector, publish, folder, tmp_path, in_source):
    source = Repo(tmp_path / "lib")
    commits = source.line(4, lambda n: wheels.project("lib", f"BUG = {in_source and n >= 3}"))
    for version, tag, commit in (("1.0", "v1.0", commits[0]), ("1.1", "1.1", commits[4])):
        publish("lib", version, f"BUG = {version == '1.1'}")
        source.git("tag", tag, commit)
    bisector.cwd = folder
    options = "--package=lib", f"--source={source.path}", "--run=python repro.py", "--min-rate=0.9"
    done = bisector("drivers", "1.0", "1.1", *options)
    if in_source:
        assert (done.culprit, done.only["via"]) == (commits[3], ["1.1"])
        assert bisector.as_printed(done.only["reproduce"]).only["outcome"] == "fail"
    else:
        assert done.culprit == "1.1"
        assert "do not behave as their releases do" in done.notes


@pytest.mark.parametrize("in_container", [False, True])
def test_any_driver_that_builds_from_source(repo, bisector, tmp_path, request, in_container):
    source = Repo(tmp_path / "compiler")
    commits = source.line(8, lambda n: {})
    versions = {str(n): {"REV": commits[n]} for n in (0, 4, 8)}
    image = in_container and request.getfixturevalue("busybox")
    repo.commit()
    repo.recipe(
        driver={
            "versions": versions,
            "install": 'echo $BISECTOR_DRIVER > "$BISECTOR_DRIVER_DIR/number"',
            "verify": 'grep -x $BISECTOR_DRIVER "$BISECTOR_DRIVER_DIR/number"',
            "source": {
                "repo": "../compiler",
                "tag": "${REV}",
                "install": 'cp number "$BISECTOR_DRIVER_DIR"',
            },
        },
        build={"run": 'cp "$BISECTOR_DRIVER_DIR/number" built'},
        test={"run": "[ $(cat built) -lt 6 ]"},
        **({"container": {"image": image, "network": "none"}} if image else {}),
    )
    done = bisector("drivers", "0", "8")
    assert (done.culprit, done.only["via"], done.only["subject"]) == (commits[6], ["8"], "Commit 6")


def test_a_release_takes_the_place_of_the_users_beside_their_other_packages(
    bisector, publish, folder, users_site
):
    """As NVIDIA's wheels do: only the old ones have __init__.py, and torch loads them by RPATH."""
    old = {"vendor/__init__.py": ""}
    publish("runtime", "1", files=old | {"vendor/runtime/lib.so": "1"})
    publish("runtime", "2", files={"vendor/runtime/lib.so": "2"})
    publish("runtime", "3", files={"vendor/runtime/lib.so": "3"})
    publish("tracing", "1", files=old | {"vendor/tracing.py": ""})
    publish("framework", "1", "LOADED = open(__file__[:-12] + 'vendor/runtime/lib.so').read()")
    subprocess.run("python -m pip install -q runtime==1 tracing framework", shell=True, check=True)
    before = snapshot(users_site)
    run = "--run=python -c 'import vendor.tracing, framework; assert framework.LOADED < \"3\"'"
    assert bisector("drivers", "1", "3", "--package=runtime", run, cwd=folder).culprit == "3"
    assert snapshot(users_site) == before


def test_uv_run_keeps_the_release(bisector, publish, folder, monkeypatch):
    monkeypatch.setenv("PATH", f"{os.environ['PATH']}:{os.path.dirname(sys.executable)}")
    monkeypatch.setenv("UV_FIND_LINKS", os.environ["PIP_FIND_LINKS"])
    monkeypatch.setenv("UV_OFFLINE", "1")
    for version in "12":
        publish("lib", version, f"BUG = {version == '2'}")
    settings = "[project]\nname = 'app'\nversion = '1'\ndependencies = ['lib==2']"
    (folder / "pyproject.toml").write_text(settings)
    search = "drivers", "1", "2", "--package=lib", "--run=uv run python repro.py"
    assert bisector(*search, cwd=folder).culprit == "2"


def test_a_release_that_works_through_a_pth_file(bisector, publish, folder):
    for version in "12":
        files = {"dsl.pth": "dsl/packages", "dsl/packages/lib.py": f"BUG = {version == '2'}"}
        publish("dsl", version, files=files)
    search = "drivers", "1", "2", "--package=dsl", "--run=python repro.py"
    assert bisector(*search, cwd=folder).culprit == "2"
