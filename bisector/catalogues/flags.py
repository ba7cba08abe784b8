"""The flags inside a variable such as XLA_FLAGS, CFLAGS or PYTORCH_CUDA_ALLOC_CONF."""

import re

from bisector.catalogues.lists import other
from bisector.catalogues.lists.lines import Line

_WORD = re.compile(r"""(?:\\.|"[^"]*"|'[^']*'|\S)+""")
_TAKES_A_FLAG = re.compile(r"-X[a-z][\w-]*|-mllvm")  # and hands it to another program
_SETTINGS = {",": r"[\w.+-]+([=:][^\s,]*)?", ":": r"\w+=[^\s:]*"}


def separator(values: list[str]) -> str | None:
    """What stands between the flags, if that is what these values are made of."""
    if all(value.lstrip().startswith("-") for value in values):
        return " "
    for mark, setting in _SETTINGS.items():
        parts = [part for value in values for part in value.split(mark)]
        has_several = len(parts) > len(values) and not any(part.isdigit() for part in parts)
        if has_several and all(re.fullmatch(setting, part) for part in parts):
            return mark
    return None


def split(value: str, separator: str) -> list[Line]:
    flags = _of_a_command(value) if separator == " " else list(filter(None, value.split(separator)))
    return other.with_names(flags, list(map(_name, flags)))


def _of_a_command(value: str) -> list[str]:
    """Each with its arguments, and with its quotes as they were."""
    flags: list[str] = []
    for word in _WORD.findall(value):
        if flags and (not re.match(r"""["']?-\D""", word) or _TAKES_A_FLAG.fullmatch(flags[-1])):
            flags[-1] += f" {word}"
        else:
            flags.append(word)
    return flags


def _name(flag: str) -> str:
    """-O3 takes the place of -O2, and -fno-inline that of -finline."""
    return re.sub(r"^(-O).*|^(-[fmW-])no-", r"\1\2", re.split("[=:]", flag)[0])
