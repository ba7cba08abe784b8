"""Worlds that a seed draws: most against the loop alone, and some through the command line."""

import pytest
from support import span

from benchmarks.drawn.search import play, score
from benchmarks.drawn.world import World

# $MARKS/seed makes the same draws in every run of the suite.
DRAW = """
draw() {
    read -r seed < "$MARKS/seed" || seed=1
    seed=$(( (seed * 1103515245 + 12345) % 2147483648 )); echo $seed > "$MARKS/seed"
    [ $(( seed / 65536 % 100 )) -lt $1 ]
}
has() { read -r first < "$1"; [ "${first#1}" != "$first" ]; }
"""
BUILD = """
if has broken; then exit 2; fi
mkdir -p {place}; cp other skipped {place}
if draw {corrupt} || {{ {{ has bug || has earlier; }} && draw {shows}; }}; then echo 1; else echo 0
fi > {place}/program
"""
TEST = """
if has {place}/skipped; then exit 125; fi
if has {place}/other; then echo wrong type; exit 1; fi
if has {place}/program; then rate={after}; else rate={before}; fi
if draw $rate; then echo wrong result; exit 1; fi
"""


def test_drawn_worlds_are_seldom_wrong():
    """One in a hundred may be, by chance. Which ones depends on the order of every draw."""
    scores = [play(seed).score for seed in range(1000, 1020)]
    assert scores.count("wrong") <= 1
    assert scores.count("named") >= 16


@pytest.mark.parametrize("seed", [409, 439, 533, 554, 3512])
def test_builds_that_replace_one_another_beside_a_second_trouble(seed):
    assert "leftover state" in World(seed).troubles
    assert play(seed).score == "named"


def test_an_old_flake_that_another_failure_hid_at_the_older_end():
    assert World(3470).rates == (0.1, 0.6)
    assert play(3470).score == "named"


@pytest.mark.parametrize("seed", [54, 960, 1039, 1132])
def test_builds_that_stay_stale_beside_a_second_trouble(seed):
    assert World(seed).in_place == "stale"
    assert play(seed).score == "named"


def is_quick(world):
    return "drift" not in world.troubles and world.rates[1] > 0.1 and len(world.troubles) > 1


@pytest.mark.parametrize("seed", [seed for seed in range(1000, 1020) if is_quick(World(seed))])
def test_a_drawn_world_through_the_command_line(repo, bisector, marks, monkeypatch, seed):
    world = World(seed)
    commits, troubles = world.write(repo.path), world.troubles
    settings = {
        "place": '"$MARKS/installed"' if "leftover state" in troubles else "built",
        "corrupt": 5 if "corrupt builds" in troubles else 0,
        "shows": 70 if "varying builds" in troubles else 100,
        "before": round(world.rates[0] * 100),
        "after": round(world.rates[1] * 100),
    }
    build, test = (DRAW + script.format(**settings) for script in (BUILD, TEST))
    repo.recipe(build={"run": build}, test={"run": test})
    if "an interruption" in troubles:
        bisector("commits", span(commits), "--max-runs=5")
        monkeypatch.setenv("JOB", "another")
    result = bisector("commits", span(commits)).only
    candidates = result["candidates"] or [result["culprit"]]
    assert score(result["verdict"], candidates, commits[world.culprit]) != "wrong"
    assert result["verdict"] in ("found", "range")
