"""Steps as processes of the host."""

import os
import signal
import subprocess
import time
from collections.abc import Callable, Collection, Mapping
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from threading import Thread

import psutil

from bisector.runtimes import marks
from bisector.runtimes.base import Command, Process, Runtime, after

_UNINTERRUPTIBLE_WAIT = 10  # a process stuck in a driver ignores SIGKILL until the device is reset
_ONCE_MARKED = 'read -r _; exec /bin/sh -ec "$@" </dev/null'  # it waits until we close its input


class HostRuntime(Runtime):
    def __init__(
        self,
        owner: str,
        inherited: Mapping[str, str] = os.environ,
        relocate: Callable[[str], str] = str,  # applied to each step's script and variables
    ) -> None:
        self.inherited = inherited
        self._relocate = relocate
        self._mark = marks.ProcessTag(owner).inner()
        self._not_ours = set(psutil.pids())  # so that each look is at a few new processes only

    def path(self, on_host: Path) -> str:
        return str(on_host)

    def start(self, command: Command) -> Process:
        command = replace(command, script=self._relocate(command.script))
        return _HostProcess(command, self._env(command.cwd, command.env), self._mark.inner())

    def shell(self, cwd: Path, env: Mapping[str, str]) -> int:
        return subprocess.call([os.environ.get("SHELL", "sh")], cwd=cwd, env=self._env(cwd, env))

    def running(self) -> frozenset[int]:
        present = set(psutil.pids())
        ours = frozenset(filter(self._mark.is_on, present - self._not_ours))
        self._not_ours = present - ours
        return ours

    def end(self, processes: Collection[int]) -> None:
        for pid in processes:
            with suppress(psutil.Error):
                marks.kill_tree(psutil.Process(pid))
        overdue = after(_UNINTERRUPTIBLE_WAIT)
        while not (self.running().isdisjoint(processes) or overdue()):  # they hold ports and locks
            time.sleep(0.005)

    def close(self) -> None:
        self.end(self.running())
        self._mark.kill_all(since=psutil.Process().create_time())

    def _env(self, cwd: Path, own: Mapping[str, str]) -> dict[str, str]:
        theirs = (name for name in own if not name.startswith("BISECTOR_"))
        relocated = {name: self._relocate(own[name]) for name in theirs}
        return {**self.inherited, "PWD": str(cwd), **own, **relocated}


class _HostProcess(Process):
    def __init__(self, command: Command, env: Mapping[str, str], mark: marks.ProcessTag) -> None:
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
