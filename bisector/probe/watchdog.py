"""Follows a runner's log as it grows, and says when a test has run for too long."""

import time
from collections.abc import Sequence
from pathlib import Path

from bisector.runners.base import Runner, Transcript

_CHUNK = 1 << 20
_LONGEST_LINE = 8192
_TIME_TO_BUILD = 4 * 3600  # for a runner that keeps time itself
_READING_TIME = 0.5  # a test that prints without end must not keep us from the clock


class Watchdog:
    """Owns the transcript and the deadlines of one runner process."""

    def __init__(self, runner: Runner, tests: Sequence[str], log: Path) -> None:
        self.seen = Transcript(tests)
        self.late: str | None = None  # the test whose time ran out
        self._runner = runner
        self._markers = [marker.encode() for marker in runner.markers]
        self._log = log
        self._offset = 0
        self._unfinished_line = b""
        self._started = self._last_news = time.monotonic()

    def overdue(self) -> bool:
        self.catch_up(time.monotonic() + _READING_TIME)
        settings, now = self._runner.settings, time.monotonic()
        # With no news of single tests, the whole batch has the time of all its tests.
        allowed = settings.timeout * (1 if self._runner.markers else len(self.seen.tests))
        allowed += _TIME_TO_BUILD * self._runner.keeps_time
        oldest = min(self.seen.running, key=self.seen.running.__getitem__, default=None)
        since = self.seen.running[oldest] if oldest else self._last_news
        if now <= max(since, self._started + settings.startup) + allowed:
            return False
        self.late = oldest
        return True

    def catch_up(self, deadline: float = float("inf")) -> None:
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
            self._last_news = time.monotonic()

    def _is_marked(self, output: bytes) -> bool:
        return any(marker in output for marker in self._markers)
