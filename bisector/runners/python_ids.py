"""What pytest and unittest share: IDs of the form path::Class::function, and kinds of failure.

Either can thus run the tests that the other's log names.
"""

import os
import re
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from functools import cached_property
from pathlib import Path, PurePosixPath

from bisector.errors import UsageError
from bisector.model import IMPORT_PREFIX, TIMEOUT
from bisector.recipe import scripts
from bisector.runners.base import NamedTest, Runner
from bisector.runners.reports import Case, exception_name
from bisector.runners.selection import is_pattern

_FIXTURE_ERROR = re.compile(r'^failed on (?:setup|teardown) with "')
_IMPORT_ERRORS = ("ImportError", "ModuleNotFoundError")


class PythonRunner(Runner):
    def is_named(self, test: str) -> bool:
        """By itself or its function, and not by its file or a pattern. It may not xfail then."""
        module = PurePosixPath(file_of(test)).name
        names = self.short_names(test)
        return any((where, name) in self._named for where in ("", module) for name in names)

    @cached_property
    def _named(self) -> set[tuple[str, str]]:
        """Each selector's file name, if any, and what follows."""
        parts = (selector.rpartition(".py::") for selector in self.selectors)
        return {(path and f"{PurePosixPath(path).name}.py", name) for path, _, name in parts}

    def cannot_exist(self, test: str, workdir: Path) -> bool:
        return test.startswith(("-", "@")) or not (workdir / file_of(test)).is_file()

    def is_placeholder(self, listed: str) -> bool:
        return "::" not in listed

    def groups(self, test: str) -> Iterable[str]:
        path, *scopes = test.partition("[")[0].split("::")
        yield from map(str, PurePosixPath(path).parents)
        yield from ("::".join([path, *scopes[:depth]]) for depth in range(len(scopes) + 1))

    def short_names(self, test: str) -> Mapping[str, str]:
        function, bracket, parameters = test.partition("[")
        parts = function.split("::")
        names = ["::".join(parts[start:]) for start in range(1, len(parts))]
        return dict.fromkeys([*names, *(name + bracket + parameters for name in names)], function)

    def respell(self, selectors: Sequence[str], files: Callable[[], list[str]]) -> dict[str, str]:
        """IDs that were written from another folder are matched to `workdir`."""
        workdir = PurePosixPath(os.path.normpath(self.settings.workdir))
        modules = (PurePosixPath(file) for file in files() if file.endswith(".py"))
        below = [file.relative_to(workdir) for file in modules if file.is_relative_to(workdir)]
        known = {str(path) for file in below for path in (file, *file.parents[:-1])}
        nodes = {selector: self.as_node_id(selector, known) for selector in selectors}
        paths = {node: file_of(node).partition(" -")[0] for node in nodes.values()}
        matched = {path: _from_workdir(path, workdir.parts, known) for path in set(paths.values())}
        return {s: matched[paths[node]] + node[len(paths[node]) :] for s, node in nodes.items()}

    def as_node_id(self, selector: str, known: set[str]) -> str:
        """From a spelling of the runner's own. `known` has the Python files and their folders."""
        return selector

    def paths(self, test: str) -> list[str]:
        return [file_of(test), *scripts.words(f"{self.script} {test}")]

    @staticmethod
    def read_case(case: Case) -> NamedTest:
        """Where the report names no file, classes are told from modules by their capital letter."""
        parts = (case.classname or case.name).removeprefix("__main__.").split(".")
        module = case.file.removesuffix(".py").split("/")
        if parts[: len(module)] != module:
            module = list(parts)
            while case.classname and module and module[-1].lstrip("_")[:1].isupper():
                module.pop()
        scopes = [*parts[len(module) :], without_parameters(case.name)] if case.classname else []
        # PyTorch gives a bare class. The file may be a decorator's, and is then of no use.
        file = "/".join(module) + ".py" if module else case.file
        path = [file] if module or is_test_file(file) else []
        return NamedTest("::".join([*path, *scopes]), 0, failure_kind(case.message))


def file_of(test: str) -> str:
    return test.partition("[")[0].partition("::")[0]


def is_test_file(path: str) -> bool:
    return bool(re.fullmatch(r"test.*\.py|.*_tests?\.py", PurePosixPath(path).name))


def without_parameters(name: str) -> str:
    """absl prints them after a case's name: test_cast0 (width=16)."""
    return re.sub(r"^(\S*\d) \(.*\)$", r"\1", name)


def failure_kind(message: str) -> str | None:
    """The signature in a one-line summary of a failure."""
    message = _FIXTURE_ERROR.sub("", message)
    if re.match(r"worker '\w+' crashed", message):
        return "crash"
    if message.startswith("Failed: Timeout"):
        return TIMEOUT
    if message.startswith("assert "):
        return "AssertionError"
    name = exception_name(message.removesuffix('"'))
    return IMPORT_PREFIX + "ImportError" if name in _IMPORT_ERRORS else name


def _from_workdir(written: str, workdir: tuple[str, ...], known: Collection[str]) -> str:
    path = PurePosixPath(written.replace("\\", "/"))
    if is_pattern(written):
        return written
    if len(path.parts) < 2 and path.suffix != ".py":
        return str(path) if str(path) in known else written
    tails = ["/".join(path.parts[start:]) for start in range(1, len(path.parts))]
    from_above = [
        tail
        for length, tail in enumerate(tails, 1)
        if workdir and path.parts[:length][-len(workdir) :] == workdir[-length:]
    ]
    if existing := [each for each in (str(path), *from_above) if each in known]:
        return existing[0]
    from_below = sorted(each for each in known if each.endswith(f"/{path}"))
    if len(from_below) > 1:
        raise UsageError(f"{written} is ambiguous; give one of: {', '.join(from_below[:10])}")
    # From another checkout, such as CI's. A file's bare name is too little to go by.
    from_elsewhere = [
        tail for tail in tails if tail in known and ("/" in tail or path.is_absolute())
    ]
    return [*from_below, *from_above, *from_elsewhere, str(path)][0]
