"""Reads the logs of TAP, cargo and `go test`, which have no runner of their own.

The IDs that it finds are meant for a plain command.
"""

import re
from collections.abc import Iterator, Sequence

from bisector.runners.base import NamedTest

NAMES = "TAP", "cargo", "go test"
# SIGN and WORDS do for these tools what `log_sign` and `log_words` do for a `Runner`.
SIGN = (
    r"TAP version \d|^(?:not )?ok \d+(?: |$)|not ok \d+(?: |$)"
    r"|test \w+::\S+ \.\.\. |running \d+ tests?$|test result: |---- \S+ stdout ----"
    r"|--- (?:PASS|FAIL): "
)
WORDS = "not ok", "FAIL", " stdout ----"
# A failed test in TAP, cargo, quiet cargo and `go test`:
#     not ok 3 - gemm
#     test kern::gemm ... FAILED
#     ---- kern::gemm stdout ----
#     --- FAIL: TestGemm (0.01s)
_FAILURE = re.compile(
    r"\s*(?:not ok\b(?: +\d+\b)?(?: +[-\u2013])? *(?!.*# *(?i:TODO|SKIP))(?P<tap>.*?)(?: +#.*)?"
    r"|test (?P<cargo>\S.*?)(?: - should panic)? \.\.\. FAILED|---- (?P<quiet>\S+) stdout ----"
    r"|--- FAIL: (?P<go>\S+) \(.*\))$"
)


def read_log(lines: Sequence[str]) -> Iterator[NamedTest]:
    """Yields the failed tests. A TAP test with a number but no name is left out."""
    for number, line in enumerate(lines, 1):
        if failure := _FAILURE.match(line):
            name = failure["tap"] or failure["cargo"] or failure["quiet"] or failure["go"]
            if name:
                yield NamedTest(name, number)
