"""The two compilers of `bisector compiler`, and the flags in which they differ."""

import os
import re
import shlex
from collections.abc import Collection
from itertools import takewhile
from typing import NamedTuple

from bisector.catalogues import flags

_C_AND_CXX_NAMES = ("clang", "clang++"), ("gcc", "g++"), ("icx", "icpx"), ("cc", "c++")


class End(NamedTuple):
    """GOOD or BAD: either a command, or a driver version whose $CC and $CXX are the compiler."""

    program: tuple[str, ...] = ()  # the compiler, after any launcher such as ccache
    flags: tuple[str, ...] = ()
    driver: str | None = None

    @staticmethod
    def of_command(command: str) -> "End":
        """Splits a command such as "ccache clang-16 -O2" at its first flag."""
        words = shlex.split(command)
        program = tuple(takewhile(lambda word: not word.startswith("-"), words))
        return End(program, tuple(words[len(program) :]))

    def for_language(self, *, is_cxx: bool) -> list[str]:
        """Returns the program for C or for C++: clang-16 goes with clang++-16, and vice versa."""
        *launcher, compiler = self.program
        folder, name = os.path.split(compiler)
        for c_name, cxx_name in _C_AND_CXX_NAMES:
            either = f"{re.escape(cxx_name)}|{re.escape(c_name)}"
            # The name may have a prefix or a suffix, as in x86_64-conda-gcc, amdclang or gcc-12.
            if found := re.search(rf"(?:^|(?<=-|d))(?:{either})(?=$|-)", name):
                wanted = cxx_name if is_cxx else c_name
                name = name[: found.start()] + wanted + name[found.end() :]
                break
        return [*launcher, os.path.join(folder, name)]


class FlagChanges:
    """The changes that lead from GOOD's flags to BAD's, each under the name of its flag.

    -O0 and -O2 share the name -O, so replacing one with the other is a single change.
    """

    def __init__(self, good: End, bad: End) -> None:
        self._good = _flags_by_name(good)
        self._bad = _flags_by_name(bad)
        both = {**self._good, **self._bad}
        self.names = [name for name in both if self._good.get(name) != self._bad.get(name)]

    def describe(self, name: str) -> str:
        """Returns a change as a report shows it, such as "-O2" or "without -g"."""
        return self._bad.get(name) or f"without {self._good[name]}"

    def applied(self, names: Collection[str]) -> tuple[str, ...]:
        """Returns GOOD's flags with these changes made."""
        only_in_good = [name for name in self._good if name not in self._bad]
        chosen = []
        for name in [*only_in_good, *self._bad]:
            side = self._bad if name in names else self._good
            chosen.append(side.get(name, ""))
        return tuple(shlex.split(" ".join(chosen)))


def _flags_by_name(end: End) -> dict[str, str]:
    return {line.name: line.text for line in flags.split(shlex.join(end.flags), " ")}
