"""Shortens a long log to the parts that a runner may have written, in bounded memory."""

import io
import json
from collections.abc import Iterator
from typing import BinaryIO

from bisector import text
from bisector.runners import RUNNERS, other_logs

_BLOCK_LENGTH = 2048  # in characters; a block then runs on to the end of its line
_WORDS = {word for runner in RUNNERS.values() for word in runner.log_words} | {*other_logs.WORDS}


def abridged(log: BinaryIO) -> str:
    """Returns the first block, each block with one of the runners' `log_words`, and the one after.

    The block after is needed because Catch2 prints a test's name on lines of its own, below a rule,
    and no word marks those lines.
    """
    kept = []
    keep_next = True
    for block in _blocks(log):
        has_word = any(word in block for word in _WORDS)
        if has_word or keep_next:
            kept.append(block)
        keep_next = has_word
    return "".join(kept)


def _blocks(log: BinaryIO) -> Iterator[str]:
    """Yields the log in blocks of whole lines, without colour codes."""
    # This tells UTF-8 from UTF-16 in any text, and not only in JSON.
    encoding = json.detect_encoding(log.read(4))
    log.seek(0)
    reader = io.TextIOWrapper(log, encoding, errors="replace")
    while block := reader.read(_BLOCK_LENGTH):
        yield text.strip_colour(block + reader.readline()).replace("\xa0", " ")
    reader.detach()  # otherwise the wrapper would close the caller's file
