"""Digests that name stored things. They depend on values only, never on the names in our code."""

import hashlib
import json
from functools import partial
from pathlib import Path

from pydantic_core import to_jsonable_python


def digest(*parts: object) -> str:
    """Of canonical JSON. Paths are text, bytes are hexadecimal, and dataclasses are objects."""
    plain = partial(to_jsonable_python, bytes_mode="hex")
    return _hash(json.dumps(parts, sort_keys=True, separators=(",", ":"), default=plain))


def repr_digest(*parts: object) -> str:
    """Of Python's own spelling of built-in values. Only for digests that users already hold."""
    return _hash(repr(parts))


def file_digest(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def _hash(spelled: str) -> str:
    return hashlib.sha256(spelled.encode(errors="backslashreplace")).hexdigest()[:24]
