"""Reads lists of no known kind, such as `dpkg -l`. Only the recipe's steps can install them."""

import re
from collections import Counter
from collections.abc import Sequence

from bisector.catalogues.lists import conda, pasted
from bisector.catalogues.lists.lines import Line, Listing

# The rows above the table of `dpkg -l`.
_DPKG_HEADER = re.compile(r"Desired=|\| Status=|\|\|?/ |\+\+\+-")
# The first column of `dpkg -l`: the "ii  " of "ii  zlib1g  1:1.2.13".
_DPKG_STATUS = re.compile(r"^[hirpu][a-zA-Z]R? {2,}")
# How to recognise the formats whose lines cannot be mixed freely.
_STRUCTURED_FORMATS = {
    # It starts with {" or [{".
    "JSON": r'\A\s*[\[{][\s\[{]*"',
    # It starts and ends with a tag.
    "XML": r"\A\s*<[?!\w].*>\s*\Z",
    # It has a row `[section]`, followed by `key =`.
    "TOML or INI": r"(?m)^\[[\w. \"\[\]:-]+\][ \t\r]*\n(\s*#[^\n]*\n)*\s*[\w\".-]+ *=",
    # It has a row `key:`, followed by `- item` or by an indented key.
    "YAML": r"(?m)^[\w-]+:[ \t\r]*\n(\s*#[^\n]*\n)*(\s*- |\s+[\w-]+:)",
}


def read(content: str) -> Listing:
    """Reads any text with one entry on each line. Refuses structured formats such as JSON."""
    for name, pattern in _STRUCTURED_FORMATS.items():
        if re.search(pattern, content, re.S):
            raise ValueError(
                f"it is {name}, but not a lock file or a conda environment, and a mix of its lines "
                "would not be valid. Give a list with one entry on each line."
            )
    joined = re.sub(r" +\\\s*\n\s*", " ", content)  # a backslash continues a line
    rows = [row.strip() for row in joined.splitlines() if not pasted.is_blank_or_comment(row)]
    return Listing(named_lines([row for row in rows if not _DPKG_HEADER.match(row)]))


def named_lines(rows: Sequence[str]) -> list[Line]:
    """Turns rows into lines, each named after its first word or the package that it shows."""
    without_status = (_DPKG_STATUS.sub("", row) for row in rows)
    names = [conda.name_in_url(row) or re.split(r"[\s=]", row)[0] for row in without_status]
    return with_unique_names(rows, names)


def with_unique_names(rows: Sequence[str], names: Sequence[str]) -> list[Line]:
    """Turns rows into lines with the given names, but makes sure that no two share a name.

    Rows that would share one are named by their whole text. A whole row may recur too, as a pass
    does in a pipeline. Its repeats are then named like `dce (time 2)`.
    """
    name_counts = Counter(names)
    times_seen: Counter[str] = Counter()
    lines = []
    for row, name in zip(rows, names, strict=True):
        times_seen[row] += 1
        if name_counts[name] > 1:
            name = row if times_seen[row] == 1 else f"{row} (time {times_seen[row]})"
        lines.append(Line("other", name, row))
    return lines
