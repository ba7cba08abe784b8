"""Lists of no known kind, which only the recipe's own steps can put in effect."""

import re
from collections import Counter
from collections.abc import Sequence

from bisector.catalogues.lists import conda
from bisector.catalogues.lists.lines import Line, Listing

_DPKG_HEADER = re.compile(r"Desired=|\| Status=|\|\|?/ |\+\+\+-")
_STRUCTURES = {
    "JSON": r'\A\s*[\[{][\s\[{]*"',
    "XML": r"\A\s*<[?!\w].*>\s*\Z",
    "TOML or INI": r"(?m)^\[[\w. \"\[\]:-]+\][ \t\r]*\n(\s*#[^\n]*\n)*\s*[\w\".-]+ *=",
    "YAML": r"(?m)^[\w-]+:[ \t\r]*\n(\s*#[^\n]*\n)*(\s*- |\s+[\w-]+:)",
}


def read(content: str) -> Listing:
    if structure := structure_of(content):
        raise ValueError(
            f"it is {structure}, but no lock file or conda environment, and a mix of its lines "
            "would not be valid. Give a list with one entry on each line."
        )
    joined = re.sub(r" +\\\s*\n\s*", " ", content)
    rows = [row.strip() for row in joined.splitlines() if row.strip()[:1] not in ("", "#")]
    return Listing(named([row for row in rows if not _DPKG_HEADER.match(row)]))


def structure_of(content: str) -> str | None:
    return next(
        (name for name, sign in _STRUCTURES.items() if re.search(sign, content, re.S)), None
    )


def named(rows: Sequence[str]) -> list[Line]:
    """A line's name is its first word, or its second in `dpkg -l`. If that recurs, all of it."""
    bare = (re.sub(r"^[hirpu][a-zA-Z]R? {2,}", "", row) for row in rows)
    return with_names(rows, [conda.name_in_url(row) or re.split(r"[\s=]", row)[0] for row in bare])


def with_names(rows: Sequence[str], names: Sequence[str]) -> list[Line]:
    """A whole line may recur too, as a pass does in a pipeline. Each time has a name of its own."""
    uses, lines = Counter(names), []
    times: Counter[str] = Counter()
    for row, name in zip(rows, names, strict=True):
        times[row] += 1
        whole = row if times[row] == 1 else f"{row} (time {times[row]})"
        lines.append(Line("other", name if uses[name] == 1 else whole, row))
    return lines
