"""Splits the value of a variable such as XLA_FLAGS, CFLAGS or PYTORCH_CUDA_ALLOC_CONF into flags.

`env` can then swap one flag at a time. For example, `-O2 -I include -mllvm -gvn` has the three
flags `-O2`, `-I include` and `-mllvm -gvn`, and `a:1,b:True` has the two flags `a:1` and `b:True`.
"""

import re

from bisector.catalogues.lists import other
from bisector.catalogues.lists.lines import Line

# One word of a shell, with its quotes: -DX='1 -2'
_WORD = re.compile(r"""(?:\\.|"[^"]*"|'[^']*'|\S)+""")
# -O2 and "-DX=1" start a flag. A negative number such as -1 is an argument.
_FLAG_START = re.compile(r"""["']?-\D""")
# -Xlinker or -mllvm, whose argument is itself a flag, meant for another program.
_FORWARDING_FLAG = re.compile(r"-X[a-z][\w-]*|-mllvm")
# For each separator, what one setting looks like: a:1,b=2,c and a=1:b=2
_SETTING_PATTERNS = {",": r"[\w.+-]+([=:][^\s,]*)?", ":": r"\w+=[^\s:]*"}


def separator(values: list[str]) -> str | None:
    """Returns the character between the flags in these values, or None if they are not flags.

    Lists of numbers or paths, such as `0,1` and `/a:/b`, do not count as flags.
    """
    if all(value.lstrip().startswith("-") for value in values):
        return " "
    for candidate, pattern in _SETTING_PATTERNS.items():
        parts = [part for value in values for part in value.split(candidate)]
        has_several = len(parts) > len(values)
        has_number = any(part.isdigit() for part in parts)
        if has_several and not has_number and all(re.fullmatch(pattern, part) for part in parts):
            return candidate
    return None


def split(value: str, separator: str) -> list[Line]:
    """Returns a `Line` for each flag in the value, so that flags can be mixed as lines are."""
    if separator == " ":
        flags = _command_line_flags(value)
    else:
        flags = [flag for flag in value.split(separator) if flag]
    return other.with_unique_names(flags, [_flag_name(flag) for flag in flags])


def _command_line_flags(value: str) -> list[str]:
    """Splits a command line into flags. Each flag keeps its arguments and its quotes."""
    flags: list[str] = []
    for word in _WORD.findall(value):
        if flags and (not _FLAG_START.match(word) or _FORWARDING_FLAG.fullmatch(flags[-1])):
            flags[-1] += f" {word}"
        else:
            flags.append(word)
    return flags


def _flag_name(flag: str) -> str:
    """Returns the name that a flag shares with its alternatives.

    Both -O2 and -O3 are named -O, and both -finline and -fno-inline are named -finline.
    """
    without_value = re.split("[=:]", flag)[0]
    return re.sub(r"^(-O).*|^(-[fmW-])no-", r"\1\2", without_value)
