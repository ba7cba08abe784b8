"""Checks the engine, the container's settings and the images."""

import os
import re
import shutil
from collections.abc import Iterator
from contextlib import closing
from functools import partial
from pathlib import Path
from threading import Event

from bisector import text
from bisector.commands.check import steps
from bisector.commands.check.result import Diagnosis, attempt
from bisector.config.config import Config
from bisector.errors import Untestable, UsageError
from bisector.probe.environment import Environment
from bisector.probe.work_folder import WorkFolder
from bisector.runtimes import images
from bisector.runtimes.base import Command, deadline_in
from bisector.runtimes.engine import engine_faults
from bisector.runtimes.settings import NotOnThisMachine, host_settings

_MOST_IMAGES = 12  # with more versions, only the first, the default and the last are looked up
_LOOKUP_TIMEOUT = 60  # seconds in which a container must say whether it has a program


def check_containers(config: Config, *, has_drivers: bool) -> Iterator[Diagnosis]:
    assert config.recipe.container
    with (
        closing(WorkFolder()) as folder,
        closing(Environment(config.setup, folder, folder.path)) as environment,
    ):
        engine = attempt("engine", partial(_check_engine, config, folder))
        yield engine
        if not has_drivers:
            return
        settings = attempt("container", partial(_check_settings, config, environment))
        yield settings
        if config.recipe.container.dockerfile:
            reachable = folder if engine.status == "ok" else None
            yield attempt("dockerfile", partial(_check_dockerfile, config, reachable))
        elif engine.status == "ok":
            yield from _check_images(config, environment)
            if settings.status == "ok":
                yield attempt("start", partial(_check_start, config, environment))


def _check_engine(config: Config, folder: WorkFolder) -> str:
    """Checks that the engine answers, and can mount the folders that a search shares with it."""
    repository = config.sources.repository
    engine = folder.engine
    borrowed = repository.object_dirs if repository else ()
    engine.try_mounts([folder.path, config.recipe_dir, *borrowed], folder.lock_file)
    with engine_faults():
        name = "Podman" if engine.podman_version else "Docker"
        return f"{name} {engine.api.version()['Version']}"


def _check_start(config: Config, environment: Environment) -> str:
    """Starts the default image, unless it would have to be pulled, and looks for programs there."""
    point = config.sources.point(config.revision, config.driver(None))
    image = images.inspect(environment.folder.engine, environment.image_name(point))
    if image is None:
        return "not tried, since the image is not here"
    root = environment.folder.path / "check"
    root.mkdir()
    with closing(environment.open_container(point, image, root, ())) as runtime:

        def is_installed(program: str) -> bool:
            lookup = Command('command -v "$1"', root, {}, root / "log", [program])
            return runtime.run(lookup, deadline_in(_LOOKUP_TIMEOUT), Event()).status == 0

        if not is_installed("sh"):
            raise UsageError("the image has no shell that works")
        if warnings := environment.warnings(image):
            raise Untestable(warnings[0])
        steps.find_programs(config, is_installed, "the image")
    return "the image runs steps"


def _check_settings(config: Config, environment: Environment) -> str:
    """Checks that this machine has the mounts and devices that the container needs.

    Anything that it lacks is only a warning, since the search may be meant for another machine.
    """
    assert config.recipe.container
    point = config.sources.point(None, config.driver(None))
    fill_in = partial(environment.expand, environment.host_variables(point))
    try:
        settings = host_settings(config.recipe.container, fill_in, config.recipe_dir, None)
    except NotOnThisMachine as error:
        raise Untestable(
            f"{error}; correct the path, or search on a machine that has it"
        ) from error
    devices = (device.partition(":")[0] for device in settings["devices"])
    if missing := [device for device in devices if not os.path.exists(device)]:
        raise Untestable(f"this machine has no {', '.join(missing)}; load its kernel driver")
    if config.recipe.container.gpus and not shutil.which("nvidia-ctk"):
        raise Untestable("container.gpus needs the NVIDIA Container Toolkit; install it")
    return "its settings fit this machine"


def _check_dockerfile(config: Config, folder: WorkFolder | None) -> str:
    """Checks the Dockerfile without building it. `folder` is None if the engine does not answer."""
    container = config.recipe.container
    assert container and container.dockerfile
    source = text.decode(Path(config.recipe_dir, container.dockerfile).read_bytes())
    arguments = " ".join(re.findall(r"(?im)^\s*ARG\s+(.*)", source))
    if unused := [name for name in container.args if not re.search(rf"(^|\s){name}\b", arguments)]:
        raise UsageError(
            f"{container.dockerfile} would ignore {unused[0]}; add the line `ARG {unused[0]}`"
        )
    needs_buildkit = re.search(r"(?im)^\s*(RUN\s+(--|<<)|COPY\s.*(--chmod|--link|<<))", source)
    docker = folder.engine if folder and not folder.engine.podman_version else None
    if needs_buildkit and docker and not images.buildkit_client(docker, container.network):
        raise UsageError(f"{container.dockerfile}: {images.NO_BUILDKIT}")
    return f"{container.dockerfile} is built when a search first needs it"


def _check_images(config: Config, environment: Environment) -> Iterator[Diagnosis]:
    """Looks up the image of each driver version, without pulling any."""
    versions: list[str | None] = [*config.versions] or [config.driver(None)]
    if len(versions) > _MOST_IMAGES:
        versions = [versions[0], config.driver(None), versions[-1]]
    revision = config.revision
    names = dict.fromkeys(
        environment.image_name(config.sources.point(revision, version)) for version in versions
    )
    results = [
        attempt("image", partial(images.whereabouts, environment.folder.engine, name))
        for name in names
    ]
    yield from results
    if all(result.status == "warning" for result in results):
        yield Diagnosis(
            "image", "error", "no point has an image; correct container.image, or `docker login`"
        )
