"""Text from users and their programs: reading it in bounded memory, and keeping it harmless."""

import json
import re
import textwrap
from collections.abc import Iterator, Sequence
from contextlib import suppress
from pathlib import Path

import durationpy

from bisector.redaction import redact, redact_report, secrets_in

_CHUNK = 1 << 20
_EXCERPT_LINES = 20
_EXCERPT_CHARS = 2000
_ERROR_CHARS = 300
_CONTEXT_CHARS = 16_384
_SCALES: dict[str, dict[str, float]] = {
    "s": {"s": 1, "ms": 1e-3, "us": 1e-6, "ns": 1e-9},
    "B": {"GiB": 1 << 30, "MiB": 1 << 20, "KiB": 1 << 10},
}
# A line in which a compiler, a linker, CMake or a sanitizer reports an error.
_ERROR = re.compile(
    r"(^|: )((fatal|internal compiler|Fatal Python) )?error(\[\w+\]| C?\d+)?: |^CMake Error"
    r"|^(==\d+==)?(LLVM )?ERROR: |WARNING: \w+Sanitizer|undefined reference to "
)
# Colours and cursor moves; then titles, links and Buildkite's timestamps. `gh` spells ESC as ^[.
_ESCAPES = re.compile(
    r"(?:\x1b|\^\[)(?:\[[0-?]*[ -/]*[@-~]|\(B|[]_][^\x07\x1b\n^]*(?:\x07|\^G|(?:\x1b|\^\[)\\)?)"
)
_CONTROLS = re.compile("[\x00-\x08\x0b-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069\ud800-\udfff]")
# A sentence may end in something to copy, as in "To go on: bisector compiler 14 15".
_TO_COPY = re.compile(r"(?<=:) (?=bisector |--\w)")


def decode(data: bytes) -> str:
    """Returns the text of a file in UTF-8, UTF-16 or UTF-32."""
    return data.decode(json.detect_encoding(data), errors="replace")


def chunks(log: Path) -> Iterator[str]:
    """Yields the log in pieces. Each ends with a whole line, unless that line is huge."""
    with log.open(errors="replace") as file:
        while chunk := file.read(_CHUNK):
            yield chunk + file.readline(_CHUNK)


def lines_of(log: Path) -> Iterator[str]:
    return (line for chunk in chunks(log) for line in chunk.splitlines())


def tail(log: Path, size: int = 16_384) -> str:
    with log.open("rb") as file:
        file.seek(max(0, log.stat().st_size - size))
        return file.read(size).decode(errors="replace")


def excerpt(output: str, most: int = _EXCERPT_LINES) -> str:
    """Returns at most `most` lines that explain a failure, with secrets hidden.

    These are the last lines of the output. If an error is reported further up, half of the lines
    are taken from there.
    """
    lines = plain(output).rstrip().splitlines()
    errors = (number for number, line in enumerate(lines[:-most]) if _ERROR.search(line))
    head = []
    if (first := next(errors, None)) is not None:
        head = [*lines[first : first + most // 2], "..."]
    # The lines around them may show what is secret, as `set -x` does at a script's start.
    context = output[:_CONTEXT_CHARS] + output[_CONTEXT_CHARS:][-_CONTEXT_CHARS:]
    known = secrets_in(plain(context))
    head = [redact(line[:_CONTEXT_CHARS], known)[:_ERROR_CHARS] for line in head]
    last = redact("\n".join(lines[len(head) - most :])[-_CONTEXT_CHARS:], known)
    return "\n".join([*head, last[-_EXCERPT_CHARS:].strip("\n")])


def explanation(log: Path, start: int = 0) -> str:
    """Returns an excerpt of a log from the byte `start` on.

    It looks far back, as a build can go on after an error.
    """
    size = min(_CHUNK, log.stat().st_size - start) if start else _CHUNK
    return excerpt(tail(log, size))


def for_readers(report: str) -> str:
    """Makes a report safe to show. A secret can be in any name, such as a test's or a file's."""
    return inert(redact_report(report))


def headline(message: str) -> str:
    return message.partition("\n")[0].rstrip(":")


def strip_colour(text: str) -> str:
    return _ESCAPES.sub("", text) if "\x1b" in text or "^[" in text else text  # logs can be huge


def plain(text: str) -> str:
    """Removes everything that a terminal would act on."""
    return _CONTROLS.sub("", strip_colour(text))


def one_line(text: str) -> str:
    return " ".join(plain(text).splitlines())


def inert(text: str) -> str:
    """Makes text safe to print in a CI job, whose runner looks for commands in the output."""
    text = re.sub(r"(?m)^(\s*):(?=:)", r"\1: ", plain(text))
    return re.sub(r"##(?=\w*\[)", "# #", text)


def parse_duration(text: str) -> float:
    """Returns the seconds in a duration such as "1h30m". A bare number is seconds."""
    spelled = text.replace(" ", "")
    if spelled.replace(".", "").isdigit():
        spelled += "s"
    with suppress(durationpy.DurationError):
        duration = durationpy.from_str(spelled)
        if (seconds := duration.total_seconds()) >= 0:
            return seconds
    raise ValueError(f"{text!r} is not a duration; write it like 90s, 5m or 1h30m")


def format_duration(seconds: float) -> str:
    if seconds < 60:
        return f"{seconds:.1f}s"
    minutes, seconds = divmod(round(seconds), 60)
    return f"{minutes}m{seconds:02}s" if minutes < 60 else f"{minutes // 60}h{minutes % 60:02}m"


def quantity(value: float, unit: str, digits: int = 4) -> str:
    """Writes a measurement in the unit that suits its size, as in "12.5 ms"."""
    scales = _SCALES.get(unit, {"": 1})
    name = next((name for name in scales if abs(value) >= scales[name]), list(scales)[-1])
    rounded = float(f"{value / scales[name]:.{digits}g}")
    return f"{rounded:.7g} {name}".strip()


def short(name: str) -> str:
    """Abbreviates a commit's hash. Any other name, such as a version, stays whole."""
    return name[:12] if re.fullmatch(r"[0-9a-f]{40,64}", name) else name


def abridged(items: Sequence[str], most: int) -> list[str]:
    """Returns the first `most` items, and then one that counts the rest."""
    return [*items[:most], f"and {len(items) - most} more"] if len(items) > most else list(items)


def count(number: int, noun: str) -> str:
    return f"{number} {noun}{'' if number == 1 else 's'}"


def wrapped(prose: str, width: int) -> list[str]:
    """Breaks prose into lines. A path stays whole, and so does a command at its end."""
    if len(prose) <= width:
        return [prose]
    words, *command = _TO_COPY.split(prose, maxsplit=1)
    return textwrap.wrap(words, width, break_long_words=False, break_on_hyphens=False) + command


def at(label: str) -> str:
    """Makes a point's label a place: "at 914.27". Some are one already, as is "after test_a"."""
    is_place = label == "alone" or label.startswith(("after ", "with ", "when "))
    return label if is_place else f"at {label}"


def at_both(one: str, other: str) -> str:
    """The same for two labels: "at both v1 and v2", or "both alone and after test_a"."""
    if at(one) == one:
        return f"both {one} and {at(other)}"
    return f"at both {one} and {other}"
