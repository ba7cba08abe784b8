"""Removes secrets from the raw logs beside a journal.

Steps write to their logs directly, so the secrets can only be removed afterwards.
"""

import os
from contextlib import suppress
from pathlib import Path

from bisector import redaction

_CHUNK_BYTES = 1 << 20
_BYTEWISE = "latin-1"  # one character for each byte, so that offsets in text and file agree


def scrub(logs: Path) -> None:
    """Overwrites each secret in the logs with as many stars.

    The files are changed in place, because a log may fill most of the disk.
    """
    secrets = [os.fsencode(value).decode(_BYTEWISE) for value in redaction.secret_values()]
    if not secrets:
        return
    for path in logs.rglob("*"):
        # The patch of a revert holds only committed lines, and must still apply.
        if path.is_file() and not path.is_symlink() and not path.match("revert-*.patch"):
            with suppress(OSError):  # the file may belong to a container's root user
                _overwrite(path, secrets)


def _overwrite(path: Path, secrets: list[str]) -> None:
    # Chunks overlap, so that a secret on the boundary between two is found.
    overlap = max(map(len, secrets))
    with path.open("r+b", buffering=0) as file:
        for offset in range(0, path.stat().st_size, _CHUNK_BYTES):
            chunk = os.pread(file.fileno(), _CHUNK_BYTES + overlap, offset).decode(_BYTEWISE)
            for secret in secrets:
                for start, end in redaction.spans_of(secret, chunk):
                    # A match in the overlap may be cut off, so it is left to the next chunk.
                    if start < _CHUNK_BYTES:
                        os.pwrite(file.fileno(), b"*" * (end - start), offset + start)
