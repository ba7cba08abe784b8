"""Runs steps inside one long-lived container, which needs nothing but a POSIX shell.

The container idles, and each step is executed in it, so what one step installs is there for the
next. A wrapper writes the step's output and exit status to files in a folder that the host shares,
and the host polls for the status.

The engine cannot kill a single step. To end one, bisector restarts the whole container, which keeps
its files.
"""

import os
import re
import secrets
import shutil
import subprocess
import time
from collections.abc import Collection, Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple

from docker.types import Mount

from bisector.errors import Fault, UsageError
from bisector.runtimes.base import Command, Process, Runtime
from bisector.runtimes.engine import Engine, engine_faults, explain_missing_folders
from bisector.runtimes.entrypoint import Entrypoint
from bisector.runtimes.images import BUILDS, Image
from bisector.storage import ownership

# Runs one step, and then writes a report: "STATUS:PROCESSES BEFORE: PROCESSES AFTER". A step that
# leaves no report was cut off by the engine, which must not look like a failure of the step.
_WRAPPER = """log=$1 status=$2 script=$3; shift 3
before=$(echo /proc/[0-9]*)
sh -ec "$script" sh "$@" >>"$log" 2>&1 </dev/null
echo "$?:$before:" /proc/[0-9]* >"$status"
"""
# Python's getpass, Bazel and ssh all fail for a user with no name.
_ADD_USER_NAME = """user=$1 group=$2 home=$3
has() { while IFS=: read -r _ _ id _; do [ "$id" != "$2" ] || return 0; done < "$1"; return 1; }
has /etc/passwd "$user" || echo "bisector:x:$user:$group::$home:/bin/sh" >> /etc/passwd
has /etc/group "$group" || echo "bisector:x:$group:" >> /etc/group
"""
# Git refuses a checkout that another user owns, unless `safe.directory` allows it. That is set in
# two ways: git before 2.38 reads it only from a file, and conda's git has another system file.
_TRUST_CHECKOUTS = "printf '\\n[safe]\\ndirectory = *\\n' >> /etc/gitconfig"
_TRUST_VARIABLES = {"GIT_CONFIG_PARAMETERS": "'safe.directory=*'"}
# The files that bisector or the engine changes in a container, whatever its steps do.
_OUR_CHANGES = (
    "/etc/passwd",
    "/etc/group",
    "/etc/gitconfig",
    "/sbin/docker-init",
    "/usr/sbin/docker-init",
)
_ENGINE_CHECK_INTERVAL = 0.5  # seconds between asking the engine whether a step still runs


class Share(NamedTuple):
    """A folder of the host, and where the container sees it."""

    on_host: Path
    inside: str
    writable: bool = True
    all_ours: bool = True  # if False, only the subfolders that bisector made may change owner


class ContainerRuntime(Runtime):
    """Owns one container, which idles between the steps that are executed in it.

    The first share is the workspace's own folder.
    """

    def __init__(
        self,
        engine: Engine,
        image: Image,
        shares: Sequence[Share],
        settings: Mapping[str, Any],
        *,
        user: str | None,
        entrypoint: bool | None,  # whether to run the image's ENTRYPOINT; None tries it briefly
        owner: Path,  # the search's lock file
    ) -> None:
        self.inherited = image.env
        self._engine = engine
        self._shares = shares
        self._image = image
        self._entrypoint = None
        self._left_running: frozenset[int] = frozenset()
        start: dict[str, Any] = {
            "entrypoint": ["sh", "-c"],
            "command": ["read forever"],
            "working_dir": "/",
        }
        if entrypoint is not False and image.entrypoint:
            self._entrypoint = Entrypoint(shares[0].on_host, shares[0].inside, bool(entrypoint))
            start = {"entrypoint": list(image.entrypoint), "command": [self._entrypoint.command]}
        with engine_faults(), explain_missing_folders():
            self._user = user or engine.own_user
            uid = self._user.split(":")[0].replace("root", "0")
            # The files that another user writes would not belong to the caller on the host.
            self._is_other_user = uid != engine.own_user.split(":")[0]
            self.id: str = engine.api.create_container(
                image.id,
                **start,
                stdin_open=True,
                user=self._user,
                host_config=self._host_config(settings),
                labels=engine.container_labels(owner),
                healthcheck={"test": ["NONE"]},
            )["Id"]
            try:
                self._start()
                self._set_up_user()
            except BaseException:
                engine.remove(self.id)
                raise

    def _host_config(self, settings: Mapping[str, Any]) -> Any:
        """Returns the recipe's settings and our shares, as the SDK's HostConfig."""
        engine = self._engine
        mounts = [
            Mount(share.inside, str(share.on_host), type="bind", read_only=not share.writable)
            for share in self._shares
        ]
        # SELinux would deny the shares, and relabelling would change the user's own files.
        may_use_selinux = engine.podman_version or "selinux" in engine.security
        host_config = engine.api.create_host_config(
            **{**settings, "mounts": [*settings["mounts"], *mounts]},
            init=not engine.podman_version,  # Podman's init is a separate package
            security_opt=["label=disable"] if may_use_selinux else None,
        )
        if engine.podman_version and "rootless" in engine.security and settings["group_add"]:
            # The host's groups have no number inside. This is `--group-add keep-groups`.
            host_config.update(GroupAdd=[], Annotations={"run.oci.keep_original_groups": "1"})
        return host_config

    def _start(self) -> None:
        api = self._engine.api
        self._left_running = frozenset()
        if self._entrypoint:
            self._entrypoint.before_start()
        api.start(self.id)
        if self._entrypoint:
            self.inherited = self._entrypoint.environment(
                lambda: api.inspect_container(self.id)["State"]["Running"],
                lambda: api.logs(self.id, tail=50).decode(errors="replace"),
            )

    def _set_up_user(self) -> None:
        """Gives the container's user a name, and lets git accept checkouts that it does not own."""
        user, _, group = self._user.partition(":")
        if user.isdigit() and int(user) != 0:
            home = f"{self._shares[0].inside}/home"
            self._as_root(_ADD_USER_NAME, user, group if group.isdigit() else "0", home)
        if self._is_other_user:
            self._as_root(_TRUST_CHECKOUTS)

    def _variables(self, own: Mapping[str, str]) -> dict[str, str]:
        """Returns the variables to give a step. The engine adds those of the image."""
        variables: dict[str, str] = {}
        if self._is_other_user:
            variables.update(_TRUST_VARIABLES)
        if self._entrypoint:
            variables.update(self.inherited)
        return {**variables, **own}

    def path(self, on_host: Path) -> str:
        for share in self._shares:
            if on_host.is_relative_to(share.on_host):
                return str(share.inside / on_host.relative_to(share.on_host))
        return str(on_host)  # a path of the image's own

    def start(self, command: Command) -> Process:
        status = command.log.with_name(f".status-{secrets.token_hex(4)}")
        self._hand_files_to(self._user)
        files = (self.path(command.log), self.path(status))
        argv = ["sh", "-c", _WRAPPER, "sh", *files, command.script, *command.args]
        with engine_faults():
            step = self._engine.api.exec_create(
                self.id,
                argv,
                environment=self._variables(command.env),
                workdir=self.path(command.cwd),
                user="0" if command.as_root else "",
            )
            self._engine.api.exec_start(step["Id"], detach=True)
        return _ContainerProcess(self, step["Id"], status, command.as_root)

    def is_running(self, step: str) -> bool:
        with engine_faults():
            return bool(self._engine.api.exec_inspect(step)["Running"])

    def finish_step(self, report: str, *, as_root: bool) -> int:
        """Reads the wrapper's report, takes the step's files back, and returns its exit status."""
        status, *lists = report.split(":")
        before, after = (frozenset(map(int, re.findall(r"\d+", each))) for each in lists)
        self._left_running = (self._left_running & after) | (after - before)
        if int(status) > 128:
            # A container that is being stopped kills its steps first, which looks like a crash.
            # In that case, this empty command raises a Fault.
            self._as_root(":")
        if as_root:
            self.take_back_files()
        self._hand_files_to(self._engine.own_user)
        return int(status)

    def take_back_files(self) -> None:
        """Makes the caller the owner of the files that a step wrote as root."""
        self._as_root('chown -hR "$@"', self._engine.own_user, self._shares[0].inside)

    def running(self) -> frozenset[int]:
        return self._left_running

    def end(self, processes: Collection[int]) -> None:
        if processes:
            self.restart()

    def restart(self) -> None:
        """Restarts the container, which kills all of its processes and keeps its files."""
        with engine_faults():
            self._engine.api.stop(self.id, timeout=0)
            self._start()
        self._hand_files_to(self._engine.own_user)

    def recover(self) -> bool:
        with engine_faults():
            if not self._engine.api.containers(all=True, filters={"id": self.id}):
                return False
        self.restart()
        return True

    def save(self, tag: str) -> int:
        """Saves what steps wrote outside the shared folders as an image.

        Returns the bytes that it adds to the base image, or 0 if there was nothing to save.
        """
        with engine_faults():
            api = self._engine.api
            mounts = api.inspect_container(self.id)["Mounts"]
            expected = [Path(mount["Destination"]) for mount in mounts]
            expected += map(Path, _OUR_CHANGES)
            changed = (Path(change["Path"]) for change in api.diff(self.id) or [])
            # The engine also lists the folders above each change.
            if all(any(each.is_relative_to(path) for each in expected) for path in changed):
                return 0
            saved = api.commit(self.id, BUILDS, tag, conf={"Labels": self._engine.image_labels()})
            return max(1, int(api.inspect_image(saved["Id"])["Size"]) - self._image.size)

    def shell(self, cwd: Path, env: Mapping[str, str]) -> int:
        """Opens a shell by the engine's own client, since the SDK cannot hand over a terminal."""
        client = ["docker"]
        if self._engine.podman_version and not shutil.which("docker"):
            client = ["podman", "--url", os.environ.get("DOCKER_HOST", "")]
        if not shutil.which(client[0]):
            raise UsageError(f"--shell needs the `{client[0]}` command")
        self._hand_files_to(self._user)
        variables = [
            word
            for name, value in self._variables(env).items()
            for word in ("-e", f"{name}={value}")
        ]
        options = ["-it" if os.isatty(0) else "-i", "-w", self.path(cwd), *variables]
        best_shell = "command -v bash >/dev/null && exec bash; exec sh"
        return subprocess.call([*client, "exec", *options, self.id, "sh", "-c", best_shell])

    def close(self) -> None:
        self._left_running = frozenset()
        with suppress(Fault):
            self._hand_files_to(self._engine.own_user)
        # If the engine is gone, the next search finds the container by its label and removes it.
        with suppress(Fault), engine_faults():
            self._engine.remove(self.id)

    def _hand_files_to(self, user: str) -> None:
        """Lets `user` write the shared folders, if steps run as another user than the caller.

        The recipe's `user` must be able to write our folders, and we to delete that user's files.
        """
        is_for_steps = user == self._user
        is_root = user.split(":")[0] in ("0", "root")
        if not self._is_other_user or (is_for_steps and is_root):
            return
        writable = [share for share in self._shares if share.writable]
        folders = [share.inside for share in writable if share.all_ours]
        for share in writable:
            if not share.all_ours:
                folders += map(self.path, ownership.folders_in(share.on_host))
        if is_for_steps:
            self._as_root('chmod -R a+rwX "$@"', *folders)
        else:
            self._as_root('chown -hR "$@"', user, *folders)

    def _as_root(self, script: str, *args: str) -> None:
        """Runs a script as root and waits for it. Its exit status is ignored."""
        with engine_faults():
            step = self._engine.api.exec_create(
                self.id, ["sh", "-c", script, "sh", *args], user="0"
            )
            self._engine.api.exec_start(step["Id"])


class _ContainerProcess(Process):
    """A step in a container. It has ended once the wrapper's report is in the file `status`."""

    def __init__(
        self, container: ContainerRuntime, exec_id: str, status: Path, as_root: bool
    ) -> None:
        self._container = container
        self._id = exec_id
        self._status = status
        self._as_root = as_root
        self._checked = time.monotonic()

    def wait(self, seconds: float) -> int | None:
        deadline = time.monotonic() + seconds
        while not (report := self._read_report()) and time.monotonic() < deadline:
            time.sleep(0.005)
        if not report and time.monotonic() - self._checked > _ENGINE_CHECK_INTERVAL:
            self._checked = time.monotonic()
            if not self._container.is_running(self._id):
                report = self._read_report()  # the step may have ended since the last look
                if not report:
                    raise Fault("a step's container stopped, or its disk is full")
        if not report:
            return None
        status = self._container.finish_step(report, as_root=self._as_root)
        self._status.unlink()
        return status

    def kill(self) -> None:
        self._container.restart()
        if self._as_root:
            self._container.take_back_files()
        self._status.unlink(missing_ok=True)

    def _read_report(self) -> str:
        """Returns the wrapper's report, or "" until all of it has been written."""
        written = self._status.read_text() if self._status.exists() else ""
        return written if written.endswith("\n") else ""
