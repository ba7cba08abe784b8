"""Builds made in a container, kept for later searches: their files and their image."""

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

_HAS_IMAGE = "has-image"
_PARTS = ("src", "tests", "home", "scratch", "python")


class CachedBuild:
    """One build's entry in the cache, kept from eviction until it is closed."""

    def __init__(self, key: str, engine: Engine) -> None:
        self.key = key
        self._engine = engine
        self._entry = cache.CacheEntry("builds", key)

    def restore(self, root: Path, base: images.Image) -> images.Image | None:
        """Put the built files into `root`, and return the image to run them in; None on a miss."""
        if not self._entry.complete:
            return None
        image: images.Image | None = base
        if (self._entry.path / _HAS_IMAGE).exists():
            image = images.inspect(self._engine, f"{images.BUILDS}:{self.key}")
        if image:
            _copy_parts(self._entry.path, root)
        return image

    def save(self, root: Path, runtime: Runtime, cancel: Event) -> None:
        """Before any test has run there."""

        def fill(folder: Path) -> int:
            assert isinstance(runtime, ContainerRuntime)
            _copy_parts(root, folder)
            if image_size := runtime.save(self.key):
                (folder / _HAS_IMAGE).touch()
            return image_size

        size = home.tree_size(root)
        if size <= cache.limit():
            cache.trim(cache.limit() - size)
            # Sockets cannot be copied, and disks fill up. The build stands all the same.
            with suppress(OSError):
                self._entry.ensure(fill, cancel)

    def close(self) -> None:
        self._entry.close()


def remove_evicted_images(engine: Engine) -> int:
    kept = {entry.path.name for entry in cache.usage() if entry.kind == "builds"}
    return engine.remove_images(images.BUILDS, kept)


def _copy_parts(source: Path, target: Path) -> None:
    for part in _PARTS:
        if (source / part).exists():
            home.remove_tree(target / part)
            shutil.copytree(
                source / part, target / part, symlinks=True, copy_function=copy_unnoticed
            )
