"""A file or folder that a step could install to, and the code in it."""

import os
import re
import stat
from collections import deque
from contextlib import suppress
from pathlib import Path

# Not every file: logs, counters and caches change all the time.
_CODE = re.compile(r"\.(so(\.\d+)*|dylib|a|jar|py|pth|egg-link|h|hpp|cuh|(dist|egg)-info)$")
_NEAREST = 100  # entries that are watched, if the top level has no more; every probe looks twice
_MOST = 3000  # with those that have appeared since


class Place:
    """Remembers its programs, libraries, packages and headers as they were last seen."""

    def __init__(self, path: Path) -> None:
        self._path = str(path)
        self._too_deep: set[str] = set()
        self.files = self._scan(_NEAREST)

    def changes(self) -> list[str]:
        """The paths that have changed since the last look."""
        before, self.files = self.files, self._scan(_MOST)
        return sorted({path for path, _ in before.items() ^ self.files.items()})

    def _scan(self, room: int) -> dict[str, tuple[int, int, int]]:
        files = {}
        waiting = deque([self._path])
        while waiting:
            path = waiting.popleft()
            with suppress(OSError):
                status = os.stat(path)
                if _CODE.search(path) or (stat.S_ISREG(status.st_mode) and status.st_mode & 0o111):
                    files[path] = status.st_ino, status.st_size, status.st_mtime_ns
                if not stat.S_ISDIR(status.st_mode) or path in self._too_deep:
                    continue
                if room <= 0:
                    self._too_deep.add(path)
                    continue
                names = sorted(name for name in os.listdir(path) if name != "__pycache__")
                waiting += (f"{path}/{name}" for name in names)
                room -= len(names)
        return files
