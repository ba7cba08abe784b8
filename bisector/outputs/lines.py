"""Compares two text outputs line by line.

Lines that match `compare.ignore` are dropped from both sides, and the rest are paired in order. A
pair matches if its text is equal and its numbers are close, once the point's paths and names are
masked. No attempt is made to realign the texts after an added or missing line.

To bound the memory that it takes, a very long line is compared in several *pieces*.
"""

import re
from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass
from hashlib import sha256
from itertools import zip_longest
from pathlib import Path

from bisector import redaction
from bisector.outputs import layout, numbers
from bisector.outputs.comparison import OutputComparison
from bisector.outputs.layout import Piece
from bisector.outputs.names import PointNames

_MAX_DIFFERING_LINES = 100_000  # after this many, the rest of the output is not read
_CHUNK_BYTES = 1 << 20
_FIELDS_PER_PIECE = 4096
# One piece of a long line. It is measured in fields, which end at spaces or commas, so that both
# sides are cut at the same place even if their numbers differ in length.
_PIECE = re.compile(rb"(?:[^\s,]*+[ \t,]++){%d}(?=.)" % _FIELDS_PER_PIECE, re.DOTALL)
_SHOWN_LENGTH = 60  # how much of a line a message quotes
_SECRET_REACH = 4096  # how far on each side of a quotation to look for secrets, in bytes


@dataclass(frozen=True)
class TextRules:
    """What to disregard when comparing text."""

    # Text to replace in the new output, such as the point's paths. The reference was masked when it
    # was saved.
    masks: Mapping[bytes, bytes]
    names: PointNames
    ignore: re.Pattern[str] | None
    left_out: Mapping[str, Collection[int]]  # for each output, the reference's lines that vary


def masked(file: Path, masks: Mapping[bytes, bytes]) -> Iterator[bytes]:
    """Yields a file's content in chunks, with each key of `masks` replaced by its value."""
    with file.open("rb") as opened:
        while chunk := opened.read(_CHUNK_BYTES) + opened.readline(_CHUNK_BYTES):
            for original, mask in masks.items():
                chunk = chunk.replace(original, mask)
            yield chunk


def compare(
    name: str, old: Path, new: Path, rules: TextRules, comparison: OutputComparison
) -> None:
    """Records in `comparison` how two versions of the text output `name` differ."""

    def read_both() -> tuple[Iterator[Piece], Iterator[Piece]]:
        return pieces(old, {}, rules.ignore), pieces(new, rules.masks, rules.ignore)

    left_out = set(rules.left_out.get(name, ()))
    differing = comparison.lines[name]
    if not comparison.is_exact and layout.match_ignoring_layout(*read_both(), left_out, comparison):
        return
    old_pieces, new_pieces = read_both()
    digest = sha256()
    has_first_difference = False  # `comparison.first` describes a line of this output
    for old_piece, new_piece in zip_longest(old_pieces, new_pieces):
        if old_piece is None or new_piece is None:
            length = f"{name} has {'fewer' if old_piece else 'more'} lines"
            if left_out and has_first_difference:
                # The texts may have parted earlier, at a line that was left out.
                line_and_change = comparison.first.partition(", ")[2]
                comparison.first = f"{length}, and is out of step by {line_and_change}"
            elif not comparison.first:
                comparison.first = _describe_extra_line(name, old_piece, new_piece)
            # The lines after an added one are out of step, so they stay out of the symptom.
            comparison.mismatch(length)
            return
        number, before = old_piece
        _, after = new_piece
        if number in left_out:
            _skip_rest_of_line(before, old_pieces)
            _skip_rest_of_line(after, new_pieces)
            continue
        if before == after:
            continue
        renamed, is_doubtful = rules.names.with_reference_names(before, after)
        if is_doubtful and not comparison.renamed:
            comparison.renamed = f"{name}, line {number}"
        if before == renamed or numbers.are_close(before, renamed, comparison):
            continue
        if not comparison.first:
            comparison.first = f"{name}, line {number}: {_describe_change(before, after)}"
            has_first_difference = True
        digest.update(b"%d:%b" % (number, renamed))
        differing.append(number)
        if len(differing) > _MAX_DIFFERING_LINES:
            comparison.mismatch(f"over {_MAX_DIFFERING_LINES:,} lines of {name} differ")
            return
    if differing:
        comparison.add_to_symptom(digest.digest())


def pieces(
    file: Path, masks: Mapping[bytes, bytes], ignore: re.Pattern[str] | None
) -> Iterator[Piece]:
    """Yields a file's masked pieces with their line numbers, less the lines that match `ignore`."""
    number = 1
    is_ignored = False
    starts_line = True
    for piece in _split(masked(file, masks)):
        if ignore and starts_line:
            is_ignored = bool(ignore.search(piece.decode(errors="replace").rstrip("\r\n")))
        if not is_ignored:
            yield number, piece
        starts_line = piece.endswith(b"\n")
        if starts_line:
            number += 1


def _split(chunks: Iterator[bytes]) -> Iterator[bytes]:
    """Splits chunks into lines, and long lines into pieces. A line's last piece has the newline."""
    rest = b""
    for chunk in chunks:
        *whole, rest = (rest + chunk).split(b"\n")
        for line in whole:
            if len(line) > _FIELDS_PER_PIECE:
                *parts, line = _cut(line)
                yield from parts
            yield line + b"\n"
        *parts, rest = _cut(rest)
        yield from parts
        while len(rest) > 4 * _CHUNK_BYTES:  # a huge line with no separators to cut at
            yield rest[:_CHUNK_BYTES]
            rest = rest[_CHUNK_BYTES:]
    if rest:
        yield rest


def _cut(line: bytes) -> list[bytes]:
    """Cuts a line into pieces of _FIELDS_PER_PIECE fields. The last item is the remainder."""
    parts, start = [], 0
    while part := _PIECE.match(line, start):
        parts.append(part[0])
        start = part.end()
    return [*parts, line[start:]]


def _skip_rest_of_line(piece: bytes, later: Iterator[Piece]) -> None:
    while not piece.endswith(b"\n"):
        _, piece = next(later, (0, b"\n"))


def _describe_extra_line(name: str, old: Piece | None, new: Piece | None) -> str:
    number, line = old or new or (0, b"")
    return f"{name}, line {number}: {shown(line)} is {'gone' if old else 'new'}"


def _describe_change(before: bytes, after: bytes) -> str:
    """Says how a line changed. A long line is quoted from just before its first difference."""
    if before.rstrip(b"\n") == after.rstrip(b"\n"):
        return f"its final newline is {'new' if len(after) > len(before) else 'gone'}"
    start = 0
    if max(len(before), len(after)) > _SHOWN_LENGTH:
        pairs = enumerate(zip_longest(before, after))
        start = max(0, next(at for at, (old, new) in pairs if old != new) - _SHOWN_LENGTH // 2)
    return f"{shown(before, start)} became {shown(after, start)}"


def shown(line: bytes, start: int = 0) -> str:
    """Quotes a part of a line for a message, from `start` on.

    Secrets are hidden before the line is cut, since half a secret would not be recognised.
    """
    line = line.removesuffix(b"\n")
    near = line[max(0, start - _SECRET_REACH) : start + _SECRET_REACH].decode(errors="replace")
    if redaction.redact(near) != near:
        return repr(redaction.redact(near)[: 2 * _SHOWN_LENGTH])
    words = line[start : start + _SHOWN_LENGTH].decode(errors="replace")
    return repr(
        f"{'...' if start else ''}{words}{'...' if len(line) > start + _SHOWN_LENGTH else ''}"
    )
