"""Builds that are shared, continued, cached or run side by side."""

import os
from pathlib import Path

import pytest
from support import CHECK, CONFIRMING, FAIL, PASS, is_alive, lines, needs, span

COUNT = 'echo >> "$MARKS/builds"'


def test_commits_that_agree_on_the_inputs_share_a_build(repo, bisector, marks):
    commits = repo.line(32, lambda n: {"src/a": str(n // 20), "state": FAIL if n >= 7 else PASS})
    build = {"run": f"{COUNT}; cp src/a built", "inputs": ["src"], "confirm": False}
    repo.recipe(build=build, test={"run": f"cmp src/a built || exit 9; {CHECK}"})
    done = bisector("commits", span(commits))
    assert done.culprit == commits[7]
    assert done.builds == len(lines(marks / "builds")) == 2
    assert "were shared, and the two sides were not checked on clean builds" in done.notes


def test_a_misspelt_input_is_refused(repo, bisector):
    repo.recipe(build={"run": "true", "inputs": ["scr"]}, test={"run": "true"})
    assert "'scr' matches no tracked file" in bisector("commits", span(repo.states((2, PASS)))).err


def test_identical_trees_share_results(repo, bisector, marks):
    commits = repo.line(32, lambda n: {"number": "", "state": FAIL if n >= 7 else PASS})
    done = bisector("commits", span(commits), "--run", CHECK, "--build", COUNT)
    assert (done.culprit, len(lines(marks / "builds"))) == (commits[7], 2 + CONFIRMING + 2)


def test_one_build_for_all_drivers(repo, bisector, marks):
    repo.commit()
    repo.recipe(
        driver={
            "versions": list("12345678"),
            "install": "[ $BISECTOR_DRIVER != 4 ]\n"
            'echo $BISECTOR_DRIVER > "$BISECTOR_DRIVER_DIR/v"',
        },
        build={"run": COUNT, "per_driver": False},
        test={"run": '[ $(cat "$BISECTOR_DRIVER_DIR/v") -lt 6 ]'},
    )
    assert bisector("drivers", "1", "8", "-j2").culprit == "6"
    assert len(lines(marks / "builds")) == 1


MAKEFILE = """\
all: slow.o state.o
slow.o state.o: %.o: %
\tcp $< $@; echo $@ >> "$$MARKS/made"
"""


@needs("make")
@pytest.mark.parametrize(("confirm", "clean_builds"), [(True, 3), (False, 1)])
def test_incremental_builds_redo_only_what_changed(repo, bisector, marks, confirm, clean_builds):
    def files(number):
        """No line changes twice: a revert that conflicts takes clean builds of later commits."""
        added = {f"added/{each}": "" for each in range(number)}
        state = FAIL if number >= 21 else PASS
        return added | {"Makefile": MAKEFILE, "slow": "", "number": "", "state": state}

    commits = repo.line(32, files)
    build = {"run": "make -r", "incremental": True, "confirm": confirm}
    repo.recipe(build=build, test={"run": ". ./state.o"})
    done = bisector("commits", span(commits))
    assert done.culprit == commits[21]
    assert lines(marks / "made").count("slow.o") == clean_builds
    assert ("were not checked on clean builds" in done.notes) != confirm


@pytest.mark.parametrize(
    "build",
    [
        {"run": "cp -n state built", "incremental": True},
        {"run": "cp state built", "inputs": ["src"]},
    ],
    ids=["a build system that misses a change", "an input left out"],
)
def test_a_stale_build_does_not_give_a_wrong_culprit(repo, bisector, build):
    commits = repo.line(16, lambda n: {"src": str(n // 13), "state": FAIL if n >= 6 else PASS})
    repo.recipe(build=build, test={"run": ". ./built"})
    done = bisector("commits", span(commits))
    assert done.culprit == commits[6]
    assert "only clean builds count" in done.notes


def test_a_stale_build_gives_neither_no_change_nor_a_range(repo, bisector):
    commits = repo.line(8, lambda n: {"src": "", "state": FAIL if n >= 6 else PASS})
    repo.recipe(build={"run": "cp state built", "inputs": ["src"]}, test={"run": ". ./built"})
    assert bisector("commits", span(commits)).culprit == commits[6]

    build = {"run": "cp -n number built", "incremental": True}
    repo.recipe(build=build, test={"run": f"cmp number built || exit 125; {CHECK}"})
    assert bisector("commits", span(commits)).culprit == commits[6]


def test_a_failed_incremental_build_is_retried_clean(repo, bisector):
    commits = repo.states((6, PASS), (11, FAIL))
    repo.recipe(build={"run": "mkdir build", "incremental": True}, test={"run": CHECK})
    done = bisector("commits", span(commits))
    assert done.culprit == commits[6]
    assert "untestable" not in done.err


def test_every_part_of_a_cache_key_forces_a_rebuild(
    repo, bisector, engine, busybox, marks, tmp_path, monkeypatch
):
    repo.commit({"a": "1\n", "wheels.txt": "1"})
    repo.write({"helper.sh": "", "extra": "1", "tools/cc": "1"})
    monkeypatch.setenv("OPT", "1")
    mounts = [f"{marks}:/marks", "./tools:/tools:ro"]
    recipe = {
        "container": {"image": busybox, "network": "none", "mounts": mounts, "user": "0"},
        "driver": {
            "versions": {"1": {"PIN": "a"}},
            "install": "echo install >> /marks/log; cat wheels.txt",
        },
        "env": {"FLAGS": "-O${OPT}"},
        "overlay": ["extra"],
        "build": {
            "run": 'echo build >> /marks/log; . "$BISECTOR_RECIPE_DIR/helper.sh"\n'
            "touch out /installed"
        },
        "test": {"run": "test -f out -a -f /installed"},
    }

    def redone(**changes):
        for section, change in changes.items():
            recipe[section] = recipe[section] | change if isinstance(change, dict) else change
        repo.recipe(**recipe)
        (marks / "log").unlink(missing_ok=True)
        assert bisector("run").status == 0
        return lines(marks / "log")

    both = ["install", "build"]
    assert redone() == both
    assert redone(test={"timeout": "1m"}) == []

    assert redone(build={"run": recipe["build"]["run"] + "; :"}) == ["build"]
    repo.commit()
    assert redone() == ["build"]
    repo.write({"extra": "2", "p.patch": "--- a/a\n+++ b/a\n@@ -1 +1 @@\n-1\n+2\n"})
    assert redone() == ["build"]
    assert redone(patches=[{"file": "p.patch"}]) == ["build"]

    assert redone(driver={"install": recipe["driver"]["install"] + "; :"}) == both
    assert redone(driver={"versions": {"2": {"PIN": "a"}}}) == both
    assert redone(driver={"versions": {"2": {"PIN": "b"}}}) == both
    assert redone(container={"shm_size": "1m"}) == both
    monkeypatch.setenv("OPT", "2")
    assert redone() == both
    for file in ("helper.sh", "tools/cc"):
        repo.write({file: ": changed"})
        assert redone() == both
    repo.commit({"wheels.txt": "2"})
    assert redone() == both
    donor = engine.containers.create(busybox, "true")
    donor.commit(busybox)
    donor.remove()
    assert redone() == both
    bisector.text("clean")
    assert redone() == both


def test_the_least_recently_used_go_first_and_half_written_ones_are_not_used(
    repo, bisector, marks, monkeypatch
):
    monkeypatch.setenv("BISECTOR_CACHE_LIMIT", "2500K")
    repo.commit()
    install = (
        'echo $BISECTOR_DRIVER >> "$MARKS/installs"\n'
        'head -c 1M /dev/zero > "$BISECTOR_DRIVER_DIR/a"\n'
        'if [ $BISECTOR_DRIVER = 4 ] && mkdir "$MARKS/once"; then kill -9 $PPID; fi'
    )
    repo.recipe(driver={"versions": list("1234"), "install": install}, test={"run": "true"})
    for version in "12131244":
        bisector("run", "--driver", version)
    assert lines(marks / "installs") == list("123244")
    assert "driver installs    2.0 MiB" in bisector.text("clean").out
    assert not list(Path(os.environ["BISECTOR_HOME"]).glob("cache/drivers/*/"))


def test_builds_run_side_by_side_while_tests_take_turns(repo, bisector, marks, tmp_path):
    commits = repo.states((11, PASS), (6, FAIL))
    meet = 'echo >> "$MARKS/here"; until [ $(wc -l < "$MARKS/here") -ge 4 ]; do sleep 0.1; done'
    alone = 'flock -n "$MARKS/gpu$GPU" sleep 0.2 || [ $? != 1 ] || touch "$MARKS/overlap"'
    repo.recipe(
        slots=[{"GPU": 0}, {"GPU": 1}], build={"run": meet}, test={"run": f"{alone}; {CHECK}"}
    )
    assert bisector("commits", span(commits), "-j4").culprit == commits[11]
    assert {path.name for path in marks.iterdir()} == {"here", "gpu0", "gpu1"}
    started = list(tmp_path.glob("home/searches/*/logs/*"))
    assert 0 < len(started) < 60, "no probe is cancelled and started again, over and over"


def test_a_probe_that_no_longer_matters_is_cancelled(repo, bisector, marks):
    commits = repo.states((2, PASS), (31, FAIL))
    endless = 'if grep -x "2." number; then echo $$ >> "$MARKS/pids"; sleep 600; fi'
    done = bisector("commits", span(commits), "--run", CHECK, "--build", endless, "-j5")
    assert done.culprit == commits[2]
    assert lines(marks / "pids")
    assert not any(map(is_alive, lines(marks / "pids")))
