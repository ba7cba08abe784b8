"""The ways to propose smaller inputs. None of them judges one: each asks `accepts`."""

import os
import shlex
import shutil
from collections.abc import Callable
from contextlib import closing
from pathlib import Path
from tempfile import mkdtemp

from bisector import text
from bisector.errors import UsageError
from bisector.runtimes.base import Command
from bisector.runtimes.host import HostRuntime

Accepts = Callable[[bytes], bool]
Reduce = Callable[[bytes, Accepts], None]

_DEBIAN_PACKAGES = {"cvise": "cvise", "llvm-reduce": "llvm"}
_C_FAMILY = (".c", ".cc", ".cpp", ".cxx", ".h", ".hpp", ".i", ".ii", ".cl", ".cu", ".hip")
_NO_TIMEOUT = "1000000"  # seconds; an answer may take a build, and our steps have their own limits
_POLL = 0.02
# The reducer's test hands its candidate to us, and exits with the status that we write beside it.
_TEST = """#!/bin/sh
question=$(mktemp -d {folder}/question.XXXXXXXX) || exit 1
[ $# -gt 0 ] || set -- {name}
cp -- "$1" "$question/copy" && mv "$question/copy" "$question/input" || exit 1
until [ -s "$question/status" ]; do kill -0 {pid} && sleep {poll} || exit 1; done
read -r status < "$question/status"
rm -r "$question"
exit "$status"
"""


class ReducerFailed(Exception):
    """It has stopped with an error. What was accepted until then still holds."""


def require(reducer: str) -> None:
    if reducer not in _DEBIAN_PACKAGES:
        raise UsageError(f"--with takes {' or '.join(_DEBIAN_PACKAGES)}, not {reducer}")
    if not shutil.which(reducer):
        raise UsageError(
            f"{reducer} is not on the PATH. Install it on this machine, even if the tests run in "
            f"a container. Debian's package is {_DEBIAN_PACKAGES[reducer]}."
        )


def by_lines(content: bytes, accepts: Accepts) -> None:
    """Drops halves, then quarters and so on, until no single line can go.

    Keeping k of n lines takes about 2k log2(n) questions. It goes from the end to the start, since
    a line often needs those above it.
    """
    lines = content.splitlines(keepends=True)
    size = len(lines)
    while lines:
        size, length = (size + 1) // 2, len(lines)
        for start in reversed(range(0, length, size)):
            rest = lines[:start] + lines[start + size :]
            if accepts(b"".join(rest)):
                lines = rest
        if size == 1 and len(lines) == length:
            return


def by_program(
    reducer: str, suffix: str, work_folder: Path, content: bytes, accepts: Accepts
) -> None:
    """Runs C-Vise or llvm-reduce on a copy, and answers the questions of its test."""
    folder = Path(mkdtemp(prefix="reducer-", dir=work_folder))
    file, test, log = folder / f"input{suffix}", folder / "test.sh", folder / "log"
    file.write_bytes(content)
    spelled = {"folder": shlex.quote(str(folder)), "name": shlex.quote(file.name)}
    test.write_text(_TEST.format(**spelled, pid=os.getpid(), poll=_POLL))
    test.chmod(0o755)
    if reducer == "cvise":
        options = ["--n=1", f"--timeout={_NO_TIMEOUT}", "--skip-key-off", "--tidy"]
        options += [str(test)] if suffix.lower() in _C_FAMILY else ["--not-c", str(test)]
    else:
        options = [f"--test={test}"]
    words = [reducer, *options, file.name]
    with closing(HostRuntime(work_folder.name)) as host:
        process = host.start(Command('exec "$@"', folder, {"TMPDIR": str(folder)}, log, words))
        while (status := process.wait(_POLL)) is None:
            for asked in list(folder.glob("question.*/input")):
                candidate = asked.read_bytes()
                asked.unlink()
                asked.with_name("status").write_text("0\n" if accepts(candidate) else "1\n")
    if status:
        raise ReducerFailed(f"{reducer} stopped with status {status}:\n{text.tail(log).strip()}")
