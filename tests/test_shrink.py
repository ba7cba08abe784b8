"""`bisector shrink`, after real searches."""

import shutil
from pathlib import Path

import pytest
from support import QUICKLY, fails_at_rate, lines, needs, own_containers, snapshot, span

BOTH = "if grep -q left input && grep -q right input; then echo wrong sum; exit 1; fi"
GUILTY = "left\nright\n"


def filled(length, **places):
    words = {place: word for word, place in places.items()}
    return "".join(f"{words.get(number, f'line {number}')}\n" for number in range(length))


@pytest.fixture
def searched(repo, bisector):
    """Makes a good commit and a bad one, whose `tool` reads `input`, and searches them."""

    def search(content, bad=BOTH, good="true", options=(QUICKLY,), files=None):
        tools = [good, bad]
        commits = repo.line(1, lambda n: {"tool": tools[n], "input": content, **(files or {})})
        run = [] if (repo.path / "bisector.yaml").exists() else ["--run=sh ./tool"]
        assert bisector("commits", span(commits), *run, *options).culprit == commits[1]
        return commits

    return search


def shrunk(done):
    assert done.status == 0, (done.out, done.err)
    return Path(done.only["shrunk"]).read_text()


def test_two_lines_among_two_thousand_with_a_stop_half_way(repo, bisector, searched):
    commits = searched(filled(2000, left=333, right=1717))
    before = snapshot(repo.path)
    stopped = bisector("shrink", "input", "--max-runs=30")
    assert (stopped.status, stopped.only["verdict"]) == (1, "undecided")
    assert stopped.only["shrunk"] is None
    done = bisector("shrink", "input")
    assert shrunk(done) == GUILTY
    assert done.report["id"] == stopped.report["id"]
    assert done.report["cost"]["runs"] <= 150
    assert (done.only["culprit"], done.only["before"]["fails"]) == (commits[1], 0)
    assert done.only["after"]["fails"] == done.only["after"]["runs"] > 0
    assert snapshot(repo.path) == before


def test_a_failure_on_both_sides_or_of_another_kind_is_no_result(bisector, searched):
    both_sides = "grep -q guard input || { echo wrong sum; exit 1; }\n"
    other_kind = "grep -q header input || { echo no header; exit 1; }\n"
    content = filled(6, header=0, guard=2, left=3, right=5)
    searched(content, both_sides + other_kind + BOTH, both_sides)
    assert shrunk(bisector("shrink", "input", "--min-rate=1", "-j2")) == f"header\nguard\n{GUILTY}"


def test_a_flaky_failure(bisector, searched, marks):
    flaky = f"grep -q left input || exit 0\n{fails_at_rate(60)}"
    searched(filled(4, left=2), flaky, options=["--min-rate=0.4"])
    assert shrunk(bisector("shrink", "input", "--min-rate=0.4")) == "left\n"


def test_an_input_costs_no_clean_build(repo, bisector, searched, marks):
    build = '[ -e built ] || echo >> "$MARKS/clean"; cp input built'
    repo.recipe(build={"run": build}, test={"run": "sh ./tool"})
    searched(filled(8, left=1, right=6), BOTH.replace("input", "built"))
    (marks / "clean").unlink()
    assert shrunk(bisector("shrink", "input", "--min-rate=1")) == GUILTY
    assert len(lines(marks / "clean")) == 4  # each side, at the start and for the proof


def test_builds_that_install_to_one_place(repo, bisector, searched, marks):
    repo.recipe(build={"run": 'cat tool > "$MARKS/tool"'}, test={"run": 'sh "$MARKS/tool"'})
    searched(filled(3, left=0, right=2))
    assert shrunk(bisector("shrink", "input", "--min-rate=1")) == GUILTY


def test_what_fails_only_on_a_reused_build_is_no_result(repo, bisector, searched):
    repo.recipe(build={"run": "cat input >> built"}, test={"run": "sh ./tool"})
    searched(
        filled(4, left=1, right=2), f"[ -s input ] || exit 0; {BOTH.replace('input', 'built')}"
    )
    done = bisector("shrink", "input", "--min-rate=1")
    assert (done.status, done.only["shrunk"]) == (1, None)
    assert "build.incremental: false" in done.only["summary"]


def test_an_untracked_input_after_a_search_of_variables(repo, bisector, tmp_path):
    repo.commit({"tool": f'[ "$FAST" = 1 ] || exit 0; {BOTH.replace("input", "$1")}'})
    repo.write({"input": filled(4, left=0, right=2)})
    lists = tmp_path / "good.env", tmp_path / "bad.env"
    lists[0].write_text("OTHER=1\n")
    lists[1].write_text("OTHER=2\nFAST=1\n")
    assert "FAST" in bisector("env", *lists, "--run=sh ./tool input", QUICKLY).culprit
    lists[1].unlink()
    assert shrunk(bisector("shrink", "input", "--min-rate=1")) == GUILTY


def test_in_a_container(repo, bisector, searched, engine, busybox):
    container = {"image": busybox, "network": "none"}
    repo.recipe(container=container, test={"run": "test -f /.dockerenv; sh ./tool"})
    searched(filled(3, left=0, right=2))
    assert shrunk(bisector("shrink", "input", "--min-rate=1")) == GUILTY
    assert not own_containers(engine)


@needs("llvm-reduce")
def test_with_llvm_reduce(bisector, searched):
    module = "declare void @guilty()\ndeclare void @innocent()\n"
    tool = "! grep -q 'declare.*guilty' input.ll"
    searched("", tool, files={"input.ll": module})
    result = shrunk(bisector("shrink", "input.ll", "--with=llvm-reduce", "--min-rate=1"))
    assert "@guilty" in result
    assert "@innocent" not in result


def test_what_cannot_work_is_refused(bisector, searched, tmp_path, monkeypatch):
    def refusal(*args):
        done = bisector("shrink", *args)
        assert done.status == 2, done.out
        return done.err

    assert "no search" in refusal("input")
    commits = searched(GUILTY)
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
    """Most of its parts do not compile by themselves, and that costs no clean build."""
    source = "int unused(void) {\nreturn 1;\n}\nint main(void) { return\n(char)-1 > 0\n; }\n"
    repo.commit({"main.c": source})
    build = '--build=[ -e old ] || echo >> "$MARKS/clean"; touch old; $CC main.c -o app'
    ends = "gcc -fsigned-char", "gcc -funsigned-char"
    assert bisector("compiler", *ends, build, "--run=./app").culprit == "main.c"
    (marks / "clean").unlink()
    assert shrunk(bisector("shrink", "main.c")).endswith(source[source.index("int main") :])
    assert len(lines(marks / "clean")) <= 4


def test_another_failure_above_the_same_last_line_does_not_count(bisector, searched):
    tool = "grep -q add input || exit 0\ngrep -q init input && echo wrong sum || echo bad syntax\n"
    searched("init\nother\nadd\n", bad=f"{tool}echo FAILED; exit 1")
    assert shrunk(bisector("shrink", "input", "--min-rate=1")) == "init\nadd\n"
