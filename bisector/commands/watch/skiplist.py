"""Finds the entries of a skip list that pass now, and writes the list without them."""

import json
import re
from collections import defaultdict
from collections.abc import Callable, Collection, Mapping, Sequence
from pathlib import Path

from bisector.catalogues.versions import natural_order
from bisector.commands.watch.state import TestRecord
from bisector.conclusions import Cleared
from bisector.runners.base import NamedTest
from bisector.runners.idfiles import IdFile
from bisector.storage import home


def cleared_lines(
    skip_list: IdFile,
    expansion: Mapping[str, Sequence[str]],
    record_if_cleared: Callable[[str], TestRecord | None],
    gpu: str,
) -> dict[int, Cleared]:
    """Returns the lines that can leave a skip list, by their numbers.

    A line can go if it applies to this GPU, and `record_if_cleared` gives a record for each of its
    tests.
    """
    by_line: dict[int, list[NamedTest]] = defaultdict(list)
    for entry in skip_list.entries:
        by_line[entry.line].append(entry)
    cleared = {}
    for number, entries in by_line.items():
        tests = [test for entry in entries for test in expansion.get(entry.test, [entry.test])]
        records = list(filter(None, map(record_if_cleared, tests)))
        if len(records) == len(tests) and _applies_to_gpu(entries[0].scope, gpu):
            drivers = natural_order([each.streak_driver for each in records if each.streak_driver])
            name = " ".join(entry.test for entry in entries)
            since_driver = drivers[-1] if drivers else None
            cleared[number] = Cleared(name, since_driver, min(each.streak for each in records))
    return cleared


def write_without(skip_list: IdFile, lines: Collection[int], target: Path) -> None:
    """Writes the skip list to `target`, without the lines of these numbers.

    All else stays byte for byte: comments, order, line endings and encoding. The list is read
    again, since someone may have edited it during the scheduled run.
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
    """Decodes a file, and returns its lines with their line endings."""
    content = data.decode(json.detect_encoding(data), "surrogateescape")
    return re.findall(r"[^\r\n]*(?:\r\n|\r|\n)|[^\r\n]+", content)


def _applies_to_gpu(scope: str | None, gpu: str) -> bool:
    """Says whether an entry's scope fits a GPU. Whole words are compared, so A10 is not A100."""

    def words(name: str) -> set[str]:
        return set(re.findall(r"[a-z0-9]+", name.lower()))

    return scope is None or words(scope) <= words(gpu)
