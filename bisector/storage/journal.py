"""The only state of a search: an append-only file of JSON lines, beside its logs."""

import fcntl
import os
import re
import secrets
import shutil
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, suppress
from dataclasses import replace
from datetime import UTC, datetime
from pathlib import Path
from typing import BinaryIO, Self

from bisector.errors import UsageError
from bisector.model import Point
from bisector.storage import home, locks
from bisector.storage.entries import (
    VERSION,
    Damaged,
    Delivery,
    Header,
    JournalEntry,
    Mark,
    SavedInvocation,
    decode,
    encode,
)
from bisector.storage.view import RUNNING, JournalView

_FILE = "journal.jsonl"
_HEADER = re.compile(rb'{"kind": "header", "version": \d+, "id": "\d{8}-\d{6}-')


class Journal:
    """Writes a journal, and holds the lock on it. With no file, it lives in memory only.

    Others may append a `Mark` meanwhile, which `catch_up` and `append` take into the view.
    """

    def __init__(self, view: JournalView, lock: locks.Lock | None = None) -> None:
        self.view = view
        self._file = view.folder / _FILE if lock else None
        self._copy: Path | None = None
        self._size = self._file.stat().st_size if self._file else 0
        self._locks = ExitStack()
        if lock:
            self._locks.enter_context(lock)
            self._locks.enter_context(locks.lock(view.folder / RUNNING))

    @classmethod
    def open(cls, keys: Sequence[str], command: str, title: str, *, fresh: bool) -> Self:
        """Resume the latest search with one of these keys, if it is idle and still owes an answer.

        Otherwise start one, under the first key.
        """
        folder = None if fresh else _latest(keys)
        if folder and (lock := locks.try_lock(folder / "lock")):
            view = read(folder / _FILE)
            if view.undelivered or not view.is_finished:
                view.header = replace(view.header, key=keys[0])
                folder.chmod(0o700)
                _rewrite(view)
                return cls(view, lock)
            lock.close()
        now = datetime.now(UTC)
        name = f"{now:%Y%m%d-%H%M%S}-{secrets.token_hex(2)}-{keys[0][:8]}"
        folder = home.searches_dir() / name
        lock = locks.lock(folder / "lock")
        header = Header(VERSION, name, keys[0], command, title, now.isoformat(timespec="seconds"))
        home.write_atomically(folder / _FILE, encode(header))
        return cls(JournalView(folder, header), lock)

    def carry(self, copy: Path, keys: Sequence[str]) -> None:
        """Take over the probes in a copy that travels between machines, and keep it current."""
        if copy.exists() and (earlier := read(copy)).header.key in keys:
            for probe in earlier.probes:
                self.append(probe)
        entries: list[JournalEntry] = [self.view.header, *self.view.probes]
        home.write_atomically(copy, b"".join(map(encode, entries)))
        self._copy = copy

    def adopt(self, other: JournalView, applies: Callable[[Point], bool]) -> None:
        """Take over another search's probes at such points, with their logs, and its verdicts."""
        for probe in (probe for probe in other.probes if applies(probe.point)):
            with suppress(OSError):  # the logs explain a result, and are no part of it
                shutil.copytree(other.logs / probe.logs, self.view.logs / probe.logs)
            self.append(probe)
        for verdict in other.verdicts:
            self.append(replace(verdict, voids=()))

    def append(self, entry: JournalEntry) -> None:
        if self._file:
            with self._file.open("a+b") as file:
                self._take_up(file)
                self._size += _write(file, entry)
        if self._copy and not isinstance(entry, SavedInvocation):
            with self._copy.open("ab") as file:
                _write(file, entry)
        self.view.add(entry)

    def catch_up(self) -> None:
        if self._file and self._file.stat().st_size > self._size:
            with self._file.open("rb") as file:
                self._take_up(file)

    def mark_delivered(self) -> None:
        if self.view.undelivered:
            self.append(Delivery())

    def close(self) -> None:
        self._locks.close()

    def _take_up(self, file: BinaryIO) -> None:
        """The file stays locked until it is closed."""
        fcntl.flock(file, fcntl.LOCK_EX)
        file.seek(self._size)
        added = file.read()
        self._size += len(added)
        for entry in decode(added, self.view.folder / _FILE):
            self.view.add(entry)


def add_judgement(search: JournalView, judgement: Mark) -> None:
    """From outside the search, whether it is running or not."""
    with ExitStack() as stack:
        if idle := locks.try_lock(search.folder / "lock"):
            stack.enter_context(idle)
            _rewrite(search)
        file = stack.enter_context((search.folder / _FILE).open("ab"))
        fcntl.flock(file, fcntl.LOCK_EX)
        _write(file, judgement)


def find(search_id: str | None, fits: Callable[[JournalView], bool] = bool) -> JournalView:
    """The search whose ID starts so. By default the latest one that fits."""
    folders = [folder for folder in _folders("*") if folder.name.startswith(search_id or "")]
    if not folders:
        known = ", ".join(folder.name for folder in _folders("*")[:5])
        which = f"search {search_id!r}" if search_id else "search"
        raise UsageError(f"no {which} in {home.searches_dir()}" + (known and f"; latest: {known}"))
    if search_id and len(folders) > 1:
        raise UsageError(f"{search_id!r} is ambiguous: {', '.join(f.name for f in folders[:5])}")
    latest = read(folders[0] / _FILE)
    return latest if search_id or fits(latest) else next(filter(fits, recent(50)), latest)


def recent(most: int, *, unfinished: bool = False) -> Iterator[JournalView]:
    """Those that are running, and the latest others, as far as they can be read."""
    for rank, folder in enumerate(_folders("*")):
        if rank < most or locks.is_locked(folder / RUNNING):
            with suppress(UsageError, OSError):
                if not (unfinished and _was_delivered(folder / _FILE)):
                    yield read(folder / _FILE)


def search_folders() -> list[Path]:
    return _folders("*")


def is_journal(file: Path) -> bool:
    """Its header is the mark that shows that we wrote it."""
    return bool(_HEADER.match(home.start_of(file)))


def read(path: Path) -> JournalView:
    entries = decode(path.read_bytes(), path)
    if not entries or not isinstance(entries[0], Header):
        raise Damaged(f"{path} is damaged: it has no header. Start again with --fresh.")
    view = JournalView(path.parent, entries[0])
    for entry in entries:
        view.add(entry)
    return view


def _write(file: BinaryIO, entry: JournalEntry) -> int:
    size = file.write(encode(entry))
    file.flush()
    os.fsync(file.fileno())  # a driver switch may reboot the machine next
    return size


def _rewrite(view: JournalView) -> None:
    """In today's format, with the view's header, and without a line that a kill has torn."""
    file = view.folder / _FILE
    entries = view.header, *decode(file.read_bytes(), file)[1:]
    home.write_atomically(file, b"".join(map(encode, entries)))


def _was_delivered(path: Path) -> bool:
    """Without reading it all."""
    last = encode(Delivery())
    with path.open("rb") as file:
        file.seek(max(0, path.stat().st_size - len(last)))
        return file.read() == last


def _latest(keys: Sequence[str]) -> Path | None:
    """A folder's name ends in the key that it was started under, which may be an older one."""
    folders = _folders(*(f"*-{key[:8]}" for key in keys))
    return next((folder for folder in folders if read(folder / _FILE).header.key in keys), None)


def _folders(*patterns: str) -> list[Path]:
    """Most recently written first."""
    files = (file for each in patterns for file in home.searches_dir().glob(f"{each}/{_FILE}"))
    ours = sorted(filter(is_journal, files), key=lambda file: -file.stat().st_mtime_ns)
    return [file.parent for file in ours]
