"""Finds the files that hold unittest tests, and builds the command line that runs one of them."""

import os
import re
import shlex
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path, PurePosixPath

from bisector.runners.base import without_trailing_comments
from bisector.runners.python_ids import file_of, is_test_file
from bisector.runners.selection import is_pattern

_ARGUMENTS = re.compile(r' *"?\$(@|\{@\})"?')
# What the interpreter runs in the user's command, such as `-m unittest` or `test/test_ops.py`.
_PROGRAM = re.compile(r"""(?<!\S)(-m +[\w.]*test\w*|[^\s=]+\.py["']?)(?![^\s;)])""")
# The rest of a command that chooses no tests, such as " -v --buffer". -k would choose some.
_ONLY_OPTIONS = re.compile(r"(\s+(-[a-jl-z]+|--\w+|--durations[ =]\d+))*\s*($|[;&|#>)]|2>)")
_MAIN_BLOCK = re.compile(r"""(?m)^if +__name__ *== *["']__main__""")
_USES_UNITTEST = re.compile(r"unittest|absltest|TestCase|(?m:^class \w+\(.*Test)")


@dataclass(frozen=True)
class Program:
    """The user's command, cut into parts so that the recorder can be put after the interpreter.

    For example:

        python3 -X dev   test/test_ops.py   -v        "$@"   2>&1
        interpreter      target             options          rest
    """

    interpreter: str
    target: str  # the script or module; empty if the command leaves the choice of tests to bisector
    options: str
    rest: str  # what follows "$@"
    is_module: bool  # the command says `-m unittest`
    is_default: bool  # the user gave no command

    @classmethod
    def of(cls, script: str, is_default: bool) -> "Program":
        """Parses a test command."""
        script = without_trailing_comments(script)
        if arguments := _ARGUMENTS.search(script):
            head, tail = script[: arguments.start()], script[arguments.end() :]
        else:
            head, tail = script, ""
        # Earlier commands may run other scripts. The test command is the one that takes "$@".
        start = max((each.end() for each in re.finditer(r"&&|;|(?<!\\)\n", head)), default=0)
        if not (found := _PROGRAM.search(head, start)):
            return cls(head, "", "", tail, False, is_default)
        interpreter, options = head[: found.start()], head[found.end() :]
        # A command such as `DEBUG=1 ./test_x.py` names no interpreter.
        if re.fullmatch(r"\s*(\w+=\S*\s+)*", interpreter[start:]):
            interpreter += "python3"
        is_module = found[0].split() == ["-m", "unittest"]
        target = "" if is_module and _ONLY_OPTIONS.match(options + tail) else found[0]
        return cls(interpreter.rstrip(), target, options.strip(), tail, is_module, is_default)

    def script(self, *first: str, last: str = "") -> str:
        """Reassembles the command, with `first` before its options and `last` after them."""
        words = [self.interpreter, *first, self.options, last]
        return " ".join(filter(None, words)) + self.rest

    def words(self, file: str, workdir: Path) -> list[str]:
        """Returns the interpreter's arguments for running `file`, unless the command has a target.

        A file with a main block usually runs as a program, and any other by unittest's discovery.
        """
        if self.target:
            return []
        path = PurePosixPath(file)
        # The nearest folder above the file that is not a package.
        top = next((up for up in path.parents if not (workdir / up / "__init__.py").exists()), None)
        has_main = bool(_MAIN_BLOCK.search(_source(workdir / file)))
        is_in_package = top != path.parent
        if self.is_default and has_main and is_in_package:  # its imports may be relative
            return ["-m", ".".join(path.with_suffix("").parts)]
        if has_main and (self.is_default or not self.is_module):
            return [file if file[0] != "-" else f"./{file}"]
        choice = ["-s", str(path.parent), "-p", path.name]
        if top:
            choice += ["-t", str(top)]
        return ["-m", "unittest", "discover", *choice]

    def manual_command(self, test: str, workdir: Path) -> str:
        """Returns the command that a person would type to run one test, without the recorder."""
        file, *scopes = test.split("::", 2)
        words = self.words(file, workdir)
        name = ".".join(scopes)
        imports = "PYTHONPATH=.:$PYTHONPATH " if self.is_default and words[0] != "-m" else ""
        pattern = "*." + name.replace("[", "[[]")  # -k takes a glob, in which [[] is a literal [
        if len(scopes) < 2:  # a whole class
            pattern += ".*"
        if not scopes:
            choice = []
        elif "unittest" in [*words, *self.target.split()]:
            choice = ["-k", pattern]
        elif "." in scopes[-1]:
            # absl generates method names with dots but cannot load them. It takes -k after --.
            choice = ["--", "-k", pattern]
        else:
            choice = [name]
        return imports + self.script(self.target, shlex.join(words), last=shlex.join(choice))


def files_for(selectors: Sequence[str], workdir: Path) -> list[str]:
    """Returns the files that may hold the tests of `selectors`.

    Listing a file takes a process, which may spend seconds importing a framework, so the list is
    kept short.
    """
    files, bare = [], []
    for selector in selectors:
        if (workdir / (path := file_of(selector))).is_file():
            files.append(path)
        elif is_pattern(path) or (workdir / path).is_dir():
            folder = "." if is_pattern(path) else path
            files += (file for file, _ in _unittest_sources(workdir, folder) if is_test_file(file))
        elif not path.endswith(".py"):
            bare.append(path)
    if bare:
        files += _files_defining(bare, workdir)
    return list(dict.fromkeys(files))


def _files_defining(names: Sequence[str], workdir: Path) -> Iterator[str]:
    """Yields, for each name, the files whose class or function matches the longest start of it.

    A start is enough because generated classes and cases add a suffix to the name in the source, as
    in TestOpsCUDA and test_add0.
    """
    definitions = [
        (defined, file)
        for file, source in _unittest_sources(workdir, ".")
        for defined in re.findall(r"(?m)^\s*(?:class|def) (\w+)", source)
    ]
    for name in names:
        starts = [(defined, file) for defined, file in definitions if name.startswith(defined)]
        longest = max((len(defined) for defined, _ in starts), default=0)
        yield from (file for defined, file in starts if len(defined) == longest)


def _unittest_sources(workdir: Path, folder: str) -> Iterator[tuple[str, str]]:
    """Yields the path and text of each Python file below `folder` that seems to use unittest."""
    for parent, folders, names in os.walk(workdir / folder):
        folders[:] = sorted(f for f in folders if not f.startswith(".") and f != "site-packages")
        for file in (Path(parent, name) for name in sorted(names) if name.endswith(".py")):
            if _USES_UNITTEST.search(source := _source(file)):
                yield os.path.relpath(file, workdir), source


def _source(file: Path) -> str:
    return file.read_text(errors="replace") if file.is_file() else ""
