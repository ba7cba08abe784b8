"""The user's files stay as they are, and no interruption loses work."""

import os
import signal
import subprocess
import sys
from pathlib import Path

import pytest
from support import CHECK, FAIL, PASS, PYTEST, is_alive, lines, snapshot, span, wait_for

BUILD = 'cat number >> "$MARKS/builds"; echo >> "$MARKS/builds"'


@pytest.fixture
def commits(repo):
    return repo.states((11, PASS), (6, FAIL))


def journals():
    return sorted(Path(os.environ["BISECTOR_HOME"]).glob("searches/*/journal.jsonl"))


def test_checkout_index_and_refs_are_untouched(repo, bisector, commits):
    repo.write({"state": "staged", "untracked": "mine"})
    repo.git("add", "state")
    before = snapshot(repo.path)
    vandal = "echo x > number; git commit -qam mine; git tag t; git gc -q --prune=now"
    hook_env = {**os.environ, "GIT_DIR": str(repo.path / ".git")}
    done = bisector("commits", span(commits), "--run", CHECK, "--build", vandal, env=hook_env)
    assert done.culprit == commits[11]
    assert snapshot(repo.path) == before


@pytest.mark.parametrize("stop", [signal.SIGINT, signal.SIGTERM, signal.SIGKILL])
def test_only_the_probe_in_flight_is_lost(bisector, commits, marks, stop):
    stall = (
        'if grep -qx 12 number && mkdir "$MARKS/once"; then echo $$ > "$MARKS/pid"; sleep 600; fi'
    )
    command = ("commits", span(commits), "--run", CHECK, "--build", f"{stall}; {BUILD}")
    process = bisector.start(*command)
    (pid,) = wait_for(lambda: lines(marks / "pid"))
    process.send_signal(stop)
    process.wait()
    assert bisector("report").only["verdict"] == "undecided"
    with journals()[0].open("a") as journal:
        journal.write('{"kind": "probe", "poi')

    done = bisector(*command)
    assert done.culprit == commits[11]
    assert lines(marks / "builds")[:5] == ["16", "8", "12", "10", "11"]
    assert not is_alive(pid)
    assert not list(Path(os.environ["BISECTOR_HOME"], "work").iterdir())


def test_what_resumes_and_what_starts_again(repo, bisector, commits):
    def search(*args):
        return bisector("commits", span(commits), "--run", "sh check.sh", *args)

    repo.write({"check.sh": CHECK})
    first = search("--max-runs", "2")
    assert (first.status, first.only["verdict"]) == (1, "undecided")
    assert first.only["candidates"] == commits[11:]
    assert "--max-runs" in first.notes
    assert search("--max-runs", "4", "-j2").report["id"] == first.report["id"]
    assert search("--max-runs", "4", "--any-failure").report["id"] != first.report["id"]

    finished = search()
    assert (finished.report["id"], finished.culprit) == (first.report["id"], commits[11])
    again = search("--max-runs", "3").report["id"]
    assert again != finished.report["id"]
    repo.write({"check.sh": f"{CHECK}\n"})
    assert search().report["id"] != again


def test_max_time_stops_a_build_in_flight(bisector, commits):
    done = bisector(
        "commits", span(commits), "--run", CHECK, "--build", "sleep 600", "--max-time=1s"
    )
    assert done.only["verdict"] == "undecided"
    assert "--max-time" in done.notes


def test_ruling_out_stops_after_fifteen_minutes_of_test_time(repo, bisector):
    command = ("commits", span(repo.states((3, PASS))), "--run", CHECK)
    bisector(*command, "--max-runs", "2")
    (journal,) = journals()
    # As if each of those two runs had taken ten minutes.
    journal.write_text(journal.read_text().replace('"test_seconds": ', '"test_seconds": 60'))

    capped = bisector(*command)
    assert capped.only["verdict"] == "undecided"
    assert min(capped.only[side]["runs"] for side in ("before", "after")) == 3
    assert "Add --min-rate 0.05" in capped.notes
    assert bisector(*command, "--min-rate", "20%").report["finished"]


def test_two_searches_side_by_side(bisector, commits, marks):
    meet = 'echo >> "$MARKS/here"; until [ $(wc -l < "$MARKS/here") -ge 2 ]; do sleep 0.1; done'
    command = ("commits", span(commits), "--run", CHECK, "--build", meet, "--json")
    processes = [bisector.start(*command) for _ in range(2)]
    assert [bisector.finish(process).culprit for process in processes] == [commits[11]] * 2
    assert len(journals()) == 2


def test_a_timeout_kills_the_whole_tree(repo, bisector, marks):
    repo.commit()
    family = (
        'trap "" TERM; for how in "" setsid "env -i"\n'
        'do $how sleep 600 & echo $! >> "$MARKS/pids"; '
        'done; (setsid sleep 600 & echo $! >> "$MARKS/pids"); wait'
    )
    done = bisector("run", "--run", family, "--timeout", "2s")
    assert done.only["excerpt"].startswith("timeout")
    assert len(lines(marks / "pids")) == 4
    assert not any(map(is_alive, lines(marks / "pids")))


def test_a_gigabyte_of_output_does_not_grow_our_memory(repo, bisector):
    flood = "import os\ndef test_it():\n    os.system('head -c 1G /dev/zero')\n    assert 0"
    repo.commit({"test_a.py": flood})
    command = ["run", "--runner=pytest", f"--run={PYTEST} -s", "--match=needle"]
    process = subprocess.Popen([sys.executable, "-m", "bisector", *command], cwd=repo.path)
    _, status, usage = os.wait4(process.pid, 0)
    (log,) = journals()[0].parent.glob("logs/*/test-1.log")
    assert (os.waitstatus_to_exitcode(status), log.stat().st_size > 2**30) == (1, True)
    assert usage.ru_maxrss < 200 * 1024
    log.unlink()


def test_secrets_reach_the_steps_but_no_journal_or_report(repo, bisector, commits, monkeypatch):
    monkeypatch.setenv("HF_TOKEN", "hunter2hunter2")
    repo.git("remote", "add", "origin", "https://me:swordfish@git.example/team/project.git")
    repo.recipe(env={"LOGIN": "${HF_TOKEN}"}, test={"run": f'echo "as $LOGIN"; {CHECK}'})
    done = bisector("commits", span(commits))
    assert "as ***" in done.only["excerpt"]
    assert done.only["url"] == f"https://git.example/team/project/commit/{commits[11]}"
    reports = [bisector.text("report", "--format", each).out for each in ("markdown", "html")]
    for written in (done.out, done.err, journals()[0].read_text(), *reports):
        assert "hunter2" not in written
        assert "swordfish" not in written
