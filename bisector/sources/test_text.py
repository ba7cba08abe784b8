"""Finds the source code of a test from nothing but its ID and its command.

For `tests/test_ops.py::TestDot::test_small[f16]`, that is the block in tests/test_ops.py that
starts at the first `test_small` after `TestDot`. For an ID that names no file, such as `Dot.Small`,
the repository is searched for files that contain both names.
"""

import posixpath
import re
from collections.abc import Sequence
from functools import cached_property
from typing import NamedTuple

from bisector.sources.diffs import IDENTIFIER, is_source
from bisector.sources.overlays import OverlayFile
from bisector.sources.repository import Repository

_FILE_NAME = re.compile(r"[\w./+-]*\w\.[A-Za-z]\w*")  # such as ./tests/run.sh
# Limits that keep the lookup quick.
_MOST_LINES = 200  # of one test or script
_MOST_NAMED_FILES = 3  # that an ID or a command names
_MOST_SEARCHED_FILES = 10  # that are read because they may contain a test's names


class TestText(NamedTuple):
    """The source code of one test, and the files that it comes from."""

    files: list[str]  # from the repository's root
    body: str


class TestTexts:
    """Reads tests as they are at one commit, with the overlays applied."""

    def __init__(
        self, repository: Repository, commit: str, overlays: Sequence[OverlayFile], command: str
    ) -> None:
        self._repository = repository
        self._commit = commit
        self._command = command
        self._overlays = {file.path: file.data for file in overlays}

    @cached_property
    def _paths_by_name(self) -> dict[str, list[str]]:
        tracked = self._repository.ask("ls-tree", "-r", "-z", "--name-only", self._commit) or ""
        found: dict[str, list[str]] = {}
        for path in dict.fromkeys([*self._overlays, *tracked.split("\0")]):
            found.setdefault(posixpath.basename(path), []).append(path)
        return found

    def of(self, test: str) -> TestText:
        """Returns the definition of the test with this ID.

        If there is none to be found, returns the command and the start of the files that the ID
        names, or else of the scripts that the command names.
        """
        path, _, rest = test.partition("[")[0].rpartition("::")
        files = self._files_named_in(path or rest)
        # The ID names a function, unless it is the command itself or only a file's path.
        names_function = test != self._command and (path or not files)
        names = IDENTIFIER.findall(rest) if names_function else []
        for file in files or self._files_containing(names):
            if body := _definition(self._read(file), names):
                return TestText([file], body)
        files = files or self._files_named_in(self._command)
        scripts = (_head(self._read(file)) for file in files)
        return TestText(files, "\n".join([self._command, *scripts]))

    def _files_named_in(self, text: str) -> list[str]:
        """Returns the paths in the repository that end in a file name which `text` mentions."""
        words = (posixpath.normpath(word) for word in _FILE_NAME.findall(text))
        return [
            path
            for word in words
            for path in self._paths_by_name.get(posixpath.basename(word), ())
            if f"/{path}".endswith(f"/{word}")
        ][:_MOST_NAMED_FILES]

    def _files_containing(self, names: list[str]) -> list[str]:
        """Returns the overlays and the files that contain the last two names, with tests first.

        The names are looked up one by one, since GoogleTest's Suite.Name is TEST(Suite, Name).
        """
        if len(names) < 2:
            return []
        wanted = (word for name in names[-2:] for word in ("-e", name))
        hits = self._repository.ask("grep", "-lzwFI", "--all-match", *wanted, self._commit, "--")
        files = [hit.partition(":")[2] for hit in (hits or "").split("\0") if hit]
        return sorted([*self._overlays, *files], key=is_source)[:_MOST_SEARCHED_FILES]

    def _read(self, path: str) -> str:
        if path in self._overlays:
            return self._overlays[path].decode(errors="replace")
        return self._repository.ask("cat-file", "blob", f"{self._commit}:{path}") or ""


def _definition(source: str, names: list[str]) -> str:
    """Returns the indented block that starts where the last two names have both appeared.

    Returns "" if either name is missing.
    """
    start = 0
    for name in names[-2:]:
        if not (found := re.compile(rf"\b{name}\b").search(source, start)):
            return ""
        start = source.rfind("\n", 0, found.start()) + 1
    first, *others = source[start:].split("\n")
    indent = len(first) - len(first.lstrip())
    # The block ends at a line that is indented no deeper, unless that starts with "{" or ")".
    outside = re.compile(rf"\s{{0,{indent}}}[^\s{{)]")
    end = next((number for number, line in enumerate(others) if outside.match(line)), None)
    return _head("\n".join([first, *others[:end]])) if names else ""


def _head(source: str) -> str:
    return "\n".join(source.split("\n")[:_MOST_LINES])
