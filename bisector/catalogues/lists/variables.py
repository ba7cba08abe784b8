"""Parses lines that set variables, as `env` prints them or as people write them for a shell.

The output of the Unix command `env` is literal: `A="x" # y` there is a value with quotes and a
hash. Any other list is read as a shell would source it. The exception is a line such as
`CFLAGS=-O2 -g`, which no shell would take for an assignment, and which people mean literally.
"""

import os
import re
from collections import ChainMap
from collections.abc import Iterator, Mapping, Sequence

# NAME=value, but not the requirement a==1 or its typo a=>1.
ASSIGNMENT = re.compile(r"([A-Za-z_]\w*)=(?!=|>\d)(.*)", re.ASCII | re.S)
# "export " or "declare -x "
_EXPORT = re.compile(r"(?:export|declare -[a-z]*x[a-z]*) +")
# A row that `env` prints but that nobody writes by hand: PWD=/src, SHLVL=1, a container's HOSTNAME.
_SIGN_OF_ENV_OUTPUT = re.compile(r"(?:PWD|_)=/|SHLVL=\d|HOSTNAME=[0-9a-f]{12}$")
# A row of a function that bash has exported: "BASH_FUNC_module%%=() {", its indented body, or "}".
_FUNCTION_ROW = re.compile(r"(?m)^(?:BASH_FUNC_.*|[ \t].*|\}|EOF)$")
# A variable that no shell could set, such as INPUT_NODE-VERSION=18 in a GitHub Action.
_INVALID_NAME = re.compile(r"\w+[.-][\w.-]*=(?!=)")
# One piece of a value, by its kind of quoting: $'escaped\n', 'literal', "quoted $X", or bare.
_VALUE_PART = re.compile(
    r"""\$'(?P<escaped>(?:\\.|[^'\\])*)'|'(?P<literal>[^']*)'|"(?P<quoted>(?:\\.|[^"\\])*)"
    |(?P<bare>(?:\\.|\$(?!')|[^\s'"\\$])+)""",
    re.VERBOSE,
)
# One escape inside $'...': \u20ac, \xe2, \342 or \n.
_ESCAPE = re.compile(rb"\\(?:(?P<unicode>u\w{4}|U\w{8})|x\w{2}|[0-7]{1,3}|.)")
# One word of a shell, with its quotes: CFLAGS="-O2 -g"
_WORD = re.compile(r"""(?:\$'(?:\\.|[^'\\])*'|'[^']*'|"(?:\\.|[^"\\])*"|\\.|\S)+""")
# What a shell replaces outside single quotes: \x, $NAME, ${NAME}, or else $(, ${ or a backtick,
# which start something that only a real shell can evaluate.
_SPECIAL = re.compile(r"\\(.)|\$(\w+)|\$\{(\w+)\}|(\$[({]|`)")


def without_functions(content: str) -> str:
    """Removes the shell functions from the output of `env`. Lmod, for one, exports a function.

    Each row is judged alone, because `env | sort` scatters the rows of a function.
    """
    return _FUNCTION_ROW.sub("", content) if re.search(r"(?m)^BASH_FUNC_", content) else content


def parse_env_0(content: str) -> list[str]:
    """Returns the assignments in the output of `env -0`, whose values may have several lines."""
    return [entry for entry in content.split("\0") if ASSIGNMENT.fullmatch(entry)]


def resolve_assignments(entries: Sequence[str]) -> Iterator[str]:
    """Yields the entries, with each assignment rewritten as NAME=value with its final value.

    `export A="x y" B=$A` becomes `A=x y` and `B=x y`. Entries of other kinds pass unchanged.
    """
    is_env_output = any(map(_SIGN_OF_ENV_OUTPUT.match, entries))
    known: dict[str, str] = {}
    for entry in entries:
        keyword = _EXPORT.match(entry)
        rest = entry[keyword.end() :] if keyword else entry
        if keyword and re.fullmatch(r"\w+( +\w+)*", rest):  # `export A B` sets nothing
            continue
        if is_env_output and _INVALID_NAME.match(entry):
            continue
        if not ASSIGNMENT.match(rest) or (is_env_output and not keyword):
            yield entry
            continue
        for name, value in _parse_assignments(rest, ChainMap(known, os.environ), bool(keyword)):
            known[name] = value
            yield f"{name}={value}"


def _parse_assignments(
    line: str, known: Mapping[str, str], exports: bool
) -> Iterator[tuple[str, str]]:
    """Yields the name and value of each assignment on a line.

    `known` holds the variables that a value may refer to. `exports` says that the line began with
    `export`, which has been taken off.
    """
    matches = list(_WORD.finditer(line))
    comment_start = next((word.start() for word in matches if word[0].startswith("#")), len(line))
    words = [word[0].removesuffix(";") for word in matches if word.start() < comment_start]
    words = [word for word in words if word != "export"]
    is_quoted = any(re.match(r"""\w+=\$?["']""", word) for word in words)  # A="x"
    has_several = len(words) > 1 and re.match(r"[A-Z_][A-Z\d_]*=", words[1])  # A=1 B=2
    if not (exports or is_quoted or has_several):
        # The line is like `CFLAGS=-O2 -g`, so all the rest is the value. An unknown $NAME stays
        # as it is, since it may be meant for another program, as $ORIGIN is for the linker.
        name, _, value = line[:comment_start].strip().partition("=")
        value = _expand_tildes(value)
        yield name, re.sub(r"\$\{?(\w+)\}?", lambda used: known.get(used[1], used[0]), value)
        return
    for word in words:
        name, _, value = word.partition("=")
        unparsed = _VALUE_PART.sub("", value)  # such as a quote that is never closed
        if not ASSIGNMENT.fullmatch(word) or unparsed:
            raise ValueError(
                f"{line[:100]!r} holds more than assignments. Leave commands out, and put each "
                "value in quotes, on one line."
            )
        yield name, "".join(_evaluate_part(part, known) for part in _VALUE_PART.finditer(value))


def _expand_tildes(value: str) -> str:
    """Expands ~ at the start of a value and after each colon, as a shell does in an assignment."""
    return ":".join(map(os.path.expanduser, value.split(":")))


def _evaluate_part(part: re.Match[str], known: Mapping[str, str]) -> str:
    """Returns the text that a shell would make of one match of `_VALUE_PART`."""

    def replaced(special: re.Match[str]) -> str:
        escaped, name, braced_name, needs_a_shell = special.groups()
        if needs_a_shell:
            raise ValueError(f"{part[0][:100]!r} takes a shell to evaluate; write out its value")
        if escaped:
            return escaped if part["bare"] or escaped in '$`"\\' else special[0]
        return known.get(name or braced_name, "")

    if part["escaped"] is not None:
        return _unescaped(part["escaped"])
    if part["literal"] is not None:
        return part["literal"]
    return _SPECIAL.sub(replaced, part["quoted"] or _expand_tildes(part["bare"] or ""))


def _unescaped(quoted: str) -> str:
    r"""Returns the text that $'...' stands for. `\u20ac` is a character, but `\342` is one byte."""

    def as_bytes(escape: re.Match[bytes]) -> bytes:
        character = escape[0].decode("unicode_escape")
        return character.encode() if escape["unicode"] else character.encode("latin-1")

    return _ESCAPE.sub(as_bytes, quoted.encode()).decode()
