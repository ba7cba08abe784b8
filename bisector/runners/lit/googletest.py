"""lit's GoogleTest format, as in LLVM's unit tests.

lit lists and runs shards, whose number depends on the machine, and then reports their cases:

    Unit :: Support/./Tests/3/16            a shard, which is never an ID here
    Unit :: Support/./Tests/Path/Joins      a case
    Unit :: Support/./Tests/                our ID for all the cases of the program
"""

import re

_SHARD = re.compile(r"(.*/)\d+/\d+")
_CASE = re.compile(r".* :: .+/[^/.]+/[^/.]+")  # any other test is a file with a suffix
_MOST_PARTS = 5  # of a case's name: Prefix/Fixture/0.Name/0


def program_of(shard: str) -> str | None:
    return found[1] if (found := _SHARD.fullmatch(shard)) else None


def is_program(test: str) -> bool:
    return test.endswith("/")


def is_case(test: str) -> bool:
    return bool(_CASE.fullmatch(test))


def shards_pattern(test: str) -> str:
    """For lit's --filter. An ID does not show where the program's name ends, so it allows any."""
    programs = (test[: slash.end()] for slash in re.finditer("/", test))
    return rf"(?:{'|'.join(map(re.escape, programs))})\d+/\d+"


def gtest_filter(case: str) -> str:
    """Nor does it show which slash was a dot."""
    parts = case.partition(" :: ")[2].split("/")
    return ":".join("?".join(parts[-count:]) for count in range(2, _MOST_PARTS + 1))
