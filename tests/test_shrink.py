"""`bisector shrink`, after real searches."""

import os
import shutil
import time
from pathlib import Path

import pytest
from support import QUICKLY, fails_at_rate, lines, needs, own_containers, snapshot, span

FAILS_ON_BOTH_WORDS = (
    "if grep -q left input && grep -q right input; then echo wrong sum; exit 1; fi"
)
BOTH_WORDS = "left\nright\n"


def filled(length, **places):
    """Returns so many lines of filler, with each keyword on the line whose number it is given."""
    words = {place: word for word, place in places.items()}
    return "".join(f"{words.get(number, f'line {number}')}\n" for number in range(length))


@pytest.fixture
def searched(repo, bisector):
    """Makes a good commit and a bad one, whose `tool` reads `input`, and searches them."""

    def search(content, bad=FAILS_ON_BOTH_WORDS, good="true", options=(QUICKLY,), files=None):
        tools = [good, bad]
        commits = repo.line(1, lambda n: {"tool": tools[n], "input": content, **(files or {})})
        run = [] if (repo.path / "bisector.yaml").exists() else ["--run=sh ./tool"]
        assert bisector("commits", span(commits), *run, *options).culprit == commits[1]
        return commits

    return search


def shrunk(done):
    """Returns the content of the input that a successful `shrink` has saved."""
    assert done.status == 0, (done.out, done.err)
    return Path(done.only["shrunk"]).read_text()


def test_finds_two_lines_among_two_thousand_and_resumes_after_a_stop(repo, bisector, searched):
    commits = searched(filled(2000, left=333, right=1717))
    before = snapshot(repo.path)
    stopped = bisector("shrink", "input", "--max-runs=30")
    assert (stopped.status, stopped.only["verdict"]) == (1, "undecided")
    assert stopped.only["shrunk"] is None
    done = bisector("shrink", "input")
    assert shrunk(done) == BOTH_WORDS
    assert done.report["id"] == stopped.report["id"]
    assert done.report["cost"]["runs"] <= 150
    assert (done.only["culprit"], done.only["before"]["fails"]) == (commits[1], 0)
    assert done.only["after"]["fails"] == done.only["after"]["runs"] > 0
    assert snapshot(repo.path) == before


def test_a_failure_on_both_sides_or_of_another_kind_is_no_result(bisector, searched):
    both_sides = "grep -q guard input || { echo wrong sum; exit 1; }\n"
    other_kind = "grep -q header input || { echo no header; exit 1; }\n"
    content = filled(6, header=0, guard=2, left=3, right=5)
    searched(content, both_sides + other_kind + FAILS_ON_BOTH_WORDS, both_sides)
    assert (
        shrunk(bisector("shrink", "input", "--min-rate=1", "-j2")) == f"header\nguard\n{BOTH_WORDS}"
    )


def test_a_flaky_failure(bisector, searched, marks):
    flaky = f"grep -q left input || exit 0\n{fails_at_rate(60)}"
    searched(filled(4, left=2), flaky, options=["--min-rate=0.4"])
    assert shrunk(bisector("shrink", "input", "--min-rate=0.4")) == "left\n"


def test_an_input_costs_no_clean_build(repo, bisector, searched, marks):
    build = '[ -e built ] || echo >> "$MARKS/clean"; cp input built'
    repo.recipe(build={"run": build}, test={"run": "sh ./tool"})
    searched(filled(8, left=1, right=6), FAILS_ON_BOTH_WORDS.replace("input", "built"))
    (marks / "clean").unlink()
    assert shrunk(bisector("shrink", "input", "--min-rate=1")) == BOTH_WORDS
    assert len(lines(marks / "clean")) == 4  # each side, at the start and for the proof


def test_builds_that_install_to_one_place(repo, bisector, searched, marks):
    repo.recipe(build={"run": 'cat tool > "$MARKS/tool"'}, test={"run": 'sh "$MARKS/tool"'})
    searched(filled(3, left=0, right=2))
    assert shrunk(bisector("shrink", "input", "--min-rate=1")) == BOTH_WORDS


def test_what_fails_only_on_a_reused_build_is_no_result(repo, bisector, searched):
    repo.recipe(build={"run": "cat input >> built"}, test={"run": "sh ./tool"})
    searched(
        filled(4, left=1, right=2),
        f"[ -s input ] || exit 0; {FAILS_ON_BOTH_WORDS.replace('input', 'built')}",
    )
    done = bisector("shrink", "input", "--min-rate=1")
    assert (done.status, done.only["shrunk"]) == (1, None)
    assert "build.incremental: false" in done.only["summary"]


def test_an_untracked_input_after_a_search_of_variables(repo, bisector, tmp_path):
    repo.commit(
        {"tool": f'[ "$FAST" = 1 ] || exit 0; {FAILS_ON_BOTH_WORDS.replace("input", "$1")}'}
    )
    repo.write({"input": filled(4, left=0, right=2)})
    lists = tmp_path / "good.env", tmp_path / "bad.env"
    lists[0].write_text("OTHER=1\n")
    lists[1].write_text("OTHER=2\nFAST=1\n")
    assert "FAST" in bisector("env", *lists, "--run=sh ./tool input", QUICKLY).culprit
    lists[1].unlink()
    assert shrunk(bisector("shrink", "input", "--min-rate=1")) == BOTH_WORDS


def test_in_a_container(repo, bisector, searched, engine, busybox):
    container = {"image": busybox, "network": "none"}
    repo.recipe(container=container, test={"run": "test -f /.dockerenv; sh ./tool"})
    searched(filled(3, left=0, right=2))
    assert shrunk(bisector("shrink", "input", "--min-rate=1")) == BOTH_WORDS
    assert not own_containers(engine)


@needs("llvm-reduce")
def test_with_llvm_reduce(bisector, searched):
    module = "declare void @guilty()\ndeclare void @innocent()\n"
    tool = "! grep -q 'declare.*guilty' input.ll"
    searched("", tool, files={"input.ll": module})
    result = shrunk(bisector("shrink", "input.ll", "--with=llvm-reduce", "--min-rate=1"))
    assert "@guilty" in result
    assert "@innocent" not in result


def test_max_time_stops_a_reducer_that_proposes_nothing(bisector, searched, tmp_path, monkeypatch):
    searched(filled(3, left=0, right=2))
    cvise = tmp_path / "bin/cvise"
    cvise.parent.mkdir()
    cvise.touch(0o755)
    monkeypatch.setenv("PATH", f"{cvise.parent}:{os.environ['PATH']}")

    def shrink_with_cvise(script):
        cvise.write_text(f"#!/bin/sh\n{script}\nsleep 60\n")
        started = time.monotonic()
        done = bisector("shrink", "input", "--with=cvise", "--max-time=5s", "--min-rate=1")
        assert time.monotonic() - started < 60
        return done.only["summary"]

    expected = "undecided: --max-time ran out at 2 lines (11 bytes)"
    assert shrink_with_cvise("grep -v line input > less && ./test.sh less") == expected
    # A resumed command that runs out of time before it catches up must not lose that input.
    assert shrink_with_cvise("true") == expected


def test_what_cannot_work_is_refused(bisector, searched, tmp_path, monkeypatch):
    def refusal(*args):
        done = bisector("shrink", *args)
        assert done.status == 2, done.out
        return done.err

    assert "no search" in refusal("input")
    commits = searched(BOTH_WORDS)
    assert "has no plain file missing" in refusal("missing")
    assert "lies outside" in refusal(tmp_path / "input")
    assert "cvise or llvm-reduce" in refusal("input", "--with=creduce")
    unread = bisector("shrink", "number", "--min-rate=1")
    assert (unread.status, unread.only["shrunk"]) == (1, None)
    assert "when number is empty" in unread.only["summary"]
    bisector("commits", span(commits), "--run=true", "--min-rate=1")
    assert "names no culprit" in refusal("input")
    (tmp_path / "bin").mkdir()
    (tmp_path / "bin/git").symlink_to(shutil.which("git"))
    monkeypatch.setenv("PATH", str(tmp_path / "bin"))
    assert "cvise is not on the PATH" in refusal("input", "--with=cvise")


def test_a_source_file_after_compiler(repo, bisector, marks):
    """Most of the smaller inputs do not compile, which must not cost a clean build each."""
    source = "int unused(void) {\nreturn 1;\n}\nint main(void) { return\n(char)-1 > 0\n; }\n"
    repo.commit({"main.c": source})
    build = '--build=[ -e old ] || echo >> "$MARKS/clean"; touch old; $CC main.c -o app'
    ends = "gcc -fsigned-char", "gcc -funsigned-char"
    assert bisector("compiler", *ends, build, "--run=./app").culprit == "main.c"
    (marks / "clean").unlink()
    done = bisector("shrink", "main.c")
    assert shrunk(done).endswith(source[source.index("int main") :])
    assert len(lines(marks / "clean")) <= 4
    assert "GOOD compiles main.c, with 6 lines" in done.err
    report = bisector.text("report").out
    assert "runs fail with main.c compiled by GOOD;" in report
    assert "runs fail with main.c compiled by BAD" in report


def test_another_failure_above_the_same_last_line_does_not_count(bisector, searched):
    tool = "grep -q add input || exit 0\ngrep -q init input && echo wrong sum || echo bad syntax\n"
    searched("init\nother\nadd\n", bad=f"{tool}echo FAILED; exit 1")
    assert shrunk(bisector("shrink", "input", "--min-rate=1")) == "init\nadd\n"
