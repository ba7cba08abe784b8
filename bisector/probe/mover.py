"""Changes a built workspace's files into those of another point, and back to a saved build."""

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


class _Saved(NamedTuple):
    point: Point
    manifest: sync.Manifest
    folder: Path


class Mover:
    """Owns the folders beside `root`: the one where points are laid out, and the saved build."""

    def __init__(self, folder: WorkFolder, root: Path) -> None:
        self._folder, self._root = folder, root
        self._created = time.time()
        self._manifest: sync.Manifest = {}
        self._stage: Spare | None = None  # what is left of the layout that it last moved to
        self._saved: _Saved | None = None

    def move(self, old: Point, new: Point, context: Context) -> tuple[Layout, set[str]]:
        """Also returns the files that changed, by their paths from the root."""
        before = self._manifest_at(old, context)
        fresh, layout = self._lay_out_aside(new, context)
        self._manifest = sync.move(self._root, before, fresh)
        return layout, sync.changed(before, self._manifest)

    def save(self, point: Point, build_seconds: float, context: Context) -> None:
        """Keep a copy of the checkout, which holds this point's build, if that is worth it."""
        copy, manifest = self._root.with_suffix(".saved"), self._manifest_at(point, context)
        if self._holds_outputs(manifest) and saved_build.save(
            self._root / "src", copy, build_seconds
        ):
            self._saved = _Saved(point, manifest, copy)

    def has_saved(self, content: Point | None) -> bool:
        return self._saved is not None and self._saved.point.content == content

    def restore(self) -> Point:
        """Put the saved build back, which uses it up. Returns its point."""
        assert self._saved
        (point, self._manifest, copy), self._saved = self._saved, None
        self._folder.discard((self._root / "src").rename(self._new_folder()))
        copy.rename(self._root / "src")
        return point

    def close(self) -> None:
        if self._stage:
            self._folder.discard(self._stage.root)
        if self._saved:
            self._folder.discard(self._saved.folder)

    def _holds_outputs(self, manifest: sync.Manifest) -> bool:
        """A step has written a file there and then used it. A build elsewhere cannot be copied."""
        checkout = self._root / "src"
        made = (path for path in access_in(checkout).read if f"src/{path}" not in manifest)
        return any((checkout / path).lstat().st_mtime >= self._created for path in made)

    def _manifest_at(self, current: Point, context: Context) -> sync.Manifest:
        if not self._manifest:  # most workspaces never move, so it is made only now
            self._manifest = sync.manifest(self._lay_out_aside(current, context)[0], {})
        return self._manifest

    def _lay_out_aside(self, point: Point, context: Context) -> tuple[Path, Layout]:
        fresh, spare = self._new_folder(), self._stage
        fresh.mkdir()
        self._stage = Spare(fresh, {})
        try:
            layout = context.lay_out(point, fresh, spare)
        finally:
            if spare:
                self._folder.discard(spare.root)
        self._stage = Spare(fresh, layout.movable, keep_times=True)
        return fresh, layout

    def _new_folder(self) -> Path:
        return self._root.with_suffix(f".{secrets.token_hex(4)}")
