"""Progress on standard error: plain lines, and on a terminal a live line below them."""

import sys
import time
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from threading import RLock
from typing import TYPE_CHECKING

from bisector import text
from bisector.model import Point, Probe
from bisector.progress import Progress

if TYPE_CHECKING:
    from rich.console import Console
    from rich.text import Text

_REPEAT_INTERVAL = 30  # seconds between the lines about repeats


class Lines(Progress):
    """A line for each build and first result. Repeats are counted up, and told now and then."""

    def __init__(self) -> None:
        self._lock = RLock()
        self._outlook = ""
        self._last_line = time.monotonic()
        self._unreported: dict[Point, Counter[str]] = {}
        self._seen: set[Point] = set()

    def note(self, message: str) -> None:
        with self._lock:
            self._last_line = time.monotonic()
            self._write(text.inert(text.redact(message)))

    def step(self, point: Point, step: str) -> None:
        if step in ("building", "installing the driver"):
            self.note(f"{point.label}: {step}{self._outlook}")

    def probed(self, probe: Probe) -> None:
        if probe.problem:
            self.note(f"{probe.point.label}: untestable: {text.headline(probe.problem)}")
        elif probe.observations and probe.point not in self._seen:
            self._seen.add(probe.point)
            self.note(f"{probe.point.label}: {_outcomes(probe)}")
        elif probe.observations:
            self._unreported.setdefault(probe.point, Counter()).update(
                o.outcome for o in probe.observations
            )
            if time.monotonic() - self._last_line > _REPEAT_INTERVAL:
                self.flush()

    def outlook(self, candidates: int, seconds: float | None) -> None:
        wait = f", about {text.format_duration(seconds)}" if seconds and seconds > 1 else ""
        self._outlook = f" ({text.count(candidates, 'candidate')} left{wait})" * bool(candidates)

    def flush(self) -> None:
        for point, outcomes in self._unreported.items():
            self.note(f"{point.label}: repeats: {_counted(outcomes)}")
        self._unreported.clear()

    def _write(self, message: str) -> None:
        print(message, file=sys.stderr, flush=True)


class Terminal(Lines):
    def __init__(self, console: "Console") -> None:
        super().__init__()
        self._console = console
        self._steps: dict[Point, tuple[str, float]] = {}

    def step(self, point: Point, step: str) -> None:
        with self._lock:
            self._steps.pop(point, None)
            self._steps |= {point: (step, time.monotonic())} if step else {}

    def __rich__(self) -> "Text":
        from rich.text import Text

        now = time.monotonic()
        lines = [
            f"{text.one_line(point.label)}: {step}, {text.format_duration(now - since)}"
            for point, (step, since) in self._steps.copy().items()
        ]
        return Text("\n".join(lines) + self._outlook, style="bold", no_wrap=True)

    def _write(self, message: str) -> None:
        self._console.print(message, markup=False, highlight=False, emoji=False, soft_wrap=True)


@contextmanager
def showing_progress(*, live: bool = True) -> Iterator[Progress]:
    if not (live and sys.stderr.isatty()):
        yield (lines := Lines())
        lines.flush()
        return
    from rich.console import Console
    from rich.live import Live

    console = Console(stderr=True)
    with Live(
        terminal := Terminal(console), console=console, transient=True, redirect_stdout=False
    ):
        yield terminal
        terminal.flush()


def _outcomes(probe: Probe) -> str:
    if len(probe.observations) > 1:
        return _counted(Counter(seen.outcome for seen in probe.observations))
    seen = probe.observations[0]
    if seen.value is not None:
        return f"{seen.value:.4g}"
    return f"{seen.outcome} ({seen.signature})" if seen.signature else seen.outcome


def _counted(outcomes: Counter[str]) -> str:
    return ", ".join(f"{number} {outcome}" for outcome, number in outcomes.most_common())
