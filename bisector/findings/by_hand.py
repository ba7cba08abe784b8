"""The overlays and variables that a step gets from us, as lines that a person can type."""

import os
import re
import shlex
from collections.abc import Iterator

from bisector import redaction, text
from bisector.config.config import Config
from bisector.config.typed_paths import current_folder, from_root
from bisector.errors import UsageError
from bisector.model import Point
from bisector.recipe.variables import expand

# ${NAME} or ${NAME:-default}, perhaps escaped by a second dollar sign.
_REFERENCE = re.compile(r"(\$?\$\{\w+(?::-[^}]*)?\})")
_MOST_FILES = 10
_SCRATCH = '"${BISECTOR_SCRATCH:-$(mktemp -d)}"'  # the test must find the build's folder


def with_setup(config: Config, point: Point | None, command: str) -> str:
    """Puts the lines that copy the overlays and set the variables before a command."""
    lines = [*_overlays(config), *_variables(config, point or Point(), command), command]
    return "\n".join(map(redaction.redact, lines))


def _overlays(config: Config) -> Iterator[str]:
    sources = config.sources
    if not sources.repository:  # a plain folder has them already
        return
    specs = [expand(spec, config.variables) for spec in config.recipe.overlay]
    for spec in config.options.overlay:
        rev, relative, path = spec.partition(":./")
        if relative:
            specs.append(f"{rev}:{current_folder(sources) / path}")
        else:
            specs.append(from_root(sources, spec))
    copied = []
    for spec in specs:
        rev, _, path = spec.rpartition(":")
        if (sources.worktree / spec).exists():  # a file's own name may have a colon in it
            rev, path = "", spec
        if not rev:
            copied.append(path)
            continue
        try:
            commit = sources.repository.resolve(rev)[:12]  # HEAD differs in the reader's checkout
        except UsageError:  # the branch was deleted during the search
            commit = shlex.quote(rev)
        # Uncommitted work is listed, and not overwritten.
        edits = f"git status --short -- {shlex.quote(path)} | grep ."
        yield f"{edits} || git restore --overlay --source={commit} -- {shlex.quote(path)}"
    if names := ", ".join(text.abridged([*copied, *sources.carried], _MOST_FILES)):
        yield f"# First copy these from the search's working tree: {text.one_line(names)}"


def _variables(config: Config, point: Point, command: str) -> Iterator[str]:
    """Yields an `export` for each variable. The order is a step's, since one may use another."""
    recipe, worktree = config.recipe, config.sources.worktree
    chosen = [*recipe.driver.versions.get(point.driver or "", {}).items(), *recipe.env.items()]
    folder = shlex.quote(str(config.recipe_dir))
    if config.recipe_dir.is_relative_to(worktree):
        inside = os.path.relpath(config.recipe_dir, worktree)
        folder = '"$PWD"' if inside == "." else f'"$PWD"/{shlex.quote(inside)}'
    if point.driver:  # even if the command does not name it, since a script that it runs may
        yield f"export BISECTOR_DRIVER={shlex.quote(point.driver)}"
    ours = {"RECIPE_DIR": folder, "COMMIT": point.commit, "SCRATCH": _SCRATCH}
    uses = " ".join([command, *(value for _, value in chosen)])
    for name, word in ours.items():
        if word and re.search(rf"\bBISECTOR_{name}\b", uses):
            yield f"export BISECTOR_{name}={word}"
    yield from (_export(name, value, _shell_word(value)) for name, value in chosen)
    if mix := config.mix:
        # Only the changes, since a list may be a dump of all the variables of some machine.
        changed = {key.partition(" ")[0] for key in point.changes}
        for line in mix.lines(point).values():
            if line.kind == "variable" and line.key in changed:
                yield _export(line.name, line.value, shlex.quote(line.value))
        for line in mix.removed(point):
            if line.kind == "variable" and line.key in changed:
                yield f"unset {shlex.quote(line.name)}"


def _export(name: str, value: str, word: str) -> str:
    is_secret = redaction.is_secret(name, value) and not _REFERENCE.fullmatch(value)
    line = f"export {shlex.quote(name)}={word}"
    if is_secret or redaction.redact(line) != line:  # stars would replace the reader's own value
        return f"# Set {text.one_line(name)} yourself, as its value holds a secret."
    return line


def _shell_word(value: str) -> str:
    """Quotes a recipe's value, so that the shell fills in its ${NAME} and nothing else."""
    pieces = []
    for number, piece in enumerate(_REFERENCE.split(value)):
        if number % 2 == 0:  # the text between two references
            pieces.append(piece and shlex.quote(piece))
        elif piece.startswith("$$"):
            pieces.append(shlex.quote(piece[1:]))
        else:
            pieces.append('"$' + re.sub(r'[\\"$`]', r"\\\g<0>", piece[1:]) + '"')
    return "".join(pieces)
