"""Removes the prefix that a CI system or `docker compose` puts before each line of a log.

The prefix is learnt from the log, so no list of CI vendors is needed. Take these lines:

    job-1 | 12:00:01 [ RUN      ] Conv.Matches
    job-1 | 12:00:07 conv.cc:12: Failure

Only a test runner writes `[ RUN      ]`, so whatever precedes it must be a prefix. That prefix
becomes a pattern in which numbers and spacing may vary, and the pattern strips the second line too.
"""

import re
from collections import Counter
from collections.abc import Sequence

from bisector.runners import RUNNERS, other_logs

_MAX_PREFIX_PATTERNS = 100  # only the commonest prefixes are tried on the other lines
_SIGNS = "|".join(
    filter(None, [*(runner.log_sign for runner in RUNNERS.values()), other_logs.SIGN])
)
# A runner's sign, at the start of a line or after a character that may end a prefix.
_RUNNER_TEXT = re.compile(rf"(?<![^\s|\]>:)+])(?:{_SIGNS})")
# A quick test that spares most lines the slow search for _RUNNER_TEXT.
_MAY_HAVE_SIGN = re.compile(
    r"[A-Z]{2}|[=*-]{2}|::|[Tt]est|Start|collect|worker|passed|failed|assertions|ok \d|Fatal|\[gw"
)
# Text before a sign is no prefix if it starts a comment (#), holds a test's ID (a.py::test_b), or
# ends in the E with which pytest quotes a failure.
_NOT_A_PREFIX = re.compile(r"(^|\s)#(\s|$)|\w::\w|(^|\s)E\s+$")


def find_runner_text(line: str) -> re.Match[str] | None:
    """Finds where a runner's own text begins in a line. Returns None if no runner wrote it."""
    found = _RUNNER_TEXT.search(line) if _MAY_HAVE_SIGN.search(line) else None
    return found if found and not _NOT_A_PREFIX.search(line[: found.start()]) else None


def without_prefixes(lines: Sequence[str]) -> list[str] | None:
    """Returns the lines without their prefixes, or None if no runner wrote any of them."""
    starts = {
        number: found.start()
        for number, line in enumerate(lines)
        if (found := find_runner_text(line))
    }
    if not starts:
        return None
    patterns = Counter(_prefix_pattern(lines[number][:start]) for number, start in starts.items())
    common = [pattern for pattern, _ in patterns.most_common(_MAX_PREFIX_PATTERNS)]
    prefix = re.compile("|".join(sorted(common, key=len, reverse=True)))

    def end_of_prefix(number: int) -> int:
        if number in starts:
            return len(lines[number][: starts[number]].rstrip())
        return similar.end() if (similar := prefix.match(lines[number])) else 0

    return [line[end_of_prefix(number) :] for number, line in enumerate(lines)]


def _prefix_pattern(prefix: str) -> str:
    """Returns a regular expression for `prefix` in which spacing and words with digits may vary."""

    def generalised(part: str) -> str:
        if part.isspace():
            return r"\s+"
        return r"[^\W\d]*\d\w*" if re.search(r"\d", part) else re.escape(part)

    return "".join(map(generalised, re.findall(r"\s+|\w+|.", prefix.rstrip())))
