"""Test IDs in lit's GoogleTest format, which LLVM's unit tests use.

lit lists and runs shards, whose number depends on the machine, and then reports their cases:

    Unit :: Support/./Tests/3/16            a shard, which is never an ID here
    Unit :: Support/./Tests/Path/Joins      a case
    Unit :: Support/./Tests/                our ID for all the cases of the program
"""

import re

_SHARD = re.compile(r"(.*/)\d+/\d+")
_CASE = re.compile(r".* :: .+/[^/.]+/[^/.]+")  # other lit tests end in a file suffix
_MAX_NAME_PARTS = 5  # the longest form of a case's name is Prefix/Fixture/0.Name/0


def program_of(shard: str) -> str | None:
    """Returns the ID of a shard's program, or None if the name is not that of a shard."""
    return found[1] if (found := _SHARD.fullmatch(shard)) else None


def is_program(test: str) -> bool:
    return test.endswith("/")


def is_case(test: str) -> bool:
    return bool(_CASE.fullmatch(test))


def shards_pattern(test: str) -> str:
    """Returns a pattern for lit's --filter that matches the shards of the test's program.

    An ID does not show where the program's name ends, so the pattern allows it to end at any slash.
    """
    programs = (test[: slash.end()] for slash in re.finditer("/", test))
    return rf"(?:{'|'.join(map(re.escape, programs))})\d+/\d+"


def gtest_filter(case: str) -> str:
    """Returns a GTEST_FILTER that selects one case.

    The ID shows neither where the case's name starts, nor which of its slashes was a dot. So the
    filter tries each length, with ? for every separator.
    """
    parts = case.partition(" :: ")[2].split("/")
    return ":".join("?".join(parts[-count:]) for count in range(2, _MAX_NAME_PARTS + 1))
