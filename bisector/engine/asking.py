"""The dialogue of --ask, in which a person judges each point in place of a test."""

import shlex
from collections.abc import Callable
from pathlib import Path

from bisector import text
from bisector.errors import UsageError
from bisector.model import READS_TERMINAL, MarkKind, Outcome, Point, Probe
from bisector.progress import Progress
from bisector.storage.view import JournalView

_ANSWERS: tuple[MarkKind, ...] = "good", "bad", "skip"
_LINES_SHOWN = 40  # of each test's output


def ask(
    progress: Progress, probe: Probe, logs: Path, open_shell: Callable[[], object]
) -> MarkKind | None:
    """Shows what a probe's tests did, and asks whether its point is good, bad or to be skipped.

    Returns None if the person quits, or if there is nobody to answer.
    """
    _show_results(progress, probe, logs)
    label = probe.point.label
    question = f"{label}: is it [g]ood or [b]ad? Or [s]kip it, open a s[h]ell, [q]uit: "
    while (typed := progress.ask(question)) is not None:
        word = typed.strip().lower()
        if word in ("q", "quit"):
            break
        if word in ("h", "shell"):
            open_shell()
        for answer in _ANSWERS:
            if word in (answer, answer[0]):
                return answer
    return None


def _show_results(progress: Progress, probe: Probe, logs: Path) -> None:
    for log in sorted(logs.glob("test-*.log")):
        if output := text.excerpt(text.tail(log), _LINES_SHOWN):
            progress.note(f"{probe.point.label} printed:\n{output}")
    for run in probe.observations:
        if run.signature == READS_TERMINAL:
            progress.note("The test command reads the terminal, so run it in the shell.")
        elif run.outcome is not Outcome.PASS:
            progress.note(f"{run.test}: {run.outcome} {run.signature}".strip())


def how_to_go_on(point: Point, search_id: str) -> tuple[str, ...]:
    """Returns the lines that tell the user how to judge a point later, with `bisector mark`."""
    name = shlex.quote(point.label)
    commands = (f"  bisector mark {name} {answer} --search {search_id}" for answer in _ANSWERS)
    return f"{point.label} waits for your verdict. Give one, and run the same command:", *commands


def refuse_interactive_test(probe: Probe, journal: JournalView) -> None:
    """Raises an error if every test of the search's first runs waits for input from the terminal.

    Once there have been other runs, such a point is merely one that gives no result.
    """
    waiting = [run for run in probe.observations if run.signature == READS_TERMINAL]
    if waiting and len(waiting) == len(probe.observations) and not journal.runs:
        last_line = waiting[0].detail.rpartition("\n")[2]
        raise UsageError(
            "the test command reads the terminal, but bisector runs it without one. To judge each "
            f"point yourself, use --ask.\n{last_line}"
        )
