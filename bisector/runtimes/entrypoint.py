"""Runs an image's ENTRYPOINT as `docker run` does, and learns the environment that it sets up."""

import os
import time
from collections.abc import Callable
from pathlib import Path

from bisector import text
from bisector.errors import UsageError
from bisector.progress import waiting

_PATIENCE, _PATIENCE_UNASKED = 300, 30  # seconds; one that starts a server never answers
_END = b"end of the environment\n"
# One word, so that it survives `exec "$@"`, `bash -c` and an unquoted $* alike.
_COMMAND = """#!/bin/sh
{{ cat /proc/self/environ; echo end of the environment; }} > {inside}/.environment
read forever
"""
_OF_THE_SHELL = ("PWD", "OLDPWD", "SHLVL", "_")


class EntrypointStops(UsageError):
    """It does not go on to its command."""


class Entrypoint:
    """Owns the command that the ENTRYPOINT is given, and its answer: two files in a share."""

    def __init__(self, folder: Path, inside: str, is_asked_for: bool) -> None:
        self._patience = _PATIENCE if is_asked_for else _PATIENCE_UNASKED
        self.command = f"{inside}/.idle"
        self._answer = folder / ".environment"
        (folder / ".idle").write_text(_COMMAND.format(inside=inside))
        (folder / ".idle").chmod(0o755)

    def before_start(self) -> None:
        self._answer.write_bytes(b"")
        self._answer.chmod(0o666)  # it may switch to any user

    def environment(
        self, is_running: Callable[[], bool], output: Callable[[], str]
    ) -> dict[str, str]:
        deadline = time.monotonic() + self._patience
        with waiting("the image's ENTRYPOINT"):
            while not (answer := self._answer.read_bytes()).endswith(_END):
                if time.monotonic() > deadline or not is_running():
                    raise EntrypointStops(
                        "container.entrypoint: the image's ENTRYPOINT did not run the command that "
                        "it was given. If it needs root, set container.user; or else set "
                        f"`entrypoint: false`.\n{text.excerpt(output())}".strip()
                    )
                time.sleep(0.02)
        pairs = (os.fsdecode(entry).partition("=")[::2] for entry in answer.split(b"\0")[:-1])
        return {name: value for name, value in pairs if name not in _OF_THE_SHELL}
