"""The raw logs beside a journal. Steps write them directly, so secrets are removed afterwards."""

import os
from contextlib import suppress
from pathlib import Path

from bisector import redaction

_CHUNK = 1 << 20
_BYTEWISE = "latin-1"  # one character for each byte, so that places in both are the same


def scrub(logs: Path) -> None:
    """Overwrite each secret with as many stars, in place: a log may fill most of the disk."""
    secrets = [os.fsencode(value).decode(_BYTEWISE) for value in redaction.secret_values()]
    for path in logs.rglob("*") if secrets else ():
        # A cure's patch holds only committed lines, and must still apply.
        if path.is_file() and not path.is_symlink() and not path.match("revert-*.patch"):
            with suppress(OSError):  # a container's root may own it
                _overwrite(path, secrets)


def _overwrite(path: Path, secrets: list[str]) -> None:
    overlap = max(map(len, secrets))
    with path.open("r+b", buffering=0) as file:
        for offset in range(0, path.stat().st_size, _CHUNK):
            chunk = os.pread(file.fileno(), _CHUNK + overlap, offset).decode(_BYTEWISE)
            for secret in secrets:
                for start, end in redaction.places_of(secret, chunk):
                    if start < _CHUNK:  # a later one may be cut off, and is the next chunk's
                        os.pwrite(file.fileno(), b"*" * (end - start), offset + start)
