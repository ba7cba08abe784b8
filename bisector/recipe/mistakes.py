"""Explains what is wrong with a recipe in plain words, and suggests a fix."""

import difflib
import os
from collections.abc import Iterator
from typing import get_args

from pydantic_core import ErrorDetails

from bisector.recipe.schema import Recipe, Section
from bisector.recipe.variables import PROVIDED, Key, references

# What the user should have written, for each of pydantic's error types.
_EXPECTED = {
    "string_type": "text; put it in quotes if it holds a colon or starts with a bracket",
    "list_type": "a list, such as [a, b]",
    "dict_type": "a mapping of names to values",
    "model_type": "a mapping of keys to values",
    "bool_parsing": "true or false",
    "int_parsing": "a whole number",
}


def explain(detail: ErrorDetails) -> str:
    """Rewords one of pydantic's validation errors for the author of a recipe."""
    if detail["type"] == "extra_forbidden":
        return _suggest_key(detail["loc"])
    if detail["type"] == "literal_error":
        return f"expected {detail['ctx']['expected']}, not {detail['input']!r}"
    if detail["type"] in _EXPECTED:
        return f"expected {_EXPECTED[detail['type']]}"
    return detail["msg"].removeprefix("Value error, ")


def unset_variables(recipe: Recipe) -> Iterator[tuple[Key, str]]:
    """Yields a key and a message for each ${NAME} in the recipe that would have no value."""
    versions = recipe.driver.versions
    known = {*PROVIDED, *recipe.env, *os.environ}
    for key, name, required in references(recipe):
        # Under `env`, `A: ${A}` does not define the A that it refers to. The caller must set it.
        refers_to_itself = key == ("env", name)
        is_set = name in (os.environ if refers_to_itself else known)
        if is_set or not required:
            continue
        lacking = [version for version, variables in versions.items() if name not in variables]
        if len(lacking) == len(versions):  # no driver version sets it either
            if close := difflib.get_close_matches(name, known - {name}, n=1, cutoff=0.8):
                advice = f"did you mean {close[0]}?"
            else:
                advice = f"export it, or write ${{{name}:-default}}"
            yield key, f"${{{name}}} is not set; {advice}"
        elif lacking:
            yield ("driver", "versions", lacking[0]), f"{name} is missing; add it for this version"


def _all_keys(section: type[Section], prefix: Key = ()) -> Iterator[Key]:
    """Yields every key that the schema allows in a section, those of its subsections included."""
    for name, field in section.model_fields.items():
        yield (*prefix, name)
        for kind in (field.annotation, *get_args(field.annotation)):
            if isinstance(kind, type) and issubclass(kind, Section):
                yield from _all_keys(kind, (*prefix, name))


def _suggest_key(key: Key) -> str:
    """Returns the message for an unknown key, which may be a typo or be in the wrong section."""
    *parents, name = (part for part in key if isinstance(part, str))
    known = list(_all_keys(Recipe))
    siblings = [str(other[-1]) for other in known if list(other[:-1]) == parents]
    if close := difflib.get_close_matches(name, siblings, n=1):
        return f"unknown key; did you mean {close[0]}?"
    if elsewhere := [".".join(map(str, other)) for other in known if other[-1] == name]:
        return f"unknown key here; did you mean {' or '.join(elsewhere)}?"
    return f"unknown key; the keys here are {', '.join(siblings)}"
