"""Steps as processes of the host."""

import os
import signal
import subprocess
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from threading import Thread

import psutil

from bisector.runtimes import marks
from bisector.runtimes.base import Command, Process, Runtime

_UNINTERRUPTIBLE_WAIT = 10  # a process stuck in a driver ignores SIGKILL until the device is reset
_ONCE_MARKED = 'read -r _; exec /bin/sh -ec "$@" </dev/null'  # it waits until we close its input


class Host(Runtime):
    def __init__(
        self,
        owner: str,
        inherited: Mapping[str, str] = os.environ,
        first_on_python_path: Path | None = None,
    ) -> None:
        self.inherited = inherited
        self._first_on_python_path = first_on_python_path
        self._mark = marks.Mark(owner).inner()

    def path(self, on_host: Path) -> str:
        return str(on_host)

    def start(self, command: Command) -> Process:
        return _HostProcess(command, self._env(command.cwd, command.env), self._mark.inner())

    def shell(self, cwd: Path, env: Mapping[str, str]) -> int:
        return subprocess.call([os.environ.get("SHELL", "sh")], cwd=cwd, env=self._env(cwd, env))

    def close(self) -> None:
        self._mark.kill_all(since=psutil.Process().create_time())

    def _env(self, cwd: Path, own: Mapping[str, str]) -> dict[str, str]:
        env = {**self.inherited, "PWD": str(cwd), **own}
        if first := self._first_on_python_path:
            env["PYTHONPATH"] = os.pathsep.join(filter(None, [str(first), env.get("PYTHONPATH")]))
        return env


class _HostProcess(Process):
    def __init__(self, command: Command, env: Mapping[str, str], mark: marks.Mark) -> None:
        self._mark = mark
        with command.log.open("ab") as log:
            self._popen = subprocess.Popen(
                ["/bin/sh", "-c", _ONCE_MARKED, "sh", command.script, "sh", *command.args],
                cwd=command.cwd,
                env={**env, marks.VARIABLE: str(mark)},
                stdin=subprocess.PIPE,
                stdout=log,
                stderr=log,
                start_new_session=True,
            )
        assert self._popen.stdin
        with self._popen.stdin:
            mark.put_on(self._popen.pid)
        # Popen.wait(timeout) polls, which would add up to 50 ms to every step and every timing.
        self._waiter = Thread(target=self._popen.wait, daemon=True)
        self._waiter.start()

    def wait(self, seconds: float) -> int | None:
        self._waiter.join(seconds)
        status = self._popen.returncode
        return status if status is None or status >= 0 else 128 - status

    def kill(self) -> None:
        with suppress(psutil.Error):
            marks.kill_tree(psutil.Process(self._popen.pid))
        with suppress(ProcessLookupError, PermissionError):
            os.killpg(self._popen.pid, signal.SIGKILL)
        self._mark.kill_all()
        self._waiter.join(_UNINTERRUPTIBLE_WAIT)
