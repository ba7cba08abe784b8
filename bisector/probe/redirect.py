"""Turns what leads into the user's checkout towards a point's sources.

The user's checkout also holds what they have built there. That belongs to one commit, so no other
point may use it; and a point that would have to do without it is no fair test.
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

_PROGRAM_PATHS = ("PATH", "LD_LIBRARY_PATH")
_SEARCH_PATHS = (
    *(*_PROGRAM_PATHS, "PYTHONPATH", "NODE_PATH", "PERL5LIB"),
    *("CPATH", "LIBRARY_PATH", "PKG_CONFIG_PATH", "CMAKE_PREFIX_PATH"),
)
_PROJECT_ROOT = re.compile(r"(?!CI_|GIT|BISECTOR_)\w+_(HOME|ROOT)")  # such as TT_METAL_HOME
# These take the user's own copy on purpose, as in `cp ~/project/tests/test_new.py tests/`.
_COMMAND = r"(?m)(?:^|[;&|(])\s*"
_READING = re.compile(
    rf"{_COMMAND}(?:(?:cp|rsync|ln) [^;&|\n]* (?=[^\s;&|])|(?:cat|cmp|diff)\s[^;&|>\n]*"
    r"|git\s[^;&|>\n]*\s(?:show|cat-file|archive|diff|log|format-patch)\b[^;&|>\n]*)"
)
# What these name is the step's own to make or change, though git does not track it.
_WRITING = re.compile(
    rf"{_COMMAND}(?:rm|mkdir|mv|touch|cd|pushd|make|ninja|cmake)\s([^;&|\n]*)|>>?\s*([^\s;&|)]+)"
)
_ASSIGNMENT = re.compile(r"""(\w+)=["']?([/~][^\s;"']*|\$\{?HOME[^\s;"']*)""")
# A line of Python's traceback, or of pytest's.
_FRAME = re.compile(r"""File "(/[^"\n]+)", line \d|^([./][^\s:]*\.py):\d+: """, re.M)


class Redirect:
    """For one workspace. Relative paths are from the checkout's root."""

    def __init__(
        self,
        user: UserSetup,
        checkout: UserCheckout,
        point: Point,
        sources: Path,
        pythons: Sequence[PointPython],
    ) -> None:
        self._setup, self._checkout, self._point = user.setup, checkout, point
        self._sources, self._pythons = sources, pythons
        self._program_folders: list[Path] = []  # on the user's search paths, and built by them
        named = "\n".join([user.commands, *user.setup.recipe.env.values(), *user.texts.values()])
        self._named = dict(self._named_paths(named))

    @property
    def has_users_build(self) -> bool:
        """With nothing to build, what the user has built at this very commit is the point's."""
        return not self._setup.recipe.build.scripts and self._checkout.is_at(self._point)

    def moves(self, relative: Path) -> bool:
        """Whether the point has its own file or folder there."""
        return self._checkout.tracks(relative) or not self.has_users_build

    def places(self) -> dict[str, str]:
        """What to put for each full path into the checkout that a command or a script has."""
        return {word: str(self._sources / path) for word, path in self._named.items()}

    def import_roots(self) -> set[Path]:
        """The folders in which Python finds the project's packages."""
        is_package = self._checkout.tracks
        return {f.parent if is_package(f / "__init__.py") else f for f in self._import_folders()}

    def link(self, target: str) -> str:
        relative = self._checkout.relative(target) if os.path.isabs(target) else None
        return str(self._sources / relative) if relative and self.moves(relative) else target

    def variable(self, name: str, value: str) -> str:
        if name in _SEARCH_PATHS:
            entries = (self._in_place_of(entry, name) for entry in value.split(os.pathsep))
            return os.pathsep.join(new for each in entries for new in each)
        # Commands that name such a variable use it to reach the user's untracked scripts.
        if _PROJECT_ROOT.fullmatch(name) and name not in self._setup.recipe.commands:
            moved = self._in_place_of(value, name)
            return moved[0] if len(moved) == 1 else value
        return value

    def carry_files(self) -> None:
        """A script looks for its helpers beside itself, so those come along."""
        checkout = self._checkout
        paths: list[Path] = []
        for script in filter(self._is_script, self._named.values()):
            beside = (
                p
                for s in scripts.SCRIPT_SUFFIXES
                for p in checkout.untracked(script.parent, f"*{s}")
            )
            paths += script, *(path for path in beside if not checkout.ignores(path))
        for folder in () if self._setup.recipe.build.scripts else self._import_folders():
            paths += checkout.untracked(folder, "*.egg-info/*")  # `setup.py develop` leaves these
            if (built := checkout.built_modules(folder)) and self.has_users_build:
                paths += built
        for path in paths:
            OverlayFile.read(checkout.root, str(path)).carry(self._sources)

    def require_own_build(self) -> None:
        """After the first tests, since those may build too."""
        for folder in self._program_folders:
            if not (self._sources / folder).exists():
                raise UsageError(
                    f"your PATH or LD_LIBRARY_PATH leads to {self._checkout.root / folder}, which "
                    f"exists only in your checkout. Add a --build that makes {folder}, or take it "
                    "off the search path. To use it at every point, name it in the recipe's `env`."
                )
        built = [] if self._setup.recipe.build.scripts else list(self._built_by_user())
        if built and not any(own.exists() for _, own, _ in built) and not self.has_users_build:
            users, _, other_way = built[0]
            raise UsageError(
                f"{users} comes from your own build, so it cannot stand for other commits. Add a "
                f"build that makes it at each point, such as --build 'pip install -e .'. "
                f"{other_way}"
            )

    def refuse_users_code(self, results: Sequence[Observation], workdir: Path) -> None:
        """A script that we do not see may activate the user's environment, or name their files."""
        frames = (one or other for each in results for one, other in _FRAME.findall(each.detail))
        for file in map(workdir.joinpath, dict.fromkeys(frames)):
            relative = None if self._is_recipes_own(file) else self._checkout.relative(file)
            if relative and self._checkout.tracks(relative) and not self.has_users_build:
                raise UsageError(
                    f"a failure ran {self._checkout.root / relative}, which is your checkout's "
                    "code and not the point's. Have the test use relative paths and plain `python`."
                )

    def _in_place_of(self, entry: str, variable: str) -> list[str]:
        relative = self._checkout.relative(entry) if os.path.isabs(entry) else None
        if relative is None or not self.moves(relative):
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
        return [own, entry]  # it may be the build's to make, or hold the user's own scripts

    def _import_folders(self) -> set[Path]:
        """Those from which the user's Python imports."""
        entries = filter(os.path.isabs, os.environ.get("PYTHONPATH", "").split(os.pathsep))
        editable = (python.project.folders for python in self._pythons if python.project)
        return set(filter(None, map(self._checkout.relative, entries))).union(*editable)

    def _built_by_user(self) -> Iterator[tuple[Path, Path, str]]:
        """What Python would import from the user's build; its place at the point; and a way out."""
        checkout = self._checkout
        for folder in self._import_folders():
            is_output = not checkout.tracks(folder) and checkout.ignores(folder)
            for path in [folder] if is_output else checkout.built_modules(folder):
                if (checkout.root / path).exists():
                    other_way = f"If the same file suits every point: --overlay {path}"
                    yield checkout.root / path, self._sources / path, other_way
        for python in self._pythons:
            for name in python.project.generated if python.project else ():
                other_way = "If the tests can do without it: --build true"
                yield python.user.sites[0] / name, python.site / name, other_way

    def _named_paths(self, text: str) -> Iterator[tuple[str, Path]]:
        """Scripts, all that is tracked, and outputs. Any other file is meant as it is, as data."""
        assigned = dict(_ASSIGNMENT.findall(text))
        operands = (" ".join(each) for each in _WRITING.findall(text))
        written = set(scripts.words(" ".join(operands)))
        outputs = [f"{word}/" for word in self._outputs(written)]
        unread = re.sub(r":-([^}]*)}", r" \1 ", _READING.sub(" ", text)).replace(":", " ")
        for word in dict.fromkeys([*scripts.words(unread), *sorted(written)]):
            spelled = Template(word).safe_substitute(assigned)
            path = Path(scripts.expanded(spelled, self._setup.recipe_dir))
            # $PWD is the point's folder anyway, and the recipe's folder is named on purpose. Only
            # a Python script there must move, since Python imports the packages beside it.
            is_spelled_out = spelled.startswith(("/", "~", "$HOME/", "${HOME}/"))
            is_python = "RECIPE_DIR" in word and path.suffix == ".py"
            if not (is_spelled_out or is_python) or self._is_recipes_own(path):
                continue
            if not (relative := self._checkout.relative(path)):
                continue
            is_output = f"{word}/".startswith(tuple(outputs))
            if is_output or self._checkout.tracks(relative) or self._is_script(relative):
                yield word, relative

    def _outputs(self, written: Iterable[str]) -> Iterator[str]:
        for word in filter(None, written):
            relative = self._checkout.relative(scripts.expanded(word, self._setup.recipe_dir))
            if relative and not self._checkout.tracks(relative):
                yield word.rstrip("/")

    def _is_script(self, path: Path) -> bool:
        start = home.start_of(self._checkout.root / path)
        return bool(start) and (path.suffix in scripts.SCRIPT_SUFFIXES or start.startswith(b"#!"))

    def _is_recipes_own(self, file: Path) -> bool:
        """A folder that is made for the recipe holds none of the project's code."""
        return file.parent == self._setup.recipe_dir != self._checkout.root
