"""What a test runner must tell the probe."""

import re
import time
from abc import ABC, abstractmethod
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from bisector.model import Observation
from bisector.recipe.schema import Test
from bisector.runtimes.base import Exit


@dataclass(frozen=True)
class Call:
    """IDs travel as arguments or variables, never inside the script, so they stay text."""

    script: str
    args: Sequence[str] = ()
    env: Mapping[str, str] = field(default_factory=dict)


def uses_ids(script: str) -> bool:
    return bool(re.search(r"\$\{?[@*1]|BISECTOR_TEST\b", script))


class Sightings:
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
class Ending:
    """A runner's process that has ended, and what it left."""

    tests: Sequence[str]
    exit: Exit
    log: Path
    report: Path
    seen: Sightings


class Runner(ABC):
    default_command = ""
    # Each line that `follow` cares for holds one of these. None: tests are not announced.
    markers: tuple[str, ...] = ()
    shares_process = True
    argument_room = 500_000  # characters of IDs in one call

    def __init__(self, test: Test) -> None:
        self.settings = test
        self.script = (test.run or self.default_command).strip()

    @abstractmethod
    def call(self, tests: Sequence[str], report: str) -> Call: ...

    @abstractmethod
    def results(self, ending: Ending) -> list[Observation]:
        """In the order in which they ran. Tests that it knows nothing of are left out."""

    def follow(self, line: str, seen: Sightings) -> None:  # noqa: B027
        """Note a test's start or end."""

    def split(self, tests: Sequence[str]) -> list[list[str]]:
        """Groups that may do better apart, after they gave no result together."""
        return [list(tests)]

    def cannot_exist(self, test: str, workdir: Path) -> bool:
        """An ID that would spoil the call for the others."""
        return False

    def list_call(self, selectors: Sequence[str], workdir: Path, report: str) -> Call | None:
        """A call that lists at least the leaf IDs that `selectors` stand for."""
        return None

    def listed(self, log: Path, report: Path) -> list[str]:
        return []

    def hides_leaves(self, listed: str) -> bool:
        """Listed in place of tests that another point may be able to list."""
        return False

    def is_query(self, selector: str) -> bool:
        """A selector that only the runner itself can evaluate."""
        return False

    def groups(self, leaf: str) -> Iterable[str]:
        """The full names of what holds the leaf, such as its file."""
        return ()

    def short_names(self, leaf: str) -> Mapping[str, str]:
        """Bare names for the leaf, each with the full name of the function that it then means."""
        return {}

    def with_arguments(self, *args: str, **env: str) -> Call:
        """The arguments go where the script says "$@", or else at its end."""
        takes_them = re.search(r"\$\{?@", self.script)
        uncommented = re.sub(r"""(\s+#[^'"\n]*)+$""", "", self.script)
        return Call(self.script if takes_them else f'{uncommented} "$@"', args, env)
