"""The user's own checkout, which their environment may lead into."""

import os
from functools import cached_property
from pathlib import Path

from bisector.model import Point
from bisector.probe.host import pythons
from bisector.sources.repository import GitError, git, git_bytes
from bisector.storage import home


class Checkout:
    """Its files as of the search's start. `listing` is where the import hook reads them."""

    def __init__(self, root: Path, listing: Path) -> None:
        self.root = root
        self.listing = listing
        listing.write_bytes(git_bytes(root, "ls-files", "-z", "--recurse-submodules"))
        ours = home.work_dir(), home.cache_dir()
        self.foreign = [folder for folder in ours if folder.is_relative_to(root)]

    def relative(self, path: str | Path) -> Path | None:
        """None outside it, and for our own folders or a Python environment inside it."""
        real = Path(os.path.realpath(path))
        if not real.is_relative_to(self.root) or any(map(real.is_relative_to, self.foreign)):
            return None
        relative = real.relative_to(self.root)
        if self.tracks(relative):
            return relative
        folders = (self.root / folder for folder in (relative, *relative.parents))
        return None if any(map(pythons.is_environment, folders)) else relative

    def tracks(self, relative: Path) -> bool:
        """A file, or any file in a folder."""
        return str(relative) in self._tracked

    def ignores(self, relative: Path) -> bool:
        try:
            return bool(git(self.root, "check-ignore", "--", str(relative)))
        except GitError:
            return False

    def is_at(self, point: Point) -> bool:
        """Whether its tracked files are the point's."""
        return not (point.patches or point.holds) and point.commit == self._unedited_head

    @cached_property
    def _unedited_head(self) -> str:
        try:  # to look for renames, a partial clone would fetch files
            edits = git(self.root, "status", "--porcelain", "-uno", "--no-renames")
        except GitError:  # as with a submodule that has lost its repository
            return ""
        return "" if edits else git(self.root, "rev-parse", "--revs-only", "HEAD")

    @cached_property
    def _tracked(self) -> set[str]:
        paths = {"."}
        for path in os.fsdecode(self.listing.read_bytes()).split("\0"):
            while path and path not in paths:
                paths.add(path)
                path = os.path.dirname(path)
        return paths
