"""`bisector init`: a recipe and a Dockerfile to start from."""

import difflib
import os
import re
from pathlib import Path

from bisector.errors import UsageError

_TEMPLATES = Path(__file__).parent.parent / "templates"
_CLUE_FILES = "README* CMakeLists.txt pyproject.toml setup.py requirements*.txt WORKSPACE* *.bazel"

# Each has a summary, and a clue: what the files of such a project say, or are called. The first
# whose clue is found is the one suggested.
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
    files = [file for name in _CLUE_FILES.split() for file in folder.glob(name) if file.is_file()]
    clues = "\n".join(f"{file.name}\n{file.read_text(errors='replace')}" for file in files)
    return next(name for name, each in TEMPLATES.items() if re.search(each[1], clues, re.I | re.M))


def write(name: str, folder: Path) -> list[Path]:
    names = list(TEMPLATES)
    if name not in names:
        close = difflib.get_close_matches(name, names, n=1)
        raise UsageError(
            f"no template {name!r}; "
            + (f"did you mean {close[0]}?" if close else f"there are: {', '.join(names)}")
        )
    files = {folder / file.name: file for file in sorted((_TEMPLATES / name).iterdir())}
    if taken := [target.name for target in files if os.path.lexists(target)]:
        raise UsageError(
            f"{' and '.join(taken)} would be overwritten; move away what is there first"
        )
    for target, file in files.items():
        target.write_bytes(file.read_bytes())
    return list(files)
