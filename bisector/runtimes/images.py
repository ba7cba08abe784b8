"""Pulls or builds the image of a point, and names it by its digest."""

import json
import os
import re
import shutil
import subprocess
import sys
import tempfile
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from threading import Event
from typing import Any

from docker.auth import resolve_repository_name
from docker.errors import APIError, NotFound
from docker.utils import parse_repository_tag

from bisector import faults, redaction, text
from bisector.errors import Fault, Untestable, UsageError
from bisector.runtimes import api_client
from bisector.runtimes.base import Command, Exit, deadline_in
from bisector.runtimes.engine import Engine, engine_faults
from bisector.runtimes.host import HostRuntime
from bisector.storage import keys

# The repositories of the images that bisector makes.
ENVIRONMENTS = "bisector-env"  # built from a recipe's Dockerfile
BUILDS = "bisector-build"  # saved from a container after a point's build

_NO_SUCH_IMAGE = re.compile(
    r"manifest unknown|not found|does not exist|name unknown|no matching manifest"
)
# These errors do not show that an image is missing, even if they say so too: a registry does not
# tell those who are not logged in whether an image exists.
_REGISTRY_TROUBLE = re.compile(
    r"dial tcp|toomanyrequests|[Uu]nauthorized|no basic auth|unexpected HTTP status|docker login"
    r"|access (to the resource is )?denied|authorization failed|failed to authorize|403 Forbidden"
)
_ENGINE_LOST = re.compile(r"Cannot connect to the Docker|error during connect|Unavailable|EOF$")
_QUOTED_COMMAND = re.compile(r"""\[/bin/.*\]|(process|command|STEP) ["'].*["']""")
_KILLED = re.compile(r"(non-zero code|exit code|exit status):? 137")
_BAD_DOCKERFILE = re.compile(r"parse error|unknown (instruction|flag)|requires BuildKit", re.I)
_NEEDS_CONTEXT = re.compile(rb"(?im)^\s*(COPY|ADD|ONBUILD)\b|--mount")
_OUR_PYTHONPATH = {"PYTHONPATH": os.pathsep.join(sys.path)}  # so that api_client finds bisector
NO_BUILDKIT = "`RUN --mount` and the like need BuildKit: install the `docker` command with buildx"


@dataclass(frozen=True)
class Image:
    """An image that the engine has, with the parts of its configuration that bisector uses."""

    id: str
    digest: str  # name@sha256:... if it came from a registry, or else the ID
    env: Mapping[str, str]
    size: int
    entrypoint: Sequence[str] = ()


class Transfer:
    """Runs a pull or a build as a process, which is killed if time runs out or the search stops."""

    def __init__(self, owner: str, timeout: float, log: Path, cancel: Event) -> None:
        self.timeout = timeout
        self.log = log
        self._host = HostRuntime(owner)
        self._cancel = cancel

    def run(self, words: Sequence[str], env: Mapping[str, str]) -> Exit:
        self.log.unlink(missing_ok=True)  # an earlier try may have left one
        command = Command('exec "$@"', Path.cwd(), env, self.log, words)
        return self._host.run(command, deadline_in(self.timeout), self._cancel)

    def by_api(self, **request: Any) -> Exit:
        """Has `api_client` carry out a request."""
        with tempfile.NamedTemporaryFile("w") as file:  # build arguments may be secrets
            json.dump(request, file)
            file.flush()
            exit = self.run([sys.executable, "-P", api_client.__file__, file.name], _OUR_PYTHONPATH)
        if exit.status == api_client.NO_ANSWER:
            raise Fault(self.last_line)
        return exit

    @property
    def last_line(self) -> str:
        return text.excerpt(text.tail(self.log)).rpartition("\n")[2]


def inspect(engine: Engine, name: str) -> Image | None:
    """Returns the image of this name if the engine has it. Nothing is pulled."""
    with engine_faults():
        try:
            found = engine.api.inspect_image(name)
        except NotFound:
            return None
        except APIError as error:
            if "invalid reference" in str(error):
                raise UsageError(f"{name!r} is not the name of an image") from error
            raise
    known = found.get("RepoDigests") or []
    digests = [digest for digest in known if _repository(digest) == _repository(name)]
    config = found.get("Config") or {}
    variables = (entry.partition("=") for entry in config.get("Env") or [])
    return Image(
        found["Id"],
        digests[0] if digests else found["Id"],
        {variable: value for variable, _, value in variables},
        found.get("Size", 0),
        tuple(config.get("Entrypoint") or ()),
    )


def _repository(name: str) -> tuple[str, str]:
    """Returns an image's registry and path, however its name is spelled.

    For example, the result is the same for debian:12 and docker.io/library/debian@sha256:...
    """
    registry, path = resolve_repository_name(parse_repository_tag(name.partition("@")[0])[0])
    return registry, path.removeprefix("library/")


def obtain(engine: Engine, name: str, transfer: Transfer) -> Image:
    """Returns the local image of this name, or else pulls it, as `docker run` does."""
    if image := inspect(engine, name):
        return image
    if name.startswith("sha256:"):
        raise Fault(f"the image {name} that this search began with is not here; use --fresh")
    exit = transfer.by_api(pull=name)
    if exit.status != 0 or not (image := inspect(engine, name)):
        raise _pull_error(name, transfer.last_line if exit.status else exit.signature)
    return image


def whereabouts(engine: Engine, name: str) -> str:
    """Says in words where the image would come from, without pulling it."""
    if inspect(engine, name):
        return f"{name} is here"
    with engine_faults():
        if engine.podman_version:
            return f"{name} will be pulled; Podman cannot look it up beforehand"
        try:
            engine.api.inspect_distribution(name)
        except APIError as refusal:
            raise _pull_error(name, str(refusal.explanation)) from refusal
    return f"{name} is in its registry"


def _pull_error(name: str, error: str) -> Exception:
    """Returns `Untestable` if the image does not exist, or a `Fault` if another try may work."""
    if _NO_SUCH_IMAGE.search(error) and not _REGISTRY_TROUBLE.search(error):
        return Untestable(f"no image {name}: {error}")
    return Fault(f"cannot pull {name}: {error}")


def build(
    engine: Engine, dockerfile: Path, args: dict[str, str], network: str | None, transfer: Transfer
) -> Image:
    """Builds a Dockerfile, with BuildKit if there is a client for it, or else through the API."""
    source = dockerfile.read_bytes()
    labels = engine.image_labels()
    name = f"{ENVIRONMENTS}:{keys.digest(labels, str(dockerfile), source, args)}"
    if client := buildkit_client(engine, network):
        # Anyone can read a command line, so a secret's value goes by the environment.
        secrets = {key: value for key, value in args.items() if redaction.is_secret(key, value)}
        words = [client, "build", "--progress=plain", f"--tag={name}", f"--file={dockerfile}"]
        for key, value in args.items():
            words.append(f"--build-arg={key}" if key in secrets else f"--build-arg={key}={value}")
        words += [f"--label={key}={value}" for key, value in labels.items()]
        if network in ("host", "none"):
            words.append(f"--network={network}")
        if not _has_built_in_buildkit(client):
            # A builder other than the engine's own would keep the image to itself.
            words.append("--load")
        # An attestation would give the image a new ID at every build.
        settings = {"DOCKER_BUILDKIT": "1", "BUILDX_NO_DEFAULT_ATTESTATIONS": "1"}
        exit = transfer.run([*words, str(dockerfile.parent)], settings | secrets)
    else:
        # The folder is often a whole checkout: send it only if the Dockerfile can use it.
        context = {"path": str(dockerfile.parent)} if _NEEDS_CONTEXT.search(source) else {}
        exit = transfer.by_api(
            **context,
            dockerfile=str(dockerfile),
            tag=name,
            buildargs=args,
            labels=labels,
            network_mode=network,
            timeout=int(transfer.timeout) + 60,  # so that our own timeout comes first
        )
    if exit.status != 0:
        raise _build_failure(dockerfile, exit, transfer, has_buildkit=bool(client))
    if not (image := inspect(engine, name)):
        raise Fault(f"the engine built {dockerfile}, but has no image of it")
    return image


def buildkit_client(engine: Engine, network: str | None) -> str | None:
    """Returns a `docker` program that can build with BuildKit, or None if there is no way to.

    The SDK cannot use BuildKit, which needs a session with its client. Nor does BuildKit work with
    Podman, or with a named network.
    """
    with engine_faults():
        if engine.podman_version or network not in (None, "", "bridge", "default", "host", "none"):
            return None
    clients = filter(None, (shutil.which("docker", path=folder) for folder in os.get_exec_path()))
    return next(filter(_has_buildkit, clients), None)


@cache
def _has_buildkit(client: str) -> bool:
    """Says whether a client has BuildKit: built in up to version 20, and as buildx from 23."""
    if _has_built_in_buildkit(client):
        return True
    return subprocess.run([client, "buildx", "version"], capture_output=True).returncode == 0


@cache
def _has_built_in_buildkit(client: str) -> bool:
    version = subprocess.run([client, "--version"], capture_output=True, text=True).stdout
    return bool(re.match(r"Docker version (19|20)\.", version))


def _build_failure(
    dockerfile: Path, exit: Exit, transfer: Transfer, *, has_buildkit: bool
) -> Exception:
    """Returns the error for a failed build: the recipe's, the machine's or only this point's."""
    output = text.tail(transfer.log)
    last_line = transfer.last_line
    if exit.status is None:
        return Untestable(f"the image's build ran out of build.timeout:\n{text.excerpt(output)}")
    faults.raise_if_disk_full(transfer.log.parent)
    # buildx prints a link after its error, so the last line is not always the error.
    errors = re.findall(r"(?m)^ERROR: .*", output)
    error = errors[-1] if errors else last_line
    # An error may quote the Dockerfile's command, whose words must not be taken for the cause.
    cause = _QUOTED_COMMAND.sub("", error)
    if _BAD_DOCKERFILE.search(cause):
        hint = "" if has_buildkit else f"\n{NO_BUILDKIT}"
        return UsageError(f"{dockerfile}: {error}{hint}")
    if exit.crashed or any(
        each.search(cause) for each in (_ENGINE_LOST, _REGISTRY_TROUBLE, _KILLED)
    ):
        return Fault(f"the image's build was cut short: {error}")
    return Untestable(f"the image does not build:\n{text.excerpt(output)}")
