"""Where bisector keeps its files."""

import os
import shutil
import stat
from pathlib import Path

import platformdirs


def searches_dir() -> Path:
    return _home(platformdirs.user_state_path("bisector"), "") / "searches"


def cache_dir() -> Path:
    return _home(platformdirs.user_cache_path("bisector"), "cache")


def work_dir() -> Path:
    return _home(platformdirs.user_cache_path("bisector"), "") / "work"


def _home(default: Path, subfolder: str) -> Path:
    home = os.environ.get("BISECTOR_HOME")
    return (Path(home).expanduser() / subfolder if home else default).resolve()


def remove_tree(path: Path) -> None:
    """Remove what can be removed. Bazel and Go leave folders that their owner cannot write to."""
    shutil.rmtree(path, ignore_errors=True)
    if path.exists():
        for parent, folders, _ in os.walk(path):
            for folder in (Path(parent, name) for name in folders):
                if not folder.is_symlink() and folder.stat().st_uid == os.getuid():
                    folder.chmod(stat.S_IRWXU)
        shutil.rmtree(path, ignore_errors=True)


def tree_size(path: Path) -> int:
    files = (os.path.join(parent, name) for parent, _, names in os.walk(path) for name in names)
    return sum(os.lstat(file).st_size for file in files)


def write_atomically(path: Path, data: bytes) -> None:
    draft = path.with_name(f".{path.name}.{os.getpid()}")
    with draft.open("wb") as file:
        file.write(data)
        file.flush()
        os.fsync(file.fileno())
    draft.replace(path)
