"""Estimates from the files that a commit changes whether it matters, and what it costs to build.

The estimate rests on which files the build and the tests were seen to read. It only steers the
search, since a file can matter without being read, as when a test asks whether it exists.
"""

import posixpath
from collections.abc import Collection, Set

# A change to a header or to the build's settings is assumed to rebuild half of the project.
_WIDELY_USED = {".h", ".hh", ".hpp", ".cuh", ".inc", ".td", ".cmake", ".txt", ".mk", ".bzl", ""}
_SHARE_OF_A_HEADER = 0.5


class Inputs:
    """The files of a checkout that were read, and those that were there but were not read."""

    def __init__(self, read: Set[str], unread: Set[str]) -> None:
        self._read = read
        self._unread = unread
        self._units = sum(not _is_widely_used(path) for path in read)

    def can_matter(self, paths: Collection[str]) -> bool:
        """Says whether a commit that changes these files can affect the test.

        It can unless all are known to be unread. A file that was moved or deleted since is unknown.
        """
        return not paths or not all(path in self._unread for path in paths)

    def share_to_rebuild(self, paths: Collection[str]) -> float:
        """Returns the share of a clean build that a change to these files makes necessary."""
        read = (path for path in paths if path in self._read)
        return sum(_SHARE_OF_A_HEADER if _is_widely_used(p) else 1 / self._units for p in read)


def _is_widely_used(path: str) -> bool:
    return posixpath.splitext(path)[1] in _WIDELY_USED
