"""${NAME} in the fields of a recipe that are not commands, patterns or test IDs."""

import re
from collections.abc import Iterator, Mapping

from bisector.errors import UsageError
from bisector.recipe.schema import Recipe

Key = tuple[str | int, ...]

PROVIDED = {
    f"BISECTOR_{name}"
    for name in "COMMIT DRIVER DRIVER_DIR CACHE SCRATCH RECIPE_DIR TESTS_DIR ENV_FILE".split()  # noqa: SIM905
}
_REFERENCE = re.compile(r"\$(\$?)\{(\w+)(?::-([^}]*))?\}")


def expand(text: str, variables: Mapping[str, str]) -> str:
    """${NAME}, ${NAME:-default}, and $${NAME} for the text itself."""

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


def extends_search_path(name: str) -> bool:
    """In `PATH: /opt/bin:${PATH}`, the old value is that of the place where the step runs."""
    return name.endswith("PATH")


def references(recipe: Recipe) -> Iterator[tuple[Key, str, bool]]:
    """Each (key, variable, whether it is required) that the recipe refers to."""
    fields = recipe.model_dump(
        include={
            **dict.fromkeys(("repo", "folder", "container", "env", "overlay"), True),
            **dict.fromkeys(("patches", "pins", "slots"), True),
            "driver": {"versions": True, "default": True, "source": {"repo", "tag"}},
            "test": {
                **dict.fromkeys(("workdir", "repo", "rev", "collect"), True),
                "compare": {"outputs"},
            },
        }
    )
    for key, text in _strings(fields, ()):
        for escaped, name, default in (match.groups() for match in _REFERENCE.finditer(text)):
            if not escaped:
                inherited = key == ("env", name) and extends_search_path(name)
                yield key, name, default is None and not inherited


def _strings(value: object, key: Key) -> Iterator[tuple[Key, str]]:
    if isinstance(value, str):
        yield key, value
    elif isinstance(value, dict | list):
        for name, item in value.items() if isinstance(value, dict) else enumerate(value):
            yield from _strings(item, (*key, name))
