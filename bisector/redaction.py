"""Hides secrets in commands and in what they print.

A secret is recognised by the name of its variable, by the option or header that it follows, or by
the shape that its issuer gives it. Once known, it is hidden wherever else it appears. For example,
after a recipe has said `deploy --password hunter2`, the log line "login with hunter2 failed"
becomes "login with *** failed".
"""

import json
import os
import re
from collections.abc import Iterable, Iterator
from functools import cache
from urllib.parse import quote

HIDDEN = "***"

# The next patterns match a variable's name, in capitals.
_SECRET_WORD = r"(TOKEN|SECRETS?|PASSW(OR)?D|PASSPHRASE|CREDENTIALS?)"
# Names that clearly hold a secret, such as HF_TOKEN, DB_PASS or CLIENT_SECRET_2.
_SECRET_NAME = re.compile(
    rf"({_SECRET_WORD}|(API|ACCESS|ACCOUNT|SECRET|PRIVATE|LICENSE|SSH)_?KEY|(DB|SSH|USER)_?PASS"
    r"|_PWD|WEBHOOK(_URL)?)(_?\d+)?$"
)
# Names that may hold one: DEPLOY_KEY and GITHUB_TOKEN_RO do, but LLVM_PASS and TOKEN_DTYPE do not.
_DOUBTFUL_NAME = re.compile(rf"(^|_)(KEY|PASS|PAT|AUTH)$|({_SECRET_WORD}|API_?KEY)_")
# Names that only look secret, such as EOS_TOKEN, CACHE_KEY or HF_TOKEN_PATH.
_HARMLESS_NAME = re.compile(
    r"(^|_)(PAD|[BE]OS|EOT|UNK|SEP|CLS|MASK|START|STOP|END|PER)_TOKEN"
    r"|(^|_)(CACHE|SORT|PUBLIC)_KEY$"
    r"|_(IDS?|FILE|PATH|DIR|D?TYPE|MODE|NAME|LIMIT|COUNT|SIZE|LEN|LENGTH)$"
)

_NUMBER = re.compile(r"[-+]?[\d.,_]{1,15}([eE][-+]?\d+)?")  # such as 131_072 or 1.5e-3
# A long run of letters and digits, or a UUID.
_UNBROKEN = re.compile(r"[A-Za-z0-9]{20,}|[0-9a-f]{8}(?:-[0-9a-f]{4}){4}")
_CAPITALISED_WORD = re.compile(r"[A-Z][a-z]{2,}")
_SHORTEST_SECRET = 6  # hiding shorter values would damage ordinary text
_LEAST_SHARE_OF_WORDS = 0.7  # a value counts as a name if more of it than this is words

# Programs abbreviate long values, so the start and the end of a long secret are hidden too.
_LONG_SECRET = 20  # the length from which a secret counts as long
_PIECE = 8  # a start or an end of this length is hidden anywhere
_SHORTEST_PIECE = 3  # a start or an end of this length is hidden beside "..."

# A value in single quotes, in double quotes or bare, but not $VARIABLE, call() or <placeholder>.
# In every pattern that uses this, the value is the last group that matched.
_VALUE = r"""(?:'([^'\n$*][^'\n]*)'|"([^"\n$*][^"\n]*)"|([^\s'"$=(){}<>;&|,*\\]++)(?!\())"""
# A name does not start after a hyphen, unless that is the minus of a line in a diff.
_NAME_START = r"(?:(?<![\w-])|(?<=\n-))"
# "NAME=", CMake's "-DNAME:STRING=", or a URL's "?name=".
_VARIABLE = rf"(?:{_NAME_START}(?:-D)?(?=[A-Z])|(?<=[?&]))(\w+)(?::STRING)?="
_OPTION = r"(?<![\w-])--([\w-]+)(?:=| (?!-))"  # "--name=" or "--name "
_SETTING = re.compile(rf"(?:{_VARIABLE}|{_OPTION}){_VALUE}")
# A field in code or data, such as `api_key = 'abc'` or `"password": "abc"`.
_FIELD = re.compile(rf"""{_NAME_START}([A-Za-z_][\w-]*+)["']? *[=:] *b?{_VALUE}""")
# A lookahead that rejects the logins in a URL that are no secret: "git@" and "me:$TOKEN@".
_UNLESS_HARMLESS_LOGIN = r"(?!git@|[^/\s@:]*:\$\{?[A-Z_]+\}?@)"
# Secrets that are recognised by their shape or context. The detect-secrets package would not do:
# it lacks most of these, and it finds whole lines, whereas we must hide only the values.
_SHAPES = [
    re.compile(pattern)
    for pattern in (
        # https://user:SECRET@host, or https://SECRET@host
        rf"://{_UNLESS_HARMLESS_LOGIN}([^/\s@:]*:[^/\s@]+|[^/\s@]{{16,}})@",
        # curl -u user:SECRET
        r"\b(?:curl|wget)\b.{0,300}? (?:-[a-zA-Z]*u ?|--(?:proxy-)?user[ =])"
        r"""["']?[^\s:]*:([^\s"'$]+)""",
        # sshpass -p SECRET, or docker login -p SECRET
        rf"\b(?:sshpass|login\b.{{0,100}}?) -p ?{_VALUE}",
        # mysql -pSECRET, or redis-cli -a SECRET
        rf"\b(?:(?:mysql|mariadb)\w* (?:.{{0,100}}? )?-p|redis-cli (?:.{{0,100}}? )?-a ){_VALUE}",
        # wandb login SECRET, or "login me password SECRET" in .netrc
        r"\bwandb login (?:-\S+ )*(\w{6,})|\blogin \S+\s+password (\S+)",
        # <password>SECRET</password>
        r"(?i)<(?:\w*password|\w*secret|api_?key)>([^<\s]+)</",
        # Authorization: Bearer SECRET
        r"(?i:Authorization\W{1,4}(?:basic|bearer|token) )([\w.~+/=-]+)|Bearer ([\w.~+/=-]{16,})",
        # An issuer's prefix and at least 20 random-looking characters, such as ghp_0aB1cD2...
        r"(?<![\w-])((?:gh[opsur]_|github_pat_|glpat-|hf_|npm_|nvapi-|pypi-|sk-|xox[a-z]-)"
        r"(?=[\w-]{0,40}?(?:[A-Z][a-z0-9]*[A-Z]|[a-z0-9]{20}))[\w-]{20,})",
        # An AWS key ID, a Google API key or a JSON Web Token
        r"\b((?:AKIA|ASIA)[0-9A-Z]{16}\b|AIza[\w-]{35}|eyJ[\w-]{8,}\.eyJ[\w-]{8,}\.[\w-]*)",
        # The lines of a PEM private key, even with pytest's "E" in front of each
        r"PRIVATE KEY-----((?:(?:\s|\\n)+(?:E +)?[\w+/=.]{16,})+)",
    )
]
_URL_LOGIN = re.compile(r"(?<=://)[^/\s@]+@")  # "user:password@" in a URL
_SECRET_LOGIN = re.compile(rf"(?<=://){_UNLESS_HARMLESS_LOGIN}[^/\s@]+@")

_learned: set[str] = set()  # the known secrets, besides those in the environment
_listed_variables: set[tuple[str, str]] = set()  # treated like those of the environment


def is_secret(name: str, value: str) -> bool:
    """Returns whether a variable with this name and value is certainly a secret.

    Certainty matters, because a secret may change without keeping a search from resuming.
    """
    sure = _SECRET_NAME.search(name.upper()) or _looks_generated(value)
    return bool(sure) and _may_be_secret(name, value)


def learn(script: str) -> None:
    """From now on, hide the secrets that this shell text holds wherever they appear."""
    _learned.update(script[start:end] for start, end in _spans_in_commands(script))


def learn_variables(variables: Iterable[tuple[str, str]]) -> None:
    """From now on, hide the secrets in these (name, value) pairs wherever they appear."""
    for name, value in variables:
        _learned.update(_secrets_in_variable(name, value))


def learn_environment(variables: Iterable[tuple[str, str]]) -> None:
    """From now on, hide the possible secrets of another machine's environment as we do our own."""
    _listed_variables.update(variables)


def sets_a_possible_secret(line: str) -> bool:
    """Returns whether the line assigns a value that may be a secret, such as DEPLOY_KEY's."""
    return any(
        found[1] and _is_possible_secret(found[1], found[found.lastindex or 0])
        for found in _SETTING.finditer(line)
    )


def secret_values(more: Iterable[str] = ()) -> list[str]:
    """Returns every string to hide: each line of each known secret and of those in `more`.

    The longest come first, because one may contain another.
    """
    secrets = {*_learned, *more}
    for name, value in os.environ.items():
        secrets.update(_secrets_in_variable(name, value))
    lines = {line.strip() for secret in secrets for line in secret.splitlines()}
    spellings: set[str] = set()
    for line in lines:
        if len(line) >= _SHORTEST_SECRET:
            # A program may print the line as it is, in a Python or JSON string, or in a URL.
            in_python = repr(line)[1:-1]
            in_json = json.dumps(line)[1:-1]
            in_url = quote(os.fsencode(line), safe="")
            spellings.update((line, in_python, in_json, in_url))
    return sorted(spellings, key=len, reverse=True)


def without_secrets(value: str) -> str:
    """Returns a variable's value without the parts that may rotate: secrets, and logins in URLs."""
    for secret in secret_values():
        value = value.replace(secret, HIDDEN)
    return _URL_LOGIN.sub(f"{HIDDEN}@", value)


def redact_report(report: str) -> str:
    """Hides the known secrets and the logins in URLs throughout a finished report.

    A password that is a plain word is left alone here, since stars would damage the report's own
    words and the names in it. `redact` has already hidden it in commands and in their output.
    """
    for secret in secret_values():
        if not (secret.isalpha() and secret.islower()):
            report = report.replace(secret, HIDDEN)
    return _SECRET_LOGIN.sub(f"{HIDDEN}@", report)


def secrets_in(text: str) -> list[str]:
    """Returns the secrets that can be recognised in the text itself."""
    return [text[start:end] for start, end in (*_spans_in_commands(text), *_spans_in_fields(text))]


def redact(text: str, known: Iterable[str] = ()) -> str:
    """Returns the text with every secret replaced by stars. `known` lists more secrets to hide."""
    spans = [*_spans_in_commands(text), *_spans_in_fields(text)]
    for secret in secret_values([*known, *(text[start:end] for start, end in spans)]):
        spans += spans_of(secret, text)
    for name, value in (*os.environ.items(), *_listed_variables):
        # A doubtful secret is hidden only where it is a whole word, so that hiding it cannot
        # damage a longer name, such as a test's.
        if value in text and _is_possible_secret(name, value):
            whole_word = rf"(?<!\w){re.escape(value)}(?!\w)"
            spans += (found.span() for found in re.finditer(whole_word, text))
    return _SECRET_LOGIN.sub(f"{HIDDEN}@", _hide_spans(text, spans))


def _hide_spans(text: str, spans: Iterable[tuple[int, int]]) -> str:
    """Replaces each span of the text with stars. Spans that overlap are merged."""
    pieces: list[str] = []
    done = 0
    for start, end in sorted(spans):
        if start >= done:
            pieces += text[done:start], HIDDEN
        done = max(done, end)
    return "".join([*pieces, text[done:]])


@cache
def _secrets_in_variable(name: str, value: str) -> list[str]:
    """Returns the whole value if it is a secret, or else parts such as the password in a URL."""
    return [value] if is_secret(name, value) else secrets_in(value)


def _may_be_secret(name: str, value: str) -> bool:
    """Returns whether the name suggests a secret, and neither name nor value rules that out."""
    name = name.upper().replace("-", "_")
    if len(value) < _SHORTEST_SECRET or _HARMLESS_NAME.search(name):
        return False
    if _NUMBER.fullmatch(value) and "PASSW" not in name:
        return False
    return bool(_SECRET_NAME.search(name) or _DOUBTFUL_NAME.search(name))


def _is_possible_secret(name: str, value: str) -> bool:
    """Returns whether a value is worth hiding, although it may only be a setting."""
    return _may_be_secret(name, value) and not _is_made_of_words(value)


def _looks_generated(value: str) -> bool:
    """Returns whether the value contains a long run of characters that looks random."""
    return not all(map(_is_made_of_words, _UNBROKEN.findall(value)))


def _is_made_of_words(value: str) -> bool:
    """Returns whether the value is mostly capitalised words, like AArch64LoadStoreOptimizer."""
    words = _CAPITALISED_WORD.findall(value)
    return len(words) > 1 and sum(map(len, words)) > _LEAST_SHARE_OF_WORDS * len(value)


def _spans_in_commands(text: str) -> Iterator[tuple[int, int]]:
    """Yields the spans of secrets in variables, in options, and in any of the known shapes."""
    for found in _SETTING.finditer(text):
        name = (found[1] or found[2]).replace("-", "_")  # of a variable or an option
        value_group = found.lastindex or 0
        if is_secret(name, found[value_group]):
            yield found.span(value_group)
    for shape in _SHAPES:
        yield from (found.span(found.lastindex or 0) for found in shape.finditer(text))


def _spans_in_fields(text: str) -> Iterator[tuple[int, int]]:
    """Yields the spans of secrets in fields such as `api_key = '...'`.

    Plain words are left alone, so that source code and a parser's `token: identifier` stay
    readable.
    """
    for found in _FIELD.finditer(text):
        name = found[1].replace("-", "_")
        value = found[found.lastindex or 0]
        is_quoted = found[4] is None  # group 4 is a bare value
        is_plain_word = not re.search(r"\d", value) and (name.lower() == "token" or not is_quoted)
        if is_secret(name, value) and not is_plain_word:
            yield found.span(found.lastindex or 0)


def spans_of(secret: str, text: str) -> Iterator[tuple[int, int]]:
    """Yields the start and end of each occurrence of a secret in the text.

    The first or last part of a long secret counts too, because pytest shortens a long value to its
    start and its end.
    """
    if len(secret) < _LONG_SECRET or secret.startswith("/"):
        yield from (found.span() for found in re.finditer(re.escape(secret), text))
        return
    for found in re.finditer(re.escape(secret[:_PIECE]), text):
        after = text[found.start() : found.start() + len(secret)]
        yield found.start(), found.start() + _common_prefix_length(secret, after)
    for found in re.finditer(re.escape(secret[-_PIECE:]), text):
        before = text[max(0, found.end() - len(secret)) : found.end()]
        yield found.end() - _common_prefix_length(secret[::-1], before[::-1]), found.end()
    if "..." not in text:
        return
    for length in range(_SHORTEST_PIECE, _PIECE):
        for piece in (
            rf"{re.escape(secret[:length])}(?=\.\.\.)",
            rf"(?<=\.\.\.){re.escape(secret[-length:])}",
        ):
            yield from (found.span() for found in re.finditer(piece, text))


def _common_prefix_length(secret: str, piece: str) -> int:
    return next((at for at, letter in enumerate(piece) if letter != secret[at]), len(piece))
