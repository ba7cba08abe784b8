"""Finds what a test's own source says, going by nothing but its ID and its command."""

import posixpath
import re
from collections.abc import Sequence
from functools import cached_property
from typing import NamedTuple

from bisector.sources.diffs import IDENTIFIER, is_source
from bisector.sources.overlays import OverlayFile
from bisector.sources.repository import Repository

_FILE = re.compile(r"[\w./+-]*\w\.[A-Za-z]\w*")
_MOST_LINES = 200


class TestText(NamedTuple):
    files: list[str]  # from the repository's root
    body: str


class TestTexts:
    """Reads tests as they are at one commit, under the overlays."""

    def __init__(
        self, repository: Repository, commit: str, overlays: Sequence[OverlayFile], command: str
    ) -> None:
        self._repository, self._commit, self._command = repository, commit, command
        self._overlays = {file.path: file.data for file in overlays}

    @cached_property
    def _by_name(self) -> dict[str, list[str]]:
        tracked = self._repository.ask("ls-tree", "-r", "-z", "--name-only", self._commit) or ""
        found: dict[str, list[str]] = {}
        for path in dict.fromkeys([*self._overlays, *tracked.split("\0")]):
            found.setdefault(posixpath.basename(path), []).append(path)
        return found

    def of(self, test: str) -> TestText:
        """A function of the file that the ID names, or that has its names.

        Failing that, the command and the scripts that it names.
        """
        path, _, rest = test.partition("[")[0].rpartition("::")
        files = self._named(path or rest)
        is_a_name = test != self._command and (path or not files)
        names = IDENTIFIER.findall(rest) if is_a_name else []
        for file in files or self._holding(names):
            if body := _definition(self._read(file), names):
                return TestText([file], body)
        files = files or self._named(self._command)
        scripts = (_head(self._read(file)) for file in files)
        return TestText(files, "\n".join([self._command, *scripts]))

    def _named(self, text: str) -> list[str]:
        words = (posixpath.normpath(word) for word in _FILE.findall(text))
        return [
            path
            for word in words
            for path in self._by_name.get(posixpath.basename(word), ())
            if f"/{path}".endswith(f"/{word}")
        ][:3]

    def _holding(self, names: list[str]) -> list[str]:
        """GoogleTest's Suite.Name is written TEST(Suite, Name)."""
        if len(names) < 2:
            return []
        wanted = (word for name in names[-2:] for word in ("-e", name))
        hits = self._repository.ask("grep", "-lzwFI", "--all-match", *wanted, self._commit, "--")
        files = [hit.partition(":")[2] for hit in (hits or "").split("\0") if hit]
        return sorted([*self._overlays, *files], key=is_source)[:10]

    def _read(self, path: str) -> str:
        if path in self._overlays:
            return self._overlays[path].decode(errors="replace")
        return self._repository.ask("cat-file", "blob", f"{self._commit}:{path}") or ""


def _definition(source: str, names: list[str]) -> str:
    """From where the last two names have both appeared, to the end of that indented block."""
    start = 0
    for name in names[-2:]:
        if not (found := re.compile(rf"\b{name}\b").search(source, start)):
            return ""
        start = source.rfind("\n", 0, found.start()) + 1
    first, *others = source[start:].split("\n")
    indent = len(first) - len(first.lstrip())
    outside = re.compile(rf"\s{{0,{indent}}}[^\s{{)]")
    end = next((number for number, line in enumerate(others) if outside.match(line)), None)
    return _head("\n".join([first, *others[:end]])) if names else ""


def _head(source: str) -> str:
    return "\n".join(source.split("\n")[:_MOST_LINES])
