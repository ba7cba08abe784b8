"""The values that every kind of list is read into: a `Listing` of `Line`s."""

import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Literal, NamedTuple

from packaging.markers import Marker
from packaging.utils import canonicalize_name

LineKind = Literal[
    "package",  # a Python package that pip or uv installs
    "constraint",  # a limit on a package's version, which applies only if something needs it
    "local",  # a package that no index has, such as an editable install
    "option",  # an option of pip's, in a file that the recipe's own steps install
    "conda",  # a conda package
    "setting",  # a setting of a conda environment, such as its channels
    "variable",  # an environment variable
    "fact",  # a fact about the machine that the list was made on, such as its GPU driver
    "table",  # a piece of TOML from a lock file that the recipe's own steps install
    "other",  # a line whose meaning bisector does not know, or one flag of a variable
]


class Line(NamedTuple):
    """One entry of a list, such as a package or a variable."""

    kind: LineKind
    name: str
    text: str  # the entry as a list would have it, but without a package's extras
    value: str = ""  # a package's version, or a variable's value
    extras: str = ""  # a package's extras, with their brackets: "[async,dotenv]"
    options: tuple[str, ...] = ()  # for the installer: where the package comes from, and how

    @property
    def key(self) -> str:
        """What pairs this line with its counterpart in the other list.

        A prefix tells apart a variable, a conda package and a Python package of the same name.
        """
        prefixes = {"variable": "$", "conda": "conda:", "setting": "conda's "}
        return prefixes.get(self.kind, "") + self.name

    @property
    def key_fields(self) -> tuple[object, ...]:
        """The fields that go into the key of a search. Extras and options do so only if set."""
        if self.extras or self.options:
            return tuple(self)
        return self.kind, self.name, self.text, self.value

    @property
    def text_with_extras(self) -> str:
        """The text with the extras put back in, such as `flask[async]==3.0.0`."""
        return self.text.replace(self.name, self.name + self.extras, 1)


class Listing(NamedTuple):
    """All that was read from one list."""

    lines: Sequence[Line]
    notes: tuple[str, ...] = ()  # these tell the user what was left out
    form: Literal["lines", "lock", "conda"] = "lines"  # the format for $BISECTOR_ENV_FILE
    is_partial: bool = False  # a package that the list lacks may still have been installed
    absent: Sequence[Line] = ()  # in a saved mix: the lines that must not be in effect


@dataclass(frozen=True)
class ListContext:
    """The context in which a list is read: all that its meaning depends on, besides its text."""

    folder: Path  # relative paths start here
    # Returns the PEP 508 markers of the Python that the list is for. It is called only on demand,
    # because it may have to start a container.
    markers: Callable[[], Mapping[str, str]]
    handed_over: bool = False  # the recipe's own steps install the list, from $BISECTOR_ENV_FILE
    project: str = ""  # the name of the checkout's own package

    def applies(self, marker: Marker | None) -> bool:
        """Returns whether a requirement with this marker is meant for the target Python."""
        return marker is None or marker.evaluate({**self.markers(), "extra": ""})

    def mark_own_project(self, line: Line) -> Line:
        """Returns the line, marked as local if it is the checkout's own package.

        This is for lists that show an editable install like any other package.
        """
        is_own = line.kind == "package" and line.name == self.project
        return line._replace(kind="local") if is_own else line


def package(name: str, version: str, *, options: tuple[str, ...] = ()) -> Line:
    """Returns the line that pins a Python package to one version."""
    name = canonicalize_name(name)
    return Line("package", name, f"{name}=={version}", version, options=options)


def validated_pin(name: str, version: str) -> tuple[str, str]:
    """Returns a name and a version, stripped. Refuses other text, which JSON can hold there."""
    if not (re.fullmatch(r"\w[\w.+-]*", name.strip(), re.ASCII) and len(version.split()) == 1):
        raise ValueError(f"{name[:100]!r} and {version[:100]!r} are not a package and its version")
    return name.strip(), version.strip()


def from_url(name: str, url: str) -> Line:
    """Returns the line for a package that comes from a URL, or from a local path."""
    name = canonicalize_name(name)
    is_local = url.startswith("file:") or "://" not in url
    return Line("local" if is_local else "package", name, f"{name} @ {url}")


def variable(name: str, value: str) -> Line:
    return Line("variable", name, f"{name}={value}", value)
