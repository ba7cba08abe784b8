"""Pulls or builds the image of a point, and names it by its digest."""

import io
import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from pathlib import Path
from threading import Event
from typing import Any

from docker.errors import APIError, NotFound
from docker.utils import parse_repository_tag

from bisector import faults, text
from bisector.errors import Cancelled, Fault, Untestable, UsageError
from bisector.runtimes.engine import Engine, engine_faults
from bisector.storage import keys

ENVIRONMENTS = "bisector-env"
BUILDS = "bisector-build"

_NO_SUCH_IMAGE = re.compile(
    r"manifest unknown|not found|does not exist|name unknown|no matching manifest"
)
_REGISTRY_TROUBLE = re.compile(
    r"dial tcp|toomanyrequests|unauthorized|no basic auth|unexpected HTTP status"
)
_NEEDS_CONTEXT = re.compile(rb"(?im)^\s*(COPY|ADD|ONBUILD)\b")


@dataclass(frozen=True)
class Image:
    id: str
    digest: str  # name@sha256:... if it came from a registry, or else the ID
    env: Mapping[str, str]
    size: int


def inspect(engine: Engine, name: str) -> Image | None:
    with engine_faults():
        try:
            found = engine.api.inspect_image(name)
        except NotFound:
            return None
        except APIError as error:
            if "invalid reference" in str(error):
                raise UsageError(f"{name!r} is not the name of an image") from error
            raise
    repository = parse_repository_tag(name)[0]
    digests = [d for d in found.get("RepoDigests") or [] if d.startswith(f"{repository}@")]
    env = dict(entry.partition("=")[::2] for entry in (found.get("Config") or {}).get("Env") or [])
    return Image(found["Id"], (digests or [found["Id"]])[0], env, found.get("Size", 0))


def obtain(engine: Engine, name: str, log: Path, cancel: Event) -> Image:
    """As `docker run` does: the local image, or else the registry's."""
    if image := inspect(engine, name):
        return image
    if name.startswith("sha256:"):
        raise Fault(f"the image {name} that this search began with is not here; use --fresh")
    repository, tag = parse_repository_tag(name)
    with engine_faults():
        try:
            # images.pull() would swallow the errors in this stream.
            stream = engine.api.pull(repository, tag or "latest", stream=True, decode=True)
            error = _follow(stream, log, cancel)
        except APIError as refusal:
            error = str(refusal.explanation)
    if error or not (image := inspect(engine, name)):
        raise _refusal(name, error)
    return image


def whereabouts(engine: Engine, name: str) -> str:
    """Where the image would come from, found without pulling it."""
    if inspect(engine, name):
        return f"{name} is here"
    with engine_faults():
        if engine.podman_version:
            return f"{name} will be pulled; Podman cannot look it up beforehand"
        try:
            engine.api.inspect_distribution(name)
        except APIError as refusal:
            raise _refusal(name, str(refusal.explanation)) from refusal
    return f"{name} is in its registry"


def _refusal(name: str, error: str) -> Exception:
    if _NO_SUCH_IMAGE.search(error) and not _REGISTRY_TROUBLE.search(error):
        return Untestable(f"no image {name}: {error}")
    return Fault(f"cannot pull {name}: {error}")


def build(
    engine: Engine,
    dockerfile: Path,
    args: dict[str, str],
    *,
    network: str | None,
    timeout: float,
    log: Path,
    cancel: Event,
) -> Image:
    source = dockerfile.read_bytes()
    name = f"{ENVIRONMENTS}:{keys.digest(engine.image_labels(), str(dockerfile), source, args)}"
    # The folder is often a whole checkout: send it only if the Dockerfile can use it.
    context: dict[str, Any] = {"fileobj": io.BytesIO(source)}
    if _NEEDS_CONTEXT.search(source):
        context = {"path": str(dockerfile.parent), "dockerfile": dockerfile.name}
    with engine_faults():
        try:
            stream = engine.api.build(
                **context,
                tag=name,
                buildargs=args,
                labels=engine.image_labels(),
                network_mode=network,
                rm=True,
                forcerm=True,
                timeout=int(timeout) + 1,
                decode=True,
            )
            error = _follow(stream, log, cancel)
        except APIError as refusal:
            if "parse error" in str(refusal):
                raise UsageError(f"{dockerfile}: {refusal.explanation}") from refusal
            raise
    if error:
        output = text.tail(log)
        faults.raise_if_disk_full(output, log.parent)
        faults.raise_if_network_down(output)
        if _REGISTRY_TROUBLE.search(error) or "non-zero code: 137" in error:
            raise Fault(f"the image's build was cut short: {error}")
        raise Untestable(f"the image does not build:\n{text.excerpt(output)}")
    if not (image := inspect(engine, name)):
        raise Fault(f"the engine built {dockerfile}, but has no image of it")
    return image


def _follow(events: Iterable[dict[str, Any]], log: Path, cancel: Event) -> str:
    """Write the engine's progress to the log, and return its error, if any."""
    with log.open("a", errors="replace") as file:
        for event in events:
            if cancel.is_set():
                raise Cancelled
            if "error" in event:
                file.write(f"{event['error']}\n")
                return str(event["error"])
            if not event.get("progress"):
                file.write(event.get("stream") or f"{event.get('status', '')}\n")
                file.flush()
    return ""
