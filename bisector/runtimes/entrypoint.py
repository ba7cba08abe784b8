"""Runs an image's ENTRYPOINT as `docker run` does, and learns the environment that it sets up.

Many images have an ENTRYPOINT that activates a toolchain and then runs its arguments. Steps are
executed in the container directly, so they would miss that. bisector therefore gives the ENTRYPOINT
a command that writes its variables to a file and then idles, and passes those variables to each
step.
"""

import os
import time
from collections.abc import Callable
from pathlib import Path

from bisector import text
from bisector.errors import UsageError
from bisector.progress import waiting

# Seconds to wait for an ENTRYPOINT to run its command. One that starts a server never does, so the
# wait is short unless the recipe has asked for it.
_TIMEOUT_IF_ASKED_FOR = 300
_TIMEOUT_IF_ONLY_TRIED = 30
_END_OF_ANSWER = b"end of the environment\n"
# This goes into a script, so that the ENTRYPOINT's command is a single word. That survives
# `exec "$@"`, `bash -c` and an unquoted $* alike.
_COMMAND = """#!/bin/sh
{{ cat /proc/self/environ; echo end of the environment; }} > {inside}/.environment
read forever
"""
_SET_BY_THE_SHELL = ("PWD", "OLDPWD", "SHLVL", "_")


class EntrypointStops(UsageError):
    """The image's ENTRYPOINT has exited or stalled without running its command."""


class Entrypoint:
    """The command that the ENTRYPOINT is given, and the file in which that command answers.

    Both files are in `folder`, which the container sees as `inside`.
    """

    def __init__(self, folder: Path, inside: str, is_asked_for: bool) -> None:
        self._timeout = _TIMEOUT_IF_ASKED_FOR if is_asked_for else _TIMEOUT_IF_ONLY_TRIED
        self.command = f"{inside}/.idle"
        self._answer = folder / ".environment"
        (folder / ".idle").write_text(_COMMAND.format(inside=inside))
        (folder / ".idle").chmod(0o755)

    def before_start(self) -> None:
        """Empties the answer, so that one from an earlier start is not taken for the new one."""
        self._answer.write_bytes(b"")
        self._answer.chmod(0o666)  # the ENTRYPOINT may switch to any user

    def environment(
        self, is_running: Callable[[], bool], output: Callable[[], str]
    ) -> dict[str, str]:
        """Waits for the command's answer, and returns the variables that it lists.

        `is_running` and `output` ask the engine about the container.
        """
        deadline = time.monotonic() + self._timeout
        with waiting("the image's ENTRYPOINT"):
            while not (answer := self._answer.read_bytes()).endswith(_END_OF_ANSWER):
                if time.monotonic() > deadline or not is_running():
                    raise EntrypointStops(
                        "container.entrypoint: the image's ENTRYPOINT did not run the command that "
                        "it was given. If it needs root, set container.user; or else set "
                        f"`entrypoint: false`.\n{text.excerpt(output())}".strip()
                    )
                time.sleep(0.02)
        entries = (os.fsdecode(entry).partition("=") for entry in answer.split(b"\0")[:-1])
        return {name: value for name, _, value in entries if name not in _SET_BY_THE_SHELL}
