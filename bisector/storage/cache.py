"""Folders that outlive a search, within a size limit. The least recently used go first."""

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
    """One cached folder. While it is open, nothing evicts it."""

    def __init__(self, kind: CacheKind, key: str) -> None:
        self.path = home.cache_dir() / kind / key
        self._seal = self.path.with_suffix(".json")  # written last: without it, not an entry
        self._in_use = locks.lock(self.path.with_suffix(".use"), shared=True)
        if self.complete:
            self._seal.touch()

    @property
    def complete(self) -> bool:
        return self._seal.exists() and self.path.is_dir()

    def ensure(self, fill: Callable[[Path], int | None], cancel: Event | None = None) -> None:
        """Fill the folder unless that is done. `fill` may return bytes that it keeps elsewhere."""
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
        return locks.lock(self.path.with_suffix(".fill"), cancel)

    def measure(self, elsewhere: int = 0) -> None:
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
    kind: CacheKind
    path: Path
    size: int
    last_used: float


def limit() -> int:
    text = os.environ.get("BISECTOR_CACHE_LIMIT") or _DEFAULT_LIMIT
    try:  # G means GiB here, as it does to du and Docker
        return TypeAdapter(ByteSize).validate_python(re.sub(r"(?i)([KMGT])B?\s*$", r"\1iB", text))
    except ValueError as error:
        raise UsageError(
            f"BISECTOR_CACHE_LIMIT: {text!r} is not a size; write it like 500M or 50G"
        ) from error


def discard(kind: CacheKind, key: str) -> None:
    """It is never used again, and its folder goes with the next `trim`."""
    (home.cache_dir() / kind / key).with_suffix(".json").unlink(missing_ok=True)


def usage() -> Iterator[Usage]:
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
    """Evict entries until at most `size` bytes are left, as far as they are not in use."""
    entries = sorted(usage(), key=lambda entry: entry.last_used)
    total = sum(entry.size for entry in entries)
    evicted = []
    for entry in entries:
        wanted_gone = total > size or not size or not entry.last_used
        if wanted_gone and (unused := locks.try_lock(entry.path.with_suffix(".use"))):
            with unused:
                _remove(entry.path)
            total -= entry.size
            evicted.append(entry)
    return evicted


def _remove(entry: Path) -> None:
    """The seal goes first, so that a kill leaves nothing that looks whole."""
    entry.with_suffix(".json").unlink(missing_ok=True)
    ownership.remove(entry)
