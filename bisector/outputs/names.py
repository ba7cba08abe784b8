"""Masks a point's own name: a program may print its commit, or the version of its driver."""

import re
from collections.abc import Mapping

_HASH = re.compile(r"[0-9a-f]{40,64}")
_SHORTEST_HASH = 7
_COULD_BE_A_RESULT = re.compile(r"\d{1,4}|\d{1,2}\.\d")


class Names:
    """Those of the reference's point and of another, each by what it names, such as "driver".

    A version is masked only where the reference has its own in the same word. If each side were
    masked by itself, driver 7 would differ from the reference wherever a 7 is printed.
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
        signs = [starts] if hashes else []
        signs += (_spellings(version) for version, _ in self._versions)
        self._sign = re.compile("|".join(signs).encode()) if signs else None

    def taken_back(self, old_line: bytes, new_line: bytes) -> tuple[bytes, bool]:
        """The new line with the reference's names, and whether one of them could be a result."""
        if not (self._sign and (self._sign.search(old_line) or self._sign.search(new_line))):
            return new_line, False
        old_words, words = re.split(rb"([\s,;]+)", old_line), re.split(rb"([\s,;]+)", new_line)
        is_doubtful = False
        for at, old_word in enumerate(old_words if len(old_words) == len(words) else ()):
            # All of the word, since `git describe` puts a count before the hash.
            if self._hash and self._hash.search(old_word + b" " + words[at]):
                words[at] = old_word
            for old, new in self._versions if words[at] != old_word else ():
                if (spelled := _whole(old).search(old_word)) and _whole(new).search(words[at]):
                    words[at] = spelled[0].join(_whole(new).split(words[at]))
                    is_doubtful |= all(map(_COULD_BE_A_RESULT.fullmatch, (old, new)))
        return b"".join(words), is_doubtful


def _whole(version: str) -> re.Pattern[bytes]:
    return re.compile(rf"(?<![\d.]){_spellings(version)}(?!\.?\d)".encode())


def _spellings(version: str) -> str:
    """The release 2023.7.22 calls itself 2023.07.22, and 2.1.0 may be 2.1 or 2.1.0+cu121."""
    if not re.fullmatch(r"\d+(\.\d+)+", version):
        return re.escape(version)
    first, second, *rest = (f"0*{int(part)}" for part in version.split("."))
    while rest[-1:] == ["0*0"]:
        rest.pop()
    return r"\.".join([first, second, *rest]) + r"(?:\.0)*(?:\+\w+(?:\.\w+)*)?"
