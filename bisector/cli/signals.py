"""Turns Ctrl-C, SIGTERM and SIGHUP into `Stopped`, raised in the main thread.

Raising once is not enough. Python drops an exception that is raised in a finalizer or a weak
reference's callback, and a signal that comes just before a wait does not end that wait. So a thread
repeats the signal until the program has begun to clean up.
"""

import os
import signal
import sys
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager

_REPEAT_INTERVAL = 0.1
_heeding = False
_raised = False


class Stopped(BaseException):
    """Not KeyboardInterrupt, which Typer would turn into its own exit status."""


@contextmanager
def stopping() -> Iterator[None]:
    """A stop leaves the block as KeyboardInterrupt. After the block, signals are ignored."""
    stops = [signal.SIGINT, signal.SIGTERM]
    if signal.getsignal(signal.SIGHUP) is not signal.SIG_IGN:  # as nohup leaves it
        stops.append(signal.SIGHUP)
    arrivals, wakeup = os.pipe()
    os.set_blocking(wakeup, False)
    signal.set_wakeup_fd(wakeup, warn_on_full_buffer=False)
    sys.unraisablehook = _report_unraisable
    for stop in stops:
        signal.signal(stop, _handle)
    threading.Thread(target=_repeat, args=[arrivals], daemon=True).start()
    try:
        heed(True)
        yield
    except (Stopped, Exception) as error:
        if _raised:  # a library may have wrapped it, or have tripped over it
            raise KeyboardInterrupt from error
        raise
    finally:
        heed(False)
        for stop in stops:
            signal.signal(stop, signal.SIG_IGN)


def heed(on: bool) -> None:
    """Unlike SIG_IGN, turning this off does not pass on to the hooks that we start."""
    global _heeding
    _heeding = on


def _handle(*_: object) -> None:
    global _raised
    if _heeding and not _is_stop(sys.exception()):  # else it would cut a `finally` short
        _raised = True
        raise Stopped


def _is_stop(error: BaseException | None) -> bool:
    return error is not None and (isinstance(error, Stopped) or _is_stop(error.__context__))


def _repeat(arrivals: int) -> None:
    while os.read(arrivals, 1024):  # each repeat arrives here too
        time.sleep(_REPEAT_INTERVAL)
        if _heeding:
            signal.pthread_kill(threading.main_thread().ident or 0, signal.SIGTERM)


def _report_unraisable(dropped: "sys.UnraisableHookArgs") -> None:
    if not _is_stop(dropped.exc_value):
        sys.__unraisablehook__(dropped)
