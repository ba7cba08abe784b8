"""Answers questions about the user's own checkout, which bisector only ever reads."""

import os
from functools import cached_property
from pathlib import Path

from bisector.model import Point
from bisector.sources.repository import GitError, git
from bisector.storage import home


class UserCheckout:
    """The git checkout that the user works in. Relative paths are from its root."""

    def __init__(self, root: Path) -> None:
        self.root = root

    def relative(self, path: str | Path) -> Path | None:
        """Returns the path from the checkout's root, or None if it is no part of the project.

        Our own folders, Python environments and other clones may lie inside the checkout, but are
        no part of the project unless git tracks them.
        """
        real = Path(os.path.realpath(path))
        if not real.is_relative_to(self.root):
            return None
        relative = real.relative_to(self.root)
        for folder in (relative, *relative.parents):
            full = self.root / folder
            is_ours = full in (home.work_dir(), home.cache_dir())
            is_foreign = is_ours or is_environment(full) or os.path.exists(full / ".git")
            if is_foreign and not self.tracks(folder):
                return None
        return relative

    def tracks(self, path: Path) -> bool:
        """Whether git tracks this file, or any file in this folder."""
        return path == Path() or str(path) in self._tracked

    def has_removed(self, path: Path) -> bool:
        """Whether some commit in the checkout's history deleted this Python file."""
        return str(path) in self._removed_modules

    @cached_property
    def _removed_modules(self) -> set[str]:
        removals = "log", "-z", "--format=", "--name-only", "--no-renames", "--diff-filter=D"
        return set(git(self.root, *removals, "--", "*.py").split("\0"))

    @property
    def has_python(self) -> bool:
        return any(path.endswith((".py", "pyproject.toml")) for path in self._tracked)

    def ignores(self, path: Path) -> bool:
        try:
            return bool(git(self.root, "check-ignore", "--", str(path)))
        except GitError:
            return False

    def is_at(self, point: Point) -> bool:
        """Whether the checkout's tracked files are exactly those of the point."""
        is_changed = point.patches or point.holds or point.reverts or point.without == "files"
        return not is_changed and point.commit == self._unedited_head

    def untracked(self, folder: Path, pattern: str) -> list[Path]:
        """Returns the untracked files in `folder` that match the pattern."""
        files = filter(Path.is_file, (self.root / folder).glob(pattern))
        paths = (file.relative_to(self.root) for file in files)
        return [path for path in paths if not self.tracks(path)]

    def built_modules(self, folder: Path) -> list[Path]:
        """Returns the extensions and generated modules among the sources below `folder`."""
        return [path for path in self._built_modules if path.is_relative_to(folder)]

    @cached_property
    def _built_modules(self) -> list[Path]:
        extensions = [path for path in self._untracked_in_tracked_folders() if path.suffix == ".so"]
        generated = [
            path
            for path in self._untracked_in_tracked_folders("--ignored", "--exclude-standard")
            if path.suffix == ".py" and self.tracks(path.with_name("__init__.py"))
        ]
        return extensions + generated

    def _untracked_in_tracked_folders(self, *options: str) -> list[Path]:
        listing = git(self.root, "ls-files", "-z", "--others", "--directory", *options)
        return [path for path in map(Path, listing.split("\0")) if self.tracks(path.parent)]

    @cached_property
    def _unedited_head(self) -> str:
        """The commit that is checked out, or an empty string if tracked files have edits."""
        try:  # without --no-renames, a partial clone would fetch files to compare them
            edits = git(self.root, "status", "--porcelain", "-uno", "--no-renames")
        except GitError:  # as with a submodule that has lost its repository
            return ""
        return "" if edits else git(self.root, "rev-parse", "--revs-only", "HEAD")

    @cached_property
    def _tracked(self) -> set[str]:
        """The tracked files, and every folder that holds one."""
        paths: set[str] = set()
        for path in git(self.root, "ls-files", "-z", "--recurse-submodules").split("\0"):
            while path and path not in paths:
                paths.add(path)
                path = os.path.dirname(path)
        return paths


def is_environment(folder: Path) -> bool:
    """Whether the folder is a virtual environment or a conda environment."""
    return os.path.exists(folder / "pyvenv.cfg") or os.path.exists(folder / "conda-meta")
