"""Digests that name stored things. They depend on values only, never on the names in our code."""

import hashlib
import json
from functools import partial
from pathlib import Path

from pydantic_core import to_jsonable_python


def digest(*parts: object) -> str:
    """Returns a digest of the parts, encoded as canonical JSON.

    Paths count as text, bytes as hexadecimal, and dataclasses as objects.
    """
    plain = partial(to_jsonable_python, bytes_mode="hex")
    return _hash(json.dumps(parts, sort_keys=True, separators=(",", ":"), default=plain))


def repr_digest(*parts: object) -> str:
    """Returns a digest of the `repr` of the parts.

    Use this only to reproduce digests that users have already stored.
    """
    return _hash(repr(parts))


def file_digest(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def _hash(text: str) -> str:
    return hashlib.sha256(text.encode(errors="backslashreplace")).hexdigest()[:24]
