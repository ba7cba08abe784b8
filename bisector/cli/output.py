"""Runs a command under a progress display, and prints what comes of it."""

import os
import signal
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from importlib import import_module

from bisector.cli.progress import showing_progress
from bisector.commands.invocation import Invocation
from bisector.config.options import Options
from bisector.model import Preview
from bisector.report import Format, as_json, as_markdown, as_text
from bisector.report.view import view_of
from bisector.storage.journal import JournalView

Command = Callable[[Invocation], JournalView | Preview]


@contextmanager
def invoked(options: Options, tests: Sequence[str], *, live: bool = True) -> Iterator[Invocation]:
    with showing_progress(live=live) as progress, ExitStack() as handlers:
        resources = ExitStack()
        try:
            yield Invocation(options, tests, progress, resources)
        finally:
            # A second Ctrl-C must not leave containers behind, or skip the `restore` hook.
            for stop in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
                handlers.callback(signal.signal, stop, signal.signal(stop, lambda *_: None))
            resources.close()


def search(options: Options, tests: Sequence[str] | None, command: Command) -> int:
    """Returns the exit status."""
    with invoked(options, tests or ()) as invocation:
        result = command(invocation)
    style = as_json if options.json else as_text
    if isinstance(result, Preview):
        print(style.render_preview(result))
        return 0
    view = view_of(result)
    print(style.render(view))
    if summary := os.environ.get("GITHUB_STEP_SUMMARY"):
        as_markdown.add_to_step_summary(view, summary)
    return 0 if view.succeeded else 1


def render(journal: JournalView, style: Format) -> str:
    return str(import_module(f"bisector.report.as_{style}").render(view_of(journal)))
