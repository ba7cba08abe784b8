"""Turns a recipe's container settings, spelled as Compose spells them, into the engine's."""

import glob
import grp
import os
import re
from collections.abc import Callable
from pathlib import Path
from typing import Any

from docker.errors import DockerException
from docker.types import DeviceRequest, Mount, Ulimit
from docker.utils import parse_bytes

from bisector.errors import UsageError
from bisector.recipe.schema import Container, GpuRequest

Expand = Callable[[str], str]

# A device as the Container Device Interface names it, such as nvidia.com/gpu=0.
_CDI_NAME = re.compile(r"[\w.-]+/[\w.-]+=.+")
_PODMAN_WITH_CDI = (5, 4)  # the first version whose API takes such names


class NotOnThisMachine(UsageError):
    """A setting names something that this machine lacks, but that another may well have."""


def host_settings(
    container: Container, expand: Expand, recipe_dir: Path, podman: tuple[int, ...] | None
) -> dict[str, Any]:
    """Returns the keyword arguments for the SDK's HostConfig.

    `expand` fills in variables, and `podman` is Podman's version, or None for Docker.
    """
    devices = [expand(device) for device in container.devices]
    cdi = [device for device in devices if _CDI_NAME.fullmatch(device)]
    requests = _gpu_requests(container.gpus, expand)
    if podman:
        # Podman accepts Docker's GPU request, and attaches nothing.
        cdi += [f"nvidia.com/gpu={gpu}" for request in requests for gpu in _gpu_names(request)]
        requests = []
        if cdi and podman < _PODMAN_WITH_CDI:
            raise UsageError(
                "container.gpus and CDI devices need Podman 5.4 or later; "
                "upgrade, or list the device files under container.devices"
            )
    if cdi:
        requests.append(DeviceRequest(driver="cdi", device_ids=cdi))
    return {
        "device_requests": requests,
        "devices": [device for device in devices if device not in cdi],
        "group_add": [gid for group in container.groups for gid in _group_ids(expand(group))],
        "mounts": [mount(expand(spec), recipe_dir) for spec in container.mounts],
        "network_mode": container.network and expand(container.network),
        "ipc_mode": container.ipc and expand(container.ipc),
        "shm_size": _size("shm_size", container.shm_size, expand),
        "mem_limit": _size("memory", container.memory, expand),
        "ulimits": [
            Ulimit(name=name, soft=limit, hard=limit)
            if isinstance(limit, int)
            else Ulimit(name=name, soft=limit.soft, hard=limit.hard)
            for name, limit in container.ulimits.items()
        ],
    }


def mount(spec: str, recipe_dir: Path) -> Mount:
    """Parses one of `container.mounts`. A source that does not look like a path is a volume."""
    match = re.fullmatch(r"([^:]+):(/[^:]*)(?::(ro|rw))?", spec)
    if not match:
        raise UsageError(f"container.mounts: write {spec!r} as SOURCE:/TARGET or SOURCE:/TARGET:ro")
    source, target, mode = match.groups()
    if not source.startswith(("/", ".", "~")):
        return Mount(target, source, type="volume", read_only=mode == "ro")
    path = (recipe_dir / Path(source).expanduser()).resolve()
    if not path.exists():
        raise NotOnThisMachine(f"container.mounts: {path} does not exist on this machine")
    return Mount(target, str(path), type="bind", read_only=mode == "ro")


def _gpu_requests(gpus: str | list[GpuRequest] | None, expand: Expand) -> list[DeviceRequest]:
    """Returns the requests for `container.gpus`: a list, or a string as `--gpus` takes it."""
    if isinstance(gpus, str):
        spec = expand(gpus)
        if not spec:
            return []
        ids = spec.removeprefix("device=").split(",") if spec.startswith("device=") else []
        gpus = [GpuRequest(device_ids=ids, count=None if ids else spec)]
    requests = []
    for gpu in gpus or []:
        count = expand(gpu.count or "all")
        if count != "all" and not count.isdigit():
            raise UsageError(f"container.gpus: expected all, a count or device=0,1, not {count!r}")
        if gpu.device_ids:
            number = 0  # the engine takes either IDs or a count
        elif count == "all":
            number = -1
        else:
            number = int(count)
        requests.append(
            DeviceRequest(
                driver=gpu.driver,
                count=number,
                device_ids=[expand(device) for device in gpu.device_ids],
                capabilities=[gpu.capabilities],
            )
        )
    return requests


def _gpu_names(request: DeviceRequest) -> list[str]:
    """Returns the names that CDI has for the GPUs of a request."""
    if request.count < 0:
        return ["all"]
    return request.device_ids or [str(number) for number in range(request.count)]


def _group_ids(group: str) -> list[str]:
    """Returns the host's numbers for a group, which is given by name or by its device files.

    Access to a device goes by the host's number, and an image may give the name another one.
    """
    if group.startswith("/"):
        if not (devices := glob.glob(group)):
            raise NotOnThisMachine(f"container.groups: no device matches {group} on this machine")
        return sorted({str(os.stat(device).st_gid) for device in devices})
    try:
        return [str(grp.getgrnam(group).gr_gid)]
    except KeyError:
        return [group]


def _size(key: str, spelled: str | None, expand: Expand) -> int | None:
    try:
        return int(parse_bytes(expand(spelled).lower())) if spelled else None
    except DockerException as error:
        raise UsageError(
            f"container.{key}: {spelled!r} is not a size, such as 512m or 8g"
        ) from error
