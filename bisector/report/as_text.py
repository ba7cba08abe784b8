"""The report for a terminal or a CI log.

A reader starts at the bottom of the screen, so the answers come last. Above them are the failures,
logs and commands. If the answers do not fit on one screen, a summary follows that does.
"""

import shlex
import sys
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import suppress
from itertools import groupby
from math import ceil

from bisector import text
from bisector.conclusions import Cleared, Known, Preview
from bisector.report.drift import Drift
from bisector.report.view import Group, Tested, View

SYMBOLS = {"pass": "ok", "fail": "FAIL", "flaky": "FLAKY", "untestable": "-"}

_MOST_ROWS = 10
_EXCERPT_LINES = 8
_INDENT = 13  # of a field's values
_SCREEN_COLUMNS, _SCREEN_ROWS = 80, 22  # two more rows are left for the shell's prompt
_PROSE_FIELDS = (
    *("subject", "evidence", "note", "files", "failure", "compared"),
    *("so far", "unproved", "time left"),
)

_Paragraph = list[str]  # its lines


def render(view: View, width: int | None = None) -> str:
    """Returns the report. Sentences are wrapped at `width`; in a log, they stay easy to search."""
    report = _TextReport(view, width or sys.maxsize)
    answers = report.answers()
    blocks = [*report.details(), *answers]
    if _rows_on_screen(answers) > _SCREEN_ROWS:
        blocks.append(report.summary())
    return text.for_readers("\n\n".join("\n".join(block) for block in blocks))


def render_preview(preview: Preview) -> str:
    """Returns what --dry-run prints."""
    counts = f"{text.count(preview.points, 'point')}, {text.count(len(preview.tests), 'test')}"
    lines = [f"{preview.title}: {counts}", *(f"  {test}" for test in preview.tests)]
    if preview.points > 1:
        among = f" among {text.count(preview.commits, 'commit')}" if preview.commits else ""
        lines.append(
            f"One steady culprit{among} takes about {text.count(preview.builds, 'build')}."
        )
    return text.inert("\n".join(map(text.one_line, lines)))


class _TextReport:
    """Lays the paragraphs of a report out for one width."""

    def __init__(self, view: View, width: int) -> None:
        self._view = view
        self._width = width

    def details(self) -> list[_Paragraph]:
        view = self._view
        blocks = [
            _grid(view),
            *map(self._details_of, view.groups),
            _single_point(view),
            _known(view),
            self._scripts(),
            [f"Search {view.header.id}: {view.cost}."],
        ]
        return _paragraphs(blocks)

    def answers(self) -> list[_Paragraph]:
        view = self._view
        facts = view.so_far.facts if view.so_far else ()
        blocks = [
            *map(self._answer_of, view.groups),
            [] if view.groups else [view.status],
            [line for name, values in facts for line in self._field(name, values)],
            self._field("your marks", view.marks),
            [line for note in view.conclusion.notes for line in self._prose(note)],
        ]
        return _paragraphs(blocks)

    def summary(self) -> _Paragraph:
        """Returns each answer in two or three lines, for as many as fit on the screen."""
        groups = self._view.groups
        lines = ["In short (the notes and the evidence are above):"]
        for shown, group in enumerate(groups):
            more = self._brief(group)
            if shown and _rows_on_screen([[*lines, *more]]) >= _SCREEN_ROWS:
                return [*lines, f"See above for {text.count(len(groups) - shown, 'more answer')}."]
            lines += more
        return lines if groups else [self._view.status]

    def _brief(self, group: Group) -> _Paragraph:
        lead = group.lead
        lines = list(self._prose(group.headline))
        if lead.details:
            lines += self._field("subject", [lead.details.subject])
        for heading, value in self._view.causes(lead).items():
            lines += self._field(heading, [value])
        lines += self._field("needs", [", ".join(text.abridged(lead.needs, 3))])
        return [
            *lines,
            *self._field(_tests_heading(group), [", ".join(text.abridged(group.tests, 1))]),
        ]

    def _answer_of(self, group: Group) -> Iterator[str]:
        lead = group.lead
        yield from self._prose(group.headline)
        if commit := lead.details:
            yield from self._field("subject", [commit.subject])
            yield from self._field("author", [commit.author])
            yield from self._field("commit", [commit.hash, commit.url])
            yield from self._field("pull req.", [commit.pull_request])
            yield from self._field("files", [", ".join(text.abridged(commit.files, _MOST_ROWS))])
        yield from self._field("via", lead.via)
        for heading, value in self._view.causes(lead).items():
            yield from self._field(heading, [value])
        yield from self._field("needs", text.abridged(lead.needs, _MOST_ROWS))
        yield from self._field(_tests_heading(group), text.abridged(group.tests, _MOST_ROWS))
        if lead.verdict == "range":
            yield from self._field("candidates", text.abridged(lead.candidates, _MOST_ROWS))
        yield from self._field("failure", [lead.signature])
        yield from self._field("evidence", [group.evidence])
        for note in text.abridged(group.notes, _MOST_ROWS):
            yield from self._field("note", [note])

    def _details_of(self, group: Group) -> Iterator[str]:
        view, lead = self._view, group.lead
        yield f"Details for {' '.join(text.abridged(group.tests, 1))}"
        excerpt = text.excerpt(lead.excerpt, _EXCERPT_LINES)
        yield from self._field("output", [f"| {line}" for line in excerpt.splitlines()])
        yield from self._field("compared", list(_outputs(view.drift(lead))))
        yield from self._field("logs", [str(view.logs(lead))])
        yield from self._field("revert", [view.patch(lead)])
        if lead.test_command != lead.test:
            yield from self._field("by hand", group.by_hand.splitlines())
        yield from self._field("reproduce", [_on_one_line(group.reproduce)])
        if group.reproduce:
            yield from self._field("in folder", [view.subfolder])

    def _scripts(self) -> Iterator[str]:
        if scripts := self._view.scripts:
            yield from self._prose(f"To reproduce this, you also need: {', '.join(scripts)}")

    def _field(self, name: str, values: Iterable[str | None]) -> Iterator[str]:
        """Yields a line for each value that is not empty, with the name beside the first."""
        lines = [text.one_line(value) for value in values if value]
        if name in _PROSE_FIELDS:
            lines = [row for line in lines for row in text.wrapped(line, self._width - _INDENT)]
        for position, line in enumerate(lines):
            heading = f"  {name} " if position == 0 else ""
            yield f"{heading:<{_INDENT}}{line}"

    def _prose(self, sentence: str) -> list[str]:
        line = text.one_line(sentence)
        is_command = line.startswith(" ")
        return [line] if is_command else text.wrapped(line, self._width)


def _paragraphs(blocks: Iterable[Iterable[str]]) -> list[_Paragraph]:
    """Drops the empty blocks, and keeps users' text from starting a line of its own."""
    cleaned = (list(map(text.one_line, block)) for block in blocks)
    return [block for block in cleaned if block]


def _rows_on_screen(blocks: Sequence[_Paragraph]) -> int:
    rows = sum(ceil(len(line) / _SCREEN_COLUMNS) for block in blocks for line in block)
    return rows + len(blocks) - 1


def _tests_heading(group: Group) -> str:
    return "tests" if len(group.tests) > 1 else "test"


def _outputs(drift: Drift) -> Iterator[str]:
    """Yields what --compare saw at each point. Neighbours with the same result share a line."""
    for words, alike in groupby(drift.points, key=lambda each: each.words):
        yield f"{', '.join(each.label for each in alike)}: {words}"


def _on_one_line(command: str) -> str:
    """Rewrites a command so that its line breaks are made by printf, which any shell has."""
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


def _single_point(view: View) -> Iterator[str]:
    """Yields the results of `run`."""
    yield from (f"| {line}" for line in view.problem.splitlines())
    for each in view.tested:
        tally = f"  ({each.tally})" if len(each.runs) > 1 or each.median is not None else ""
        yield f"{each.outcome.upper():<10} {each.test}{tally}"
        if each.detail:
            signature, _, output = each.detail.partition("\n")
            excerpt = text.excerpt(output, _EXCERPT_LINES)
            yield from (f"  | {line}" for line in [signature, *excerpt.splitlines()])
    if view.tested:
        yield f"Logs: {view.logs()}"


def _grid(view: View) -> Iterator[str]:
    """Yields the grid of `drivers --all`. It has a row for each version, as they are the many."""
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
    """Returns what a grid shows for one test at one version."""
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
    """Says since when a known failure has failed. `quote` makes users' text safe for the format."""
    culprit = f", from {quote(text.short(known.culprit))}" if known.culprit else ""
    return f"failing since {quote(known.since)}{culprit}; {known.fails}/{known.runs} runs fail"


def proof_of(cleared: Cleared, quote: Callable[[str], str] = str) -> str:
    """Says why a skip-list entry counts as passing."""
    since = f" since driver {quote(cleared.since_driver)}" if cleared.since_driver else ""
    return f"{cleared.runs} passes in a row{since}"
