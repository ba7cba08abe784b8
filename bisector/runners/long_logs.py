"""Drops the parts of a long log that no runner has a word in, without holding all of it."""

import io
import json
from collections.abc import Iterator
from typing import BinaryIO

from bisector import text
from bisector.runners import RUNNERS, other_logs

_BLOCK = 2048  # characters, and the rest of the line
_WORDS = {word for runner in RUNNERS.values() for word in runner.log_words} | {*other_logs.WORDS}


def abridged(log: BinaryIO) -> str:
    """Keeps the first block, each that has such a word, and the one after it.

    The words do not cover a test's name that stands on lines of its own, below a rule.
    """
    kept, goes_on = [], True
    for block in _blocks(log):
        has_word = any(word in block for word in _WORDS)
        if has_word or goes_on:
            kept.append(block)
        goes_on = has_word
    return "".join(kept)


def _blocks(log: BinaryIO) -> Iterator[str]:
    encoding = json.detect_encoding(log.read(4))
    log.seek(0)
    reader = io.TextIOWrapper(log, encoding, errors="replace")
    while block := reader.read(_BLOCK):
        yield text.strip_colour(block + reader.readline()).replace("\xa0", " ")
    reader.detach()  # the file is the caller's to close
