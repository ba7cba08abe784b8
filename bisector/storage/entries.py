"""What a journal can hold, and how each entry is stored."""

import json
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Any, NamedTuple

from pydantic import TypeAdapter

from bisector.errors import UsageError
from bisector.model import AxisKind, Conclusion, MarkKind, Point, Probe, Reference
from bisector.storage import older_formats

VERSION = 3


class Damaged(UsageError):
    """A journal that no version can read."""


@dataclass(frozen=True)
class Header:
    version: int
    id: str
    key: str  # a digest of all that must stay the same for the search to resume
    command: str  # as it is typed
    title: str
    started: str


@dataclass(frozen=True)
class SavedInvocation:
    """How the search was asked for, so that other commands can take it up. It stays at home."""

    folder: str  # the current one
    options: dict[str, Any]
    project: str
    parts: dict[str, str]  # of its key, each by the name that a user knows it by
    git_dir: str | None = None
    span: tuple[str | None, str | None] = (None, None)  # the older commit and the newer one
    versions: tuple[str, ...] = ()  # those that it searches
    scripts: tuple[str, ...] = ()  # the paths of untracked ones
    redacted: tuple[str, ...] = ()  # the options that held a secret
    numbers: tuple[int, int] | None = None  # the first and last, in place of `versions`
    arguments: tuple[str, ...] = ()  # the command's own, where only it can set up its points


class Suspect(NamedTuple):
    name: str
    chance: float
    subject: str = ""


@dataclass(frozen=True)
class RangeLeft:
    tests: tuple[str, ...]
    axis: AxisKind
    before: str
    after: str
    size: int
    candidates: tuple[str, ...]  # empty if they are many
    likeliest: tuple[Suspect, ...]
    alike: str = ""  # what the two ends do, while nothing tells them apart


@dataclass(frozen=True)
class SearchStatus:
    """How far the search has come."""

    ranges: tuple[RangeLeft, ...]
    seconds_left: float | None
    time: float  # since the epoch


@dataclass(frozen=True)
class Mark:
    """A person's word on a point. It takes the place of any earlier one."""

    name: str  # a commit or version, or else the label of `point`
    say: MarkKind
    point: Point | None = None
    voids: tuple[int, ...] = ()  # probes, by their place among all in the journal

    def replaces(self, earlier: "Mark") -> bool:
        point = earlier.point
        if point and not (self.point or point.holds or point.source):
            return self.name in (point.commit, point.driver)
        return self.name == earlier.name


@dataclass(frozen=True)
class Interference:
    """Builds have been seen to affect other points, so only straight probes count from here on."""

    voids: tuple[int, ...]  # as in Mark


@dataclass(frozen=True)
class Outage:
    """Points that had worked stopped doing so, and these probes were made meanwhile."""

    voids: tuple[int, ...]  # as in Mark


@dataclass(frozen=True)
class NewReference:
    """From here on, outputs are compared with this reference."""

    reference: Reference
    voids: tuple[int, ...] = ()  # as in Mark: they differed from an earlier form of it


@dataclass(frozen=True)
class Stop:
    """The end of one invocation."""

    conclusion: Conclusion
    seconds: float
    heeded: int = 0  # of the judgements so far


@dataclass(frozen=True)
class Delivery:
    """The user has had the report and the exit status of the `Stop` before it."""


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
    kind = _KIND_NAMES[type(entry)]
    fields = _adapter(kind).dump_python(entry, mode="json", exclude_defaults=True)
    return json.dumps({"kind": kind, **fields}).encode() + b"\n"


def decode(data: bytes, path: Path) -> list[JournalEntry]:
    entries: list[JournalEntry] = []
    version = VERSION
    # What follows the last newline was cut off by a kill, and is no entry.
    for number, line in enumerate(data.split(b"\n")[:-1], 1):
        try:
            fields = json.loads(line)
            if (version := fields.get("version", version)) > VERSION:
                raise UsageError(f"{path} was written by a newer bisector; upgrade to read it")
            if version == VERSION:
                stored = [fields]
            else:
                stored = older_formats.journal_entries(line, version, VERSION)
            entries += (_adapter(each.pop("kind")).validate_python(each) for each in stored)
        except (ValueError, KeyError, TypeError, AttributeError) as error:
            raise Damaged(f"{path}:{number} is damaged. Start again with --fresh.") from error
    return entries
