"""The list of searches that `status` shows."""

import html
from collections.abc import Iterable

from bisector import text
from bisector.report import Format, as_json
from bisector.report.as_markdown import code
from bisector.report.view import View, view_of
from bisector.storage.view import JournalView

RECENT = 10


def render(journals: Iterable[JournalView], style: Format) -> str:
    """Returns the list, with the running searches first."""
    views = sorted(map(view_of, journals), key=lambda view: view.state != "running")
    if style is Format.JSON:
        return as_json.dump({"searches": list(map(_as_json, views))})
    rows = [
        [_cell(each) for each in (v.header.id, v.state, v.header.title, _summary(v))] for v in views
    ]
    if not rows:
        return "No searches yet."
    if style is Format.MARKDOWN:
        lines = [f"- {' '.join(map(code, row))}" for row in rows]
    elif style is Format.HTML:
        cells = ("".join(f"<td>{html.escape(cell)}</td>" for cell in row) for row in rows)
        head = '<!doctype html><meta charset="utf-8"><title>bisector</title><table>'
        lines = [head, *(f"<tr>{each}</tr>" for each in cells), "</table>"]
    else:
        lines = [
            f"{name}  {state:<8}  {title}\n    {summary}" for name, state, title, summary in rows
        ]
        lines += ["", "To see one in detail: bisector status ID"]
    return text.inert("\n".join(lines))


def _summary(view: View) -> str:
    if view.so_far and view.so_far.ranges:
        return view.so_far.words_for(view.so_far.ranges[0])
    if view.groups and view.conclusion.finished:
        return "; ".join(text.abridged([group.headline for group in view.groups], 2))
    return view.status


def _as_json(view: View) -> dict[str, object]:
    header = view.header
    return {
        **{name: getattr(header, name) for name in ("id", "command", "title", "started")},
        "state": view.state,
        "finished": view.conclusion.finished,
        "summary": _summary(view),
        "progress": view.so_far and view.so_far.as_json,
    }


def _cell(words: str) -> str:
    return text.for_readers(text.one_line(words))
