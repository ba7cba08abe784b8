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
_may_stop = False
_has_stopped = False


class Stopped(BaseException):
    """A signal has arrived. Typer would turn a KeyboardInterrupt into its own exit status."""


@contextmanager
def stopping() -> Iterator[None]:
    """Lets a signal end the block with KeyboardInterrupt. After the block, signals are ignored."""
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
        allow_stop(True)
        yield
    except (Stopped, Exception) as error:
        if _has_stopped:  # a library may have wrapped it, or have tripped over it
            raise KeyboardInterrupt from error
        raise
    finally:
        allow_stop(False)
        for stop in stops:
            signal.signal(stop, signal.SIG_IGN)


def allow_stop(allowed: bool) -> None:
    """Says whether a signal stops the program.

    This is a flag and not SIG_IGN, because the hooks that we start would inherit SIG_IGN.
    """
    global _may_stop
    _may_stop = allowed


def _handle(*_: object) -> None:
    global _has_stopped
    # Raising while an earlier `Stopped` is handled would cut a `finally` short.
    if _may_stop and not _is_stop(sys.exception()):
        _has_stopped = True
        raise Stopped


def _is_stop(error: BaseException | None) -> bool:
    return error is not None and (isinstance(error, Stopped) or _is_stop(error.__context__))


def _repeat(arrivals: int) -> None:
    """Once a signal has arrived, keeps sending it to the main thread until the clean-up begins."""
    while os.read(arrivals, 1024):  # each repeat arrives here too
        time.sleep(_REPEAT_INTERVAL)
        if _may_stop:
            signal.pthread_kill(threading.main_thread().ident or 0, signal.SIGTERM)


def _report_unraisable(dropped: "sys.UnraisableHookArgs") -> None:
    if not _is_stop(dropped.exc_value):
        sys.__unraisablehook__(dropped)
