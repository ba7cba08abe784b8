"""Masks a point's own name, since a program may print its commit or its driver's version.

Suppose that the reference was made with driver 12.4 and prints "CUDA 12.4 ready". With driver 12.6,
the line "CUDA 12.6 ready" is turned back into the reference's line, and so does not differ.

A version is replaced only where the reference has its own version in the same word. If each side
were masked separately, driver 7 would differ from the reference wherever a 7 is printed.
"""

import re
from collections.abc import Mapping

_HASH = re.compile(r"[0-9a-f]{40,64}")
_SHORTEST_HASH = 7  # git abbreviates a hash to at least this many digits by default
_SEPARATOR = re.compile(rb"([\s,;]+)")  # the group keeps the separators when a line is split
# A version so short that it could also be a number that the test computed, such as 7 or 1.5.
_COULD_BE_A_RESULT = re.compile(r"\d{1,4}|\d{1,2}\.\d")


class PointNames:
    """The names of the reference's point and of the point that is compared with it.

    `old` and `new` each map what is named, such as "driver", to its version or hash.
    """

    def __init__(self, old: Mapping[str, str], new: Mapping[str, str]) -> None:
        hashes = {name for name in (*old.values(), *new.values()) if _HASH.fullmatch(name)}
        starts = "|".join(name[:_SHORTEST_HASH] for name in sorted(hashes))
        self._hash = re.compile(rf"(?<![0-9a-f.])(?:{starts})".encode()) if hashes else None
        self._versions = [
            (old[key], new[key])
            for key in old
            if key in new and old[key] != new[key] and old[key] not in hashes
        ]
        patterns = [starts] if hashes else []
        patterns += (_spellings(version) for version, _ in self._versions)
        self._any_name = re.compile("|".join(patterns).encode()) if patterns else None

    def with_reference_names(self, old_line: bytes, new_line: bytes) -> tuple[bytes, bool]:
        """Returns the new line with the reference's names in place of its own.

        Also return whether that is in doubt, because a replaced version could be a result.
        """
        if not self._any_name:
            return new_line, False
        if not (self._any_name.search(old_line) or self._any_name.search(new_line)):
            return new_line, False
        old_words, words = _SEPARATOR.split(old_line), _SEPARATOR.split(new_line)
        if len(old_words) != len(words):
            return new_line, False
        is_doubtful = False
        for at, old_word in enumerate(old_words):
            # The whole word is replaced, since `git describe` puts a count before the hash.
            if self._hash and self._hash.search(old_word + b" " + words[at]):
                words[at] = old_word
            if words[at] == old_word:
                continue
            for old, new in self._versions:
                old_spelling = _version_pattern(old).search(old_word)
                if old_spelling and _version_pattern(new).search(words[at]):
                    words[at] = old_spelling[0].join(_version_pattern(new).split(words[at]))
                    if _COULD_BE_A_RESULT.fullmatch(old) and _COULD_BE_A_RESULT.fullmatch(new):
                        is_doubtful = True
        return b"".join(words), is_doubtful


def _version_pattern(version: str) -> re.Pattern[bytes]:
    """Returns a pattern that finds the version, except as part of a longer number."""
    return re.compile(rf"(?<![\d.]){_spellings(version)}(?!\.?\d)".encode())


def _spellings(version: str) -> str:
    """Returns a regular expression for the ways in which a program may print a version.

    The release 2023.7.22 calls itself 2023.07.22, and 2.1.0 may appear as 2.1 or 2.1.0+cu121.
    """
    if not re.fullmatch(r"\d+(\.\d+)+", version):
        return re.escape(version)
    first, second, *rest = (f"0*{int(part)}" for part in version.split("."))
    while rest[-1:] == ["0*0"]:
        rest.pop()
    return r"\.".join([first, second, *rest]) + r"(?:\.0)*(?:\+\w+(?:\.\w+)*)?"
