"""A copy of a built checkout, to go back to after its workspace has moved on.

Builds record their absolute paths, so the copy is of use only in the place that it came from.
"""

import os
import shutil
import time
from contextlib import suppress
from pathlib import Path

from bisector.probe.reads import copy_unnoticed
from bisector.storage import home

_SHARE_OF_THE_BUILD = 0.1  # of its time, that copying may take
_ALWAYS_ALLOWED = 1  # second
_SHARE_OF_THE_DISK = 0.5  # of its free space
_BYTES_A_SECOND = 500e6  # so that no file is begun that would take far too long


class _TooDear(Exception):
    pass


def save(checkout: Path, folder: Path, build_seconds: float) -> bool:
    """False if it is not worth the time or the space, or if some file cannot be copied."""
    deadline = time.monotonic() + max(_ALWAYS_ALLOWED, _SHARE_OF_THE_BUILD * build_seconds)
    room = _SHARE_OF_THE_DISK * shutil.disk_usage(checkout).free

    def copy(source: str, target: str) -> None:
        nonlocal room
        room -= (size := os.lstat(source).st_size)
        if room < 0 or time.monotonic() + size / _BYTES_A_SECOND > deadline:
            raise _TooDear
        copy_unnoticed(source, target)

    with suppress(_TooDear, OSError):
        shutil.copytree(checkout, folder, symlinks=True, copy_function=copy)
        return True
    home.remove_tree(folder)
    return False
