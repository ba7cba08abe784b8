"""Compares two lines of text, in which the numbers may be spelt and spaced in any way."""

import math
import re
from decimal import Decimal

from bisector.outputs.comparison import OutputComparison

# A number, with the spaces around it. The first alternative has a decimal point; the second is an
# integer, nan or inf. There is a number in 3ms, x1.5, 1+2j, Fortran's 1.0D+00 and after a colour
# code. The digits in 1.2.3, v1.2, sm_90 and 0x1f are text, as is the exponent of 0x1.8p-100.
_NUMBER = re.compile(
    rb"""[ \t]* (
        (?: (?<![\dv.]) [-+]? | [-+] (?=[\d.]+ (?:e[-+]?\d+)? [ij]\b) )
        (?: \d+\.\d* | \.\d+ ) (?:[ed][-+]?\d{1,4})? (?![\d.]*\d)
      | (?: (?: (?<![\w.]) (?<!p[-+]) | (?<=\dm) ) [-+]?
          | [-+] (?=\d+ (?:e[-+]?\d+)? [ij]\b) )
        (?: \d++ (?:e[-+]?\d{1,4})? (?=[a-z]*+\b) | (?:nan|inf(?:inity)?) (?=j?\b) ) (?!\.\d)
    ) [ \t]*""",
    re.IGNORECASE | re.VERBOSE,
)
# A number with leading zeros, such as 0010. Its width may matter, as in a row of bits.
_PADDED = re.compile(rb"[-+]?0\d+")
# A number that a float may be unable to hold: a long integer, or one with a huge exponent.
_BEYOND_FLOAT = re.compile(rb"[-+]?\d{16,}|.*e[-+]?0*[1-9]\d{2,}")


def words_of(line: bytes) -> list[bytes]:
    """Splits a line into its numbers and the words between them."""
    return [word for part in _NUMBER.split(line) for word in part.split()]


def are_close(old: bytes, new: bytes, comparison: OutputComparison) -> bool:
    """Whether two lines have the same text and close numbers. Errors go into `comparison`."""
    old_parts, new_parts = _NUMBER.split(old), _NUMBER.split(new)  # text, number, text, ...
    if old_parts[::2] != new_parts[::2]:
        return False
    pairs = zip(old_parts[1::2], new_parts[1::2], strict=True)
    # Check every pair, even after one fails, so that the largest error is recorded.
    too_far = [pair for pair in pairs if pair[0] != pair[1] and not _is_close(*pair, comparison)]
    return not too_far


def _is_close(old_text: bytes, new_text: bytes, comparison: OutputComparison) -> bool:
    """Whether two printed numbers are within the tolerance. Their error goes into `comparison`."""
    if len(old_text) != len(new_text) and any(map(_PADDED.fullmatch, (old_text, new_text))):
        return False
    old_text, new_text = (each.lower().replace(b"d", b"e") for each in (old_text, new_text))
    old, new = float(old_text), float(new_text)
    if math.isnan(old) or math.isnan(new):
        return math.isnan(old) and math.isnan(new)
    if _BEYOND_FLOAT.fullmatch(old_text) or _BEYOND_FLOAT.fullmatch(new_text):
        return _is_close_as_decimal(old_text, new_text, comparison)
    # Different numbers with many digits can round to the same float, and 0.0 equals -0.0.
    if old == new and comparison.is_exact:
        before, after = Decimal(old_text.decode()), Decimal(new_text.decode())
        return before == after and before.is_signed() == after.is_signed()
    if not math.isfinite(error := abs(new - old)):
        return old == new
    relative = error / abs(old) if old else 0.0
    comparison.add_error(error, relative if math.isfinite(relative) else 0.0)
    return error <= comparison.atol + comparison.rtol * abs(old)


def _is_close_as_decimal(old_text: bytes, new_text: bytes, comparison: OutputComparison) -> bool:
    old, new = Decimal(old_text.decode()), Decimal(new_text.decode())
    error = abs(new - old)
    if not error.is_finite():  # the other number is infinity
        return False
    absolute, relative = float(error), float(error / abs(old)) if old else 0.0
    if math.isfinite(absolute) and math.isfinite(relative):
        comparison.add_error(absolute, relative)
    return error <= Decimal(comparison.atol) + Decimal(comparison.rtol) * abs(old)
