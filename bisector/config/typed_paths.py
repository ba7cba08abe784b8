"""Files that the command line names. Their paths are from the current folder."""

import os
from collections.abc import Iterator, Sequence
from fnmatch import fnmatch
from itertools import islice
from pathlib import Path

from bisector.config.options import Options
from bisector.probe.user_checkout import is_environment
from bisector.progress import Progress
from bisector.recipe import scripts
from bisector.recipe.schema import Recipe
from bisector.sources.overlays import plain_files, read_overlay
from bisector.sources.project import Sources

_MOST_FILES, _MOST_BYTES = 2000, 200 << 20


def current_folder(sources: Sources) -> Path:
    """From the checkout's root."""
    here = Path.cwd()
    return here.relative_to(sources.worktree) if here.is_relative_to(sources.worktree) else Path()


def from_root(sources: Sources, path: str) -> str:
    """A path that names nothing here is taken to be from the root already."""
    inside = Path(path).exists() and Path(path).resolve().is_relative_to(sources.worktree)
    return os.path.relpath(path, sources.worktree) if inside else path


def few_files(
    recipe: Recipe, tests: Sequence[str], outputs: Sequence[Path], progress: Progress
) -> list[Path]:
    """The current folder may be a home, or hold datasets. Only a small one is copied whole."""
    here = Path.cwd()
    some = list(islice(plain_files(here, outputs, venvs=False), _MOST_FILES))
    if len(some) < _MOST_FILES and sum(file.stat().st_size for file in some) < _MOST_BYTES:
        return some
    progress.note(
        "This folder is large, so points get only its *.py and the files that the commands name. "
        "Add others with --overlay."
    )
    commands = "\n".join(filter(None, (recipe.build.scripts, recipe.test.run, *tests)))
    named = scripts.relative_files(commands, here)
    return sorted({*here.glob("*.py"), *(here / file for file in named)})


def lay_over(sources: Sources, recipe: Recipe, options: Options, progress: Progress) -> None:
    """Add the files of --overlay, and the untracked scripts that --run and --build name."""
    for spec in options.overlay:
        rev, relative, path = spec.partition(":./")
        spec = f"{rev}:{current_folder(sources) / path}" if relative else from_root(sources, spec)
        sources.overlays += read_overlay(spec, sources.repository, sources.worktree)
    if sources.repository and sources.repository.worktree:
        commands = "\n".join(filter(None, (options.run, options.build)))
        building = options.build or recipe.build.scripts or commands
        compared = recipe.test.compare.files if recipe.test.compare else []
        for note in dict.fromkeys(_carry(sources, commands, building, compared)):
            progress.note(note)


def _carry(sources: Sources, commands: str, building: str, compared: list[str]) -> Iterator[str]:
    """A file that `building` does not name may be its output, so it is held back."""
    folder = current_folder(sources)
    inputs = set(scripts.relative_files(building, sources.worktree / folder))
    for file in scripts.relative_files(commands, sources.worktree / folder):
        path = str(folder / file)
        in_environment = any(
            is_environment(sources.worktree / each) for each in Path(path).parents[:-1]
        )
        is_laid_over = any(overlay.path == path for overlay in sources.overlays)
        is_output = file in scripts.outputs(commands) or any(
            fnmatch(str(file), os.path.normpath(each)) for each in compared
        )
        if in_environment or is_laid_over or is_output:
            continue
        if sources.history.is_edited(path):
            yield f"Warning: your edits to {path} are not tested. To test them: --overlay {file}"
        elif not sources.history.is_tracked(path) and not _is_build_output(sources, path):
            sources.overlays += read_overlay(path, sources.repository, sources.worktree)
            sources.carried[path] = file in inputs
            unless = "" if file in inputs else ", unless the build makes it"
            yield f"Carrying the untracked {path} to every point{unless}."


def _is_build_output(sources: Sources, path: str) -> bool:
    """A program left by the user's own build would be the same at every point."""
    with (sources.worktree / path).open("rb") as file:
        if b"\0" in file.read(1024):
            return True
    loose_script = Path(path).suffix in scripts.SCRIPT_SUFFIXES and not sources.history.is_ignored(
        f"{Path(path).parent}/"
    )
    return sources.history.is_ignored(path) and not loose_script
