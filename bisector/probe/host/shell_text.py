"""What a step's shell text tells before it runs. It gives clues, so it need not be complete."""

import os
import re
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from string import Template

from bisector import text
from bisector.recipe import scripts

_LONGEST_SCRIPT = 1 << 18
_SHELL = re.compile(rb"#!.*\b(ba|da|z)?sh\b")


@dataclass(frozen=True)
class ShellText:
    """Commands, with the shell scripts and make targets that they name."""

    lines: list[str]  # without comments
    words: list[str]  # with the variables filled in
    folder: Path

    @classmethod
    def read(
        cls, commands: Iterable[str | None], folder: Path, env: Mapping[str, str]
    ) -> "ShellText":
        lines: list[str] = []
        words: list[str] = []
        waiting, seen = list(filter(None, commands)), set()
        while waiting:
            if (script := waiting.pop()) not in seen:
                seen.add(script)
                script = re.sub(r"(?m)^\s*#(?!!).*", "", script.replace("\\\n", " "))
                filled = Template(script).safe_substitute(env, PWD=folder)
                named = [os.path.expanduser(word) for word in scripts.words(filled) if word]
                lines += script.splitlines()
                words += named
                waiting += _scripts_named(named, folder)
        return cls(lines, list(dict.fromkeys(words)), folder)

    @property
    def paths(self) -> list[Path]:
        """Each word, and each entry of a search path, that may be a path."""
        parts = (part for word in self.words for part in word.split(":") if "/" in part)
        return [Path(os.path.normpath(self.folder / part)) for part in parts]

    def lines_with(self, pattern: str) -> list[str]:
        return [line.strip() for line in self.lines if re.search(pattern, line)]


def _scripts_named(words: list[str], folder: Path) -> Iterator[str]:
    for word in words:
        start = _start_of(folder / word)
        if word.endswith((".sh", ".bash")) or _SHELL.match(start):
            yield text.decode(start)
        elif start.startswith(b"#!"):
            yield text.decode(start.partition(b"\n")[0])
    if "make" in words:
        makefile = text.decode(_start_of(folder / "Makefile"))
        rules = re.findall(r"(?m)^([\w-]+)\s*:.*\n((?:\t.*\n?)*)", makefile)
        yield from [body for target, body in rules if target in words] or [b for _, b in rules[:1]]


def _start_of(file: Path) -> bytes:
    if not (os.path.isfile(file) and os.access(file, os.R_OK)):
        return b""
    with file.open("rb") as opened:
        return opened.read(_LONGEST_SCRIPT)
