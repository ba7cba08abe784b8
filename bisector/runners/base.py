"""The `Runner` interface, and the values that runners exchange with the probe.

A *test ID* names exactly one test. A *selector* is what the user gives: an ID, or a file, bare name
or pattern that stands for several tests.

The probe lists a point's tests with `list_call` and `listed`, and runs them with `call`. While they
run, `follow` tracks which test is running, so that a hang or crash is blamed on the right one.
Afterwards, `results` reads the report. The static `read_*` methods have another job: they find test
IDs in the files that the user gives to `--tests-from`.
"""

import re
import shlex
import time
from abc import ABC, abstractmethod
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from difflib import get_close_matches
from pathlib import Path
from typing import NamedTuple

from bisector.model import RETRIED, Observation, Outcome
from bisector.recipe.schema import Test
from bisector.runners.reports import Case, read_cases
from bisector.runtimes.base import Exit

ALL_ARGUMENTS = re.compile(r'"?\$(@|\{@\})"?')  # $@ or ${@} in a script, with or without quotes
_MAX_TESTS_WITH_HINTS = 5  # finding the nearest names is slow in a large suite
# Signs that a line is tool output, prose or a table row, and not the name of a test:
#     [ 50%] Building CXX object
#     12:30:01 starting
#     make -j8 check
#     kernel.cc:12: error
_NOT_A_NAME = re.compile(
    r"^[^\w./*?\[(@]|^\[[\d%/: .TZ-]+\]|\d\d:\d\d:\d\d|\t|  | --?[A-Za-z]|\.\.\.|[:;,{]$"
    r"|^[^\s,(\[<]*,[^\s,(\[<]*,| \.?/\w|://|\w:\d+:|\*\*\*|^.{400}"
)


@dataclass(frozen=True)
class RunnerCall:
    """A shell script that invokes a runner, with its arguments and variables.

    Test IDs go in `args` or `env`, never in the script, so the shell cannot interpret them.
    """

    script: str
    args: Sequence[str] = ()
    env: Mapping[str, str] = field(default_factory=dict)


def uses_ids(script: str) -> bool:
    """Whether a script reads its test IDs, from `$@`, `$*`, `$1` or `$BISECTOR_TEST`."""
    return bool(re.search(r"\$\{?[@*1]|BISECTOR_TEST\b", script))


def without_trailing_comments(script: str) -> str:
    """Removes the comments that end a script, which would swallow arguments added after them."""
    return re.sub(r"""(\s+#[^'"\n]*)+$""", "", script)


def with_id(script: str, test: str) -> str:
    """Returns `script` with `$1` and `$BISECTOR_TEST` set to `test`, for pasting into a shell."""
    return f'set -- {shlex.quote(test)}; export BISECTOR_TEST="$1"\n{script}'


def absent(
    tests: Iterable[str], why: str = "no such test", present: Collection[str] = ()
) -> list[Observation]:
    """Returns an ABSENT observation for each test, suggesting similar names from `present`."""

    def detail(number: int, test: str) -> str:
        nearest = (
            get_close_matches(test, present, cutoff=0.4) if number < _MAX_TESTS_WITH_HINTS else []
        )
        return f"{why}; the nearest names: {', '.join(nearest)}" if nearest else why

    return [Observation(t, Outcome.ABSENT, detail=detail(n, t)) for n, t in enumerate(tests)]


def with_retries(last: Observation, retries: int) -> list[Observation]:
    """Returns one observation for each try of a test, of which the runner reported only the last.

    The earlier tries all failed. If the last one failed too, they are assumed to have failed in
    the same way.
    """
    if last.outcome is Outcome.FAIL:
        failure = last
    else:
        why = "It failed, and the runner tried it again without saying how it had failed."
        failure = replace(last, outcome=Outcome.FAIL, signature=RETRIED, detail=why)
    return [failure] * retries + [last]


def could_be_a_name(entry: str) -> bool:
    """Whether a line of a list could be a test's name, for runners whose IDs are free text."""
    return not _NOT_A_NAME.search(entry)


class Transcript:
    """Which of the requested tests have started and ended, going by the runner's output so far."""

    def __init__(self, tests: Iterable[str]) -> None:
        self.tests = set(tests)
        self.running: dict[str, float] = {}  # maps a test to the time at which it started
        self.ended: dict[str, str] = {}  # maps a test to its kind of failure, or to ""
        self.is_parallel = False  # the tests run in parallel, so several may be running

    def start(self, test: str) -> None:
        if test in self.tests:
            self.running[test] = time.monotonic()

    def end(self, test: str, failure: str = "") -> None:
        """Records that a test ended. If it ends several times, its first failure is kept."""
        if test in self.tests:
            self.running.pop(test, None)
            self.ended[test] = self.ended.get(test) or failure


@dataclass(frozen=True)
class FinishedProcess:
    """A test process that has ended, with the log and report that it wrote."""

    tests: Sequence[str]
    exit: Exit
    log: Path
    report: Path
    seen: Transcript


class FinishedListing(NamedTuple):
    """A finished call to list the tests of `selectors`, with the log and report that it wrote."""

    selectors: Sequence[str]
    workdir: Path
    log: Path
    report: Path


class NamedTest(NamedTuple):
    """A test that a log, report or list names."""

    test: str
    line: int  # counted from 1; 0 in a JUnit report
    signature: str | None = None  # the kind of failure, spelled as `Runner.results` spells it
    scope: str | None = None  # the hardware that a waive is limited to


class Runner(ABC):
    """All that is specific to one test runner: how to call it, and how to read its output."""

    default_command = ""
    # `follow` is given only the lines that contain one of these strings. Empty if the runner
    # does not announce its tests as they run.
    markers: tuple[str, ...] = ()
    follows_report = False  # `follow` reads the report as it grows, instead of the output
    takes_batches = True  # one call can run several tests
    can_reorder = False  # the runner loads all tests first, then runs them in the order given
    lists_cheaply = True  # listing is fast enough to look up every selector, not only patterns
    # How far out this runner sits when runners are nested. At 0, tests run inside its process.
    # Above 0, each test is a process, which may be a lower-level runner with its own test names.
    nesting_level = 0
    enforces_timeouts = False  # the runner enforces timeouts itself, and may build before it tests
    has_server = False  # the runner leaves a server running, which serves only that checkout
    absent_sign: str | None = None  # text that the runner prints when an ID does not exist
    log_sign: str | None = None  # a regular expression for the start of lines unique to this runner
    # Every line that `read_log` or `read_order` needs contains one of these strings.
    log_words: Sequence[str] = ()
    report_sign: str | None = None  # text that only this runner's JUnit XML contains
    unnamed_test: str | None = None  # the test's name if no ID is given; None means the whole suite
    max_id_characters = 500_000  # how many characters of IDs fit in one call

    def __init__(self, test: Test, selectors: Sequence[str] = ()) -> None:
        self.settings = test
        self.selectors = selectors  # as the user gave them
        self.in_order = False  # run tests in the order given, even if the project shuffles them
        self.forwarded_variables: Sequence[str] = ()  # the variables that must reach the tests
        self.script = (test.run or self.default_command).strip()

    @abstractmethod
    def call(self, tests: Sequence[str], workdir: Path, report: str) -> RunnerCall:
        """Returns the call that runs `tests` and writes its report to the path `report`."""

    @abstractmethod
    def results(self, process: FinishedProcess) -> list[Observation]:
        """Returns one observation for each try of each test, in the order in which they ran.

        Tests whose outcome is unknown are left out.
        """

    def manual_command(self, test: str, workdir: Path) -> str:
        """Returns the command that a person would type to run one test."""
        return self._typed_command([test])

    def manual_command_in_order(self, tests: Sequence[str]) -> str | None:
        """Returns a command that runs these tests in this order, if the runner obeys the order."""
        return None

    def _typed_command(self, tests: Sequence[str]) -> str:
        call = self.with_arguments(*self.selection(tests))
        return ALL_ARGUMENTS.sub(lambda _: shlex.join(call.args), call.script)

    def selection(self, tests: Sequence[str]) -> Sequence[str]:
        """Returns the arguments that make the runner run only these tests."""
        return tests

    @property
    def runs_only_given_tests(self) -> bool:
        """Whether the command runs only the tests that it is given."""
        return True

    def batches(self, tests: Sequence[str]) -> list[list[str]]:
        """Divides tests into as few groups as possible, each of which can share one call."""
        return [list(tests)]

    def excuses_exit(self, process: FinishedProcess) -> bool:
        """Whether a non-zero exit status has a cause that is no fault of the tests that passed.

        By default, that cause is another failure in the report: the user's command may run more
        tests than bisector asked for.
        """
        return any(case.outcome is Outcome.FAIL for case in read_cases(process.report) or [])

    def clean_up(self, checkout: Path) -> None:  # noqa: B027
        """Removes the host files that the runner keeps elsewhere for a checkout about to go."""

    def follow(self, line: str, seen: Transcript) -> None:  # noqa: B027
        """Updates `seen` if this line of live output shows that a test started or ended."""

    def split(self, tests: Sequence[str]) -> list[list[str]]:
        """Groups tests by `unit`, to be run separately after they gave no result together."""
        groups: dict[str, list[str]] = {}
        for test in tests:
            groups.setdefault(self.unit(test), []).append(test)
        return list(groups.values())

    def unit(self, test: str) -> str:
        """Returns what the test shares its set-up with, such as its file."""
        return ""

    def cannot_exist(self, test: str, workdir: Path) -> bool:
        """Whether the ID is plainly invalid here, and would make the whole call fail."""
        return False

    def list_call(self, selectors: Sequence[str], workdir: Path, report: str) -> RunnerCall | None:
        """Returns a call that lists at least the tests of `selectors`, or None if there is none."""
        return None

    def listed(self, listing: FinishedListing) -> list[str]:
        """Returns the test IDs that a `list_call` found."""
        return []

    def is_placeholder(self, listed: str) -> bool:
        """Whether a listed name stands in for tests that could not be listed at this point.

        An example is a module that fails to import. Another point may be able to list its tests.
        """
        return False

    def is_query(self, selector: str) -> bool:
        """Whether only the runner itself can evaluate the selector, such as `//kern/...`."""
        return False

    def may_be_query(self, selector: str) -> bool:
        """Whether to ask the runner to evaluate a selector that matches no listed test."""
        return False

    def groups(self, test: str) -> Iterable[str]:
        """Returns the full names of the groups that contain the test, such as its file."""
        return ()

    def short_names(self, test: str) -> Mapping[str, str]:
        """Maps each abbreviation of the test's ID to the full name of the test's function.

        An abbreviation that maps to different functions for different tests is ambiguous.
        """
        return {}

    def expand(self, selector: str, groups: Mapping[str, Sequence[str]]) -> Sequence[str] | None:
        """Returns the tests of a selector in this runner's own syntax, or None if it is not one.

        `groups` maps the full name of each test and group to its tests.
        """
        return None

    def respell(self, selectors: Sequence[str], files: Callable[[], list[str]]) -> dict[str, str]:
        """Maps each selector to the spelling that the runner needs. `files` lists the checkout."""
        return {selector: selector for selector in selectors}

    def paths(self, test: str) -> list[str]:
        """Returns the files that may define the test, relative to `workdir`.

        `**/` stands for any folder. If the list is empty, the caller searches for `symbol`.
        """
        return []

    def symbol(self, test: str) -> str:
        """Returns the text to search the sources for, to find the file that defines the test."""
        return test.rpartition(".")[2].partition("/")[0]

    @staticmethod
    def read_log(lines: Sequence[str]) -> Iterable[NamedTest]:
        """Returns the tests that a log shows to have failed or never ended.

        CI prefixes have been removed from the lines, but they may still be indented.
        """
        return ()

    @staticmethod
    def read_failures_without_ids(lines: Sequence[str]) -> Iterable[str]:
        """Returns the log's own names for the failures that `read_log` cannot give an ID."""
        return ()

    @staticmethod
    def read_order(lines: Sequence[str]) -> Iterable[Sequence[str]]:
        """Returns, for each process in a log, the tests that it ran, in order."""
        return ()

    @staticmethod
    def read_case(case: Case) -> NamedTest:
        """Returns the test that a failed case in the user's JUnit report stands for."""
        return NamedTest(case.full_name, 0)

    @staticmethod
    def read_list_entry(entry: str) -> list[str] | None:
        """Returns the selectors on one line of a list, or None if the line is not a valid entry."""
        is_sentence = re.search(r": | .*[.!]$", entry)
        return [entry] if could_be_a_name(entry) and not is_sentence else None

    def with_arguments(self, *args: str, **env: str) -> RunnerCall:
        """Returns a call of the user's script with `args` at its "$@", or else at its end."""
        if re.search(r"\$\{?@", self.script):
            return RunnerCall(self.script, args, env)
        return RunnerCall(f'{without_trailing_comments(self.script)} "$@"', args, env)
