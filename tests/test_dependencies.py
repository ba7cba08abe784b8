"""Submodules, pin files, patches, and tests that live elsewhere."""

import shlex
import shutil

import pytest
from support import CHECK, FAIL, PASS, Repo, span

IN_LIB = ". lib/state"


@pytest.fixture
def lib(tmp_path):
    return Repo(tmp_path / "lib")


def bump(repo, commit, files=None, path="lib", source="../lib"):
    if not (repo.path / path).exists():
        repo.git("submodule", "-q", "add", source, path)
    repo.git("-C", path, "checkout", "-q", commit)
    repo.git("add", path)
    return repo.commit(files)


def test_the_search_goes_on_inside_a_submodule(repo, lib, bisector):
    inner = lib.states((5, PASS), (4, FAIL))
    good, _, move, _ = bump(repo, inner[0]), repo.commit(), bump(repo, inner[-1]), repo.commit()
    done = bisector("commits", f"{good}..HEAD", "--run", IN_LIB)
    assert (done.culprit, done.only["via"], done.only["commit"]) == (inner[5], [move], move)
    assert done.only["subject"] == "Commit 5"

    reproduced = bisector.text(*shlex.split(done.only["reproduce"])[1:])
    assert reproduced.status == 1
    assert "wrong result" in reproduced.out


def test_a_break_that_a_later_move_of_its_submodule_mends(repo, lib, bisector):
    inner = lib.states((2, PASS), (1, FAIL), (1, PASS))
    good = bump(repo, inner[0], {"b": "", "t.sh": f"({IN_LIB}) && . ./b"})
    breaking = bump(repo, inner[2])
    for _ in range(16):
        repo.commit()
    bump(repo, inner[3])
    culprit = repo.commit({"b": FAIL})
    repo.commit()
    done = bisector("commits", f"{good}..HEAD", "--run=sh t.sh", "--suspect", breaking)
    assert done.culprit == culprit
    assert f"Likely culprit: {inner[2][:12]}" in done.err


def test_nested_submodules_that_are_not_checked_out(repo, lib, bisector, tmp_path):
    innermost = Repo(tmp_path / "innermost").states((2, PASS), (2, FAIL))
    middle = [bump(lib, innermost[i], path="deep", source="../innermost") for i in (0, -1)]
    outer = [bump(repo, commit) for commit in middle]
    shutil.rmtree(repo.path / ".git/modules")
    done = bisector("commits", span(outer), "--run", ". lib/deep/state")
    assert (done.culprit, done.only["via"]) == (innermost[2], [outer[1], middle[1]])


def test_a_revert_in_a_nested_submodule_is_committed(repo, lib, bisector, tmp_path):
    deep = Repo(tmp_path / "deep")
    innermost = [deep.commit(files) for files in ({"state": PASS}, {"state": FAIL}, None)]
    middle = [bump(lib, innermost[i], path="deep", source="../deep") for i in (0, -1)]
    outer = [bump(repo, commit) for commit in middle]
    build = "git -C lib/deep show HEAD:state > built"
    done = bisector("commits", span(outer), "--build", build, "--run", ". ./built")
    assert (done.culprit, done.only["remedy"]) == (innermost[1], "cures")


def test_a_move_that_does_not_carry_the_change_is_not_entered(repo, lib, bisector):
    inner = lib.states((5, PASS))
    good, culprit = bump(repo, inner[0], {"state": PASS}), bump(repo, inner[-1], {"state": FAIL})
    done = bisector("commits", f"{good}..HEAD", "--run", CHECK)
    assert (done.culprit, done.only["via"]) == (culprit, [])
    assert "alone does not carry" in done.notes


def test_a_held_submodule_stays_put(repo, lib, bisector):
    inner = lib.states((1, PASS), (1, FAIL))
    outer = [bump(repo, commit) for commit in inner]
    done = bisector(
        "commits", span(outer), "--run", IN_LIB, "--submodule", f"lib={inner[0]}", "--min-rate=0.5"
    )
    assert (done.only["verdict"], done.only["behaviour"]) == ("no_change", "pass")
    assert "not a submodule" in bisector("run", "--run", IN_LIB, "--submodule", "typo=HEAD").err


@pytest.mark.parametrize("where", [".gitmodules", ".git/config"])
def test_a_submodule_with_update_none_is_skipped(repo, lib, bisector, where):
    inner = lib.states((2, PASS))
    bump(repo, inner[0])
    repo.git("config", "-f", where, "submodule.lib.update", "none")
    repo.git("add", ".gitmodules")
    outer = [bump(repo, inner[0], {"state": PASS}), bump(repo, inner[1], {"state": FAIL})]
    assert bisector("run", "--run", IN_LIB, "--submodule", f"lib={inner[0]}").status == 0

    for folder in (lib.path, repo.path / "lib", repo.path / ".git/modules"):
        shutil.rmtree(folder)
    repo.recipe(build={"run": "git submodule update --init; rmdir lib"}, test={"run": CHECK})
    done = bisector("commits", span(outer))
    assert done.culprit == outer[1]
    assert "lib" not in done.notes


def test_the_clone_overrides_update_none(repo, lib, bisector):
    bump(repo, lib.commit({"state": PASS}))
    repo.git("config", "-f", ".gitmodules", "submodule.lib.update", "none")
    repo.git("commit", "-qam", "Make it optional")
    assert bisector("run", "--run", "[ -e lib/state ]").status == 1
    repo.git("config", "submodule.lib.update", "checkout")
    assert bisector("run", "--run", "[ -e lib/state ]").status == 0


def test_the_search_goes_on_inside_a_pinned_dependency(repo, lib, bisector):
    inner = lib.states((5, PASS), (4, FAIL))
    outer = [
        repo.commit({"hash.txt": f"{inner[i][:12]}\n", "url": f"x/{inner[i]}.tar"}) for i in (0, -1)
    ]
    repo.recipe(
        pins=[{"files": ["hash.txt", "url"], "repo": "../lib"}],
        build={
            "run": f"grep $(cat hash.txt) url; git -C {lib.path} show $(cat hash.txt):state > state"
        },
        test={"run": CHECK},
    )
    done = bisector("commits", span(outer))
    assert (done.culprit, done.only["via"]) == (inner[5], [outer[1]])


def patch(path, old, new):
    return f"--- a/{path}\n+++ b/{path}\n@@ -1 +1 @@\n-{old}\n+{new}\n"


@pytest.mark.parametrize("newline", ["\n", "\r\n"])
def test_a_patch_is_applied_or_skipped_if_present(repo, bisector, newline):
    commits = repo.line(
        8, lambda n: {"make": "true\n" if n >= 6 else "false\n", "state": FAIL if n >= 3 else PASS}
    )
    (repo.path / "fix.patch").write_text(patch("make", "false", "true"), newline=newline)
    repo.recipe(patches=[{"file": "fix.patch"}], build={"run": ". ./make"}, test={"run": CHECK})
    done = bisector("commits", span(commits))
    assert done.culprit == commits[3]
    assert "Warning" not in done.notes


def test_a_commit_as_a_patch_in_a_range_warns_at_its_edge(repo, bisector):
    commits = [repo.commit({"state": f"{state}\n"}) for state in (PASS, PASS, PASS, PASS, FAIL)]
    repo.recipe(
        patches=[{"commit": commits[4], "range": f"{commits[1]}..{commits[3]}"}],
        test={"run": CHECK},
    )
    done = bisector("commits", span(commits))
    assert done.culprit == commits[2]
    assert "only one side was patched" in done.notes


def test_a_patch_that_conflicts_makes_the_point_untestable(repo, bisector):
    repo.commit({"make": "other\n"})
    repo.write({"fix.patch": patch("make", "false", "true")})
    repo.recipe(patches=[{"file": "fix.patch"}], test={"run": "true"})
    assert "fix.patch conflicts" in bisector("run").only["excerpt"]


def test_patches_reach_into_submodules(repo, lib, bisector):
    inner = lib.states((1, "exit 1\n"), (1, "exit 0\n"))
    bump(repo, inner[0])
    repo.write({"fix.patch": patch("lib/state", "exit 1", "exit 0")})
    for entry in ({"file": "fix.patch"}, {"commit": inner[1], "submodule": "lib"}):
        repo.recipe(patches=[entry], test={"run": IN_LIB})
        assert bisector("run").status == 0


def test_tests_from_another_repository(repo, lib, bisector):
    rev = lib.commit({"check": '[ "$(cat number)" -lt 3 ]'})
    lib.commit({"check": "exit 1"})
    commits = repo.line(4, lambda n: {})
    repo.recipe(test={"repo": "../lib", "rev": rev, "run": 'sh "$BISECTOR_TESTS_DIR/check"'})
    assert bisector("commits", span(commits)).culprit == commits[3]
