"""Hides secrets in commands and in what they print.

A secret is known by its variable's name, by the option or header that it follows, or by the shape
that its issuer gives it. Once known, it is hidden wherever else it appears.
"""

import json
import os
import re
from collections.abc import Iterable, Iterator
from functools import cache
from urllib.parse import quote

HIDDEN = "***"

# These match a variable's name, in capitals.
_SECRET_WORD = r"(TOKEN|SECRETS?|PASSW(OR)?D|PASSPHRASE|CREDENTIALS?)"
_SECRET_NAME = re.compile(
    rf"({_SECRET_WORD}|(API|ACCESS|ACCOUNT|SECRET|PRIVATE|LICENSE|SSH)_?KEY|(DB|SSH|USER)_?PASS"
    r"|_PWD|WEBHOOK(_URL)?)(_?\d+)?$"
)
# DEPLOY_KEY and GITHUB_TOKEN_RO hold secrets, but LLVM_PASS and TOKEN_DTYPE do not.
_DOUBTFUL_NAME = re.compile(rf"(^|_)(KEY|PASS|PAT|AUTH)$|({_SECRET_WORD}|API_?KEY)_")
_HARMLESS_NAME = re.compile(
    r"(^|_)(PAD|[BE]OS|EOT|UNK|SEP|CLS|MASK|START|STOP|END|PER)_TOKEN"
    r"|(^|_)(CACHE|SORT|PUBLIC)_KEY$"
    r"|_(IDS?|FILE|PATH|DIR|D?TYPE|MODE|NAME|LIMIT|COUNT|SIZE|LEN|LENGTH)$"
)
_NUMBER = re.compile(r"[-+]?[\d.,_]{1,15}([eE][-+]?\d+)?")
_UNBROKEN = re.compile(r"[A-Za-z0-9]{20,}|[0-9a-f]{8}(?:-[0-9a-f]{4}){4}")
_CAPITALISED_WORD = re.compile(r"[A-Z][a-z]{2,}")
_SHORTEST = 6
_LONG, _PIECE = 20, 8  # of a long secret, a start or an end of this length is hidden too
_SHORTEST_PIECE = 3  # and so is one of this length beside an ellipsis

# In quotes or bare, but no variable, call or placeholder. The last group of a match is the value.
_VALUE = r"""(?:'([^'\n$*][^'\n]*)'|"([^"\n$*][^"\n]*)"|([^\s'"$=(){}<>;&|,*\\]++)(?!\())"""
_VARIABLE = r"(?:(?<![\w-])(?:-D)?(?=[A-Z])|(?<=[?&]))(\w+)(?::STRING)?="  # or a URL's parameter
_OPTION = r"(?<![\w-])--([\w-]+)(?:=| (?!-))"
_SETTING = re.compile(rf"(?:{_VARIABLE}|{_OPTION}){_VALUE}")
_FIELD = re.compile(rf"""(?<![\w-])([A-Za-z_][\w-]*+)["']? *[=:] *b?{_VALUE}""")
# detect-secrets lacks most of these, and it finds lines, where we must mask values.
_SHAPES = [
    re.compile(pattern)
    for pattern in (
        r"://([^/\s@:]*:[^/\s@]+|[^/\s@]{16,})@",
        r"\b(?:curl|wget)\b.{0,300}? (?:-[a-zA-Z]*u ?|--(?:proxy-)?user[ =])"
        r"""["']?[^\s:]*:([^\s"'$]+)""",
        rf"\b(?:sshpass|login\b.{{0,100}}?) -p ?{_VALUE}",
        rf"\b(?:(?:mysql|mariadb)\w* (?:.{{0,100}}? )?-p|redis-cli (?:.{{0,100}}? )?-a ){_VALUE}",
        r"\bwandb login (?:-\S+ )*(\w{6,})|\blogin \S+\s+password (\S+)",
        r"(?i)<(?:\w*password|\w*secret|api_?key)>([^<\s]+)</",
        r"(?i:Authorization\W{1,4}(?:basic|bearer|token) )([\w.~+/=-]+)|Bearer ([\w.~+/=-]{16,})",
        r"(?<![\w-])((?:gh[opsur]_|github_pat_|glpat-|hf_|npm_|nvapi-|pypi-|sk-|xox[a-z]-)"
        r"(?=[\w-]{0,40}?(?:[A-Z][a-z0-9]*[A-Z]|[a-z0-9]{20}))[\w-]{20,})",
        r"\b((?:AKIA|ASIA)[0-9A-Z]{16}\b|AIza[\w-]{35}|eyJ[\w-]{8,}\.eyJ[\w-]{8,}\.[\w-]*)",
        r"PRIVATE KEY-----((?:(?:\s|\\n)+(?:E +)?[\w+/=.]{16,})+)",
    )
]
_URL_LOGIN = re.compile(r"(?<=://)[^/\s@]+@")

_learned: set[str] = set()  # beyond those in the environment


def is_secret(name: str, value: str) -> bool:
    """Whether it surely is one. A secret may change without changing what a test does."""
    sure = _SECRET_NAME.search(name.upper()) or _looks_generated(value)
    return bool(sure) and _may_be_secret(name, value)


def learn(script: str) -> None:
    """From now on, hide the secrets that this shell text holds wherever they appear."""
    _learned.update(script[start:end] for start, end in _in_commands(script))


def learn_variables(variables: Iterable[tuple[str, str]]) -> None:
    _learned.update(each for variable in variables for each in _in_variable(*variable))


def secret_values(more: Iterable[str] = ()) -> list[str]:
    """Each line of each known secret. The longest come first, since one may hold another."""
    in_environment = (each for item in os.environ.items() for each in _in_variable(*item))
    lines = {
        line.strip() for each in (*in_environment, *_learned, *more) for line in each.splitlines()
    }
    # As programs print them: in a string's quotes, or in a URL.
    spellings = {
        each
        for line in lines
        if len(line) >= _SHORTEST
        for each in (line, repr(line)[1:-1], json.dumps(line)[1:-1], quote(os.fsencode(line), ""))
    }
    return sorted(spellings, key=len, reverse=True)


def without_secrets(value: str) -> str:
    """A variable's value without the parts that rotate: other secrets, and logins in URLs."""
    for secret in secret_values():
        value = value.replace(secret, HIDDEN)
    return _URL_LOGIN.sub(f"{HIDDEN}@", value)


def secrets_in(text: str) -> list[str]:
    return [text[start:end] for start, end in (*_in_commands(text), *_in_fields(text))]


def redact(text: str, known: Iterable[str] = ()) -> str:
    spans = [*_in_commands(text), *_in_fields(text)]
    for secret in secret_values([*known, *(text[start:end] for start, end in spans)]):
        spans += places_of(secret, text)
    for name, value in os.environ.items():
        # One that is in doubt must not spoil a longer name, such as a test's.
        if value in text and _may_be_secret(name, value) and not _is_made_of_words(value):
            spans += (
                each.span() for each in re.finditer(rf"(?<!\w){re.escape(value)}(?!\w)", text)
            )
    pieces: list[str] = []
    done = 0
    for start, end in sorted(spans):
        if start >= done:
            pieces += text[done:start], HIDDEN
        done = max(done, end)
    return _URL_LOGIN.sub(f"{HIDDEN}@", "".join([*pieces, text[done:]]))


@cache
def _in_variable(name: str, value: str) -> list[str]:
    """All of it, or a part, such as the password in a connection string."""
    return [value] if is_secret(name, value) else secrets_in(value)


def _may_be_secret(name: str, value: str) -> bool:
    name = name.upper().replace("-", "_")
    if len(value) < _SHORTEST or _HARMLESS_NAME.search(name):
        return False
    if _NUMBER.fullmatch(value) and "PASSW" not in name:
        return False
    return bool(_SECRET_NAME.search(name) or _DOUBTFUL_NAME.search(name))


def _looks_generated(value: str) -> bool:
    return not all(map(_is_made_of_words, _UNBROKEN.findall(value)))


def _is_made_of_words(value: str) -> bool:
    """As the name of a compiler's pass is: AArch64LoadStoreOptimizer."""
    words = _CAPITALISED_WORD.findall(value)
    return len(words) > 1 and sum(map(len, words)) > 0.7 * len(value)


def _in_commands(text: str) -> Iterator[tuple[int, int]]:
    for found in _SETTING.finditer(text):
        if is_secret((found[1] or found[2]).replace("-", "_"), found[found.lastindex or 0]):
            yield found.span(found.lastindex or 0)
    for shape in _SHAPES:
        yield from (found.span(found.lastindex or 0) for found in shape.finditer(text))


def _in_fields(text: str) -> Iterator[tuple[int, int]]:
    """As in `api_key = '...'`. A parser's `token: identifier`, and source code, stay readable."""
    for found in _FIELD.finditer(text):
        name, value = found[1].replace("-", "_"), found[found.lastindex or 0]
        is_quoted = found[4] is None
        is_plain_word = not re.search(r"\d", value) and (name.lower() == "token" or not is_quoted)
        if is_secret(name, value) and not is_plain_word:
            yield found.span(found.lastindex or 0)


def places_of(secret: str, text: str) -> Iterator[tuple[int, int]]:
    """pytest shortens a long value to its start and its end."""
    if len(secret) < _LONG or secret.startswith("/"):
        yield from (found.span() for found in re.finditer(re.escape(secret), text))
        return
    for found in re.finditer(re.escape(secret[:_PIECE]), text):
        after = text[found.start() : found.start() + len(secret)]
        yield found.start(), found.start() + _common_length(secret, after)
    for found in re.finditer(re.escape(secret[-_PIECE:]), text):
        before = text[max(0, found.end() - len(secret)) : found.end()]
        yield found.end() - _common_length(secret[::-1], before[::-1]), found.end()
    for length in range(_SHORTEST_PIECE, _PIECE) if "..." in text else ():
        for piece in (
            rf"{re.escape(secret[:length])}(?=\.\.\.)",
            rf"(?<=\.\.\.){re.escape(secret[-length:])}",
        ):
            yield from (found.span() for found in re.finditer(piece, text))


def _common_length(secret: str, piece: str) -> int:
    return next((at for at, letter in enumerate(piece) if letter != secret[at]), len(piece))
