"""Steps as processes of the host."""

import os
import secrets
import signal
import subprocess
from collections.abc import Iterator, Mapping
from contextlib import suppress
from pathlib import Path
from threading import Thread

import psutil

from bisector.runtimes.base import Command, Process, Runtime

# Inherited by all that a step starts, so that even a daemon that left its session can be found.
_MARK = "BISECTOR_STEP"
_UNINTERRUPTIBLE_WAIT = 10  # a process stuck in a driver ignores SIGKILL until the device is reset


class Host(Runtime):
    def __init__(self, owner: str) -> None:
        self._mark = f"{owner}/{secrets.token_hex(4)}"
        self.inherited = os.environ

    def path(self, on_host: Path) -> str:
        return str(on_host)

    def start(self, command: Command) -> Process:
        return _HostProcess(command, f"{self._mark}/{secrets.token_hex(4)}")

    def shell(self, cwd: Path, env: Mapping[str, str]) -> int:
        return subprocess.call([os.environ.get("SHELL", "sh")], cwd=cwd, env={**os.environ, **env})

    def close(self) -> None:
        kill_marked(self._mark, since=psutil.Process().create_time())


class _HostProcess(Process):
    def __init__(self, command: Command, mark: str) -> None:
        self._mark = mark
        with command.log.open("ab") as log:
            self._popen = subprocess.Popen(
                ["/bin/sh", "-ec", command.script, "sh", *command.args],
                cwd=command.cwd,
                env={**os.environ, "PWD": str(command.cwd), **command.env, _MARK: mark},
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
                start_new_session=True,
            )
        # Popen.wait(timeout) polls, which would add up to 50 ms to every step and every timing.
        self._waiter = Thread(target=self._popen.wait, daemon=True)
        self._waiter.start()

    def wait(self, seconds: float) -> int | None:
        self._waiter.join(seconds)
        status = self._popen.returncode
        return status if status is None or status >= 0 else 128 - status

    def kill(self) -> None:
        with suppress(psutil.Error):
            _kill_tree(psutil.Process(self._popen.pid))
        with suppress(ProcessLookupError, PermissionError):
            os.killpg(self._popen.pid, signal.SIGKILL)
        kill_marked(self._mark)
        self._waiter.join(_UNINTERRUPTIBLE_WAIT)


def kill_marked(prefix: str, since: float = 0) -> None:
    """Kill all that steps with this mark started, and whatever that forks meanwhile."""
    killed: set[int] = set()
    while marked := [p for p in _marked(prefix, since) if p.pid not in killed]:
        for process in marked:
            killed.add(process.pid)
            with suppress(psutil.Error):
                _kill_tree(process)


def _marked(prefix: str, since: float) -> Iterator[psutil.Process]:
    for process in psutil.process_iter():
        with suppress(psutil.Error, OSError):
            young = process.create_time() >= since  # reading an environment is slow
            if young and process.environ().get(_MARK, "").startswith(f"{prefix}/"):
                yield process


def _kill_tree(root: psutil.Process) -> None:
    for process in [root, *root.children(recursive=True)]:
        with suppress(psutil.Error):
            process.kill()
