"""However the program is stopped or cut off, it says so, and no answer is lost."""

import os
import shutil
import signal
import sys

import pytest
from support import CHECK, FAIL, PASS, Done, lines, span, wait_for

COUNTED = f'echo >> "$MARKS/runs"; {CHECK}'
# While $MARKS/doomed exists, the clean-up dies by kill -9.
RESTORE = 'if rm "$MARKS/doomed"; then kill -9 $PPID; else echo done >> "$MARKS/restored"; fi'


@pytest.fixture
def commits(repo, marks):
    commits = repo.states((3, PASS), (2, FAIL))
    repo.recipe(test={"run": COUNTED}, hooks={"restore": RESTORE})
    return commits


def into_closed_pipe(bisector, stream, *args):
    """The reader is gone before the first byte."""
    gate = ("sh", "-c", 'read go; exec "$@"', "sh")
    process = bisector.start(*args, prefix=gate)
    getattr(process, stream).close()
    setattr(process, stream, None)
    out, err = process.communicate("\n")
    return Done(process.returncode, out or "", err or "")


def with_preamble(bisector, preamble, *args):
    """Runs the program in an interpreter that has run `preamble`."""
    program = f"import os, runpy, signal, sys\n{preamble}\ndel sys.argv[1:4]\n"
    program += "runpy.run_module('bisector', run_name='__main__')"
    return bisector.text(*args, prefix=(sys.executable, "-c", program))


def test_a_kill_during_the_clean_up_loses_nothing(bisector, commits, marks, monkeypatch):
    monkeypatch.setenv("GITHUB_STEP_SUMMARY", str(marks / "summary"))
    (marks / "doomed").touch()
    killed = bisector("commits", span(commits))
    assert (killed.status, killed.culprit) == (-signal.SIGKILL, commits[3])
    assert commits[3][:12] in (marks / "summary").read_text()

    runs, again = lines(marks / "runs"), bisector("commits", span(commits))
    assert (again.status, again.report) == (0, killed.report)
    assert (lines(marks / "runs"), lines(marks / "restored")) == (runs, ["done"])
    assert not os.listdir(os.environ["BISECTOR_HOME"] + "/work")
    assert bisector("commits", span(commits)).report["id"] != killed.report["id"]


def test_an_answer_that_met_a_closed_pipe_is_delivered_next_time(bisector, commits, marks):
    lost = into_closed_pipe(bisector, "stdout", "commits", span(commits))
    assert (lost.status, lines(marks / "restored")) == (3, ["done"])
    assert "cannot write to standard output: Broken pipe" in lost.err
    runs, again = lines(marks / "runs"), bisector("commits", span(commits))
    assert (again.status, again.culprit, lines(marks / "runs")) == (0, commits[3], runs)


@pytest.mark.parametrize("mishap", ["kill", "pipe"])
def test_news_stays_new_until_it_is_delivered(bisector, commits, marks, tmp_path, mishap):
    tick = ("watch", "--json", "--state", tmp_path / "state")
    bisector.text(*tick, "--commit", commits[0])
    if mishap == "kill":
        (marks / "doomed").touch()
        assert bisector.text(*tick).status == -signal.SIGKILL
    else:
        assert into_closed_pipe(bisector, "stdout", *tick).status == 3
    shutil.rmtree(os.environ["BISECTOR_HOME"])  # the next night is on another machine

    runs, news = lines(marks / "runs"), bisector.text(*tick)
    assert (news.status, news.culprit, news.report["known"]) == (1, commits[3], [])
    assert len(lines(marks / "runs")) <= len(runs) + 2  # both sides, if the environment differs
    quiet = bisector.text(*tick)
    assert (quiet.status, quiet.results, len(quiet.report["known"])) == (0, [], 1)


def test_a_failing_restore_hook_is_told_and_the_answer_stands(repo, bisector, commits):
    repo.recipe(test={"run": CHECK}, hooks={"restore": "echo module is busy; false"})
    done = bisector("commits", span(commits))
    assert (done.status, done.culprit) == (0, commits[3])
    assert "the restore hook failed (exit 1)\nmodule is busy" in done.err


def test_a_signal_does_not_cut_the_clean_up_short(repo, bisector, commits, marks):
    restore = 'kill $PPID; kill -INT $PPID; sleep 0.5; echo done > "$MARKS/restored"'
    repo.recipe(test={"run": CHECK}, hooks={"restore": restore})
    done = bisector("commits", span(commits))
    assert (done.status, done.culprit, lines(marks / "restored")) == (0, commits[3], ["done"])


SIGNAL_IN_A_FINALIZER = """
import threading
class Doomed:
    def __del__(self):
        signal.raise_signal(signal.SIGTERM)
start = threading.Thread.start
def start_a_probe(thread):
    start(thread)
    if thread.name.endswith("(work)"):
        threading.Thread.start = start
        {}
threading.Thread.start = start_a_probe
"""


@pytest.mark.parametrize("how", ["Doomed()", "signal.raise_signal(signal.SIGTERM)"])
def test_sigterm_as_a_probe_starts(bisector, commits, marks, how):
    command = ("commits", span(commits), "--build", "sleep 60", "--max-time=30s")
    done = with_preamble(bisector, SIGNAL_IN_A_FINALIZER.format(how), *command)
    assert (done.status, lines(marks / "restored")) == (130, ["done"])
    assert done.err.endswith("Interrupted. The same command resumes.\n")


@pytest.mark.parametrize("module", ["bisector.errors", "typer", "pydantic", "git"])
def test_ctrl_c_during_imports(bisector, commits, module):
    preamble = (
        # A suite that was started in the background passes on an ignored SIGINT.
        "signal.signal(signal.SIGINT, signal.default_int_handler)\n"
        "sys.addaudithook(lambda event, args: event == 'import' "
        f"and args[0] == {module!r} and signal.raise_signal(signal.SIGINT))"
    )
    done = with_preamble(bisector, preamble, "commits", span(commits))
    assert (done.status, done.err) == (130, "Interrupted. The same command resumes.\n")


def test_hanging_up_stops_it_unless_under_nohup(bisector, commits, marks):
    build = '[ -e "$MARKS/hung" ] || { touch "$MARKS/hung"; kill -HUP $PPID; sleep 1; }'
    command = ("commits", span(commits), "--build", build)
    assert bisector(*command, prefix=("nohup",)).culprit == commits[3]
    (marks / "hung").unlink()
    process = bisector.start(*command)
    wait_for((marks / "hung").exists)
    assert bisector.finish(process).status == 130


@pytest.mark.parametrize("closed", [">&-", "2>&-", "<&- >&- 2>&-"])
def test_closed_streams(bisector, commits, closed):
    done = bisector("commits", span(commits), prefix=("sh", "-c", f'exec "$@" {closed}', "sh"))
    assert (done.status, bisector("report").culprit) == (0, commits[3])
    if closed == "2>&-":
        assert done.culprit == commits[3]


def test_a_search_outlives_the_reader_of_its_progress(bisector, commits):
    done = into_closed_pipe(bisector, "stderr", "commits", "--json", span(commits))
    assert (done.status, done.culprit) == (0, commits[3])


@pytest.mark.parametrize("command", ["--help", "--version", "init"])
def test_other_output_into_a_closed_pipe(bisector, command):
    done = into_closed_pipe(bisector, "stdout", command)
    assert (done.status, "Broken pipe" in done.err) == (3, True)


@pytest.mark.parametrize("option", ["--timeout", "--max-time"])
def test_a_duration_that_lacks_its_last_unit(bisector, commits, option):
    done = bisector("commits", span(commits), option, "1h30")
    assert done.status == 2
    assert option in done.err
    assert "'1h30' is not a duration; write it like 90s, 5m or 1h30m" in done.err
