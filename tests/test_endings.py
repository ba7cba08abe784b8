"""A pass takes the test's own word and a process that ends well. Excerpts show why not."""

import re
import shlex

import pytest
from support import PYTEST, compiled, lines, needs, outcomes, span

LEAKY = """
#include <gtest/gtest.h>
TEST(S, Clean) {}
TEST(S, Fails) { FAIL(); }
TEST(S, Leaks) { for (int i = 0; i < 9; i++) { int* volatile lost = new int[4]; lost = nullptr; } }
TEST(S, Tidy) {}
"""
AT_EXIT = """
import atexit, os, signal, lib
with open(os.environ["MARKS"] + "/processes", "a") as processes:
    processes.write("x\\n")
def crash_later():
    atexit.register(os.kill, os.getpid(), signal.SIGSEGV)
if lib.ALWAYS:
    crash_later()
def test_a(): assert lib.N < 6
def test_b(): lib.N >= 3 and crash_later()
def test_c(): pass
"""


@pytest.fixture
def crashing(repo, marks):
    def make(always=False):
        lib = "N, ALWAYS = {}, " + str(always)
        commits = repo.line(8, lambda n: {"lib.py": lib.format(n), "test_x.py": AT_EXIT})
        repo.recipe(test={"runner": "pytest", "run": PYTEST}, build={"confirm": False})
        return commits

    return make


def test_a_leak_is_pinned_on_its_test(repo, bisector, tmp_path):
    program = compiled(tmp_path, LEAKY, "-fsanitize=address", "-lgtest", "-lgtest_main")
    repo.commit()
    assert outcomes(bisector("run", "--runner=gtest", "--run", program)) == {
        "S.Clean": "pass",
        "S.Fails": "assertion",
        "S.Leaks": "at exit: LeakSanitizer",
        "S.Tidy": "pass",
    }


def test_a_crash_at_exit_has_its_own_culprit(bisector, crashing):
    commits = crashing()
    done = bisector("commits", span(commits), "test_x.py", "--min-rate=0.9")
    assert [each["culprit"] for each in done.results] == [commits[6], commits[3], None]
    assert done.results[1]["signature"] == "at exit: SIGSEGV"


def test_a_crash_that_no_test_causes_is_not_halved(bisector, crashing, marks):
    done = bisector("run", "test_x.py", "--commit", crashing(always=True)[0])
    assert set(outcomes(done).values()) == {"at exit: SIGSEGV"}
    assert len(lines(marks / "processes")) == 3


def test_a_crash_at_every_exit_hides_no_other_failure(bisector, crashing):
    commits = crashing(always=True)
    done = bisector("commits", span(commits), "test_a")
    assert done.culprit == commits[6]
    assert "only the test's own result counts" in done.notes


def test_a_crash_that_takes_two_tests_is_not_lost(repo, bisector):
    suite = """
import atexit, os
ran = []
atexit.register(lambda: len(ran) == 2 and os.abort())
def test_a(): ran.append(1)
def test_b(): ran.append(1)
"""
    repo.commit({"test_x.py": suite})
    done = bisector("run", "--runner=pytest", "--run", PYTEST)
    assert set(outcomes(done).values()) == {"at exit: SIGABRT"}


def test_junit_a_clean_report_from_a_process_that_fails(repo, bisector):
    repo.commit({"report.xml": '<testsuite><testcase name="a"/></testsuite>'})
    done = bisector("run", "a", "--runner=junit", '--run=cp report.xml "$BISECTOR_JUNIT"; exit 23')
    assert outcomes(done) == {"a": "at exit: exit 23"}


@needs("cmake")
def test_the_excerpt_has_the_first_error(repo, bisector):
    chatter = 'foreach(n RANGE 60)\nmessage(STATUS "checking ${n}")\nendforeach()'
    lists = f'project(x NONE)\nmessage(SEND_ERROR "no such toolkit")\n{chatter}\n'
    commits = repo.line(1, lambda n: {"CMakeLists.txt": lists if n else "project(x NONE)"})
    done = bisector.text("commits", span(commits), "--build=cmake -B build", "--build-only")
    assert re.search(r"CMake Error at CMakeLists.txt:2.*\n.*no such toolkit", done.out)
    assert "Configuring incomplete" in done.out


@pytest.mark.parametrize(
    ("before", "excerpt"), [("echo opening; ", "opening"), ("", "It printed nothing")]
)
def test_the_excerpt_of_a_bare_crash(repo, bisector, before, excerpt):
    repo.commit()
    assert excerpt in bisector("run", "--run", before + "kill -SEGV $$").only["excerpt"]


@needs("cmake")
@pytest.mark.parametrize("nested", [False, True])
def test_the_advised_overlay_works(repo, bisector, nested):
    head = "cmake_minimum_required(VERSION 3.20)\nproject(x C)\nenable_testing()\n"
    test = "add_executable(quant quant.c)\nadd_test(NAME check.quant COMMAND quant)\n"
    main = '#include "{}lib.h"\nint main() {{ return BUG; }}'
    added = {"CMakeLists.txt": head + test, "quant.c": main.format("")}
    if nested:
        added = {"CMakeLists.txt": head + "add_subdirectory(tests)"}
        added |= {"tests/CMakeLists.txt": test, "tests/quant.c": main.format("../")}
    commits = repo.line(
        3,
        lambda n: (
            {"CMakeLists.txt": head, "lib.h": f"#define BUG {n // 2}"} | (added if n == 3 else {})
        ),
    )
    repo.recipe(
        build={"run": "cmake -B build && cmake --build build", "confirm": False},
        test={"runner": "ctest", "workdir": "build", "ids": ["check.quant"]},
    )
    advice = re.search(r"add: (.*)", bisector("commits", span(commits)).notes)[1]
    assert bisector("commits", span(commits), *shlex.split(advice)).culprit == commits[2]


@needs("ctest")
def test_no_overlay_is_advised_that_would_carry_the_products_sources(repo, bisector):
    added = {"CTestTestfile.cmake": "add_test(quant false)\n# kernel.c", "kernel.c": ""}
    commits = repo.line(1, lambda n: added if n else {"CTestTestfile.cmake": "add_test(a true)"})
    notes = bisector("commits", span(commits), "quant", "--runner=ctest").notes
    assert "needs kernel.c" in notes
    assert "--overlay" not in notes
