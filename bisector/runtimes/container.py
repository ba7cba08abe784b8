"""Steps inside one long-lived container, which needs nothing but a POSIX shell."""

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
from bisector.runtimes.engine import Engine, engine_faults, unseen_folders
from bisector.runtimes.entrypoint import Entrypoint
from bisector.runtimes.images import BUILDS, Image
from bisector.storage import ownership

# Output and status go to files on a bind mount. A step that leaves no status was cut off by the
# engine, which must not look like a failure of the step. The processes before and after follow it.
_WRAPPER = """log=$1 status=$2 script=$3; shift 3
before=$(echo /proc/[0-9]*)
sh -ec "$script" sh "$@" >>"$log" 2>&1 </dev/null
echo "$?:$before:" /proc/[0-9]* >"$status"
"""
# Python's getpass, Bazel and ssh all fail for a user with no name.
_NAME_THE_USER = """user=$1 group=$2 home=$3
has() { while IFS=: read -r _ _ id _; do [ "$id" != "$2" ] || return 0; done < "$1"; return 1; }
has /etc/passwd "$user" || echo "bisector:x:$user:$group::$home:/bin/sh" >> /etc/passwd
has /etc/group "$group" || echo "bisector:x:$group:" >> /etc/group
"""
# The checkout is the caller's. Git before 2.38 takes this from a file only, and conda's git has a
# system file of its own.
_TRUST_CHECKOUTS = "printf '\\n[safe]\\ndirectory = *\\n' >> /etc/gitconfig"
_TRUSTING = {"GIT_CONFIG_PARAMETERS": "'safe.directory=*'"}
_OUR_CHANGES = (
    "/etc/passwd",
    "/etc/group",
    "/etc/gitconfig",
    "/sbin/docker-init",
    "/usr/sbin/docker-init",
)
_ENGINE_CHECK_INTERVAL = 0.5


class Share(NamedTuple):
    """A folder of the host, and where the container sees it."""

    on_host: Path
    inside: str
    writable: bool = True
    all_ours: bool = True  # or else only the folders in it that bear our mark


class ContainerRuntime(Runtime):
    """Owns one container, which idles between the steps that are executed in it.

    The first share is its own folder.
    """

    def __init__(
        self,
        engine: Engine,
        image: Image,
        shares: Sequence[Share],
        settings: Mapping[str, Any],
        *,
        user: str | None,
        entrypoint: bool | None,  # None: it is only tried
        owner: Path,
    ) -> None:
        self.inherited = image.env
        self._engine = engine
        self._shares = shares
        self._base = image
        self._entrypoint = None
        self._left: frozenset[int] = frozenset()
        start: dict[str, Any] = {
            "entrypoint": ["sh", "-c"],
            "command": ["read forever"],
            "working_dir": "/",
        }
        if entrypoint is not False and image.entrypoint:
            self._entrypoint = Entrypoint(shares[0].on_host, shares[0].inside, bool(entrypoint))
            start = {"entrypoint": list(image.entrypoint), "command": [self._entrypoint.command]}
        mounts = [
            Mount(share.inside, str(share.on_host), type="bind", read_only=not share.writable)
            for share in shares
        ]
        with engine_faults(), unseen_folders():
            self._user = user or engine.own_user
            self._foreign = (
                self._user.split(":")[0].replace("root", "0") != engine.own_user.split(":")[0]
            )
            # SELinux would deny the shares, and relabelling would change the user's own files.
            labelled = engine.podman_version or "selinux" in engine.security
            host_config = engine.api.create_host_config(
                **{**settings, "mounts": [*settings["mounts"], *mounts]},
                init=not engine.podman_version,  # Podman's init is a separate package
                security_opt=["label=disable"] if labelled else None,
            )
            if engine.podman_version and "rootless" in engine.security and settings["group_add"]:
                # The host's groups have no number inside. This is `--group-add keep-groups`.
                host_config.update(GroupAdd=[], Annotations={"run.oci.keep_original_groups": "1"})
            self.id: str = engine.api.create_container(
                image.id,
                **start,
                stdin_open=True,
                user=self._user,
                host_config=host_config,
                labels=engine.container_labels(owner),
                healthcheck={"test": ["NONE"]},
            )["Id"]
            try:
                self._start()
                self._settle_user_in()
            except BaseException:
                engine.remove(self.id)
                raise

    def _start(self) -> None:
        api, self._left = self._engine.api, frozenset()
        if self._entrypoint:
            self._entrypoint.before_start()
        api.start(self.id)
        if self._entrypoint:
            self.inherited = self._entrypoint.environment(
                lambda: api.inspect_container(self.id)["State"]["Running"],
                lambda: api.logs(self.id, tail=50).decode(errors="replace"),
            )

    def _settle_user_in(self) -> None:
        user, _, group = self._user.partition(":")
        if user.isdigit() and int(user):
            home = f"{self._shares[0].inside}/home"
            self._as_root(_NAME_THE_USER, user, group if group.isdigit() else "0", home)
        if self._foreign:
            self._as_root(_TRUST_CHECKOUTS)

    def _variables(self, own: Mapping[str, str]) -> dict[str, str]:
        """The engine adds the image's own."""
        return {
            **(_TRUSTING if self._foreign else {}),
            **(self.inherited if self._entrypoint else {}),
            **own,
        }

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
        """Takes in what the wrapper wrote, and returns the step's status."""
        status, *lists = report.split(":")
        before, after = (frozenset(map(int, re.findall(r"\d+", each))) for each in lists)
        self._left = (self._left & after) | (after - before)
        if int(status) > 128:  # a container that is being stopped kills its steps first
            self._as_root(":")
        if as_root:
            self.take_back_files()
        self._hand_files_to(self._engine.own_user)
        return int(status)

    def take_back_files(self) -> None:
        """Those that a step wrote as root."""
        self._as_root('chown -hR "$@"', self._engine.own_user, self._shares[0].inside)

    def running(self) -> frozenset[int]:
        return self._left

    def end(self, processes: Collection[int]) -> None:
        if processes:
            self.restart()

    def restart(self) -> None:
        """The engine cannot kill one exec. This kills them all, and keeps the files."""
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
        """Keep what steps wrote outside the shared folders as an image. Returns its own size."""
        with engine_faults():
            api = self._engine.api
            targets = [
                Path(mount["Destination"]) for mount in api.inspect_container(self.id)["Mounts"]
            ]
            targets += map(Path, _OUR_CHANGES)
            changed = (Path(change["Path"]) for change in api.diff(self.id) or [])
            if all(any(t.is_relative_to(path) for t in targets) for path in changed):
                return 0
            saved = api.commit(self.id, BUILDS, tag, conf={"Labels": self._engine.image_labels()})
            return max(1, int(api.inspect_image(saved["Id"])["Size"]) - self._base.size)

    def shell(self, cwd: Path, env: Mapping[str, str]) -> int:
        """The SDK cannot hand over a terminal, so this takes the engine's own client."""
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
        self._left = frozenset()
        with suppress(Fault):
            self._hand_files_to(self._engine.own_user)
        # With the engine gone, the next start removes the container by its label.
        with suppress(Fault), engine_faults():
            self._engine.remove(self.id)

    def _hand_files_to(self, user: str) -> None:
        """A recipe's own `user` must be able to write our folders, and we to delete its files."""
        if self._foreign and not (user == self._user and user.split(":")[0] in ("0", "root")):
            writable = [share for share in self._shares if share.writable]
            folders = [share.inside for share in writable if share.all_ours]
            for share in (share for share in writable if not share.all_ours):
                folders += map(self.path, ownership.folders_in(share.on_host))
            if user == self._user:
                self._as_root('chmod -R a+rwX "$@"', *folders)
            else:
                self._as_root('chown -hR "$@"', user, *folders)

    def _as_root(self, script: str, *args: str) -> None:
        with engine_faults():
            step = self._engine.api.exec_create(
                self.id, ["sh", "-c", script, "sh", *args], user="0"
            )
            self._engine.api.exec_start(step["Id"])


class _ContainerProcess(Process):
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
        while not (report := self._report()) and time.monotonic() < deadline:
            time.sleep(0.005)
        if not report and time.monotonic() - self._checked > _ENGINE_CHECK_INTERVAL:
            self._checked = time.monotonic()
            if not self._container.is_running(self._id) and not (report := self._report()):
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

    def _report(self) -> str:
        """Empty until it is whole."""
        written = self._status.read_text() if self._status.exists() else ""
        return written if written.endswith("\n") else ""
