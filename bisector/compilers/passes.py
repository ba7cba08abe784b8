"""A compiler's passes: how to read their list, and which options turn them off."""

import re
from collections.abc import Iterable, Iterator, Sequence
from functools import cache
from pathlib import Path
from typing import NamedTuple

import yaml

from bisector.model import Setting
from bisector.recipe.schema import Passes

NO_LIMIT = 1_000_000_000
OF_PASSES = "llvm", "xla", "inductor"  # the choices of `passes --of`
_OF_C = "llvm", "gcc"


class Compiler(Passes):
    """A data file. Beyond what a recipe can say, it has what `bisector compiler` needs."""

    version: str | None = None  # matches what it prints for --version
    list_options: str = ""  # make it print its passes and functions
    function_pattern: str | None = None  # with the groups `name` and `symbol`
    disable_in: str | None = None  # disables {pass} in {functions}
    undefined_behaviour: tuple[str, ...] = ()  # flags that give a meaning to what has none


class Pass(NamedTuple):
    name: str
    function: str | None = None


@cache
def built_in(name: str) -> Compiler:
    return Compiler(**yaml.safe_load(Path(__file__).with_name(f"{name}.yaml").read_text()))


def by_version(version: str) -> Compiler | None:
    known = map(built_in, _OF_C)
    return next((each for each in known if each.version and re.search(each.version, version)), None)


def listed(compiler: Passes, lines: Iterable[str]) -> list[list[Pass]]:
    """The passes that can be turned off, in order. A limit counts anew in each compilation."""
    compilations: list[list[Pass]] = [[]]
    for found in filter(None, map(re.compile(compiler.pattern).search, lines)):
        groups, passes = found.groupdict(), compilations[-1]
        if groups.get("number") == "1" and passes:
            compilations.append(passes := [])
        # A pass over a loop may not name its function, which is that of the pass before it.
        outer = passes[-1].function if groups.get("loop") and passes else None
        passes.append(Pass(groups["name"], groups.get("function") or outer))
    if compiler.limit:
        return list(filter(None, compilations))
    names = dict.fromkeys(each.name for passes in compilations for each in passes)
    optional = [Pass(name) for name in names if not re.fullmatch(compiler.required or "", name)]
    return [optional] if optional else []


def limiting(compiler: Passes, limit: int) -> str:
    return (compiler.limit or "").replace("{limit}", str(limit))


def disabling(compiler: Passes, passes: Sequence[Pass]) -> str:
    template, names = compiler.disable or "", [each.name for each in passes]
    if "{pass}" in template:
        return " ".join(template.replace("{pass}", name) for name in names)
    return template.replace("{passes}", compiler.between_passes.join(names))


def setting(compiler: Passes, options: str) -> Setting:
    """For a compiler that takes its options from a variable."""
    assert compiler.variable
    if compiler.prefix:
        options = " ".join(compiler.prefix + word for word in options.split())
    return Setting(compiler.variable, options, compiler.separator, compiler.in_build)


def workarounds(compiler: Passes, causes: Iterable[str]) -> Iterator[str]:
    """The options worth trying against these passes and flags, the narrowest first."""
    causes = list(causes)
    for pattern, templates in compiler.workarounds.items():
        for found in filter(None, (re.fullmatch(pattern, cause) for cause in causes)):
            yield from map(found.expand, templates)
