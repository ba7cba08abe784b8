"""What the pytest and unittest runners share: the form of IDs, and the kinds of failure.

Both spell an ID as path::Class::function, so either can run the tests in the other's log.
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

# How pytest's report starts the message for an error in a fixture:
#     failed on setup with "ValueError: no device"
_FIXTURE_ERROR = re.compile(r'^failed on (?:setup|teardown) with "')
_IMPORT_ERRORS = ("ImportError", "ModuleNotFoundError")


class PythonRunner(Runner):
    """The base of the runners whose IDs have the form path::Class::function."""

    def is_named(self, test: str) -> bool:
        """Whether the user named this test or its function, rather than a file or a pattern.

        A named test that is expected to fail counts as an ordinary test, so its fix can be found.
        """
        module = PurePosixPath(file_of(test)).name
        names = self.short_names(test)
        return any(
            (where, name) in self._selector_parts for where in ("", module) for name in names
        )

    @cached_property
    def _selector_parts(self) -> set[tuple[str, str]]:
        """Each selector's file name without folders ("" if it has none), and the rest of it."""
        parts = set()
        for selector in self.selectors:
            path, _, name = selector.rpartition(".py::")
            parts.add((f"{PurePosixPath(path).name}.py" if path else "", name))
        return parts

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
        """Maps each selector to a node ID relative to `workdir`, wherever it was written from."""
        workdir = PurePosixPath(os.path.normpath(self.settings.workdir))
        modules = (PurePosixPath(file) for file in files() if file.endswith(".py"))
        below = [file.relative_to(workdir) for file in modules if file.is_relative_to(workdir)]
        known = {str(path) for file in below for path in (file, *file.parents[:-1])}
        nodes = {selector: self.as_node_id(selector, known) for selector in selectors}
        # A selector may have options after its path, as in `tests -k gemm`.
        paths = {node: file_of(node).partition(" -")[0] for node in nodes.values()}
        matched = {path: _from_workdir(path, workdir.parts, known) for path in set(paths.values())}
        return {s: matched[paths[node]] + node[len(paths[node]) :] for s, node in nodes.items()}

    def as_node_id(self, selector: str, known: set[str]) -> str:
        """Converts a selector from the runner's own spelling to path::Class::function.

        `known` holds the checkout's Python files and their folders.
        """
        return selector

    def paths(self, test: str) -> list[str]:
        return [file_of(test), *scripts.words(f"{self.script} {test}")]

    @staticmethod
    def read_case(case: Case) -> NamedTest:
        """Rebuilds a node ID from a case's dotted classname, such as tests.test_a.KernelTest."""
        parts = (case.classname or case.name).removeprefix("__main__.").split(".")
        module = case.file.removesuffix(".py").split("/")
        if parts[: len(module)] != module:
            # The report does not name the module's file, so tell classes by their capital letter.
            module = list(parts)
            while case.classname and module and module[-1].lstrip("_")[:1].isupper():
                module.pop()
        scopes = [*parts[len(module) :], without_parameters(case.name)] if case.classname else []
        if module:
            path = ["/".join(module) + ".py"]
        elif is_test_file(case.file):  # PyTorch gives a bare class name, and its file separately
            path = [case.file]
        else:  # the file may be that of a decorator
            path = []
        return NamedTest("::".join([*path, *scopes]), 0, failure_kind(case.message))


def file_of(test: str) -> str:
    return test.partition("[")[0].partition("::")[0]


def is_test_file(path: str) -> bool:
    return bool(re.fullmatch(r"test.*\.py|.*_tests?\.py", PurePosixPath(path).name))


def without_parameters(name: str) -> str:
    """Removes the parameters that absl prints after a name, as in `test_cast0 (width=16)`."""
    return re.sub(r"^(\S*\d) \(.*\)$", r"\1", name)


def failure_kind(message: str) -> str | None:
    """Returns the signature for a one-line summary of a failure, or None if it shows none."""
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
    """Returns a path relative to `workdir`, guessing which folder it was written from.

    Suppose that `workdir` is python, and that it contains tests/unit/test_a.py. Then all of these
    mean that file:

        python/tests/unit/test_a.py       written from above `workdir`
        unit/test_a.py                    written from below it
        /ci/src/tests/unit/test_a.py      written in another checkout
    """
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
    # A bare file name is too little to go by, unless the path is absolute.
    from_elsewhere = [
        tail for tail in tails if tail in known and ("/" in tail or path.is_absolute())
    ]
    return [*from_below, *from_above, *from_elsewhere, str(path)][0]
