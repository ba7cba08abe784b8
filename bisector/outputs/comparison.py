"""What has been found so far in the outputs of one run."""

from collections import defaultdict
from hashlib import sha256

from bisector import redaction, text
from bisector.model import Difference


class OutputComparison:
    """A number is close enough if |new - old| <= atol + rtol * |old|, as in NumPy."""

    def __init__(self, rtol: float, atol: float) -> None:
        self.rtol, self.atol = rtol, atol
        self.is_exact = not (rtol or atol)
        self.first = ""
        self.absolute = self.relative = 0.0
        self.lines: dict[str, list[int]] = defaultdict(list)
        self.beyond_lines = ""
        self.renamed = ""
        self._digest = sha256()

    def add_error(self, absolute: float, relative: float) -> None:
        self.absolute, self.relative = max(self.absolute, absolute), max(self.relative, relative)

    def mismatch(self, what: str) -> None:
        """A difference that cannot be left out as a line can."""
        self.first = self.first or what
        self.beyond_lines = self.beyond_lines or what
        self.add_to_symptom(what.encode(errors="replace"))

    def add_to_symptom(self, data: bytes) -> None:
        self._digest.update(data)

    @property
    def symptom(self) -> str:
        """Equal for runs that differ in the same way. Where there is noise, only roughly so."""
        return self._digest.hexdigest()[:16] if self.is_exact else f"by {self.absolute:.0e}"

    def difference(self, *, with_lines: bool) -> Difference:
        lines = {name: tuple(numbers) for name, numbers in self.lines.items() if numbers}
        return Difference(
            _harmless(self.first),
            self.absolute,
            self.relative,
            self.renamed,
            lines if with_lines else {},
            _harmless(self.beyond_lines) if with_lines else "",
        )


def _harmless(sentence: str) -> str:
    return redaction.redact(text.one_line(sentence))
