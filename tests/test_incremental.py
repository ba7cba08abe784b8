"""Builds that start from one another, and what is learnt from the files that are read."""

import pytest
from support import CHECK, FAIL, PASS, lines, needs, span

MAKEFILE = """
program: $(patsubst %.c,%.o,$(wildcard src/*.c))
\tcat $^ > $@
%.o: %.c {headers}
\techo $< >> "$$MARKS/compiled"; sleep {seconds}; cat $< config.h > $@
"""
SEARCH = "--build=make -r", "--run=! grep -q 7777 program"
SOURCES = 12
FAST = MAKEFILE.format(headers="config.h", seconds=0) + "CFLAGS = -O3\n"

pytestmark = needs("make")


def project(repo, length, changes, headers="config.h", seconds=0):
    """`changes` gives the files that a commit writes. No commit's words give a clue."""
    files = {f"src/{number}.c": "" for number in range(SOURCES)}
    files |= {"Makefile": MAKEFILE.format(headers=headers, seconds=seconds), "config.h": ""}
    files |= {f"other/{number}.c": "" for number in range(SOURCES)}
    history = [files]
    for number in range(1, length + 1):
        history.append(history[-1] | changes(number))
    return repo.line(length, lambda number: history[number] | {"number": ""})


def edit(number, folder="src"):
    return {f"{folder}/{number % SOURCES}.c": str(1000 + number)}


@pytest.mark.quick
def test_only_the_newer_end_and_the_proof_are_built_from_nothing(repo, bisector, marks):
    commits = project(repo, 8, lambda n: {"src/11.c": "7777"} if n == 3 else edit(n))
    done = bisector("commits", span(commits), *SEARCH)
    assert (done.culprit, done.only["remedy"]) == (commits[3], "cures")
    assert lines(marks / "compiled").count("src/10.c") == 3
    assert not done.warnings


@pytest.mark.parametrize("off", [{"incremental": False}, {"confirm": False}])
def test_every_build_is_clean_where_that_is_asked_or_nothing_is_proved(repo, bisector, marks, off):
    commits = project(repo, 8, lambda n: {"src/11.c": "7777"} if n == 3 else edit(n))
    repo.recipe(build=off)
    done = bisector("commits", span(commits), *SEARCH)
    assert done.culprit == commits[3]
    assert lines(marks / "compiled").count("src/10.c") >= min(4, done.builds)


@pytest.mark.parametrize("culprit", [1, 6, 11])
def test_a_makefile_that_lacks_its_header_dependencies(repo, bisector, culprit):
    """Each commit's source takes in the header of its time, so stale builds tell all sorts."""
    commits = project(repo, 11, lambda n: {"config.h": "7777"} if n == culprit else edit(n), "")
    done = bisector("commits", span(commits), *SEARCH)
    assert (done.culprit, done.only["remedy"]) == (commits[culprit], "cures")


def test_the_cure_starts_from_a_copy_of_the_newer_ends_build(repo, bisector, marks):
    commits = project(repo, 10, lambda n: {"src/11.c": "7777"} if n == 2 else edit(n), seconds=0.2)
    assert bisector("commits", span(commits), *SEARCH).only["remedy"] == "cures"
    # At the newer end, on the way down, and for each side; but not on the way back for the cure.
    assert lines(marks / "compiled").count("src/10.c") == 4


def test_what_is_left_of_an_older_build_is_no_cure(repo, bisector):
    """Once this build has passed, it passes at whatever commit it is moved to."""
    changes = {3: {"src/11.c": "7777"}, 7: {"config.h": "7777"}}
    commits = project(repo, 8, lambda n: changes.get(n) or edit(n))
    build = "if [ -e good ]; then : > program; else make -r; grep -q 7777 program || : > good; fi"
    done = bisector("commits", span(commits), "--build", build, SEARCH[1])
    assert "Reverting it cures" not in done.notes
    assert done.culprit == commits[7]


def test_commits_that_change_nothing_that_is_read_take_no_builds(repo, bisector):
    def changes(number):
        if number == 37:
            return {"src/11.c": "7777"}
        return edit(number // 20) if number % 20 == 0 else edit(number, "other")

    commits = project(repo, 128, changes)
    done = bisector("commits", span(commits), *SEARCH)
    assert done.culprit == commits[37]
    assert done.err.partition("Likely culprit")[0].count(": building") <= 6


@pytest.mark.parametrize("question", ["git diff-index --quiet HEAD", "git status --short"])
def test_a_build_that_asks_git_whether_it_is_dirty(repo, bisector, question):
    def changes(number):
        if number == 1:
            return {f"other/more/{file}.c": str(file) for file in range(300)}
        return {"src/11.c": "7777"} if number == 37 else edit(number, "other")

    commits = project(repo, 128, changes)
    done = bisector("commits", span(commits), f"--build={question}; make -r", SEARCH[1])
    assert done.culprit == commits[37]
    assert done.points_before_proof <= 4


def test_a_new_file_that_a_glob_picks_up(repo, bisector):
    commits = project(repo, 20, lambda n: {"src/new.c": "7777"} if n == 7 else edit(n, "other"))
    assert bisector("commits", span(commits), *SEARCH).culprit == commits[7]


def test_a_file_that_matters_though_nothing_reads_it(repo, bisector):
    commits = project(repo, 20, lambda n: {"other/0.c": "not empty"} if n == 7 else edit(n))
    build = "--build=make -r; if [ -s other/0.c ]; then echo 7777; fi > verdict"
    assert bisector("commits", span(commits), build, "--run=! [ -s verdict ]").culprit == commits[7]


def test_a_build_into_the_scratch_folder_is_never_skipped(repo, bisector, marks):
    commits = project(repo, 20, lambda n: {"src/1.c": "7777"} if n == 7 else edit(n, "other"))
    program = "$BISECTOR_SCRATCH/program"
    run = f'[ -e {program} ] || touch "$MARKS/missing"; ! grep 7777 {program}'
    done = bisector("commits", span(commits), f"--build=cat src/* > {program}", "--run", run)
    assert done.culprit == commits[7]
    assert not (marks / "missing").exists()


def test_in_a_container(repo, bisector, busybox):
    commits = project(repo, 64, lambda n: {"src/1.c": "7777"} if n == 21 else edit(n, "other"))
    repo.recipe(container={"image": busybox, "network": "none"}, build={"varies": False})
    done = bisector("commits", span(commits), "--build=cat src/* > program", SEARCH[1])
    assert (done.culprit, done.points_before_proof) == (commits[21], 3)


@pytest.mark.parametrize("step", ["build", "test"])
@pytest.mark.parametrize("at_the_end", [None, "new"])
def test_a_move_goes_through_no_link_that_a_step_has_made(repo, bisector, marks, step, at_the_end):
    (marks / "data").mkdir()
    for name in ("input", "older"):
        (marks / "data" / name).write_text("precious")
    first = repo.commit({"state": PASS, "data/input": "old", "data/older": ""})
    culprit = repo.commit({"state": FAIL})
    repo.git("rm", "-qr", "data")
    repo.commit({"data/input": at_the_end} if at_the_end else None)
    steps = {"build": "cat state", "test": CHECK}
    steps[step] = f'rm -rf data; ln -s "$MARKS/data" data; {steps[step]}'
    repo.recipe(**{name: {"run": run} for name, run in steps.items()})
    assert bisector("commits", f"{first}..").culprit == culprit
    assert [path.read_text() for path in (marks / "data").iterdir()] == ["precious"] * 2


def test_a_cure_that_any_rebuild_would_bring_is_not_believed(repo, bisector):
    """From commit 14, the first build in a folder is wrong, and so is none that redoes it."""

    def files(n):
        first_build = FAIL if n >= 14 else PASS
        script = f"""
            cmp -s a made && exit
            [ -e made ] && echo "{PASS}" > program || echo "{first_build}" > program
            [ -e mended ] || ! grep -q 1 a || echo "{FAIL}" > program
            cp a made
        """
        return {"a": str(int(n >= 4)), "make": script} | ({"mended": ""} if n >= 12 else {})

    commits = [repo.commit(files(n)) for n in range(17)]
    steps = "--build=sh make", "--run=. ./program", "--suspect", commits[4]
    done = bisector("commits", span(commits), *steps)
    assert f"Likely culprit: {commits[4][:12]}" in done.err
    assert done.culprit == commits[14]


@pytest.mark.parametrize("out", ["out", "../out"])
def test_a_mended_break_is_not_named_for_what_it_left_in_the_build(repo, bisector, out):
    """A file that a commit deletes stays among the outputs."""
    commits = [repo.commit({"src/level": "0", "src/guard": ""})]
    for number in range(1, 17):
        if gone := {10: "src/boost", 13: "src/guard"}.get(number):
            repo.git("rm", "-q", gone)
        commits.append(repo.commit({"src/boost": "", "src/level": "1"} if number == 4 else None))
    build = f"--build=mkdir -p {out}; cp src/* {out}"
    run = f"--run=cd {out}; [ -e guard ] && {{ grep -q 0 level || [ ! -e boost ]; }}"
    assert bisector("commits", span(commits), build, run).culprit == commits[13]


@pytest.mark.parametrize("more", [{"src/new.c": ""}, {"Makefile": FAST}])
def test_a_revert_that_make_would_not_follow_is_built_clean(repo, bisector, marks, more):
    culprit = {"src/11.c": "7777"} | more
    commits = project(repo, 6, lambda n: culprit if n == 2 else edit(n))
    repo.recipe(build={"incremental": False})
    done = bisector("commits", span(commits), *SEARCH)
    assert (done.culprit, done.only["remedy"]) == (commits[2], "cures")
    assert "put back" not in done.err


def test_a_program_left_from_another_commit_is_no_failure_there(repo, bisector):
    commits = project(repo, 8, lambda n: {"new": "#!/bin/sh\nexit 1"} if n == 5 else edit(n))
    steps = "--build=cat src/*.c; [ ! -e new ] || cp new program", "--run=./program"
    done = bisector("commits", span(commits), *steps)
    assert "only clean builds count" in done.notes
    assert "absent" in done.notes
    assert "fails another way" not in done.notes


def test_a_stopped_search_says_that_it_rests_on_reused_builds(repo, bisector):
    commits = project(repo, 16, lambda n: {"config.h": "7777"} if n == 9 else edit(n), headers="")
    assert "No clean build" in bisector("commits", span(commits), *SEARCH, "--max-runs=5").notes
    assert "builds were reused" in bisector.text("report").out


def test_a_build_that_cannot_run_twice_is_soon_left_alone(repo, bisector, marks):
    commits = project(repo, 32, lambda n: {"src/new.c": "7777"} if n == 9 else edit(n))
    build = '--build=echo >> "$MARKS/builds"; mkdir out; make -r'
    done = bisector("commits", span(commits), build, SEARCH[1])
    assert (done.culprit, len(lines(marks / "builds"))) == (commits[9], done.builds + 2)
    assert "each now starts from nothing" in done.err


def test_commits_that_build_only_on_top_of_others(repo, bisector):
    def files(n):
        script = "cat generated" if 3 <= n <= 8 else "touch generated"
        return {"make": f"{script} && cat number", "state": FAIL if n >= 6 else PASS}

    commits = repo.line(12, files)
    done = bisector("commits", span(commits), "--build=sh make", "--run", CHECK)
    assert done.only["candidates"] == commits[3:10]
    assert "A clean build disagreed" in done.err
    assert "some gave a result" not in done.notes
