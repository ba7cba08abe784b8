"""`env` on conda's lists, with the real micromamba and a channel of our own."""

import hashlib
import io
import json
import shutil
import subprocess
import tarfile

import pytest
from packaging.markers import default_environment
from support import needs

from bisector.catalogues.lists import read_list
from bisector.catalogues.lists.lines import ListContext

pytestmark = needs("micromamba")


def write_package(folder, name, version, depends=()):
    """It has a program that prints its version, and sets a variable on activation."""
    index = {"name": name, "version": version, "build": "h0", "build_number": 0}
    index |= {"depends": list(depends), "subdir": "noarch", "noarch": "generic"}
    files = {
        f"bin/{name}": f"#!/bin/sh\necho {version}\n",
        f"etc/conda/activate.d/{name}.sh": f'export {name.upper()}_HOME="$CONDA_PREFIX"\n',
    }
    files |= {"info/index.json": json.dumps(index), "info/files": "\n".join(files)}
    file = f"{name}-{version}-h0.tar.bz2"
    with tarfile.open(folder / file, "w:bz2") as archive:
        for path, content in files.items():
            entry = tarfile.TarInfo(path)
            entry.size, entry.mode = len(content), 0o755
            archive.addfile(entry, io.BytesIO(content.encode()))
    data = (folder / file).read_bytes()
    return {file: index | {"size": len(data), "sha256": hashlib.sha256(data).hexdigest()}}


@pytest.fixture
def channel(tmp_path, monkeypatch):
    (folder := tmp_path / "channel/noarch").mkdir(parents=True)
    packages = {}
    for version in "12":
        packages |= write_package(folder, "blas", version)
        packages |= write_package(folder, "app", version, [f"blas>={version}"])
        packages |= write_package(folder, "tool", version)
    (folder / "repodata.json").write_text(json.dumps({"packages": packages}))
    (home := tmp_path / "user").mkdir()
    (home / ".condarc").write_text(f"channels: [{folder.parent.as_uri()}]")
    monkeypatch.setenv("HOME", str(home))
    monkeypatch.setenv("MAMBA_ROOT_PREFIX", str(home / "mamba"))
    return folder.parent.as_uri()


def micromamba(*words):
    return subprocess.check_output(["micromamba", *map(str, words)], text=True)


def snapshot(folder):
    return {file: file.read_bytes() for file in folder.rglob("*") if file.is_file()}


def test_each_list_that_micromamba_prints(channel, repo, bisector, tmp_path):
    micromamba("create", "--yes", "--prefix", tmp_path / "env", "app=1", "blas=1")
    repo.commit()
    for command in (
        *("env export", "env export --json", "env export --explicit"),
        *("list", "list --export", "list --explicit", "list --json"),
    ):
        (file := tmp_path / "list").write_text(micromamba(*command.split(), "-p", tmp_path / "env"))
        lines = read_list(file, ListContext(tmp_path, default_environment)).lines
        assert {e.text for e in lines if e.kind == "conda"} == {"app=1=h0", "blas=1=h0"}, command
    assert bisector("run", "--env", file, "--run=[ $(app)$(blas) = 11 ]").only["outcome"] == "pass"


def test_a_conda_package_beside_those_of_pip(channel, repo, bisector, publish, tmp_path):
    """The new `app` needs the new `blas`. The channel is in the user's settings only."""
    publish("lib", "1")
    micromamba("create", "--yes", "--name", "mine", "tool=1")
    before = snapshot(tmp_path / "user/mamba"), snapshot(tmp_path / "user/.conda")
    content = "name: mine\ndependencies:\n- app={0}\n- blas={0}\n- tool={0}\n- pip:\n  - lib==1"
    repo.commit({"good.yml": content.format(1), "bad.yml": content.format(2)})
    run = '--run=python -c "import lib"; [ $("$TOOL_HOME/bin/tool") = 1 ]'
    done = bisector("env", "good.yml", "bad.yml", run, "--min-rate=1", "--trust-ends")
    assert (done.culprit, done.only["needs"]) == ("tool=2", [])
    assert bisector.as_printed(done.only["reproduce"]).only["outcome"] == "fail"
    assert (snapshot(tmp_path / "user/mamba"), snapshot(tmp_path / "user/.conda")) == before


def test_with_no_conda(repo, bisector, users_site, monkeypatch, tmp_path):
    (tmp_path / "venv/bin/git").symlink_to(shutil.which("git"))
    (tmp_path / "venv/bin/sh").symlink_to(shutil.which("sh"))
    repo.commit({"good.txt": "zlib=1=h0", "bad.txt": "zlib=2=h0"})
    monkeypatch.setenv("PATH", str(tmp_path / "venv/bin"))
    for name in ("MAMBA_EXE", "CONDA_EXE"):
        monkeypatch.delenv(name, raising=False)
    done = bisector("env", "good.txt", "bad.txt", "--run=true")
    assert (done.status, "there is no conda, mamba or micromamba" in done.err) == (2, True)
