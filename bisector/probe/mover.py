"""Changes a built workspace's files into those of another point, and back to a saved build.

The new point is first laid out in a staging folder beside the workspace. Only the files that differ
are then moved over, so the build's outputs and the times of all other files stay as they are.
"""

import secrets
import time
from pathlib import Path
from typing import NamedTuple

from bisector.model import Point
from bisector.probe import saved_build, sync
from bisector.probe.job import Context
from bisector.probe.reads import access_in
from bisector.probe.work_folder import WorkFolder
from bisector.sources.project import Layout
from bisector.sources.spare import Spare


class _SavedBuild(NamedTuple):
    """A copy of a built checkout, with the list of the files that were laid out in it."""

    point: Point
    manifest: sync.Manifest
    folder: Path


class Mover:
    """Moves the workspace at `root`. Owns the staging folder and the saved build beside it."""

    def __init__(self, folder: WorkFolder, root: Path) -> None:
        self._folder = folder
        self._root = root
        self._created = time.time()
        self._manifest: sync.Manifest = {}  # the files that are laid out in the workspace now
        self._stage: Spare | None = None  # the last staging folder, which the next one reuses
        self._saved: _SavedBuild | None = None

    def move(self, old: Point, new: Point, context: Context) -> tuple[Layout, set[str]]:
        """Changes the files, and returns the new layout and the changed paths, from the root."""
        before = self._manifest_at(old, context)
        fresh, layout = self._lay_out_aside(new, context)
        self._manifest = sync.move(self._root, before, fresh)
        return layout, sync.changed(before, self._manifest)

    def save(self, point: Point, build_seconds: float, context: Context) -> None:
        """Keeps a copy of the checkout, which holds this point's build, if that is worth it."""
        copy = self._root.with_suffix(".saved")
        manifest = self._manifest_at(point, context)
        if not self._has_outputs_in_checkout(manifest):  # a copy would not hold the build
            return
        if saved_build.save(self._root / "src", copy, build_seconds):
            self._saved = _SavedBuild(point, manifest, copy)

    def has_saved(self, content: Point | None) -> bool:
        return self._saved is not None and self._saved.point.content == content

    def restore(self) -> Point:
        """Puts the saved build back, which uses it up, and returns its point."""
        assert self._saved
        point, self._manifest, copy = self._saved
        self._saved = None
        replaced = (self._root / "src").rename(self._new_folder())
        self._folder.discard(replaced)
        copy.rename(self._root / "src")
        return point

    def close(self) -> None:
        if self._stage:
            self._folder.discard(self._stage.root)
        if self._saved:
            self._folder.discard(self._saved.folder)

    def _has_outputs_in_checkout(self, manifest: sync.Manifest) -> bool:
        """Whether a step has written a new file into the checkout, and that file was then read."""
        checkout = self._root / "src"
        made = (path for path in access_in(checkout).read if f"src/{path}" not in manifest)
        return any((checkout / path).lstat().st_mtime >= self._created for path in made)

    def _manifest_at(self, current: Point, context: Context) -> sync.Manifest:
        if not self._manifest:  # most workspaces never move, so list the files only when needed
            fresh, _ = self._lay_out_aside(current, context)
            self._manifest = sync.manifest(fresh, {})
        return self._manifest

    def _lay_out_aside(self, point: Point, context: Context) -> tuple[Path, Layout]:
        """Writes the point's files into a new staging folder, and returns it with its layout."""
        fresh = self._new_folder()
        spare = self._stage
        fresh.mkdir()
        self._stage = Spare(fresh, {})  # so that `close` removes it even if the layout fails
        try:
            layout = context.lay_out(point, fresh, spare)
        finally:
            if spare:
                self._folder.discard(spare.root)
        self._stage = Spare(fresh, layout.movable, keep_times=True)
        return fresh, layout

    def _new_folder(self) -> Path:
        return self._root.with_suffix(f".{secrets.token_hex(4)}")
