"""Reads a recipe file, and says where each mistake in it is."""

from pathlib import Path
from typing import Any

import yaml
from pydantic import ValidationError

from bisector import text
from bisector.errors import UsageError
from bisector.recipe.mistakes import explain, unset_variables
from bisector.recipe.schema import Recipe
from bisector.recipe.variables import Key

MAX_BYTES = 256 * 1024
MAX_DEPTH = 16
MAX_VALUES = 20_000  # counted with aliases expanded


def load(path: Path) -> Recipe:
    document = _Document(path)
    try:
        recipe = Recipe.model_validate(document.data)
    except ValidationError as error:
        mistakes = [(detail["loc"], explain(detail)) for detail in error.errors()]
    else:
        mistakes = list(unset_variables(recipe))
    if mistakes:
        raise UsageError("\n".join(document.locate(*mistake) for mistake in mistakes[:10]))
    return recipe


class _Document:
    """YAML with every scalar kept as typed, so that 914.20 is not 914.2."""

    def __init__(self, path: Path) -> None:
        self._path = path
        self._lines: dict[Key, int] = {(): 1}
        self._values = 0
        try:
            with path.open("rb") as file:
                raw = file.read(MAX_BYTES + 1)
        except OSError as error:
            raise UsageError(f"cannot read the recipe {path}: {error.strerror}") from error
        if len(raw) > MAX_BYTES:
            raise UsageError(f"{path}: a recipe may have at most {MAX_BYTES // 1024} KiB")
        self.data = self._convert(self._parse(text.decode(raw)), ())

    def locate(self, key: Key, message: str) -> str:
        while key not in self._lines:
            missing, key = key[-1], key[:-1]
            if message == "Field required":
                message = f"the key {missing} is required"
        name = "".join(f"[{part}]" if isinstance(part, int) else f".{part}" for part in key)
        return f"{self._path}:{self._lines[key]}: {name[1:] + ': ' if key else ''}{message}"

    def _parse(self, source: str) -> yaml.Node:
        try:
            self._refuse_deep_nesting(source)
            root: yaml.Node | None = yaml.compose(source, yaml.SafeLoader)
        except yaml.MarkedYAMLError as error:
            line = error.problem_mark.line + 1 if error.problem_mark else 1
            advice = "check the indentation, and quote values that hold ': ' or ' #'"
            if "'\\t'" in str(error.problem):
                advice = "indent with spaces, not tabs"
            elif "\xa0" in source:
                advice = "replace its no-break spaces with plain ones"
            problem = " ".join(filter(None, (error.context, error.problem)))
            raise UsageError(f"{self._path}:{line}: not YAML: {problem}; {advice}") from error
        except yaml.YAMLError as error:
            raise UsageError(f"{self._path}: not YAML: {error}") from error
        if root is None:
            raise UsageError(f"{self._path}: the recipe is empty; `bisector init` writes one")
        return root

    def _refuse_deep_nesting(self, source: str) -> None:
        depth = 0
        for event in yaml.parse(source, yaml.SafeLoader):
            depth += isinstance(event, yaml.CollectionStartEvent)
            depth -= isinstance(event, yaml.CollectionEndEvent)
            if depth > MAX_DEPTH:
                line = event.start_mark.line + 1 if event.start_mark else 1
                raise UsageError(f"{self._path}:{line}: nested more than {MAX_DEPTH} levels deep")

    def _convert(self, node: yaml.Node, key: Key) -> Any:
        self._values += 1
        if self._values > MAX_VALUES or len(key) > MAX_DEPTH:
            limits = f"{MAX_VALUES} values and {MAX_DEPTH} levels"
            raise UsageError(f"{self._path}: with aliases expanded, it passes {limits}")
        self._lines.setdefault(key, node.start_mark.line + 1)
        if isinstance(node, yaml.SequenceNode):
            return [self._convert(item, (*key, index)) for index, item in enumerate(node.value)]
        if isinstance(node, yaml.MappingNode):
            return self._convert_mapping(node, key)
        if "\ufffd" in node.value or "\0" in node.value:
            raise UsageError(self.locate(key, "holds bytes that are not text; save it as UTF-8"))
        return None if node.tag.endswith(":null") else node.value

    def _convert_mapping(self, node: yaml.MappingNode, key: Key) -> dict[str, Any]:
        merged: dict[str, Any] = {}
        own: dict[str, Any] = {}
        for name_node, value_node in node.value:
            if not isinstance(name_node, yaml.ScalarNode):
                raise UsageError(self.locate(key, "a key must be text; is a quote missing?"))
            name = name_node.value
            self._lines[(*key, name)] = name_node.start_mark.line + 1
            if name in own:
                raise UsageError(self.locate((*key, name), "this key appears twice; keep one"))
            value = self._convert(value_node, (*key, name))
            if name == "<<" and isinstance(value, dict):
                merged |= value
            else:
                own[name] = value
        # An empty value means the default, except where the key alone says something.
        if key == ("driver", "versions"):
            return merged | own
        if not key and own.get("container", "") is None:
            own["container"] = {}
        if key == ("env",):
            own = {name: value or "" for name, value in own.items()}
        return {name: value for name, value in (merged | own).items() if value is not None}
