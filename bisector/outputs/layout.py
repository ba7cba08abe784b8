"""Compares text without regard to its layout, which may depend on the numbers in it.

As numbers get longer, pandas pads a table's heading, and NumPy wraps an array sooner:

    [0.5 1.5 2.5]        [0.50000001 1.50000001
                          2.50000001]

So with a tolerance, both texts are compared as streams of words. Spaces do not count, and neither
does a line break inside square brackets.
"""

from collections import deque
from collections.abc import Collection, Iterator

from bisector.outputs import numbers
from bisector.outputs.comparison import OutputComparison

Piece = tuple[int, bytes]  # a line's number, and the line itself or a part of a long one


class _PendingWords:
    """The words of one output that have been read but not yet compared."""

    def __init__(self) -> None:
        self.waiting: deque[bytes] = deque()
        self._depth = 0  # the number of open square brackets

    def add(self, piece: Piece | None, *, is_skipped: bool = False) -> None:
        """Queues the words of a piece. Of a skipped piece, only the brackets are counted."""
        line = piece[1] if piece else b""
        self._depth = max(0, self._depth + line.count(b"[") - line.count(b"]"))
        if not is_skipped:
            self.waiting += numbers.words_of(line)
            if line.endswith(b"\n") and not self._depth:
                self.waiting.append(b"\n")


def match_ignoring_layout(
    old: Iterator[Piece],
    new: Iterator[Piece],
    left_out: Collection[int],
    comparison: OutputComparison,
) -> bool:
    """Whether two texts have the same words, with all numbers within the tolerance.

    Only if they do are the numbers' errors added to `comparison`. `left_out` holds the numbers of
    the reference's lines that are not compared.
    """
    before, after = _PendingWords(), _PendingWords()
    trial = OutputComparison(comparison.rtol, comparison.atol)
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
            if words[0] != words[1] and not numbers.are_close(*words, trial):
                return False
    if before.waiting or after.waiting:
        return False
    comparison.add_error(trial.absolute, trial.relative)
    return True
