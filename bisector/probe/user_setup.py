"""What steps on the host would share with the user: their checkout and their Python."""

import re
from collections.abc import Iterator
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
_USES_OTHERS = re.compile(rf"{_LINE}\b(pip[\d.]*|uv|poetry|pdm|conda|(micro)?mamba)\b")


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
        self._has_looked = False
        self._lock = Lock()

    def look(self, sources: Path, context: Context) -> None:
        with self._lock:
            if not self._has_looked:
                context.announce("looking at your Python environment")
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
        setup, recipe = self.setup, self.setup.recipe
        folders = [setup.recipe_dir]
        if setup.checkout and setup.checkout.is_dir():
            folders[:0] = setup.checkout, setup.checkout / recipe.test.workdir
        self.texts = texts = scripts.named_texts(self.commands, [sources, *folders])
        everything = "\n".join([self.commands, *texts.values()]).replace("\\\n", " ")
        has_plan = recipe.driver.package or (setup.mix and setup.mix.has_packages)
        builds = recipe.build.scripts and any(any(sources.glob(name)) for name in _PROJECT_FILES)
        installs_anywhere = has_plan or _USES_PIP.search(everything)
        may_install = installs_anywhere or builds or _USES_OTHERS.search(everything)
        # Asking Python takes a tenth of a second, which a project with none of it need not pay.
        if not (
            may_install or (self.checkout and self.checkout.has_python) or "/bin/" in everything
        ):
            return
        # Of a Python script, only the first line can name an environment.
        shell = [t.partition("\n")[0] if f.suffix == ".py" else t for f, t in texts.items()]
        named = " ".join([self.commands, *shell, *recipe.env.values()])
        pythons = user_python.in_use(scripts.words(re.sub(r":|#!", " ", named)), folders)
        uses_system = all(python.is_system for python in pythons)
        for python in pythons:
            drivers = recipe.driver.package
            project = InstalledProject(python, self.checkout, drivers) if self.checkout else None
            # The system's Python can be large, and uv and its like keep to environments.
            is_at_risk: object = may_install
            if python.is_system:
                is_at_risk = (
                    installs_anywhere or (uses_system and builds) or "--system" in everything
                )
            # A relative path to an environment would lead nowhere in the point's folder.
            is_relative = any(name[0] not in "/~$" for name in python.spellings)
            if is_at_risk or project or is_relative:
                yield python, project or None
