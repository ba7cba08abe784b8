"""The files that a recipe's commands name. Their contents are as much the recipe as its text."""

import os
import re
from collections.abc import Iterator, Sequence
from itertools import accumulate, pairwise
from pathlib import Path

from bisector.recipe.schema import Recipe

_RECIPE_DIR = re.compile(r"\$\{?BISECTOR_RECIPE_DIR\}?/")
_REDIRECTION = re.compile(r">>?\s*([^\s;|&)]+|&\d)")
_SMALL_BYTES = 1 << 18
SCRIPT_SUFFIXES = (".sh", ".bash", ".py", ".pl")


def relative_files(script: str, folder: Path) -> Iterator[Path]:
    """The files in `folder` that a script run there names, as paths from it."""
    for name in _file_names(script):
        path = Path(os.path.normpath(name))
        if not path.is_absolute() and ".." not in path.parts and os.path.isfile(folder / path):
            yield path


def _file_names(script: str) -> Iterator[str]:
    """Also the file of a test ID, such as new.py::test, and of what follows `python -m`."""
    for before, word in pairwise(["", *words(script)]):
        yield word.partition("::")[0]
        if before in ("-m", "unittest"):
            modules = accumulate(word.split("."), lambda outer, inner: f"{outer}/{inner}")
            yield from (f"{module}.py" for module in modules)


def entered_folders(script: str) -> Iterator[str]:
    return (folder for command, folder in pairwise(words(script)) if command == "cd")


def recipe_files(recipe: Recipe, recipe_dir: Path) -> Iterator[Path]:
    """The files outside the checkout that the recipe's steps use."""
    hooks = "\n".join(filter(None, recipe.hooks.model_dump().values()))
    yield from (
        recipe_dir / path for path in relative_files(hooks, recipe_dir) if _runs(recipe_dir / path)
    )

    for word in words("\n".join([recipe.commands, hooks, *recipe.env.values()])):
        if (inside := _RECIPE_DIR.sub("", word)) != word and os.path.isfile(recipe_dir / inside):
            yield recipe_dir / inside
        elif word.startswith("/") and os.path.isfile(word) and _runs(Path(word)):
            yield Path(word)

    if recipe.container and recipe.container.dockerfile:
        dockerfile = recipe_dir / recipe.container.dockerfile
        yield dockerfile
        copies = re.findall(r"(?im)^\s*(?:COPY|ADD)\s.*", dockerfile.read_text(errors="replace"))
        yield from (
            dockerfile.parent / p for p in relative_files("\n".join(copies), dockerfile.parent)
        )


def named_texts(script: str, folders: Sequence[Path]) -> dict[Path, str]:
    """The small text files that a script names from any of these folders, and that those name.

    The last folder is the recipe's. What the files say is a clue to what the script does, and no
    more: it need not be complete.
    """
    texts: dict[Path, str] = {}
    waiting = [script]
    for each in waiting:  # it grows
        for word in dict.fromkeys(words(each)):
            name = "Makefile" if word == "make" else expanded(word, folders[-1])
            for file in (folder / name for folder in folders):
                if file not in texts and (content := _small_text(file)):
                    texts[file] = _as_shell(content) if name == "Makefile" else content
                    if is_shell_script(file, content):
                        waiting.append(content)
    return texts


def is_shell_script(file: Path, content: str) -> bool:
    return file.suffix in (".sh", ".bash") or bool(re.match(r"#!.*\b(ba|da|z)?sh\b", content))


def expanded(word: str, recipe_dir: Path) -> str:
    """With `~` and the caller's variables filled in, as a shell would."""
    word = _RECIPE_DIR.sub(lambda _: f"{recipe_dir}/", word)
    return os.path.expanduser(os.path.expandvars(word))


def _as_shell(makefile: str) -> str:
    return re.sub(r"\$\((\w+)\)", r"${\1}", makefile)


def _small_text(file: Path) -> str:
    if os.path.isfile(file) and os.access(file, os.R_OK) and file.stat().st_size < _SMALL_BYTES:
        content = file.read_text(errors="replace")
        return "" if "\0" in content else content
    return ""


def outputs(script: str) -> set[Path]:
    """The files that it redirects output to."""
    return {Path(word.strip("\"'")) for word in _REDIRECTION.findall(script)}


def words(script: str) -> list[str]:
    unquoted = re.sub(r"""["']""", "", script)
    return re.split(r"[\s;|&()<>=`,]+", _REDIRECTION.sub(" ", unquoted))


def _runs(path: Path) -> bool:
    """Other files of the host are state, such as counters and logs, and may change."""
    return path.suffix in SCRIPT_SUFFIXES or os.access(path, os.X_OK)
