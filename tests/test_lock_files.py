"""`env` on lock files that the real uv and Poetry make, against an index of our own."""

import os
import re
import subprocess
import sys
import threading
import tomllib
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import pytest
import wheels
from packaging.markers import default_environment
from support import Repo

from bisector.catalogues.lists import read_list
from bisector.catalogues.lists.lines import ListContext
from bisector.catalogues.mix import Mix
from bisector.errors import UsageError
from bisector.model import Point

TOOLS = Path(sys.executable).parent
LOCKS = "uv.lock", "poetry.lock", "pylock.toml"
PROJECT = """
[project]
name = "app"
version = "1"
requires-python = ">=3.9,<4"
dependencies = [
    "lib==3", "split==1; python_version < '3.10'", "split==2; python_version >= '3.10'",
    "sibling @ {root}/sibling", "cloned @ git+{remote}/cloned", "direct @ {index}/{direct}",
]
optional-dependencies = {{more = ["extra"]}}
[dependency-groups]
check = ["checker"]
[tool.uv]
index = [{{url = "{index}", default = true}}]
[tool.poetry]
source = [{{name = "ours", url = "{index}"}}]
"""


@pytest.fixture(scope="module")
def locked(tmp_path_factory):
    """A folder with the three lock files, and the address of their index."""
    root = tmp_path_factory.mktemp("locks")
    (folder := root / "index").mkdir()
    for version in "123":
        needs = ["windows; sys_platform == 'win32'"]
        wheels.write_wheel(folder, "lib", version, f"BUG = {version > '1'}", needs)
        wheels.write_wheel(folder, "split", version)
    for name in ("windows", "extra", "checker", "direct"):
        file = wheels.write_wheel(folder, name, "1")
    wheels.write_pages(folder)
    server = ThreadingHTTPServer(
        ("127.0.0.1", 0), partial(SimpleHTTPRequestHandler, directory=folder)
    )
    threading.Thread(target=server.serve_forever).start()
    index = f"http://127.0.0.1:{server.server_port}"
    try:
        with pytest.MonkeyPatch.context() as patch:
            for role in ("AUTHOR", "COMMITTER"):
                patch.setenv(f"GIT_{role}_NAME", "Test Author")
                patch.setenv(f"GIT_{role}_EMAIL", "test@example.com")
            for name in ("sibling", "cloned"):
                files = wheels.project(name, "")
                files["pyproject.toml"] += f'\n[project]\nname = "{name}"\nversion = "0"'
                Repo(root / name).commit(files)
        settings = PROJECT.format(
            root=root.as_uri(), remote=f"file://localhost{root}", index=index, direct=file
        )
        (root / "pyproject.toml").write_text(settings)
        lock(root, "uv", "lock")
        lock(root, "uv", "export", "--all-groups", "--quiet", "--output-file=pylock.toml")
        lock(root, "poetry", "lock")
        yield root, index
    finally:
        server.shutdown()
        server.server_close()


def lock(folder, tool, *words):
    env = {"PATH": f"{TOOLS}:{os.defpath}", "HOME": folder, "POETRY_VIRTUALENVS_CREATE": "false"}
    env["POETRY_KEYRING_ENABLED"] = "false"
    subprocess.run([TOOLS / tool, *words], cwd=folder, env=env, check=True)


def read(file, handed_over=False, **markers):
    reading = ListContext(file.parent, lambda: default_environment() | markers, handed_over)
    return read_list(file, reading)


@pytest.mark.parametrize("name", LOCKS)
def test_what_a_lock_file_installs(locked, tmp_path, name):
    root, index = locked
    pasted = re.sub("(?m)^", "12:00:00 ", f"$ cat {name}\n{(root / name).read_text()}$ ")
    (tmp_path / "any name").write_text(pasted)
    lines = read(tmp_path / "any name").lines
    commit = subprocess.check_output(["git", "rev-parse", "HEAD"], cwd=root / "cloned", text=True)
    assert {
        line.text.replace("localhost", ""): line.options for line in lines if line.kind == "package"
    } == {
        **dict.fromkeys(["lib==3", "split==2", "checker==1"], ("--index-url", index)),
        f"cloned @ git+{root.as_uri()}/cloned@{commit.strip()}": (),
        f"direct @ {index}/direct-1-py3-none-any.whl": (),
    }
    assert {line.name for line in lines if line.kind == "local"} - {"app"} == {"sibling"}
    old = {"python_version": "3.9", "python_full_version": "3.9.1", "sys_platform": "win32"}
    assert {"split==1", "windows==1"} < {line.text for line in read(root / name, **old).lines}


def test_a_lock_of_poetry_1_has_no_markers(locked, tmp_path):
    content = re.sub(r"(?m)^(groups|markers) = .*\n", "", (locked[0] / "poetry.lock").read_text())
    (tmp_path / "lock").write_text(content)
    with pytest.raises(UsageError, match="2 versions of split"):
        read(tmp_path / "lock")
    (tmp_path / "lock").write_text(content.replace('name = "split"', 'name = "other"', 1))
    listing = read(tmp_path / "lock")
    assert "windows" not in {line.name for line in listing.lines}
    assert "left out: extra, windows" in listing.notes[0]


@pytest.mark.parametrize("name", LOCKS)
def test_a_lock_file_is_handed_over_as_one(locked, tmp_path, name):
    new = (locked[0] / name).read_text()
    old = re.sub(r'(name = "(lib|checker)"\nversion = )".*"', r'\1"0"', new)
    (tmp_path / "old").write_text(old)
    sides = (read(file, handed_over=True).lines for file in (tmp_path / "old", locked[0] / name))
    mix = Mix(*map(Mix.table, sides), handed_over=True, form="lock")
    assert list(map(mix.describe, mix.differences)) == ["checker==1", "lib==3"]
    mixed = re.sub(r'(name = "checker"\nversion = )".*"', r'\1"0"', new)
    assert tomllib.loads(mix.text(Point(changes=("lib",)))) == tomllib.loads(mixed)


def test_two_versions_of_a_lock_file_from_pipes(locked, repo, bisector, publish, monkeypatch):
    """The index that pip is set up for has none of their packages."""
    monkeypatch.delenv("PIP_NO_INDEX")
    monkeypatch.setenv("PIP_INDEX_URL", f"{locked[1]}/nothing")
    for version in "13":
        settings = PROJECT.format(root="", remote="", index=locked[1], direct="")
        settings = re.sub(r'(?s)"lib==3".*?\n\]', f'"lib=={version}"]', settings)
        repo.write({"pyproject.toml": settings})
        lock(repo.path, "uv", "lock", "--no-cache")
        repo.commit({"uv.lock": (repo.path / "uv.lock").read_text()})
    for name, revision in (("good", "HEAD~"), ("bad", "HEAD")):
        os.mkfifo(pipe := repo.path.parent / name)
        content = repo.git("show", f"{revision}:uv.lock")
        threading.Thread(target=pipe.write_text, args=[content], daemon=True).start()
    run = "--run=python -c 'import checker, lib; assert not lib.BUG'"
    done = bisector("env", "../good", "../bad", run, "--min-rate=1", "--trust-ends")
    assert done.culprit == "lib==2"
    assert "Extras are left out: more" in done.notes
    assert bisector.as_printed(done.only["reproduce"]).only["outcome"] == "fail"
