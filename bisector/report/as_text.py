"""The report for a terminal or a CI log."""

import shlex
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from itertools import groupby

from bisector import text
from bisector.model import Cleared, Known, Preview
from bisector.report.drift import Drift
from bisector.report.view import Group, Tested, View

SYMBOLS = {"pass": "ok", "fail": "FAIL", "flaky": "FLAKY", "untestable": "-"}

_MOST_ROWS = 10
_EXCERPT_LINES = 8


def render(view: View) -> str:
    blocks = [
        _grid(view),
        *(_group(view, group) for group in view.groups),
        _single_point(view),
        [] if view.groups else [view.status],
        [line for fact in view.standing.facts for line in _field(*fact)] if view.standing else [],
        _field("by person", view.verdicts),
        [f"Needed, but not in the repository: {', '.join(view.scripts)}"] if view.scripts else [],
        _known(view),
        view.conclusion.notes,
        [f"{view.cost}. Search {view.header.id}"],
    ]
    paragraphs = ("\n".join(map(text.one_line, block)) for block in blocks)
    return text.inert("\n\n".join(filter(None, paragraphs)))


def render_preview(preview: Preview) -> str:
    counts = f"{text.count(preview.points, 'point')}, {text.count(len(preview.tests), 'test')}"
    lines = [f"{preview.title}: {counts}", *(f"  {test}" for test in preview.tests)]
    if preview.points > 1:
        among = f" among {text.count(preview.commits, 'commit')}" if preview.commits else ""
        lines.append(
            f"One steady culprit{among} takes about {text.count(preview.builds, 'build')}."
        )
    return text.inert("\n".join(map(text.one_line, lines)))


def _group(view: View, group: Group) -> Iterator[str]:
    lead = group.lead
    yield group.headline
    if lead.details:
        yield from _field("commit", [lead.details.hash, *filter(None, [lead.details.url])])
        yield from _field("author", [lead.details.author])
        yield from _field("subject", [lead.details.subject])
        yield from _field("pull req.", list(filter(None, [lead.details.pull_request])))
        yield from _field("files", text.abridged(lead.details.files, _MOST_ROWS))
    yield from _field("via", lead.via)
    for heading, value in view.causes(lead).items():
        yield from _field(heading, [value])
    yield from _field("needs", text.abridged(lead.needs, _MOST_ROWS))
    yield from _field(
        "tests" if len(group.tests) > 1 else "test", text.abridged(group.tests, _MOST_ROWS)
    )
    if lead.verdict == "range":
        yield from _field("candidates", text.abridged(lead.candidates, _MOST_ROWS))
    yield from _field("evidence", list(filter(None, [group.evidence])))
    yield from _field("outputs", list(_outputs(view.drift(lead))))
    yield from _field("note", text.abridged(group.notes, _MOST_ROWS))
    excerpt = [f"| {line}" for line in text.excerpt(lead.excerpt, _EXCERPT_LINES).splitlines()]
    yield from _field(
        "failure" if lead.signature else "output", [*filter(None, [lead.signature]), *excerpt]
    )
    yield from _field("logs", [str(view.logs(lead))])
    if patch := view.patch(lead):
        yield from _field("patch", [patch])
    if lead.change and lead.test_command != lead.test:
        yield from _field("command", (lead.test_command or "").splitlines())
    yield from _field("reproduce", [_on_one_line(group.reproduce)] if group.reproduce else [])


def _outputs(drift: Drift) -> Iterator[str]:
    """Neighbours that say the same share a line."""
    for words, alike in groupby(drift.points, key=lambda each: each.words):
        yield f"{', '.join(each.label for each in alike)}: {words}"


def _on_one_line(command: str) -> str:
    """A script of several lines is handed over by printf, which any shell has."""
    if "\n" not in command:
        return command

    def spelled(word: str) -> str:
        if "\n" not in word:
            return shlex.quote(word)
        escaped = word.replace("\\", "\\\\").replace("\n", "\\n")
        return f'"$(printf %b {shlex.quote(escaped)})"'

    with suppress(ValueError):  # hiding a secret may have taken a quote with it
        return " ".join(map(spelled, shlex.split(command)))
    return command


def _field(name: str, values: Sequence[str]) -> Iterator[str]:
    for position, value in enumerate(values):
        yield f"  {'' if position else name:<10} {value}"


def _single_point(view: View) -> Iterator[str]:
    yield from (f"| {line}" for line in view.problem.splitlines())
    for each in view.tested:
        tally = f"  ({each.tally})" if len(each.runs) > 1 or each.median is not None else ""
        yield f"{each.outcome.upper():<10} {each.test}{tally}"
        lines = each.detail.splitlines()
        yield from (
            f"  | {line}"
            for line in [
                *lines[:1],
                *text.excerpt("\n".join(lines[1:]), _EXCERPT_LINES).splitlines(),
            ]
        )
    if view.tested:
        yield f"Logs: {view.logs()}"


def _grid(view: View) -> Iterator[str]:
    """Versions run down the page, since there are usually more of them than of tests."""
    if not view.grid:
        return
    tests = [each.test for each in next(iter(view.grid.values()))]
    width = max(map(len, [*view.grid, "version"]))
    yield from (f"[{number}] {test}" for number, test in enumerate(tests, 1))
    rows = {"version": [f"[{number}]" for number in range(1, len(tests) + 1)]}
    rows |= {version: list(map(cell, column)) for version, column in view.grid.items()}
    for name, cells in rows.items():
        yield f"{name:<{width}}  {' '.join(f'{each:<9}' for each in cells)}".rstrip()


def cell(tested: Tested) -> str:
    return SYMBOLS[tested.outcome] if tested.median is None else tested.measurement


def _known(view: View) -> Iterator[str]:
    conclusion = view.conclusion
    if conclusion.known:
        yield "Known failures"
        yield from (f"  {each.test}: {history_of(each)}" for each in conclusion.known)
    if conclusion.cleared:
        yield "Skip-list entries that pass now"
        yield from (f"  {each.entry}: {proof_of(each)}" for each in conclusion.cleared)


def history_of(known: Known, quote: Callable[[str], str] = str) -> str:
    culprit = f", from {quote(text.short(known.culprit))}" if known.culprit else ""
    return f"failing since {quote(known.since)}{culprit}; {known.fails}/{known.runs} runs fail"


def proof_of(cleared: Cleared, quote: Callable[[str], str] = str) -> str:
    since = f" since driver {quote(cleared.since_driver)}" if cleared.since_driver else ""
    return f"{cleared.runs} passes in a row{since}"
