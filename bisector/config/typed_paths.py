"""Handles the files that the command line names, such as the script in `--run ./test.sh`.

The user types paths from the current folder, but each point has a checkout of its own. So paths are
rewritten to start at the checkout's root, and untracked files are copied to every point.
"""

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

# A folder without git is copied whole only if it stays below both of these limits.
_MAX_FILES = 2000
_MAX_BYTES = 200 << 20


def current_folder(sources: Sources) -> Path:
    """Returns the current folder as a path from the checkout's root. Outside it, that is `.`."""
    here = Path.cwd()
    return here.relative_to(sources.worktree) if here.is_relative_to(sources.worktree) else Path()


def from_root(sources: Sources, path: str) -> str:
    """Rewrites a typed path so that it starts at the checkout's root.

    A path that does not lead from here to a file in the checkout is taken to start there already.
    """
    inside = Path(path).exists() and Path(path).resolve().is_relative_to(sources.worktree)
    return os.path.relpath(path, sources.worktree) if inside else path


def files_to_copy(
    recipe: Recipe, tests: Sequence[str], outputs: Sequence[Path], progress: Progress
) -> list[Path]:
    """Returns the files that each point gets when the current folder is not in a repository.

    The folder may be a home directory, or hold datasets, so only a small one is copied whole.
    """
    here = Path.cwd()
    files = list(islice(plain_files(here, outputs, venvs=False), _MAX_FILES))
    if len(files) < _MAX_FILES and sum(file.stat().st_size for file in files) < _MAX_BYTES:
        return files
    progress.note(
        "This folder is large, so points get only its *.py and the files that the commands name. "
        "Add others with --overlay."
    )
    commands = "\n".join(filter(None, (recipe.build.scripts, recipe.test.run, *tests)))
    named = scripts.relative_files(commands, here)
    return sorted({*here.glob("*.py"), *(here / file for file in named)})


def add_overlays(sources: Sources, recipe: Recipe, options: Options, progress: Progress) -> None:
    """Adds the files of --overlay, and the untracked files that --run and --build name."""
    for spec in options.overlay:
        rev, is_relative, path = spec.partition(":./")  # as in git, REV:./PATH starts from here
        if is_relative:
            spec = f"{rev}:{current_folder(sources) / path}"
        else:
            spec = from_root(sources, spec)
        sources.overlays += read_overlay(spec, sources.repository, sources.worktree)
    if sources.repository and sources.repository.worktree:
        commands = "\n".join(filter(None, (options.run, options.build)))
        # With no build step, no file can be a build's output, so all of them count as inputs.
        build_script = options.build or recipe.build.scripts or commands
        compared = recipe.test.compare.files if recipe.test.compare else []
        for note in dict.fromkeys(_carry_untracked(sources, commands, build_script, compared)):
            progress.note(note)


def _carry_untracked(
    sources: Sources, commands: str, build_script: str, compared: list[str]
) -> Iterator[str]:
    """Adds the untracked files that `commands` name as overlays, and yields notes for the user.

    A file that `build_script` does not name may be an output of the build. A point therefore gets
    it only after the build, and only if the build has not made it. `compared` holds the patterns of
    --compare, whose files the test writes.
    """
    folder = current_folder(sources)
    build_inputs = set(scripts.relative_files(build_script, sources.worktree / folder))
    for file in scripts.relative_files(commands, sources.worktree / folder):
        path = str(folder / file)
        parents = Path(path).parents[:-1]
        is_in_environment = any(is_environment(sources.worktree / parent) for parent in parents)
        is_overlay = any(overlay.path == path for overlay in sources.overlays)
        is_redirected_to = file in scripts.outputs(commands)
        is_compared = any(fnmatch(str(file), os.path.normpath(pattern)) for pattern in compared)
        if is_in_environment or is_overlay or is_redirected_to or is_compared:
            continue
        if sources.history.is_edited(path):
            yield f"Warning: your edits to {path} are not tested. To test them: --overlay {file}"
        elif not sources.history.is_tracked(path) and not _is_build_output(sources, path):
            sources.overlays += read_overlay(path, sources.repository, sources.worktree)
            sources.carried[path] = file in build_inputs
            unless = "" if file in build_inputs else ", unless the build makes it"
            yield f"Carrying the untracked {path} to every point{unless}."


def _is_build_output(sources: Sources, path: str) -> bool:
    """Returns whether an untracked file seems to come from the user's own build.

    Such a file must not be carried, or every point would test the same program. A binary counts,
    and so does a file that git ignores, except for a script in a folder that git does not ignore.
    """
    with (sources.worktree / path).open("rb") as file:
        if b"\0" in file.read(1024):
            return True
    is_script = Path(path).suffix in scripts.SCRIPT_SUFFIXES
    if is_script and not sources.history.is_ignored(f"{Path(path).parent}/"):
        return False
    return sources.history.is_ignored(path)
