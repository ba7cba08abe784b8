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
from bisector.errors import Fault, Untestable, UsageError
from bisector.probe.area import Area
from bisector.probe.site import Site
from bisector.workflows.options import Options
from bisector.workflows.plan import Plan
from bisector.workflows.progress import Progress

_MOST_IMAGES = 12


@dataclass(frozen=True)
class Result:
    subject: str
    status: Literal["ok", "warning", "error", "fault"]
    message: str


def check(options: Options, progress: Progress) -> Iterator[Result]:
    try:
        plan = Plan(options, (), progress)
        setup = plan.setup
    except UsageError as error:
        yield Result("recipe", "error", str(error))
        return
    yield Result("recipe", "ok", f"valid; runner {plan.recipe.test.runner}")
    yield _attempt("repository", partial(_repository, plan))
    yield (drivers := _attempt("drivers", partial(_drivers, plan)))
    if plan.recipe.container is None:
        yield Result("engine", "ok", "not needed: steps run on the host")
        return
    area = Area()
    site = Site(setup, area, area.path)
    try:
        yield (engine := _attempt("engine", partial(_engine, area)))
        if drivers.status == "ok":
            yield _attempt("container", partial(_settings, plan, site))
            if plan.recipe.container.dockerfile:
                yield _attempt("dockerfile", partial(_dockerfile, plan))
            elif engine.status == "ok":
                yield from _images(plan, site)
    finally:
        site.close()
        area.close()


def _attempt(subject: str, examine: Callable[[], str]) -> Result:
    try:
        return Result(subject, "ok", examine())
    except UsageError as error:
        return Result(subject, "error", str(error))
    except Untestable as error:
        return Result(subject, "warning", str(error))
    except Fault as error:
        return Result(subject, "fault", str(error))


def _repository(plan: Plan) -> str:
    repository = plan.sources.repository
    if repository is None:
        return f"the plain folder {plan.sources.worktree}"
    head = repository.resolve("HEAD")
    plan.sources.check_inputs([head])
    uses_lfs = b"filter=lfs" in (repository.read(head, ".gitattributes") or b"")
    if uses_lfs and not shutil.which("git-lfs"):
        raise UsageError("this repository uses Git LFS; install git-lfs")
    if repository.cut_off:
        raise Untestable(
            "a shallow clone whose history cannot be fetched; run `git fetch --unshallow`"
        )
    return f"{text.redact(repository.url)} at {head[:12]}"


def _drivers(plan: Plan) -> str:
    default, versions = plan.driver(None), plan.versions
    if not versions:
        return "none listed"
    number = text.count(len(versions), "version")
    return f"{number}, {versions[0]} to {versions[-1]}; the default is {default}"


def _engine(area: Area) -> str:
    from bisector.runtimes.engine import engine_faults

    with engine_faults():
        name = "Podman" if area.engine.podman_version else "Docker"
        return f"{name} {area.engine.api.version()['Version']}"


def _settings(plan: Plan, site: Site) -> str:
    """What this machine lacks is a warning: the search may be meant for another."""
    from bisector.runtimes.settings import NotOnThisMachine, host_settings

    assert plan.recipe.container
    point = plan.sources.point(None, plan.driver(None))
    fill_in = partial(site.expand, site.host_variables(point))
    try:
        settings = host_settings(plan.recipe.container, fill_in, plan.recipe_dir, None)
    except NotOnThisMachine as error:
        raise Untestable(
            f"{error}; correct the path, or search on a machine that has it"
        ) from error
    devices = (device.partition(":")[0] for device in settings["devices"])
    if missing := [device for device in devices if not os.path.exists(device)]:
        raise Untestable(f"this machine has no {', '.join(missing)}; load its kernel driver")
    if plan.recipe.container.gpus and not shutil.which("nvidia-ctk"):
        raise Untestable("container.gpus needs the NVIDIA Container Toolkit; install it")
    return "its settings fit this machine"


def _dockerfile(plan: Plan) -> str:
    container = plan.recipe.container
    assert container and container.dockerfile
    source = text.decode(Path(plan.recipe_dir, container.dockerfile).read_bytes())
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


def _images(plan: Plan, site: Site) -> Iterator[Result]:
    from bisector.runtimes import images

    versions: list[str | None] = [*plan.versions] or [plan.driver(None)]
    if len(versions) > _MOST_IMAGES:
        versions = [versions[0], plan.driver(None), versions[-1]]
    revision = plan.revision(None)
    names = dict.fromkeys(
        site.image_name(plan.sources.point(revision, version)) for version in versions
    )
    results = [
        _attempt("image", partial(images.whereabouts, site.area.engine, name)) for name in names
    ]
    yield from results
    if all(result.status == "warning" for result in results):
        yield Result(
            "image", "error", "no point has an image; correct container.image, or `docker login`"
        )
