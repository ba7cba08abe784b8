"""`bisector compiler`, with the real Clang and GCC."""

from pathlib import Path

import pytest
from support import fails_at_rate, lines

from bisector.compilers import passes
from bisector.compilers.ends import End, FlagChanges
from bisector.compilers.labels import who_makes

CLANG = Path(__file__).parents[1] / "recipes/clang"
FOLD = (CLANG / "fold.c").read_text()
# GCC 12 narrows these two shifts into a rotation, which is wrong from a distance of 16 on.
ROTATE = """
__attribute__((noipa)) unsigned short turn(unsigned short bits, unsigned by) {
    return ((unsigned)bits >> by) | ((unsigned)bits << (-by & 15));
}
int main(void) { return turn(0x1234, 20) != 0x4000; }
"""
# This breaks the aliasing rules, so the program is at fault and not the compiler.
PUN = """
__attribute__((noinline)) int pun(int *a, float *b) { *a = 1; *b = 0; return *a; }
int main(void) { int cell; return pun(&cell, (float *)&cell); }
"""
CMAKE = """cmake_minimum_required(VERSION 3.16)
project(p C)
file(GLOB sources *.c)
add_executable(app ${sources})
"""
FILLERS = {f"part{n}.c": f"int part{n}(int x) {{ return x * {n} + 1; }}" for n in range(5)}
SIGNS = "gcc -fsigned-char", "gcc -funsigned-char"  # `(char)-1 > 0` is true only with the second
BUILD_IN_ONE_CALL = "--build=$CC *.c -o app"


def causes(row):
    """Returns what a row of the JSON report blames, from the file inwards, and its workaround."""
    return [row[key] for key in ("culprit", "pass", "function", "workaround")]


def test_finds_the_file_pass_and_function_of_clang_in_a_cmake_project(
    repo, bisector, clang, marks, tmp_path
):
    repo.commit({"CMakeLists.txt": CMAKE, "fold.c": FOLD, **FILLERS})
    spy = tmp_path / "spy"
    spy.write_text(f'#!/bin/sh\necho "$*" >> {marks}/calls\nexec "$@"\n')
    spy.chmod(0o755)
    build = "--build=cmake -B build -G Ninja && cmake --build build"
    done = bisector("compiler", *(f"{spy} {end}" for end in clang), build, "--run=build/app")
    assert causes(done.only) == ["fold.c", "LoopVectorizePass", "fold", "-fno-vectorize"]
    assert (done.status, done.only["axis"], done.only["flags"]) == (0, "compiler", None)
    compiled = [call for call in lines(marks / "calls") if "part3.c -c" in call]
    assert len(compiled) == 2 + 3, "by both at first, and then for the proof and the workaround"
    assert "<dt>Workaround</dt>" in bisector.text("report", "--format=html").out
    assert "**Function:** `fold`" in bisector.text("report", "--format=markdown").out


def test_finds_the_flag_and_pass_of_gcc_when_a_makefile_calls_it_by_name(repo, bisector):
    makefile = "app: rotate.o part0.o\n\tgcc $^ -o $@\n%.o: %.c\n\tgcc -c $< -o $@\n"
    repo.commit({"Makefile": makefile, "rotate.c": ROTATE, **FILLERS})
    done = bisector("compiler", "gcc -O0", "gcc -O2 -fno-common", "--build=make", "--run=./app")
    culprit, guilty_pass, *rest = causes(done.only)
    assert (culprit, rest) == ("rotate.c", ["turn", "-fno-tree-forwprop"])
    assert guilty_pass.startswith("tree-forwprop")
    assert done.only["flags"] == ["-O2"]


def test_warns_of_undefined_behaviour_even_if_the_test_is_flaky(repo, bisector, clang, marks):
    repo.commit({"pun.c": PUN})
    run = f"--run=./app && exit\n{fails_at_rate(30)}"
    done = bisector("compiler", "clang-16 -O0", clang[1], BUILD_IN_ONE_CALL, run)
    assert causes(done.only) == ["pun.c", "InstCombinePass", "pun", "-fno-strict-aliasing"]
    assert "points to undefined behaviour" in done.notes


def test_each_test_has_its_own_answer_and_one_is_the_link(repo, bisector):
    main = """int is_nan(double), half_is_zero(double);
    int main(int n, char **v) { volatile double z = 0;
        return v[1][0] == 'n' ? !is_nan(z / z) : half_is_zero(1e-308); }"""
    repo.commit(
        {
            "main.c": main,
            "nan.c": "int is_nan(double x) { return x != x; }",
            "half.c": "int half_is_zero(double x) { volatile double h = x / 2; return h == 0; }",
        }
    )
    run = '--run=./app "$BISECTOR_TEST"'
    done = bisector(
        "compiler", "gcc -O2", "gcc -O2 -ffast-math", "nan", "tiny", BUILD_IN_ONE_CALL, run
    )
    assert causes(done.by_test["nan"]) == ["nan.c", None, None, "-fno-finite-math-only"]
    assert done.by_test["tiny"]["culprit"] == "link"
    assert done.by_test["tiny"]["flags"] == ["-ffast-math"]
    assert "BAD links: " in done.err
    assert "BAD compiles nan.c with -fno-finite-math-only: " in done.err


def test_goes_on_from_driver_versions_to_the_pass_and_a_bundle(bisector, clang, tmp_path):
    recipe = "-r", CLANG / "bisector.yaml", "--no-container"
    found = bisector("drivers", "14", "16", "--skip=15", *recipe)
    assert "bisector compiler 14 16 --recipe" in found.notes
    assert bisector("compiler", "14", "16", *recipe).only["pass"] == "LoopVectorizePass"
    assert bisector.text("report", "--bundle", tmp_path / "bundle").status == 0
    assert "show bisector compiler 14 16 --recipe" in (tmp_path / "bundle/show.sh").read_text()


def test_a_failure_in_how_the_build_configures_itself_is_a_range(repo, bisector):
    repo.commit({"main.c": "int main(void) { return FAST; }"})
    build = "--build=$CC -DFAST=$($CC -dM -E - </dev/null | grep -c __FAST_MATH__) main.c -o app"
    done = bisector("compiler", "gcc", "gcc -ffast-math", build, "--run=./app", "--min-rate=1")
    assert (done.only["verdict"], done.only["culprit"]) == ("range", None)
    assert "configures itself" in done.notes


@pytest.mark.parametrize(("fails_if", "change"), [("FAST", "broke"), ("!FAST", "fixed")])
def test_a_change_is_a_range_if_no_object_differs_and_no_link_is_seen(
    repo, bisector, fails_if, change
):
    repo.commit({"main.c": f"int main(void) {{ return {fails_if}; }}"})
    fast = "$($CC -dM -E - </dev/null | grep -c __FAST_MATH__)"
    build = f"--build=$CC -DFAST={fast} -c main.c && /usr/bin/gcc main.o -o app"
    done = bisector("compiler", "gcc", "gcc -ffast-math", build, "--run=./app", "--min-rate=1")
    assert (done.only["verdict"], done.only["culprit"]) == ("range", None)
    assert done.only["summary"] == f"{change} with BAD, but in no source file"
    assert "configures itself" in done.notes
    assert "culprit: *" not in done.err


def test_of_two_guilty_files_it_blames_the_one_that_fails_as_bad_does(repo, bisector, monkeypatch):
    monkeypatch.setenv("API_TOKEN", "s3cr3tValue99xyzQ")
    files = {f"{name}.c": f"int {name}(void) {{ return (char)-1 > 0; }}" for name in ("c1", "c2")}
    main = "#include <assert.h>\nint c1(), c2(); int main() { assert(!c2()); assert(!c1()); }"
    repo.commit(files | {"main.c": main})
    build = "--build=$CC -DKEY=$API_TOKEN *.c -o app"
    done = bisector("compiler", *SIGNS, build, "--run=./app")
    assert done.culprit == "c2.c"
    assert "-DKEY=***" in done.notes


def test_a_test_that_passes_is_untestable_if_a_file_bypasses_the_wrapper(repo, bisector):
    repo.commit({"sign.c": "int main(void) { return (char)-1 > 0; }", **FILLERS})
    build = "--build=/usr/bin/gcc -c sign.c && $CC -c part0.c && $CC *.o -o app"
    done = bisector("compiler", *SIGNS, build, "--run=./app", "--min-rate=1")
    assert done.only["verdict"] == "untestable"
    assert "not made through $CC or $CXX: sign.o." in done.notes


def test_finds_the_file_although_the_makefile_does_not_link_again(repo, bisector):
    makefile = "all: main.o sign.o\n\t[ -e app ] || ld -r main.o sign.o -o all.o\n"
    makefile += "\t[ -e app ] || /usr/bin/gcc all.o -o app\n"
    main = "int sign(void); int main(void) { return sign(); }"
    repo.commit(
        {"Makefile": makefile, "main.c": main, "sign.c": "int sign(void) { return (char)-1 > 0; }"}
    )
    done = bisector("compiler", *SIGNS, "--build=make", "--run=./app", "--min-rate=1")
    assert done.culprit == "sign.c"


@pytest.mark.parametrize(
    ("bad", "build", "why"),
    [
        ("gcc -O2", "/usr/bin/gcc main.c", 'make CC="$CC"'),
        ("gcc -O2", '$CC -c main.c -o "$TMPDIR/main.o"', "which all points would share"),
        ("gcc-0 -O2", "$CC main.c", "there is no compiler gcc-0"),
        ("gcc", "$CC main.c", "the same compiler"),
        ("16", "$CC main.c", "the recipe installs no versions"),
    ],
)
def test_refusals(repo, bisector, bad, build, why):
    repo.commit({"main.c": "int main(void) { return 0; }"})
    done = bisector("compiler", "gcc", bad, "--build", build, "--run=./a.out")
    assert (done.status, why in done.err) == (2, True), done.err


@pytest.mark.quick
@pytest.mark.parametrize(
    ("c", "cxx"),
    [("clang-16", "clang++-16"), ("/gcc/x86_64-conda-gcc", "/gcc/x86_64-conda-g++"), ("cc", "c++")],
)
def test_derives_the_compiler_of_the_other_language(c, cxx):
    for typed in (c, cxx):
        end = End.of_command(f"{typed} -O2")
        assert (end.for_language(is_cxx=False), end.for_language(is_cxx=True)) == ([c], [cxx])


@pytest.mark.quick
def test_splits_two_sets_of_flags_into_changes():
    changes = FlagChanges(End.of_command("cc -O1 -g"), End.of_command("cc -O2 -mllvm -x -DA='b c'"))
    assert list(map(changes.describe, changes.names)) == [
        "-O2",
        "without -g",
        "-mllvm -x",
        "'-DA=b c'",
    ]
    first_and_last = changes.names[0], changes.names[-1]
    assert changes.applied(first_and_last) == ("-g", "-O2", "-DA=b c")


@pytest.mark.quick
def test_reads_the_passes_that_several_releases_of_clang_print():
    function_by_place = {
        "fold": "fold",
        "<unnamed loop>": "fold",  # a loop lies in the function of the pass before it
        "[module]": None,
        "(main)": "main",
        "function (f.1)": "f.1",
        "loop": "f.1",
        "loop %4 in function g": "g",
        "Loop at depth 1 containing: %4<header>": "g",
    }
    printed = [
        f"BISECT: running pass ({number}) A Pass on {place}"
        for number, place in enumerate(function_by_place, 1)
    ]
    first, second = passes.listed(passes.built_in("llvm"), [*printed, printed[0]])
    assert [each.function for each in first] == list(function_by_place.values())
    assert second == [("A Pass", "fold")]


@pytest.mark.quick
@pytest.mark.parametrize(
    ("parts", "label"),
    [
        (["fold.c"], "when BAD compiles fold.c"),
        (["link"], "when BAD links"),
        (["link", "fold.c"], "when BAD compiles fold.c and links"),
        (["link", "a.c", "b.c"], "when BAD compiles 2 files and links"),
        (["*"], "when BAD builds everything"),
    ],
)
def test_a_label_says_which_parts_bad_makes(parts, label):
    assert who_makes("BAD", parts) == label
