"""Provides what steps run with: their variables, their images and their containers."""

import os
import shlex
from collections import ChainMap
from collections.abc import Mapping, Sequence
from functools import partial
from pathlib import Path
from threading import Lock
from typing import TYPE_CHECKING

from bisector.catalogues.mix import REST_OF_IMAGE
from bisector.errors import Untestable
from bisector.model import Point
from bisector.probe.build_order import BuildOrder
from bisector.probe.job import Context, Job, Setup
from bisector.probe.user_setup import UserSetup
from bisector.probe.work_folder import WorkFolder
from bisector.recipe.variables import expand, is_search_path
from bisector.runtimes.base import UNSET, Runtime
from bisector.runtimes.entrypoint import EntrypointStops
from bisector.storage import cache, home, keys

if TYPE_CHECKING:
    from bisector.runtimes.images import Image


class Environment:
    """What all workspaces of a search share on one machine, such as images and cache folders."""

    def __init__(self, setup: Setup, folder: WorkFolder, logs: Path) -> None:
        self.setup = setup
        self.folder = folder
        self.logs = logs
        self.shared = cache.CacheEntry("shared", setup.project)  # $BISECTOR_CACHE
        self.shared.ensure(lambda _: None)
        # Holds the download caches, such as pip's, that the user does not have already.
        self.stores = cache.CacheEntry("shared", keys.digest("stores of downloads"))
        self.stores.ensure(lambda _: None)
        self.user = UserSetup(setup)
        self.builds = BuildOrder()
        self.made_by_builds: set[str] = set()  # the paths of `setup.carried` that a build has made
        self.changed_by_tests: set[str] = set()  # each later build saves a copy of these files
        self._skipped_entrypoints: set[str] = set()  # the IDs of images whose entrypoint stops
        self._images: dict[str, Image] = {}  # by name
        self._image_locks: dict[str, Lock] = {}

    def variables(
        self, point: Point, paths: Mapping[str, str], inherited: Mapping[str, str]
    ) -> dict[str, str]:
        """Returns the variables to set for a point's steps, on top of the `inherited` ones.

        First come bisector's own, including `paths`, then the driver version's, and then the
        recipe's `env`. Each may refer to those before it.
        """
        recipe = self.setup.recipe
        own = {"BISECTOR_COMMIT": point.commit or "", "BISECTOR_DRIVER": point.driver or ""}
        own |= paths
        versions = recipe.driver.versions
        if versions and point.driver not in versions and any(versions.values()):
            raise Untestable(f"the recipe has no variables for driver {point.driver}")
        for name, value in [*versions.get(point.driver or "", {}).items(), *recipe.env.items()]:
            extended = {name: inherited.get(name, "")} if is_search_path(name) else {}
            own[name] = expand(value, ChainMap(own, extended, dict(self.setup.caller_variables)))
        if mix := self.setup.mix:
            for line in mix.lines(point).values():
                if line.kind == "variable":
                    own[line.name] = line.value
            if removed := [line.name for line in mix.removed(point) if line.kind == "variable"]:
                own[UNSET] = " ".join(removed)
        source = recipe.driver.source
        if point.source and source and source.install and recipe.driver.package:
            # The package is built from source into the driver's folder, so import it from there.
            rest = own.get("PYTHONPATH", inherited.get("PYTHONPATH"))
            own["PYTHONPATH"] = os.pathsep.join(filter(None, [paths["BISECTOR_DRIVER_DIR"], rest]))
        return own

    def chosen_variables(self, point: Point) -> list[str]:
        """Returns the names of the variables that the recipe or the point sets."""
        recipe = self.setup.recipe
        names = ["BISECTOR_DRIVER", "BISECTOR_DRIVER_DIR"] if point.driver else []
        names += recipe.driver.versions.get(point.driver or "", {})
        names += recipe.env
        if mix := self.setup.mix:
            names += [line.name for line in mix.lines(point).values() if line.kind == "variable"]
        return names

    def expand(self, variables: Mapping[str, str], template: str) -> str:
        """Fills in each ${NAME} of the template, from `variables` or else from the user's own."""
        return expand(template, {**self.setup.caller_variables, **variables})

    def host_variables(self, point: Point) -> dict[str, str]:
        """Returns the variables for hooks, image names and container settings.

        Those are needed before there is a workspace, so the paths of its folders are empty.
        """
        paths = {
            "BISECTOR_RECIPE_DIR": str(self.setup.recipe_dir),
            "BISECTOR_CACHE": str(self.shared.path),
            **dict.fromkeys(("BISECTOR_DRIVER_DIR", "BISECTOR_SCRATCH", "BISECTOR_TESTS_DIR"), ""),
        }
        if self.setup.mix:
            paths["BISECTOR_ENV_FILE"] = ""
        return self.variables(point, paths, os.environ)

    def image_name(self, point: Point) -> str:
        """Returns the name of the point's image, or an empty string if steps run on the host."""
        container = self.setup.recipe.container
        if container is None:
            return ""
        if self.setup.mix and self.setup.mix.bad_image and REST_OF_IMAGE in point.changes:
            return self.setup.mix.bad_image
        if container.image:
            return self.expand(self.host_variables(point), container.image)
        # Journals hold this name, and a resumed search finds its image by it.
        return f"{container.dockerfile}#{keys.repr_digest(self._build_args(point))[:12]}"

    def image(self, job: Job, context: Context) -> "Image | None":
        """Pulls or builds the point's image. Returns None if steps run on the host.

        Each name is resolved only once, so a tag that moves cannot change a search under way.
        """
        container = self.setup.recipe.container
        if container is None:
            return None
        from bisector.runtimes import images

        name = self.image_name(job.point)
        engine = self.folder.engine
        timeout = self.setup.recipe.build.timeout
        log = context.logs / "image.log"
        transfer = images.Transfer(self.folder.name, timeout, log, context.cancel)
        if name not in self._images:
            context.announce("building the image" if container.dockerfile else "pulling the image")
        with self._image_locks.setdefault(name, Lock()):
            known = self._images.get(name)
            recorded = job.images.get(name)  # the digest that earlier probes of the search used
            if known and recorded in (None, known.digest):
                return known
            if container.dockerfile:
                image = images.inspect(engine, recorded) if recorded else None
                if not image:
                    image = images.build(
                        engine,
                        self.setup.recipe_dir / container.dockerfile,
                        self._build_args(job.point),
                        container.network and self.expand({}, container.network),
                        transfer,
                    )
            else:
                image = images.obtain(engine, recorded or name, transfer)
            self._images[name] = image
            return image

    def warnings(self, image: "Image | None") -> list[str]:
        """Returns what the user should know about how the image's containers were started."""
        if not image or image.id not in self._skipped_entrypoints:
            return []
        return [
            f"The image's ENTRYPOINT, {shlex.join(image.entrypoint)}, was skipped, since it did "
            "not run the command that it was given. To see why, set container.entrypoint to true."
        ]

    def open_container(
        self, point: Point, image: "Image", root: Path, borrowed: Sequence[Path]
    ) -> Runtime:
        """Starts a container with the workspace `root` mounted at the same path for every point.

        `borrowed` are the folders of git objects that the checkout reads from other repositories.
        """
        container = self.setup.recipe.container
        assert container
        from bisector.runtimes.container import ContainerRuntime, Share
        from bisector.runtimes.engine import engine_faults
        from bisector.runtimes.settings import host_settings

        drivers = home.cache_dir() / "drivers"
        home.make_private(drivers.parent)
        drivers.mkdir(exist_ok=True)  # not private: the container's user must be able to enter it
        shares = [
            Share(root, "/bisector/work"),
            Share(self.logs, "/bisector/logs"),
            Share(self.shared.path, "/bisector/cache"),
            Share(drivers, "/bisector/drivers", all_ours=False),
            Share(self.setup.recipe_dir, "/bisector/recipe", writable=False),
            *(Share(objects, str(objects), writable=False) for objects in borrowed),
        ]
        fill_in = partial(self.expand, self.host_variables(point))
        engine = self.folder.engine
        with engine_faults():
            settings = host_settings(
                container, fill_in, self.setup.recipe_dir, engine.podman_version
            )
        user = container.user and fill_in(container.user)
        start = partial(
            ContainerRuntime,
            engine,
            image,
            shares,
            settings,
            user=user,
            owner=self.folder.lock_file,
        )
        if image.id not in self._skipped_entrypoints:
            try:
                return start(entrypoint=container.entrypoint)
            except EntrypointStops:
                if container.entrypoint:
                    raise
                self._skipped_entrypoints.add(image.id)
        return start(entrypoint=False)

    def close(self) -> None:
        """Releases the shared cache entries, and records their sizes."""
        self.user.close()
        for entry in (self.shared, self.stores):
            entry.measure()
            entry.close()

    def _build_args(self, point: Point) -> dict[str, str]:
        """Returns the Dockerfile's build arguments for this point."""
        container = self.setup.recipe.container
        variables = self.host_variables(point)
        args = container.args if container else {}
        return {name: self.expand(variables, value) for name, value in args.items()}
