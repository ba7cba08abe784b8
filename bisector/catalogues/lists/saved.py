"""bisector's own format for a mix that no plain list can express, saved for `run --env`.

After a title, each row is a `Line` as a JSON object. `"absent": true` marks a line that must not be
in effect, such as a variable that is unset.
"""

import json
from collections.abc import Sequence

from pydantic import TypeAdapter

from bisector.catalogues.lists.lines import Line, ListContext, Listing

_TITLE = "# A mix of two environments, for `bisector run --env`."


def read(rows: Sequence[str], reading: ListContext) -> Listing | None:
    """Reads a mix that `write` has saved."""
    if rows[0] != _TITLE:
        return None
    lines: list[Line] = []
    absent: list[Line] = []
    for entry in (json.loads(row) for row in rows[1:] if row.strip()):
        side = absent if entry.pop("absent", False) else lines
        side.append(TypeAdapter(Line).validate_python(entry))
    return Listing(lines, absent=absent)


def write(lines: Sequence[Line], absent: Sequence[Line]) -> str:
    """Returns the text of a saved mix that has `lines` and goes without `absent`."""
    entries = [line._asdict() for line in lines]
    entries += [{"absent": True, **line._asdict()} for line in absent]
    rows = (json.dumps({key: value for key, value in entry.items() if value}) for entry in entries)
    return "\n".join([_TITLE, *rows, ""])
