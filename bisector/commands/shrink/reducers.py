"""The reducers, which propose smaller inputs. Each asks `accepts` whether an input still works."""

import os
import shlex
import shutil
from collections.abc import Callable
from contextlib import closing
from pathlib import Path
from tempfile import TemporaryDirectory, mkdtemp

from bisector import text
from bisector.errors import UsageError
from bisector.runtimes.base import Command
from bisector.runtimes.host import HostRuntime

Accepts = Callable[[bytes], bool]  # judges an input, and remembers the smallest that it accepts
Reduce = Callable[[bytes, Accepts], None]  # proposes smaller forms of an input

_DEBIAN_PACKAGES = {"cvise": "cvise", "llvm-reduce": "llvm"}
_C_FAMILY = (".c", ".cc", ".cpp", ".cxx", ".h", ".hpp", ".i", ".ii", ".cl", ".cu", ".hip")
# Seconds that C-Vise waits for an answer. One may take a build, and steps have their own timeouts.
_NO_TIMEOUT = "1000000"
_POLL_SECONDS = 0.02
# The test that the reducer runs on each candidate. It hands the candidate to us in a new folder,
# and exits with the status that we write there. It gives up if our process has ended.
_TEST_SCRIPT = """#!/bin/sh
question=$(mktemp -d {folder}/question.XXXXXXXX) || exit 1
[ $# -gt 0 ] || set -- {name}
cp -- "$1" "$question/copy" && mv "$question/copy" "$question/input" || exit 1
until [ -s "$question/status" ]; do kill -0 {pid} && sleep {poll} || exit 1; done
read -r status < "$question/status"
rm -r "$question"
exit "$status"
"""


class ReducerFailed(Exception):
    """The reducer stopped with an error. The inputs accepted until then are still valid."""

    def __init__(self, message: str, output: str) -> None:
        super().__init__(message)
        self.output = output  # the end of what the reducer printed


def require(reducer: str) -> None:
    """Raises a UsageError unless the reducer is known and installed."""
    if reducer not in _DEBIAN_PACKAGES:
        raise UsageError(f"--with takes {' or '.join(_DEBIAN_PACKAGES)}, not {reducer}")
    if not shutil.which(reducer):
        raise UsageError(
            f"{reducer} is not on the PATH. Install it on this machine, even if the tests run in "
            f"a container. Debian's package is {_DEBIAN_PACKAGES[reducer]}."
        )


def by_lines(content: bytes, accepts: Accepts) -> None:
    """Drops halves of the lines, then quarters and so on, until no single line can go.

    Keeping k of n lines takes about 2k log2(n) candidates. Each round goes from the end of the file
    to its start, since a line often needs those above it.
    """
    lines = content.splitlines(keepends=True)
    size = len(lines)
    while lines:
        size = (size + 1) // 2
        length = len(lines)
        for start in reversed(range(0, length, size)):
            rest = lines[:start] + lines[start + size :]
            if accepts(b"".join(rest)):
                lines = rest
        if size == 1 and len(lines) == length:
            return


def by_program(
    reducer: str,
    suffix: str,
    work_folder: Path,
    check_budget: Callable[[], None],
    content: bytes,
    accepts: Accepts,
) -> None:
    """Runs C-Vise or llvm-reduce on a copy of the input, and judges its candidates.

    `check_budget` raises an exception to stop the reducer.
    """
    folder = Path(mkdtemp(prefix="reducer-", dir=work_folder))
    file = folder / f"input{suffix}"
    file.write_bytes(content)
    log = folder / "log"
    words = _command_line(reducer, _write_test(file), file)
    # C-Vise puts a socket into TMPDIR, and the work folder's path may be too long for a socket.
    with TemporaryDirectory() as temporary, closing(HostRuntime(work_folder.name)) as host:
        process = host.start(Command('exec "$@"', folder, {"TMPDIR": temporary}, log, words))
        while (status := process.wait(_POLL_SECONDS)) is None:
            # A reducer can work for a long time without a candidate that needs a new run.
            check_budget()
            _answer_questions(folder, accepts)
    if status:
        raise ReducerFailed(f"{reducer} stopped with status {status}", text.tail(log).strip())


def _write_test(file: Path) -> Path:
    """Writes the reducer's test beside the file to reduce, and returns its path."""
    test = file.with_name("test.sh")
    script = _TEST_SCRIPT.format(
        folder=shlex.quote(str(file.parent)),
        name=shlex.quote(file.name),
        pid=os.getpid(),
        poll=_POLL_SECONDS,
    )
    test.write_text(script)
    test.chmod(0o755)
    return test


def _command_line(reducer: str, test: Path, file: Path) -> list[str]:
    if reducer != "cvise":
        return [reducer, f"--test={test}", file.name]
    options = ["--n=1", f"--timeout={_NO_TIMEOUT}", "--skip-key-off", "--tidy"]
    if file.suffix.lower() not in _C_FAMILY:
        options.append("--not-c")
    return [reducer, *options, str(test), file.name]


def _answer_questions(folder: Path, accepts: Accepts) -> None:
    """Judges each candidate that the reducer's test has handed over."""
    for question in list(folder.glob("question.*/input")):
        candidate = question.read_bytes()
        question.unlink()
        question.with_name("status").write_text("0\n" if accepts(candidate) else "1\n")
