"""Node IDs. Arguments and progress lines spell them from the working directory, as we do.

Reports and listings spell them from pytest's rootdir. Setting that would change which conftest
files load and what they see, so it is worked out from the names instead.
"""

import os
import re
from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from pathlib import Path

from bisector.runners.python_ids import file_of
from bisector.runners.reports import Case

_Address = tuple[str, str]  # a classname and a name
_Offset = tuple[tuple[str, ...], tuple[str, ...]]


def without_group(test: str) -> str:
    """xdist's --dist loadgroup adds @group to a name."""
    return re.sub(r"@[^\]:/]*$", "", test)


def by_address(names: Iterable[str], cases: Sequence[Case]) -> dict[_Address, str]:
    """The test or module that each case of a report stands for.

    One folder is the root for them all, so the right difference between two spellings is the one
    that fits the most cases.
    """
    by_last_part: dict[str, list[tuple[list[str], str]]] = defaultdict(list)
    for name in names:
        *path, last = _parts(name)
        by_last_part[last].append((path, name))

    options: list[tuple[_Offset, _Address, str]] = []
    for case in cases:
        scopes = [*case.classname.split("."), without_group(case.name)]
        *path, last = scopes if case.classname else case.name.split(".")
        for own, name in by_last_part[last]:
            offset = _offset(own, path)
            if len(own) - len(offset[0]) >= name.partition("[")[0].count(
                "::"
            ):  # only folders differ
                options.append((offset, (case.classname, case.name), name))
    fits = Counter(offset for offset, _, _ in options)

    # The user's command may run other tests too, so each name takes only its best case.
    found: dict[_Address, str] = {}
    taken = set()
    for _, address, name in sorted(options, key=lambda o: (-fits[o[0]], sum(map(len, o[0])))):
        if address not in found and name not in taken:
            found[address] = name
            taken.add(name)
    return found


def listed_from(workdir: Path, targets: Sequence[str], listed: Sequence[str]) -> list[str]:
    """IDs from the rootdir, as IDs from `workdir`. The rootdir holds all the targets."""
    wanted = [Path(os.path.normpath(workdir / target)) for target in targets or ["."]]
    files = set(map(file_of, listed))

    def found_from(root: Path) -> tuple[int, int, bool]:
        present = [root / file for file in files if (root / file).exists()]
        asked_for = [file for file in present if any(map(file.is_relative_to, wanted))]
        return len(present), len(asked_for), root == workdir

    roots = dict.fromkeys(root for path in (workdir, *wanted) for root in (path, *path.parents))
    root = max(roots, key=found_from)
    paths = {file: os.path.relpath(root / file, workdir) for file in files}
    return [paths[file_of(test)] + test[len(file_of(test)) :] for test in listed]


def may_be_anywhere(target: str, workdir: Path) -> bool:
    """A pattern or a bare name, as opposed to a path."""
    is_path = "/" in target or target.endswith(".py") or (workdir / target).exists()
    return "*" in target or "?" in target or not is_path


def _parts(test: str) -> list[str]:
    """As pytest's report cuts an ID up."""
    function, bracket, parameters = test.partition("[")
    path, *scopes = function.split("::")
    parts = [*re.split("[./]", path.removesuffix(".py")), *scopes]
    return [*parts[:-1], parts[-1] + bracket + parameters]


def _offset(own: Sequence[str], theirs: Sequence[str]) -> _Offset:
    """What is left of each without the end that they share."""
    while own and theirs and own[-1] == theirs[-1]:
        own, theirs = own[:-1], theirs[:-1]
    return tuple(own), tuple(theirs)
