"""A build is a sample too: one that comes out wrong must not decide the answer."""

import pytest
from support import CHECK, FAIL, NOTICING, PASS, lines, span

COUNT = 'echo $(cat number) >> "$MARKS/builds"'
CORRUPTED = f"[ ! -e corrupt ] || {{ {FAIL}; }}; {CHECK}"


def once_at(number, action):
    """Shell that does this in the first build of one commit only."""
    return f'if grep -qx {number} number && mkdir "$MARKS/once" 2>/dev/null; then {action}; fi'


@pytest.fixture
def commits(repo):
    return repo.states((25, PASS), (8, FAIL))


@pytest.mark.parametrize(("jobs", "incremental"), [("-j1", False), ("-j1", True), ("-j3", True)])
def test_a_corrupt_build_is_not_blamed(repo, bisector, commits, marks, jobs, incremental):
    repo.recipe(build={"incremental": incremental})
    build = once_at(16, "touch corrupt")
    done = bisector("commits", span(commits), "--build", build, "--run", CORRUPTED, jobs)
    assert (done.culprit, (marks / "once").exists()) == (commits[25], True)
    if not incremental:
        assert f"Likely culprit: {commits[16][:12]}" in done.err
        assert f"It also fails at {commits[16][:12]}, but passes again" in done.notes


def test_a_corrupt_build_that_fails_another_way(bisector, commits, marks):
    test = "[ ! -e corrupt ] || kill -SEGV $$; " + CHECK
    done = bisector(
        "commits", span(commits), "--build", once_at(24, "touch corrupt"), "--run", test
    )
    assert (done.culprit, done.only["first_failure"]) == (commits[25], None)


def test_a_corrupt_build_leaves_the_cache(repo, bisector, commits, marks, busybox):
    repo.recipe(
        container={"image": busybox, "mounts": [f"{marks}:/marks:rw"]},
        env={"MARKS": "/marks"},
        build={"run": f"{COUNT}; {once_at(16, 'touch corrupt')}"},
        test={"run": CORRUPTED},
    )
    ends = f"{commits[15]}..{commits[16]}"
    assert bisector("run", "--commit", commits[16]).only["outcome"] == "fail"
    assert bisector("run", "--commit", commits[16]).only["outcome"] == "fail"
    assert lines(marks / "builds") == ["16"]
    assert "Two builds of" in bisector("commits", ends, "--min-rate", "0.9").notes
    assert bisector("run", "--commit", commits[16]).only["outcome"] == "pass"


def test_a_corrupt_end_is_no_reason_for_no_change(bisector, commits, marks):
    build = once_at(0, "touch corrupt")
    done = bisector(
        "commits", span(commits), "--build", build, "--run", CORRUPTED, "--min-rate=0.3"
    )
    assert done.culprit == commits[25]


def test_the_ends_are_built_again_before_no_change(repo, bisector, marks):
    commits = repo.states((9, PASS))
    done = bisector("commits", span(commits), "--build", COUNT, "--run", NOTICING, "--min-rate=0.5")
    assert done.only["verdict"] == "no_change"
    assert lines(marks / "builds") == ["8", "0", "8", "0", "8", "8"]


@pytest.mark.parametrize("incremental", [False, True])
def test_a_failed_build_that_hides_the_culprit_is_tried_again(
    repo, bisector, commits, marks, incremental
):
    repo.recipe(build={"incremental": incremental})
    done = bisector("commits", span(commits), "--build", once_at(24, "exit 2"), "--run", CHECK)
    assert (done.culprit, (marks / "once").exists()) == (commits[25], True)
    # A reused build that fails is tried again from nothing at once, and does not count.
    assert ("some gave a result and some did not" in done.notes) != incremental


def test_a_build_that_fails_once_is_not_the_culprit_of_build_only(bisector, commits, marks):
    build = f"{once_at(16, 'exit 1')}; {CHECK}"
    assert (
        bisector("commits", span(commits), "--build", build, "--build-only").culprit == commits[25]
    )


def test_the_news_comes_before_the_builds_that_confirm_it(bisector, commits, marks):
    command = "commits", span(commits), "--build", COUNT, "--run", CHECK
    done = bisector(*command)
    before_news, _, after_news = done.err.partition(f"Likely culprit: {commits[25][:12]}")
    assert commits[24][:12] in before_news
    assert commits[24][:12] in after_news
    assert lines(marks / "builds")[-3:] == ["25", "24", "24"]

    stopped = bisector(*command, "--max-runs", done.report["cost"]["runs"] - 1)
    assert (stopped.only["verdict"], stopped.only["confidence"]) == ("undecided", None)
    assert stopped.only["candidates"] == [commits[25]]
    assert "not been confirmed" in stopped.notes


@pytest.mark.parametrize("shortcut", ["--trust-ends", "build.confirm: false"])
def test_shortcuts_skip_it_and_say_so(repo, bisector, commits, marks, shortcut):
    trusting = shortcut.startswith("--")
    repo.recipe(build={"run": COUNT, "confirm": trusting}, test={"run": CHECK})
    options = [shortcut] if trusting else []
    done = bisector("commits", span(commits), *options)
    builds = lines(marks / "builds")
    assert (done.culprit, len(builds)) == (commits[25], len(set(builds)))
    assert f"Not proved ({shortcut})" in done.notes


def test_with_no_build_step_nothing_is_made_again(bisector, commits):
    done = bisector("commits", span(commits), "--run", CHECK)
    assert (done.culprit, done.builds) == (commits[25], 3 + 3)  # two for a mend, and a revert


def test_builds_that_are_declared_to_vary(repo, bisector, marks):
    commits = repo.states((5, PASS), (4, FAIL))
    lucky = f'{COUNT}; [ $(( $(wc -l < "$MARKS/builds") % 3 )) != 1 ] || echo "{PASS}" > state'
    repo.recipe(build={"run": lucky, "varies": True}, test={"run": CHECK})
    assert bisector("commits", span(commits)).culprit == commits[5]


def test_only_the_sides_of_the_innermost_culprit_are_built_again(repo, bisector, marks):
    start = repo.commit({"state": PASS, "number": "start"})
    repo.branch("topic")
    repo.commit({"number": "good"})
    culprit = repo.commit({"state": FAIL, "number": "bad"})
    repo.commit({"number": "tip"})
    repo.branch("main", start)
    repo.commit()
    repo.merge("topic", files={"number": "merge"})
    assert bisector("commits", f"{start}..", "--build", COUNT, "--run", CHECK).culprit == culprit
    builds = lines(marks / "builds")
    assert builds[-3:-1] == ["bad", "good"]
    assert builds.count("merge") <= 2  # as the newer end, and with the culprit put back
