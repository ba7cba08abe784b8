"""Reads the logs of tools that have no runner here. Their IDs are for a plain command."""

import re
from collections.abc import Iterator, Sequence

from bisector.runners.base import NamedTest

NAMES = "TAP", "cargo", "go test"
SIGN = (
    r"TAP version \d|^(?:not )?ok \d+(?: |$)|not ok \d+(?: |$)"
    r"|test \w+::\S+ \.\.\. |running \d+ tests?$|test result: |---- \S+ stdout ----"
    r"|--- (?:PASS|FAIL): "
)
WORDS = "not ok", "FAIL", " stdout ----"
_FAILURE = re.compile(
    r"\s*(?:not ok\b(?: +\d+\b)?(?: +[-\u2013])? *(?!.*# *(?i:TODO|SKIP))(?P<tap>.*?)(?: +#.*)?"
    r"|test (?P<cargo>\S.*?)(?: - should panic)? \.\.\. FAILED|---- (?P<quiet>\S+) stdout ----"
    r"|--- FAIL: (?P<go>\S+) \(.*\))$"
)


def read_log(lines: Sequence[str]) -> Iterator[NamedTest]:
    """A test that TAP gives only a number has no ID."""
    for number, line in enumerate(lines, 1):
        if (failure := _FAILURE.match(line)) and (name := next(filter(None, failure.groups()), "")):
            yield NamedTest(name, number)
