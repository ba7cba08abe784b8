"""Progress on standard error: plain lines, and on a terminal a live line below them."""

import sys
import textwrap
import time
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from statistics import median
from threading import Event, RLock, Thread
from typing import TYPE_CHECKING

from bisector import redaction, text
from bisector.model import Observation, Outcome, Point, Probe
from bisector.progress import Progress, waits

if TYPE_CHECKING:
    from rich.text import Text

_REPEAT_INTERVAL = 30  # seconds between the lines about repeats
_PATIENCE = 3  # seconds after which a wait or a step says what it is
_REMINDERS = 60, 600  # the shortest and longest pause before it says so again
_TICK = 0.25
_MOST_METRICS = 4
_FAILURE_LINES = 4


class Lines(Progress):
    """A line for each build and its result. Repeats are counted up, and told now and then.

    Any other step, and any wait, gets a line once it has taken long, and reminders after that.
    """

    _steps_are_shown = False

    def __init__(self) -> None:
        self._lock = RLock()
        self._outlook = ""
        self._last_line = time.monotonic()
        self._unreported: dict[Point, list[Observation]] = {}
        self._seen: set[Point] = set()
        self._has_shown_a_failure = False
        self._steps: dict[Point, tuple[str, float]] = {}
        self._next_reminder: dict[str, float] = {}

    def note(self, message: str) -> None:
        with self._lock:
            self._last_line = time.monotonic()
            self._write(text.inert(redaction.redact(message)))

    def step(self, point: Point, step: str) -> None:
        activity = f"{point.label}: {step}"
        with self._lock:
            self._steps.pop(point, None)
            self._steps |= {point: (activity, time.monotonic())} if step else {}
            if (
                step in ("building", "fetching its artifact", "installing the driver")
                and not self._steps_are_shown
            ):
                self._next_reminder[activity] = time.monotonic() + _REMINDERS[0]
                self.note(activity + self._outlook)

    def probed(self, probe: Probe) -> None:
        if probe.problem:
            self.note(f"{probe.point.label}: untestable: {text.headline(probe.problem)}")
        elif probe.observations and (probe.origin != "kept" or probe.point not in self._seen):
            self._seen.add(probe.point)
            self.note(f"{probe.point.label}: {_told(probe.observations)}")
            self._show_first_failure(probe.observations)
        elif probe.observations:
            self._unreported.setdefault(probe.point, []).extend(probe.observations)
            if time.monotonic() - self._last_line > _REPEAT_INTERVAL:
                self._tell_repeats()

    def outlook(self, candidates: int, seconds: float | None) -> None:
        wait = f", about {text.format_duration(seconds)}" if seconds and seconds > 1 else ""
        self._outlook = f" ({text.count(candidates, 'candidate')} left{wait})" * bool(candidates)

    def ask(self, question: str) -> str | None:
        if not sys.stdin.isatty():
            return None
        print(text.one_line(question), end="", file=sys.stderr, flush=True)
        return sys.stdin.readline() or None

    def finish(self) -> None:
        self._tell_repeats()

    def tell_delays(self) -> None:
        now, (shortest, longest) = time.monotonic(), _REMINDERS
        with self._lock:
            steps = () if self._steps_are_shown else self._steps.values()
            for activity, since in [*waits(), *steps]:
                if now >= max(since + _PATIENCE, self._next_reminder.get(activity, 0)):
                    self._next_reminder[activity] = now + min(max(shortest, now - since), longest)
                    self.note(f"{activity} ({text.format_duration(now - since)} so far)")

    def _show_first_failure(self, runs: Sequence[Observation]) -> None:
        """If the reason is a trivial one, the user need not wait for the report to learn it."""
        output = next((run.detail for run in runs if run.outcome is Outcome.FAIL), "").strip()
        if output and not self._has_shown_a_failure:
            self._has_shown_a_failure = True
            self.note(textwrap.indent(text.excerpt(output, _FAILURE_LINES), "  | "))

    def _tell_repeats(self) -> None:
        for point, runs in self._unreported.items():
            self.note(f"{point.label}: repeats: {_counted(runs)}")
        self._unreported.clear()

    def _write(self, message: str) -> None:
        print(message, file=sys.stderr, flush=True)


class Terminal(Lines):
    """Shows the steps under way below the lines, from its creation until `finish`."""

    _steps_are_shown = True

    def __init__(self) -> None:
        from rich.console import Console
        from rich.live import Live

        super().__init__()
        self._console = Console(file=sys.stderr)
        self._live = Live(self, console=self._console, transient=True, redirect_stdout=False)
        self._live.start()

    def finish(self) -> None:
        super().finish()
        self._live.stop()

    def __rich__(self) -> "Text":
        from rich.text import Text

        now = time.monotonic()
        lines = [
            f"{text.one_line(activity)}, {text.format_duration(now - since)}"
            for activity, since in self._steps.copy().values()
        ]
        return Text("\n".join(lines) + self._outlook, style="bold", no_wrap=True)

    def _write(self, message: str) -> None:
        self._console.print(message, markup=False, highlight=False, emoji=False, soft_wrap=True)


@contextmanager
def showing_progress(*, live: bool = True) -> Iterator[Progress]:
    progress, over = Terminal() if live and sys.stderr.isatty() else Lines(), Event()

    def watch_for_delays() -> None:
        while not over.wait(_TICK):
            progress.tell_delays()

    (watcher := Thread(target=watch_for_delays, daemon=True)).start()
    try:
        yield progress
    finally:
        over.set()
        watcher.join()
        progress.finish()


def _told(runs: Sequence[Observation]) -> str:
    if len(runs) > 1:
        return _counted(runs)
    seen = runs[0]
    if seen.value is not None:
        return text.quantity(seen.value, seen.unit)
    return f"{seen.outcome} ({seen.signature})" if seen.signature else seen.outcome


def _counted(runs: Sequence[Observation]) -> str:
    """Each metric's median, and how often each other outcome came."""
    values: dict[tuple[str, str], list[float]] = defaultdict(list)
    for seen in runs:
        if seen.value is not None:
            values[seen.test, seen.unit].append(seen.value)
    medians = [
        f"{test} " * (len(values) > 1)
        + text.quantity(median(each), unit)
        + f" (median of {len(each)})" * (len(each) > 1)
        for (test, unit), each in values.items()
    ]
    outcomes = Counter(seen.outcome for seen in runs if seen.value is None).most_common()
    counts = (f"{number} {outcome}" for outcome, number in outcomes)
    return ", ".join([*text.abridged(medians, _MOST_METRICS), *counts])
