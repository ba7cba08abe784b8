"""What a person would recognise a failure by: the failing statement, and its message.

For example, each of these has the symptom `assert total == 3 | AssertionError wrong sum`:

    File "/tmp/a/t.py", line 7, in test          >       assert total == 3
        assert total == 3                        E       AssertionError: wrong sum: 4.5
    AssertionError: wrong sum: 4                 t.py:9: AssertionError

A symptom never makes a run pass or fail. It only says whether two failures are worth telling apart.
"""

import re

from bisector import redaction, text
from bisector.model import TIMEOUT

_LONGEST = 400
_READ = 1 << 16  # characters at the end of the output
_VARYING = re.compile(r"\S*/\S*|\w*\d\w*|\b(?i:nan|inf|[a-f]{8,})\b")  # paths, numbers, addresses
# Digits that name something, and measure nothing: conv2d, float16, CUDA error 700.
_NAME = re.compile(r"[a-z_]*[g-z][a-z_]*(?:[1-3]d|8|16|32|64)(?:_[a-z_]+)?|err(?:or|no)_\d+")
_ERROR_CODE = re.compile(r"\b(error|errno) (\d+)(?![.\w])")
_CHAINED = re.compile(r"(?m)^(?:During handling of|The above exception was|_{3,} \S.* _{3,}$)")
# A frame's file and statement: as Python prints it, and as pytest does in its short and long forms.
_FRAME = re.compile(
    r'^ *File "(?P<file>[^"]+)", line \d+.*\n(?: {4,}(?P<code>\S.*))?'
    r"|^(?P<short_file>\S+\.py):\d+: in .*\n +(?P<short_code>\S.*)"
    r"|^> +(?P<long_code>.*)(?=\n(?:.*\n)*?(?P<long_file>\S+\.py):\d+: ?\w*$)",
    re.M,
)
_EXCEPTION = re.compile(r"(?m)^E +(\S.*)|^((?:\w+\.)*[A-Z]\w*(?::.*)?)$")
# An assertion of GoogleTest with its lines, and the line that a compiler or a program stops at.
_ASSERTION = re.compile(r"(?m)^(?:Expected|Value of)\b.*(?:\n  .*)*")
_ERROR = re.compile(
    r"(?m)(?:\berror(?:\[\w+\])?: |Assertion .* failed|what\(\): |Check failed: "
    r"|undefined reference|\b(?:REQUIRE|CHECK)\w*\(|\w+Sanitizer: [\w-]+(?= )|panicked at .*\n).*"
)
_FAILED_CASE = re.compile(
    r"(?m)^(?:FAILED|FAIL:|\[  FAILED  \]|not ok(?: \d+)?(?: -)?) ([^\s\d]\S*)"
)
_TARGET = re.compile(r"(?m)^g?make.*\*\*\* \[(?:.*: )?(.*)\] ")
_SILENT = "no message"
_OF_A_WRAPPER = re.compile(r"g?make(\[\d+\])?: |ninja: |npm |\+ ")


def symptom_of(signature: str, output: str) -> str:
    """A hang or a crash can come at any moment, so the last lines before it say nothing."""
    if signature.endswith(TIMEOUT):
        return ""
    output = text.plain(output[-_READ:])
    if re.search("SIG[A-Z]|crash", signature):
        parts = _first_error(output)
    else:
        parts = _in_traceback(output) or _in_plain_output(output)
    parts += sorted(set(_FAILED_CASE.findall(output)))
    return redaction.redact(" | ".join(dict.fromkeys(filter(None, parts))))[:_LONGEST]


def vocabulary(output: str) -> set[str]:
    """Its words, without numbers and paths."""
    return {word for line in text.plain(output).splitlines() for word in _words(line).split()}


def _in_traceback(output: str) -> list[str]:
    """The last statement of the test's own file, and the exception."""
    last = _CHAINED.split(output)[-1].rpartition("Traceback (most recent call last):")[2]
    if not (found := list(_FRAME.finditer(last))):
        return []
    if not (raised := _EXCEPTION.search(last, found[-1].end())):
        return []
    frames = [
        (each["file"] or each["short_file"] or each["long_file"], _code(each)) for each in found
    ]
    own = [code for file, code in frames if file == frames[0][0]][-1]
    # After `assert` come the values that were compared.
    message = _words(re.sub(r"(^|: )assert .*", "", raised[1] or raised[2])) or "AssertionError"
    return [own, message] if " " in message else [own, frames[-1][1], message]


def _code(frame: re.Match[str]) -> str:
    return " ".join((frame["code"] or frame["short_code"] or frame["long_code"] or "").split())


def _first_error(output: str) -> list[str]:
    if assertion := _ASSERTION.search(output):
        lines = assertion[0].splitlines()
        return [_words(" ".join(line for line in lines if not re.search("Which is|Actual", line)))]
    if not (error := _ERROR.search(output)):
        return []
    # That of C's assert is the failing statement, in which every digit counts.
    statement = re.match(r"Assertion `(.*)' failed", error[0])
    return [statement[1] if statement else _words(error[0])]


def _in_plain_output(output: str) -> list[str]:
    """The first error and the last line, and the target at which make gave up."""
    if _ASSERTION.search(output):
        return _first_error(output)
    lines = (line for line in output.splitlines() if line.strip() and not _OF_A_WRAPPER.match(line))
    last = _words(["", *lines][-1])
    return [*_first_error(output), last or _SILENT, *_TARGET.findall(output)[:1]]


def _words(line: str) -> str:
    def if_a_name(found: re.Match[str]) -> str:
        return found[0] if _NAME.fullmatch(found[0]) else " "

    line = _ERROR_CODE.sub(r"\1_\2", redaction.redact(line[:1000]))
    return " ".join(re.findall(r"\w+", _VARYING.sub(if_a_name, line)))
