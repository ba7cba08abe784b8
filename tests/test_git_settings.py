"""The user's git settings change neither a point's files nor the answer."""

import os

import pytest
from support import CHECK, FAIL, PASS, Repo, needs, span

SETTINGS = """\
[safe]
bareRepository = explicit
[core]
autocrlf = true
eol = crlf
symlinks = false
attributesFile = {folder}/attributes
fsmonitor = {folder}/monitor
abbrev = 5
sparseCheckout = true
splitIndex = true
[submodule]
recurse = true
active = .
[fetch]
prune = true
pruneTags = true
recurseSubmodules = true
[apply]
ignoreWhitespace = change
whitespace = error
[diff]
noprefix = true
renames = copies
ignoreSubmodules = all
[color]
ui = always
[log]
showSignature = true
[i18n]
logOutputEncoding = UTF-16
[init]
defaultRefFormat = reftable
[clone]
defaultRemoteName = upstream
[feature]
manyFiles = true
[filter "lfs"]
smudge = git-lfs smudge --skip -- %f
process = git-lfs filter-process --skip
clean = git-lfs clean -- %f
required = true
"""
INDENT = "--- a/code\n+++ b/code\n@@ -1 +1 @@\n- x\n+  x\n"


@pytest.fixture
def adopt_settings(tmp_path, monkeypatch, marks):
    def adopt():
        (tmp_path / "attributes").write_text("* text eol=crlf\n")
        (tmp_path / "monitor").write_text('#!/bin/sh\npwd >> "$MARKS/monitored"; exit 1\n')
        (tmp_path / "monitor").chmod(0o755)
        (tmp_path / "gitconfig").write_text(SETTINGS.format(folder=tmp_path))
        monkeypatch.setenv("GIT_CONFIG_GLOBAL", str(tmp_path / "gitconfig"))
        monkeypatch.setenv("GIT_LITERAL_PATHSPECS", "1")
        monkeypatch.setenv("GIT_LFS_SKIP_SMUDGE", "1")

    return adopt


@needs("git-lfs")
@pytest.mark.parametrize("kind", ["own", "url", "bare", "shallow"])
def test_everyday_settings(repo, bisector, tmp_path, adopt_settings, marks, kind):
    lib = Repo(tmp_path / "lib")
    lib.commit({"inner": "x\n"})
    repo.git("submodule", "-q", "add", "../lib")
    repo.git("lfs", "install", "--local")
    os.symlink("code", repo.path / "link")
    repo.git("add", "link")
    attributes = "data filter=lfs -text\nstate text\n"
    repo.commit(
        {".gitattributes": attributes, "data": "real\n", "code": " x\n", "state": f"{PASS}\n"}
    )
    repo.git("tag", "v1")
    culprit = repo.commit({"state": f"{FAIL}\n"}, "Überlauf")
    repo.commit()
    url, copy = f"file://{repo.path}", tmp_path / "copy"
    if options := {"bare": ["--bare"], "shallow": ["--depth=1", "--no-checkout"]}.get(kind):
        repo.git("clone", "-q", *options, url, copy)
    build = """
        [ -L link ] && grep -qx '  x' code && grep -qx x lib/inner && grep -qx real data
    """
    (tmp_path / "indent.patch").write_text(INDENT)
    repo.recipe(
        repo={"own": ".", "url": url}.get(kind, str(copy)),
        patches=[{"file": "../indent.patch"}],
        build={"run": build},
        test={"run": CHECK},
    )
    adopt_settings()
    done = bisector("commits", "v1..HEAD")
    assert (done.culprit, done.only["subject"]) == (culprit, "Überlauf")
    monitored = marks / "monitored"
    assert not monitored.exists() or os.environ["BISECTOR_HOME"] not in monitored.read_text()


def test_a_bare_repository_that_is_not_named_stays_refused(
    repo, bisector, tmp_path, adopt_settings
):
    commits = repo.states((1, PASS), (1, FAIL))
    repo.git("clone", "-q", "--bare", ".", tmp_path / "bare")
    adopt_settings()
    done = bisector("commits", span(commits), "--run", CHECK, cwd=tmp_path / "bare")
    assert done.status == 2
    assert "safe.bareRepository" in done.err
