"""Tells trouble with the machine from trouble with a point, and retries the former."""

import os
import re
import shutil
from collections.abc import Callable
from pathlib import Path
from threading import Event
from typing import TypeVar

from bisector.errors import Cancelled, Fault, UsageError

T = TypeVar("T")

_RETRIES = 6  # with the pauses doubling from a second, half a minute in all
_LOW_DISK = 1 << 20
_DISK = re.compile(r"^.*(No space left on device|Disk quota exceeded).*$", re.M)
_NETWORK_SIGNS = (
    "Temporary failure (in name resolution|resolving)",
    "Could(n't| not) resolve (host|proxy)",
    "Name or service not known|Unknown host",
    "Network is unreachable|No route to host",
    "Connection (reset by peer|timed out|refused)",
    "Failed to (connect to|establish a new connection)",
    "Read timed out|TLS handshake timeout|remote end hung up unexpectedly",
    "429 Too Many Requests|502 Bad Gateway|503 Service Unavailable|504 Gateway Time-?out",
    "Mirror sync in progress",
)
_NETWORK = re.compile(f"^.*({'|'.join(_NETWORK_SIGNS)}).*$", re.M | re.I)


def persist(
    work: Callable[[], T],
    cancel: Event | None = None,
    announce: Callable[[BaseException], None] = lambda _: None,
) -> T:
    """Do `work`. After a fault, try again at once, and then after pauses that double."""
    first_pause = _first_pause()
    try:
        return work()
    except Fault as fault:
        announce(fault)

    import tenacity  # slow to import, and most searches meet no fault

    def pause(seconds: float) -> None:
        if (cancel or Event()).wait(seconds):
            raise Cancelled

    def before_pause(state: tenacity.RetryCallState) -> None:
        if state.outcome and (error := state.outcome.exception()):
            announce(error)

    return tenacity.Retrying(
        retry=tenacity.retry_if_exception_type(Fault),
        stop=tenacity.stop_after_attempt(_RETRIES),
        wait=tenacity.wait_exponential(multiplier=first_pause),
        sleep=pause,
        before_sleep=before_pause,
        reraise=True,
    )(work)


def raise_if_disk_full(output: str, folder: Path) -> None:
    """For a step that failed. With no space at all, even its log may be empty."""
    if match := _DISK.search(output):
        raise Fault(f"the disk is full: {match[0].strip()[:300]}")
    if shutil.disk_usage(folder).free < _LOW_DISK:
        raise Fault(f"the disk is full: no space left at {folder}")


def raise_if_network_down(output: str) -> None:
    """For a step that downloads, and failed."""
    if match := _NETWORK.search(output):
        raise Fault(f"a download failed: {match[0].strip()[:300]}")


def _first_pause() -> float:
    setting = os.environ.get("BISECTOR_RETRY_PAUSE", "1")
    if not re.fullmatch(r"\d+(\.\d+)?", setting):
        raise UsageError(f"BISECTOR_RETRY_PAUSE: {setting!r} is not a number of seconds")
    return float(setting)
