"""`commits ..BAD`, and ends that are named as builds name themselves."""

import re

import pytest
from support import CHECK, FAIL, NOTICING, PASS, fails_at_rate, span

UNTESTABLE = "exit 125"


@pytest.mark.parametrize(
    ("stretches", "culprit", "most_builds"),
    [
        ([(295, PASS), (5, FAIL)], 295, 6),
        ([(100, PASS), (200, FAIL)], 100, 12),
        ([(1, PASS), (29, FAIL)], 1, 7),
        ([(200, UNTESTABLE), (20, PASS), (80, FAIL)], 220, 16),
        ([(250, PASS), (33, FAIL), (1, UNTESTABLE), (16, FAIL)], 250, 11),
    ],
    ids=["recent", "old", "at the root", "above a floor", "a stop is broken"],
)
def test_with_no_good_commit(repo, bisector, stretches, culprit, most_builds):
    commits = repo.states(*stretches)
    done = bisector("commits", "..HEAD", "--run", CHECK)
    assert done.culprit == commits[culprit]
    assert done.points_before_proof <= most_builds


def test_a_flaky_test_that_passes_at_a_stop_by_chance(repo, bisector, marks):
    commits = repo.states((10, PASS), (40, fails_at_rate(50)))
    assert bisector("commits", "..", "--run", CHECK, "--confidence=0.999").culprit == commits[10]


def test_releases_come_first_and_a_search_resumes(repo, bisector):
    commits = repo.states((35, PASS), (15, FAIL))
    repo.git("tag", "-a", "-m", "A release", "v1.2", commits[27])
    first = bisector("commits", "..HEAD", "--run", CHECK, "--max-runs=3")
    probed = [line[:12] for line in first.err.splitlines() if not line.startswith(" ")]
    assert probed[1] == commits[27][:12]
    assert first.only["verdict"] == "undecided"
    done = bisector("commits", "..HEAD", "--run", CHECK)
    assert (done.culprit, done.report["id"]) == (commits[35], first.report["id"])


def test_since_bounds_it(repo, bisector):
    commits = repo.states((5, PASS), (45, FAIL))
    search = "commits", "..HEAD", "--run", NOTICING, "--min-rate=0.9"
    done = bisector(*search, "--since=2023-11-14T22:13:40+00:00")
    assert (done.only["verdict"], done.only["behaviour"]) == ("no_change", "fail")
    assert f"as far as {commits[20][:12]}" in done.notes
    assert "is no date" in bisector(*search, "--since=last release").err
    assert "..BAD" in bisector("commits", span(commits), "--run", CHECK, "--since=2020-01-01").err


def test_a_good_end_that_fails_gives_the_command_that_looks_back(repo, bisector):
    commits = repo.states((5, PASS), (10, FAIL))
    done = bisector("commits", span(commits[9:]), "--run", CHECK, "--min-rate=0.5")
    command = re.search("look further back: (.*)", done.err)[1]
    assert command in done.notes
    assert bisector.as_printed(command).culprit == commits[5]


@pytest.mark.parametrize(
    "name",
    ["2.3.0a0+git{}", "v1.0-2-g{}-dirty", "1.1.dev2+g{}.d20240102", "2023-11-14T22:13:22Z", "1.5"],
)
def test_ends_as_builds_name_themselves(repo, bisector, name):
    commits = repo.states((6, PASS))
    repo.git("tag", "v1.5", commits[2])
    ends = f"{name.format(commits[2][:7])}..2023-11-20"
    assert bisector("commits", ends, "--run", CHECK, "--dry-run").report["points"] == 4


def test_the_search_goes_on_inside_a_nightly(repo, bisector):
    commits = repo.states((6, PASS), (4, FAIL))
    nightly = commits[0]
    for day in (1, 2, 3):
        subject = f"2024-01-0{day} nightly release ({commits[3 * day]})"
        nightly = repo.git(
            "commit-tree", "-p", nightly, "-m", subject, f"{commits[3 * day]}^{{tree}}"
        )
    repo.git("branch", "nightly", nightly)
    done = bisector("commits", "2.3.0.dev20240101..nightly", "--run", CHECK)
    assert (done.culprit, done.only["via"]) == (commits[6], [repo.git("rev-parse", "nightly~")])
