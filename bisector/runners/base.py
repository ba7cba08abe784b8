"""What a test runner must tell the probe."""

import re
import time
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

from bisector.model import Observation, Outcome
from bisector.recipe.schema import Test
from bisector.runners.reports import Case
from bisector.runtimes.base import Exit


@dataclass(frozen=True)
class Call:
    """IDs travel as arguments or variables, never inside the script, so they stay text."""

    script: str
    args: Sequence[str] = ()
    env: Mapping[str, str] = field(default_factory=dict)


def uses_ids(script: str) -> bool:
    return bool(re.search(r"\$\{?[@*1]|BISECTOR_TEST\b", script))


def absent(tests: Iterable[str], why: str = "no such test") -> list[Observation]:
    return [Observation(test, Outcome.ABSENT, detail=why) for test in tests]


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


class Entry(NamedTuple):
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
    shares_process = True
    absent_sign: str | None = None  # in the output of a call for an ID that does not exist
    log_sign: str | None = None  # a regular expression for a line that only its logs have
    report_sign: str | None = None  # in its JUnit XML, and in no other runner's
    wraps_runners = False  # its log holds theirs, with their own names for the tests
    unnamed_test: str | None = None  # what to call the test if no ID is given; None: all of them
    argument_room = 500_000  # characters of IDs in one call

    def __init__(self, test: Test) -> None:
        self.settings = test
        self.script = (test.run or self.default_command).strip()

    @abstractmethod
    def call(self, tests: Sequence[str], report: str) -> Call: ...

    @abstractmethod
    def results(self, process: Finished) -> list[Observation]:
        """In the order in which they ran. Tests that it knows nothing of are left out."""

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

    def list_call(self, selectors: Sequence[str], workdir: Path, report: str) -> Call | None:
        """A call that lists at least the test IDs that `selectors` stand for."""
        return None

    def listed(self, log: Path, report: Path) -> list[str]:
        return []

    def is_placeholder(self, listed: str) -> bool:
        """Listed in place of tests that another point may be able to list."""
        return False

    def is_query(self, selector: str) -> bool:
        """A selector that only the runner itself can evaluate."""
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
        """The files, from `workdir`, that may hold the test. If none, `symbol` is searched for."""
        return []

    def symbol(self, test: str) -> str:
        return test.rpartition(".")[2].partition("/")[0]

    @staticmethod
    def read_log(lines: Sequence[str]) -> Iterable[Entry]:
        """The tests that failed in a log that the user brings."""
        return ()

    @staticmethod
    def read_case(case: Case) -> Entry:
        """A failure in a JUnit report that the user brings."""
        return Entry(case.full_name, 0)

    @staticmethod
    def read_list_entry(entry: str) -> list[str]:
        """The selectors on one line of a skip list; none if it is something else."""
        return [entry]

    def with_arguments(self, *args: str, **env: str) -> Call:
        """The arguments go where the script says "$@", or else at its end."""
        takes_them = re.search(r"\$\{?@", self.script)
        uncommented = re.sub(r"""(\s+#[^'"\n]*)+$""", "", self.script)
        return Call(self.script if takes_them else f'{uncommented} "$@"', args, env)
