"""Copies a built checkout, so that its workspace can come back to it after moving on.

Builds record their absolute paths, so the copy works only once it is back in its old place.
"""

import os
import shutil
import time
from contextlib import suppress
from pathlib import Path

from bisector.probe.reads import copy_unnoticed
from bisector.storage import home

_SHARE_OF_BUILD_TIME = 0.1  # copying may take this much of the time that the build took
_SECONDS_ALWAYS_ALLOWED = 1  # however quick the build was
_SHARE_OF_FREE_SPACE = 0.5  # the copy may fill this much of the disk's free space
_BYTES_PER_SECOND = 500e6  # a guess, to avoid starting on a file that would take far too long


class _TooExpensive(Exception):
    """The copy would take more time or space than it is worth."""


def save(checkout: Path, folder: Path, build_seconds: float) -> bool:
    """Copies the checkout to `folder`. Returns False if that fails or is too expensive."""
    allowed_seconds = max(_SECONDS_ALWAYS_ALLOWED, _SHARE_OF_BUILD_TIME * build_seconds)
    deadline = time.monotonic() + allowed_seconds
    room = _SHARE_OF_FREE_SPACE * shutil.disk_usage(checkout).free

    def copy(source: str, target: str) -> None:
        nonlocal room
        size = os.lstat(source).st_size
        room -= size
        if room < 0 or time.monotonic() + size / _BYTES_PER_SECOND > deadline:
            raise _TooExpensive
        copy_unnoticed(source, target)

    with suppress(_TooExpensive, OSError):
        shutil.copytree(checkout, folder, symlinks=True, copy_function=copy)
        return True
    home.remove_tree(folder)
    return False
