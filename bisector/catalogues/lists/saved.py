"""A mix that no other kind of list can express, saved for `run --env`."""

import json
from collections.abc import Sequence

from pydantic import TypeAdapter

from bisector.catalogues.lists.lines import Line, Listing, Reading

_TITLE = "# A mix of two environments, for `bisector run --env`."


def read(rows: Sequence[str], reading: Reading) -> Listing | None:
    if rows[0] != _TITLE:
        return None
    lines: list[Line] = []
    absent: list[Line] = []
    for entry in (json.loads(row) for row in rows[1:] if row.strip()):
        side = absent if entry.pop("absent", False) else lines
        side.append(TypeAdapter(Line).validate_python(entry))
    return Listing(lines, absent=absent)


def write(lines: Sequence[Line], absent: Sequence[Line]) -> str:
    entries = [line._asdict() for line in lines]
    entries += [{"absent": True, **line._asdict()} for line in absent]
    rows = (json.dumps({k: v for k, v in each.items() if v}) for each in entries)
    return "\n".join([_TITLE, *rows, ""])
