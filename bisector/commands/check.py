"""`bisector check`: finds what would stop a search, before an hour goes into a build."""

import os
import re
import shutil
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Literal

from bisector import text
from bisector.config.config import Config
from bisector.config.loading import load_config
from bisector.config.options import Options
from bisector.errors import Fault, Untestable, UsageError
from bisector.probe.environment import Environment
from bisector.probe.work_folder import WorkFolder
from bisector.progress import Progress

_MOST_IMAGES = 12


@dataclass(frozen=True)
class Result:
    subject: str
    status: Literal["ok", "warning", "error", "fault"]
    message: str


def check(options: Options, progress: Progress) -> Iterator[Result]:
    try:
        config = load_config(options, (), progress)
        setup = config.setup
    except UsageError as error:
        yield Result("recipe", "error", str(error))
        return
    yield Result("recipe", "ok", f"valid; runner {config.recipe.test.runner}")
    yield _attempt("repository", partial(_repository, config))
    yield (drivers := _attempt("drivers", partial(_drivers, config)))
    if config.recipe.container is None:
        yield Result("engine", "ok", "not needed: steps run on the host")
        return
    work_folder = WorkFolder()
    environment = Environment(setup, work_folder, work_folder.path)
    try:
        yield (engine := _attempt("engine", partial(_engine, work_folder)))
        if drivers.status == "ok":
            yield _attempt("container", partial(_settings, config, environment))
            if config.recipe.container.dockerfile:
                yield _attempt("dockerfile", partial(_dockerfile, config))
            elif engine.status == "ok":
                yield from _images(config, environment)
    finally:
        environment.close()
        work_folder.close()


def _attempt(subject: str, examine: Callable[[], str]) -> Result:
    try:
        return Result(subject, "ok", examine())
    except UsageError as error:
        return Result(subject, "error", str(error))
    except Untestable as error:
        return Result(subject, "warning", str(error))
    except Fault as error:
        return Result(subject, "fault", str(error))


def _repository(config: Config) -> str:
    repository = config.sources.repository
    if repository is None:
        return f"the plain folder {config.sources.worktree}"
    head = repository.resolve("HEAD")
    config.sources.check_inputs([head])
    uses_lfs = b"filter=lfs" in (repository.read(head, ".gitattributes") or b"")
    if uses_lfs and not shutil.which("git-lfs"):
        raise UsageError("this repository uses Git LFS; install git-lfs")
    if repository.cut_off:
        raise Untestable(
            "a shallow clone whose history cannot be fetched; run `git fetch --unshallow`"
        )
    return f"{text.redact(repository.url)} at {head[:12]}"


def _drivers(config: Config) -> str:
    default, versions = config.driver(None), config.versions
    if not versions:
        return "none listed"
    number = text.count(len(versions), "version")
    return f"{number}, {versions[0]} to {versions[-1]}; the default is {default}"


def _engine(work_folder: WorkFolder) -> str:
    from bisector.runtimes.engine import engine_faults

    with engine_faults():
        name = "Podman" if work_folder.engine.podman_version else "Docker"
        return f"{name} {work_folder.engine.api.version()['Version']}"


def _settings(config: Config, environment: Environment) -> str:
    """What this machine lacks is a warning: the search may be meant for another."""
    from bisector.runtimes.settings import NotOnThisMachine, host_settings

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


def _dockerfile(config: Config) -> str:
    container = config.recipe.container
    assert container and container.dockerfile
    source = text.decode(Path(config.recipe_dir, container.dockerfile).read_bytes())
    arguments = " ".join(re.findall(r"(?im)^\s*ARG\s+(.*)", source))
    if unused := [name for name in container.args if not re.search(rf"(^|\s){name}\b", arguments)]:
        raise UsageError(
            f"{container.dockerfile} would ignore {unused[0]}; add the line `ARG {unused[0]}`"
        )
    if re.search(r"(?im)^\s*RUN\s+--", source):
        raise UsageError(
            f"{container.dockerfile}: `RUN --mount` and the like need BuildKit; use plain RUN"
        )
    return f"{container.dockerfile} is built when a search first needs it"


def _images(config: Config, environment: Environment) -> Iterator[Result]:
    from bisector.runtimes import images

    versions: list[str | None] = [*config.versions] or [config.driver(None)]
    if len(versions) > _MOST_IMAGES:
        versions = [versions[0], config.driver(None), versions[-1]]
    revision = config.revision
    names = dict.fromkeys(
        environment.image_name(config.sources.point(revision, version)) for version in versions
    )
    results = [
        _attempt("image", partial(images.whereabouts, environment.folder.engine, name))
        for name in names
    ]
    yield from results
    if all(result.status == "warning" for result in results):
        yield Result(
            "image", "error", "no point has an image; correct container.image, or `docker login`"
        )
