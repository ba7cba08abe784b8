"""Reads and writes journals. A journal is an append-only file of JSON lines beside the logs.

The journal is the only state of a search: resuming the search and reporting on it need nothing
else.
"""

import fcntl
import os
import re
import secrets
import shutil
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, suppress
from dataclasses import replace
from datetime import UTC, datetime
from itertools import chain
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
_SEARCHES_TO_TRY = 50  # how far back `find` looks for a search that fits
# The start of every journal, up to the date and time in its ID.
_HEADER = re.compile(rb'{"kind": "header", "version": \d+, "id": "\d{8}-\d{6}-')


class Journal:
    """Writes the journal of a search, and holds its lock. Without a lock, it is kept in memory.

    Other processes may append a `Mark` at any time. `catch_up` and `append` add it to the view.
    """

    def __init__(self, view: JournalView, lock: locks.Lock | None = None) -> None:
        self.view = view
        self._file = view.folder / _FILE if lock else None
        self._copy: Path | None = None
        self._bytes_read = self._file.stat().st_size if self._file else 0
        self._locks = ExitStack()
        if lock:
            self._locks.enter_context(lock)
            self._locks.enter_context(locks.lock(view.folder / RUNNING))

    @classmethod
    def open(cls, keys: Sequence[str], command: str, title: str, *, fresh: bool) -> Self:
        """Resumes the latest search that has one of these keys, or starts one under the first key.

        A search is resumed only if it is not running, and the user has not yet received its answer.
        With `fresh`, none is resumed.
        """
        folder = None if fresh else _latest_with_key(keys)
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

    def keep_copy(self, copy: Path, keys: Sequence[str]) -> None:
        """Keeps a copy of this journal at `copy`, from which another machine can resume.

        If the file already holds a search with one of these keys, its probes are taken over first.
        """
        if copy.exists() and (earlier := read(copy)).header.key in keys:
            for probe in earlier.probes:
                self.append(probe)
        entries: list[JournalEntry] = [self.view.header, *self.view.probes]
        home.write_atomically(copy, b"".join(map(encode, entries)))
        self._copy = copy

    def adopt(self, other: JournalView, applies: Callable[[Point], bool]) -> None:
        """Takes over another search's marks, and its probes and logs at the points that apply."""
        for probe in other.probes:
            if not applies(probe.point):
                continue
            with suppress(OSError):  # a result is still valid without its logs
                shutil.copytree(other.logs / probe.logs, self.view.logs / probe.logs)
            self.append(probe)
        for mark in other.marks_in_force:
            self.append(replace(mark, voids=()))  # those positions refer to the other journal

    def append(self, entry: JournalEntry) -> None:
        """Writes an entry to the file and to its copy, and adds it to the view."""
        if self._file:
            with self._file.open("a+b") as file:
                self._lock_and_read_new(file)
                self._bytes_read += _write(file, entry)
        if self._copy and not isinstance(entry, SavedInvocation):
            with self._copy.open("ab") as file:
                _write(file, entry)
        self.view.add(entry)

    def catch_up(self) -> None:
        """Adds to the view whatever other processes have appended to the file."""
        if self._file and self._file.stat().st_size > self._bytes_read:
            with self._file.open("rb") as file:
                self._lock_and_read_new(file)

    def mark_delivered(self) -> None:
        """Records that the user has received the answer, so that the search is not resumed."""
        if self.view.undelivered:
            self.append(Delivery())

    def close(self) -> None:
        self._locks.close()

    def _lock_and_read_new(self, file: BinaryIO) -> None:
        """Locks the file until it is closed, and adds any entries that are new to the view."""
        fcntl.flock(file, fcntl.LOCK_EX)
        file.seek(self._bytes_read)
        added = file.read()
        self._bytes_read += len(added)
        for entry in decode(added, self.view.folder / _FILE):
            self.view.add(entry)


def add_mark(search: JournalView, mark: Mark) -> None:
    """Appends a mark to a journal from outside its search, whether that is running or not."""
    with ExitStack() as stack:
        if idle := locks.try_lock(search.folder / "lock"):
            stack.enter_context(idle)
            _rewrite(search)  # a running search did this when it opened the journal
        file = stack.enter_context((search.folder / _FILE).open("ab"))
        fcntl.flock(file, fcntl.LOCK_EX)
        _write(file, mark)


def find(search_id: str | None, fits: Callable[[JournalView], bool] = bool) -> JournalView:
    """Returns the search whose ID starts with `search_id`.

    Without an ID, returns the latest search that `fits`, or the very latest if no recent one does.
    The searches of the current folder come first, then those of its checkout, and then all others.
    """
    folders = [folder for folder in _folders("*") if folder.name.startswith(search_id or "")]
    if not folders:
        known = ", ".join(folder.name for folder in _folders("*")[:5])
        which = f"search {search_id!r}" if search_id else "search"
        hint = f"; latest: {known}" if known else ""
        raise UsageError(f"no {which} in {home.searches_dir()}{hint}")
    if search_id and len(folders) > 1:
        matching = ", ".join(folder.name for folder in folders[:5])
        raise UsageError(f"{search_id!r} is ambiguous: {matching}")
    latest = read(folders[0] / _FILE)
    if search_id or (fits(latest) and _was_run_in_this_folder(latest)):
        return latest
    fitting = list(filter(fits, recent(_SEARCHES_TO_TRY)))
    in_folder = filter(_was_run_in_this_folder, fitting)
    return next(chain(in_folder, filter(is_of_this_project, fitting), fitting), latest)


def is_of_this_project(search: JournalView) -> bool:
    """Whether the search was run in the current folder, or is of the checkout that we are in."""
    call = search.invocation
    if call and call.checkout and Path.cwd().is_relative_to(call.checkout):
        return True
    return _was_run_in_this_folder(search)


def _was_run_in_this_folder(search: JournalView) -> bool:
    return bool(search.invocation and Path(search.invocation.folder) == Path.cwd())


def recent(most: int, *, unfinished: bool = False) -> Iterator[JournalView]:
    """Yields the latest `most` searches and any older ones that are running, newest first.

    Unreadable journals are skipped. With `unfinished`, so are those whose answer was delivered.
    """
    for rank, folder in enumerate(_folders("*")):
        if rank < most or locks.is_locked(folder / RUNNING):
            with suppress(UsageError, OSError):
                if not (unfinished and _was_delivered(folder / _FILE)):
                    yield read(folder / _FILE)


def search_folders() -> list[Path]:
    """Returns the folder of every search, most recently written first."""
    return _folders("*")


def is_journal(file: Path) -> bool:
    """Returns whether the file starts with a journal's header, and so was written by bisector."""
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
    """Writes an entry through to the disk, and returns its size in bytes."""
    size = file.write(encode(entry))
    file.flush()
    os.fsync(file.fileno())  # a driver switch may reboot the machine next
    return size


def _rewrite(view: JournalView) -> None:
    """Rewrites a journal in the current format, with the view's header.

    This also drops a last line that a kill has cut off.
    """
    file = view.folder / _FILE
    entries = view.header, *decode(file.read_bytes(), file)[1:]
    home.write_atomically(file, b"".join(map(encode, entries)))


def _was_delivered(path: Path) -> bool:
    """Returns whether the journal ends with a `Delivery`, without reading all of it."""
    last = encode(Delivery())
    with path.open("rb") as file:
        file.seek(max(0, path.stat().st_size - len(last)))
        return file.read() == last


def _latest_with_key(keys: Sequence[str]) -> Path | None:
    """Returns the folder of the latest search whose header has one of these keys.

    A folder's name ends in the key that its search was started under. That may be an older key than
    the one now in its header.
    """
    folders = _folders(*(f"*-{key[:8]}" for key in keys))
    return next((folder for folder in folders if read(folder / _FILE).header.key in keys), None)


def _folders(*patterns: str) -> list[Path]:
    """Returns the folders of searches whose names match a pattern, most recently written first."""
    files = (file for each in patterns for file in home.searches_dir().glob(f"{each}/{_FILE}"))
    ours = sorted(filter(is_journal, files), key=lambda file: -file.stat().st_mtime_ns)
    return [file.parent for file in ours]
