"""The folders in which bisector keeps its files, and helpers for reading and writing files."""

import os
import shutil
import stat
from contextlib import suppress
from pathlib import Path

import platformdirs


def searches_dir() -> Path:
    """Returns the folder that holds the journal and logs of each search."""
    return _home(platformdirs.user_state_path("bisector"), "") / "searches"


def cache_dir() -> Path:
    return _home(platformdirs.user_cache_path("bisector"), "cache")


def work_dir() -> Path:
    """Returns the folder that holds the workspaces of running searches."""
    return _home(platformdirs.user_cache_path("bisector"), "") / "work"


def _home(default: Path, subfolder: str) -> Path:
    """Returns this subfolder of $BISECTOR_HOME, or `default` if that variable is not set."""
    home = os.environ.get("BISECTOR_HOME")
    return (Path(home).expanduser() / subfolder if home else default).resolve()


def make_private(folder: Path) -> None:
    """Creates the folder and any missing parents for their owner alone: logs can hold secrets."""
    if not folder.is_dir():
        make_private(folder.parent)
        folder.mkdir(stat.S_IRWXU, exist_ok=True)


def start_of(file: Path, size: int = 256) -> bytes:
    """Returns the first bytes of a file, or no bytes if it is not a readable, regular file."""
    if not (os.path.isfile(file) and os.access(file, os.R_OK)):
        return b""
    with suppress(FileNotFoundError), file.open("rb") as opened:
        return opened.read(size)
    return b""


def remove_tree(path: Path) -> None:
    """Deletes a file, a link or a folder. Whatever cannot be deleted from a folder stays."""
    if path.is_symlink() or path.is_file():
        path.unlink()
        return
    shutil.rmtree(path, ignore_errors=True)
    if path.exists():
        # Bazel and Go leave folders that even their owner cannot write to.
        for parent, folders, _ in os.walk(path):
            for folder in (Path(parent, name) for name in folders):
                if not folder.is_symlink() and folder.stat().st_uid == os.getuid():
                    folder.chmod(stat.S_IRWXU)
        shutil.rmtree(path, ignore_errors=True)


def tree_size(path: Path) -> int:
    """Returns the total size in bytes of the files below `path`."""
    files = (os.path.join(parent, name) for parent, _, names in os.walk(path) for name in names)
    return sum(os.lstat(file).st_size for file in files)


def write_atomically(path: Path, data: bytes) -> None:
    """Writes a file so that readers see either its old content or all of the new.

    An existing file keeps its mode, and a link to the file stays a link.
    """
    path = path.resolve()
    draft = path.with_name(f".{path.name}.bisector-{os.getpid()}")
    with draft.open("wb") as file:
        file.write(data)
        file.flush()
        os.fsync(file.fileno())
    if path.exists():
        shutil.copymode(path, draft)
    draft.replace(path)
