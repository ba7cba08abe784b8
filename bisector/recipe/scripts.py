"""Finds the files that shell commands name, such as `check.sh` in `sh check.sh "$BISECTOR_TEST"`.

What such a script does is as much a part of the recipe as the command that runs it. Nothing here
parses shell syntax properly: a command is split into words, and a word counts if it names a file.
"""

import os
import re
from collections import deque
from collections.abc import Iterator, Sequence
from itertools import accumulate, pairwise
from pathlib import Path

from bisector.recipe.schema import Recipe

# $BISECTOR_RECIPE_DIR/ or ${BISECTOR_RECIPE_DIR}/
_RECIPE_DIR = re.compile(r"\$\{?BISECTOR_RECIPE_DIR\}?/")
# "> out.txt", ">>log" or ">&2". The group is the target.
_REDIRECTION = re.compile(r">>?\s*([^\s;|&)]+|&\d)")
# A Dockerfile's instruction that copies files in: "COPY setup.sh /opt/"
_DOCKERFILE_COPY = re.compile(r"(?im)^\s*(?:COPY|ADD)\s.*")
_MAX_TEXT_BYTES = 1 << 18  # a larger file is unlikely to be a script, and is not read
SCRIPT_SUFFIXES = (".sh", ".bash", ".py", ".pl")


def relative_files(script: str, folder: Path) -> Iterator[Path]:
    """Yields the files inside `folder` that a script run there names, as paths from that folder."""
    for name in _file_names(script):
        path = Path(os.path.normpath(name))
        if not path.is_absolute() and ".." not in path.parts and os.path.isfile(folder / path):
            yield path


def _file_names(script: str) -> Iterator[str]:
    """Yields whatever in a script may be the name of a file.

    The test ID `new.py::test` gives `new.py`, and `python -m a.b` also gives `a.py` and `a/b.py`.
    """
    for before, word in pairwise(["", *words(script)]):
        yield word.partition("::")[0]
        if before in ("-m", "unittest"):
            modules = accumulate(word.split("."), lambda outer, inner: f"{outer}/{inner}")
            yield from (f"{module}.py" for module in modules)


def cd_targets(script: str) -> Iterator[str]:
    """Yields the folders that a script enters with `cd`."""
    return (folder for command, folder in pairwise(words(script)) if command == "cd")


def recipe_files(recipe: Recipe, recipe_dir: Path) -> Iterator[Path]:
    """Yields the files that the recipe uses from the host, and not from a point's checkout."""
    # Hooks run in the recipe's folder, so their relative paths start there.
    hooks = recipe.hooks.scripts
    for path in relative_files(hooks, recipe_dir):
        if _is_program(recipe_dir / path):
            yield recipe_dir / path

    # Steps reach the host's files through $BISECTOR_RECIPE_DIR, or by absolute paths.
    for word in words("\n".join([recipe.commands, hooks, *recipe.env.values()])):
        relative = _RECIPE_DIR.sub("", word)
        if relative != word and os.path.isfile(recipe_dir / relative):
            yield recipe_dir / relative
        elif word.startswith("/") and os.path.isfile(word) and _is_program(Path(word)):
            yield Path(word)

    if recipe.container and recipe.container.dockerfile:
        dockerfile = recipe_dir / recipe.container.dockerfile
        yield dockerfile
        copies = _DOCKERFILE_COPY.findall(dockerfile.read_text(errors="replace"))
        for path in relative_files("\n".join(copies), dockerfile.parent):
            yield dockerfile.parent / path


def named_file_contents(script: str, folders: Sequence[Path]) -> dict[Path, str]:
    """Returns the contents of the small text files that a script names, by their paths.

    Each name is looked up in all `folders`, of which the last must be the recipe's. Shell scripts
    among the files are searched in turn, and `make` counts as naming `Makefile`. The result is only
    a clue to what the script does, and may be incomplete.
    """
    texts: dict[Path, str] = {}
    pending = deque([script])
    while pending:
        for word in dict.fromkeys(words(pending.popleft())):
            name = "Makefile" if word == "make" else expanded(word, folders[-1])
            for file in (folder / name for folder in folders):
                if file not in texts and (content := _read_small_text(file)):
                    texts[file] = _with_shell_variables(content) if name == "Makefile" else content
                    if is_shell_script(file, content):
                        pending.append(content)
    return texts


def is_shell_script(file: Path, content: str) -> bool:
    """Returns whether a file has a shell's suffix, or a first line such as `#!/bin/bash`."""
    return file.suffix in (".sh", ".bash") or bool(re.match(r"#!.*\b(ba|da|z)?sh\b", content))


def expanded(word: str, recipe_dir: Path) -> str:
    """Returns a word with `~` and the caller's variables filled in, as a shell would."""
    word = _RECIPE_DIR.sub(lambda _: f"{recipe_dir}/", word)
    return os.path.expanduser(os.path.expandvars(word))


def _with_shell_variables(makefile: str) -> str:
    """Rewrites make's $(NAME) as the shell's ${NAME}."""
    return re.sub(r"\$\((\w+)\)", r"${\1}", makefile)


def _read_small_text(file: Path) -> str:
    """Returns a file's text, or "" if the file is missing, unreadable, large or binary."""
    if os.path.isfile(file) and os.access(file, os.R_OK) and file.stat().st_size < _MAX_TEXT_BYTES:
        content = file.read_text(errors="replace")
        return "" if "\0" in content else content
    return ""


def outputs(script: str) -> set[Path]:
    """Returns the files that a script redirects output to."""
    return {Path(word.strip("\"'")) for word in _REDIRECTION.findall(script)}


def words(script: str) -> list[str]:
    """Splits a script roughly into words, without quotes and the targets of redirections."""
    unquoted = re.sub(r"""["']""", "", script)
    return re.split(r"[\s;|&()<>=`,]+", _REDIRECTION.sub(" ", unquoted))


def _is_program(path: Path) -> bool:
    """Returns whether a file is a script or is executable.

    The host's other files may be state, such as counters and logs, which is free to change.
    """
    return path.suffix in SCRIPT_SUFFIXES or os.access(path, os.X_OK)
