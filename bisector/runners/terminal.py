"""Detects a test that tries to ask a person for input.

Tests run without a terminal, so such a test's result would mean nothing.
"""

import re
import shlex
from collections.abc import Iterable
from dataclasses import replace
from pathlib import Path

from bisector import text
from bisector.model import READS_TERMINAL, Observation, Outcome

# What a shell, Python, pytest or Docker says when it finds no terminal to read from.
_NO_TERMINAL_ERROR = re.compile(
    r"/dev/tty.*No such device|No such device.*/dev/tty|EOFError: EOF when reading a line"
    r"|reading from stdin while output is captured|input device is not a TTY"
)
# A shell `read` that has no input of its own, from a pipe or a redirection. It prints no error when
# it finds no input, and its script may well go on.
#     echo "Does it look right?"; read answer
_BARE_READ = re.compile(r"(?m)(^|[;&(]|\|\||\b(then|do|else|if))\s*read\b(?!\s*[(=])[^<;\n]*($|;)")
# A group of commands with its own input, which a `read` inside it would use:
#     nproc | { read count; echo $count; }
_GROUP_WITH_INPUT = re.compile(r"(?<!\|)\|\s*[{(]|[})]\s*<")
_READ_MARKER = "bisector: the test read its standard input"


def watched(script: str, named: Iterable[Path]) -> str:
    """Wraps a script so that its log shows whether it read its standard input.

    The wrapper offers one empty line, and prints a marker if the line is gone afterwards. That
    alone proves nothing, since ssh and many other programs read whatever they are given. So a
    script is wrapped only if it, or a shell script among the files in `named`, has a bare `read`.
    """
    texts = [script, *(text.tail(file) for file in named if file.suffix in ("", ".sh", ".bash"))]
    if not any(_BARE_READ.search(each) and not _GROUP_WITH_INPUT.search(each) for each in texts):
        return script
    inner = f'sh -ec {shlex.quote(script)} sh "$@" || status=$?'
    check = f"read -r _ || echo {shlex.quote(_READ_MARKER)} >&2"
    return f"{{ status=0; {inner}; {check}; exit $status; }} <<END\n\nEND"


def was_read(log: Path) -> bool:
    """Whether the log of a `watched` script shows that it read its standard input."""
    return text.tail(log, 100).rstrip().endswith(_READ_MARKER)


def discard_if_interactive(result: Observation) -> Observation:
    """Turns a failure into NO_RESULT if the test failed for lack of a terminal.

    The error must be the one that ended the test. If it matches --match, it stays a failure.
    """
    lines = result.detail.splitlines()
    # pytest marks the lines of the exception with "E".
    cause = "\n".join([*lines[-1:], *(line for line in lines if line.startswith("E  "))])
    if result.outcome is Outcome.FAIL and not result.matched and _NO_TERMINAL_ERROR.search(cause):
        return replace(result, outcome=Outcome.NO_RESULT, signature=READS_TERMINAL)
    return result
