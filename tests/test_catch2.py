"""The real Catch2, in versions 2 and 3."""

import subprocess
from pathlib import Path

import pytest
from support import compiled, from_conda, outcomes

LONG = "a name that goes on " * 5 + "and is wrapped"
SOURCE = f"""
#include <csignal>
#include <iostream>
#include <unistd.h>
TEST_CASE("passes", "[quick]") {{ std::cout << "took 12 ms\\n"; }}
TEST_CASE("sections", "[quick]") {{ SECTION("fine") {{}} SECTION("not") {{ CHECK(1 + 1 == 3); }} }}
TEST_CASE("-odd, [a] \\"<b>\\" ~c: d/e") {{ FAIL("no"); }}
TEST_CASE("{LONG}") {{ CHECK(false); }}
TEST_CASE("throws") {{ throw std::runtime_error("no"); }}
TEST_CASE("known", "[!mayfail]") {{ CHECK(false); }}
TEST_CASE("crashes", "[.]") {{ raise(SIGSEGV); }}
TEST_CASE("hangs", "[.]") {{ pause(); }}
TEST_CASE("exits", "[.]") {{ _exit(0); }}
TEST_CASE("last") {{}}
TEST_CASE("ends in a space ") {{}}
#ifdef SKIP
TEST_CASE("partly", "[.]") {{ SECTION("a") {{ SKIP("no device"); }} SECTION("b") {{}} }}
TEST_CASE("wholly", "[.]") {{ SECTION("a") {{ SKIP("no device"); }} }}
#else
TEST_CASE("partly", "[.]") {{}}
#endif
#ifdef SKIP
TEST_CASE("skips", "[.][!mayfail]") {{ SKIP("no device"); }}
#endif
"""
ODD = '-odd, [a] "<b>" ~c: d/e'
FAILING = {"sections": "assertion", ODD: "assertion", LONG: "assertion", "throws": "exception"}


@pytest.fixture(scope="module", params=[2, 3])
def program(request, tmp_path_factory):
    folder = tmp_path_factory.mktemp("catch2")
    if request.param == 3:
        header = "#include <catch2/catch_test_macros.hpp>"
        return compiled(folder, header + SOURCE, *from_conda("Catch2Main", "Catch2"))
    if not Path("/usr/include/catch2/catch.hpp").exists():
        pytest.skip("needs Catch2 2")
    return compiled(folder, f"#define CATCH_CONFIG_MAIN\n#include <catch2/catch.hpp>{SOURCE}")


def test_catch2(repo, bisector, program):
    """One test, since each worker that ran a part would compile the program again."""
    repo.commit()
    repo.recipe(test={"runner": "catch2", "run": str(program), "timeout": "2s"})
    passing = {"passes": "pass", "last": "pass", "ends in a space ": "pass"}
    done = bisector("run")
    assert outcomes(done) == FAILING | passing | {"known": "untestable"}
    assert "with expansion: 2 == 3" in done.by_test["sections"]["excerpt"]

    named = {"known": "assertion", "crashes": "SIGSEGV", "hangs": "timeout", "last": "pass"}
    named |= {"exits": "untestable", "missing": "untestable", "skips": "untestable"}
    named |= {"partly": "pass", "wholly": "untestable"}
    assert outcomes(bisector("run", *named)) == named
    for options in ("-r compact", "-d yes", "--reporter=junit --out out.xml --durations no"):
        done = bisector("run", "passes", "throws", f"--run=rm -f -r xml; {program} {options}")
        assert outcomes(done) == {"passes": "pass", "throws": "exception"}
    assert set(bisector("run", "[quick]").by_test) == {"passes", "sections"}
    assert bisector("run", "passes", "--metric", r"took (\d+)").only["median"] == 12

    console = subprocess.run(program, capture_output=True, text=True).stdout
    behind_a_prefix = "".join(f"gpu-1  | {line}\n" for line in console.splitlines())
    for log in (console, behind_a_prefix):
        assert outcomes(bisector("run", "--tests-from=-", input=log)) == FAILING | {
            "known": "assertion"
        }

    run = f'--run={program} -r junit -o "$BISECTOR_JUNIT"'
    assert bisector("run", "sections", "--runner=junit", run).only["outcome"] == "fail"
