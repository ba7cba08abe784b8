"""Compares a test's outputs with the reference, a piece at a time, since they may be huge."""

import filecmp
from collections.abc import Mapping
from pathlib import Path

from bisector.outputs import lines
from bisector.outputs.comparison import OutputComparison
from bisector.storage import home

_SNIFFED = 8000  # bytes, as git does


def is_array(name: str) -> bool:
    return name.endswith((".npy", ".npz"))


def is_text(name: str, file: Path) -> bool:
    return not is_array(name) and b"\0" not in home.start_of(file, _SNIFFED)


def saved_in(folder: Path) -> dict[str, Path]:
    files = (file for file in sorted(folder.rglob("*")) if file.is_file())
    return {str(file.relative_to(folder)): file for file in files}


def compare(
    old: Mapping[str, Path], new: Mapping[str, Path], rules: lines.Rules, found: OutputComparison
) -> None:
    """Each side maps its outputs' names to their files."""
    for name in {**new, **old}:
        if name not in new:
            found.mismatch(f"{name} was not written")
        elif name not in old:
            found.mismatch(f"{name} is new")
        elif not filecmp.cmp(old[name], new[name], shallow=False):
            _compare_files(name, old[name], new[name], rules, found)
    filecmp.clear_cache()


def _compare_files(
    name: str, old: Path, new: Path, rules: lines.Rules, found: OutputComparison
) -> None:
    if is_array(name):
        from bisector.outputs import arrays  # NumPy is slow to import

        arrays.compare(name, old, new, found)
    elif is_text(name, old):
        lines.compare(name, old, new, rules, found)
    else:
        found.mismatch(f"{name}: its bytes differ, and no tolerance applies to a binary file")
