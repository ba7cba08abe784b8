"""Folders that are kept between searches, within a size limit.

When the cache is too large, the least recently used folders are evicted. Each folder KEY has a
*seal* beside it, KEY.json, which is written last. It shows that the folder is complete, holds its
size, and is touched on each use. KEY.use is a lock that every user of the folder shares, and
KEY.fill is the lock of whoever writes to it.
"""

import json
import os
import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path
from threading import Event
from typing import Literal, Self, get_args

from pydantic import ByteSize, TypeAdapter

from bisector.errors import UsageError
from bisector.storage import home, locks, ownership

CacheKind = Literal["drivers", "builds", "pythons", "repos", "shared"]
KINDS: tuple[CacheKind, ...] = get_args(CacheKind)

_DEFAULT_LIMIT = "20G"


class CacheEntry:
    """One cached folder. It cannot be evicted while this object is open."""

    def __init__(self, kind: CacheKind, key: str) -> None:
        self.path = home.cache_dir() / kind / key
        self._seal = self.path.with_suffix(".json")
        self._in_use = locks.lock(self.path.with_suffix(".use"), shared=True)
        if self.complete:
            self._seal.touch()

    @property
    def complete(self) -> bool:
        return self._seal.exists() and self.path.is_dir()

    def ensure(self, fill: Callable[[Path], int | None], cancel: Event | None = None) -> None:
        """Creates the folder and calls `fill` on it, unless it is complete already.

        If `fill` stores data outside the folder, it can return the number of bytes to count.
        """
        with self.exclusive(cancel):
            if self.complete:
                return
            _remove(self.path)
            ownership.make(self.path)
            try:
                self.measure(fill(self.path) or 0)
            except BaseException:
                _remove(self.path)
                raise

    def exclusive(self, cancel: Event | None = None) -> locks.Lock:
        """Waits for the lock that is needed to write to the folder."""
        return locks.lock(self.path.with_suffix(".fill"), cancel)

    def measure(self, elsewhere: int = 0) -> None:
        """Records the folder's size, plus `elsewhere` bytes, and so seal it as complete."""
        size = home.tree_size(self.path) + elsewhere
        with locks.lock(self.path.with_suffix(".seal")):
            home.write_atomically(self._seal, json.dumps({"version": 1, "bytes": size}).encode())

    def close(self) -> None:
        self._in_use.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()


@dataclass(frozen=True)
class Usage:
    """The size of one cache entry, and when it was last used."""

    kind: CacheKind
    path: Path
    size: int
    last_used: float  # seconds since the epoch, or 0 if the entry is incomplete


def limit() -> int:
    """Returns the most bytes that the cache may hold."""
    text = os.environ.get("BISECTOR_CACHE_LIMIT") or _DEFAULT_LIMIT
    try:  # G means GiB here, as it does to du and Docker
        return TypeAdapter(ByteSize).validate_python(re.sub(r"(?i)([KMGT])B?\s*$", r"\1iB", text))
    except ValueError as error:
        raise UsageError(
            f"BISECTOR_CACHE_LIMIT: {text!r} is not a size; write it like 500M or 50G"
        ) from error


def discard(kind: CacheKind, key: str) -> None:
    """Makes sure that an entry is never used again. The next `trim` deletes its folder."""
    (home.cache_dir() / kind / key).with_suffix(".json").unlink(missing_ok=True)


def usage() -> Iterator[Usage]:
    """Yields the usage of every entry in the cache."""
    for kind in KINDS:
        for path in ownership.folders_in(home.cache_dir() / kind):
            seal = path.with_suffix(".json")
            try:
                yield Usage(
                    kind, path, json.loads(seal.read_bytes())["bytes"], seal.stat().st_mtime
                )
            except (FileNotFoundError, ValueError):
                yield Usage(kind, path, 0, 0)  # half-written


def trim(size: int) -> list[Usage]:
    """Evicts entries until at most `size` bytes are left, and returns the evicted ones.

    Incomplete entries always go, and a size of 0 evicts everything. Entries in use always stay.
    """
    entries = sorted(usage(), key=lambda entry: entry.last_used)
    total = sum(entry.size for entry in entries)
    evicted = []
    for entry in entries:
        is_incomplete = not entry.last_used
        should_evict = total > size or size == 0 or is_incomplete
        if should_evict and (lock := locks.try_lock(entry.path.with_suffix(".use"))):
            with lock:
                _remove(entry.path)
            total -= entry.size
            evicted.append(entry)
    return evicted


def _remove(entry: Path) -> None:
    """Deletes an entry, seal first, so that a kill leaves nothing that looks complete."""
    entry.with_suffix(".json").unlink(missing_ok=True)
    ownership.remove(entry)
