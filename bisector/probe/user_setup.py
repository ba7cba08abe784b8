"""Finds what steps on the host would share with the user: their checkout and their Python.

It reads the recipe's commands, and the scripts that those name, for signs of which Python
environments they use or install into. Each point then gets its own counterpart of those.
"""

import os
import re
import shutil
from collections.abc import Iterable, Iterator
from pathlib import Path
from threading import Lock

from bisector.probe.job import Context, Setup
from bisector.probe.python import user_python
from bisector.probe.python.private_copy import PrivateCopy
from bisector.probe.python.project import InstalledProject
from bisector.probe.python.user_python import UserPython
from bisector.probe.user_checkout import UserCheckout
from bisector.recipe import scripts
from bisector.runners import RUNNERS

_PROJECT_FILES = "setup.py", "pyproject.toml", "*/setup.py", "*/pyproject.toml"
# The start of a line that is no comment, and that does not install into a --target folder.
_LINE = r"(?m)^(?![ \t]*#|.*--target).*?"
# These are generous, since a false match costs only the time to make an environment.
_USES_PIP = re.compile(rf"{_LINE}(?<!uv )(?<![\w/])(pip[\d.]*|flit|maturin|setup\.py)\b")
_USES_ANY_INSTALLER = re.compile(rf"{_LINE}\b(pip[\d.]*|uv|poetry|pdm|hatch|conda|(micro)?mamba)\b")


class UserSetup:
    """What is known of the user's set-up. Owns the cached copies of their Python environments."""

    def __init__(self, setup: Setup) -> None:
        self.setup = setup
        root = setup.checkout
        self.checkout: UserCheckout | None = None
        # The user's checkout may be on another machine, if this one is a cluster's worker.
        if root and setup.has_history and (root / ".git").exists():
            self.checkout = UserCheckout(root)
        # The environments that each point replaces, with the project's install in each, if any.
        self.pythons: list[tuple[UserPython, InstalledProject | None]] = []
        self.copies: dict[Path, PrivateCopy] = {}  # by prefix
        recipe = setup.recipe
        self.commands = f"{recipe.commands}\n{RUNNERS[recipe.test.runner].default_command}"
        self.texts: dict[Path, str] = {}  # the content of each file that the commands name
        self.links: dict[str, str] = {}  # the target of each named program that is a link
        self._is_discovered = False
        self._lock = Lock()

    def discover(self, sources: Path, context: Context) -> None:
        """Fills in `texts`, `links` and `pythons` from the first point that is checked out."""
        with self._lock:
            if not self._is_discovered:
                context.announce("looking at your Python environment")
                self.texts = scripts.named_file_contents(self.commands, [sources, *self._folders])
                self.links = dict(_links_on_path(self._words()))
                self.pythons = list(self._pythons_to_replace(sources))
                self._is_discovered = True

    def copy_of(self, python: UserPython, context: Context) -> PrivateCopy:
        """Returns the cached copy of an environment, which is made or updated on first use."""
        with self._lock:
            if python.prefix not in self.copies:
                context.announce(f"copying {python.prefix} into the cache")
                checkout = self.checkout.root if self.checkout else None
                self.copies[python.prefix] = PrivateCopy(python, checkout, context.cancel)
            return self.copies[python.prefix]

    def warnings(self) -> list[str]:
        """Returns a warning for each of the user's environments that changed during the search."""
        reports = [copy.change_warning() for copy in list(self.copies.values())]
        return [report for report in reports if report]

    def close(self) -> None:
        for copy in self.copies.values():
            copy.close()

    def _pythons_to_replace(
        self, sources: Path
    ) -> Iterator[tuple[UserPython, InstalledProject | None]]:
        """Yields the user's environments of which each point needs its own.

        That is so if a step may install into one, if it has the project installed, or if a command
        names it by a relative path such as `.venv/bin/python`.
        """
        setup = self.setup
        recipe = setup.recipe
        text = "\n".join([self.commands, *self.texts.values()]).replace("\\\n", " ")
        installs_packages = bool(recipe.driver.package or (setup.mix and setup.mix.has_packages))
        is_python_project = any(any(sources.glob(name)) for name in _PROJECT_FILES)
        builds_package = bool(recipe.build.scripts) and is_python_project
        uses_pip = installs_packages or bool(_USES_PIP.search(text))
        may_install = uses_pip or builds_package or bool(_USES_ANY_INSTALLER.search(text))
        may_use_python = "/bin/" in text or (self.checkout and self.checkout.has_python)
        if not (may_install or may_use_python):  # asking Python takes a tenth of a second
            return

        # Leave out the environment of an installer that pipx has linked. The installer needs its
        # own packages, and no step installs into that environment.
        linked = (
            target for name, target in self.links.items() if not _USES_ANY_INSTALLER.search(name)
        )
        pythons = user_python.pythons_in_use([*self._words(), *linked], self._folders)
        builds_in_system = builds_package and all(python.is_system for python in pythons)
        # The system's Python can be large to copy, and tools like uv do not install into it.
        may_install_in_system = uses_pip or builds_in_system or "--system" in text
        for python in pythons:
            drivers = recipe.driver.package
            project = InstalledProject(python, self.checkout, drivers) if self.checkout else None
            is_at_risk = may_install_in_system if python.is_system else may_install
            is_relative = any(name[0] not in "/~$" for name in python.spellings)
            if is_at_risk or project or is_relative:
                yield python, project or None

    @property
    def _folders(self) -> list[Path]:
        """The user's folders in which to look for the files that commands name."""
        root = self.setup.checkout
        recipe_dir = self.setup.recipe_dir
        if root and root.is_dir():
            return [root, root / self.setup.recipe.test.workdir, recipe_dir]
        return [recipe_dir]

    def _words(self) -> list[str]:
        """Returns the words of commands, scripts and variables that could name an environment.

        In a Python script, only the first line can do that.
        """
        texts = (
            content.partition("\n")[0] if file.suffix == ".py" else content
            for file, content in self.texts.items()
        )
        text = " ".join([self.commands, *texts, *self.setup.recipe.env.values()])
        return scripts.words(re.sub(r":|#!", " ", text))


def _links_on_path(words: Iterable[str]) -> Iterator[tuple[str, str]]:
    """Yields each word that names a symbolic link on the PATH, with the link's target.

    pipx, `uv tool` and `npm link` install their programs as such links.
    """
    for name in sorted({word for word in words if re.fullmatch(r"[\w.+-]+", word)}):
        is_python = re.fullmatch(r"(python|pip)[\d.]*", name)  # a link in any virtual environment
        if not is_python and (program := shutil.which(name)) and os.path.islink(program):
            yield name, os.path.realpath(program)
