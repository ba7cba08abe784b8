"""Runs a workflow under a progress display, and prints what comes of it."""

from collections.abc import Callable, Sequence
from contextlib import closing
from importlib import import_module
from typing import Any

from bisector.cli.progress import showing_progress
from bisector.journal import Record
from bisector.model import Preview
from bisector.report import data, markdown, plain
from bisector.report.view import View
from bisector.workflows.options import Options
from bisector.workflows.plan import Plan


def search(
    options: Options,
    tests: Sequence[str] | None,
    workflow: Callable[[Plan], Record | Preview],
    **plan_settings: Any,
) -> int:
    """Returns the exit status."""
    with (
        showing_progress() as progress,
        closing(Plan(options, tests or (), progress, **plan_settings)) as plan,
    ):
        result = workflow(plan)
    style = data if options.json else plain
    if isinstance(result, Preview):
        print(style.render_preview(result))
        return 0
    view = View(result)
    print(style.render(view))
    markdown.add_to_step_summary(view)
    return 0 if view.succeeded else 1


def render(record: Record, style: str) -> str:
    module = {"text": "plain", "json": "data", "markdown": "markdown", "html": "page"}[style]
    return str(import_module(f"bisector.report.{module}").render(View(record)))
