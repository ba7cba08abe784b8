"""The only state of a search: an append-only file of JSON lines, beside its logs."""

import json
import os
import secrets
from dataclasses import dataclass, field
from datetime import UTC, datetime
from functools import cache
from pathlib import Path
from typing import Any, Self

from pydantic import TypeAdapter

from bisector import home, locks
from bisector.errors import UsageError
from bisector.model import Conclusion, Probe

VERSION = 1
_FILE = "journal.jsonl"


class Damaged(UsageError):
    """A journal that no version can read."""


@dataclass(frozen=True)
class Header:
    version: int
    id: str
    key: str  # a digest of all that must stay the same for the search to resume
    command: str  # commits, drivers, triage, watch or run
    title: str
    started: str


@dataclass(frozen=True)
class Stop:
    """The end of one invocation."""

    conclusion: Conclusion
    seconds: float


Entry = Header | Probe | Stop
_KINDS: dict[str, type[Entry]] = {"header": Header, "probe": Probe, "stop": Stop}


@dataclass
class Record:
    """All that a journal holds."""

    folder: Path
    header: Header
    probes: list[Probe] = field(default_factory=list)
    conclusion: Conclusion | None = None  # None: killed, or still running
    seconds: float = 0.0

    @property
    def finished(self) -> bool:
        return self.conclusion is not None and self.conclusion.finished

    def add(self, entry: Entry) -> None:
        if isinstance(entry, Probe):
            self.probes.append(entry)
            self.conclusion = None
        elif isinstance(entry, Stop):
            self.conclusion = entry.conclusion
            self.seconds += entry.seconds


class Journal:
    """A journal that is open for writing, and locked against other writers."""

    def __init__(self, record: Record, lock: locks.Lock) -> None:
        self.record = record
        self._lock = lock
        self._paths = [record.folder / _FILE]

    @classmethod
    def open(cls, key: str, command: str, title: str, *, fresh: bool) -> Self:
        """Resume the latest search with this key if it is unfinished and idle, or start one."""
        for folder in [] if fresh else _folders(f"*-{key[:8]}")[:1]:
            if lock := locks.try_lock(folder / "lock"):
                record = read(folder / _FILE)
                if record.header.key == key and not record.finished:
                    _drop_torn_line(folder / _FILE)
                    return cls(record, lock)
                lock.close()
        now = datetime.now(UTC)
        name = f"{now:%Y%m%d-%H%M%S}-{secrets.token_hex(2)}-{key[:8]}"
        folder = home.searches_dir() / name
        lock = locks.lock(folder / "lock")
        header = Header(VERSION, name, key, command, title, now.isoformat(timespec="seconds"))
        home.write_atomically(folder / _FILE, _encode(header))
        return cls(Record(folder, header), lock)

    def carry(self, copy: Path) -> None:
        """Take over the probes in a copy that travels between machines, and keep it current."""
        if copy.exists() and (earlier := read(copy)).header.key == self.record.header.key:
            for probe in earlier.probes:
                self.append(probe)
        home.write_atomically(copy, self._paths[0].read_bytes())
        self._paths.append(copy)

    def append(self, entry: Probe | Stop) -> None:
        line = _encode(entry)
        for path in self._paths:
            with path.open("ab") as file:
                file.write(line)
                file.flush()
                os.fsync(file.fileno())  # a driver switch may reboot the machine next
        self.record.add(entry)

    def get_ready(self) -> None:
        """Takes a moment the first time, which is best spent while a build runs."""
        for kind in _KINDS:
            _adapter(kind)

    def close(self) -> None:
        self._lock.close()


def find(search_id: str | None) -> Record:
    """The search with this ID, or with an ID that starts so; the latest by default."""
    folders = [folder for folder in _folders("*") if folder.name.startswith(search_id or "")]
    if not folders:
        known = ", ".join(folder.name for folder in _folders("*")[:5])
        which = f"search {search_id!r}" if search_id else "search"
        raise UsageError(f"no {which} in {home.searches_dir()}" + (known and f"; latest: {known}"))
    if search_id and len(folders) > 1:
        raise UsageError(f"{search_id!r} is ambiguous: {', '.join(f.name for f in folders[:5])}")
    return read(folders[0] / _FILE)


def read(path: Path) -> Record:
    # What follows the last newline was cut off by a kill, and is no entry.
    lines = path.read_bytes().split(b"\n")[:-1]
    entries = [_decode(line, path, number) for number, line in enumerate(lines, 1)]
    if not entries or not isinstance(entries[0], Header):
        raise Damaged(f"{path} is damaged: it has no header. Start again with --fresh.")
    record = Record(path.parent, entries[0])
    for entry in entries:
        record.add(entry)
    return record


def _folders(pattern: str) -> list[Path]:
    """Most recently written first."""
    files = home.searches_dir().glob(f"{pattern}/{_FILE}")
    return [f.parent for f in sorted(files, key=lambda f: f.stat().st_mtime_ns, reverse=True)]


def _drop_torn_line(path: Path) -> None:
    os.truncate(path, path.read_bytes().rfind(b"\n") + 1)


@cache
def _adapter(kind: str) -> TypeAdapter[Any]:
    return TypeAdapter(_KINDS[kind])


def _encode(entry: Entry) -> bytes:
    kind = type(entry).__name__.lower()
    fields = _adapter(kind).dump_python(entry, mode="json", exclude_defaults=True)
    return json.dumps({"kind": kind, **fields}).encode() + b"\n"


def _decode(line: bytes, path: Path, number: int) -> Entry:
    try:
        fields = json.loads(line)
        if fields["kind"] == "header" and fields["version"] > VERSION:
            raise UsageError(f"{path} was written by a newer bisector; upgrade to read it")
        entry: Entry = _adapter(fields.pop("kind")).validate_python(fields)
    except (ValueError, KeyError, TypeError) as error:
        raise Damaged(f"{path}:{number} is damaged. Start again with --fresh.") from error
    return entry
