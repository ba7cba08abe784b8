"""Shapes of history, and kinds of repository."""

import os
import subprocess

import pytest
from support import CHECK, FAIL, PASS, PYTEST, Repo, lines, needs, span


@pytest.fixture
def merged(repo):
    """(good, the culprit on a branch, the merge)"""
    good = repo.commit({"state": PASS})
    repo.branch("topic")
    _, culprit, _ = repo.commit(), repo.commit({"state": FAIL}), repo.commit()
    repo.branch("main", good)
    repo.commit()
    merge = repo.merge("topic")
    repo.commit()
    return good, culprit, merge


def test_a_merged_branch_is_entered_unless_first_parent(bisector, merged):
    good, culprit, merge = merged
    assert bisector("commits", f"{good}..", "--run", CHECK).culprit == culprit
    assert bisector("commits", f"{good}..", "--run", CHECK, "--first-parent").culprit == merge


def test_a_merge_whose_parents_both_pass_is_the_culprit(repo, bisector):
    good = repo.commit({"state": f"[ -e a -a -e b ] || exit 0; {FAIL}"})
    repo.branch("topic")
    repo.commit({"a": "", "b": ""}), repo.commit({"b": None})  # broken for a while, and mended
    repo.branch("main", good)
    repo.commit({"b": ""})
    merge = repo.merge("topic")
    done = bisector("commits", f"{good}..HEAD", "--run", CHECK)
    assert done.culprit == merge
    assert "Neither parent" in done.notes


def test_an_octopus_merge(repo, bisector):
    good = repo.commit({"state": PASS})
    repo.branch("one"), repo.commit()
    repo.branch("two", good)
    culprit, _ = repo.commit({"state": FAIL}), repo.commit()
    repo.branch("main", good), repo.commit(), repo.merge("one", "two")
    assert bisector("commits", f"{good}..HEAD", "--run", CHECK).culprit == culprit


def test_a_good_end_off_the_first_parent_line(repo, bisector):
    root = repo.commit({"state": PASS})
    repo.branch("topic")
    good, _ = repo.commit(), repo.commit()
    repo.branch("main", root)
    _, culprit, _ = repo.commit(), repo.commit({"state": FAIL}), repo.commit()
    repo.merge("topic"), repo.commit()
    for flags in ((), ("--first-parent",)):
        assert bisector("commits", f"{good}..HEAD", "--run", CHECK, *flags).culprit == culprit


def test_each_test_gets_its_own_culprit_from_shared_builds(repo, bisector):
    commits = repo.line(63, lambda n: {})
    tests = ["-lt 9", "-le 8", "-lt 30", "-ge 55"]
    done = bisector(
        "commits", span(commits), "--run", "[ $(cat number) $BISECTOR_TEST ]", "--", *tests
    )
    assert [(r["culprit"], r["change"]) for r in done.results] == [
        (commits[9], "broke"),
        (commits[9], "broke"),
        (commits[30], "broke"),
        (commits[55], "fixed"),
    ]
    assert done.points_before_proof <= 2 + 6 + 5 + 5


def test_path_narrows_the_search_but_blames_nobody_unseen(repo, bisector):
    def files(n):
        return {
            "src/a": str(n // 16),
            "state": FAIL if n >= 32 else PASS,
            "late": FAIL if n >= 37 else PASS,
        }

    commits = repo.line(64, files)
    done = bisector("commits", span(commits), "--run", CHECK, "--path", "src")
    assert (done.culprit, done.points_before_proof) == (commits[32], 3)
    assert (
        bisector("commits", span(commits), "--run", ". ./late", "--path", "src").culprit
        == commits[37]
    )
    assert bisector("commits", span(commits), "--run", CHECK, "--path", "typo").status == 2


def test_skipped_commits_are_never_built_and_can_hide_the_culprit(repo, bisector, marks):
    commits = repo.states((5, PASS), (4, FAIL))
    skips = ("--skip", f"{commits[3]}..{commits[5]}", "--skip", commits[0])
    build = 'echo $BISECTOR_COMMIT >> "$MARKS/built"'
    result = bisector("commits", span(commits), "--run", CHECK, "--build", build, *skips).only
    assert (result["verdict"], result["candidates"]) == ("range", commits[4:7])
    assert not {commits[0], commits[4], commits[5]} & set(lines(marks / "built"))


def test_a_skipped_commit_is_not_run_for_another_with_its_tree(repo, bisector, marks):
    commits = repo.line(4, lambda n: {"number": str(n // 2), "state": FAIL if n == 4 else PASS})
    test = f'git cat-file -p HEAD | tail -1 >> "$MARKS/ran"; {CHECK}'
    bisector("commits", span(commits), "--run", test, "--skip", commits[3])
    assert "Commit 2" in (marks / "ran").read_text()
    assert "Commit 3" not in (marks / "ran").read_text()


def test_a_suspect_on_a_branch_and_a_file_in_the_traceback_save_builds(repo, bisector):
    def files(n):
        return {
            "kernel.py": str(n >= 77),
            "state": "echo 'File kernel.py, line 3'; exit 1" if n >= 77 else PASS,
        }

    commits = repo.line(128, files)
    hinted = bisector("commits", span(commits), "--run", CHECK)
    suspected = bisector(
        "commits", span(commits), "--run", f"{CHECK} > /dev/null", "--suspect", commits[77]
    )
    for done in (hinted, suspected):
        assert (done.culprit, done.points_before_proof) == (commits[77], 3)


def test_trust_ends(repo, bisector):
    commits = repo.states((11, PASS), (6, FAIL))
    done = bisector("commits", span(commits), "--run", CHECK, "--trust-ends")
    assert (done.culprit, done.builds) == (commits[11], 3)
    done = bisector("commits", span(commits), "--run=false", "--trust-ends", "--min-rate=0.5")
    assert done.only["verdict"] == "no_change"


def test_build_only(repo, bisector):
    commits = repo.states((11, PASS), (6, FAIL))
    done = bisector("commits", span(commits), "--build", CHECK, "--build-only")
    assert (done.culprit, done.points_before_proof) == (commits[11], 5)
    assert done.only["confidence"] is None
    assert "wrong result" in done.only["excerpt"]


def test_an_untracked_script_is_carried_along_from_a_subfolder(repo, bisector):
    commits = repo.line(4, lambda n: {"sub/value": str(n)})
    repo.write({"sub/test.sh": "#!/bin/sh\n[ $(cat value) -lt 3 ]"})
    assert (
        bisector("commits", span(commits), "--run", "./test.sh", cwd=repo.path / "sub").culprit
        == commits[3]
    )


def test_a_program_left_by_the_users_own_build_is_not_carried_along(repo, bisector):
    commits = repo.line(
        4, lambda n: {".gitignore": "out", "source": f"#!/bin/sh\nexit {int(n >= 3)}"}
    )
    repo.write({"out/test": "#!/bin/sh\nexit 1"})
    done = bisector(
        "commits",
        span(commits),
        "--build",
        "mkdir -p out; cp -n source out/test",
        "--run",
        "out/test",
    )
    assert done.culprit == commits[3]


def test_the_suggested_overlay_carries_a_new_test_back(repo, bisector):
    test = {"test.sh": "#!/bin/sh\n[ $(cat number) -lt 3 ]"}
    commits = repo.line(6, lambda n: test if n >= 5 else {})
    done = bisector("commits", span(commits), "--run", "./test.sh")
    assert done.only["verdict"] == "range"
    overlay = done.notes.partition("--overlay ")[2].split()[0]
    assert (
        bisector("commits", span(commits), "--run", "./test.sh", "--overlay", overlay).culprit
        == commits[3]
    )


def test_sha256(tmp_path, bisector):
    other = Repo(tmp_path / "sha256", "--object-format=sha256")
    commits = other.states((3, PASS), (2, FAIL))
    assert bisector("commits", span(commits), "--run", CHECK, cwd=other.path).culprit == commits[3]


def test_a_linked_worktree(repo, bisector, tmp_path):
    commits = repo.states((3, PASS), (2, FAIL))
    repo.git("worktree", "add", "-q", "--detach", tmp_path / "linked", commits[3])
    assert (
        bisector("commits", "HEAD~3..HEAD", "--run", CHECK, cwd=tmp_path / "linked").culprit
        == commits[3]
    )


def test_a_partial_clone(repo, bisector, tmp_path):
    commits = repo.states((3, PASS), (2, FAIL))
    repo.git("config", "uploadpack.allowFilter", "true")
    repo.git("clone", "-q", "--filter=blob:none", f"file://{repo.path}", tmp_path / "clone")
    assert (
        bisector("commits", span(commits), "--run", CHECK, cwd=tmp_path / "clone").culprit
        == commits[3]
    )


def test_a_url_is_fetched_again_for_each_search(repo, bisector, tmp_path):
    first = repo.commit({"state": PASS})
    repo.git("tag", "-a", "-m", "One", "v1")
    repo.recipe(repo=f"file://{repo.path}", build={"run": "git describe"}, test={"run": CHECK})
    recipe = ("-r", repo.path / "bisector.yaml")
    assert bisector("run", *recipe, cwd=tmp_path).status == 0
    culprit, _ = repo.commit({"state": FAIL}), repo.commit()
    assert bisector("commits", f"{first}..main", *recipe, cwd=tmp_path).culprit == culprit


@needs("git-lfs")
def test_lfs_files_are_real_at_every_point(repo, bisector):
    repo.git("lfs", "install", "--local")
    repo.commit({".gitattributes": "state filter=lfs -text\n"})
    commits = [
        repo.commit({"state": f"{state} # {n}"}) for n, state in enumerate([PASS, PASS, FAIL, FAIL])
    ]
    assert "git-lfs" in repo.git("show", "HEAD:state")
    assert bisector("commits", span(commits), "--run", CHECK).culprit == commits[2]


@pytest.mark.parametrize(
    ("ends", "message"),
    [
        ("HEAD..HEAD~1", "older commit first"),
        ("HEAD", "GOOD..BAD"),
        ("nope..HEAD", "no commit 'nope'"),
    ],
)
def test_bad_ranges(repo, bisector, ends, message):
    repo.states((2, PASS))
    done = bisector("commits", ends, "--run", CHECK)
    assert done.status == 2
    assert message in done.err


def test_trusting_the_ends_drops_no_test_of_a_file(repo, bisector):
    def files(n):
        late = f"def test_late(): assert {n < 4}" if n >= 3 else ""
        return {"test_a.py": f"def test_early(): assert {n < 1}\n{late}"}

    commits = repo.line(4, files)
    repo.recipe(test={"runner": "pytest", "run": PYTEST})
    done = bisector("commits", span(commits), "test_a.py", "--trust-ends", "--min-rate=0.9")
    assert [result["culprit"] for result in done.results] == [commits[1], commits[4]]


def test_an_ignored_script_that_a_build_made_is_not_carried_along(repo, bisector):
    commits = repo.line(3, lambda n: {"state": FAIL if n >= 2 else PASS, ".gitignore": "app"})
    repo.write({"app": FAIL, "state": "edited"})
    done = bisector("commits", span(commits), "--build=cp -n state app", "--run=sh app")
    assert done.culprit == commits[2]
    assert "your edits to state are not tested" in done.err


@pytest.mark.parametrize("run", [f"{PYTEST} new.py::test", "python3 -m new"])
def test_an_untracked_file_is_carried_however_the_command_names_it(repo, bisector, run):
    commits = repo.line(2, lambda n: {"lib.py": f"N = {n}"})
    test = "import lib\ndef test(): assert lib.N < 2\nif __name__ == '__main__': test()"
    repo.write({"new.py": test})
    assert bisector("commits", span(commits), "--run", run, "--min-rate=1").culprit == commits[2]


def test_the_least_version_of_git_is_named(repo, bisector, monkeypatch):
    commits = repo.states((2, PASS))
    repo.write({"old/git": "#!/bin/sh\necho git version 2.25.1"})
    monkeypatch.setenv("PATH", str(repo.path / "old"), prepend=":")
    done = bisector.finish(bisector.start("commits", span(commits), "--run", CHECK))
    assert (done.status, "needs git 2.30 or later, and this is git 2.25.1" in done.err) == (2, True)


@pytest.mark.skipif(os.getuid() != 0, reason="only root can give a clone away")
def test_another_users_shallow_clone(repo, bisector, tmp_path, monkeypatch):
    commits, clone = repo.states((2, PASS), (2, FAIL)), tmp_path / "their clone"
    repo.git("clone", "-q", "--depth=1", repo.path.as_uri(), clone)
    subprocess.run(["chown", "-R", "12345", clone], check=True)
    search = "commits", span(commits), "--run", CHECK, "--min-rate=1"
    assert "safe.directory" in bisector(*search, cwd=clone).err
    monkeypatch.setenv("GIT_CONFIG_GLOBAL", str(tmp_path / "gitconfig"))
    repo.git("config", "--global", "safe.directory", clone)
    assert bisector(*search, cwd=clone).culprit == commits[2]
