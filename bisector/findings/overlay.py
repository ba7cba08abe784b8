"""Works out which files to --overlay, so that a test also runs at an end that lacks it.

It starts from the file that has the test. If that is new and compiled, the build file that names it
is needed too, and so are the other new files that either of them names. This only words a hint.
"""

import posixpath
import re
import shlex
from collections.abc import Iterator
from itertools import islice

from bisector.config.config import Config
from bisector.model import Point

_BUILD_FILES = ("CMakeLists.txt", "BUILD", "BUILD.bazel", "meson.build", "Makefile")
_COMPILED = (".c", ".cc", ".cpp", ".cxx", ".cu", ".hip")
_PROSE = (".md", ".rst")


def advise(config: Config, test: str, having: Point, lacking: Point) -> str | None:
    """Returns advice on how to carry the test from one commit to the other, if it can be found."""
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
        self._history = config.sources.history
        self._runner = config.runner
        self._commit = having
        self._files = {entry.path for entry in self._history.entries(having)}
        self._new = self._files - {entry.path for entry in self._history.entries(lacking)}

    def holders(self, test: str) -> Iterator[str]:
        """Yields the files that may define the test, the likeliest first."""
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
        """Returns the test's file, and all the files that must be carried along with it."""
        files = [holder]
        for file in files:  # the list grows during the loop
            if not (file.endswith(_COMPILED) or _is_build_file(file)):
                continue
            folder = posixpath.dirname(file)
            words = re.findall(r"[\w+-][\w./+-]*", self._text(file))
            named = []
            for word in words:  # it may name a file or, in add_subdirectory(), a folder
                named += [_joined(folder, word), _joined(folder, word, "CMakeLists.txt")]
            more = [path for path in named if path in self._new]
            if file in self._new:
                more += islice(self._build_files_naming(file), 1)
            files += [path for path in dict.fromkeys(more) if path not in files]
        return files

    def is_for_tests(self, file: str, holder: str) -> bool:
        """Says whether a file belongs to the tests or the build, and not to the product."""
        lines = re.findall(r"(?i).*test.*", self._text(holder)) if _is_build_file(holder) else []
        stem = posixpath.basename(file).partition(".")[0]
        named = any(re.search(rf"\b{re.escape(stem)}\b", line) for line in lines)
        return file == holder or _is_build_file(file) or "test" in file.lower() or named

    def _build_files_naming(self, file: str) -> Iterator[str]:
        """Yields the build files that name this file, or a build file's folder. Nearest first."""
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
