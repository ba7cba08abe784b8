"""`bisector init`: a recipe and a Dockerfile to start from."""

import difflib
import re
from pathlib import Path
from typing import NamedTuple

from bisector.errors import UsageError

_TEMPLATES = Path(__file__).parent.parent / "templates"
_CLUE_FILES = (
    "README*",
    "CMakeLists.txt",
    "pyproject.toml",
    "setup.py",
    "requirements*.txt",
    "WORKSPACE*",
    "MODULE.bazel",
)


class Template(NamedTuple):
    name: str
    summary: str
    clue: str  # what the files of such a project say, or are called


# The most particular first: the first whose clue is found is the one suggested.
TEMPLATES = (
    Template(
        "tenstorrent",
        "image tags; hugepages, board reset, watcher logs",
        r"tenstorrent|tt[-_]metal",
    ),
    Template(
        "intel-gpu",
        "Intel's user-mode driver by package versions; pytest",
        r"\bxpu\b|level.zero|oneapi",
    ),
    Template("cudnn", "cuDNN package versions; Bazel and GoogleTest", r"^WORKSPACE|^MODULE\.bazel"),
    Template("cuda-pytest", "image tags; GPUs, pytest, waives", r"\bcuda\b|nvidia|tensorrt"),
    Template("gcc-cmake", "compiler versions; CMake, ccache, test scripts", r"^CMakeLists\.txt"),
    Template("pip-package", "any wheel's versions; no container", r""),
)


def suggest(folder: Path) -> str:
    files = [file for pattern in _CLUE_FILES for file in folder.glob(pattern) if file.is_file()]
    clues = "\n".join(f"{file.name}\n{file.read_text(errors='replace')}" for file in files)
    return next(each.name for each in TEMPLATES if re.search(each.clue, clues, re.I | re.M))


def write(name: str, folder: Path) -> list[Path]:
    names = [template.name for template in TEMPLATES]
    if name not in names:
        close = difflib.get_close_matches(name, names, n=1)
        raise UsageError(
            f"no template {name!r}; "
            + (f"did you mean {close[0]}?" if close else f"there are: {', '.join(names)}")
        )
    files = {folder / file.name: file for file in sorted((_TEMPLATES / name).iterdir())}
    if taken := [target.name for target in files if target.exists()]:
        raise UsageError(
            f"{' and '.join(taken)} would be overwritten; move away what is there first"
        )
    for target, file in files.items():
        target.write_bytes(file.read_bytes())
    return list(files)
