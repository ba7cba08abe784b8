"""What a finding says about the outputs that `--compare` has looked at, and those it has not."""

import re
from collections.abc import Iterator
from dataclasses import replace
from itertools import islice

from bisector import outputs, text
from bisector.conclusions import Note, NoteKind
from bisector.engine.result import Result
from bisector.model import Difference, Point, Reference
from bisector.outputs import lines
from bisector.recipe.schema import Compare
from bisector.storage import references
from bisector.storage.view import JournalView

_MOST_LISTED = 5


def largest_difference(journal: JournalView, point: Point, test: str) -> Difference | None:
    """Returns the worst run's difference. Clean builds go first, as a reused one may be stale."""
    runs = [(probe, seen.difference) for probe, seen in journal.runs_at(point, test)]
    found = [each for probe, each in runs if each and probe.clean]
    found = found or [each for _, each in runs if each]
    if not found:
        return None
    return replace(max(found, key=Difference.size), lines={}, beyond_lines="")


def qualified(journal: JournalView, settings: Compare, test: str, result: Result) -> Result:
    """Adds notes on the lines that were left out of the comparison.

    The result becomes undecided if the true answer may be hidden in those lines.
    """
    if not (reference := journal.reference):
        return result
    notes = [Note(NoteKind.COVERAGE, each) for each in _left_out(reference, test)]
    if notes and result.answer.verdict == "found":
        earlier = "If such a line also holds a result, that result may have changed earlier."
        notes.append(Note(NoteKind.COVERAGE, earlier))
    if doubt := _doubt(journal, reference, settings, test, result):
        answer = replace(result.answer, verdict="undecided", confidence=None, ruled_out="")
        result = replace(result, answer=answer, notes=(Note(NoteKind.ADVICE, doubt), *result.notes))
    return result.with_notes(*notes)


def _left_out(reference: Reference, test: str) -> Iterator[str]:
    folder = references.of_test(references.of_search(reference.search), test)
    for name, numbers in reference.left_out[test].items():
        pieces = lines.pieces(folder / name, {}, None)
        listed = set(numbers[:_MOST_LISTED])
        examples = islice((each for each in pieces if each[0] in listed), len(listed))
        rows = [f"line {number}, {lines.shown(line)}" for number, line in examples]
        if len(numbers) > len(rows):
            rows.append(f"and {len(numbers) - len(rows):,} more")
        count = text.count(len(numbers), "line")
        yield f"Left out {count} of {name} that varied at the older end: {'; '.join(rows)}."


def _doubt(
    journal: JournalView, reference: Reference, settings: Compare, test: str, result: Result
) -> str:
    """Returns why the comparison may have missed the true change, or "" if there is no reason."""
    answer, points = result.answer, result.axis.points
    good, bad = (largest_difference(journal, points[at], test) for at in (answer.good, answer.bad))
    if answer.verdict == "found" and good and bad and bad.first.startswith(f"{good.renamed}:"):
        return (
            f"The change may be older. At {result.axis.label(answer.good)}, the number in "
            f"{good.renamed} was taken for that version's own, but it may be a result."
        )
    looks_alike = answer.verdict == "no_change" or result.unnoticed_removal
    if not looks_alike or answer.behaviour == "fail":
        return ""
    if reference.left_out[test]:
        return (
            "The outputs are alike, but the change may lie in a line that was left out. Print what "
            "varies on lines of its own, or allow for noise with --rtol. To declare such lines "
            "unimportant, name them in compare.ignore."
        )
    if bad and bad.renamed:
        return (
            f"The outputs are alike, but for a number in {bad.renamed}. It was taken for the "
            "version's own, but it may be a result. If it is not, name it in compare.ignore."
        )
    if _is_empty(reference, settings, test):
        return "There was nothing to compare. Only standard output counts as `stdout`."
    return ""


def _is_empty(reference: Reference, settings: Compare, test: str) -> bool:
    saved = outputs.saved_in(references.of_test(references.of_search(reference.search), test))
    ignore = re.compile(settings.ignore) if settings.ignore else None
    return all(
        outputs.is_text(name, file) and not any(lines.pieces(file, {}, ignore))
        for name, file in saved.items()
    )
