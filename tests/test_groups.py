"""Many failing tests are checked alone by groups."""

import pytest
from support import PYTEST, lines, span

from bisector.model import Observation, Outcome
from bisector.probe.apart import run_apart

COUNTED = f'echo >> "$MARKS/processes"; {PYTEST}'
SUITE = """
import pytest
NUMBER = int(open("number").read())

@pytest.mark.parametrize("n", range(200))
def test_it(n):
    assert NUMBER < 13 or n < 0
"""


@pytest.mark.slow
def test_two_hundred_failures_take_few_processes(repo, bisector, marks):
    commits = repo.line(32, lambda n: {"test_a.py": SUITE})
    done = bisector("commits", span(commits), "--runner=pytest", "--run", COUNTED)
    assert [each["culprit"] for each in done.results] == [commits[13]] * 200
    assert len(lines(marks / "processes")) <= 35


TESTS = [f"test_{n}" for n in range(100)]


def apart(failure):
    """`failure(test, earlier)` is the message, if any. Returns the tests that pass alone."""

    def run(group):
        messages = [failure(test, group[:at]) for at, test in enumerate(group)]
        return [
            Observation(test, Outcome.FAIL, "x", message, after_failure=any(messages[:at]))
            if message
            else Observation(test, Outcome.PASS)
            for at, (test, message) in enumerate(zip(group, messages, strict=True))
        ]

    results = run_apart(TESTS, run)
    assert sorted(seen.test for seen in results) == sorted(TESTS)
    return {seen.test for seen in results if seen.outcome is Outcome.PASS}


@pytest.mark.parametrize("victims", [{"test_50"}, set(TESTS[40:45]), set(TESTS[1:])])
def test_victims_that_fail_in_their_own_words_are_found(victims):
    def failure(test, earlier):
        return "wrong" if test not in victims else "wedged" if set(earlier) - victims else ""

    assert apart(failure) == victims


def test_victims_of_a_sticky_error_are_found():
    victims = {"test_31", "test_62"}

    def failure(test, earlier):
        return "illegal access" if set(earlier) - victims else "" if test in victims else "bad size"

    assert apart(failure) == victims


def test_victims_of_one_test_are_found_though_all_read_the_same():
    def failure(test, earlier):
        return "wrong" if "test_50" in (test, *earlier) else ""

    assert apart(failure) == set(TESTS) - {"test_50"}
