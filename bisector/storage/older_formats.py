"""Reads what earlier releases of bisector stored. No other module knows about their formats."""

import json
import re
import stat
from collections import namedtuple
from collections.abc import Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

from bisector.conclusions import NoteKind
from bisector.storage import home
from bisector.storage.keys import repr_digest

# The content of the file that marks a cache entry as complete.
_SEAL = re.compile(rb'{"version": 1, "bytes": \d+}')
# The names that a work folder could hold, such as 0a1b2c3d, turns or logs.
_IN_WORK_FOLDER = re.compile(r"[0-9a-f]{8}(\.\w+)?|turns(\..+)?|tracked|used-engine|folder|logs")
# Release 1's keys are digests of repr(), so they depend on the names of its classes.
_Release1Revision = namedtuple("Revision", "commit tree")  # type: ignore[name-match]
_Release1Hold = namedtuple("Hold", "path commit")  # type: ignore[name-match]
_Release1OverlayFile = namedtuple("OverlayFile", "path data executable")  # type: ignore[name-match]


def is_unmarked_folder(folder: Path) -> bool:
    """Returns whether release 1 or 2 made this folder.

    They wrote no ownership marker, so their folders are recognised by the files in and beside them.
    """
    if _SEAL.fullmatch(home.start_of(folder.with_name(f"{folder.name}.json"))):
        return True
    if re.fullmatch("[0-9a-f]{24}", folder.name):  # a cache entry that was being filled
        return folder.with_suffix(".use").exists() and folder.with_suffix(".fill").exists()
    with suppress(OSError):  # the work folder of a search
        return bool(
            re.fullmatch("[0-9a-f]{12}", folder.name)
            and folder.with_suffix(".lock").stat().st_size == 0
            and stat.S_IMODE(folder.stat().st_mode) & 0o777 == 0o700
            and all(_IN_WORK_FOLDER.fullmatch(entry.name) for entry in folder.iterdir())
        )
    return False


def journal_entries(line: bytes, version: int, current: int) -> list[dict[str, Any]]:
    """Converts one line of an older journal to the fields of entries in the `current` version."""
    fields = json.loads(line, object_hook=_upgrade_version_1_object if version == 1 else None)
    if fields["kind"] == "header":
        fields["version"] = current
    if fields["kind"] == "call":
        # Older versions stored each script's text too, and did not list the redacted options.
        fields["scripts"] = list(fields.get("scripts", ()))
        fields["redacted"] = [
            name for name, each in fields["options"].items() if "***" in str(each)
        ]
    if fields["kind"] == "stop" and version == 1:  # version 1 did not record deliveries
        return [fields, {"kind": "delivery"}]
    return [fields]


def _upgrade_version_1_object(fields: dict[str, Any]) -> dict[str, Any]:
    """Converts one JSON object of version 1, which stored a point as a list and a note as text."""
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
    """Returns release 1's key for how points are built and judged, from the current key's parts."""
    overlays, *others = additions
    *switches, holds = flags
    return repr_digest(
        {section: value for section, value in recipe.items() if section != "order"},
        variables,
        scripts,
        repr_digest([_Release1OverlayFile(*file) for file in overlays], *others),
        (*switches, tuple(_Release1Hold(*hold) for hold in holds)),
    )


def search_key(command: str, scope: tuple[Any, ...], *rest: object) -> str:
    """Returns release 1's key for a search."""
    scope = tuple(_Release1Revision(*part) if hasattr(part, "tree") else part for part in scope)
    return repr_digest(command, scope, *rest)


def selection_key(selectors: list[str]) -> str:
    """Returns release 1's key for the tests of a scheduled run."""
    return repr_digest(selectors)[:8]


def are_only_inherited_variables(differing: Sequence[str], parts: Mapping[str, str]) -> bool:
    """Returns whether the `differing` parts of two keys are all variables that `parts` lacks.

    Release 2's keys also held the variables that a command seemed to read. Current keys do not.
    """
    return all(name.startswith("the variable ") and name not in parts for name in differing)
