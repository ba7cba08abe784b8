"""Text from users and their programs: reading it in bounded memory, and keeping it harmless."""

import json
import os
import re
from collections.abc import Iterator, Sequence
from contextlib import suppress
from pathlib import Path

import durationpy

_CHUNK = 1 << 20
_EXCERPT_LINES = 20
_EXCERPT_CHARS = 2000
_ERROR_CHARS = 300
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
_URL_CREDENTIALS = re.compile(r"(?<=://)[^/\s@]+@")

# These match a variable's name, in capitals.
_SECRET_WORD = r"(TOKEN|SECRETS?|PASSW(OR)?D|PASSPHRASE|CREDENTIALS?)"
_SECRET_NAME = re.compile(
    rf"({_SECRET_WORD}|(API|ACCESS|SECRET|PRIVATE|LICENSE|SSH)_?KEY|(DB|SSH|USER)_?PASS)(_?\d+)?$"
)
# DEPLOY_KEY and GITHUB_TOKEN_RO hold secrets, but LLVM_PASS and TOKEN_DTYPE do not.
_DOUBTFUL_NAME = re.compile(rf"(^|_)(KEY|PASS|PAT|AUTH)$|({_SECRET_WORD}|API_?KEY)_")
_HARMLESS_NAME = re.compile(
    r"(^|_)(PAD|[BE]OS|EOT|UNK|SEP|CLS|MASK|START|STOP|END|PER)_TOKEN"
    r"|(^|_)(CACHE|SORT|PUBLIC)_KEY$"
    r"|_(IDS?|FILE|PATH|DIR|D?TYPE|MODE|NAME|LIMIT|COUNT|SIZE|LEN|LENGTH)$"
)
# NAME=value, "name": "value" and --name value, where the value is no variable or call
_ASSIGNMENT = re.compile(
    r"""((?:--(?=[\w-]+ )|\b(?=[\w-]+["']?\s*[=:]))([\w-]+)["']?\s*[=: ]\s*["']?)"""
    r"""([^\s"'$=(){}]++)(?![(=])"""
)
_SHORTEST_SECRET = 6
_NUMBER = re.compile(r"[-+]?[\d.,_]{1,15}([eE][-+]?\d+)?")
_GENERATED = re.compile(r"[A-Za-z0-9]{20}|[0-9a-f]{8}(-[0-9a-f]{4}){4}")  # no word; a UUID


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
    lines = redact(plain(output)).rstrip().splitlines()
    errors = (number for number, line in enumerate(lines[:-most]) if _ERROR.search(line))
    head = []
    if (first := next(errors, None)) is not None:
        head = [*(line[:_ERROR_CHARS] for line in lines[first : first + most // 2]), "..."]
    last = "\n".join(lines[len(head) - most :])[-_EXCERPT_CHARS:].strip("\n")
    return "\n".join([*head, last])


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


def is_secret(name: str, value: str) -> bool:
    """Whether it surely is one. A secret may change without changing what a test does."""
    sure = _SECRET_NAME.search(name.upper()) or _GENERATED.search(value)
    return bool(sure) and _may_be_secret(name, value)


def _may_be_secret(name: str, value: str) -> bool:
    name = name.upper()
    if len(value) < _SHORTEST_SECRET or _HARMLESS_NAME.search(name):
        return False
    if _NUMBER.fullmatch(value) and "PASSW" not in name:
        return False
    return bool(_SECRET_NAME.search(name) or _DOUBTFUL_NAME.search(name))


def secret_values() -> list[str]:
    """Longest first, since one may hold another."""
    values = (value for name, value in os.environ.items() if is_secret(name, value))
    return sorted(values, key=len, reverse=True)


def without_secrets(text: str) -> str:
    """Without credentials in URLs, or the values of variables that surely are secrets."""
    for value in secret_values():
        text = text.replace(value, "***")
    return _URL_CREDENTIALS.sub("***@", text)


def redact(text: str) -> str:
    """Also without the values that may be secrets, unless they are part of a longer name."""
    text = without_secrets(text)
    for name, value in os.environ.items():
        if value in text and _may_be_secret(name, value):
            text = re.sub(rf"(?<!\w){re.escape(value)}(?!\w)", "***", text)
    return text


def without_written_secrets(script: str) -> str:
    """Also without the values that a script itself gives to names like a secret's."""

    def masked(found: re.Match[str]) -> str:
        name, value = found[2].replace("-", "_"), found[3]
        return found[1] + "***" if _may_be_secret(name, value) else found[0]

    return _ASSIGNMENT.sub(masked, redact(script))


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
