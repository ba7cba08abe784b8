"""The files that carry a test to an end that lacks it."""

import posixpath
import re
import shlex
from collections.abc import Iterator

from bisector.config.config import Config
from bisector.model import Point

_BUILD_FILES = ("CMakeLists.txt", "BUILD", "BUILD.bazel", "meson.build", "Makefile")
_COMPILED = (".c", ".cc", ".cpp", ".cxx", ".cu", ".hip")
_PROSE = (".md", ".rst")


def advise(config: Config, test: str, having: Point, lacking: Point) -> str | None:
    if not (having.commit and lacking.commit) or config.recipe.test.repo:
        return None
    trees = _Trees(config, having.commit, lacking.commit)
    if not (holder := next(trees.holders(test), None)):
        return None
    files = trees.needed_with(holder)
    # The product's own sources would bring their bugs and fixes to every point.
    if sources := [file for file in files if not trees.is_for_tests(file, holder)]:
        return (
            f"It is in {holder}, but that needs {sources[0]}, which is missing there too. "
            "Add the test alone with an entry in the recipe's `patches`."
        )
    options = (f"--overlay {shlex.quote(f'{having.commit[:12]}:{file}')}" for file in files)
    return f"To carry it there, add: {' '.join(options)}"


class _Trees:
    """The files of a commit that has the test, and of one that lacks it."""

    def __init__(self, config: Config, having: str, lacking: str) -> None:
        self._history, self._runner, self._commit = config.sources.history, config.runner, having
        self._files, old = (
            {entry.path for entry in self._history.entries(commit)} for commit in (having, lacking)
        )
        self._new = self._files - old

    def holders(self, test: str) -> Iterator[str]:
        if not (paths := self._runner.paths(test)):
            symbol = self._runner.symbol(test)
            hits = self._history.ask("grep", "-lzwF", "-e", symbol, self._commit, "--") or ""
            files = (hit.partition(":")[2] for hit in hits.split("\0") if hit)
            files = (file for file in files if not file.endswith(_PROSE))
            yield from sorted(files, key=lambda file: not _is_build_file(file))
        for path in filter(None, paths):
            if path.startswith("**/"):
                yield from sorted(file for file in self._new if f"/{file}".endswith(path[2:]))
            elif (file := _joined(self._runner.settings.workdir, path)) in self._files:
                yield file

    def needed_with(self, holder: str) -> list[str]:
        """With the new files that these name, and the build files that name new ones of these."""
        files = [holder]
        for file in files:  # it grows
            if not (file.endswith(_COMPILED) or _is_build_file(file)):
                continue
            folder = posixpath.dirname(file)
            words = re.findall(r"[\w+-][\w./+-]*", self._text(file))
            named = [
                _joined(folder, word, *rest) for word in words for rest in ((), _BUILD_FILES[:1])
            ]
            more = [path for path in named if path in self._new]
            more += [*self._build_files_naming(file)][:1] if file in self._new else []
            files += [path for path in dict.fromkeys(more) if path not in files]
        return files

    def is_for_tests(self, file: str, holder: str) -> bool:
        lines = re.findall(r"(?i).*test.*", self._text(holder)) if _is_build_file(holder) else []
        stem = posixpath.basename(file).partition(".")[0]
        named = any(re.search(rf"\b{re.escape(stem)}\b", line) for line in lines)
        return file == holder or _is_build_file(file) or "test" in file.lower() or named

    def _build_files_naming(self, file: str) -> Iterator[str]:
        """Nearest first. A build file is named by its folder."""
        path = posixpath.dirname(file) if _is_build_file(file) else file
        folder = path
        while folder:
            folder = posixpath.dirname(folder)
            for each in (_joined(folder, name) for name in _BUILD_FILES):
                if posixpath.basename(path) in self._text(each):
                    yield each

    def _text(self, file: str) -> str:
        data = self._history.read(self._commit, file) if file in self._files else None
        return (data or b"").decode(errors="replace")


def _is_build_file(path: str) -> bool:
    return posixpath.basename(path) in _BUILD_FILES or path.endswith(".cmake")


def _joined(*parts: str) -> str:
    return posixpath.normpath(posixpath.join(*parts))
