"""Two environments, and the mixes of them that the points of `env` stand for."""

import re
from dataclasses import dataclass
from functools import cached_property

from bisector import redaction
from bisector.catalogues.lists import Line, package
from bisector.model import Point

MIX_FAILS = "this mix does not install"
REST_OF_IMAGE = "the rest of the image"  # the last change between two images: take BAD itself
ORDER = "the order of the lines"
# A dump of `env` has these, and they would be wrong in any other shell.
_OF_THE_SHELL = re.compile(r"\$(_|(OLD)?PWD|SHLVL|HOME|USER|HOSTNAME|TMPDIR|BISECTOR_\w+)")


@dataclass(frozen=True)
class Mix:
    """A point's `changes` are the keys of the lines that it takes from `bad`."""

    good: dict[str, Line]
    bad: dict[str, Line]
    layered: bool = False  # what is not changed is there already, as in an image
    handed_over: bool = False  # the recipe's own steps install it
    bad_image: str | None = None

    @staticmethod
    def table(lines: list[Line]) -> dict[str, Line]:
        return {line.key: line for line in lines if not _OF_THE_SHELL.fullmatch(line.key)}

    @cached_property
    def differences(self) -> list[str]:
        """Those that can be swapped."""
        lines = [key for key in self._differing if key not in self.unswappable]
        return [*lines, ORDER] if self._is_reordered else lines

    @cached_property
    def differing_packages(self) -> list[str]:
        return [
            key for key in self.differences if any(e.kind == "package" for e in self._both(key))
        ]

    @cached_property
    def unswappable(self) -> list[str]:
        kinds = () if self.handed_over else ("local", "option")
        return [key for key in self._differing if any(e.kind in kinds for e in self._both(key))]

    @cached_property
    def has_packages(self) -> bool:
        """That we install ourselves."""
        lines = [*self.good.values(), *self.bad.values()]
        return not self.handed_over and any(line.kind == "package" for line in lines)

    def describe(self, key: str) -> str:
        """The line with the new behaviour."""
        if key in (REST_OF_IMAGE, ORDER):
            return key
        line = self.bad.get(key) or self.good[key]
        secret = line.kind == "variable" and redaction.is_secret(line.name, line.value)
        shown = f"{line.name}=***" if secret else " ".join(line.text.split())
        return redaction.redact(shown if key in self.bad else f"without {shown}")

    def lines(self, point: Point) -> dict[str, Line]:
        if REST_OF_IMAGE in point.changes:
            return {}
        changed = set(point.changes)
        keys = _merged(self.bad, self.good) if ORDER in changed else self._keys
        if point.without == "packages":
            keys = [key for key in keys if key not in self.differing_packages]
        sides = ((key, self.bad if key in changed else self.good) for key in keys)
        lines = {key: side[key] for key, side in sides if key in side}
        if point.release:
            release = package(*point.release.split("=="))
            lines[release.key] = release
        return {key: each for key, each in lines.items() if key in changed or not self.layered}

    def text(self, point: Point) -> str:
        return "".join(f"{line.text}\n" for line in self.lines(point).values())

    def removed(self, point: Point, kind: str) -> list[str]:
        """The names that only the other side has."""
        changed = set(point.changes)
        lines = (key for key in self.differences if key != ORDER)
        absent = (key for key in lines if key not in (self.bad if key in changed else self.good))
        names = [self._both(key)[0].name for key in absent if self._both(key)[0].kind == kind]
        return [] if REST_OF_IMAGE in changed else names

    def _both(self, key: str) -> list[Line]:
        return [side[key] for side in (self.good, self.bad) if key in side]

    @cached_property
    def _differing(self) -> list[str]:
        def meaning(side: dict[str, Line], key: str) -> str | None:
            line = side.get(key)
            return line and (" ".join(line.text.split()) if line.kind == "other" else line.text)

        return [key for key in self._keys if meaning(self.good, key) != meaning(self.bad, key)]

    @cached_property
    def _keys(self) -> list[str]:
        return _merged(self.good, self.bad)

    @property
    def _is_reordered(self) -> bool:
        """The order matters for flags and passes, but not for packages and variables."""
        common = {
            key for key, line in self.good.items() if key in self.bad and line.kind == "other"
        }
        old, new = ([key for key in side if key in common] for side in (self.good, self.bad))
        return old != new


def _merged(leading: dict[str, Line], other: dict[str, Line]) -> list[str]:
    """In the order of one list. A line that only the other has follows the one before it."""
    following: dict[str | None, list[str]] = {}
    anchor = None
    for key in other:
        if key in leading:
            anchor = key
        else:
            following.setdefault(anchor, []).append(key)
    ordered = ([key, *following.get(key, [])] for key in leading)
    return [*following.get(None, []), *(key for each in ordered for key in each)]
