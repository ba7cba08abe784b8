"""A bundle is made in one place, and its script is run in another clone with another home."""

import json
import os
import re
import shutil
import subprocess
import sys
from dataclasses import dataclass
from pathlib import Path

import pytest
from support import CHECK, FAIL, PASS, PATIENCE, PYTEST, QUICKLY, Repo, snapshot, span

TOKEN = "ghp_" + "aB3dE6gH9jK2mN5pQ8sT1vW4yZ7bC0eF3hJ6"


@dataclass
class Shown:
    status: int
    out: str

    @property
    def outcomes(self):
        """Of the last test on each side."""
        sides = re.split(r"(?m)^--- The (good|bad) side", self.out)[1:]
        words = (re.findall(r"(?m)^(PASS|FAIL|FLAKY|UNTESTABLE)\b", part) for part in sides[1::2])
        return {side: found and found[-1] for side, found in zip(sides[::2], words, strict=True)}


BOTH = {"good": "PASS", "bad": "FAIL"}


@pytest.fixture
def bundle(tmp_path):
    return tmp_path / "bundle"


@pytest.fixture
def write(bisector, bundle):
    def write(*args, **options):
        done = bisector.text("report", "--bundle", bundle, *args, **options)
        assert done.status == 0, done.err
        return done.out

    return write


@pytest.fixture
def clone(repo, tmp_path):
    def clone():
        if not (tmp_path / "clone").exists():
            repo.git("clone", "-q", ".", tmp_path / "clone")
        return tmp_path / "clone"

    return clone


@pytest.fixture
def show(repo, bundle, clone, tmp_path):
    """Nothing is left where the search had it."""

    def show(cwd=None):
        cwd = cwd or clone()
        sent = bundle.rename(tmp_path / "it's a $bundle")
        for folder in (repo.path, tmp_path / "home"):
            folder.rename(f"{folder}.gone")
        variables = {k: v for k, v in os.environ.items() if not k.startswith("GIT_AUTHOR")}
        variables["BISECTOR_HOME"] = str(tmp_path / "other home")
        variables["PATH"] = f"{Path(sys.executable).parent}:{variables['PATH']}"
        done = subprocess.run(
            [sent / "show.sh"],
            cwd=cwd,
            env=variables,
            capture_output=True,
            text=True,
            timeout=PATIENCE,
        )
        print(done.stdout, done.stderr)
        return Shown(done.returncode, done.stdout)

    return show


def test_a_recipe_with_scripts_overlays_and_a_patch(repo, bisector, bundle, write, clone, show):
    repo.commit({"state": PASS, "expect": "committed"})
    repo.git("tag", "good")
    repo.commit({"state": FAIL})
    repo.commit()
    patch = "--- /dev/null\n+++ b/patched\n@@ -0,0 +1 @@\n+x\n"
    recipe = {
        "repo": "..",
        "env": {"WORD": "laid over"},
        "overlay": ["expect", "new tests"],
        "patches": [{"file": "../fix.patch"}],
        "test": {"run": '"$BISECTOR_RECIPE_DIR/check.sh"'},
    }
    check = '#!/bin/sh\n[ "$(cat expect)" = "$WORD" -a -f patched ] || exit 125\n"new tests/it\'s"'
    repo.write({"ci/r.yaml": json.dumps(recipe), "ci/check.sh": check, "fix.patch": patch})
    repo.write({"expect": "laid over", "new tests/it's": f"#!/bin/sh\n{CHECK}"})
    found = bisector("commits", "good..HEAD", "-r", "ci/r.yaml", QUICKLY).only

    printed = write(cwd=repo.path.parent)
    files = {str(path.relative_to(bundle)) for path in bundle.rglob("*") if path.is_file()}
    assert files == set(re.findall(r"(?m)^  (.*)", printed))
    assert files >= {"report.md", "recipe/ci/check.sh", "recipe/fix.patch", "overlay/expect"}
    assert (bundle / Path(found["patch"]).name).read_text() == Path(found["patch"]).read_text()
    assert "Warning" not in printed

    def own_files():
        return {p: data for p, data in snapshot(clone()).items() if "objects" not in p.parts}

    (clone() / "expect").write_text("the colleague's own work")
    before = own_files()
    shown = show(clone() / "notes")
    assert (shown.status, shown.outcomes) == (0, BOTH)
    assert own_files() == before


def test_a_fix_with_a_carried_script_and_an_awkward_id(repo, bisector, write, show, marks):
    commits = repo.states((2, FAIL), (1, PASS))
    repo.write({"check.sh": CHECK})
    test = "-x'\n$(touch $MARKS/run) `touch $MARKS/run`"
    run = '--run=sh check.sh "$BISECTOR_TEST"'
    bisector("commits", span(commits), run, "--build=true", QUICKLY, "--", test)
    write()
    shown = show()
    assert shown.outcomes == BOTH
    assert f"good side: {commits[2][:12]}" in shown.out
    assert not (marks / "run").exists()


def test_lists_of_variables_and_a_reference(repo, bisector, write, show):
    repo.commit()
    repo.write({"good.env": "A=0\nB=0\nC=0\n", "bad.env": "A=1\nB=1\nC=1\n"})
    options = "--run=echo $(( B * C ))", "--compare=stdout", QUICKLY
    assert bisector("env", "good.env", "bad.env", *options).only["needs"]
    printed = write()
    assert "  lists/env-" in printed
    assert "Warning" not in printed
    shown = show()
    assert (shown.status, shown.outcomes) == (0, BOTH)
    assert "output differs" in shown.out


def test_a_secret_in_a_list_is_not_passed_on(repo, bisector, bundle, write):
    repo.commit()
    repo.write({"good.env": f"A=0\nAPI_TOKEN={TOKEN}\n", "bad.env": f"A=1\nAPI_TOKEN={TOKEN}\n"})
    bisector("env", "good.env", "bad.env", "--run=[ $A = 0 ]", QUICKLY)
    assert "has stars where a secret was" in write()
    assert not any(TOKEN.encode() in data for data in snapshot(bundle).values() if data)


def test_tests_that_run_first(repo, bisector, write, show):
    tests = "seen = []\ndef test_first(): seen.append(1)\ndef test_victim(): assert not seen\n"
    repo.commit({"test_a.py": tests})
    bisector("order", "test_victim", "--runner=pytest", f"--run={PYTEST}", "--min-rate=1")
    write()
    assert show().outcomes == BOTH


def test_a_plain_folder_with_a_dockerfile(repo, bisector, write, show, busybox, tmp_path):
    shutil.rmtree(repo.path / ".git")
    repo.write({"Dockerfile": f"FROM {busybox}\nCOPY limit /\n", "limit": "2"})
    repo.write({"case/check.sh": '[ "$BISECTOR_DRIVER" -lt "$(cat /limit)" ]'})
    container, test = {"dockerfile": "Dockerfile"}, {"run": "sh check.sh", "timeout": "90s"}
    repo.recipe(folder="case", container=container, driver={"versions": [1, 2]}, test=test)
    assert bisector("drivers", 1, 2, "--min-rate=1").culprit == "2"
    assert write().endswith("run show.sh in any folder.\n")
    assert show(tmp_path).outcomes == BOTH


def test_only_a_new_or_empty_folder_is_written_to(repo, bisector, bundle, write, tmp_path):
    bisector("commits", span(repo.states((2, PASS))), f"--run={CHECK}", QUICKLY)
    (tmp_path / "link").symlink_to("nowhere")
    before = snapshot(repo.path)
    for taken in (".", "state", "state/below", tmp_path / "link"):
        done = bisector.text("report", "--bundle", taken)
        assert (done.status, done.out) == (2, ""), done.err
    assert snapshot(repo.path) == before
    bundle.mkdir()
    assert "no sides to show" in write()


def test_warnings_of_secrets_changes_and_what_is_left_out(
    repo, bisector, bundle, write, monkeypatch
):
    commits = repo.states((1, PASS), (1, FAIL))
    monkeypatch.setenv("BOARD", "n300")
    repo.write({"check.sh": CHECK, "data/big": "", "same.sh": ""})
    env = {"TARGET": "${BOARD}", "DATA": "${BISECTOR_RECIPE_DIR}/data"}
    repo.recipe(env=env, overlay=["check.sh", "same.sh"], test={"run": "sh check.sh"})
    bisector("commits", span(commits), QUICKLY)
    repo.write({"check.sh": f"{CHECK}\nlogin {TOKEN}\n"})
    printed = write()
    assert "Changed since the search: the file check.sh." in printed
    assert "overlay/check.sh seems to hold a secret, on line 2." in printed
    assert TOKEN not in printed
    assert "not in the bundle: BOARD." in printed
    assert f"the folder {repo.path / 'data'}, which is not in the bundle" in printed
    assert "Changed since the search" in (bundle / "show.sh").read_text()


@pytest.mark.parametrize("trouble", ["secret", "gone"])
def test_no_command_where_the_search_cannot_be_repeated(repo, bisector, write, show, trouble):
    commits = repo.states((1, PASS), (1, FAIL))
    repo.write({"extra": ""})
    run = f"--run=API_TOKEN={TOKEN if trouble == 'secret' else ''} sh state"
    bisector("commits", span(commits), run, "--overlay=extra", QUICKLY)
    repo.write({"extra": None if trouble == "gone" else ""})
    printed = write()
    assert "  report.md" in printed
    assert "cannot show either side" in printed
    shown = show()
    assert (shown.status, shown.outcomes) == (2, {})
    assert {"secret": "--run held a secret", "gone": "no extra in"}[trouble] in shown.out


def test_a_revert_is_no_side_for_run(repo, bisector, write, show):
    first = repo.commit({"state": PASS})
    repo.commit({"state": FAIL})
    bisector("commits", f"{first}..HEAD", f"--run={CHECK}", QUICKLY)
    assert "cannot show the good side" in write(bisector("verify").report["id"])
    shown = show()
    assert (shown.status, shown.outcomes) == (2, {"good": [], "bad": "FAIL"})


def test_by_hand_has_the_variables_and_overlays(repo, bisector, clone):
    first = repo.commit({"state": PASS})
    bad = repo.commit({"state": FAIL})
    repo.commit({"check.sh": f'echo "$ONE|$TWO"; {CHECK}'})
    repo.write({"data": ""})
    env = {"ONE": "it's $(text) $${KEPT}", "TWO": "${ONE}/${UNSET:-$a b}", "API_TOKEN": TOKEN}
    repo.recipe(env=env, overlay=["HEAD:check.sh", "data"], test={"run": "sh check.sh"})
    command = bisector("commits", f"{first}..HEAD", QUICKLY).only["test_command"]
    assert "from the search's working tree: data" in command
    assert TOKEN not in command

    def by_hand():
        return subprocess.run(command, shell=True, cwd=clone(), capture_output=True, text=True)

    repo.git("-C", clone(), "checkout", "-q", bad)
    assert by_hand().stdout == "it's $(text) ${KEPT}|it's $(text) ${KEPT}/$a b\nwrong result\n"
    (clone() / "check.sh").write_text("echo my own work")
    assert "my own work" in by_hand().stdout


def test_a_shrunk_input_takes_the_place_of_the_whole_one(repo, bisector, write, show):
    tools = ["cat input", "cat input; ! grep -q bug input"]
    commits = repo.line(1, lambda n: {"tool": tools[n], "input": "filler\nbug\n"})
    assert bisector(
        "commits", span(commits), "--run=sh tool; s=$?; echo end; exit $s", QUICKLY
    ).culprit
    assert bisector("shrink", "input", "--min-rate=1").status == 0
    write()
    shown = show()
    assert (shown.status, shown.outcomes) == (0, BOTH)
    assert "| bug" in shown.out
    assert "filler" not in shown.out


def test_a_repository_of_tests_beside_the_project_is_still_found(
    repo, bisector, write, show, tmp_path
):
    Repo(tmp_path / "suite").commit({"check": ". ./state"})
    commits = repo.states((2, PASS), (2, FAIL))
    repo.recipe(test={"repo": "../suite", "run": '. "$BISECTOR_TESTS_DIR/check"'})
    assert bisector("commits", span(commits)).culprit == commits[2]
    write()
    assert show().outcomes == BOTH
