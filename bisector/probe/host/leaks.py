"""Stops a search whose steps may run the user's code instead of the point's.

Each check raises `UsageError`, with the fix. The probe then never reaches the journal.
"""

import os
import re
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path

from bisector import text
from bisector.errors import UsageError
from bisector.probe.host import pythons
from bisector.probe.host.redirect import Redirect
from bisector.probe.host.shell_text import ShellText

_ISOLATED = r"\bpython[\d.]*['\"]?(\s+-[BbdOqsuv]+|\s+-[WX]\s*\S+)*\s+-[BbdOqsuv]*[IE]"
_EMPTIED = r"\benv\s+(-i|-)\s|(\bunset|\s-u)\s.*\bPYTHONPATH"
_REPLACED = r"""\bPYTHONPATH=(?!\S*\$+[{(]?PYTHONPATH)((?:"[^"]*"|\$\([^)]*\)|[^\s;])*)"""
_SOURCE = r"\.(?:py|pyx|c|cc|cpp|cu|h|hpp|cuh|rs|go|sh)"
_PLACE = re.compile(
    rf"""File "([^"\n]+)", line \d|(?:^|[\s(])([./][^\s:]*{_SOURCE}): ?(?:line )?\d""", re.M
)
_FAILURE_OUTPUT = 1 << 18
_KEEP_HOOK = (
    "Drop -I and -E, and extend PYTHONPATH instead of replacing it: PYTHONPATH=DIR:$PYTHONPATH"
)
_BUILD_IT = "Add a build that makes it in each point's folder, such as --build 'pip install -e .'"


def check_commands(redirect: Redirect, tests: ShellText, env: Mapping[str, str]) -> None:
    """Before tests run: whether they would get round the import hook."""
    for line in tests.lines_with(f"{_ISOLATED}|{_EMPTIED}|{_REPLACED}"):
        for root in _import_roots(redirect, tests, env):
            if not _names_root(line, root, redirect):
                raise UsageError(
                    f"`{line}` would import {redirect.checkout.root / root}, your editable "
                    f"install, at every point. {_KEEP_HOOK}."
                )


def check_hook_ran(redirect: Redirect, tests: ShellText, env: Mapping[str, str]) -> None:
    """After Python has run, under a wrapper that may have reset PYTHONPATH unseen."""
    if not ((redirect.folder / "loaded").exists() or tests.lines_with(f"{_REPLACED}|{_ISOLATED}")):
        for root in _import_roots(redirect, tests, env):
            raise UsageError(
                f"the test command hides PYTHONPATH from Python, which would then import "
                f"{redirect.checkout.root / root}, your editable install, at every point. "
                f"{_KEEP_HOOK}."
            )


def check_search_paths(redirect: Redirect, tests: ShellText, env: Mapping[str, str]) -> None:
    """After the build: whether programs or libraries exist only as the user has built them."""
    for name in ("PATH", "LD_LIBRARY_PATH"):
        for entry in filter(os.path.isabs, os.environ.get(name, "").split(os.pathsep)):
            relative = redirect.relative(entry)
            if relative is None or str(redirect.workspace / relative) not in env.get(name, ""):
                continue
            built = _binaries(redirect.workspace / relative, name)
            only_users = set() if built else _binaries(Path(entry), name)
            named = (w for w in tests.words if "/" not in w and _is_program(Path(entry, w)))
            only_users |= {word for word in named if redirect.checkout.ignores(relative / word)}
            for file in (relative / each for each in sorted(only_users)):
                if not (redirect.checkout.tracks(file) or (redirect.workspace / file).exists()):
                    raise UsageError(
                        f"your {name} leads to {Path(entry, file.name)}, which exists only in your "
                        f"checkout. Add a --build that makes {file}, or take the folder off "
                        f"{name}. If every point should use it, name it in the recipe's `env`."
                    )


def check_imports(redirect: Redirect, *, installs: bool) -> None:
    """After a step: what the import hook could not redirect. `installs`: steps run an installer."""
    checkout = redirect.checkout
    for file in redirect.seen("early"):
        raise UsageError(f"a .pth file imports {file} from your checkout; uninstall the project")
    for file in redirect.seen("compiled"):
        raise UsageError(f"the point imports {file}, built from your checkout. {_BUILD_IT}.")
    for relative in map(Path, redirect.seen("untracked")):
        in_package = any(checkout.tracks(p / "__init__.py") for p in relative.parents)
        in_build = relative.parent.name and checkout.ignores(relative.parent)
        if relative.suffix != ".py" or in_package or in_build:
            raise _only_in_checkout(redirect, relative)
    for file in [] if installs else redirect.seen("installed"):
        site = next(p for p in Path(file).parents if p.name.endswith("-packages"))
        for pointer, _ in pythons.pointers(pythons.Python((site,), ()), checkout.root):
            record = pointer.with_name("RECORD")
            if record.exists() and f"{Path(file).relative_to(site)}," in record.read_text():
                raise UsageError(
                    f"every point would import {file}, a copy installed from your checkout. "
                    "Add --build 'pip install .', or install it with `pip install -e .`."
                )


def check_failures(redirect: Redirect, logs: Iterable[Path], workdir: Path) -> None:
    """After a failure: whether its output shows the user's sources, or misses the user's files."""
    missing = re.compile(rf"{re.escape(str(redirect.workspace))}/([^\s'\":]+)")
    for log in logs:
        output = text.strip_colour(text.tail(log, _FAILURE_OUTPUT))
        for place in dict.fromkeys(match[1] or match[2] for match in _PLACE.finditer(output)):
            relative = redirect.relative(workdir / place)
            if relative and redirect.checkout.tracks(relative):
                raise UsageError(
                    f"a failure ran {redirect.checkout.root / relative}, which is your checkout's "
                    "code and not the point's. Use relative paths in commands, and let child "
                    f"processes inherit PYTHONPATH; or uninstall the project. See {log}"
                )
        for relative in map(Path, missing.findall(output)):
            lacking = (
                os.path.lexists(redirect.checkout.root / relative) and ".so" in relative.suffixes
            )
            if lacking and not any(redirect.workspace.rglob("*.so")):
                raise _only_in_checkout(redirect, relative)


def _only_in_checkout(redirect: Redirect, relative: Path) -> UsageError:
    return UsageError(
        f"the point needs {relative}, which exists only in your checkout. "
        f"{_BUILD_IT}. If the same file suits every point: --overlay {relative}"
    )


def _import_roots(redirect: Redirect, tests: ShellText, env: Mapping[str, str]) -> Iterator[Path]:
    """The checkout's folders in which Python finds packages, with no help from PYTHONPATH."""
    for python in pythons.used_by(tests, env):
        for pointer, path in pythons.pointers(python, redirect.checkout.root):
            # A finder names the packages, and the others their folder.
            root = redirect.relative(path.parent if pointer.suffix == ".py" else path)
            if root and pointer.suffix != ".json":
                yield root


def _names_root(line: str, root: Path, redirect: Redirect) -> bool:
    """Whether the line itself puts the point's folder first, as PYTHONPATH=src:. does."""
    replaced = re.search(_REPLACED, line)
    entries = re.sub("[\"']", "", replaced[1]).split(":") if replaced and replaced[1] else []
    if re.search(_ISOLATED, line):
        entries = []
    if re.search(r"\bpython[\d.]*\s+(-[BEu]\s+)*(-[mc]\b|[\w-]+\.py\b)", line):
        entries.append(".")
    for entry in entries:
        if not ("RECIPE_DIR" in entry or entry.startswith(str(redirect.checkout.root))):
            # A leading variable, as in $PWD/src, is taken for the project's root.
            path = re.sub(r"^(\$+\w+|\$+[({].*[)}]|`.*`)", ".", entry)
            if Path(*(part for part in Path(path).parts if part != "..")) == root:
                return True
    return False


def _binaries(folder: Path, variable: str) -> set[str]:
    files = filter(_is_program, folder.glob("*")) if variable == "PATH" else folder.glob("*.so*")
    return {file.name for file in files if variable != "PATH" or _is_elf(file)}


def _is_program(file: Path) -> bool:
    return os.path.isfile(file) and os.access(file, os.R_OK | os.X_OK)


def _is_elf(file: Path) -> bool:
    with file.open("rb") as opened:
        return opened.read(4) == b"\x7fELF"
