"""Reduces a failure's output to its symptom: the failing statement and its message.

Numbers, paths and addresses are dropped, because they vary between runs of the same failure.
For example, each of these has the symptom `assert total == 3 | AssertionError wrong sum`:

    File "/tmp/a/t.py", line 7, in test          >       assert total == 3
        assert total == 3                        E       AssertionError: wrong sum: 4.5
    AssertionError: wrong sum: 4                 t.py:9: AssertionError

A symptom never makes a run pass or fail. It only says whether two failures are worth telling apart.
Symptoms are stored in journals and compared with new ones, so their text must stay stable.
"""

import re

from bisector import redaction, text
from bisector.model import TIMEOUT

_MAX_SYMPTOM_LENGTH = 400
_TAIL_LENGTH = 1 << 16  # only this many characters at the end of the output are read
_VARYING = re.compile(r"\S*/\S*|\w*\d\w*|\b(?i:nan|inf|[a-f]{8,})\b")  # paths, numbers, addresses
# Words whose digits are part of a name and not a measurement: conv2d, float16, error_700.
_NAME_WITH_DIGITS = re.compile(
    r"[a-z_]*[g-z][a-z_]*(?:[1-3]d|8|16|32|64)(?:_[a-z_]+)?|err(?:or|no)_\d+"
)
# An error code, as in "CUDA error 700". It is joined into error_700, so that it is kept.
_ERROR_CODE = re.compile(r"\b(error|errno) (\d+)(?![.\w])")
# The line between chained exceptions, or pytest's heading for the next failure:
#     During handling of the above exception, another exception occurred:
#     ________ test_dot ________
_TRACEBACK_SEPARATOR = re.compile(
    r"(?m)^(?:During handling of|The above exception was|_{3,} \S.* _{3,}$)"
)
# A frame's file and statement, as Python prints them and in pytest's short and long forms:
#     File "t.py", line 7, in test      t.py:7: in test         >       assert total == 3
#         assert total == 3                 assert total == 3   t.py:7: AssertionError
_FRAME = re.compile(
    r'^ *File "(?P<file>[^"]+)", line \d+.*\n(?: {4,}(?P<code>\S.*))?'
    r"|^(?P<short_file>\S+\.py):\d+: in .*\n +(?P<short_code>\S.*)"
    r"|^> +(?P<long_code>.*)(?=\n(?:.*\n)*?(?P<long_file>\S+\.py):\d+: ?\w*$)",
    re.M,
)
# The exception that ends a traceback, as pytest and Python print it:
#     E       assert 4 == 3
#     ValueError: wrong shape
_EXCEPTION = re.compile(r"(?m)^E +(\S.*)|^((?:\w+\.)*[A-Z]\w*(?::.*)?)$")
# A failed GoogleTest assertion, with the indented lines that follow it:
#     Expected equality of these values:
_GTEST_ASSERTION = re.compile(r"(?m)^(?:Expected|Value of)\b.*(?:\n  .*)*")
# The message with which a compiler or a program stops:
#     kernel.cc:12:3: error: unknown type name
#     a.out: a.c:5: main: Assertion `n == 3' failed.
#     ERROR: AddressSanitizer: heap-use-after-free on address 0x6020
_ERROR = re.compile(
    r"(?m)(?:\berror(?:\[\w+\])?: |Assertion .* failed|what\(\): |Check failed: "
    r"|undefined reference|\b(?:REQUIRE|CHECK)\w*\(|\w+Sanitizer: [\w-]+(?= )|panicked at .*\n).*"
)
# The name of a case that failed in a runner inside the test:
#     FAILED tests/test_a.py::test_b
#     not ok 3 - gemm
_FAILED_CASE = re.compile(
    r"(?m)^(?:FAILED|FAIL:|\[  FAILED  \]|not ok(?: \d+)?(?: -)?) ([^\s\d]\S*)"
)
# The target at which make gave up:
#     make: *** [Makefile:4: check] Error 1
_MAKE_TARGET = re.compile(r"(?m)^g?make.*\*\*\* \[(?:.*: )?(.*)\] ")
_SILENT = "no message"
# A line from make, ninja, npm or `sh -x`, rather than from the program that failed.
_WRAPPER_LINE = re.compile(r"g?make(\[\d+\])?: |ninja: |npm |\+ ")


def symptom_of(signature: str, output: str) -> str:
    """Returns the symptom of a failure with this signature and output.

    A hang or a crash can come at any moment, so the last lines before it mean nothing. A timeout
    therefore has no symptom, and that of a crash comes from its first error message.
    """
    if signature.endswith(TIMEOUT):
        return ""
    output = text.plain(output[-_TAIL_LENGTH:])
    if re.search("SIG[A-Z]|crash", signature):
        parts = _first_error(output)
    else:
        parts = _from_traceback(output) or _from_plain_output(output)
    parts += sorted(set(_FAILED_CASE.findall(output)))
    return redaction.redact(" | ".join(dict.fromkeys(filter(None, parts))))[:_MAX_SYMPTOM_LENGTH]


def vocabulary(output: str) -> set[str]:
    """Returns the words in an output, without numbers and paths."""
    return {
        word for line in text.plain(output).splitlines() for word in _stable_words(line).split()
    }


def _from_traceback(output: str) -> list[str]:
    """From the last traceback, return the test file's last statement and the exception."""
    last_failure = _TRACEBACK_SEPARATOR.split(output)[-1]
    traceback = last_failure.rpartition("Traceback (most recent call last):")[2]
    if not (frames := list(_FRAME.finditer(traceback))):
        return []
    if not (raised := _EXCEPTION.search(traceback, frames[-1].end())):
        return []
    own_frames = [frame for frame in frames if _file(frame) == _file(frames[0])]
    statement = _statement(own_frames[-1])
    # After `assert` come the values that were compared, which may vary between runs.
    exception = re.sub(r"(^|: )assert .*", "", raised[1] or raised[2])
    message = _stable_words(exception) or "AssertionError"
    if " " in message:
        return [statement, message]
    # An exception's bare name says little, so add the statement that raised it.
    return [statement, _statement(frames[-1]), message]


def _file(frame: re.Match[str]) -> str:
    return frame["file"] or frame["short_file"] or frame["long_file"]


def _statement(frame: re.Match[str]) -> str:
    return " ".join((frame["code"] or frame["short_code"] or frame["long_code"] or "").split())


def _first_error(output: str) -> list[str]:
    """Returns the first GoogleTest assertion, or else the first error message, if there is one."""
    if assertion := _GTEST_ASSERTION.search(output):
        lines = assertion[0].splitlines()
        without_values = (line for line in lines if not re.search("Which is|Actual", line))
        return [_stable_words(" ".join(without_values))]
    if not (error := _ERROR.search(output)):
        return []
    # C's assert quotes the failing statement, in which every digit counts.
    statement = re.match(r"Assertion `(.*)' failed", error[0])
    return [statement[1] if statement else _stable_words(error[0])]


def _from_plain_output(output: str) -> list[str]:
    """Returns the first error, the last line, and the target at which make gave up."""
    if _GTEST_ASSERTION.search(output):
        return _first_error(output)
    lines = [line for line in output.splitlines() if line.strip() and not _WRAPPER_LINE.match(line)]
    last = _stable_words(lines[-1] if lines else "")
    return [*_first_error(output), last or _SILENT, *_MAKE_TARGET.findall(output)[:1]]


def _stable_words(line: str) -> str:
    """Returns a line's words, without secrets, punctuation or anything that varies between runs."""

    def keep_if_name(found: re.Match[str]) -> str:
        return found[0] if _NAME_WITH_DIGITS.fullmatch(found[0]) else " "

    line = _ERROR_CODE.sub(r"\1_\2", redaction.redact(line[:1000]))
    return " ".join(re.findall(r"\w+", _VARYING.sub(keep_if_name, line)))
