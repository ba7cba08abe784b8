"""Tells from access times which files of a checkout have been read since they were written.

Linux updates a file's access time on a read at least if that time is no later than the modification
time, as is the case for a new file. This works for any program, on the host and in containers, and
costs nothing. On a file system that is mounted `noatime`, no file seems read, so nothing is learnt.
"""

import os
import shutil
import stat
import time
from collections.abc import Iterable
from pathlib import Path
from typing import NamedTuple

from bisector.storage import inventory

_SMALL_INDEX = 16_000  # bytes, or about 200 files: too few to be worth a second's wait


class Access(NamedTuple):
    """A checkout's files, by whether they were read. Both sets are empty if that is unknown."""

    read: frozenset[str] = frozenset()
    unread: frozenset[str] = frozenset()


def access_in(checkout: Path) -> Access:
    """Sorts the files of a checkout by whether they have been read. Paths are from its root."""
    stamps = inventory.stamps(checkout, _was_read, without={".git"})
    files = {path: stamp[0] for path, stamp in stamps.items() if stamp}
    read = frozenset(path for path, was_read in files.items() if was_read)
    return Access(read, frozenset(files.keys() - read)) if read else Access()


def keep_git_from_reading(checkouts: Iterable[Path]) -> None:
    """Stops `git status` from reading the files of new checkouts, which would mark them as read.

    Many builds ask git whether their checkout is dirty, for a version string. Git then reads every
    file that was written in the same second as its index. So this waits until that second is over,
    and gives the index a later time.
    """
    for index in (checkout / ".git/index" for checkout in checkouts):
        status = index.stat()
        if status.st_size > _SMALL_INDEX:
            next_second = int(status.st_mtime) + 1
            time.sleep(max(0, next_second - time.time()))
            os.utime(index, (next_second, next_second))


def copy_unnoticed(source: str, target: str) -> None:
    """Copies a file like `shutil.copy2`, but without marking the source as read."""
    status = os.stat(source)
    if not stat.S_ISREG(status.st_mode):
        raise shutil.SpecialFileError(source)
    # Only a file's owner may ask for O_NOATIME.
    unnoticed = getattr(os, "O_NOATIME", 0) if status.st_uid == os.geteuid() else 0
    with open(os.open(source, os.O_RDONLY | unnoticed), "rb") as old, open(target, "wb") as new:
        shutil.copyfileobj(old, new)
    shutil.copystat(source, target)


def _was_read(status: os.stat_result) -> tuple[bool]:
    """Returns a stamp for `inventory.stamps` that says whether the file has been read."""
    return (status.st_atime_ns > status.st_mtime_ns,)
