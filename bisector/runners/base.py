"""What a test runner must tell the probe."""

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

_MOST_HINTED = 5  # finding the nearest names is slow in a large suite
# What the output of tools, prose and tables have, and the names of tests do not.
_NO_NAME = re.compile(
    r"^[^\w./*?\[(@]|^\[[\d%/: .TZ-]+\]|\d\d:\d\d:\d\d|\t|  | --?[A-Za-z]|\.\.\.|[:;,{]$"
    r"|^[^\s,(\[<]*,[^\s,(\[<]*,| \.?/\w|://|\w:\d+:|\*\*\*|^.{400}"
)


@dataclass(frozen=True)
class RunnerCall:
    """IDs travel as arguments or variables, never inside the script, so they stay text."""

    script: str
    args: Sequence[str] = ()
    env: Mapping[str, str] = field(default_factory=dict)


def uses_ids(script: str) -> bool:
    return bool(re.search(r"\$\{?[@*1]|BISECTOR_TEST\b", script))


def with_id(script: str, test: str) -> str:
    """A script that gets its ID as an argument and a variable, to be pasted into a shell."""
    return f'set -- {shlex.quote(test)}; export BISECTOR_TEST="$1"\n{script}'


def absent(
    tests: Iterable[str], why: str = "no such test", present: Collection[str] = ()
) -> list[Observation]:
    def detail(number: int, test: str) -> str:
        nearest = get_close_matches(test, present, cutoff=0.4) if number < _MOST_HINTED else []
        return f"{why}; the nearest names: {', '.join(nearest)}" if nearest else why

    return [Observation(t, Outcome.ABSENT, detail=detail(n, t)) for n, t in enumerate(tests)]


def with_retries(last: Observation, retries: int) -> list[Observation]:
    """Each try is a run. Where the last one failed too, the others are taken to have failed so."""
    why = "It failed, and the runner tried it again without saying how it had failed."
    failure = replace(last, outcome=Outcome.FAIL, signature=RETRIED, detail=why)
    return [*[last if last.outcome is Outcome.FAIL else failure] * retries, last]


def could_be_a_name(entry: str) -> bool:
    """For runners whose IDs are free text."""
    return not _NO_NAME.search(entry)


class Transcript:
    """What a runner's output has said so far about the tests that it was given."""

    def __init__(self, tests: Iterable[str]) -> None:
        self.tests = set(tests)
        self.running: dict[str, float] = {}  # with the time at which each was seen to start
        self.ended: dict[str, str] = {}  # with the kind of failure, or ""
        self.side_by_side = False  # one test's start is not the end of the one before

    def start(self, test: str) -> None:
        if test in self.tests:
            self.running[test] = time.monotonic()

    def end(self, test: str, failure: str = "") -> None:
        if test in self.tests:
            self.running.pop(test, None)
            self.ended[test] = self.ended.get(test) or failure


@dataclass(frozen=True)
class Finished:
    """A runner's process that has ended, and what it left."""

    tests: Sequence[str]
    exit: Exit
    log: Path
    report: Path
    seen: Transcript


class ListingCall(NamedTuple):
    """A call that was to list the tests of `selectors`, and what it left."""

    selectors: Sequence[str]
    workdir: Path
    log: Path
    report: Path


class NamedTest(NamedTuple):
    """A test that a log, report or list names."""

    test: str
    line: int
    signature: str | None = None  # as `results` would give it
    scope: str | None = None  # the hardware that a waive is limited to


class Runner(ABC):
    """All that is known about one runner: how to call it, and how to read its IDs and output."""

    default_command = ""
    # Each line that `follow` cares for holds one of these. Empty: tests are not announced.
    markers: tuple[str, ...] = ()
    follows_report = False  # those lines are in its report, and not in its output
    takes_batches = True
    can_reorder = False  # it runs tests in any order that it is given, having loaded them all first
    lists_cheaply = True  # so every name is looked up, and not only patterns
    # 0: its tests run inside its process. More: each is a process, which may be a runner of a
    # lower level, with names of its own for what failed.
    level = 0
    keeps_time = False  # it ends a test that runs for too long, and may build before it tests
    has_server = False  # it leaves one running for each checkout, which serves no other
    absent_sign: str | None = None  # in the output of a call for an ID that does not exist
    log_sign: str | None = None  # a regular expression for the start of lines that only it writes
    log_words: Sequence[
        str
    ] = ()  # each line that `read_log` or `read_order` needs has one of these
    report_sign: str | None = None  # in its JUnit XML, and in no other runner's
    unnamed_test: str | None = None  # what to call the test if no ID is given; None: all of them
    argument_room = 500_000  # characters of IDs in one call

    def __init__(self, test: Test, selectors: Sequence[str] = ()) -> None:
        self.settings = test
        self.selectors = selectors  # as the user gave them
        self.in_order = False  # the tests are to run as they are given, whatever the settings say
        self.passed_on: Sequence[str] = ()  # the variables that must reach the tests
        self.script = (test.run or self.default_command).strip()

    @abstractmethod
    def call(self, tests: Sequence[str], workdir: Path, report: str) -> RunnerCall: ...

    @abstractmethod
    def results(self, process: Finished) -> list[Observation]:
        """One for each try, in the order in which they ran. Unknown tests are left out."""

    def by_hand(self, test: str, workdir: Path) -> str:
        """The command that a person would type to run one test."""
        call = self.with_arguments(*self.selection([test]))
        return re.sub(r'"?\$(@|\{@\})"?', lambda _: shlex.join(call.args), call.script)

    def selection(self, tests: Sequence[str]) -> Sequence[str]:
        """The arguments that choose these tests."""
        return tests

    @property
    def selects(self) -> bool:
        """It runs only the tests that it is given."""
        return True

    def batches(self, tests: Sequence[str]) -> list[list[str]]:
        """The tests, in as few groups as can each share a call."""
        return [list(tests)]

    def excuses_exit(self, process: Finished) -> bool:
        """The user's command may run more tests than those asked for, and one of them failed."""
        return any(case.outcome is Outcome.FAIL for case in read_cases(process.report) or [])

    def clean_up(self, checkout: Path) -> None:  # noqa: B027
        """Remove what it keeps outside a checkout on the host, before that is removed."""

    def follow(self, line: str, seen: Transcript) -> None:  # noqa: B027
        """Note a test's start or end."""

    def split(self, tests: Sequence[str]) -> list[list[str]]:
        """Groups that may do better apart, after they gave no result together."""
        groups: dict[str, list[str]] = {}
        for test in tests:
            groups.setdefault(self.unit(test), []).append(test)
        return list(groups.values())

    def unit(self, test: str) -> str:
        """What the test shares its set-up with, such as its file."""
        return ""

    def cannot_exist(self, test: str, workdir: Path) -> bool:
        """An ID that would spoil the call for the others."""
        return False

    def list_call(self, selectors: Sequence[str], workdir: Path, report: str) -> RunnerCall | None:
        """A call that lists at least the test IDs that `selectors` stand for."""
        return None

    def listed(self, listing: ListingCall) -> list[str]:
        return []

    def is_placeholder(self, listed: str) -> bool:
        """Listed in place of tests that another point may be able to list."""
        return False

    def is_query(self, selector: str) -> bool:
        """A selector that only the runner itself can evaluate."""
        return False

    def may_be_query(self, selector: str) -> bool:
        """One that is worth asking the runner about, if no listed test has that name."""
        return False

    def groups(self, test: str) -> Iterable[str]:
        """The full names of what holds the test, such as its file."""
        return ()

    def short_names(self, test: str) -> Mapping[str, str]:
        """Bare names for the test, each with the full name of the function that it then means."""
        return {}

    def expand(self, selector: str, groups: Mapping[str, Sequence[str]]) -> Sequence[str] | None:
        """The tests, from those in each group, of a selector in a syntax of its own."""
        return None

    def respell(self, selectors: Sequence[str], files: Callable[[], list[str]]) -> dict[str, str]:
        """Each selector as the runner must be given it, in a checkout with these files."""
        return {selector: selector for selector in selectors}

    def paths(self, test: str) -> list[str]:
        """The files, from `workdir`, that may hold the test; **/ stands for any folder.

        If there are none, `symbol` is searched for.
        """
        return []

    def symbol(self, test: str) -> str:
        return test.rpartition(".")[2].partition("/")[0]

    @staticmethod
    def read_log(lines: Sequence[str]) -> Iterable[NamedTest]:
        """The tests that failed or never ended in a log. Lines come indented, with no prefix."""
        return ()

    @staticmethod
    def read_failures_without_ids(lines: Sequence[str]) -> Iterable[str]:
        """The failures in a log that `read_log` has to leave out, as the log names them."""
        return ()

    @staticmethod
    def read_order(lines: Sequence[str]) -> Iterable[Sequence[str]]:
        """The tests that each process in a log ran, in order."""
        return ()

    @staticmethod
    def read_case(case: Case) -> NamedTest:
        """A failure in a JUnit report that the user brings."""
        return NamedTest(case.full_name, 0)

    @staticmethod
    def read_list_entry(entry: str) -> list[str] | None:
        """The selectors on one line of a list. None: no list has such a line."""
        is_sentence = re.search(r": | .*[.!]$", entry)
        return [entry] if could_be_a_name(entry) and not is_sentence else None

    def with_arguments(self, *args: str, **env: str) -> RunnerCall:
        """The arguments go where the script says "$@", or else at its end."""
        takes_them = re.search(r"\$\{?@", self.script)
        uncommented = re.sub(r"""(\s+#[^'"\n]*)+$""", "", self.script)
        return RunnerCall(self.script if takes_them else f'{uncommented} "$@"', args, env)
