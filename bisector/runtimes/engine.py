"""The connection to Docker or Podman, and what bisector has left there."""

import os
import re
import secrets
import socket
import tarfile
from collections.abc import Collection, Iterator
from contextlib import contextmanager, suppress
from functools import cached_property
from pathlib import Path

import docker
import requests
import urllib3
from docker.errors import APIError, DockerException, NotFound
from docker.types import Mount

from bisector.errors import Fault, UsageError
from bisector.storage import home, locks

_OWNER = "bisector.owner"  # the lock file of the search that a container belongs to
_HOST = "bisector.host"
_HOME = "bisector.home"  # whose cache an image belongs to
_NO_SUCH_SOURCE = re.compile(r"bind source path does not exist: (.+)|statfs (.+): no such file")
_SLOW_CALL = 600  # committing or removing a large container takes minutes


@contextmanager
def engine_faults() -> Iterator[None]:
    """The SDK lets the errors of its HTTP libraries through."""
    try:
        yield
    except APIError as error:
        raise Fault(f"the container engine refused: {error.explanation or error}") from error
    except (DockerException, requests.RequestException, urllib3.exceptions.HTTPError) as error:
        where = os.environ.get("DOCKER_HOST", "its default socket")
        raise Fault(
            f"no answer from the container engine at {where} ({error}). "
            "Start Docker or `podman system service --time 0`, and check DOCKER_HOST."
        ) from error


@contextmanager
def unseen_folders() -> Iterator[None]:
    """An engine whose socket is mounted into a CI container looks for folders on its own host."""
    try:
        yield
    except APIError as error:
        missing = _NO_SUCH_SOURCE.search(str(error.explanation))
        if not missing or not os.path.exists(folder := missing[1] or missing[2]):
            raise
        fix = "Mount it at the same path in the container that bisector runs in"
        if any(map(Path(folder).is_relative_to, (home.work_dir().parent, home.cache_dir()))):
            fix = "Set BISECTOR_HOME to a folder that has the same path here and there"
        raise UsageError(f"the container engine's machine has no {folder}. {fix}.") from error


class Engine:
    """Owns the SDK's client, and the labels by which our containers and images are found."""

    def __init__(self) -> None:
        with engine_faults():
            self.api = docker.from_env(timeout=_SLOW_CALL).api

    @cached_property
    def podman_version(self) -> tuple[int, ...] | None:
        for component in self.api.version().get("Components") or []:
            if "podman" in component["Name"].lower():
                return tuple(int(part) for part in component["Version"].split(".")[:2])
        return None

    @cached_property
    def security(self) -> set[str]:
        """Such as rootless and selinux."""
        options = " ".join(self.api.info().get("SecurityOptions") or [])
        return set(re.findall(r"name=(\w+)", options))

    @property
    def own_user(self) -> str:
        """The user in a container whose files belong to the caller on the host."""
        return "0:0" if "rootless" in self.security else f"{os.getuid()}:{os.getgid()}"

    def try_mounts(self, folders: Collection[Path], owner: Path) -> None:
        """In an empty image, so that none has to be pulled."""
        name = f"bisector-empty:{secrets.token_hex(4)}"
        mounts = [Mount(f"/{n}", str(path), type="bind") for n, path in enumerate(folders)]
        with engine_faults(), unseen_folders():
            self.api.import_image_from_data(bytes(tarfile.RECORDSIZE), name)
            try:
                settings = self.api.create_host_config(mounts=mounts, network_mode="none")
                labels = self.container_labels(owner)
                made = self.api.create_container(name, "-", host_config=settings, labels=labels)
                self.remove(made["Id"])
            finally:
                self.api.remove_image(name)

    def output_of(self, image: str, script: str) -> str:
        with engine_faults():
            settings = self.api.create_host_config(network_mode="none")
            made = self.api.create_container(
                image, [script], entrypoint=["sh", "-c"], host_config=settings
            )
            try:
                self.api.start(made["Id"])
                self.api.wait(made["Id"])
                return str(self.api.logs(made["Id"], stderr=False).decode(errors="replace"))
            finally:
                self.remove(made["Id"])

    def container_labels(self, owner: Path) -> dict[str, str]:
        return {_OWNER: str(owner), _HOST: socket.gethostname()}

    def image_labels(self) -> dict[str, str]:
        return {_HOME: str(home.cache_dir())}

    def remove_orphans(self, also: Path | None = None) -> int:
        """Remove the containers of searches that have died, and those of `also`."""
        removed = 0
        with engine_faults():
            mine = {"label": f"{_HOST}={socket.gethostname()}"}
            for container in self.api.containers(all=True, filters=mine):
                owner = Path(container["Labels"][_OWNER])
                with suppress(PermissionError):  # another user's
                    if owner == also or not locks.is_locked(owner):
                        self.remove(container["Id"])
                        removed += 1
        return removed

    def remove(self, container: str) -> None:
        try:
            self.api.remove_container(container, force=True, v=True)
        except APIError as error:
            if not isinstance(error, NotFound) and "in progress" not in str(error):
                raise

    def remove_images(self, repository: str, keep: Collection[str] = ()) -> int:
        """Remove our images of one repository, but for the tags to keep and those in use."""
        removed = 0
        with engine_faults():
            for image in self.api.images(filters={"label": f"{_HOME}={home.cache_dir()}"}):
                for name in image.get("RepoTags") or []:
                    prefix, _, tag = name.rpartition(":")
                    if prefix.endswith(repository) and tag not in keep:
                        with suppress(APIError):
                            self.api.remove_image(name)
                            removed += 1
        return removed
