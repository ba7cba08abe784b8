"""The connection to Docker or Podman, and the containers and images that bisector has there."""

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

_OWNER_LABEL = "bisector.owner"  # the lock file of the search that a container belongs to
_HOST_LABEL = "bisector.host"  # the machine that has that lock file
_HOME_LABEL = "bisector.home"  # the cache folder that an image belongs to
_NO_SUCH_SOURCE = re.compile(r"bind source path does not exist: (.+)|statfs (.+): no such file")
_API_TIMEOUT = 600  # seconds; committing or removing a large container takes minutes


@contextmanager
def engine_faults() -> Iterator[None]:
    """Turns the SDK's errors into a `Fault`, including those of its HTTP libraries."""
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
def explain_missing_folders() -> Iterator[None]:
    """Explains the error when the engine cannot find a folder that exists here.

    This happens if bisector runs in a CI container with the engine's socket mounted into it. The
    engine then looks for folders on its own host.
    """
    try:
        yield
    except APIError as error:
        missing = _NO_SUCH_SOURCE.search(str(error.explanation))
        if not missing:
            raise
        folder = missing[1] or missing[2]
        if not os.path.exists(folder):
            raise
        fix = "Mount it at the same path in the container that bisector runs in"
        if any(map(Path(folder).is_relative_to, (home.work_dir().parent, home.cache_dir()))):
            fix = "Set BISECTOR_HOME to a folder that has the same path here and there"
        raise UsageError(f"the container engine's machine has no {folder}. {fix}.") from error


class Engine:
    """Owns the SDK's client, and the labels by which our containers and images are found."""

    def __init__(self) -> None:
        with engine_faults():
            self.api = docker.from_env(timeout=_API_TIMEOUT).api

    @cached_property
    def podman_version(self) -> tuple[int, ...] | None:
        """Podman's major and minor version, or None if the engine is Docker."""
        for component in self.api.version().get("Components") or []:
            if "podman" in component["Name"].lower():
                return tuple(int(part) for part in component["Version"].split(".")[:2])
        return None

    @cached_property
    def security(self) -> set[str]:
        """The names of the engine's security options, such as "rootless" and "selinux"."""
        options = " ".join(self.api.info().get("SecurityOptions") or [])
        return set(re.findall(r"name=(\w+)", options))

    @property
    def own_user(self) -> str:
        """The user in a container whose files belong to the caller on the host."""
        return "0:0" if "rootless" in self.security else f"{os.getuid()}:{os.getgid()}"

    def try_mounts(self, folders: Collection[Path], owner: Path) -> None:
        """Checks that the engine can mount these folders. An empty image saves pulling one."""
        name = f"bisector-empty:{secrets.token_hex(4)}"
        mounts = [Mount(f"/{n}", str(path), type="bind") for n, path in enumerate(folders)]
        with engine_faults(), explain_missing_folders():
            self.api.import_image_from_data(bytes(tarfile.RECORDSIZE), name)
            try:
                settings = self.api.create_host_config(mounts=mounts, network_mode="none")
                labels = self.container_labels(owner)
                created = self.api.create_container(name, "-", host_config=settings, labels=labels)
                self.remove(created["Id"])
            finally:
                self.api.remove_image(name)

    def output_of(self, image: str, script: str) -> str:
        """Runs a script in a new container with no network, and returns what it prints."""
        with engine_faults():
            settings = self.api.create_host_config(network_mode="none")
            created = self.api.create_container(
                image, [script], entrypoint=["sh", "-c"], host_config=settings
            )
            try:
                self.api.start(created["Id"])
                self.api.wait(created["Id"])
                return str(self.api.logs(created["Id"], stderr=False).decode(errors="replace"))
            finally:
                self.remove(created["Id"])

    def container_labels(self, owner: Path) -> dict[str, str]:
        return {_OWNER_LABEL: str(owner), _HOST_LABEL: socket.gethostname()}

    def image_labels(self) -> dict[str, str]:
        return {_HOME_LABEL: str(home.cache_dir())}

    def remove_orphans(self, also: Path | None = None) -> int:
        """Removes the containers of searches that have died, and returns how many there were.

        The containers of the search whose lock file is `also` go too.
        """
        removed = 0
        with engine_faults():
            on_this_host = {"label": f"{_HOST_LABEL}={socket.gethostname()}"}
            for container in self.api.containers(all=True, filters=on_this_host):
                owner = Path(container["Labels"][_OWNER_LABEL])
                with suppress(PermissionError):  # the search is another user's
                    if owner == also or not locks.is_locked(owner):
                        self.remove(container["Id"])
                        removed += 1
        return removed

    def remove(self, container: str) -> None:
        """Removes a container, unless it is already gone or being removed."""
        try:
            self.api.remove_container(container, force=True, v=True)
        except APIError as error:
            if not isinstance(error, NotFound) and "in progress" not in str(error):
                raise

    def remove_images(self, repository: str, keep: Collection[str] = ()) -> int:
        """Removes our images of one repository, and returns how many there were.

        The tags in `keep` stay, and so do images that are in use.
        """
        removed = 0
        with engine_faults():
            for image in self.api.images(filters={"label": f"{_HOME_LABEL}={home.cache_dir()}"}):
                for name in image.get("RepoTags") or []:
                    prefix, _, tag = name.rpartition(":")
                    if prefix.endswith(repository) and tag not in keep:
                        with suppress(APIError):
                            self.api.remove_image(name)
                            removed += 1
        return removed
