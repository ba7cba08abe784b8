"""The raw logs beside a journal. Steps write them directly, so secrets are removed afterwards."""

import os
from contextlib import suppress
from pathlib import Path

from bisector import redaction

_CHUNK = 1 << 20


def scrub(logs: Path) -> None:
    """Overwrite each secret with as many stars, in place: a log may fill most of the disk."""
    secrets = [os.fsencode(value) for value in redaction.secret_values()]
    for path in logs.rglob("*") if secrets else ():
        if path.is_file() and not path.is_symlink():
            with suppress(OSError):  # a container's root may own it
                _overwrite(path, secrets)


def _overwrite(path: Path, secrets: list[bytes]) -> None:
    overlap = max(map(len, secrets))
    with path.open("r+b", buffering=0) as file:
        for start in range(0, path.stat().st_size, _CHUNK):
            clean = chunk = os.pread(file.fileno(), _CHUNK + overlap, start)
            for secret in secrets:
                clean = clean.replace(secret, b"*" * len(secret))
            if clean != chunk:
                os.pwrite(file.fileno(), clean, start)
