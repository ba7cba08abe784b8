"""What follows for commits from the files that the build and the tests were seen to read.

It only steers the search. A file can matter without being read, as when a test asks if it exists.
"""

import posixpath
from collections.abc import Collection, Set

# Most of a build depends on a header or on the build's own settings. A guess, as is the share.
_WIDELY_USED = {".h", ".hh", ".hpp", ".cuh", ".inc", ".td", ".cmake", ".txt", ".mk", ".bzl", ""}
_SHARE_OF_A_HEADER = 0.5


class Inputs:
    def __init__(self, read: Set[str], unread: Set[str]) -> None:
        self._read, self._unread = read, unread
        self._units = sum(not _is_widely_used(path) for path in read)

    def can_matter(self, paths: Collection[str]) -> bool:
        """A file that has since been moved or deleted may have been read."""
        return not paths or not all(path in self._unread for path in paths)

    def share_to_rebuild(self, paths: Collection[str]) -> float:
        read = (path for path in paths if path in self._read)
        return sum(_SHARE_OF_A_HEADER if _is_widely_used(p) else 1 / self._units for p in read)


def _is_widely_used(path: str) -> bool:
    return posixpath.splitext(path)[1] in _WIDELY_USED
