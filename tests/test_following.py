"""Following, correcting and acting on a search."""

import os
import pty
import re
import select
import subprocess
import sys
from pathlib import Path

import pytest
from support import CHECK, FAIL, PASS, PYTEST, Repo, fails_at_rate, lines, span, wait_for

BUILD = 'echo $(cat number) >> "$MARKS/builds"'
HELD = f"""{BUILD}
if grep -qx 12 number; then echo compiling; until [ -e "$MARKS/go" ]; do sleep 0.05; done; fi"""


@pytest.fixture
def commits(repo, marks):
    return repo.states((11, PASS), (6, FAIL))


@pytest.fixture
def running(bisector, commits, marks):
    """A search that is building commit 12, after 16 and 8."""
    process = bisector.start("commits", span(commits), "--run", CHECK, "--build", HELD, "--json")
    wait_for(lambda: "12" in lines(marks / "builds"))
    yield process
    (marks / "go").touch()  # the build outlives a search that is killed


def test_status_of_a_running_search_in_every_format(bisector, commits, running, marks):
    (listed,) = bisector("status").report["searches"]
    assert listed["state"] == "running"
    assert listed["id"] in bisector.text("status").out
    report = bisector("status", listed["id"]).report
    (left,), (step,) = report["progress"]["ranges"], report["progress"]["steps"]
    assert left["candidates"] == report["results"][0]["candidates"] == commits[9:]
    assert (step["point"], step["step"]) == (commits[12][:12], "building")
    assert wait_for(lambda: lines(Path(step["log"]))) == ["compiling"]
    assert report["progress"]["seconds_left"] is not None
    for style in ("text", "markdown", "html"):
        shown = bisector.text("report", f"--format={style}").out
        for part in (
            f"8 commits after {commits[8][:12]}",
            left["likeliest"][0]["subject"],
            step["log"],
        ):
            assert part in shown
        assert "time left" in shown.lower()
        assert listed["id"] in bisector.text("status", f"--format={style}").out

    (marks / "go").touch()
    assert bisector.finish(running).culprit == commits[11]
    (listed,) = bisector("status").report["searches"]
    assert (listed["state"], listed["summary"]) == (
        "finished",
        f"Broke at commit {commits[11][:12]}",
    )
    assert bisector("status", listed["id"]).report["progress"] is None


def test_status_of_a_killed_search_and_of_none(bisector, commits, request):
    assert bisector.text("status").out == "No searches yet.\n"
    process = request.getfixturevalue("running")
    process.terminate()
    process.wait()
    (listed,) = bisector("status").report["searches"]
    assert (listed["state"], listed["progress"]["steps"]) == ("stopped", [])
    assert listed["summary"].startswith("8 commits after")


@pytest.mark.parametrize(
    ("change", "reason"),
    [
        (("--timeout=9s",), "--timeout"),
        (("--build=true",), "the build command"),
        (("--any-failure",), "--any-failure"),
        ((), "the file check.sh"),
    ],
)
def test_starting_afresh_says_why(repo, bisector, commits, change, reason):
    repo.write({"check.sh": CHECK})
    command = "commits", span(commits), "--run=sh check.sh", "--max-runs=2"
    first = bisector(*command).report["id"]
    if not change:
        repo.write({"check.sh": f"{CHECK}\n"})
    assert (
        f"The unfinished search {first} differs in: {reason}.\n" in bisector(*command, *change).err
    )


def test_narrowing_the_range_keeps_the_probes_that_apply(bisector, commits, marks):
    options = "--run", CHECK, "--build", BUILD
    bisector("commits", span(commits), *options, "--max-runs=4")
    done = bisector("commits", span(commits[8:15]), *options, "--trust-ends", "--max-runs=1")
    assert "Keeping" not in done.err
    (marks / "builds").unlink()
    done = bisector("commits", span(commits[8:15]), *options)
    assert done.culprit == commits[11]
    assert "Keeping 2 probes of" in done.err
    assert not {"8", "16"} & set(lines(marks / "builds"))


def test_narrowing_the_versions_keeps_probes_only_with_the_same_variables(repo, bisector):
    repo.commit()
    for pin, newest, kept in (("a", "8", False), ("a", "7", True), ("b", "6", False)):
        versions = {str(n): {"PIN": pin if n == 1 else "x"} for n in range(1, 9)}
        repo.recipe(driver={"versions": versions}, test={"run": "[ $BISECTOR_DRIVER -lt 3 ]"})
        done = bisector("drivers", "1", newest, "--max-runs=2")
        assert ("Keeping" in done.err) == kept


@pytest.mark.parametrize(("at", "say"), [(12, "skip"), (11, "bad"), (12, "bad")])
def test_a_running_search_takes_a_mark_up_at_once(bisector, commits, running, at, say):
    assert "uses the mark at once" in bisector.text("mark", commits[at][:8], say).out
    done = bisector.finish(running)
    assert done.culprit == commits[11]
    assert done.report["marks"] == [{"point": commits[at], "verdict": say}]


def test_a_wrong_probe_of_a_finished_search_is_struck_out(repo, bisector, commits, marks):
    corrupt = f'if grep -qx 8 number && mkdir "$MARKS/once"; then echo "{FAIL}" > state; fi'
    repo.recipe(build={"run": f"{BUILD}; {corrupt}", "confirm": False}, test={"run": CHECK})
    first = bisector("commits", span(commits))
    assert first.culprit == commits[8]
    assert "is open again" in bisector.text("mark", "HEAD~8", "forget").out
    assert not bisector("report").report["finished"]
    (marks / "builds").unlink()
    done = bisector("commits", span(commits))
    assert (done.report["id"], done.culprit) == (first.report["id"], commits[11])
    assert not {"16", "4", "6"} & set(lines(marks / "builds"))
    assert f"{commits[8][:12]} discarded" in bisector.text("report").out


def test_a_verdict_overrules_the_runs_and_can_be_taken_back(bisector, commits):
    command = "commits", span(commits), "--run", CHECK
    bisector(*command)
    bisector.text("mark", commits[11], "good")
    done = bisector(*command)
    assert (done.culprit, done.only["judged"]) == (commits[12], {"before": "good"})
    assert f"A person marked {commits[11][:12]} good, against" in done.notes
    for style in ("text", "markdown", "html"):
        assert (
            f"a person judged {commits[11][:12]} good"
            in bisector.text("report", f"--format={style}").out
        )
    bisector.text("mark", commits[11], "forget")
    assert bisector(*command).culprit == commits[11]
    bisector.text("mark", commits[10], "skip")
    assert bisector(*command).only["candidates"] == commits[10:12]


def test_bad_does_not_make_a_flaky_test_look_steady(repo, bisector, marks):
    commits = repo.states((5, PASS), (4, fails_at_rate(25)))
    command = "commits", span(commits), "--run", CHECK
    bisector(*command, "--max-runs=1")
    bisector.text("mark", commits[7], "bad")
    assert bisector(*command).culprit == commits[5]


def test_marking_a_version(repo, bisector):
    repo.commit()
    repo.recipe(driver={"list": "seq 9"}, test={"run": "[ $BISECTOR_DRIVER -lt 3 ]"})
    bisector("drivers", "1", "9")
    bisector.text("mark", "6", "good")
    assert bisector("drivers", "1", "9").culprit == "7"


@pytest.mark.parametrize(
    ("args", "message"),
    [
        (("nope", "bad"), "no point of search"),
        (("HEAD~15", "forget"), "knows nothing of"),
        (("HEAD", "ugly"), "ugly"),
    ],
)
def test_bad_marks(bisector, commits, args, message):
    bisector("commits", span(commits), "--run", CHECK)
    done = bisector.text("mark", *args)
    assert (done.status, message in done.err) == (2, True)
    assert bisector("report").report["finished"]


def converse(repo, args, answer):
    """Runs it on a pseudo-terminal. `answer(screen)` gives a line to type, or None."""
    ours, theirs = pty.openpty()
    command = [sys.executable, "-m", "bisector", *args]
    streams = dict.fromkeys(("stdin", "stdout", "stderr"), theirs)
    process = subprocess.Popen(
        command, cwd=repo.path, env=os.environ | {"SHELL": "sh", "PS1": "shell> "}, **streams
    )
    os.close(theirs)
    screen = ""
    try:
        while select.select([ours], [], [], 90)[0]:
            screen += os.read(ours, 4096).decode()
            if (line := answer(screen)) is not None:
                os.write(ours, f"{line}\n".encode())
    except OSError:  # it has closed the terminal
        process.wait()
    finally:
        process.kill()
        os.close(ours)
    return process.returncode, screen


@pytest.mark.parametrize("by_shell", [False, True])
def test_ask_on_a_terminal(repo, commits, marks, by_shell):
    def answer(screen):
        if screen.endswith("shell> "):
            return "echo picture $(cat number); exit"
        if not screen.endswith("[q]uit: "):
            return None
        shown = re.findall(r"picture (\d+)", screen.rpartition(": building")[2])
        return "h" if not shown else "bad" if int(shown[-1]) >= 7 else "g"

    test = () if by_shell else ("--run", "echo picture $(cat number)")
    status, screen = converse(
        repo, ["commits", span(commits), "--ask", "--build", BUILD, *test], answer
    )
    assert (status, f"Broke at commit {commits[7][:12]}" in screen) == (0, True)
    built = lines(marks / "builds")
    assert len(built) == len(set(built)) <= 6
    assert screen.count("[q]uit: ") == len(built) * (1 + by_shell)


def test_ask_with_no_terminal_goes_on_by_marks(bisector, commits):
    for _ in range(7):
        done = bisector("commits", span(commits), "--ask", "--run=cat number")
        if done.status == 0:
            break
        say = "bad" if int(done.err.rpartition("printed:")[2].split()[0]) >= 7 else "good"
        command = next(note for note in done.report["notes"] if f" {say} " in note)
        assert bisector.text(*command.split()[1:]).status == 0
    assert (done.culprit, done.only["confidence"]) == (commits[7], None)


@pytest.mark.parametrize(
    "command",
    [
        'printf "Good? "; read answer; [ "$answer" = y ]',
        "./ask.sh",
        "read answer < /dev/tty",
        f"{sys.executable} -c 'input()'",
    ],
)
def test_a_command_that_reads_the_terminal_gets_no_verdict(repo, bisector, commits, command):
    repo.write({"ask.sh": '#!/bin/bash\nread -p "Good? " answer\n[ "$answer" != n ]'})
    done = bisector("commits", span(commits), "--run", command)
    assert (done.status, "use --ask" in done.err) == (2, True)


@pytest.mark.parametrize("start", ["cat; read -r n < number", "{ read -r n; } < number"])
def test_reading_files_or_draining_the_input_is_no_question(bisector, commits, start):
    command = f'echo >> number; {start}; [ "$n" -lt 11 ]'
    assert bisector("commits", span(commits), "--run", command).culprit == commits[11]


def test_verify_cures_and_leaves_a_patch(repo, bisector):
    good = repo.commit({"state": PASS, "CHANGES.md": "0"})
    culprit, _ = repo.commit({"state": FAIL, "CHANGES.md": "1"}), repo.commit({"CHANGES.md": "2"})
    search = bisector("commits", f"{good}..", "--run", CHECK, "--build=true").report["id"]
    done = bisector("verify", cwd=repo.path.parent)
    assert (done.status, done.only["remedy"], done.culprit, done.builds) == (0, "cures", culprit, 2)
    assert repo.git("status", "--porcelain") == ""
    for style in ("text", "markdown", "html"):
        assert done.only["patch"] in bisector.text("report", f"--format={style}").out
    assert bisector("verify", search).only["remedy"] == bisector("verify").only["remedy"] == "cures"
    repo.git("apply", done.only["patch"])
    assert (repo.path / "state").read_text() == PASS


@pytest.mark.parametrize(
    ("later", "remedy"), [({"b": FAIL}, "does_not_cure"), ({"a": f"{FAIL} # again"}, "conflicts")]
)
def test_verify_where_a_revert_will_not_do(repo, bisector, later, remedy):
    good, _, _ = repo.commit({"a": PASS, "b": PASS}), repo.commit({"a": FAIL}), repo.commit(later)
    bisector("commits", f"{good}..", "--run", "sh a; sh b", "--trust-ends")
    done = bisector("verify")
    assert (done.status, done.only["remedy"], done.only["patch"]) == (1, remedy, None)


def test_verify_a_flaky_test(repo, bisector, marks):
    good = repo.commit({"state": PASS})
    repo.commit({"state": fails_at_rate(20)}), repo.commit()
    bisector("commits", f"{good}..", "--run", CHECK)
    done = bisector("verify")
    assert (done.only["remedy"], done.only["after"]["runs"] > 15) == ("cures", True)


def test_verify_inside_a_submodule(repo, bisector, tmp_path):
    inner = Repo(tmp_path / "lib")
    inner.commit({"state": PASS})
    repo.git("submodule", "-q", "add", "../lib", "lib")
    good, culprit, _ = repo.commit(), inner.commit({"state": FAIL}), inner.commit()
    repo.git("-C", "lib", "pull", "-q")
    repo.git("commit", "-qam", "Move")
    assert bisector("commits", f"{good}..", "--run", ". lib/state").culprit == culprit
    done = bisector("verify")
    assert done.only["remedy"] == "cures"
    assert "+++ b/lib/state" in Path(done.only["patch"]).read_text()


def test_verify_needs_a_culprit(bisector, running):
    done = bisector("verify")
    assert (done.status, "is not finished" in done.err) == (2, True)


def test_the_report_gives_enough_to_start(repo, bisector):
    repo.git("remote", "add", "origin", "git@github.com:team/lib.git")
    good = repo.commit({"lib.py": "X = 1"})
    repo.commit({"lib.py": "X = 2"}, 'Revert "Speed up (#12)" for #7 (#345)')
    script = "import lib\ndef test_x(): assert lib.X == 1  # <b>```"
    repo.write({"test_new.py": script, "token.json": "hush"})
    overlays = "--overlay=test_new.py", "--overlay=token.json"
    done = bisector("commits", f"{good}..", "--runner=pytest", "--run", PYTEST, *overlays)
    assert done.only["pull_request"] == "https://github.com/team/lib/pull/345"
    assert done.only["files"] == ["lib.py", "notes/2"]
    assert done.report["scripts"] == ["test_new.py"]
    by_hand = subprocess.run(done.only["test_command"], shell=True, cwd=repo.path)
    assert by_hand.returncode == 1
    for style in ("text", "markdown", "html"):
        shown = bisector.text("report", f"--format={style}").out
        for part in (
            "pull/345",
            "notes/2",
            "you also need",
            "pytest test_new.py::test_x",
        ):
            assert part in shown
        assert "hush" not in shown


def test_a_harmless_complaint_about_the_terminal_hides_no_failure(bisector, commits):
    test = f"(echo starting > /dev/tty) || true; {CHECK}"
    assert bisector("commits", span(commits), "--run", test).culprit == commits[11]


def test_verify_will_not_run_a_command_whose_secret_was_masked(bisector, commits, monkeypatch):
    monkeypatch.setenv("API_TOKEN", "hunter2hunter2")
    bisector("commits", span(commits), "--run", f": hunter2hunter2; {CHECK}")
    assert "held a secret" in bisector("verify").err


@pytest.mark.parametrize("more", [{}, {"other": "x"}])
def test_verify_where_the_guilty_documentation_conflicts(repo, bisector, more):
    good = repo.commit({"docs/conf": PASS})
    repo.commit({"docs/conf": FAIL, **more}), repo.commit({"docs/conf": f"{FAIL} # again"})
    bisector("commits", f"{good}..", "--run", "sh docs/conf")
    assert bisector("verify").only["remedy"] == "conflicts"


def test_marks_that_contradict_each_other_are_pointed_out(bisector, commits):
    command = "commits", span(commits), "--run", CHECK
    bisector(*command)
    bisector.text("mark", commits[2], "bad"), bisector.text("mark", commits[6], "good")
    assert f"the mark on {commits[2][:12]} does not fit" in bisector(*command).notes
