"""Runs a command under a progress display, and prints what comes of it."""

import os
import shutil
import sys
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from importlib import import_module

from bisector.cli import signals
from bisector.cli.progress import showing_progress
from bisector.commands.invocation import AlreadyAnswered, Invocation
from bisector.conclusions import Preview
from bisector.config.options import Options
from bisector.progress import waiting
from bisector.report import Format, as_json, as_markdown, as_text
from bisector.report.view import View, view_of
from bisector.storage.view import JournalView

CommandFunction = Callable[[Invocation], JournalView | Preview]


@contextmanager
def invoked(options: Options, tests: Sequence[str], *, live: bool = True) -> Iterator[Invocation]:
    """Gives the block an `Invocation`, and afterwards releases all that the command has acquired.

    If neither the block nor the clean-up raises, the journal records the answer as delivered.
    """
    with showing_progress(live=live) as progress, ExitStack() as notice, ExitStack() as resources:
        try:
            signals.allow_stop(True)
            yield Invocation(options, tests, progress, resources)
        finally:
            # A second Ctrl-C must not leave containers behind, or skip the `restore` hook.
            signals.allow_stop(False)
            progress.finish()
            notice.enter_context(waiting("the clean-up: probes, workspaces and any restore hook"))


def search(options: Options, tests: Sequence[str] | None, command: CommandFunction) -> int:
    """Runs the command, prints its report, and returns the exit status.

    The report comes before the clean-up, which can take minutes.
    """
    with invoked(options, tests or (), live=not options.ask) as invocation:
        try:
            result = command(invocation)
        except AlreadyAnswered as earlier:
            result = earlier.journal
        invocation.progress.finish()
        return _print_report(result, options)


def _print_report(result: JournalView | Preview, options: Options) -> int:
    if isinstance(result, Preview):
        print((as_json if options.json else as_text).render_preview(result))
        return 0
    view = view_of(result)
    print(for_screen(view, Format.JSON if options.json else Format.TEXT), flush=True)
    if summary := os.environ.get("GITHUB_STEP_SUMMARY"):
        as_markdown.add_to_step_summary(view, summary)
    if view.conclusion.fault:
        return 3
    return 0 if view.succeeded else 1


def for_screen(view: View, style: Format) -> str:
    """Returns a report for standard output. On a terminal, text is wrapped to its width."""
    if style is Format.TEXT and sys.stdout.isatty():
        return as_text.render(view, shutil.get_terminal_size().columns)
    return render(view, style)


def render(view: View, style: Format) -> str:
    """Returns a report for a file."""
    return str(import_module(f"bisector.report.as_{style}").render(view))
