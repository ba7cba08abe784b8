"""Expands ${NAME} in a recipe's values, and finds the variables that a recipe refers to.

Commands, patterns and test IDs are never expanded here, since `$` means something else in them.
"""

import re
from collections.abc import Iterator, Mapping

from bisector.errors import UsageError
from bisector.recipe.schema import Recipe

Key = tuple[str | int, ...]  # the place of a value in a recipe, such as ("patches", 0, "file")

# The variables that bisector itself sets for the steps.
PROVIDED = {
    "BISECTOR_COMMIT",
    "BISECTOR_DRIVER",
    "BISECTOR_DRIVER_DIR",
    "BISECTOR_CACHE",
    "BISECTOR_SCRATCH",
    "BISECTOR_RECIPE_DIR",
    "BISECTOR_TESTS_DIR",
    "BISECTOR_ENV_FILE",
}
# ${NAME}, ${NAME:-default} or $${NAME}. The groups are the second $, the name and the default.
_REFERENCE = re.compile(r"\$(\$?)\{(\w+)(?::-([^}]*))?\}")


def expand(text: str, variables: Mapping[str, str]) -> str:
    """Replaces each ${NAME} in the text with its value. An unset variable is a `UsageError`.

    ${NAME:-default} gives the default if NAME is unset or empty. $${NAME} gives the text ${NAME}.
    """

    def value(match: re.Match[str]) -> str:
        escaped, name, default = match.groups()
        if escaped:
            return match[0][1:]
        if default is not None:
            return variables.get(name) or default
        if name not in variables:
            raise UsageError(f"${{{name}}} in {text!r} is not set")
        return variables[name]

    return _REFERENCE.sub(value, text)


def is_search_path(name: str) -> bool:
    """Returns whether this variable is a search path, which `env` may extend.

    In `PATH: /opt/bin:${PATH}`, the old value is that of the place where the step runs, which may
    be a container. So the caller need not have set it.
    """
    return name.endswith("PATH")


def references(recipe: Recipe) -> Iterator[tuple[Key, str, bool]]:
    """Yields (key, variable, whether it must be set) for each ${NAME} in the recipe."""
    expanded_fields = recipe.model_dump(
        include={
            "repo": True,
            "folder": True,
            "container": True,
            "env": True,
            "overlay": True,
            "patches": True,
            "pins": True,
            "slots": True,
            "driver": {"versions": True, "default": True, "source": {"repo", "tag"}},
            "test": {
                "workdir": True,
                "repo": True,
                "rev": True,
                "collect": True,
                "compare": {"outputs"},
            },
        }
    )
    for key, text in _strings(expanded_fields, ()):
        for match in _REFERENCE.finditer(text):
            escaped, name, default = match.groups()
            if not escaped:
                is_inherited = key == ("env", name) and is_search_path(name)
                yield key, name, default is None and not is_inherited


def _strings(value: object, key: Key) -> Iterator[tuple[Key, str]]:
    """Yields every string inside nested dicts and lists, with its key."""
    if isinstance(value, str):
        yield key, value
    elif isinstance(value, dict):
        for name, item in value.items():
            yield from _strings(item, (*key, name))
    elif isinstance(value, list):
        for position, item in enumerate(value):
            yield from _strings(item, (*key, position))
