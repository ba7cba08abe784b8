"""Lines that set variables, as `env` prints them or as people write them for a shell.

The output of `env` is literal: `A="x" # y` there is a value with quotes and a hash. Any other list
is read as a shell would source it. The exception is a line such as `CFLAGS=-O2 -g`, which no shell
would take for an assignment, and which people mean literally.
"""

import os
import re
from collections import ChainMap
from collections.abc import Iterator, Mapping, Sequence

ASSIGNMENT = re.compile(r"([A-Za-z_]\w*)=(?!=|>\d)(.*)", re.ASCII | re.S)
_KEYWORD = re.compile(r"(?:export|declare -[a-z]*x[a-z]*) +")
_ONLY_IN_DUMPS = re.compile(r"(?:PWD|_)=/|SHLVL=\d|HOSTNAME=[0-9a-f]{12}$")
_OF_A_FUNCTION = re.compile(r"(?m)^(?:BASH_FUNC_.*|[ \t].*|\}|EOF)$")
_NOT_FOR_SHELLS = re.compile(r"\w+[.-][\w.-]*=(?!=)")  # such as INPUT_NODE-VERSION in an Action
_PART = re.compile(
    r"""\$'(?P<escaped>(?:\\.|[^'\\])*)'|'(?P<literal>[^']*)'|"(?P<quoted>(?:\\.|[^"\\])*)"
    |(?P<bare>(?:\\.|\$(?!')|[^\s'"\\$])+)""",
    re.VERBOSE,
)
_WORD = re.compile(r"""(?:\$'(?:\\.|[^'\\])*'|'[^']*'|"(?:\\.|[^"\\])*"|\\.|\S)+""")
_SPECIAL = re.compile(r"\\(.)|\$(\w+)|\$\{(\w+)\}|(\$[({]|`)")


def without_functions(content: str) -> str:
    """Lmod, for one, exports a function. Its lines need not be together, as after `env | sort`."""
    return _OF_A_FUNCTION.sub("", content) if re.search(r"(?m)^BASH_FUNC_", content) else content


def of_env_0(content: str) -> list[str]:
    """The assignments in the output of `env -0`, whose values may have several lines."""
    return [entry for entry in content.split("\0") if ASSIGNMENT.fullmatch(entry)]


def literally(entries: Sequence[str]) -> Iterator[str]:
    """The entries, with each assignment as one NAME=value whose value needs no more reading."""
    is_a_dump = any(map(_ONLY_IN_DUMPS.match, entries))
    known: dict[str, str] = {}
    for entry in entries:
        keyword = _KEYWORD.match(entry)
        rest = entry[keyword.end() :] if keyword else entry
        if keyword and re.fullmatch(r"\w+( +\w+)*", rest):  # it exports, and sets nothing
            continue
        if is_a_dump and _NOT_FOR_SHELLS.match(entry):
            continue
        if not ASSIGNMENT.match(rest) or (is_a_dump and not keyword):
            yield entry
            continue
        for name, value in _assignments(rest, ChainMap(known, os.environ), bool(keyword)):
            known[name] = value
            yield f"{name}={value}"


def _assignments(line: str, known: Mapping[str, str], exports: bool) -> Iterator[tuple[str, str]]:
    words = list(_WORD.finditer(line))
    end = next((word.start() for word in words if word[0].startswith("#")), len(line))
    spelled = [word[0].removesuffix(";") for word in words if word.start() < end]
    spelled = [word for word in spelled if word != "export"]
    is_quoted = any(re.match(r"""\w+=\$?["']""", word) for word in spelled)
    has_several = any(re.match(r"[A-Z_][A-Z\d_]*=", word) for word in spelled[1:2])
    if not (exports or is_quoted or has_several):
        name, _, value = line[:end].strip().partition("=")
        value = _with_home(value)
        yield name, re.sub(r"\$\{?(\w+)\}?", lambda used: known.get(used[1], used[0]), value)
        return
    for word in spelled:
        name, _, value = word.partition("=")
        if not ASSIGNMENT.fullmatch(word) or _PART.sub("", value):
            raise ValueError(
                f"{line[:100]!r} is more than assignments. Leave commands out, and put each value "
                "in quotes, on one line."
            )
        yield name, "".join(_value_of(part, known) for part in _PART.finditer(value))


def _with_home(value: str) -> str:
    return ":".join(map(os.path.expanduser, value.split(":")))


def _value_of(part: re.Match[str], known: Mapping[str, str]) -> str:
    def replaced(special: re.Match[str]) -> str:
        escaped, name, braced_name, needs_a_shell = special.groups()
        if needs_a_shell:
            raise ValueError(f"{part[0][:100]!r} takes a shell to work out; give its value")
        if escaped:
            return escaped if part["bare"] or escaped in '$`"\\' else special[0]
        return known.get(name or braced_name, "")

    if part["escaped"] is not None:
        return part["escaped"].encode().decode("unicode_escape").encode("latin-1").decode()
    if part["literal"] is not None:
        return part["literal"]
    return _SPECIAL.sub(replaced, part["quoted"] or _with_home(part["bare"] or ""))
