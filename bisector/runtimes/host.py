"""Runs steps as processes of the host."""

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

from bisector.runtimes import process_tags
from bisector.runtimes.base import Command, Process, Runtime, deadline_in

# Seconds to wait for a killed process. One that is stuck in a driver ignores SIGKILL until the
# device is reset.
_UNINTERRUPTIBLE_WAIT = 10
# The shell waits until we close its input, so that it has its tag before it can fork.
_RUN_ONCE_TAGGED = 'read -r _; exec /bin/sh -ec "$@" </dev/null'


class HostRuntime(Runtime):
    """Runs each step in a shell on the host, and finds what it left running by a process tag."""

    def __init__(
        self,
        owner: str,
        inherited: Mapping[str, str] = os.environ,
        relocate: Callable[[str], str] = str,  # applied to each step's script and variables
    ) -> None:
        self.inherited = inherited
        self._relocate = relocate
        self._tag = process_tags.ProcessTag(owner).inner()
        self._not_ours = set(psutil.pids())  # so that `running` checks only new processes

    def path(self, on_host: Path) -> str:
        return str(on_host)

    def start(self, command: Command) -> Process:
        command = replace(command, script=self._relocate(command.script))
        return _HostProcess(command, self._env(command.cwd, command.env), self._tag.inner())

    def shell(self, cwd: Path, env: Mapping[str, str]) -> int:
        return subprocess.call([os.environ.get("SHELL", "sh")], cwd=cwd, env=self._env(cwd, env))

    def running(self) -> frozenset[int]:
        present = set(psutil.pids())
        ours = frozenset(filter(self._tag.is_on, present - self._not_ours))
        self._not_ours = present - ours
        return ours

    def end(self, processes: Collection[int]) -> None:
        for pid in processes:
            with suppress(psutil.Error):
                process_tags.kill_tree(psutil.Process(pid))
        overdue = deadline_in(_UNINTERRUPTIBLE_WAIT)
        # Until they are gone, they may hold ports and locks that the next step needs.
        while not (self.running().isdisjoint(processes) or overdue()):
            time.sleep(0.005)

    def close(self) -> None:
        self.end(self.running())
        self._tag.kill_all(since=psutil.Process().create_time())

    def _env(self, cwd: Path, own: Mapping[str, str]) -> dict[str, str]:
        to_relocate = (name for name in own if not name.startswith("BISECTOR_"))
        relocated = {name: self._relocate(own[name]) for name in to_relocate}
        return {**self.inherited, "PWD": str(cwd), **own, **relocated}


class _HostProcess(Process):
    """A step's shell on the host, in a session of its own."""

    def __init__(
        self, command: Command, env: Mapping[str, str], tag: process_tags.ProcessTag
    ) -> None:
        self._tag = tag
        with command.log.open("ab") as log:
            self._popen = subprocess.Popen(
                ["/bin/sh", "-c", _RUN_ONCE_TAGGED, "sh", command.script, "sh", *command.args],
                cwd=command.cwd,
                env={**env, process_tags.VARIABLE: str(tag)},
                stdin=subprocess.PIPE,
                stdout=log,
                stderr=log,
                start_new_session=True,
            )
        assert self._popen.stdin
        with self._popen.stdin:
            tag.put_on(self._popen.pid)
        # Popen.wait(timeout) polls, which would add up to 50 ms to every step and every timing.
        self._waiter = Thread(target=self._popen.wait, daemon=True)
        self._waiter.start()

    def wait(self, seconds: float) -> int | None:
        self._waiter.join(seconds)
        status = self._popen.returncode
        if status is not None and status < 0:
            return 128 - status  # Popen gives -N for signal N, where a shell gives 128 + N
        return status

    def kill(self) -> None:
        with suppress(psutil.Error):
            process_tags.kill_tree(psutil.Process(self._popen.pid))
        with suppress(ProcessLookupError, PermissionError):
            os.killpg(self._popen.pid, signal.SIGKILL)
        self._tag.kill_all()
        self._waiter.join(_UNINTERRUPTIBLE_WAIT)
