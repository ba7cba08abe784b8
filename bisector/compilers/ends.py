"""The two compilers of `bisector compiler`, and the flags in which they differ."""

import os
import re
import shlex
from collections.abc import Collection
from itertools import takewhile
from typing import NamedTuple

from bisector.catalogues import flags

_DRIVERS = ("clang", "clang++"), ("gcc", "g++"), ("icx", "icpx"), ("cc", "c++")


class End(NamedTuple):
    """A command, or else a driver version, whose $CC and $CXX are the compiler."""

    program: tuple[str, ...] = ()
    flags: tuple[str, ...] = ()
    driver: str | None = None

    @staticmethod
    def of_command(command: str) -> "End":
        words = shlex.split(command)
        program = tuple(takewhile(lambda word: not word.startswith("-"), words))
        return End(program, tuple(words[len(program) :]))

    def for_language(self, *, is_cxx: bool) -> list[str]:
        """clang-16 for C is clang++-16 for C++, and the other way round."""
        *launcher, compiler = self.program
        folder, name = os.path.split(compiler)
        for pair in _DRIVERS:
            either = "|".join(map(re.escape, reversed(pair)))
            if found := re.search(rf"(?:^|(?<=-|d))(?:{either})(?=$|-)", name):
                name = name[: found.start()] + pair[is_cxx] + name[found.end() :]
                break
        return [*launcher, os.path.join(folder, name)]


class FlagChanges:
    """From GOOD's flags to BAD's. -O2 takes the place of -O0, so that is one change."""

    def __init__(self, good: End, bad: End) -> None:
        self._good, self._bad = (
            {line.name: line.text for line in flags.split(shlex.join(end.flags), " ")}
            for end in (good, bad)
        )
        both = {**self._good, **self._bad}
        self.names = [name for name in both if self._good.get(name) != self._bad.get(name)]

    def describe(self, name: str) -> str:
        return self._bad.get(name) or f"without {self._good[name]}"

    def applied(self, names: Collection[str]) -> tuple[str, ...]:
        order = [*(name for name in self._good if name not in self._bad), *self._bad]
        chosen = ((self._bad if name in names else self._good).get(name, "") for name in order)
        return tuple(shlex.split(" ".join(chosen)))
