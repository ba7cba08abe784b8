"""Takes off what CI systems, `docker compose` and the like put before each line of a log.

There is no list of vendors. Whatever stands before a line that only a runner writes is a prefix,
and other lines lose it too if they start alike, but for numbers and spacing.
"""

import re
from collections import Counter
from collections.abc import Sequence

from bisector.runners import RUNNERS, other_logs

_MOST_SHAPES = 100
_SIGNS = "|".join(
    filter(None, [*(runner.log_sign for runner in RUNNERS.values()), other_logs.SIGN])
)
_OWN_LINE = re.compile(rf"(?<![^\s|\]>:)+])(?:{_SIGNS})")
_HAS_SIGN = re.compile(  # a quick look first, since the above is slow
    r"[A-Z]{2}|[=*-]{2}|::|[Tt]est|Start|collect|worker|passed|failed|assertions|ok \d|Fatal|\[gw"
)
# A comment, the rest of a test's own line, and a failure that pytest quotes.
_NO_PREFIX = re.compile(r"(^|\s)#(\s|$)|\w::\w|(^|\s)E\s+$")


def own_start(line: str) -> re.Match[str] | None:
    """Where a runner's own words begin, if it has written this line."""
    own = _OWN_LINE.search(line) if _HAS_SIGN.search(line) else None
    return own if own and not _NO_PREFIX.search(line[: own.start()]) else None


def without_prefixes(lines: Sequence[str]) -> list[str] | None:
    """None if no runner wrote any of them."""
    starts = {number: own.start() for number, line in enumerate(lines) if (own := own_start(line))}
    if not starts:
        return None
    shapes = Counter(_shape(lines[number][:start]) for number, start in starts.items())
    common = [shape for shape, _ in shapes.most_common(_MOST_SHAPES)]
    prefix = re.compile("|".join(sorted(common, key=len, reverse=True)))

    def end_of_prefix(number: int) -> int:
        if number in starts:
            return len(lines[number][: starts[number]].rstrip())
        return alike.end() if (alike := prefix.match(lines[number])) else 0

    return [line[end_of_prefix(number) :] for number, line in enumerate(lines)]


def _shape(prefix: str) -> str:
    def generalised(part: str) -> str:
        if part.isspace():
            return r"\s+"
        return r"[^\W\d]*\d\w*" if re.search(r"\d", part) else re.escape(part)

    return "".join(map(generalised, re.findall(r"\s+|\w+|.", prefix.rstrip())))
