"""Follows a runner's log as it grows, and says when a test has run for too long."""

import time
from collections.abc import Sequence
from pathlib import Path

from bisector.runners.base import Runner, Transcript

_CHUNK = 1 << 20  # bytes to read at a time
_LONGEST_LINE = 8192  # bytes; the rest of a longer line is ignored
_TIME_TO_BUILD = 4 * 3600  # extra seconds for a runner that may build, and has its own timeouts
_READING_TIME = 0.5  # seconds for each look at the log, so that endless output still times out


class Watchdog:
    """Tracks which tests one runner process has started and ended, and their deadlines."""

    def __init__(self, runner: Runner, tests: Sequence[str], log: Path) -> None:
        self.seen = Transcript(tests)
        self.late: str | None = None  # the test whose time ran out
        self._runner = runner
        self._markers = [marker.encode() for marker in runner.markers]
        self._log = log
        self._offset = 0
        self._unfinished_line = b""
        self._started = time.monotonic()
        self._last_test_ended = self._started

    def overdue(self) -> bool:
        """Whether the process has run out of time. If a test is to blame, `late` then names it."""
        self.catch_up(time.monotonic() + _READING_TIME)
        settings = self._runner.settings
        now = time.monotonic()
        allowed = settings.timeout
        if not self._runner.markers:  # it does not announce its tests, so time the batch as a whole
            allowed *= len(self.seen.tests)
        if self._runner.enforces_timeouts:
            allowed += _TIME_TO_BUILD
        oldest = min(self.seen.running, key=self.seen.running.__getitem__, default=None)
        since = self.seen.running[oldest] if oldest else self._last_test_ended
        if now <= max(since, self._started + settings.startup) + allowed:
            return False
        self.late = oldest
        return True

    def catch_up(self, deadline: float = float("inf")) -> None:
        """Reads what the log has gained into `seen`, but stops at the deadline."""
        if not self._markers or not self._log.exists():
            return
        ended = len(self.seen.ended)
        with self._log.open("rb") as file:
            file.seek(self._offset)
            while time.monotonic() < deadline and (chunk := file.read(_CHUNK)):
                self._offset += len(chunk)
                whole, _, rest = (self._unfinished_line + chunk).rpartition(b"\n")
                self._unfinished_line = rest[:_LONGEST_LINE]
                lines = whole.split(b"\n") if self._is_marked(whole) else []
                # A runner may end the line that names a test only when the test is over.
                for line in filter(self._is_marked, [*lines, self._unfinished_line]):
                    self._runner.follow(line[:_LONGEST_LINE].decode(errors="replace"), self.seen)
        if len(self.seen.ended) > ended:
            self._last_test_ended = time.monotonic()

    def _is_marked(self, output: bytes) -> bool:
        """Whether the output may tell of a test's start or end."""
        return any(marker in output for marker in self._markers)
