"""Retries work that failed because of the machine, and spots such failures in a step's output.

A message such as "Connection refused" only makes a step worth a second try. Whether the machine is
really at fault is decided by `engine.health`, from the results.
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

_RETRIES = 6  # the pauses between them double from one second, so half a minute in all
_PAUSE_GROWTH = 4  # how much longer each `pause` is than the one before
_LOW_DISK_BYTES = 1 << 20  # a disk with less free space counts as full
_LONGEST_QUOTE = 300  # characters of a step's output to quote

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
# How compilers, linkers, shells, make, ninja, pip and cargo report a lack of memory. A bare name
# such as std::bad_alloc does not count, because a compiler may quote it from the sources.
_NO_MEMORY = (
    r"memory exhausted|out of memory allocating|(ERROR|error|runtime): out of memory"
    r"|instance of '?std::bad_alloc|of type std::bad_alloc|^ *MemoryError\b|lang\.OutOfMemoryError"
    r"|Cannot allocate memory$|Memory allocation failure|memory allocation of \d+ bytes failed"
)
# Such as "Killed signal terminated program cc1plus", "make: *** [a.o] Error 137" or "signal: 9".
_KILL = (
    r"(Killed|Terminated) signal terminated program|(error|command): Killed|^ *Killed$|\d Killed  "
    r"|\] (Killed|Terminated|Error 137|Error 143)$|signal:? (9|killed)\b|Signals\.SIGKILL"
    r"|(code|status)[:=]? ?(137|-9)\b|Subprocess killed"
)
_CRASH = r"Segmentation fault|Bus error|Illegal instruction|\] Aborted|signal:? (6|11)\b"
_DISK = "No space left on device|Disk quota exceeded"
_TROUBLE = "|".join((_NETWORK, _NO_MEMORY, _KILL, _CRASH, _DISK))
# "a.c:3:5: error", "a.cu(3): error", rustc's "error[E0308]" or Python's "SyntaxError: ".
_COMPILE_ERROR = r"\w(:\d+(:\d+)?|\(\d+(,\d+)?\)): (fatal )?error\b|^error\[E\d+\]|^ *SyntaxError: "
_MISSING_FILE = re.compile("No such file|not found|cannot open")


def retry_on_fault(
    work: Callable[[], T],
    cancel: Event | None = None,
    announce: Callable[[BaseException], None] = lambda _: None,
) -> T:
    """Returns the result of `work`, retrying it whenever it raises a `Fault`.

    The first retry is immediate, and the later ones follow pauses that double. `announce` is called
    with each fault that leads to a retry. If all retries fail, the last fault is raised.
    """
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
    """Waits before the next try, so that a short outage can pass. The wait grows with `tries`."""
    if (cancel or Event()).wait(_first_pause() * _PAUSE_GROWTH ** (tries - 1)):
        raise Cancelled


def raise_if_disk_full(folder: Path) -> None:
    """Raises a `Fault` if the disk is full. Call this after a failure, before blaming the point."""
    if shutil.disk_usage(folder).free < _LOW_DISK_BYTES:
        raise Fault(f"the disk is full: no space left at {folder}")


def raise_if_network_down(output: str) -> None:
    """Raises a `Fault` if the output of a failed command shows a network error.

    This is for commands that list versions or artifacts, without which no search can start.
    """
    if sign := next(_lines_with(_NETWORK, output), None):
        raise Fault(f"a download failed: {sign.strip()[:_LONGEST_QUOTE]}")


def sign_of_trouble(output: str) -> str:
    """Returns the first line of output that points to the machine or the network, or else "".

    A compile error puts the blame on the code, so the result is then "". An error about a missing
    file does not, because a failed download may have been meant to bring that file.
    """
    for error in _lines_with(_COMPILE_ERROR, output):
        may_be_machine = _MISSING_FILE.search(error) or re.search(_TROUBLE, error)
        if not may_be_machine:
            return ""
    return next(_lines_with(_TROUBLE, output), "").strip()[:_LONGEST_QUOTE]


def _lines_with(pattern: str, output: str) -> Iterator[str]:
    return filter(re.compile(pattern).search, output.splitlines())


def _first_pause() -> float:
    setting = os.environ.get("BISECTOR_RETRY_PAUSE", "1")
    if not re.fullmatch(r"\d+(\.\d+)?", setting):
        raise UsageError(f"BISECTOR_RETRY_PAUSE: {setting!r} is not a number of seconds")
    return float(setting)
