"""How far an unfinished search has come, worked out once for every format."""

import time
from collections.abc import Iterator
from dataclasses import asdict
from pathlib import Path
from typing import Any

from bisector import text
from bisector.storage.entries import RangeLeft
from bisector.storage.steps import RunningStep, steps_of
from bisector.storage.view import JournalView

_MOST_RANGES = 5
_NOUNS = {"commits": "commit", "drivers": "version", "env": "change", "order": "earlier test"}


class SoFar:
    """The ranges that are left, the steps under way and the time left."""

    def __init__(self, journal: JournalView) -> None:
        status = journal.status
        self._logs = journal.logs
        self._now = time.time()
        self.running = journal.is_running and not journal.conclusion
        self.ranges = status.ranges if status else ()
        self._reuses_builds = any(not probe.clean for probe in journal.probes)
        self.steps = steps_of(journal.folder) if self.running else []
        self.seconds_left = status.seconds_left if status else None
        if status and self.seconds_left and self.running:
            self.seconds_left = max(0.0, self.seconds_left - (self._now - status.time))

    @property
    def facts(self) -> Iterator[tuple[str, list[str]]]:
        """Headings, each with its lines."""
        for left in self.ranges[:_MOST_RANGES]:
            yield "range left", [self.words_for(left)]
            if left.alike:
                yield "so far", [f"both ends {left.alike}, so there may be no change to find"]
            if len(self.ranges) > 1:
                yield "for", text.abridged(left.tests, 3)
            suspects = left.likeliest
            lines = [f"{text.short(s.name)}  {s.chance:.0%}  {s.subject}".strip() for s in suspects]
            yield "likeliest", lines
        if self.ranges and self._reuses_builds:
            yield "unproved", ["builds were reused, and if one was stale, the range is wrong"]
        for step in self.steps:
            since = text.format_duration(self._now - step.started)
            yield "under way", [f"{step.point}: {step.step}, for {since}"]
            yield "its log", [str(self._log_of(step))]
        is_overdue = self.seconds_left == 0 and not self.running
        if not is_overdue and not all(left.alike for left in self.ranges):
            yield "time left", [self._time_left]

    @property
    def as_json(self) -> dict[str, Any]:
        ranges = [
            asdict(left) | {"likeliest": [each._asdict() for each in left.likeliest]}
            for left in self.ranges
        ]
        steps = [
            {
                "point": step.point,
                "step": step.step,
                "seconds": round(self._now - step.started, 1),
                "log": str(self._log_of(step)),
            }
            for step in self.steps
        ]
        seconds = self.seconds_left and round(self.seconds_left, 1)
        return {"running": self.running, "ranges": ranges, "steps": steps, "seconds_left": seconds}

    @staticmethod
    def words_for(left: RangeLeft) -> str:
        count = text.count(left.size, _NOUNS.get(left.axis, "candidate"))
        if left.axis in ("commits", "drivers"):
            return f"{count} after {left.before}, up to {left.after}"
        return ": ".join(filter(None, [count, ", ".join(text.abridged(left.candidates, 3))]))

    @property
    def _time_left(self) -> str:
        if self.seconds_left is None:
            return "not known until a build has been timed"
        if not self.seconds_left:
            return "not known: the search is taking longer than was expected"
        if self.seconds_left < 1:
            return "under a second, if the failure is steady"
        return f"about {text.format_duration(self.seconds_left)}, if the failure is steady"

    def _log_of(self, step: RunningStep) -> Path:
        """Returns the step's log that was written last, or else the probe's folder."""
        folder = self._logs / step.logs
        return max(folder.glob("*.log"), key=lambda log: log.stat().st_mtime_ns, default=folder)
