"""Reads a recipe file, and reports each mistake in it with its line number."""

from pathlib import Path
from typing import Any

import yaml
from pydantic import ValidationError

from bisector import text
from bisector.errors import UsageError
from bisector.recipe.mistakes import explain, unset_variables
from bisector.recipe.schema import Recipe
from bisector.recipe.variables import Key

# These limits keep a wrong or malicious file from exhausting the memory or the stack.
MAX_BYTES = 256 * 1024
MAX_DEPTH = 16
MAX_VALUES = 20_000  # counted with aliases expanded
_MAX_MISTAKES = 10  # how many are reported at once


def load(path: Path) -> Recipe:
    """Reads and validates a recipe. Raises a `UsageError` that lists any mistakes."""
    document = _Document(path)
    try:
        recipe = Recipe.model_validate(document.data)
    except ValidationError as error:
        mistakes = [(detail["loc"], explain(detail)) for detail in error.errors()]
    else:
        mistakes = list(unset_variables(recipe))
    if mistakes:
        messages = (document.locate(key, message) for key, message in mistakes[:_MAX_MISTAKES])
        raise UsageError("\n".join(messages))
    return recipe


class _Document:
    """A parsed YAML file that remembers the line of each key.

    Every scalar stays the text that was typed, so that the version 914.20 does not become 914.2.
    """

    def __init__(self, path: Path) -> None:
        self._path = path
        self._lines: dict[Key, int] = {(): 1}  # the line number of each key
        self._value_count = 0
        try:
            with path.open("rb") as file:
                raw = file.read(MAX_BYTES + 1)
        except OSError as error:
            raise UsageError(f"cannot read the recipe {path}: {error.strerror}") from error
        if len(raw) > MAX_BYTES:
            raise UsageError(f"{path}: a recipe may have at most {MAX_BYTES // 1024} KiB")
        self.data = self._convert(self._parse(text.decode(raw)), ())

    def locate(self, key: Key, message: str) -> str:
        """Prefixes a message with its place, as in `bisector.yaml:7: patches[0].file: ...`.

        A key that the file lacks is reported at the nearest enclosing key.
        """
        while key not in self._lines:
            missing, key = key[-1], key[:-1]
            if message == "Field required":
                message = f"the key {missing} is required"
        name = "".join(f"[{part}]" if isinstance(part, int) else f".{part}" for part in key)
        if key:
            message = f"{name[1:]}: {message}"
        return f"{self._path}:{self._lines[key]}: {message}"

    def _parse(self, source: str) -> yaml.Node:
        """Parses the YAML into nodes. A syntax error is reported with its likely cause."""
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
        """Checks the depth before PyYAML builds the tree, which it does by recursion."""
        depth = 0
        for event in yaml.parse(source, yaml.SafeLoader):
            if isinstance(event, yaml.CollectionStartEvent):
                depth += 1
            elif isinstance(event, yaml.CollectionEndEvent):
                depth -= 1
            if depth > MAX_DEPTH:
                line = event.start_mark.line + 1 if event.start_mark else 1
                raise UsageError(f"{self._path}:{line}: nested more than {MAX_DEPTH} levels deep")

    def _convert(self, node: yaml.Node, key: Key) -> Any:
        """Turns a node into lists, dicts, strings and None, and records the line of each key."""
        self._value_count += 1
        if self._value_count > MAX_VALUES or len(key) > MAX_DEPTH:
            limits = f"{MAX_VALUES} values and {MAX_DEPTH} levels"
            raise UsageError(
                f"{self._path}: with aliases expanded, it exceeds the limits of {limits}"
            )
        self._lines.setdefault(key, node.start_mark.line + 1)
        if isinstance(node, yaml.SequenceNode):
            return [self._convert(item, (*key, index)) for index, item in enumerate(node.value)]
        if isinstance(node, yaml.MappingNode):
            return self._convert_mapping(node, key)
        if "\ufffd" in node.value or "\0" in node.value:
            raise UsageError(self.locate(key, "holds bytes that are not text; save it as UTF-8"))
        return None if node.tag.endswith(":null") else node.value

    def _convert_mapping(self, node: yaml.MappingNode, key: Key) -> dict[str, Any]:
        merged: dict[str, Any] = {}  # from YAML's merge key `<<`; the mapping's own keys win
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
        # A key with no value is dropped, so that its default applies. There are three exceptions.
        if key == ("driver", "versions"):  # a version with no variables is still a version
            return merged | own
        if not key and "container" in own and own["container"] is None:
            own["container"] = {}  # this is reported as a mistake, and does not mean the host
        if key == ("env",):  # the variable is set to ""
            own = {name: value or "" for name, value in own.items()}
        return {name: value for name, value in (merged | own).items() if value is not None}
