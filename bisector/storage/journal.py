"""The only state of a search: an append-only file of JSON lines, beside its logs."""

import json
import os
import secrets
from collections.abc import Sequence
from dataclasses import dataclass, replace
from datetime import UTC, datetime
from functools import cache
from pathlib import Path
from typing import Any, NamedTuple, Self, get_args

from pydantic import TypeAdapter

from bisector import text
from bisector.errors import UsageError
from bisector.model import Conclusion, NoteKind, Observation, Outcome, Point, Probe
from bisector.storage import home, locks

VERSION = 2
_FILE = "journal.jsonl"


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
class Stop:
    """The end of one invocation."""

    conclusion: Conclusion
    seconds: float


@dataclass(frozen=True)
class Delivery:
    """The user has had the report and the exit status of the `Stop` before it."""


Entry = Header | Probe | Stop | Delivery
_KINDS: dict[str, type[Entry]] = {kind.__name__.lower(): kind for kind in get_args(Entry)}


class Obstacle(NamedTuple):
    """What kept a test from giving a result at a point."""

    brief: str
    detail: str
    probe: Probe


class JournalView:
    """A journal's contents, for reading. It grows as the `Journal` that owns it is written."""

    def __init__(self, folder: Path, header: Header) -> None:
        self.logs = folder / "logs"
        self.header = header
        self.conclusion: Conclusion | None = None  # None: killed, or still running
        self.seconds = 0.0
        self.runs = 0
        self.undelivered = False  # it is finished, but the user may never have heard
        self._probes: list[Probe] = []
        self._by_content: dict[Point, list[Probe]] = {}
        self._by_test: dict[tuple[Point, str], list[tuple[Probe, Observation]]] = {}

    @property
    def probes(self) -> Sequence[Probe]:
        """In the order in which they ended."""
        return self._probes

    def probes_at(self, point: Point) -> Sequence[Probe]:
        return self._by_content.get(point.content, ())

    def runs_at(self, point: Point, test: str) -> Sequence[tuple[Probe, Observation]]:
        return self._by_test.get((point.content, test), ())

    def obstacle(self, point: Point, test: str) -> Obstacle | None:
        for probe in self.probes_at(point):
            if probe.problem:
                return Obstacle(text.headline(probe.problem), probe.problem, probe)
        for probe, seen in self.runs_at(point, test):
            if seen.outcome is Outcome.FAIL:
                return Obstacle(f"fails another way ({seen.signature})", seen.detail, probe)
            if seen.outcome is not Outcome.PASS:
                return Obstacle(seen.outcome.value, seen.detail, probe)
        return None

    def _add(self, entry: Entry) -> None:
        if isinstance(entry, Stop):
            self.conclusion = entry.conclusion
            self.undelivered = entry.conclusion.finished
            self.seconds += entry.seconds
        elif isinstance(entry, Delivery):
            self.undelivered = False
        elif isinstance(entry, Probe):
            self.conclusion, content = None, entry.point.content
            self.runs += len(entry.observations)
            self._probes.append(entry)
            self._by_content.setdefault(content, []).append(entry)
            for seen in entry.observations:
                self._by_test.setdefault((content, seen.test), []).append((entry, seen))


class Journal:
    """Writes a journal, and holds the lock on it. With no files, it lives in memory only."""

    def __init__(self, view: JournalView, files: Sequence[Path], lock: locks.Lock | None) -> None:
        self.view = view
        self._files = list(files)
        self._lock = lock

    @classmethod
    def open(cls, keys: Sequence[str], command: str, title: str, *, fresh: bool) -> Self:
        """Resume the latest search with one of these keys, if it is idle and still owes an answer.

        Otherwise start one, under the first key.
        """
        folder = None if fresh else _latest(keys)
        if folder and (lock := locks.try_lock(folder / "lock")):
            view = read(file := folder / _FILE)
            if view.undelivered or not (view.conclusion and view.conclusion.finished):
                # In today's format, under today's key, and without a line that a kill has torn.
                view.header = replace(view.header, key=keys[0])
                entries = view.header, *_entries(file)[1:]
                home.write_atomically(file, b"".join(map(_encode, entries)))
                return cls(view, [file], lock)
            lock.close()
        now = datetime.now(UTC)
        name = f"{now:%Y%m%d-%H%M%S}-{secrets.token_hex(2)}-{keys[0][:8]}"
        folder = home.searches_dir() / name
        lock = locks.lock(folder / "lock")
        header = Header(VERSION, name, keys[0], command, title, now.isoformat(timespec="seconds"))
        home.write_atomically(folder / _FILE, _encode(header))
        return cls(JournalView(folder, header), [folder / _FILE], lock)

    def carry(self, copy: Path, keys: Sequence[str]) -> None:
        """Take over the probes in a copy that travels between machines, and keep it current."""
        if copy.exists() and (earlier := read(copy)).header.key in keys:
            for probe in earlier.probes:
                self.append(probe)
        home.write_atomically(copy, self._files[0].read_bytes())
        self._files.append(copy)

    def append(self, entry: Probe | Stop | Delivery) -> None:
        for path in self._files:
            with path.open("ab") as file:
                file.write(_encode(entry))
                file.flush()
                os.fsync(file.fileno())  # a driver switch may reboot the machine next
        self.view._add(entry)

    def mark_delivered(self) -> None:
        if self.view.undelivered:
            self.append(Delivery())

    def close(self) -> None:
        if self._lock:
            self._lock.close()


def find(search_id: str | None) -> JournalView:
    """The search with this ID, or with an ID that starts so; the latest by default."""
    folders = [folder for folder in _folders("*") if folder.name.startswith(search_id or "")]
    if not folders:
        known = ", ".join(folder.name for folder in _folders("*")[:5])
        which = f"search {search_id!r}" if search_id else "search"
        raise UsageError(f"no {which} in {home.searches_dir()}" + (known and f"; latest: {known}"))
    if search_id and len(folders) > 1:
        raise UsageError(f"{search_id!r} is ambiguous: {', '.join(f.name for f in folders[:5])}")
    return read(folders[0] / _FILE)


def read(path: Path) -> JournalView:
    entries = _entries(path)
    if not entries or not isinstance(entries[0], Header):
        raise Damaged(f"{path} is damaged: it has no header. Start again with --fresh.")
    view = JournalView(path.parent, entries[0])
    for entry in entries:
        view._add(entry)
    return view


def _latest(keys: Sequence[str]) -> Path | None:
    """A folder's name ends in the key that it was started under, which may be an older one."""
    folders = _folders(*(f"*-{key[:8]}" for key in keys))
    return next((folder for folder in folders if read(folder / _FILE).header.key in keys), None)


def _folders(*patterns: str) -> list[Path]:
    """Most recently written first."""
    files = (file for each in patterns for file in home.searches_dir().glob(f"{each}/{_FILE}"))
    return [f.parent for f in sorted(files, key=lambda f: f.stat().st_mtime_ns, reverse=True)]


@cache
def _adapter(kind: str) -> TypeAdapter[Any]:
    return TypeAdapter(_KINDS[kind])


def _encode(entry: Entry) -> bytes:
    kind = type(entry).__name__.lower()
    fields = _adapter(kind).dump_python(entry, mode="json", exclude_defaults=True)
    return json.dumps({"kind": kind, **fields}).encode() + b"\n"


def _entries(path: Path) -> list[Entry]:
    entries, version = [], VERSION
    # What follows the last newline was cut off by a kill, and is no entry.
    for number, line in enumerate(path.read_bytes().split(b"\n")[:-1], 1):
        try:
            fields = json.loads(line)
            if (version := fields.get("version", version)) > VERSION:
                raise UsageError(f"{path} was written by a newer bisector; upgrade to read it")
            if version == 1:
                fields = json.loads(line, object_hook=_from_version_1)
            entries.append(_adapter(fields.pop("kind")).validate_python(fields))
            if version == 1 and isinstance(entries[-1], Stop):  # it did not record deliveries
                entries.append(Delivery())
        except (ValueError, KeyError, TypeError, AttributeError) as error:
            raise Damaged(f"{path}:{number} is damaged. Start again with --fresh.") from error
    return entries


def _from_version_1(fields: dict[str, Any]) -> dict[str, Any]:
    """For each object of a line. Version 1 stores a point as a list, and a note as its text."""
    if fields.get("kind") == "header":
        fields["version"] = VERSION
    if {"point", "machine"} <= fields.keys() or {"point", "label"} <= fields.keys():
        names = "commit", "driver", "tree", "patches", "holds"
        fields["point"] = dict(zip(names, fields["point"], strict=True))
    if {"verdict", "notes"} <= fields.keys():
        fields["notes"] = [(NoteKind.OTHER, note) for note in fields["notes"]]
    return fields
