"""What steps on the host would share with the user: their checkout and their Python."""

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
# A match costs only the time to make an environment, so it errs on that side.
_LINE = r"(?m)^(?![ \t]*#|.*--target).*?"
_USES_PIP = re.compile(rf"{_LINE}(?<!uv )(?<![\w/])(pip[\d.]*|flit|maturin|setup\.py)\b")
_USES_OTHERS = re.compile(rf"{_LINE}\b(pip[\d.]*|uv|poetry|pdm|hatch|conda|(micro)?mamba)\b")


class UserSetup:
    """Found out as the first workspace is laid out. Owns the copies of environments."""

    def __init__(self, setup: Setup) -> None:
        self.setup = setup
        root = setup.checkout
        is_here = root and setup.has_history and (root / ".git").exists()
        self.checkout = UserCheckout(root) if root and is_here else None
        self.pythons: list[tuple[UserPython, InstalledProject | None]] = []  # for points to replace
        self.copies: dict[Path, PrivateCopy] = {}  # by prefix
        recipe = setup.recipe
        self.commands = f"{recipe.commands}\n{RUNNERS[recipe.test.runner].default_command}"
        self.texts: dict[Path, str] = {}  # of the files that the commands name
        self.links: dict[str, str] = {}  # links on the PATH, with their targets
        self._has_looked = False
        self._lock = Lock()

    def look(self, sources: Path, context: Context) -> None:
        with self._lock:
            if not self._has_looked:
                context.announce("looking at your Python environment")
                self.texts = scripts.named_texts(self.commands, [sources, *self._folders])
                self.links = dict(_links_on_path(self._words()))
                self.pythons = list(self._pythons_to_replace(sources))
                self._has_looked = True

    def copy_of(self, python: UserPython, context: Context) -> PrivateCopy:
        with self._lock:
            if python.prefix not in self.copies:
                context.announce(f"copying {python.prefix} into the cache")
                checkout = self.checkout.root if self.checkout else None
                self.copies[python.prefix] = PrivateCopy(python, checkout, context.cancel)
            return self.copies[python.prefix]

    def warnings(self) -> list[str]:
        return list(filter(None, map(PrivateCopy.report, list(self.copies.values()))))

    def close(self) -> None:
        for copy in self.copies.values():
            copy.close()

    def _pythons_to_replace(
        self, sources: Path
    ) -> Iterator[tuple[UserPython, InstalledProject | None]]:
        """Those that steps may install into, that have the project, or that have relative names."""
        setup, recipe = self.setup, self.setup.recipe
        text = "\n".join([self.commands, *self.texts.values()]).replace("\\\n", " ")
        has_plan = bool(recipe.driver.package or (setup.mix and setup.mix.has_packages))
        is_python_project = any(any(sources.glob(name)) for name in _PROJECT_FILES)
        builds_package = bool(recipe.build.scripts) and is_python_project
        uses_pip = has_plan or bool(_USES_PIP.search(text))
        may_install = uses_pip or builds_package or bool(_USES_OTHERS.search(text))
        may_use_python = "/bin/" in text or (self.checkout and self.checkout.has_python)
        if not (may_install or may_use_python):  # asking Python takes a tenth of a second
            return

        # An installer that pipx has linked needs its own packages, and no step installs into it.
        linked = (target for name, target in self.links.items() if not _USES_OTHERS.search(name))
        pythons = user_python.in_use([*self._words(), *linked], self._folders)
        builds_in_system = builds_package and all(python.is_system for python in pythons)
        # The system's Python can be large, and uv and its like keep to environments.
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
        """The user's own, from which commands may name files."""
        root, recipe_dir = self.setup.checkout, self.setup.recipe_dir
        if root and root.is_dir():
            return [root, root / self.setup.recipe.test.workdir, recipe_dir]
        return [recipe_dir]

    def _words(self) -> list[str]:
        """All that could name an environment. Of a Python script, only the first line can."""
        texts = (
            content.partition("\n")[0] if file.suffix == ".py" else content
            for file, content in self.texts.items()
        )
        text = " ".join([self.commands, *texts, *self.setup.recipe.env.values()])
        return scripts.words(re.sub(r":|#!", " ", text))


def _links_on_path(words: Iterable[str]) -> Iterator[tuple[str, str]]:
    """As pipx, `uv tool` and `npm link` leave them."""
    for name in sorted({word for word in words if re.fullmatch(r"[\w.+-]+", word)}):
        is_python = re.fullmatch(r"(python|pip)[\d.]*", name)  # a link in any virtual environment
        if not is_python and (program := shutil.which(name)) and os.path.islink(program):
            yield name, os.path.realpath(program)
