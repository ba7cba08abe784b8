"""Taking over a `git bisect` that is under way."""

import re

import pytest
from support import FAIL, NOTICING, PASS, snapshot

RUN = "--run", NOTICING, "--min-rate=1"


@pytest.fixture
def commits(repo):
    """0 to 32, of which 11 broke the test."""
    return repo.states((11, PASS), (22, FAIL))


def mark(repo, commits, *marks, start=()):
    repo.git("bisect", "start", *start)
    for each in marks:
        term, number = each.split()
        repo.git("bisect", term, commits[int(number)])


def probed(progress, commits):
    labels = set(re.findall(r"(?m)^([0-9a-f]{12}): ", progress))
    return {number for number, commit in enumerate(commits) if commit[:12] in labels}


def test_it_goes_on_where_git_is_and_leaves_that_as_it_is(repo, bisector, commits):
    mark(repo, commits, "bad 32", "good 0", "bad 16", "good 8", "skip 12")
    before = snapshot(repo.path)
    assert bisector("commits", *RUN, "--dry-run").report["commits"] == 8
    first = bisector("commits", *RUN, "--max-runs=2")
    assert "of a git bisect" in bisector.text("status").out
    assert bisector.text("mark", commits[14], "skip").status == 0
    done = bisector("commits", *RUN)
    assert (done.culprit, done.report["id"]) == (commits[11], first.report["id"])
    before_the_proof = first.err + done.err.partition("Likely culprit")[0]
    assert {8, 16, 32} <= probed(before_the_proof, commits) <= {8, 9, 10, 11, 13, 15, 16, 32}
    assert "git bisect" not in done.notes
    assert bisector("verify").only["commit"] == commits[32]
    assert bisector.as_printed(done.only["reproduce"]).only["outcome"] == "fail"
    assert snapshot(repo.path) == before


@pytest.mark.parametrize(
    ("marks", "wrong"),
    [
        (["good 8", "good 16", "bad 24", "bad 20"], "good 16"),
        (["bad 16", "bad 8", "good 4", "good 6"], "bad 8"),
    ],
)
def test_a_wrong_mark_is_named_and_got_past(repo, bisector, commits, marks, wrong):
    mark(repo, commits, "bad 32", "good 0", *marks)
    done, (term, number) = bisector("commits", *RUN), wrong.split()
    assert done.culprit == commits[11]
    assert f"mark `{term}` on {commits[int(number)][:12]} is wrong" in done.notes
    assert done.notes.count("git bisect") == 1


def test_a_commit_that_was_marked_bad_for_another_failure(repo, bisector):
    commits = repo.states((3, PASS), (2, "exit 7"), (6, PASS), (6, FAIL))
    mark(repo, commits, "bad 16", "good 0", "bad 4", "good 2", "bad 3")
    done = bisector("commits", *RUN)
    assert done.culprit == commits[11]
    assert f"`bad` on {commits[4][:12]} does not fit" in done.notes


def test_wrong_first_marks(repo, bisector):
    commits = repo.states((3, PASS), (3, FAIL), (1, PASS))
    mark(repo, commits, "bad 6", "good 0", "bad 4")
    done = bisector("commits", *RUN)
    assert done.culprit == commits[3]
    assert f"`bad` on {commits[6][:12]} is wrong" in done.notes
    repo.git("bisect", "reset")
    mark(repo, commits, "bad 5", "good 3")
    done = bisector("commits", *RUN)
    assert f"`good` on {commits[3][:12]} is wrong" in done.notes
    assert f"..{commits[3][:12]}" in done.notes


def test_own_terms_paths_and_no_checkout_in_a_linked_worktree(repo, bisector, tmp_path):
    commits = repo.states((5, FAIL), (4, PASS))
    repo.git("worktree", "add", "-q", "--detach", tmp_path / "linked")
    main, repo.path = repo.path, tmp_path / "linked"
    options = "--no-checkout", "--term-old=broken", "--term-new=mended", "--", "noise"
    mark(repo, commits, "mended 8", "broken 0", "broken 6", start=options)
    done = bisector("commits", "../state", "--run", '. "./${1#../}"', "--min-rate=1", cwd=repo.path)
    assert (done.culprit, done.only["change"]) == (commits[5], "fixed")
    assert f"`broken` on {commits[6][:12]} is wrong" in done.notes
    assert bisector("commits", f"{commits[0]}..", *RUN, "--dry-run", cwd=repo.path).status == 0
    assert "GOOD..BAD" in bisector("commits", *RUN, cwd=main).err


def test_several_good_commits_and_a_culprit_on_a_branch(repo, bisector):
    root = repo.commit({"state": PASS, "noise": "\n"})
    repo.branch("side")
    side = [repo.commit({"state": FAIL} if n == 3 else {}) for n in range(5)]
    repo.git("checkout", "-q", "main")
    line = [repo.commit() for _ in range(6)]
    repo.merge("side")
    repo.git("bisect", "start", repo.commit(), line[-1], side[1])
    repo.git("bisect", "bad", side[4])
    done = bisector("commits", *RUN)
    assert (done.culprit, "git bisect" in done.notes) == (side[3], False)
    assert not probed(done.err, [root, *line[:-1]])


def test_head_is_only_the_midpoint(repo, bisector, commits):
    repo.git("bisect", "start")
    assert "no bad commit yet" in bisector("commits", *RUN).err
    repo.git("bisect", "bad")
    assert bisector("commits", *RUN).culprit == commits[11]
    repo.git("bisect", "good", commits[0])
    for newer in ("HEAD", "", "@~1"):
        done = bisector("commits", f"{commits[0]}..{newer}", *RUN)
        assert (done.status, "with no range" in done.err) == (2, True)
        assert f"{commits[0]}..main" in done.err
    assert bisector("commits", f"{commits[0]}..main", *RUN, "--dry-run").report["commits"] == 32
