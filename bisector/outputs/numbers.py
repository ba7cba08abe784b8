"""Compares two lines of text, in which the numbers may be spelt and spaced in any way."""

import math
import re
from decimal import Decimal

from bisector.outputs.comparison import OutputComparison

# The digits in 1.2.3, v1.2, sm_90 and 0x1f are text. Those in 3ms, x1.5, 1+2j, Fortran's 1.0D+00
# and after a colour code are a number.
_NUMBER = re.compile(
    rb"""[ \t]* (
        (?: (?<![\dv.]) [-+]? | [-+] (?=[\d.]+ (?:e[-+]?\d+)? [ij]\b) )
        (?: \d+\.\d* | \.\d+ ) (?:[ed][-+]?\d{1,4})? (?![\d.]*\d)
      | (?: (?: (?<![\w.]) | (?<=\dm) ) [-+]? | [-+] (?=\d+ (?:e[-+]?\d+)? [ij]\b) )
        (?: \d++ (?:e[-+]?\d{1,4})? (?=[a-z]*+\b) | (?:nan|inf(?:inity)?) (?=j?\b) ) (?!\.\d)
    ) [ \t]*""",
    re.IGNORECASE | re.VERBOSE,
)
_PADDED = re.compile(rb"[-+]?0\d+")  # its width may be part of its meaning, as in a row of bits


def words_of(line: bytes) -> list[bytes]:
    """Its numbers, and the text between them without its spaces."""
    return [word for part in _NUMBER.split(line) for word in part.split()]


def are_close(old: bytes, new: bytes, found: OutputComparison) -> bool:
    old_parts, new_parts = _NUMBER.split(old), _NUMBER.split(new)  # text, number, text, ...
    if old_parts[::2] != new_parts[::2]:
        return False
    pairs = zip(old_parts[1::2], new_parts[1::2], strict=True)
    # Not just up to the first that is too far, since each one's error counts.
    too_far = [pair for pair in pairs if pair[0] != pair[1] and not _is_close(*pair, found)]
    return not too_far


def _is_close(old_text: bytes, new_text: bytes, found: OutputComparison) -> bool:
    if len(old_text) != len(new_text) and any(map(_PADDED.fullmatch, (old_text, new_text))):
        return False
    old_text, new_text = (each.lower().replace(b"d", b"e") for each in (old_text, new_text))
    old, new = float(old_text), float(new_text)
    if math.isnan(old) or math.isnan(new):
        return math.isnan(old) and math.isnan(new)
    if old == new and found.is_exact:  # as floats, two long integers may be one
        before, after = Decimal(old_text.decode()), Decimal(new_text.decode())
        return before == after and before.is_signed() == after.is_signed()
    if not math.isfinite(error := abs(new - old)):
        return old == new
    relative = error / abs(old) if old else 0.0
    found.add_error(error, relative if math.isfinite(relative) else 0.0)
    return error <= found.atol + found.rtol * abs(old)
