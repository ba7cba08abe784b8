"""Caches builds that were made in a container, with their files and image, for later searches."""

import shutil
from contextlib import suppress
from pathlib import Path
from threading import Event

from bisector.probe.reads import copy_unnoticed
from bisector.runtimes import images
from bisector.runtimes.base import Runtime
from bisector.runtimes.container import ContainerRuntime
from bisector.runtimes.engine import Engine
from bisector.storage import cache, home

_HAS_IMAGE = "has-image"  # this file marks an entry whose container was saved as an image
_PARTS = ("src", "tests", "home", "scratch", "python")  # the workspace's folders to cache


class CachedBuild:
    """One build's entry in the cache, kept from eviction until it is closed."""

    def __init__(self, key: str, engine: Engine) -> None:
        self.key = key
        self._engine = engine
        self._entry = cache.CacheEntry("builds", key)

    def restore(self, root: Path, base: images.Image) -> images.Image | None:
        """Copies the cached files into `root` and returns their image, or None on a miss."""
        if not self._entry.complete:
            return None
        image: images.Image | None = base
        if (self._entry.path / _HAS_IMAGE).exists():
            image = images.inspect(self._engine, f"{images.BUILDS}:{self.key}")
        if image:
            _copy_parts(self._entry.path, root)
        return image

    def save(self, root: Path, runtime: Runtime, cancel: Event) -> None:
        """Stores the build, if it fits in the cache. Call this before any test has run there."""

        def fill(folder: Path) -> int:
            assert isinstance(runtime, ContainerRuntime)
            _copy_parts(root, folder)
            if image_size := runtime.save(self.key):
                (folder / _HAS_IMAGE).touch()
            return image_size

        size = home.tree_size(root)
        if size <= cache.limit():
            cache.trim(cache.limit() - size)
            # Sockets cannot be copied, and disks fill up. The build is usable all the same.
            with suppress(OSError):
                self._entry.ensure(fill, cancel)

    def close(self) -> None:
        self._entry.close()


def remove_evicted_images(engine: Engine) -> int:
    """Removes the images of the builds that have left the cache, and returns their number."""
    kept = {entry.path.name for entry in cache.usage() if entry.kind == "builds"}
    return engine.remove_images(images.BUILDS, kept)


def _copy_parts(source: Path, target: Path) -> None:
    for part in _PARTS:
        if (source / part).exists():
            home.remove_tree(target / part)
            shutil.copytree(
                source / part, target / part, symlinks=True, copy_function=copy_unnoticed
            )
