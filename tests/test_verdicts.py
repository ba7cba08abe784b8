"""Failures that change their form, trees that repeat, and what is said while ends look alike."""

import pytest
from support import CHECK, FAIL, NOTICING, PASS, span

pytestmark = pytest.mark.quick

VALUE_ERROR, TYPE_ERROR = "exit 3", "exit 4"


def merged(repo, *states):
    """A merged branch with a commit for each state. Returns those commits."""
    start = repo.git("rev-parse", "HEAD")
    repo.branch("topic")
    commits = [repo.commit({"state": state}) for state in states]
    repo.branch("main", start)
    repo.commit()
    repo.merge("topic")
    repo.commit()
    return commits


@pytest.mark.parametrize("fixed", [False, True])
def test_both_edges_of_a_changing_failure_are_followed_into_branches(repo, bisector, fixed):
    old, new = (TYPE_ERROR, PASS) if fixed else (PASS, TYPE_ERROR)
    start = repo.commit({"state": old})
    first = merged(repo, old, old, VALUE_ERROR, VALUE_ERROR)[2]
    second = merged(repo, VALUE_ERROR, new, new)[1]
    done = bisector("commits", f"{start}..", "--run", CHECK, "--build", "true")
    culprit, other = (second, first) if fixed else (first, second)
    assert (done.culprit, done.only["change"]) == (culprit, "fixed" if fixed else "broke")
    assert done.only["signature"] == VALUE_ERROR
    assert f"{'another way' if fixed else 'failure began'} at {other[:12]}" in done.notes
    if not fixed:
        assert (done.only["first_failure"], done.only["first_matching_failure"]) == (first, second)


def test_both_edges_inside_one_branch(repo, bisector):
    start = repo.commit({"state": PASS})
    branch = merged(repo, PASS, VALUE_ERROR, VALUE_ERROR, TYPE_ERROR, TYPE_ERROR)
    done = bisector("commits", f"{start}..", "--run", CHECK)
    assert (done.culprit, done.only["first_matching_failure"]) == (branch[1], branch[3])


def test_an_earlier_spell_of_the_first_form_is_still_stepped_round(repo, bisector):
    commits = repo.states(
        (3, PASS), (7, VALUE_ERROR), (11, PASS), (6, VALUE_ERROR), (6, TYPE_ERROR)
    )
    assert bisector("commits", span(commits), "--run", CHECK).culprit == commits[21]


@pytest.mark.parametrize("where", ["command", "script", "git"])
def test_a_build_that_knows_its_commit_is_not_shared(repo, bisector, marks, where):
    judge = 'if grep -q "$BISECTOR_COMMIT" "$MARKS/bad"; then echo "exit 1"; fi > state'
    script = {"ci/build.sh": judge} if where == "script" else {}
    commits = repo.line(8, lambda n: {"number": "", **script})
    (marks / "bad").write_text("\n".join(commits[5:]))
    asking_git = judge.replace("$BISECTOR_COMMIT", "$(git rev-parse HEAD)")
    build = {"command": judge, "script": "sh ./ci/build.sh", "git": asking_git}[where]
    assert (
        bisector("commits", span(commits), "--run", CHECK, "--build", build).culprit == commits[5]
    )


def test_ends_with_one_tree(repo, bisector):
    commits = repo.line(3, lambda n: {"number": "", "state": PASS})
    result = bisector("commits", span(commits), "--run", CHECK, "--min-rate=0.5").only
    assert result["verdict"] == "no_change"
    assert (result["before"]["commit"], result["after"]["commit"]) == (commits[0], commits[3])


@pytest.mark.parametrize("others", [[], ["harmless"]])
def test_the_root_of_a_merged_history_can_be_the_culprit(repo, bisector, others):
    start = repo.commit()
    repo.branch("harmless")
    repo.commit()
    repo.git("checkout", "-q", "--orphan", "imported")
    repo.git("rm", "-qrf", ".")
    root = repo.commit({"bug": ""})
    repo.commit()
    repo.branch("main", start)
    repo.commit()
    parents = ["HEAD", *others, "imported"]
    repo.git("read-tree", *parents)
    options = [word for parent in parents for word in ("-p", parent)]
    repo.git(
        "reset",
        "-q",
        "--hard",
        repo.git("commit-tree", *options, "-m", "Merge", repo.git("write-tree")),
    )
    done = bisector("commits", f"{start}..", "--run", "test ! -e bug")
    assert done.culprit == root
    assert "Neither parent" not in done.notes


def test_ends_that_both_fail_are_explained_at_once(repo, bisector):
    commits = repo.states((5, FAIL))
    done = bisector("commits", span(commits[1:]), "--run", CHECK, "--max-runs=5")
    assert "Up to 178 more runs" in done.err
    assert "look further back: bisector commits .." in done.err
    from_the_root = bisector("commits", span(commits), "--run", CHECK, "--max-runs=5")
    assert "further back" not in from_the_root.err


def test_a_confidence_is_never_rounded_up_to_certainty(repo, bisector):
    commits = repo.states((3, PASS), (3, FAIL))
    sure = "--run", NOTICING, "--confidence=0.99999", "--min-rate=0.5"
    assert bisector("commits", span(commits), *sure).only["confidence"] < 1
    assert "100" not in bisector.text("report").out.partition("confidence")[2].splitlines()[0]
    assert "at 99.999% confidence" in bisector("commits", span(commits[:3]), *sure).notes


def test_an_undecided_search_claims_no_confidence(repo, bisector):
    commits = repo.states((11, PASS), (6, FAIL))
    result = bisector("commits", span(commits), "--run", CHECK, "--max-runs=5").only
    assert (result["verdict"], result["change"], result["confidence"]) == (
        "undecided",
        "broke",
        None,
    )
    assert "confidence" not in bisector.text("report").out
    result = bisector("commits", span(commits), "--run", CHECK, "--max-runs=1", "--fresh").only
    assert "no difference" not in result["summary"]
