"""The kinds of entry in a journal, and their encoding as lines of JSON.

The names of the fields are part of the stored format. Several entries have a field `voids`, which
lists the probes to discard by their positions among all probes in the journal.
"""

import json
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Any, NamedTuple

from pydantic import TypeAdapter

from bisector.conclusions import Conclusion
from bisector.errors import UsageError
from bisector.model import AxisKind, MarkKind, Point, Probe, Reference
from bisector.storage import older_formats

VERSION = 3


class Damaged(UsageError):
    """The journal is corrupt, so that no version of bisector can read it."""


@dataclass(frozen=True)
class Header:
    """The first entry of every journal, which identifies the search."""

    version: int  # of the journal's format
    id: str  # also the name of the search's folder
    key: str  # a digest of all that must stay the same for the search to resume
    command: str  # the subcommand as the user types it, such as "commits"
    title: str
    started: str  # in ISO 8601


@dataclass(frozen=True)
class SavedInvocation:
    """How the user started the search, so that commands such as `verify` can set it up again.

    It describes this machine, so it is left out of a journal's copy for other machines.
    """

    folder: str  # the working directory
    options: dict[str, Any]  # those that differ from their defaults
    project: str  # a digest of the repository's URL, or of the plain folder's path
    parts: dict[str, str]  # the parts of the search's key, by the names that a user knows them by
    git_dir: str | None = None
    span: tuple[str | None, str | None] = (None, None)  # the older commit and the newer one
    versions: tuple[str, ...] = ()  # the driver versions that are searched
    scripts: tuple[str, ...] = ()  # the paths of the untracked scripts that the search needs
    redacted: tuple[str, ...] = ()  # the options that held a secret, which was not stored
    numbers: tuple[int, int] | None = None  # the first and last of a range, instead of `versions`
    arguments: tuple[str, ...] = ()  # the subcommand's arguments, if its points depend on them

    @property
    def checkout(self) -> str | None:
        """The root of the user's checkout, if the search was of a repository."""
        return self.git_dir and self.git_dir.removesuffix("/.git")


class Suspect(NamedTuple):
    """A point that may be the culprit, and the chance that it is."""

    name: str
    chance: float
    subject: str = ""  # of its commit


@dataclass(frozen=True)
class RangeLeft:
    """The part of an axis in which the culprit of some tests may still lie."""

    tests: tuple[str, ...]
    axis: AxisKind
    before: str  # the label of the range's older end
    after: str  # the label of its newer end
    size: int  # the number of candidates
    candidates: tuple[str, ...]  # their names, or empty if there are too many to list
    likeliest: tuple[Suspect, ...]
    alike: str = ""  # what both ends do, in words, as long as they behave the same


@dataclass(frozen=True)
class SearchStatus:
    """How far the search has come, for `bisector status` and for reports of unfinished searches."""

    ranges: tuple[RangeLeft, ...]
    seconds_left: float | None  # an estimate, if there is one
    time: float  # when this was recorded, in seconds since the epoch


@dataclass(frozen=True)
class Mark:
    """A person's verdict on a point, as `bisector mark` gives it. It replaces any earlier one."""

    name: str  # a commit or version, or else the label of `point`
    say: MarkKind
    point: Point | None = None
    voids: tuple[int, ...] = ()  # for "forget", the probes at the point

    def replaces(self, earlier: "Mark") -> bool:
        """Returns whether this mark is about the same point as an earlier one.

        A mark that gives only a name covers any point with that commit or driver version, unless
        the point holds a dependency or builds the driver from source.
        """
        point = earlier.point
        if point and not self.point and not (point.holds or point.source):
            return self.name in (point.commit, point.driver)
        return self.name == earlier.name


@dataclass(frozen=True)
class Interference:
    """Records that the build of one point was seen to affect other points.

    From here on, a probe counts only if it is `straight`: no other point's steps can have touched
    what it installed.
    """

    voids: tuple[int, ...]  # the earlier probes that were not straight


@dataclass(frozen=True)
class Outage:
    """Records that points which had worked stopped working, so the machine was at fault."""

    voids: tuple[int, ...]  # the probes that were made during the outage


@dataclass(frozen=True)
class NewReference:
    """From here on, outputs are compared with this reference."""

    reference: Reference
    voids: tuple[int, ...] = ()  # the probes whose outputs differed from the previous reference


@dataclass(frozen=True)
class Stop:
    """Records the end of one invocation, whether or not the search is finished."""

    conclusion: Conclusion
    seconds: float  # how long the invocation ran
    heeded: int = 0  # how many of the journal's marks the conclusion takes into account


@dataclass(frozen=True)
class Delivery:
    """Records that the user has received the report and exit status of the preceding `Stop`."""


JournalEntry = (
    Header
    | SavedInvocation
    | Probe
    | SearchStatus
    | Mark
    | Interference
    | Outage
    | NewReference
    | Stop
    | Delivery
)
# The name of each kind of entry in the file. These are part of the format, so they never change.
_KINDS: dict[str, type[JournalEntry]] = {
    "header": Header,
    "call": SavedInvocation,
    "probe": Probe,
    "standing": SearchStatus,
    "judgement": Mark,
    "interference": Interference,
    "outage": Outage,
    "referenced": NewReference,
    "stop": Stop,
    "delivery": Delivery,
}
_KIND_NAMES = {entry_type: name for name, entry_type in _KINDS.items()}


@cache
def _adapter(kind: str) -> TypeAdapter[Any]:
    return TypeAdapter(_KINDS[kind])


def encode(entry: JournalEntry) -> bytes:
    """Returns the entry as one line of JSON."""
    kind = _KIND_NAMES[type(entry)]
    fields = _adapter(kind).dump_python(entry, mode="json", exclude_defaults=True)
    return json.dumps({"kind": kind, **fields}).encode() + b"\n"


def decode(data: bytes, path: Path) -> list[JournalEntry]:
    """Returns the entries in `data`, converting those of older formats.

    `path` is used only in error messages.
    """
    entries: list[JournalEntry] = []
    version = VERSION
    # What follows the last newline was cut off by a kill, and is ignored.
    for number, line in enumerate(data.split(b"\n")[:-1], 1):
        try:
            fields = json.loads(line)
            version = fields.get("version", version)  # only the header has one
            if version > VERSION:
                raise UsageError(f"{path} was written by a newer bisector; upgrade to read it")
            if version == VERSION:
                stored = [fields]
            else:
                stored = older_formats.journal_entries(line, version, VERSION)
            entries += (_adapter(each.pop("kind")).validate_python(each) for each in stored)
        except (ValueError, KeyError, TypeError, AttributeError) as error:
            raise Damaged(f"{path}:{number} is damaged. Start again with --fresh.") from error
    return entries
