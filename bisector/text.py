"""Text from users and their programs: reading it in bounded memory, and keeping it harmless."""

import json
import re
from collections.abc import Iterator, Sequence
from contextlib import suppress
from pathlib import Path

import durationpy

from bisector.redaction import redact, secrets_in

_CHUNK = 1 << 20
_EXCERPT_LINES = 20
_EXCERPT_CHARS = 2000
_ERROR_CHARS = 300
_CONTEXT_CHARS = 16_384
_SCALES: dict[str, dict[str, float]] = {
    "s": {"s": 1, "ms": 1e-3, "us": 1e-6, "ns": 1e-9},
    "B": {"GiB": 1 << 30, "MiB": 1 << 20, "KiB": 1 << 10},
}
_ERROR = re.compile(
    r"(^|: )((fatal|internal compiler|Fatal Python) )?error(\[\w+\]| C?\d+)?: |^CMake Error"
    r"|^(==\d+==)?(LLVM )?ERROR: |WARNING: \w+Sanitizer|undefined reference to "
)
# Colours and cursor moves; then titles, links and Buildkite's timestamps. `gh` spells ESC as ^[.
_ESCAPES = re.compile(
    r"(?:\x1b|\^\[)(?:\[[0-?]*[ -/]*[@-~]|\(B|[]_][^\x07\x1b\n^]*(?:\x07|\^G|(?:\x1b|\^\[)\\)?)"
)
_CONTROLS = re.compile("[\x00-\x08\x0b-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069\ud800-\udfff]")


def decode(data: bytes) -> str:
    return data.decode(json.detect_encoding(data), errors="replace")


def chunks(log: Path) -> Iterator[str]:
    """The log in pieces that end at the end of a line, unless that line is huge."""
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
    """The last lines, where failures explain themselves, after the first error if that is above."""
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


def explanation(log: Path) -> str:
    """A parallel build goes on long after its first error."""
    return excerpt(tail(log, _CHUNK))


def headline(message: str) -> str:
    return message.partition("\n")[0].rstrip(":")


def strip_colour(text: str) -> str:
    return _ESCAPES.sub("", text) if "\x1b" in text or "^[" in text else text  # logs can be huge


def plain(text: str) -> str:
    """Without anything that a terminal would act on."""
    return _CONTROLS.sub("", strip_colour(text))


def one_line(text: str) -> str:
    return " ".join(plain(text).splitlines())


def inert(text: str) -> str:
    """Safe to print in a CI job, whose runner looks for commands in the output."""
    text = re.sub(r"(?m)^(\s*):(?=:)", r"\1: ", plain(text))
    return re.sub(r"##(?=\w*\[)", "# #", text)


def parse_duration(text: str) -> float:
    spelled = text.replace(" ", "")
    with suppress(durationpy.DurationError):
        duration = durationpy.from_str(spelled + "s" * spelled.replace(".", "").isdigit())
        if (seconds := duration.total_seconds()) >= 0:
            return seconds
    raise ValueError(f"{text!r} is not a duration; write it like 90s, 5m or 1h30m")


def format_duration(seconds: float) -> str:
    if seconds < 60:
        return f"{seconds:.1f}s"
    minutes, seconds = divmod(round(seconds), 60)
    return f"{minutes}m{seconds:02}s" if minutes < 60 else f"{minutes // 60}h{minutes % 60:02}m"


def quantity(value: float, unit: str, digits: int = 4) -> str:
    scales = _SCALES.get(unit, {"": 1})
    name = next((name for name in scales if abs(value) >= scales[name]), list(scales)[-1])
    rounded = float(f"{value / scales[name]:.{digits}g}")
    return f"{rounded:.7g} {name}".strip()


def short(name: str) -> str:
    """A hash as people quote it. A version stays whole."""
    return name[:12] if re.fullmatch(r"[0-9a-f]{40,64}", name) else name


def abridged(items: Sequence[str], most: int) -> list[str]:
    return [*items[:most], f"and {len(items) - most} more"] if len(items) > most else list(items)


def count(number: int, noun: str) -> str:
    return f"{number} {noun}{'' if number == 1 else 's'}"
