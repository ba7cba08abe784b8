"""What every kind of list is read into."""

import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Literal, NamedTuple

from packaging.markers import Marker
from packaging.utils import canonicalize_name

LineKind = Literal[
    "package",  # for pip or uv
    "constraint",  # holds only if something needs that package
    "local",  # a package that no index has
    "option",  # one of pip's, in a file that is handed over
    "conda",
    "setting",  # of a conda environment, such as its channels
    "variable",
    "fact",  # about the machine that the list was made on
    "table",  # of a lock file that is handed over
    "other",
]


class Line(NamedTuple):
    kind: LineKind
    name: str
    text: str
    value: str = ""  # a package's version, or a variable's value
    extras: str = ""  # with their brackets
    options: tuple[str, ...] = ()  # for the installer: where the package comes from, and how

    @property
    def key(self) -> str:
        marks = {"variable": "$", "conda": "conda:", "setting": "conda's "}
        return marks.get(self.kind, "") + self.name

    @property
    def stored(self) -> tuple[object, ...]:
        """As it goes into the key of a search, where what a line lacks takes no part."""
        return tuple(self) if self.extras or self.options else self[:4]

    @property
    def spelled(self) -> str:
        return self.text.replace(self.name, self.name + self.extras, 1)


class Listing(NamedTuple):
    lines: Sequence[Line]
    notes: tuple[str, ...] = ()  # what was left out
    form: Literal["lines", "lock", "conda"] = "lines"  # in which it is handed over
    is_partial: bool = False  # a package that it lacks may still have been installed
    absent: Sequence[Line] = ()  # what a saved mix goes without


@dataclass(frozen=True)
class Reading:
    """All that the meaning of a list depends on, besides its text."""

    folder: Path  # relative paths start here
    markers: Callable[[], Mapping[str, str]]  # of the Python that it is installed for
    handed_over: bool = False  # the recipe's own steps install it
    project: str = ""  # the name of the checkout's own package

    def applies(self, marker: Marker | None) -> bool:
        return marker is None or marker.evaluate({**self.markers(), "extra": ""})

    def unless_own(self, line: Line) -> Line:
        """For lists that show an editable install like any other."""
        is_own = line.kind == "package" and line.name == self.project
        return line._replace(kind="local") if is_own else line


def package(name: str, version: str, *, options: tuple[str, ...] = ()) -> Line:
    name = canonicalize_name(name)
    return Line("package", name, f"{name}=={version}", version, options=options)


def checked(name: str, version: str) -> tuple[str, str]:
    """JSON may hold anything in their place."""
    if not (re.fullmatch(r"\w[\w.+-]*", name.strip(), re.ASCII) and len(version.split()) == 1):
        raise ValueError(f"{name[:100]!r} and {version[:100]!r} are not a package and its version")
    return name.strip(), version.strip()


def from_url(name: str, url: str) -> Line:
    name = canonicalize_name(name)
    is_local = url.startswith("file:") or "://" not in url
    return Line("local" if is_local else "package", name, f"{name} @ {url}")


def variable(name: str, value: str) -> Line:
    return Line("variable", name, f"{name}={value}", value)
