"""Compares two lines of text, in which the numbers may be spelt and spaced in any way."""

import math
import re
from decimal import Decimal

from bisector.outputs.comparison import Comparison

# The digits in 1.2.3, sm_90 and 0x1f are text. Those in 3.5ms and 1.0f are a number.
_NUMBER = re.compile(
    rb"[ \t]*(?<![\w.])([-+]?(?:"
    rb"(?:\d+\.\d*|\.\d+)(?:e[-+]?\d{1,4})?(?![\d.]*\d)"
    rb"|(?:\d+(?:e[-+]?\d{1,4})?|nan|inf(?:inity)?)(?!\w|\.\d)"
    rb"))[ \t]*",
    re.IGNORECASE,
)


def are_close(old: bytes, new: bytes, found: Comparison) -> bool:
    old_parts, new_parts = _NUMBER.split(old), _NUMBER.split(new)  # text, number, text, ...
    if old_parts[::2] != new_parts[::2]:
        return False
    pairs = zip(old_parts[1::2], new_parts[1::2], strict=True)
    # Not just up to the first that is too far, since each one's error counts.
    too_far = [pair for pair in pairs if pair[0] != pair[1] and not _is_close(*pair, found)]
    return not too_far


def _is_close(old_text: bytes, new_text: bytes, found: Comparison) -> bool:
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
