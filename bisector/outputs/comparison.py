"""Collects the differences between one run's outputs and the reference."""

from collections import defaultdict
from hashlib import sha256

from bisector import redaction, text
from bisector.model import Difference


class OutputComparison:
    """The tolerances of a comparison, and the differences that it has found so far.

    A number is close enough if |new - old| <= atol + rtol * |old|, as in NumPy.
    """

    def __init__(self, rtol: float, atol: float) -> None:
        self.rtol, self.atol = rtol, atol
        self.is_exact = not (rtol or atol)
        self.first = ""  # the first difference, in words
        self.absolute = self.relative = 0.0  # the largest errors, even if within the tolerance
        self.lines: dict[str, list[int]] = defaultdict(list)  # the differing lines of each output
        self.beyond_lines = ""  # the first difference that leaving out lines could not hide
        self.renamed = ""  # the first line where a small number was taken for the point's version
        self._digest = sha256()

    def add_error(self, absolute: float, relative: float) -> None:
        self.absolute = max(self.absolute, absolute)
        self.relative = max(self.relative, relative)

    def mismatch(self, what: str) -> None:
        """Records a difference that is not confined to a line of text, such as a missing file.

        `what` goes into the symptom, which journals store, so its wording must stay stable.
        """
        self.first = self.first or what
        self.beyond_lines = self.beyond_lines or what
        self.add_to_symptom(what.encode(errors="replace"))

    def add_to_symptom(self, data: bytes) -> None:
        self._digest.update(data)

    @property
    def symptom(self) -> str:
        """A text that is equal for runs whose outputs differ from the reference in the same way.

        A tolerance implies noise, so then only the rough size of the largest error is used.
        """
        return self._digest.hexdigest()[:16] if self.is_exact else f"by {self.absolute:.0e}"

    def difference(self, *, with_lines: bool) -> Difference:
        """Returns the result for the journal. `with_lines` adds the details of what varies."""
        lines = {name: tuple(numbers) for name, numbers in self.lines.items() if numbers}
        return Difference(
            _printable(self.first),
            self.absolute,
            self.relative,
            self.renamed,
            lines if with_lines else {},
            _printable(self.beyond_lines) if with_lines else "",
        )


def _printable(sentence: str) -> str:
    """Returns the sentence on one line, with secrets hidden."""
    return redaction.redact(text.one_line(sentence))
