"""With --ask, a person judges each point."""

import shlex
from collections.abc import Callable
from pathlib import Path

from bisector import text
from bisector.errors import UsageError
from bisector.model import READS_TERMINAL, MarkKind, Outcome, Point, Probe
from bisector.progress import Progress
from bisector.storage.view import JournalView

_SAYS: tuple[MarkKind, ...] = "good", "bad", "skip"
_LINES = 40


def ask(
    progress: Progress, probe: Probe, logs: Path, shell: Callable[[], object]
) -> MarkKind | None:
    """None if there is nobody to answer."""
    label = probe.point.label
    for log in sorted(logs.glob("test-*.log")):
        if output := text.excerpt(text.tail(log), _LINES):
            progress.note(f"{label} printed:\n{output}")
    for seen in probe.observations:
        if seen.signature == READS_TERMINAL:
            progress.note("The test command reads the terminal, so run it in the shell.")
        elif seen.outcome is not Outcome.PASS:
            progress.note(f"{seen.test}: {seen.outcome} {seen.signature}".strip())
    question = f"{label}: is it [g]ood or [b]ad? Or [s]kip it, open a s[h]ell, [q]uit: "
    while (typed := progress.ask(question)) is not None:
        word = typed.strip().lower()
        if word in ("q", "quit"):
            break
        if word in ("h", "shell"):
            shell()
        elif say := next((say for say in _SAYS if word in (say, say[0])), None):
            return say
    return None


def how_to_go_on(point: Point, search: str) -> tuple[str, ...]:
    marks = (f"  bisector mark {shlex.quote(point.label)} {s} --search {search}" for s in _SAYS)
    return f"{point.label} waits for your verdict. Give one, and run the same command:", *marks


def refuse_terminal(probe: Probe, journal: JournalView) -> None:
    """Once tests have given results, a point that waits for input is just one that gives none."""
    reading = [seen for seen in probe.observations if seen.signature == READS_TERMINAL]
    if reading and len(reading) == len(probe.observations) and not journal.runs:
        last_words = reading[0].detail.rpartition("\n")[2]
        raise UsageError(
            "the test command reads the terminal, which it does not get. To judge each point "
            f"yourself, use --ask.\n{last_words}"
        )
