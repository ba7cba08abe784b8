"""Which entries of a skip list pass now, and the list without them."""

import json
import re
from collections import defaultdict
from collections.abc import Callable, Collection, Mapping, Sequence
from pathlib import Path

from bisector.catalogues.versions import natural_order
from bisector.commands.watch.state import TestRecord
from bisector.model import Cleared
from bisector.runners.base import NamedTest
from bisector.runners.idfiles import IdFile
from bisector.storage import home


def cleared_lines(
    skip_list: IdFile,
    expansion: Mapping[str, Sequence[str]],
    proven: Callable[[str], TestRecord | None],
    gpu: str,
) -> dict[int, Cleared]:
    """By line number: the entries for this hardware whose every test is `proven` to pass."""
    by_line: dict[int, list[NamedTest]] = defaultdict(list)
    for entry in skip_list.entries:
        by_line[entry.line].append(entry)
    cleared = {}
    for number, entries in by_line.items():
        tests = [test for entry in entries for test in expansion.get(entry.test, [entry.test])]
        records = list(filter(None, map(proven, tests)))
        if len(records) == len(tests) and _is_for(entries[0].scope, gpu):
            drivers = natural_order([s.streak_driver for s in records if s.streak_driver])
            name = " ".join(entry.test for entry in entries)
            cleared[number] = Cleared(
                name, drivers[-1] if drivers else None, min(s.streak for s in records)
            )
    return cleared


def write_without(skip_list: IdFile, lines: Collection[int], target: Path) -> None:
    """All else stays byte for byte: comments, order, line endings, encoding.

    The list is read again, since someone may have edited it during the tick.
    """
    cleared = {
        row.strip() for number, row in enumerate(_rows(skip_list.data), 1) if number in lines
    }
    source = Path(skip_list.name)
    data = source.read_bytes() if source.is_file() else skip_list.data
    kept = "".join(row for row in _rows(data) if row.strip() not in cleared)
    new = kept.encode(json.detect_encoding(data), "surrogateescape")
    if target.exists() and not target.is_file():  # such as /dev/stdout
        target.write_bytes(new)
    elif not target.exists() or target.read_bytes() != new:
        target.parent.mkdir(parents=True, exist_ok=True)
        home.write_atomically(target, new)


def _rows(data: bytes) -> list[str]:
    """With their line endings."""
    content = data.decode(json.detect_encoding(data), "surrogateescape")
    return re.findall(r"[^\r\n]*(?:\r\n|\r|\n)|[^\r\n]+", content)


def _is_for(scope: str | None, gpu: str) -> bool:
    """By whole words: A10 is not A100."""

    def words(name: str) -> set[str]:
        return set(re.findall(r"[a-z0-9]+", name.lower()))

    return scope is None or words(scope) <= words(gpu)
