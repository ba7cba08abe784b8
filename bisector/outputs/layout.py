"""Compares text whose layout follows its numbers.

As numbers get longer, pandas pads a table's heading, and NumPy wraps an array sooner. So with a
tolerance, spaces do not count, and neither does a line break inside square brackets.
"""

from collections import deque
from collections.abc import Collection, Iterator

from bisector.outputs import numbers
from bisector.outputs.comparison import OutputComparison

Piece = tuple[int, bytes]  # a line with its number, or a part of a long one


class _PendingWords:
    """Those of one output that have been read, and not yet compared."""

    def __init__(self) -> None:
        self.waiting: deque[bytes] = deque()
        self._depth = 0

    def add(self, piece: Piece | None, *, is_skipped: bool = False) -> None:
        line = piece[1] if piece else b""
        self._depth = max(0, self._depth + line.count(b"[") - line.count(b"]"))
        if not is_skipped:
            self.waiting += numbers.words_of(line)
            if line.endswith(b"\n") and not self._depth:
                self.waiting.append(b"\n")


def is_all_that_differs(
    old: Iterator[Piece], new: Iterator[Piece], left_out: Collection[int], found: OutputComparison
) -> bool:
    """If so, the errors that lie within the tolerance are added to `found`."""
    before, after, own = _PendingWords(), _PendingWords(), OutputComparison(found.rtol, found.atol)
    while True:
        old_piece = None if before.waiting else next(old, None)
        new_piece = None if after.waiting else next(new, None)
        if not (old_piece or new_piece):
            break
        is_skipped = False
        if old_piece and new_piece:
            is_skipped = old_piece[1] == new_piece[1] or old_piece[0] in left_out
        before.add(old_piece, is_skipped=is_skipped)
        after.add(new_piece, is_skipped=is_skipped)
        while before.waiting and after.waiting:
            words = before.waiting.popleft(), after.waiting.popleft()
            if words[0] != words[1] and not numbers.are_close(*words, own):
                return False
    if before.waiting or after.waiting:
        return False
    found.add_error(own.absolute, own.relative)
    return True
