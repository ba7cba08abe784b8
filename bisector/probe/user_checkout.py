"""The user's own checkout, which their environment may lead into. We only read it."""

import os
from functools import cached_property
from pathlib import Path

from bisector.model import Point
from bisector.sources.repository import GitError, git
from bisector.storage import home


class UserCheckout:
    """Paths are from its root."""

    def __init__(self, root: Path) -> None:
        self.root = root

    def relative(self, path: str | Path) -> Path | None:
        """None outside it, and in what only lies there: our folders, an environment, a clone."""
        real = Path(os.path.realpath(path))
        if not real.is_relative_to(self.root):
            return None
        relative = real.relative_to(self.root)
        for folder in (relative, *relative.parents):
            full = self.root / folder
            is_ours = full in (home.work_dir(), home.cache_dir())
            is_apart = is_ours or is_environment(full) or os.path.exists(full / ".git")
            if is_apart and not self.tracks(folder):
                return None
        return relative

    def tracks(self, path: Path) -> bool:
        """A file, or any file in a folder."""
        return path == Path() or str(path) in self._tracked

    def has_removed(self, path: Path) -> bool:
        """A Python file that an earlier commit had."""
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
        """Whether its tracked files are the point's."""
        is_changed = point.patches or point.holds or point.reverts or point.without == "files"
        return not is_changed and point.commit == self._unedited_head

    def untracked(self, folder: Path, pattern: str) -> list[Path]:
        files = filter(Path.is_file, (self.root / folder).glob(pattern))
        return [path for path in (f.relative_to(self.root) for f in files) if not self.tracks(path)]

    def built_modules(self, folder: Path) -> list[Path]:
        """The extensions and generated modules among the tracked sources below `folder`."""
        return [path for path in self._built_modules if path.is_relative_to(folder)]

    @cached_property
    def _built_modules(self) -> list[Path]:
        extensions = [path for path in self._strays() if path.suffix == ".so"]
        return extensions + [
            path
            for path in self._strays("--ignored", "--exclude-standard")
            if path.suffix == ".py" and self.tracks(path.with_name("__init__.py"))
        ]

    def _strays(self, *options: str) -> list[Path]:
        """The untracked files in tracked folders."""
        listing = git(self.root, "ls-files", "-z", "--others", "--directory", *options)
        return [path for path in map(Path, listing.split("\0")) if self.tracks(path.parent)]

    @cached_property
    def _unedited_head(self) -> str:
        try:  # to look for renames, a partial clone would fetch files
            edits = git(self.root, "status", "--porcelain", "-uno", "--no-renames")
        except GitError:  # as with a submodule that has lost its repository
            return ""
        return "" if edits else git(self.root, "rev-parse", "--revs-only", "HEAD")

    @cached_property
    def _tracked(self) -> set[str]:
        paths: set[str] = set()
        for path in git(self.root, "ls-files", "-z", "--recurse-submodules").split("\0"):
            while path and path not in paths:
                paths.add(path)
                path = os.path.dirname(path)
        return paths


def is_environment(folder: Path) -> bool:
    """A virtual environment, or one of conda's."""
    return os.path.exists(folder / "pyvenv.cfg") or os.path.exists(folder / "conda-meta")
