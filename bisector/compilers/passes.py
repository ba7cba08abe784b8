"""A compiler's passes: how to read their list, and which options turn them off."""

import re
from collections.abc import Iterable, Iterator, Sequence
from functools import cache
from pathlib import Path
from typing import NamedTuple

import yaml

from bisector.model import Setting
from bisector.recipe.schema import Passes

NO_LIMIT = 1_000_000_000  # under this limit, a compiler runs and prints all of its passes
CHOICES_FOR_OF = "llvm", "xla", "inductor"  # what `passes --of` takes
_C_COMPILERS = "llvm", "gcc"  # those whose passes `compiler` can search


class Compiler(Passes):
    """A built-in compiler's data file: a recipe's `passes`, plus what `compiler` needs."""

    version: str | None = None  # a pattern that matches what it prints for --version
    list_options: str = ""  # the options that make it print its passes and functions
    function_pattern: str | None = None  # matches a printed function; groups `name` and `symbol`
    disable_in: str | None = None  # the option that disables {pass} in {functions}
    undefined_behaviour: tuple[str, ...] = ()  # flags that make such behaviour defined


class Pass(NamedTuple):
    """One step of a compiler's pipeline, with the function it runs on if the compiler prints it."""

    name: str
    function: str | None = None


@cache
def built_in(name: str) -> Compiler:
    """Reads the data file NAME.yaml beside this module."""
    return Compiler(**yaml.safe_load(Path(__file__).with_name(f"{name}.yaml").read_text()))


def by_version(version: str) -> Compiler | None:
    """Returns the C compiler that prints this for --version, or None if it is unknown."""
    for compiler in map(built_in, _C_COMPILERS):
        if compiler.version and re.search(compiler.version, version):
            return compiler
    return None


def listed(compiler: Passes, lines: Iterable[str]) -> list[list[Pass]]:
    """Reads the passes that can be turned off from a compiler's output, in order.

    A limit counts from 1 in each compilation, so such a compiler gets a list for each. A compiler
    whose passes are disabled by name gets a single list, which has each name once.
    """
    compilations = _compilations(compiler, lines)
    if compiler.limit:
        return compilations
    names = dict.fromkeys(each.name for passes in compilations for each in passes)
    optional = [Pass(name) for name in names if not re.fullmatch(compiler.required or "", name)]
    return [optional] if optional else []


def _compilations(compiler: Passes, lines: Iterable[str]) -> list[list[Pass]]:
    """Returns every printed pass, and starts a new list wherever the count restarts at 1."""
    compilations: list[list[Pass]] = []
    for match in filter(None, map(re.compile(compiler.pattern).search, lines)):
        groups = match.groupdict()
        if not compilations or groups.get("number") == "1":
            compilations.append([])
        passes = compilations[-1]
        function = groups.get("function") or None
        if not function and groups.get("loop") and passes:
            # A pass over a loop may not name its function, which is that of the pass before it.
            function = passes[-1].function
        passes.append(Pass(groups["name"], function))
    return compilations


def limiting(compiler: Passes, limit: int) -> str:
    """Returns the options that run only the first `limit` passes, or "" if there are none."""
    return (compiler.limit or "").replace("{limit}", str(limit))


def disabling(compiler: Passes, passes: Sequence[Pass]) -> str:
    """Returns the options that turn these passes off by name."""
    template = compiler.disable or ""
    names = [each.name for each in passes]
    if "{pass}" in template:
        return " ".join(template.replace("{pass}", name) for name in names)
    return template.replace("{passes}", compiler.between_passes.join(names))


def setting(compiler: Passes, options: str) -> Setting:
    """Returns the setting that hands these options to the compiler through its variable."""
    assert compiler.variable
    if compiler.prefix:
        options = " ".join(compiler.prefix + word for word in options.split())
    return Setting(compiler.variable, options, compiler.separator, compiler.in_build)


def workarounds(compiler: Passes, causes: Iterable[str]) -> Iterator[str]:
    """Yields the options worth trying against these passes and flags, the narrowest first."""
    causes = list(causes)
    for pattern, templates in compiler.workarounds.items():
        for found in filter(None, (re.fullmatch(pattern, cause) for cause in causes)):
            yield from map(found.expand, templates)
