"""What a journal keeps of the way in which its search was asked for."""

import os
from collections.abc import Iterator
from dataclasses import fields
from pathlib import Path

from pydantic import TypeAdapter

from bisector import text
from bisector.config.config import Config
from bisector.config.options import DEFAULT_RECIPE, Options
from bisector.recipe import scripts
from bisector.storage.entries import Call

_MOST_BYTES, _MOST_SCRIPTS = 8192, 5
# No data or settings, which may hold secrets that we cannot know of.
_CODE = (*scripts.SCRIPT_SUFFIXES, ".c", ".cc", ".cpp", ".cu", ".hip", ".ll", ".mlir", ".ptx")


def call_of(
    config: Config, parts: dict[str, str], older: str | None, versions: tuple[str, ...]
) -> Call:
    given = {
        field.name: text.redact(value) if isinstance(value, str) else value
        for field in fields(Options)
        if (value := getattr(config.options, field.name)) != field.default
    }
    repository = config.sources.repository
    return Call(
        str(Path.cwd()),
        given,
        config.setup.project,
        parts,
        str(repository.git_dir) if repository else None,
        (older, config.revision and config.revision.commit),
        versions,
        dict(list(_untracked_scripts(config))[:_MOST_SCRIPTS]),
    )


def options_of(call: Call) -> Options:
    return TypeAdapter(Options).validate_python(call.options)


def _untracked_scripts(config: Config) -> Iterator[tuple[str, str]]:
    """Those that a colleague's clone lacks, by their paths from its root."""
    sources, recipe = config.sources, config.recipe
    root, repository = sources.worktree, sources.repository
    commands = f"{recipe.build.scripts}\n{config.runner.script}"
    files = [root / file.path for file in sources.overlays]
    files += (root / file for file in scripts.relative_files(commands, root) if not repository)
    files += (config.recipe_dir / path for path in config.setup.scripts)
    wanted = [file.resolve() for file in files if _is_script(file, root)]
    if not any(text.is_secret(*variable) for variable in recipe.env.items()):
        wanted.append((config.options.recipe or DEFAULT_RECIPE).resolve())
    for file in dict.fromkeys(wanted[: _MOST_SCRIPTS * 10]):
        if not file.is_file() or file.stat().st_size > _MOST_BYTES:
            continue
        path = str(file.relative_to(root) if file.is_relative_to(root) else file)
        in_git = repository and not os.path.isabs(path) and repository.is_tracked(path)
        if not in_git and b"\0" not in (data := file.read_bytes()):
            yield path, text.without_written_secrets(text.decode(data))


def _is_script(file: Path, root: Path) -> bool:
    return file.suffix in _CODE or (file.is_relative_to(root) and os.access(file, os.X_OK))
