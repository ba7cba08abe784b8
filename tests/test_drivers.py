"""The driver axis, alone and in triage."""

import os

import pytest
from support import lines, span

from bisector.catalogues.versions import natural_order

pytestmark = pytest.mark.quick

FIXED_AT_914_20 = """\
driver:
  versions: [803.29, 821.35, 881.19, 914.2, 914.20, 914.27]
  install: |
    echo $BISECTOR_DRIVER >> "$MARKS/installs"
    echo $BISECTOR_DRIVER > "$BISECTOR_DRIVER_DIR/version"
    touch side-effect
test:
  run: test ! -e side-effect; grep -E '914.2.' "$BISECTOR_DRIVER_DIR/version"
"""


@pytest.fixture
def project(repo, marks):
    repo.commit({"bisector.yaml": FIXED_AT_914_20})


def test_the_direction_is_detected_and_versions_stay_as_typed(bisector, project):
    done = bisector("drivers", "821.35", "914.27")
    assert (done.status, done.culprit, done.only["change"]) == (0, "914.20", "fixed")
    assert done.only["before"]["driver"] == "914.2"


def test_installs_serve_later_searches_but_results_do_not(bisector, project, marks):
    first, installs = bisector("drivers", "821.35", "914.27"), lines(marks / "installs")
    second = bisector("drivers", "821.35", "914.27")
    assert sorted(lines(marks / "installs")[len(installs) :]) == ["914.2", "914.20"]  # the proof's
    assert second.report["id"] != first.report["id"]
    assert second.report["cost"]["runs"] > 0


@pytest.mark.parametrize(
    ("ends", "message"),
    [
        (("821.36", "914.27"), "821.35, 881.19"),
        (("914.27", "821.35"), "older"),
        (("914.2", "914.2"), "same"),
    ],
)
def test_bad_ends(bisector, project, ends, message):
    done = bisector("drivers", *ends)
    assert done.status == 2
    assert message in done.err


@pytest.mark.parametrize(
    "ordered",
    [
        "1.0.0 1.1.0rc1 1.1.0rc2 1.1.0 1.1.0.post1 1.1.0.1 1.1.1",
        "1.1.dev3 1.1a1.dev1 1.1a1 1.1a2 1.1b1 1.1rc2 1.1rc2.post1 1.1rc10 1.1 1.1.post1.dev1",
        "v1.0.0-alpha v1.0.0-alpha.1 v1.0.0-beta.2 v1.0.0-beta.11 v1.0.0-RC.1 v1.0.0 v1.0.1-rc.1",
        "v0.58.1 v0.59.0-dev20250601 v0.59.0-dev20250602 v0.59.0-rc1 v0.59.0",
        "1.1.0rc1-py3 1.1.0-py3 1.1.0.post1-py3 1.2.0rc1-py3",
        "cuda12.4-torch2.5.0rc1 cuda12.4-torch2.5.0 cuda12.6-torch2.4.0",
        "2.0.0rc1 2.0 2.0.0 2.0.1",
        "1.1.1 1.1.1a 1.1.1b 1.1.2",
        "12.4 12.4-a100 12.4-b200 12.4-devel 12.4-precise 12.10",
        "535.54.03 535.104.05 550.54 550.54.14 914.2 914.20",
        "23.12 24.01 24.10 latest nightly-2024-09-30 nightly-2024-10-01",
    ],
)
def test_the_order_of_tags(ordered):
    tags = ordered.split()
    assert natural_order(tags[::-1]) == natural_order(tags) == tags


def test_dry_run_builds_nothing(bisector, project, marks):
    assert bisector("drivers", "821.35", "914.27", "a", "b", "a", "--dry-run").report == {
        "schema": 1,
        "tests": ["a", "b"],
        "points": 5,
    }
    assert not lines(marks / "installs")


def test_a_mapping_in_a_plain_folder(bisector, tmp_path):
    folder = tmp_path / "plain"
    folder.mkdir()
    (folder / "limit").write_text("100")
    (folder / "bisector.yaml").write_text(
        "folder: .\n"
        "driver: {versions: {s: {N: 8}, m: {N: 64}, l: {N: 512}, xl: {N: 4096}}}\n"
        "env: {GRID: '${N}x${N}'}\n"
        "test: {run: '[ ${GRID%x*} -lt $(cat limit) ]'}\n"
    )
    assert bisector("drivers", "s", "xl", cwd=folder).culprit == "l"
    assert "no commits" in bisector("commits", "a..b", cwd=folder).err


def test_a_listed_version_that_is_not_in_effect_is_untestable(repo, bisector):
    repo.commit()
    repo.recipe(
        driver={"list": "seq 6", "verify": "[ $BISECTOR_DRIVER != 3 ]"},
        test={"run": "[ $BISECTOR_DRIVER -lt 4 ]"},
    )
    done = bisector("drivers", "1", "6")
    assert done.only["candidates"] == ["3", "4"]
    assert "verify" in done.notes


@pytest.mark.parametrize("jobs", ["1", "4"])
def test_all_finds_a_bug_that_came_and_went(repo, bisector, jobs):
    repo.commit()
    script = (
        "case $BISECTOR_TEST$BISECTOR_DRIVER in a3|a4|a5) exit 1;; ?7) exit 125;; b8) exit 1;; esac"
    )
    repo.recipe(driver={"list": "seq 8"}, test={"run": script})
    assert "--all" in bisector("drivers", "1", "8", "a", "--min-rate=0.5").notes

    done = bisector("drivers", "1", "8", "a", "b", "c", "--all", "--min-rate=0.5", "-j", jobs)
    assert [(r["test"], r["change"], r["culprit"], r["candidates"]) for r in done.results] == [
        ("a", "broke", "3", []),
        ("a", "fixed", "6", []),
        ("b", "broke", None, ["7", "8"]),
        ("c", None, None, []),
    ]
    assert [column["a"][0] for column in done.report["grid"].values()] == list("ppfffpup")
    assert done.builds == 8 or jobs != "1"  # runs side by side are repeated by themselves


TRIAGE = """\
commit=$(( $(cat number) >= 5 )) driver=$(( BISECTOR_DRIVER >= 3 ))
case $BISECTOR_TEST in
  commit) exit $commit ;; driver) exit $driver ;; neither) exit 0 ;;
  either) exit $((commit | driver)) ;; both) exit $((commit & driver)) ;;
esac"""


def test_triage(repo, bisector):
    commits = repo.line(8, lambda n: {})
    repo.recipe(driver={"list": "seq 6"}, test={"run": TRIAGE})
    tests = "commit", "driver", "either", "both", "neither"
    done = bisector("triage", span(commits), "1", "6", *tests, "--min-rate=0.5")
    assert [
        (r["test"], r["cause"], r["axis"], r["culprit"], r["driver"]) for r in done.results
    ] == [
        ("commit", "commit", "commits", commits[5], "6"),
        ("driver", "driver", "drivers", "3", "3"),
        ("either", "either", "commits", commits[5], "1"),
        ("either", "either", "drivers", "3", "3"),
        ("both", "both", "commits", commits[5], "6"),
        ("both", "both", "drivers", "3", "3"),
        ("neither", None, "commits", None, "6"),
    ]


def test_triage_reports_corners_that_do_not_build(repo, bisector):
    commits = repo.line(8, lambda n: {})
    for unbuilt, verdict in (("8-1", "found"), ("8-1|0-6", "untestable")):
        build = f"case $(cat number)-$BISECTOR_DRIVER in {unbuilt}) exit 1;; esac"
        repo.recipe(driver={"list": "seq 6"}, build={"run": build}, test={"run": TRIAGE})
        done = bisector("triage", span(commits), "1", "6", "commit")
        assert (done.only["verdict"], done.only["cause"]) == (verdict, None)
        assert f"corner {commits[8][:12]} driver 1 cannot be tested" in done.notes


HOST_DRIVER = {
    "driver": {"list": "seq 8"},
    "test": {
        "run": '[ $(cat "$MARKS/active") = $BISECTOR_DRIVER ] || exit 99\n'
        "[ $BISECTOR_DRIVER -lt 6 ]"
    },
}
ACTIVATE = 'echo $BISECTOR_DRIVER > "$MARKS/active"'
RESTORE = 'echo restored > "$MARKS/active"'


def test_host_drivers_are_switched_one_point_at_a_time_and_restored(repo, bisector, marks):
    repo.commit()
    repo.recipe(**HOST_DRIVER, hooks={"activate_driver": ACTIVATE, "restore": RESTORE})
    done = bisector("drivers", "1", "8", "-j", "4")
    assert done.culprit == "6"
    assert "exit 99" not in done.err
    assert lines(marks / "active") == ["restored"]


def test_a_driver_that_the_hook_cannot_activate_is_untestable(repo, bisector, marks):
    repo.commit()
    activate = f"case $BISECTOR_DRIVER in 4|5) exit 125;; esac; {ACTIVATE}"
    repo.recipe(**HOST_DRIVER, hooks={"activate_driver": activate, "restore": RESTORE})
    done = bisector("drivers", "1", "8")
    assert (done.only["verdict"], done.only["candidates"]) == ("range", ["4", "5", "6"])
    assert "4, 5: the activate_driver hook failed (exit 125)" in done.notes
    assert lines(marks / "active") == ["restored"]


def test_a_search_resumes_across_reboots(repo, bisector, marks):
    reboot = f'grep -qx $BISECTOR_DRIVER "$MARKS/active" || {{ {ACTIVATE}; kill -9 $PPID; }}'
    repo.commit()
    repo.recipe(**HOST_DRIVER, hooks={"activate_driver": reboot})
    for _ in range(20):
        if (done := bisector("drivers", "1", "8")).status != -9:
            break
    assert done.culprit == "6"
    assert len(os.listdir(os.environ["BISECTOR_HOME"] + "/searches")) == 1


def test_restore_runs_after_a_fault(repo, bisector, marks):
    repo.commit()
    repo.recipe(
        **HOST_DRIVER, hooks={"activate_driver": "echo module is busy; false", "restore": RESTORE}
    )
    done = bisector("drivers", "1", "8")
    assert (done.status, lines(marks / "active")) == (3, ["restored"])
    assert done.err.count("module is busy") == done.err.count("hook failed") > 1
