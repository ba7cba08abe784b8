"""Records in a journal how a search was started, so that later commands can take it up.

`verify`, `shrink` and `bundle` rebuild the search's options from this record.
"""

import os
from collections.abc import Iterator
from dataclasses import fields
from pathlib import Path

from pydantic import TypeAdapter

from bisector import redaction
from bisector.config import identity
from bisector.config.config import Config
from bisector.config.options import DEFAULT_RECIPE, Options
from bisector.recipe import scripts
from bisector.storage import home
from bisector.storage.entries import SavedInvocation

_MAX_SCRIPTS = 20  # how many untracked scripts are recorded at most
_LONGEST_SCOPE = 10  # no command's scope has more items than this
_CODE_SUFFIXES = (
    *scripts.SCRIPT_SUFFIXES,
    ".c",
    ".cc",
    ".cpp",
    ".cu",
    ".hip",
    ".ll",
    ".mlir",
    ".ptx",
)


def saved_invocation(
    config: Config, parts: dict[str, str], older: str | None, versions: tuple[str, ...]
) -> SavedInvocation:
    """Returns the record of how this search was started, with secrets in its options masked.

    `parts` come from `identity.key_parts`. `older` is the commit at the older end, and `versions`
    are the driver versions that are searched.
    """
    given = {}
    redacted = []
    for field in fields(Options):
        value = getattr(config.options, field.name)
        if value == field.default:
            continue
        given[field.name] = redaction.redact(value) if isinstance(value, str) else value
        if given[field.name] != value:
            redacted.append(field.name)
    repository = config.sources.repository
    return SavedInvocation(
        str(Path.cwd()),
        given,
        config.setup.project,
        parts,
        git_dir=str(repository.git_dir) if repository else None,
        span=(older, config.revision.commit if config.revision else None),
        versions=versions,
        scripts=tuple(_untracked_scripts(config)),
        redacted=tuple(redacted),
    )


def options_of(call: SavedInvocation) -> Options:
    """Returns the options with which a recorded search was started."""
    return TypeAdapter(Options).validate_python(call.options)


def changed_since(call: SavedInvocation, command: str, config: Config) -> list[str]:
    """Returns the names of the files, recipe keys and variables that changed since a search."""
    # The search's own scope cannot be worked out again. So make up one that has the recipe's
    # versions in every position, which gives us the current variables of each version.
    stand_in_scope = (config.recipe.driver.versions,) * _LONGEST_SCOPE
    without_scope = identity.key_parts(config, command, ())
    now = identity.key_parts(config, command, stand_in_scope)
    # The other parts that come from the made-up scope, such as the range, mean nothing.
    scope_parts = now.keys() - without_scope
    ignored = {name for name in scope_parts if not name.startswith(identity.VERSION_VARIABLES)}
    ignored |= {identity.TESTS, identity.FAILURES, identity.REFERENCE}
    return [name for name in identity.differences(call.parts, now) if name not in ignored]


def _untracked_scripts(config: Config) -> Iterator[str]:
    """Yields the scripts and the recipe that the search uses, if git does not track them.

    A colleague's clone would lack these. A path starts at the checkout's root, or is absolute if
    the file lies outside the checkout.
    """
    sources, recipe = config.sources, config.recipe
    root, repository = sources.worktree, sources.repository
    commands = f"{recipe.build.scripts}\n{config.runner.script}"
    files = [root / file.path for file in sources.overlays]
    if not repository:  # in a repository, the untracked ones are among the overlays
        files += (root / file for file in scripts.relative_files(commands, root))
    files += (config.recipe_dir / path for path in config.setup.script_digests)
    wanted = [file.resolve() for file in files if _is_script(file, root)]
    wanted.append((config.options.recipe or DEFAULT_RECIPE).resolve())
    for file in filter(Path.is_file, list(dict.fromkeys(wanted))[-_MAX_SCRIPTS:]):
        path = str(file.relative_to(root) if file.is_relative_to(root) else file)
        in_git = repository and not os.path.isabs(path) and repository.is_tracked(path)
        if not in_git and b"\0" not in home.start_of(file):  # a NUL byte marks a binary
            yield path


def _is_script(file: Path, root: Path) -> bool:
    return file.suffix in _CODE_SUFFIXES or (file.is_relative_to(root) and os.access(file, os.X_OK))
