"""Private repositories over HTTP, cloned as CI jobs clone them."""

import base64
import os
import shutil
from types import SimpleNamespace

import pytest
import servers
from support import FAIL, PASS, Repo, needs, span

pytestmark = needs("git-lfs")

PASSWORD = "ghs_0123456789abcdef"
TOKEN = base64.b64encode(f"x-access-token:{PASSWORD}".encode()).decode()
HEADER = f"AUTHORIZATION: basic {TOKEN}"
TEST = "grep -q real data && grep -q real public/data && . lib/state"


def with_lfs(path):
    repo = Repo(path)
    repo.git("lfs", "install", "--local")
    repo.commit({".gitattributes": "data filter=lfs -text\nstate filter=lfs -text\n"})
    repo.commit({"data": f"real {path.name}"})
    return repo


def link(repo, **submodules):
    for path, (url, commit) in submodules.items():
        for key, value in (("path", path), ("url", url)):
            repo.git("config", "-f", ".gitmodules", f"submodule.{path}.{key}", value)
        repo.git("update-index", "--add", "--cacheinfo", f"160000,{commit},{path}")
    repo.git("add", ".gitmodules")
    return repo.commit()


@pytest.fixture
def world(tmp_path, stack, monkeypatch, marks):
    """A private project with a private submodule, and a public one on another host."""
    url, _ = stack.enter_context(servers.forge(tmp_path / "private", TOKEN))
    other_url, seen_elsewhere = stack.enter_context(servers.forge(tmp_path / "public"))
    top, lib, public = (with_lfs(tmp_path / p) for p in ("private/top", "private/lib", "public/x"))
    inner = [lib.commit({"state": state}) for state in (PASS, FAIL)]
    other = f"{other_url}/x", public.git("rev-parse", "HEAD")
    outer = [link(top, lib=("../lib", commit), public=other) for commit in inner]

    def clone(*options):
        with monkeypatch.context() as while_cloning:
            while_cloning.setenv("GIT_LFS_SKIP_SMUDGE", "1")
            header = f"http.extraheader={HEADER}"
            top.git("-c", header, "clone", "-q", *options, f"{url}/top", tmp_path / "clone")
        made = Repo(tmp_path / "clone")
        # From here on, note how git is started.
        (spy := tmp_path / "bin/git").parent.mkdir()
        spy.write_text(
            f'#!/bin/sh\n{{ echo "$*"; env; }} >> "$SPY"\nexec {shutil.which("git")} "$@"\n'
        )
        spy.chmod(0o755)
        monkeypatch.setenv("SPY", str(marks / "git"))
        monkeypatch.setenv("PATH", f"{spy.parent}:{os.environ['PATH']}")
        return made

    def assert_kept_secret(done):
        assert not any(seen_elsewhere)
        folders = (tmp_path / name for name in ("home", "tmp", "marks"))
        files = [file for folder in folders for file in folder.rglob("*") if file.is_file()]
        written = {file: file.read_text(errors="replace") for file in files}
        for where, content in {**written, "output": done.out + done.err}.items():
            assert TOKEN not in content, where
            assert PASSWORD not in content, where

    return SimpleNamespace(
        url=url,
        lib=lib,
        top=top,
        inner=inner,
        outer=outer,
        clone=clone,
        assert_kept_secret=assert_kept_secret,
    )


def append(clone, text):
    with (clone.path / ".git/config").open("a") as config:
        config.write(text)


def header_for(url, header=HEADER):
    return f'[http "{url}/"]\nextraheader = {header}\n'


def in_the_clone(clone, url, monkeypatch):
    append(clone, header_for(url))


def in_an_included_file(clone, url, monkeypatch):
    """As actions/checkout has it from version 6."""
    (file := clone.path.parent / "credentials").write_text(header_for(url))
    append(clone, f'[includeIf "gitdir:{clone.path}/.git"]\npath = {file}\n')


def with_no_url(clone, url, monkeypatch):
    append(clone, f"[http]\nextraheader = {HEADER}\n")


def for_the_user(clone, url, monkeypatch):
    (file := clone.path.parent / "gitconfig").write_text(header_for(url))
    monkeypatch.setenv("GIT_CONFIG_GLOBAL", str(file))


def by_a_helper(clone, url, monkeypatch):
    (file := clone.path.parent / "a login").write_text(
        f"username=x-access-token\npassword={PASSWORD}\n"
    )
    clone.git("config", "credential.helper", f'!f() {{ cat "{file}"; }}; f')


@pytest.mark.parametrize(
    ("log_in", "options"),
    [
        (in_the_clone, ["--depth=1"]),
        (in_an_included_file, []),
        (with_no_url, ["--origin=upstream"]),
        (for_the_user, ["--depth=1"]),
        (by_a_helper, []),
    ],
)
def test_the_clones_token_fetches_lfs_files_and_submodules(
    world, bisector, monkeypatch, log_in, options
):
    clone = world.clone(*options)
    log_in(clone, world.url, monkeypatch)
    clone.recipe(build={"run": 'env > "$MARKS/env"; cp .git/config "$MARKS"'}, test={"run": TEST})
    done = bisector("commits", span(world.outer), cwd=clone.path)
    assert (done.culprit, done.only["via"]) == (world.inner[1], [world.outer[1]])
    world.assert_kept_secret(done)


def test_a_shallow_submodules_own_settings_serve_its_fetch(world, bisector):
    """actions/checkout gives each submodule the token, and turns its SSH URL into a web one."""
    link(world.top, lib=("git@forge.invalid:lib", world.inner[0]))
    clone = world.clone("--depth=1")
    append(clone, header_for(world.url))
    (git_dir := clone.path / ".git/modules/lib").parent.mkdir()
    clone.git("clone", "-q", "--bare", "--depth=1", f"file://{world.lib.path}", git_dir)
    with (git_dir / "config").open("a") as config:
        config.write(
            f'{header_for(world.url)}[url "{world.url}/"]\ninsteadOf = git@forge.invalid:\n'
        )
    done = bisector("run", "--run", TEST, cwd=clone.path, env=os.environ | {"GIT_SSH": "false"})
    assert done.status == 0, done.err
    world.assert_kept_secret(done)


def test_the_token_serves_the_urls_in_the_recipe(world, bisector):
    clone = world.clone()
    append(clone, header_for(world.url))
    run = TEST.replace("lib/state", "$BISECTOR_TESTS_DIR/state")
    tests = {"repo": f"{world.url}/lib", "rev": world.inner[0], "run": run}
    clone.recipe(repo=f"{world.url}/top", test=tests)
    done = bisector("run", cwd=clone.path)
    assert done.status == 0, done.err
    world.assert_kept_secret(done)


def test_the_clones_lfs_server_is_not_its_submodules(world, bisector, tmp_path):
    clone = world.clone()
    append(clone, f"{header_for(world.url)}[lfs]\nurl = {world.url}/store.git/info/lfs\n")
    (store := tmp_path / "private/store/.git").mkdir(parents=True)
    (world.top.path / ".git/lfs").rename(store / "lfs")
    assert "wrong result" in bisector("run", "--run", TEST, cwd=clone.path).only["excerpt"]


def test_a_refused_token_is_not_quoted(world, bisector):
    clone = world.clone()
    append(clone, header_for(world.url, f"{HEADER}stale"))
    done = bisector("run", "--run", TEST, cwd=clone.path)
    assert "refused ['basic ***']" in done.only["excerpt"]
    world.assert_kept_secret(done)
