"""Translates between the two ways in which pytest spells a node ID.

Arguments and progress lines are relative to the working directory, and so are bisector's IDs.
Reports and listings are relative to pytest's rootdir. If pytest runs in python/ and its rootdir is
the folder above, then tests/test_a.py::test_b has the classname python.tests.test_a in the report.

Setting the rootdir would change which conftest files load and what they see. So the difference
between the two spellings is worked out from the names instead.
"""

import os
import re
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

from bisector.runners.python_ids import file_of
from bisector.runners.reports import Case

_Address = tuple[str, str]  # the classname and name of a case in a report
# The leading parts in which an ID and a case differ: first the ID's, then the case's.
_Offset = tuple[tuple[str, ...], tuple[str, ...]]


class _Pairing(NamedTuple):
    """A case of a report, and a test or module that it may stand for."""

    offset: _Offset
    address: _Address
    name: str


def without_group(test: str) -> str:
    """Removes the @group that xdist's `--dist loadgroup` adds to an ID."""
    return re.sub(r"@[^\]:/]*$", "", test)


def match_cases(names: Iterable[str], cases: Sequence[Case]) -> dict[_Address, str]:
    """Maps the cases of a report to the tests or modules, among `names`, that they stand for.

    All cases share one rootdir, so the right offset is the one that fits the most cases. Of two
    offsets that fit equally many, the shorter wins.
    """
    candidates = list(_candidates(names, cases))
    votes = Counter(candidate.offset for candidate in candidates)
    candidates.sort(key=lambda each: (-votes[each.offset], sum(map(len, each.offset))))

    # The user's command may run other tests too, so each name takes only its best case.
    found: dict[_Address, str] = {}
    taken = set()
    for _, address, name in candidates:
        if address not in found and name not in taken:
            found[address] = name
            taken.add(name)
    return found


def _candidates(names: Iterable[str], cases: Sequence[Case]) -> Iterator[_Pairing]:
    """Pairs each case with every name that differs from it only in its path."""
    by_last_part: dict[str, list[tuple[list[str], str]]] = defaultdict(list)
    for name in names:
        *name_path, last = _report_parts(name)
        by_last_part[last].append((name_path, name))

    for case in cases:
        scopes = [*case.classname.split("."), without_group(case.name)]
        *case_path, last = scopes if case.classname else case.name.split(".")
        for name_path, name in by_last_part[last]:
            offset = _offset(name_path, case_path)
            shared_parts = len(name_path) - len(offset[0])
            module_and_classes = name.partition("[")[0].count("::")
            if shared_parts >= module_and_classes:
                yield _Pairing(offset, (case.classname, case.name), name)


def relative_to_workdir(workdir: Path, targets: Sequence[str], listed: Sequence[str]) -> list[str]:
    """Converts listed IDs from relative to the rootdir to relative to `workdir`.

    The rootdir contains all the targets. Of the folders at or above them and `workdir`, it is taken
    to be the one from which the most listed files exist.
    """
    wanted = [Path(os.path.normpath(workdir / target)) for target in targets or ["."]]
    files = set(map(file_of, listed))

    def score(root: Path) -> tuple[int, int, bool]:
        present = [root / file for file in files if (root / file).exists()]
        asked_for = [file for file in present if any(map(file.is_relative_to, wanted))]
        return len(present), len(asked_for), root == workdir

    roots = dict.fromkeys(root for path in (workdir, *wanted) for root in (path, *path.parents))
    root = max(roots, key=score)
    paths = {file: os.path.relpath(root / file, workdir) for file in files}
    return [paths[file_of(test)] + test[len(file_of(test)) :] for test in listed]


def may_be_anywhere(target: str, workdir: Path) -> bool:
    """Whether a target is a pattern or a bare name, which any file may match, and not a path."""
    is_path = "/" in target or target.endswith(".py") or (workdir / target).exists()
    return "*" in target or "?" in target or not is_path


def _report_parts(test: str) -> list[str]:
    """Splits an ID into folders, module, classes and function, as pytest's report does."""
    function, bracket, parameters = test.partition("[")
    path, *scopes = function.split("::")
    parts = [*re.split("[./]", path.removesuffix(".py")), *scopes]
    return [*parts[:-1], parts[-1] + bracket + parameters]


def _offset(ours: Sequence[str], theirs: Sequence[str]) -> _Offset:
    """Returns what is left of two paths once their common ending is removed."""
    while ours and theirs and ours[-1] == theirs[-1]:
        ours, theirs = ours[:-1], theirs[:-1]
    return tuple(ours), tuple(theirs)
