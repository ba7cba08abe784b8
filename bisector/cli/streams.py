"""The standard streams, which may be closed from the start or lose their reader later."""

import io
import os
import sys
from typing import Any, TextIO

from bisector.errors import Fault


def reopen() -> None:
    """Replaces the standard streams with ours. One that the user has closed acts as /dev/null."""
    # Otherwise a journal or a lock would be opened under its number.
    while (spare := os.open(os.devnull, os.O_RDWR)) <= 2:
        os.set_inheritable(spare, True)
    os.close(spare)
    sys.stdin = sys.stdin or os.fdopen(0, closefd=False)
    sys.stdout = _writer(1, sys.stdout)
    sys.stderr = _writer(2, sys.stderr)


class _Output(io.FileIO):
    """Standard output or error, for when writing to it fails.

    Losing the report is a fault. Losing the progress is no reason to stop a search.
    """

    def write(self, data: Any) -> int:
        try:
            return super().write(data)
        except OSError as error:
            with open(os.devnull, "wb") as sink:  # for what is still in the buffer
                os.dup2(sink.fileno(), self.fileno())
            if self.fileno() == 2:
                return len(data)
            # Not an OSError: for a broken pipe, Typer exits with 1 and says nothing.
            raise Fault(f"cannot write to standard output: {error.strerror}") from error


def _writer(descriptor: int, original: TextIO | None) -> TextIO:
    buffer = io.BufferedWriter(_Output(descriptor, "w", closefd=False))
    encoding = original.encoding if original else None
    by_line = descriptor == 2 or buffer.isatty()
    return io.TextIOWrapper(buffer, encoding, errors="backslashreplace", line_buffering=by_line)
