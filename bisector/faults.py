"""Tells trouble with the machine from trouble with a point, and retries the former."""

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
_NETWORK = f"(?i:{'|'.join(_NETWORK_SIGNS)})"
# As compilers, linkers, shells, make, ninja, pip and cargo word it. None is a bare name such as
# std::bad_alloc, which a compiler may quote from the sources.
NO_MEMORY = (
    r"memory exhausted|out of memory allocating|(ERROR|error|runtime): out of memory"
    r"|instance of '?std::bad_alloc|of type std::bad_alloc|^ *MemoryError\b|lang\.OutOfMemoryError"
    r"|Cannot allocate memory$|Memory allocation failure|memory allocation of \d+ bytes failed"
)
KILL = (
    r"(Killed|Terminated) signal terminated program|(error|command): Killed|^ *Killed$|\d Killed  "
    r"|\] (Killed|Terminated|Error 137|Error 143)$|signal:? (9|killed)\b|Signals\.SIGKILL"
    r"|(code|status)[:=]? ?(137|-9)\b|Subprocess killed"
)
CRASH = r"Segmentation fault|Bus error|Illegal instruction|\] Aborted|signal:? (6|11)\b"
_TROUBLE = "|".join((_NETWORK, NO_MEMORY, KILL, CRASH))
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
    if sign := sign_of(_NETWORK, output):
        raise Fault(f"a download failed: {sign}")


def has_compile_error(output: str) -> bool:
    """A missing header does not count: it may be what a download should have brought."""
    errors = _lines_with(_COMPILE_ERROR, output)
    return any(not (_MISSING_FILE.search(line) or re.search(_TROUBLE, line)) for line in errors)


def sign_of(trouble: str, output: str) -> str:
    """The first line that shows it, if any."""
    return next(_lines_with(trouble, output), "").strip()[:300]


def troubled_lines(output: str) -> Iterator[str]:
    return _lines_with(_TROUBLE, output)


def _lines_with(pattern: str, output: str) -> Iterator[str]:
    return filter(re.compile(pattern).search, output.splitlines())


def _first_pause() -> float:
    setting = os.environ.get("BISECTOR_RETRY_PAUSE", "1")
    if not re.fullmatch(r"\d+(\.\d+)?", setting):
        raise UsageError(f"BISECTOR_RETRY_PAUSE: {setting!r} is not a number of seconds")
    return float(setting)
