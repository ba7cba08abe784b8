"""A checkout that starts from a used one must be the same as a fresh one."""

import os
import subprocess
import time
from itertools import count

import pytest
from support import CHECK, CONFIRMING, FAIL, PASS, Repo, is_alive, lines, needs, span

from bisector.probe.spares import MANY_FILES
from bisector.recipe.schema import Recipe
from bisector.sources.project import Sources
from bisector.sources.spare import Spare

FILES = {
    ".gitignore": "*.o\n",
    "same": "same\n",
    "lib/one": "one\n",
    "lib/two": "two\n",
    "other/one": "uno\n",
    "old/gone": "gone\n",
    "turns": "a file\n",
    "tool": "#!/bin/sh\n",
    "still/here": "here\n",
}
SLY_EDIT = 'cp -p same "$ASIDE"; echo fake > same; touch -r "$ASIDE" same'
MISCHIEF = {
    "nothing": ":",
    "new files": "touch new lib/a.o; mkdir -p empty/too lib/__pycache__; touch lib/__pycache__/a",
    "a nested repository": "git init -q lib; git init -q nested",
    "an edit that keeps size and time": SLY_EDIT,
    "the same in a folder": 'cp -p lib/one "$ASIDE"; echo uno > lib/one; touch -r "$ASIDE" lib/one',
    "a mode in a folder": "chmod 600 lib/one",
    "assume-unchanged": "git update-index --assume-unchanged same; echo more >> same",
    "skip-worktree": "git update-index --skip-worktree same lib/two; rm same",
    "modes": "chmod 600 same; chmod +x lib/one; chmod 700 other",
    "a read-only folder": "touch lib/new; chmod 555 lib",
    "the top's mode": "chmod 700 .",
    "removals": "rm -r same lib old/gone",
    "swapped folders": "mv lib x; mv other lib; mv x other",
    "a folder for a file": "rm same; mkdir same; touch same/inside",
    "a link for a folder": 'mv lib "$ASIDE"; ln -s "$ASIDE" lib',
    "a hard link": 'ln lib/one "$ASIDE"',
    "git's own files": (
        "git config core.autocrlf true; mkdir -p .git/hooks .git/info; touch .git/hooks/pre-commit;"
        "echo '*' > .git/info/exclude; git rm -q same; git commit -qm Mine; git tag mine"
    ),
    "no repository": "rm -rf .git",
    "no checkout": 'rm -rf "$PWD"',
}


def description(root):
    """All that a step can see of a layout, but for times."""
    seen = {}
    for path in root.rglob("*"):
        name, status = path.relative_to(root), path.lstat()
        if path.is_symlink():
            content = os.readlink(path)
        elif "sharedindex" in path.name:
            continue
        elif path.name == ".git":
            questions = "git ls-files -sv; git diff-files --name-only; git status -s --ignored"
            content = subprocess.check_output(questions, shell=True, cwd=path.parent)
        elif path.is_dir() or name.match(".git/index") or name.match(".git/logs/HEAD"):
            content = None
        else:
            content = path.read_bytes(), status.st_nlink
        seen[str(name)] = status.st_mode, content
    return seen


def times(root):
    files = (path for path in root.rglob("*") if ".git" not in path.parts)
    return {(str(f.relative_to(root)), f.stat().st_mtime_ns) for f in files if f.is_file()}


@pytest.fixture
def layouts(repo, tmp_path, stack):
    """For a recipe, a function that lays a commit out in a new folder."""
    numbers = count()

    def of_recipe(keep_times=True, **recipe):
        sources = Sources(Recipe.model_validate({"repo": ".", **recipe}), repo.path, str, [])
        stack.callback(sources.clones.close)

        def lay_out(commit, spare=None):
            (root := tmp_path / f"layout-{next(numbers)}").mkdir()
            point = sources.point(sources.history.revision(commit), None)
            return Spare(root, sources.lay_out(point, root, spare).movable, keep_times)

        return lay_out

    return of_recipe


@pytest.fixture
def move(layouts):
    """Moves to and fro, with mischief before each move. Returns the files that never changed."""

    def run(old, new, mischief=":", *, aged=False, **settings):
        lay_out = layouts(**settings)
        used, unchanged = lay_out(old), []
        if aged:
            time.sleep(1.02 - time.time() % 1)
            used = lay_out(old, used)
        for commit in (new, old, new):
            before = times(used.root)
            env = os.environ | {"ASIDE": str(used.root.with_suffix(".aside"))}
            subprocess.run(mischief, shell=True, cwd=used.root / "src", env=env, check=False)
            used = lay_out(commit, used)
            assert description(used.root) == description(lay_out(commit).root)
            unchanged.append({name for name, _ in before & times(used.root)})
        return set.intersection(*unchanged)

    return run


@pytest.fixture
def pair(repo):
    old = repo.commit(FILES)
    repo.git("rm", "-q", "turns", "old/gone")
    (repo.path / "link").symlink_to("lib")
    (repo.path / "tool").chmod(0o644)
    repo.git("add", "link", "tool")
    return old, repo.commit({"lib/two": "2\n", "turns/folder": "", "new/file": ""})


@pytest.mark.parametrize("aged", [False, True])
@pytest.mark.parametrize("mischief", MISCHIEF)
def test_nothing_survives_a_move(move, pair, mischief, aged):
    """Files of an earlier second are left to git to check, and others are not."""
    unchanged = move(*pair, MISCHIEF[mischief], aged=aged)
    if mischief not in ("the top's mode", "no checkout", "a read-only folder"):
        assert "src/still/here" in unchanged


def test_the_users_settings_hide_no_edit(move, pair, tmp_path, monkeypatch):
    settings = "trustCtime = false", "checkStat = minimal", "ignoreStat = true", "splitIndex = true"
    (tmp_path / "gitconfig").write_text("\n".join(["[core]", *settings, ""]))
    monkeypatch.setenv("GIT_CONFIG_GLOBAL", str(tmp_path / "gitconfig"))
    move(*pair, MISCHIEF["the same in a folder"], aged=True)


def test_files_can_be_given_new_times(move, pair):
    assert not move(*pair, keep_times=False)


def test_patches_and_overlays_are_laid_anew(move, repo, pair):
    fix = repo.commit({"same": "patched\n", "added/by/patch": ""})
    repo.write({"lib/one": "laid over\n"})
    patches = [{"commit": fix, "range": pair[0]}]
    assert "src/still/here" in move(*pair, patches=patches, overlay=["lib/one"])


@pytest.mark.parametrize("place", [".gitattributes", "lib/.gitattributes"])
def test_new_attributes_reach_files_that_do_not_change(move, repo, place):
    move(repo.commit(FILES), repo.commit({place: "* text eol=crlf\n"}))


@needs("git-lfs")
def test_the_first_lfs_file_is_pulled(layouts, repo):
    repo.git("lfs", "install", "--local")
    old = repo.commit({".gitattributes": "data filter=lfs -text\n", **FILES})
    new, lay_out = repo.commit({"data": "real"}), layouts()
    assert (lay_out(new, lay_out(old)).root / "src/data").read_text() == "real"


@pytest.mark.parametrize("mischief", [":", f"cd sub; touch new; {SLY_EDIT}", "rm -rf sub"])
def test_submodules_and_the_tests_repository_move_too(move, repo, tmp_path, mischief):
    inner = Repo(tmp_path / "inner")
    inner.commit(FILES)
    without = repo.commit(FILES)
    repo.git("submodule", "add", "-q", inner.path, "sub")
    old = repo.commit()
    inner.commit({"lib/two": "2\n"})
    repo.git("-C", "sub", "pull", "-q")
    repo.git("add", "sub")
    unchanged = move(old, repo.commit(), mischief, test={"repo": str(inner.path)})
    assert {"src/same", "tests/same"} <= unchanged
    assert ("src/sub/lib/one" in unchanged) == (mischief != "rm -rf sub")
    move(without, old)


def large_history(repo, files=3 * MANY_FILES):
    filler = {f"many/{n % 20}/{n}": "" for n in range(files)}
    return repo.line(16, lambda n: {"state": PASS if n < 11 else FAIL, **filler})


def test_going_back_to_a_point_is_no_build(repo, bisector, marks, tmp_path):
    small = Repo(tmp_path / "small")
    usual = bisector("commits", span(large_history(small, 0)), "--run", CHECK, cwd=small.path)
    commits = large_history(repo)
    leaves_things = """
        read -r n < number || :
        for file in left "$BISECTOR_SCRATCH/left"; do
            [ ! -e "$file" ] || { read -r at < "$file"; [ "$at" = "$n" ] || : > "$MARKS/stale"; }
            echo "$n" > "$file"
        done
    """
    done = bisector("commits", span(commits), "--run", leaves_things + CHECK)
    assert (done.culprit, done.builds) == (commits[11], usual.builds)
    assert not (marks / "stale").exists()
    assert not list((tmp_path / "home/work").glob("*/"))


BUILD_THAT_NEEDS_A_FRESH_START = """
    for place in . "$BISECTOR_SCRATCH" $ELSEWHERE; do [ ! -e "$place/out" ]; : > "$place/out"; done
    [ ! -e "$BISECTOR_CACHE/last" ] || [ ! "$BISECTOR_CACHE/last" -nt same ]
    echo > "$BISECTOR_CACHE/last"
"""


def test_a_rebuild_starts_from_nothing(repo, bisector, marks):
    commits = repo.line(3, lambda n: {"state": PASS if n < 2 else FAIL, "same": ""})
    build = f"""{BUILD_THAT_NEEDS_A_FRESH_START}
        sleep 600 & echo $! >> "$MARKS/daemons"
    """
    done = bisector("commits", span(commits), "--build", build, "--run", CHECK)
    assert (done.culprit, done.builds) == (commits[2], 3 + CONFIRMING + 2)
    assert not any(map(is_alive, lines(marks / "daemons")))


@pytest.mark.parametrize("user", [None, "4321"])
def test_a_rebuild_gets_a_new_container(repo, bisector, busybox, user):
    commits = repo.line(3, lambda n: {"state": PASS if n < 2 else FAIL, "same": ""})
    repo.recipe(
        container={"image": busybox, "user": user},
        env={"ELSEWHERE": "/dev/shm"},
        build={"run": BUILD_THAT_NEEDS_A_FRESH_START},
        test={"run": CHECK},
    )
    done = bisector("commits", span(commits))
    assert (done.culprit, done.builds) == (commits[2], 3 + CONFIRMING + 2)
