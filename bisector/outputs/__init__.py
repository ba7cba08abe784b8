"""Compares a test's outputs with the reference, for `--compare`.

Outputs may be huge, so they are read a piece at a time. Throughout this package, `old` is the
reference, and `new` is the output of the run that is being judged.
"""

import filecmp
from collections.abc import Mapping
from pathlib import Path

from bisector.outputs import lines
from bisector.outputs.comparison import OutputComparison
from bisector.storage import home

_SNIFFED_BYTES = 8000  # as in git, a file is binary if a NUL comes this early


def is_array(name: str) -> bool:
    return name.endswith((".npy", ".npz"))


def is_text(name: str, file: Path) -> bool:
    return not is_array(name) and b"\0" not in home.start_of(file, _SNIFFED_BYTES)


def saved_in(folder: Path) -> dict[str, Path]:
    """Maps the name of each file below `folder`, relative to that folder, to its path."""
    files = (file for file in sorted(folder.rglob("*")) if file.is_file())
    return {str(file.relative_to(folder)): file for file in files}


def compare(
    old: Mapping[str, Path],
    new: Mapping[str, Path],
    rules: lines.TextRules,
    comparison: OutputComparison,
) -> None:
    """Records in `comparison` how two sets of outputs differ. Each maps names to files."""
    for name in {**new, **old}:
        if name not in new:
            comparison.mismatch(f"{name} was not written")
        elif name not in old:
            comparison.mismatch(f"{name} is new")
        elif not filecmp.cmp(old[name], new[name], shallow=False):
            _compare_files(name, old[name], new[name], rules, comparison)
    filecmp.clear_cache()


def _compare_files(
    name: str, old: Path, new: Path, rules: lines.TextRules, comparison: OutputComparison
) -> None:
    if is_array(name):
        from bisector.outputs import arrays  # NumPy is slow to import

        arrays.compare(name, old, new, comparison)
    elif is_text(name, old):
        lines.compare(name, old, new, rules, comparison)
    else:
        comparison.mismatch(f"{name}: its bytes differ, and no tolerance applies to a binary file")
