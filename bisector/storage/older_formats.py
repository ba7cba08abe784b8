"""Reads what earlier releases stored. No other module knows that there were any."""

import json
import re
import stat
from collections import namedtuple
from collections.abc import Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

from bisector.model import NoteKind
from bisector.storage import home
from bisector.storage.keys import repr_digest

_SEAL = re.compile(rb'{"version": 1, "bytes": \d+}')
_IN_WORK_FOLDER = re.compile(r"[0-9a-f]{8}(\.\w+)?|turns(\..+)?|tracked|used-engine|folder|logs")
# Release 1's keys are digests of repr(), so they depend on the names of its classes.
_Release1Revision = namedtuple("Revision", "commit tree")  # type: ignore[name-match]
_Release1Hold = namedtuple("Hold", "path commit")  # type: ignore[name-match]
_Release1OverlayFile = namedtuple("OverlayFile", "path data executable")  # type: ignore[name-match]


def is_unmarked_folder(folder: Path) -> bool:
    """Releases 1 and 2 left no mark, but the files in and beside their folders give them away."""
    if _SEAL.fullmatch(home.start_of(folder.with_name(f"{folder.name}.json"))):
        return True
    if re.fullmatch("[0-9a-f]{24}", folder.name):  # a cache entry that was being filled
        return folder.with_suffix(".use").exists() and folder.with_suffix(".fill").exists()
    with suppress(OSError):
        return bool(
            re.fullmatch("[0-9a-f]{12}", folder.name)
            and folder.with_suffix(".lock").stat().st_size == 0
            and stat.S_IMODE(folder.stat().st_mode) & 0o777 == 0o700
            and all(_IN_WORK_FOLDER.fullmatch(entry.name) for entry in folder.iterdir())
        )
    return False


def journal_entries(line: bytes, version: int, current: int) -> list[dict[str, Any]]:
    """What a line of an older journal says, as entries of the current version."""
    fields = json.loads(line, object_hook=_from_journal_1 if version == 1 else None)
    if fields["kind"] == "header":
        fields["version"] = current
    if fields["kind"] == "call":  # it held the scripts' text, and did not say what it had hidden
        fields["scripts"] = list(fields.get("scripts", ()))
        fields["redacted"] = [
            name for name, each in fields["options"].items() if "***" in str(each)
        ]
    if fields["kind"] == "stop" and version == 1:  # it did not record deliveries
        return [fields, {"kind": "delivery"}]
    return [fields]


def _from_journal_1(fields: dict[str, Any]) -> dict[str, Any]:
    """For each object of a line. It stores a point as a list, and a note as its text."""
    if {"point", "machine"} <= fields.keys() or {"point", "label"} <= fields.keys():
        names = "commit", "driver", "tree", "patches", "holds"
        fields["point"] = dict(zip(names, fields["point"], strict=True))
    if {"verdict", "notes"} <= fields.keys():
        fields["notes"] = [(NoteKind.OTHER, note) for note in fields["notes"]]
    return fields


def method_key(
    recipe: Mapping[str, object],
    variables: Mapping[str, str],
    scripts: Mapping[str, str],
    additions: Sequence[Any],
    flags: tuple[Any, ...],
) -> str:
    """Release 1's key for how points are built and judged, from the parts of today's."""
    (overlays, *others), (*switches, holds) = additions, flags
    return repr_digest(
        {section: value for section, value in recipe.items() if section != "order"},
        variables,
        scripts,
        repr_digest([_Release1OverlayFile(*file) for file in overlays], *others),
        (*switches, tuple(_Release1Hold(*hold) for hold in holds)),
    )


def search_key(command: str, scope: tuple[Any, ...], *rest: object) -> str:
    """Release 1's key for a search."""
    scope = tuple(_Release1Revision(*part) if hasattr(part, "tree") else part for part in scope)
    return repr_digest(command, scope, *rest)


def selection_key(selectors: list[str]) -> str:
    """Release 1's key for the tests of a tick."""
    return repr_digest(selectors)[:8]


def are_only_inherited_variables(differing: Sequence[str], parts: Mapping[str, str]) -> bool:
    """Release 2's keys also held the variables that a command seemed to read."""
    return all(name.startswith("the variable ") and name not in parts for name in differing)
