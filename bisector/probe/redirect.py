"""Redirects paths that lead into the user's checkout to the same place in a point's checkout.

With PYTHONPATH=~/project/src, for example, every point would import the user's own code and give
the same result. So each point gets its own `src` in that variable.

The user's checkout also holds what they have built there. That belongs to one commit, so no other
point may use it. If the tests need it and the point has not built its own, the search stops.
"""

import os
import re
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from string import Template

from bisector.errors import UsageError
from bisector.model import Observation, Point
from bisector.probe.python.point_python import PointPython
from bisector.probe.user_checkout import UserCheckout
from bisector.probe.user_setup import UserSetup
from bisector.recipe import scripts
from bisector.sources.overlays import OverlayFile
from bisector.storage import home

_PROGRAM_PATHS = ("PATH", "LD_LIBRARY_PATH")  # the search paths for compiled files
_SEARCH_PATHS = (
    *(*_PROGRAM_PATHS, "PYTHONPATH", "NODE_PATH", "PERL5LIB"),
    *("CPATH", "LIBRARY_PATH", "PKG_CONFIG_PATH", "CMAKE_PREFIX_PATH"),
)
_PROJECT_ROOT = re.compile(r"(?!CI_|GIT|BISECTOR_)\w+_(HOME|ROOT)")  # such as TT_METAL_HOME
_COMMAND = r"(?m)(?:^|[;&|(])\s*"  # where a shell command starts
# These commands read the user's own copy on purpose, as in `cp ~/project/tests/test_new.py tests/`.
_READING = re.compile(
    rf"{_COMMAND}(?:(?:cp|rsync|ln) [^;&|\n]* (?=[^\s;&|])|(?:cat|cmp|diff)\s[^;&|>\n]*"
    r"|git\s[^;&|>\n]*\s(?:show|cat-file|archive|diff|log|format-patch)\b[^;&|>\n]*)"
)
# These commands make or change the paths that they name, so even untracked ones are redirected.
_WRITING = re.compile(
    rf"{_COMMAND}(?:rm|mkdir|mv|touch|cd|pushd|make|ninja|cmake)\s([^;&|\n]*)"
    r"|(?:>>?\s*|\s-o\s+|\s--output[= ])([^\s;&|)]+)"
)
# A shell variable that is set to a full path.
_ASSIGNMENT = re.compile(r"""(\w+)=["']?([/~][^\s;"']*|\$\{?HOME[^\s;"']*)""")
# A line of Python's traceback, or of pytest's.
_FRAME = re.compile(r"""File "(/[^"\n]+)", line \d|^([./][^\s:]*\.py):\d+: """, re.M)


class Redirect:
    """Redirects the paths of one workspace. Relative paths are from a checkout's root."""

    def __init__(
        self,
        user: UserSetup,
        checkout: UserCheckout,
        point: Point,
        sources: Path,
        pythons: Sequence[PointPython],
    ) -> None:
        self._setup = user.setup
        self._checkout = checkout  # the user's
        self._point = point
        self._sources = sources  # the point's checkout
        self._pythons = pythons
        # The folders on the user's search paths that hold programs of the user's own build.
        self._program_folders: list[Path] = []
        named = "\n".join([user.commands, *user.setup.recipe.env.values(), *user.texts.values()])
        self._named = dict(self._named_paths(named))  # the paths to redirect, by their spelling

    @property
    def may_use_users_build(self) -> bool:
        """Whether the recipe has no build step, and the user's checkout is at this very point."""
        return not self._setup.recipe.build.scripts and self._checkout.is_at(self._point)

    def applies_to(self, relative: Path) -> bool:
        """Whether the point must use its own file or folder at this path, and not the user's."""
        return self._checkout.tracks(relative) or not self.may_use_users_build

    def places(self) -> dict[str, str]:
        """Returns a replacement for each full path into the checkout in a command or a script."""
        return {word: str(self._sources / path) for word, path in self._named.items()}

    def import_roots(self) -> set[Path]:
        """Returns the folders in which Python finds the project's packages."""
        return {
            folder.parent if self._checkout.tracks(folder / "__init__.py") else folder
            for folder in self._import_folders()
        }

    def link(self, target: str) -> str:
        """Returns the target that a symbolic link should have at this point."""
        relative = self._checkout.relative(target) if os.path.isabs(target) else None
        return str(self._sources / relative) if relative and self.applies_to(relative) else target

    def variable(self, name: str, value: str) -> str:
        """Returns the value that one of the user's variables should have at this point."""
        if name in _SEARCH_PATHS:
            entries = (self._replacements_for(entry, name) for entry in value.split(os.pathsep))
            return os.pathsep.join(new for each in entries for new in each)
        # Leave the variable alone if a command names it, to reach the user's untracked scripts.
        if _PROJECT_ROOT.fullmatch(name) and name not in self._setup.recipe.commands:
            moved = self._replacements_for(value, name)
            return moved[0] if len(moved) == 1 else value
        return value

    def carry_files(self) -> None:
        """Copies into the point's checkout the user's files that the redirected paths need."""
        checkout = self._checkout
        paths: list[Path] = []
        for script in filter(self._is_script, self._named.values()):
            paths.append(script)
            for suffix in scripts.SCRIPT_SUFFIXES:  # a script looks for its helpers beside itself
                helpers = checkout.untracked(script.parent, f"*{suffix}")
                paths += [path for path in helpers if not checkout.ignores(path)]
        if not self._setup.recipe.build.scripts:
            for folder in self._import_folders():
                paths += checkout.untracked(folder, "*.egg-info/*")  # left by `setup.py develop`
                built = checkout.built_modules(folder)
                if built and self.may_use_users_build:
                    paths += built
        for path in paths:
            OverlayFile.read(checkout.root, str(path)).write_backdated(self._sources)

    def require_own_build(self) -> None:
        """Raises `UsageError` if the point lacks something that only the user's own build made.

        Call this after the first tests, since those may build too.
        """
        for folder in self._program_folders:
            if not (self._sources / folder).exists():
                raise UsageError(
                    f"your PATH or LD_LIBRARY_PATH leads to {self._checkout.root / folder}, which "
                    f"exists only in your checkout. Add a --build that makes {folder}, or take it "
                    "off the search path. To use it at every point, name it in the recipe's `env`."
                )
        if self._setup.recipe.build.scripts:
            return
        built = list(self._built_by_user())
        if built and not any(own.exists() for _, own, _ in built) and not self.may_use_users_build:
            users_file, _, alternative = built[0]
            raise UsageError(
                f"{users_file} comes from your own build, so it cannot stand for other commits. "
                "Add a build that makes it at each point, such as --build 'pip install -e .'. "
                f"{alternative}"
            )

    def refuse_users_code(self, results: Sequence[Observation], workdir: Path) -> None:
        """Raises `UsageError` if a traceback shows that a test ran code of the user's checkout.

        A script that we cannot see may activate the user's environment, or name their files.
        """
        frames = (one or other for each in results for one, other in _FRAME.findall(each.detail))
        for file in map(workdir.joinpath, dict.fromkeys(frames)):
            relative = None if self._belongs_to_recipe(file) else self._checkout.relative(file)
            if relative and self._checkout.tracks(relative) and not self.may_use_users_build:
                raise UsageError(
                    f"a failure ran {self._checkout.root / relative}, which is your checkout's "
                    "code and not the point's. Have the test use relative paths and plain `python`."
                )

    def _replacements_for(self, entry: str, variable: str) -> list[str]:
        """Returns the entries that take the place of one entry of a search path."""
        relative = self._checkout.relative(entry) if os.path.isabs(entry) else None
        if relative is None or not self.applies_to(relative):
            return [entry]
        own = str(self._sources / relative)
        if self._checkout.tracks(relative):
            return [own]
        if variable == "PYTHONPATH" and self._checkout.ignores(relative):
            return [own]
        is_compiled = (home.start_of(file, 4) == b"\x7fELF" for file in Path(entry).glob("*"))
        if variable in _PROGRAM_PATHS and any(is_compiled):
            self._program_folders.append(relative)
            return [own]
        return [own, entry]  # the build may make the folder, or it may hold the user's scripts

    def _import_folders(self) -> set[Path]:
        """Returns the checkout's folders that PYTHONPATH or an editable install imports from."""
        entries = filter(os.path.isabs, os.environ.get("PYTHONPATH", "").split(os.pathsep))
        on_pythonpath = set(filter(None, map(self._checkout.relative, entries)))
        editable = (python.project.folders for python in self._pythons if python.project)
        return on_pythonpath.union(*editable)

    def _built_by_user(self) -> Iterator[tuple[Path, Path, str]]:
        """Yields what Python would import from the user's own build.

        Each item has the user's path, the point's path, and advice for those who want no build.
        """
        checkout = self._checkout
        for folder in self._import_folders():
            is_output = not checkout.tracks(folder) and checkout.ignores(folder)
            for path in [folder] if is_output else checkout.built_modules(folder):
                if (checkout.root / path).exists():
                    alternative = f"If the same file suits every point: --overlay {path}"
                    yield checkout.root / path, self._sources / path, alternative
        for python in self._pythons:
            for name in python.project.generated if python.project else ():
                alternative = "If the tests can do without it: --build true"
                yield python.user.sites[0] / name, python.site / name, alternative

    def _named_paths(self, text: str) -> Iterator[tuple[str, Path]]:
        """Yields each word of `text` that must be redirected, with its path from the checkout.

        Those are the full paths of scripts, of tracked files and of outputs. Any other file is
        taken to be data, which every point reads from the user's checkout.
        """
        assigned = dict(_ASSIGNMENT.findall(text))
        operands = (" ".join(each) for each in _WRITING.findall(text))
        written = set(scripts.words(" ".join(operands)))
        outputs = [f"{word}/" for word in self._outputs(written)]
        rest = _READING.sub(" ", text)
        # Make separate words of the default in ${NAME:-default}, and of a search path's entries.
        rest = re.sub(r":-([^}]*)}", r" \1 ", rest).replace(":", " ")
        for word in dict.fromkeys([*scripts.words(rest), *sorted(written)]):
            spelled = Template(word).safe_substitute(assigned)
            path = Path(scripts.expanded(spelled, self._setup.recipe_dir))
            # $PWD is the point's folder anyway, and the recipe's folder is named on purpose. Only
            # a Python script there must move, since Python imports the packages beside it.
            is_spelled_out = spelled.startswith(("/", "~", "$HOME/", "${HOME}/"))
            is_python = "RECIPE_DIR" in word and path.suffix == ".py"
            if not (is_spelled_out or is_python) or self._belongs_to_recipe(path):
                continue
            if not (relative := self._checkout.relative(path)):
                continue
            is_output = f"{word}/".startswith(tuple(outputs))
            if is_output or self._checkout.tracks(relative) or self._is_script(relative):
                yield word, relative

    def _outputs(self, written: Iterable[str]) -> Iterator[str]:
        """Yields those of the written paths that lie in the user's checkout but are untracked."""
        for word in filter(None, written):
            relative = self._checkout.relative(scripts.expanded(word, self._setup.recipe_dir))
            if relative and not self._checkout.tracks(relative):
                yield word.rstrip("/")

    def _is_script(self, path: Path) -> bool:
        start = home.start_of(self._checkout.root / path)
        return bool(start) and (path.suffix in scripts.SCRIPT_SUFFIXES or start.startswith(b"#!"))

    def _belongs_to_recipe(self, file: Path) -> bool:
        """Whether the file is in a folder made for the recipe, which has no code of the project."""
        recipe_dir = self._setup.recipe_dir
        return file.parent == recipe_dir and recipe_dir != self._checkout.root
