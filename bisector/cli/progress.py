"""Progress on standard error: plain lines, and on a terminal a live line below them."""

import sys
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
_POLL_INTERVAL = 0.25
_MOST_METRICS = 4
_FAILURE_LINES = 4
_LONG_STEPS = ("building", "fetching its artifact", "installing the driver")  # announced at once
_VERBS = {  # for one test, and for several
    Outcome.PASS: ("passes", "pass"),
    Outcome.FAIL: ("fails", "fail"),
    Outcome.ABSENT: ("does not exist", "do not exist"),
    Outcome.SKIPPED: ("is skipped", "are skipped"),
    Outcome.NO_RESULT: ("gives no result", "give no result"),
    Outcome.UNBUILT: ("was not built", "were not built"),
}


class Lines(Progress):
    """Progress for a CI log: a line for each build, and one for its result.

    Repeats of a test are summed up in a line now and then, but a new outcome is told at once. Any
    other step, and any wait, gets a line once it has taken long, and reminders after that.
    """

    _steps_are_shown = False

    def __init__(self) -> None:
        self._lock = RLock()
        self._outlook = ""
        self._last_line = time.monotonic()
        self._repeats: dict[Point, list[Observation]] = {}
        self._outcomes: dict[Point, set[tuple[str, Outcome]]] = {}  # of each test, so far
        self._being_built: set[Point] = set()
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
            if step:
                self._steps[point] = activity, time.monotonic()
            if step not in _LONG_STEPS:
                return
            self._being_built.add(point)
            if not self._steps_are_shown:
                self._next_reminder[activity] = time.monotonic() + _REMINDERS[0]
                self.note(activity + self._outlook)

    def probed(self, probe: Probe) -> None:
        point, runs = probe.point, probe.observations
        if probe.problem:
            self.note(f"{point.label}: cannot be tested: {text.headline(probe.problem)}")
        if probe.problem or not runs:
            return
        earlier = self._outcomes.setdefault(point, set())
        run_before = {test for test, _ in earlier}
        surprises = [r for r in runs if r.test in run_before and (r.test, r.outcome) not in earlier]
        if not earlier or point in self._being_built:
            self.note(f"{point.label}: {_results_in_words(runs)}")
        elif surprises:
            subject = surprises[0].test if len(run_before) > 1 else "the test"
            self.note(f"{point.label}: on a repeat, {_results_in_words(surprises, subject)}")
        else:
            self._repeats.setdefault(point, []).extend(runs)
            if time.monotonic() - self._last_line > _REPEAT_INTERVAL:
                self._tell_repeats()
        if not point.without:  # a control is meant to fail
            self._show_first_failure(runs)
        earlier.update((run.test, run.outcome) for run in runs)
        self._being_built.discard(point)

    def outlook(self, candidates: int, seconds: float | None) -> None:
        wait = f", about {text.format_duration(seconds)}" if seconds and seconds > 1 else ""
        left = f" ({text.count(candidates, 'candidate')} left{wait})"
        self._outlook = left if candidates else ""

    def ask(self, question: str) -> str | None:
        if not sys.stdin.isatty():
            return None
        print(text.one_line(question), end="", file=sys.stderr, flush=True)
        return sys.stdin.readline() or None

    def tell_delays(self) -> None:
        """Prints a line for each step or wait that has taken long, at growing intervals."""
        now = time.monotonic()
        shortest, longest = _REMINDERS
        with self._lock:
            steps = () if self._steps_are_shown else self._steps.values()
            for activity, since in [*waits(), *steps]:
                if now >= max(since + _PATIENCE, self._next_reminder.get(activity, 0)):
                    self._next_reminder[activity] = now + min(max(shortest, now - since), longest)
                    self.note(f"{activity} ({text.format_duration(now - since)} so far)")

    def _show_first_failure(self, runs: Sequence[Observation]) -> None:
        """Shows how the test fails, once, so that the user sees a trivial mistake at the start."""
        output = next((run.detail for run in runs if run.outcome is Outcome.FAIL), "").strip()
        if output and not self._has_shown_a_failure:
            self._has_shown_a_failure = True
            lines = text.excerpt(output, _FAILURE_LINES).splitlines()
            self.note("\n".join(f"  | {line}" for line in lines))

    def _tell_repeats(self) -> None:
        for point, runs in self._repeats.items():
            self.note(f"{point.label}: {_counted(runs, 'more run')}")
        self._repeats.clear()

    def _write(self, message: str) -> None:
        print(message, file=sys.stderr, flush=True)


class Terminal(Lines):
    """Progress for a terminal, which also has a live line for each step that is under way."""

    _steps_are_shown = True

    def __init__(self) -> None:
        from rich.console import Console
        from rich.live import Live

        super().__init__()
        self._console = Console(file=sys.stderr)
        self._live = Live(self, console=self._console, transient=True, redirect_stdout=False)
        self._live.start()

    def finish(self) -> None:
        if self._live.is_started:
            self._live.stop()
            self._console.line()  # between the progress and the report

    def __rich__(self) -> "Text":
        from rich.text import Text

        now = time.monotonic()
        lines = [
            f"{text.one_line(activity)}, {text.format_duration(now - since)}"
            for activity, since in self._steps.copy().values()
        ]
        return Text("\n".join(lines) + self._outlook, style="bold", no_wrap=True)

    def _write(self, message: str) -> None:
        for line in message.splitlines():
            is_quoted = line.startswith(" ")  # such as a program's output, or a command to copy
            for row in [line] if is_quoted else text.wrapped(line, self._console.width):
                self._console.print(row, markup=False, highlight=False, emoji=False, soft_wrap=True)


@contextmanager
def showing_progress(*, live: bool = True) -> Iterator[Progress]:
    """Shows progress during the block. `live` is off where something else needs the terminal."""
    progress = Terminal() if live and sys.stderr.isatty() else Lines()
    over = Event()

    def watch_for_delays() -> None:
        while not over.wait(_POLL_INTERVAL):
            progress.tell_delays()

    watcher = Thread(target=watch_for_delays, daemon=True)
    watcher.start()
    try:
        yield progress
    finally:
        over.set()
        watcher.join()
        progress.finish()


def _results_in_words(runs: Sequence[Observation], subject: str = "the test") -> str:
    if len(runs) > 1:
        each_ran_once = len({run.test for run in runs}) == len(runs)
        return _counted(runs, "test" if each_ran_once else "run")
    (run,) = runs
    if run.value is not None:
        return f"{subject} measures {text.quantity(run.value, run.unit)}"
    words = f"{subject} {_VERBS[run.outcome][0]}"
    return f"{words} ({run.signature})" if run.signature else words


def _counted(runs: Sequence[Observation], noun: str) -> str:
    """Gives each metric's median, and counts the other outcomes: "2 tests pass, 1 test fails"."""
    parts = text.abridged(list(_medians(runs)), _MOST_METRICS)
    outcomes = Counter(run.outcome for run in runs if run.value is None)
    for outcome, number in outcomes.most_common():
        singular, plural = _VERBS[outcome]
        parts.append(f"{text.count(number, noun)} {singular if number == 1 else plural}")
    return ", ".join(parts)


def _medians(runs: Sequence[Observation]) -> Iterator[str]:
    by_test: dict[tuple[str, str], list[float]] = defaultdict(list)
    for run in runs:
        if run.value is not None:
            by_test[run.test, run.unit].append(run.value)
    for (test, unit), values in by_test.items():
        subject = test if len(by_test) > 1 else "the test"
        words = f"{subject} measures {text.quantity(median(values), unit)}"
        yield f"{words} (median of {len(values)})" if len(values) > 1 else words
