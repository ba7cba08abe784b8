"""Artifacts in place of builds."""

import pytest
from support import CHECK, FAIL, PASS, PROVING, lines, span

BUILD = 'echo $BISECTOR_COMMIT >> "$MARKS/built"; cp state program'
FETCH = 'cp "$MARKS/store/$BISECTOR_COMMIT" program'


@pytest.fixture
def nightlies(repo, marks):
    def make(length, culprit, every=8, **build):
        commits = repo.states((culprit, PASS), (length + 1 - culprit, FAIL))
        (marks / "store").mkdir()
        for number in range(0, length + 1, every):
            (marks / "store" / commits[number]).write_text(FAIL if number >= culprit else PASS)
        prebuilt = {"list": 'ls "$MARKS/store"; echo 0123456789ab', "fetch": FETCH}
        build = {"run": BUILD, "prebuilt": prebuilt, **build}
        repo.recipe(build=build, test={"run": ". ./program"})
        return commits

    return make


@pytest.mark.parametrize("culprit", [97, 100, 104])
def test_only_the_last_gap_is_built(bisector, nightlies, marks, culprit):
    commits = nightlies(256, culprit)
    done = bisector("commits", span(commits))
    built = lines(marks / "built")
    assert done.culprit == commits[culprit]
    assert done.builds == len(built) <= 3 + PROVING
    on_the_way = done.err.partition("Likely culprit")[0].count(": building")
    assert set(built[:on_the_way]) <= set(commits[96:105])
    assert {commits[culprit - 1], commits[culprit]} <= set(built)
    assert bisector("commits", span(commits), "--dry-run").report["builds"] == 3 + 4


def test_the_sides_are_of_one_kind_even_without_confirming(bisector, nightlies, marks):
    commits = nightlies(16, 8, confirm=False)
    assert bisector("commits", span(commits)).culprit == commits[8]
    assert {commits[7], commits[8]} <= set(lines(marks / "built"))


def test_an_artifact_that_cannot_be_fetched_is_built_in_a_new_checkout(
    repo, bisector, nightlies, marks
):
    commits = nightlies(16, 11)
    fetch = f"touch half; [ $BISECTOR_COMMIT != {commits[8]} ]; {FETCH}"
    prebuilt = {"list": 'ls "$MARKS/store"', "fetch": fetch}
    repo.recipe(
        build={"run": f"[ ! -e half ]; {BUILD}", "prebuilt": prebuilt}, test={"run": ". ./program"}
    )
    done = bisector("commits", span(commits))
    assert done.culprit == commits[11]
    assert commits[8] in lines(marks / "built")
    assert "its artifact cannot be fetched" in done.notes


def test_a_shell_builds_a_point_whose_artifact_cannot_be_fetched(bisector, nightlies, marks):
    commits = nightlies(1, 1, every=1, prebuilt={"list": 'ls "$MARKS/store"', "fetch": "false"})
    done = bisector.text("run", "--shell", "--commit", commits[0], input="cat program")
    assert (done.status, done.out.strip(), lines(marks / "built")) == (0, PASS, [commits[0]])


@pytest.mark.parametrize(("stale", "state"), [(16, FAIL), (24, PASS)])
def test_a_wrong_artifact_is_reported_and_blames_nobody(bisector, nightlies, marks, stale, state):
    commits = nightlies(32, 20)
    (marks / "store" / commits[stale]).write_text(state)
    done = bisector("commits", span(commits))
    assert done.culprit == commits[20]
    assert f"At {commits[stale][:12]} the artifact gives" in done.notes


def test_with_no_build_the_answer_is_the_narrowest_range(bisector, nightlies, marks):
    commits = nightlies(64, 35, every=2, run=None)
    for number in (*range(20, 34, 2), *range(38, 50, 2)):
        (marks / "store" / commits[number]).unlink()
        (marks / "store" / commits[number]).mkdir()
    done = bisector("commits", span(commits))
    assert (done.only["verdict"], done.only["candidates"]) == ("range", commits[35:37])
    assert done.builds == 0
    assert "add build.run" in done.notes
    assert "--skip" not in done.notes


def test_with_no_build_an_end_may_lack_its_artifact(bisector, nightlies):
    commits = nightlies(21, 10, every=4, run=None)
    assert bisector("commits", span(commits[1:])).only["candidates"] == commits[9:13]


def test_an_image_for_each_commit(repo, bisector, engine, busybox, marks):
    commits = repo.states((3, PASS), (3, FAIL))
    for commit in commits:
        engine.images.get(busybox).tag(busybox, commit)
    repo.recipe(
        container={"image": f"{busybox}:${{BISECTOR_COMMIT}}", "network": "none"},
        build={"prebuilt": {"list": "git rev-list HEAD", "fetch": "true"}},
        test={"run": CHECK},
    )
    done = bisector("commits", span(commits))
    assert (done.culprit, done.builds) == (commits[3], 0)


@pytest.mark.parametrize(("script", "message"), [("exit 7", "exited with 7"), ("echo x", "'x'")])
def test_a_list_that_fails_or_names_no_commit(repo, bisector, script, message):
    commits = repo.states((1, PASS), (1, FAIL))
    build = {"run": BUILD, "prebuilt": {"list": script, "fetch": FETCH}}
    repo.recipe(build=build, test={"run": CHECK})
    done = bisector("commits", span(commits))
    assert done.status == 2
    assert "build.prebuilt.list" in done.err
    assert message in done.err


@pytest.mark.parametrize("status", [3, 125])
def test_an_artifact_that_passes_where_our_build_gives_no_result(bisector, nightlies, status):
    spoilt = f"{BUILD}; if grep -qx 8 number; then echo exit {status} > program; fi"
    commits = nightlies(16, 9, run=spoilt)
    done = bisector("commits", span(commits), "--max-runs=100")
    assert done.report["finished"]
    assert done.only["culprit"] != commits[9]
