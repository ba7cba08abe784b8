"""Words what is wrong with a recipe, and suggests a fix."""

import difflib
import os
from collections.abc import Iterator
from typing import get_args

from pydantic_core import ErrorDetails

from bisector.recipe.schema import Recipe, Section
from bisector.recipe.variables import PROVIDED, Key, references

_EXPECTED = {
    "string_type": "text; put it in quotes if it holds a colon or starts with a bracket",
    "list_type": "a list, such as [a, b]",
    "dict_type": "a mapping of names to values",
    "model_type": "a mapping of keys to values",
    "bool_parsing": "true or false",
    "int_parsing": "a whole number",
}


def explain(detail: ErrorDetails) -> str:
    if detail["type"] == "extra_forbidden":
        return _suggest_key(detail["loc"])
    if detail["type"] == "literal_error":
        return f"expected {detail['ctx']['expected']}, not {detail['input']!r}"
    if detail["type"] in _EXPECTED:
        return f"expected {_EXPECTED[detail['type']]}"
    return detail["msg"].removeprefix("Value error, ")


def unset_variables(recipe: Recipe) -> Iterator[tuple[Key, str]]:
    versions = recipe.driver.versions
    known = {*PROVIDED, *recipe.env, *os.environ}
    for key, name, required in references(recipe):
        if not required or (name in known and (key != ("env", name) or name in os.environ)):
            continue
        lacking = [version for version, variables in versions.items() if name not in variables]
        if len(lacking) == len(versions):
            close = difflib.get_close_matches(name, known - {name}, n=1, cutoff=0.8)
            advice = f"export it, or write ${{{name}:-default}}"
            advice = f"did you mean {close[0]}?" if close else advice
            yield key, f"${{{name}}} is not set; {advice}"
        elif lacking:
            yield ("driver", "versions", lacking[0]), f"{name} is missing; add it for this version"


def _keys(section: type[Section], prefix: Key = ()) -> Iterator[Key]:
    for name, field in section.model_fields.items():
        yield (*prefix, name)
        for kind in (field.annotation, *get_args(field.annotation)):
            if isinstance(kind, type) and issubclass(kind, Section):
                yield from _keys(kind, (*prefix, name))


def _suggest_key(key: Key) -> str:
    *parents, name = (part for part in key if isinstance(part, str))
    known = list(_keys(Recipe))
    siblings = [str(other[-1]) for other in known if list(other[:-1]) == parents]
    if close := difflib.get_close_matches(name, siblings, n=1):
        return f"unknown key; did you mean {close[0]}?"
    if elsewhere := [".".join(map(str, other)) for other in known if other[-1] == name]:
        return f"unknown key here; did you mean {' or '.join(elsewhere)}?"
    return f"unknown key; the keys here are {', '.join(siblings)}"
