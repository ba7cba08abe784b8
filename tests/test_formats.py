"""What a release stored opens whole in every later one. The files in formats/ never change."""

import json
import os
import shutil
from pathlib import Path

import pytest
from support import FAIL, PASS

from bisector.recipe.loader import load

pytestmark = pytest.mark.quick

FORMATS = Path(__file__).parent / "formats"


def watched_project(repo):
    """The project that the stored files are about. Its hashes are the same every time."""
    repo.recipe(driver={"versions": ["914.20"]}, test={"run": '. "./$1"', "ids": ["old", "new"]})
    return repo.line(8, lambda n: {"old": FAIL, "new": FAIL if n >= 3 else PASS})


def test_recipe_1():
    recipe = load(FORMATS / "1/bisector.yaml")
    assert recipe.driver.versions == {"803.29": {"PIN": "a"}, "914.20": {"PIN": "b"}}
    assert (recipe.test.metric.min_shift, recipe.build.timeout) == (0.05, 2700)


@pytest.fixture
def journal():
    file = Path(os.environ["BISECTOR_HOME"], "searches/stored/journal.jsonl")
    file.parent.mkdir(parents=True)
    return Path(shutil.copy(FORMATS / "1/journal.jsonl", file))


def test_journal_1_gives_all_that_its_report_had(bisector, journal):
    report = bisector("report").report
    then = json.loads((FORMATS / "1/report.json").read_text())
    for row, old_row in zip(report.pop("results"), then.pop("results"), strict=True):
        assert row.items() >= old_row.items()
    assert report.items() >= then.items()


def test_a_newer_journal_is_refused_and_kept(bisector, journal):
    journal.write_text(newer := journal.read_text().replace('"version": 1', '"version": 99'))
    assert "written by a newer bisector" in bisector("report").err
    assert journal.read_text() == newer


def test_watch_state_1_with_a_tick_that_was_cut_short(repo, bisector, tmp_path):
    commits = watched_project(repo)
    done = bisector("watch", "--state", shutil.copytree(FORMATS / "1/state", tmp_path / "state"))
    assert "Resuming" in done.err
    assert (done.only["test"], done.culprit) == ("new", commits[3])
    assert [(each["test"], each["since"]) for each in done.report["known"]] == [
        ("old", "2026-12-25")
    ]


def test_journal_2_gives_all_that_its_report_had(bisector):
    shutil.copytree(FORMATS / "2/search", Path(os.environ["BISECTOR_HOME"], "searches/stored"))
    report = bisector("report").report
    then = json.loads((FORMATS / "2/report.json").read_text())
    for row, old_row in zip(report.pop("results"), then.pop("results"), strict=True):
        assert row.items() >= old_row.items()
    assert report.pop("scripts") == list(then.pop("scripts"))
    assert report.items() >= then.items()
    assert [mark["verdict"] for mark in report["marks"]] == ["good", "forget"]


def test_journal_3_gives_all_that_its_report_had(bisector):
    shutil.copytree(FORMATS / "3/search", Path(os.environ["BISECTOR_HOME"], "searches/stored"))
    report = bisector("report").report
    stored = (FORMATS / "3/report.json").read_text()
    then = json.loads(stored.replace("$BISECTOR_HOME", os.environ["BISECTOR_HOME"]))
    for row, old_row in zip(report.pop("results"), then.pop("results"), strict=True):
        assert row.items() >= old_row.items()
    assert report.items() >= then.items()


def measured_project(repo):
    test = {"run": '. "./$1"', "ids": ["old", "new"], "metric": {"pattern": r"took (\d+)"}}
    repo.recipe(driver={"versions": ["914.20"]}, test=test)
    return repo.line(8, lambda n: {"old": FAIL, "new": f"echo took {20 if n >= 6 else 10}"})


def test_watch_state_2_with_a_tick_that_was_cut_short(repo, bisector, tmp_path):
    commits = measured_project(repo)
    done = bisector("watch", "--state", shutil.copytree(FORMATS / "2/state", tmp_path / "state"))
    assert "Resuming" in done.err
    assert (done.only["test"], done.culprit, done.only["ratio"]) == ("new", commits[6], 2)
    assert [each["test"] for each in done.report["known"]] == ["old"]
    assert bisector.text("report", "--format=html").out.count('<circle class="bar"') == 3


def test_a_finished_search_of_release_1_can_be_marked(bisector, journal):
    report = bisector("report").report
    culprit = next(row["culprit"] for row in report["results"] if row["culprit"])
    assert bisector.text("mark", culprit, "forget").status == 0
    assert not bisector("report").report["finished"]
