"""Tells when a test asks a person. It has no terminal, so its result would mean nothing."""

import re
import shlex
from collections.abc import Iterable
from dataclasses import replace
from pathlib import Path

from bisector import text
from bisector.model import READS_TERMINAL, Observation, Outcome

_COMPLAINT = re.compile(
    r"/dev/tty.*No such device|No such device.*/dev/tty|EOFError: EOF when reading a line"
    r"|reading from stdin while output is captured|input device is not a TTY"
)
# The shell's `read` says nothing when it finds no input, and its script may well go on.
_BARE_READ = re.compile(r"(?m)(^|[;&(]|\|\||\b(then|do|else|if))\s*read\b(?!\s*[(=])[^<;\n]*($|;)")
_FED_GROUP = re.compile(r"(?<!\|)\|\s*[{(]|[})]\s*<")
_SIGN = "bisector: the test read its standard input"


def watched(script: str, named: Iterable[Path]) -> str:
    """If it or a shell script that it names may ask, gives it an empty line to take.

    Taking it alone proves nothing: ssh and many others read whatever they are given.
    """
    texts = [script, *(text.tail(file) for file in named if file.suffix in ("", ".sh", ".bash"))]
    if not any(_BARE_READ.search(each) and not _FED_GROUP.search(each) for each in texts):
        return script
    inner = f'sh -ec {shlex.quote(script)} sh "$@" || status=$?'
    check = f"read -r _ || echo {shlex.quote(_SIGN)} >&2"
    return f"{{ status=0; {inner}; {check}; exit $status; }} <<END\n\nEND"


def was_read(log: Path) -> bool:
    return text.tail(log, 100).rstrip().endswith(_SIGN)


def unless_it_asked(result: Observation) -> Observation:
    """The complaint must be what it ended on. --match makes that a failure like any other."""
    lines = result.detail.splitlines()
    cause = "\n".join([*lines[-1:], *(line for line in lines if line.startswith("E  "))])
    if result.outcome is Outcome.FAIL and not result.matched and _COMPLAINT.search(cause):
        return replace(result, outcome=Outcome.NO_RESULT, signature=READS_TERMINAL)
    return result
