"""Gives a point on the host its own Python environments, and the variables that lead to them.

For example, with `.venv` active and the project installed by `pip install -e .`, the point gets a
`.venv` whose editable install names the point's sources, and that takes the user's place in `PATH`.
"""

import os
import re
from pathlib import Path

from bisector.model import Point
from bisector.probe.job import Context
from bisector.probe.python import packages
from bisector.probe.python.point_python import PointPython
from bisector.probe.redirect import Redirect
from bisector.probe.user_setup import UserSetup
from bisector.recipe import scripts

_INSTALLERS = {
    "UV_LINK_MODE": "copy",  # the files in uv's cache may be hard links of the user's own
    "UV_VENV_CLEAR": "1",  # a build that makes .venv does not expect to find ours there
    "UV_SYSTEM_PYTHON": "0",
    "PIP_USER": "0",
}


class Isolation:
    """Of one workspace. Make it once the files are laid out, and then `set_up`."""

    def __init__(self, user: UserSetup, point: Point, root: Path, context: Context) -> None:
        self._user, self._root, self._sources = user, root, root / "src"
        plan = packages.plan(user.setup, point)
        self._has_plan = plan is not None
        self._from_nothing = bool(plan and plan.from_nothing)  # a list says what Python has
        user.look(self._sources, context)
        self.pythons = [
            PointPython(python, project, self._place_for(python.prefix, number))
            for number, (python, project) in enumerate(user.pythons)
        ]
        self._spellings = {
            spelling: str(python.path / place)
            for python in self.pythons
            for spelling, place in python.user.spellings.items()
            if spelling.startswith(("/", "~", "$", ".."))
        }
        self.redirect: Redirect | None = None
        if user.checkout:
            self.redirect = Redirect(user.setup, user.checkout, point, self._sources, self.pythons)
            self._spellings |= self.redirect.spellings
        known = "|".join(map(re.escape, sorted(self._spellings, key=len, reverse=True)))
        # The other environments lie below conda's base environment, and are no part of it.
        self._named = re.compile(rf"(?:(?<![\w./~-])|(?<=-[IL]))({known})(?![\w.-]|/(envs|pkgs)\b)")
        self.inherited = self._inherited()

    def relocate(self, text: str) -> str:
        """With the point's paths in place of the user's."""
        if not self._spellings:
            return text
        return self._named.sub(lambda found: self._spellings[found[1]], text)

    def set_up(self, context: Context) -> None:
        redirect = self.redirect
        for python in () if self._from_nothing else self.pythons:
            copy = self._user.copy_of(python.user, context)
            context.announce("making its Python environment")
            python.fill(copy, self.relocate, redirect.link if redirect else str)
            python.point_at(self._sources, self.relocate, redirect.moves if redirect else bool)
        self.fit_files()

    def fit_files(self) -> None:
        """Whenever the point's files have been laid out."""
        if self.redirect:
            self.redirect.carry_files()
        folders = [self._sources / self._user.setup.recipe.test.workdir, self._sources]
        named = scripts.named_texts(self._user.commands, folders) if self._spellings else {}
        for file, content in named.items():
            is_ours = file.resolve().is_relative_to(self._sources)
            names_users = self._named.search(content)
            if is_ours and names_users and scripts.is_shell_script(file, content):
                file.write_bytes(os.fsencode(self.relocate(os.fsdecode(file.read_bytes()))))
        inside = [each.path for each in self.pythons if each.path.is_relative_to(self._sources)]
        if inside and (self._sources / ".git").is_dir():  # a build may look for untracked files
            (self._sources / ".git/info").mkdir(exist_ok=True)
            patterns = (f"/{path.relative_to(self._sources)}\n" for path in inside)
            (self._sources / ".git/info/exclude").write_text("".join(patterns))

    def after_build(self) -> None:
        for python in self.pythons:
            if self._from_nothing:
                python.shadow_users_scripts()
            if python.project and self.redirect and not self.redirect.has_users_build:
                python.drop_users_build(self._sources)

    def _place_for(self, prefix: Path, number: int) -> Path:
        """One inside the checkout is at the same place in the point's, where scripts look."""
        root = self._user.setup.checkout
        if root and prefix != root and prefix.is_relative_to(root):
            return self._sources / prefix.relative_to(root)
        return self._root / f"python-{number}"

    def _inherited(self) -> dict[str, str]:
        env = dict(os.environ)
        if not self._from_nothing:  # or else conda's compilers and libraries are still needed
            env = {name: self.relocate(value) for name, value in env.items()}
        if env.get("CONDA_PREFIX") != os.environ.get("CONDA_PREFIX"):
            env["CONDA_DEFAULT_ENV"] = env["CONDA_PREFIX"]  # as for any that has no name
        if self.redirect:
            env = {name: self.redirect.variable(name, value) for name, value in env.items()}
        if self.pythons:
            env |= {**_INSTALLERS, "PYTHONUSERBASE": str(self._root / "home")}
        if self._has_plan and self.pythons:  # or else `uv run` would go back to its lock file
            env["UV_NO_SYNC"] = "1"
            if all(python.path != self._sources / ".venv" for python in self.pythons):
                env["UV_PROJECT_ENVIRONMENT"] = str(self.pythons[0].path)
        for python in reversed(self.pythons):  # so that the active one ends up first
            is_on_path = f"{python.path}/bin" in env.get("PATH", "").split(os.pathsep)
            if (python.user.is_system or python.user.is_active) and not is_on_path:
                env["PATH"] = f"{python.path}/bin{os.pathsep}{env.get('PATH', '')}"
        return env
