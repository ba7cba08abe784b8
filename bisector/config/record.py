"""What a journal keeps of the way in which its search was asked for."""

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

_MOST_SCRIPTS = 20
_LONGEST_SCOPE = 10
_CODE = (*scripts.SCRIPT_SUFFIXES, ".c", ".cc", ".cpp", ".cu", ".hip", ".ll", ".mlir", ".ptx")


def call_of(
    config: Config, parts: dict[str, str], older: str | None, versions: tuple[str, ...]
) -> SavedInvocation:
    typed = {
        field.name: value
        for field in fields(Options)
        if (value := getattr(config.options, field.name)) != field.default
    }
    given = {
        name: redaction.redact(value) if isinstance(value, str) else value
        for name, value in typed.items()
    }
    repository = config.sources.repository
    return SavedInvocation(
        str(Path.cwd()),
        given,
        config.setup.project,
        parts,
        str(repository.git_dir) if repository else None,
        (older, config.revision and config.revision.commit),
        versions,
        tuple(_untracked_scripts(config)),
        tuple(name for name in typed if typed[name] != given[name]),
    )


def options_of(call: SavedInvocation) -> Options:
    return TypeAdapter(Options).validate_python(call.options)


def changed_since(call: SavedInvocation, command: str, config: Config) -> list[str]:
    """The names of the files, keys and variables that are no longer as the search had them."""
    method = identity.key_parts(config, command, ())
    # With any scope, the parts also name the search's range, which we cannot work out again.
    # With this one, they hold the variables of each driver too.
    now = identity.key_parts(config, command, (config.recipe.driver.versions,) * _LONGEST_SCOPE)
    scope = {name for name in now.keys() - method if not name.startswith(identity.OF_A_VERSION)}
    scope |= {identity.TESTS, identity.FAILURES, "the reference"}
    return [name for name in identity.differences(call.parts, now) if name not in scope]


def _untracked_scripts(config: Config) -> Iterator[str]:
    """Those that a colleague's clone lacks, by their paths from its root."""
    sources, recipe = config.sources, config.recipe
    root, repository = sources.worktree, sources.repository
    commands = f"{recipe.build.scripts}\n{config.runner.script}"
    files = [root / file.path for file in sources.overlays]
    files += (root / file for file in scripts.relative_files(commands, root) if not repository)
    files += (config.recipe_dir / path for path in config.setup.scripts)
    wanted = [file.resolve() for file in files if _is_script(file, root)]
    wanted.append((config.options.recipe or DEFAULT_RECIPE).resolve())
    for file in filter(Path.is_file, list(dict.fromkeys(wanted))[-_MOST_SCRIPTS:]):
        path = str(file.relative_to(root) if file.is_relative_to(root) else file)
        in_git = repository and not os.path.isabs(path) and repository.is_tracked(path)
        if not in_git and b"\0" not in home.start_of(file):
            yield path


def _is_script(file: Path, root: Path) -> bool:
    return file.suffix in _CODE or (file.is_relative_to(root) and os.access(file, os.X_OK))
