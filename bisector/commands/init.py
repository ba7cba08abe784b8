"""`bisector init`: copies a template's recipe and Dockerfile into the user's project."""

import difflib
import os
import re
from pathlib import Path

from bisector.errors import UsageError

_TEMPLATE_FOLDER = Path(__file__).parent.parent / "templates"
_CLUE_FILES = "README* CMakeLists.txt pyproject.toml setup.py requirements*.txt WORKSPACE* *.bazel"

# Each template has a summary and a clue: a pattern for the names or the text of such a project's
# files. The first template whose clue matches is suggested. The last clue matches any project.
TEMPLATES = {
    "tenstorrent": ("image tags; hugepages, board reset, watcher logs", r"tenstorrent|tt[-_]metal"),
    "intel-gpu": ("Intel's driver by package versions; pytest", r"\bxpu\b|level.zero|oneapi"),
    "cudnn": ("cuDNN package versions; Bazel and GoogleTest", r"^WORKSPACE|^MODULE\.bazel"),
    "cuda-pytest": ("image tags; GPUs, pytest, waives", r"\bcuda\b|nvidia|tensorrt"),
    "cmake-ctest": ("commits only; CMake and CTest", r"enable_testing|include\(CTest|add_test"),
    "gcc-cmake": ("compiler versions; CMake, ccache, test scripts", r"^CMakeLists\.txt"),
    "pip-package": ("any wheel's versions; no container", r""),
}


def suggest(folder: Path) -> str:
    """Returns the name of the template that best fits the project in this folder."""
    files = [file for name in _CLUE_FILES.split() for file in folder.glob(name) if file.is_file()]
    contents = "\n".join(f"{file.name}\n{file.read_text(errors='replace')}" for file in files)
    return next(
        name
        for name, (_, clue) in TEMPLATES.items()
        if re.search(clue, contents, re.IGNORECASE | re.MULTILINE)
    )


def write(name: str, folder: Path) -> list[Path]:
    """Copies a template's files into the folder, and returns their paths. Overwrites nothing."""
    names = list(TEMPLATES)
    if name not in names:
        close = difflib.get_close_matches(name, names, n=1)
        hint = f"did you mean {close[0]}?" if close else f"there are: {', '.join(names)}"
        raise UsageError(f"no template {name!r}; {hint}")
    files = {folder / file.name: file for file in sorted((_TEMPLATE_FOLDER / name).iterdir())}
    if taken := [target.name for target in files if os.path.lexists(target)]:
        raise UsageError(
            f"{' and '.join(taken)} would be overwritten; move away what is there first"
        )
    for target, file in files.items():
        target.write_bytes(file.read_bytes())
    return list(files)
