"""Compares text line by line."""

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
from bisector.outputs.names import Names

MOST_LINES = 100_000  # that differ; the rest of such an output is not read
_CHUNK = 1 << 20
_FIELDS = 4096
# A long line is cut by its fields, so that the cuts do not move with the lengths of its numbers.
_PIECE = re.compile(rb"(?:[^\s,]*+[ \t,]++){%d}(?=.)" % _FIELDS, re.DOTALL)
_SHOWN = 60  # characters of a line


@dataclass(frozen=True)
class Rules:
    masks: Mapping[bytes, bytes]  # for the new output; the reference has had its own applied
    names: Names
    ignore: re.Pattern[str] | None
    left_out: Mapping[str, Collection[int]]  # by output, the numbers of the reference's lines


def masked(file: Path, masks: Mapping[bytes, bytes]) -> Iterator[bytes]:
    """Its content, in chunks."""
    with file.open("rb") as opened:
        while chunk := opened.read(_CHUNK) + opened.readline(_CHUNK):
            for own, mask in masks.items():
                chunk = chunk.replace(own, mask)
            yield chunk


def compare(name: str, old: Path, new: Path, rules: Rules, found: OutputComparison) -> None:
    def both() -> tuple[Iterator[Piece], Iterator[Piece]]:
        return pieces(old, {}, rules.ignore), pieces(new, rules.masks, rules.ignore)

    left_out, differing = set(rules.left_out.get(name, ())), found.lines[name]
    if not found.is_exact and layout.is_all_that_differs(*both(), left_out, found):
        return
    old_pieces, new_pieces = both()
    content, is_first_to_differ = sha256(), False
    for old_piece, new_piece in zip_longest(old_pieces, new_pieces):
        if old_piece is None or new_piece is None:
            length = f"{name} has {'fewer' if old_piece else 'more'} lines"
            if left_out and is_first_to_differ:  # one that was left out may hide where they part
                found.first = f"{length}, and is out of step by {found.first.partition(', ')[2]}"
            found.first = found.first or _one_sided(name, old_piece, new_piece)
            # What follows an added line is out of step, and so says nothing of how it differs.
            found.mismatch(length)
            return
        (number, before), (_, after) = old_piece, new_piece
        if number in left_out:
            _skip_rest_of_line(before, old_pieces)
            _skip_rest_of_line(after, new_pieces)
        elif before != after:
            printed, (after, is_doubtful) = after, rules.names.taken_back(before, after)
            if is_doubtful:
                found.renamed = found.renamed or f"{name}, line {number}"
            if before != after and not numbers.are_close(before, after, found):
                if not found.first:
                    found.first = f"{name}, line {number}: {_change(before, printed)}"
                    is_first_to_differ = True
                content.update(b"%d:%b" % (number, after))
                differing.append(number)
                if len(differing) > MOST_LINES:
                    found.mismatch(f"over {MOST_LINES:,} lines of {name} differ")
                    return
    if differing:
        found.add_to_symptom(content.digest())


def pieces(
    file: Path, masks: Mapping[bytes, bytes], ignore: re.Pattern[str] | None
) -> Iterator[Piece]:
    number, is_ignored, starts_line = 1, False, True
    for piece in _split(masked(file, masks)):
        if ignore and starts_line:
            is_ignored = bool(ignore.search(piece.decode(errors="replace").rstrip("\r\n")))
        if not is_ignored:
            yield number, piece
        if starts_line := piece.endswith(b"\n"):
            number += 1


def _split(chunks: Iterator[bytes]) -> Iterator[bytes]:
    rest = b""
    for chunk in chunks:
        *whole, rest = (rest + chunk).split(b"\n")
        for line in whole:
            if len(line) > _FIELDS:
                *parts, line = _cut(line)
                yield from parts
            yield line + b"\n"
        *parts, rest = _cut(rest)
        yield from parts
        while len(rest) > 4 * _CHUNK:  # it has no fields
            yield rest[:_CHUNK]
            rest = rest[_CHUNK:]
    if rest:
        yield rest


def _cut(line: bytes) -> list[bytes]:
    parts, start = [], 0
    while part := _PIECE.match(line, start):
        parts.append(part[0])
        start = part.end()
    return [*parts, line[start:]]


def _skip_rest_of_line(piece: bytes, later: Iterator[Piece]) -> None:
    while not piece.endswith(b"\n"):
        _, piece = next(later, (0, b"\n"))


def _one_sided(name: str, old: Piece | None, new: Piece | None) -> str:
    number, line = old or new or (0, b"")
    return f"{name}, line {number}: {shown(line)} is {'gone' if old else 'new'}"


def _change(before: bytes, after: bytes) -> str:
    if before.rstrip(b"\n") == after.rstrip(b"\n"):
        return f"its final newline is {'new' if len(after) > len(before) else 'gone'}"
    start = 0
    if max(len(before), len(after)) > _SHOWN:
        pairs = enumerate(zip_longest(before, after))
        start = max(0, next(at for at, (old, new) in pairs if old != new) - _SHOWN // 2)
    return f"{shown(before, start)} became {shown(after, start)}"


def shown(line: bytes, start: int = 0) -> str:
    """Redacted before it is cut, since half a secret would not be recognised."""
    line = line.removesuffix(b"\n")
    near = line[max(0, start - _FIELDS) : start + _FIELDS].decode(errors="replace")
    if redaction.redact(near) != near:
        return repr(redaction.redact(near)[: 2 * _SHOWN])
    words = line[start : start + _SHOWN].decode(errors="replace")
    return repr(f"{'...' if start else ''}{words}{'...' if len(line) > start + _SHOWN else ''}")
