"""Retries what the machine made fail, and spots output that is worth a second try.

The words in a step's output only choose that experiment. `engine.health` decides by its result.
"""

import os
import re
import shutil
from collections.abc import Callable, Iterator
from pathlib import Path
from threading import Event
from typing import TypeVar

from bisector.errors import Cancelled, Fault, UsageError

T = TypeVar("T")

_RETRIES = 6  # with the pauses doubling from a second, half a minute in all
_PAUSE_GROWTH = 4
_LOW_DISK = 1 << 20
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
_NETWORK = f"(?i:{'|'.join(_NETWORK_SIGNS)})"
# As compilers, linkers, shells, make, ninja, pip and cargo word it. None is a bare name such as
# std::bad_alloc, which a compiler may quote from the sources.
_NO_MEMORY = (
    r"memory exhausted|out of memory allocating|(ERROR|error|runtime): out of memory"
    r"|instance of '?std::bad_alloc|of type std::bad_alloc|^ *MemoryError\b|lang\.OutOfMemoryError"
    r"|Cannot allocate memory$|Memory allocation failure|memory allocation of \d+ bytes failed"
)
_KILL = (
    r"(Killed|Terminated) signal terminated program|(error|command): Killed|^ *Killed$|\d Killed  "
    r"|\] (Killed|Terminated|Error 137|Error 143)$|signal:? (9|killed)\b|Signals\.SIGKILL"
    r"|(code|status)[:=]? ?(137|-9)\b|Subprocess killed"
)
_CRASH = r"Segmentation fault|Bus error|Illegal instruction|\] Aborted|signal:? (6|11)\b"
_DISK = "No space left on device|Disk quota exceeded"
_TROUBLE = "|".join((_NETWORK, _NO_MEMORY, _KILL, _CRASH, _DISK))
_COMPILE_ERROR = r"\w(:\d+(:\d+)?|\(\d+(,\d+)?\)): (fatal )?error\b|^error\[E\d+\]|^ *SyntaxError: "
_MISSING_FILE = re.compile("No such file|not found|cannot open")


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

    def sleep(seconds: float) -> None:
        if (cancel or Event()).wait(seconds):
            raise Cancelled

    def before_pause(state: tenacity.RetryCallState) -> None:
        if state.outcome and (error := state.outcome.exception()):
            announce(error)

    return tenacity.Retrying(
        retry=tenacity.retry_if_exception_type(Fault),
        stop=tenacity.stop_after_attempt(_RETRIES),
        wait=tenacity.wait_exponential(multiplier=first_pause),
        sleep=sleep,
        before_sleep=before_pause,
        reraise=True,
    )(work)


def pause(tries: int, cancel: Event | None = None) -> None:
    """Before the next try, so that a short outage can pass."""
    if (cancel or Event()).wait(_first_pause() * _PAUSE_GROWTH ** (tries - 1)):
        raise Cancelled


def raise_if_disk_full(folder: Path) -> None:
    """For a step that failed."""
    if shutil.disk_usage(folder).free < _LOW_DISK:
        raise Fault(f"the disk is full: no space left at {folder}")


def raise_if_network_down(output: str) -> None:
    """For a command that was to list versions or artifacts. No search can start without it."""
    if sign := next(_lines_with(_NETWORK, output), None):
        raise Fault(f"a download failed: {sign.strip()[:300]}")


def sign_of_trouble(output: str) -> str:
    """The first line that points to the machine or the network, unless a compiler says otherwise.

    A missing header does not: it may be what a download should have brought.
    """
    errors = _lines_with(_COMPILE_ERROR, output)
    if any(not (_MISSING_FILE.search(line) or re.search(_TROUBLE, line)) for line in errors):
        return ""
    return next(_lines_with(_TROUBLE, output), "").strip()[:300]


def _lines_with(pattern: str, output: str) -> Iterator[str]:
    return filter(re.compile(pattern).search, output.splitlines())


def _first_pause() -> float:
    setting = os.environ.get("BISECTOR_RETRY_PAUSE", "1")
    if not re.fullmatch(r"\d+(\.\d+)?", setting):
        raise UsageError(f"BISECTOR_RETRY_PAUSE: {setting!r} is not a number of seconds")
    return float(setting)
