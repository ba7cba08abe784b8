"""Gives a point on the host its own Python environments, and the variables that lead to them.

For example, with `.venv` active and the project installed by `pip install -e .`, the point gets a
`.venv` whose editable install names the point's sources, and that takes the user's place in `PATH`.
"""

import os
import shlex
import shutil
from pathlib import Path

from bisector.model import Point
from bisector.probe.job import Context
from bisector.probe.python import packages
from bisector.probe.python.point_python import PointPython
from bisector.probe.redirect import Redirect
from bisector.probe.relocation import Relocation, is_script
from bisector.probe.user_setup import UserSetup
from bisector.recipe import scripts

# These make pip and uv install into the point's environment, and touch nothing of the user's.
_INSTALLER_SETTINGS = {
    "UV_LINK_MODE": "copy",  # the files in uv's cache may be hard links of the user's own
    "UV_SYSTEM_PYTHON": "0",
    "PIP_USER": "0",
}
# This wrapper drops --system, with which uv would skip the point's environment and install into the
# user's. It also lets `uv venv` replace the point's .venv, which it does not expect in a checkout.
_UV_WRAPPER = """#!/bin/sh
for word; do shift; [ "$word" = --system ] || set -- "$@" "$word"; done
case "$*" in */*) ;; venv*) case $PWD in {root}/*) export UV_VENV_CLEAR=1 ;; esac ;; esac
exec {uv} "$@"
"""


class Isolation:
    """Keeps one workspace's steps on the host away from the user's Python and checkout.

    Create it once the point's files are laid out, and then call `set_up`. Steps must run with the
    variables in `inherited`, and their scripts must be passed through `relocate`.
    """

    def __init__(self, user: UserSetup, point: Point, root: Path, context: Context) -> None:
        self._user = user
        self._root = root
        self._sources = root / "src"
        plan = packages.plan(user.setup, point)
        self._installs_packages = plan is not None
        # For `env`, the environment is made from a list of packages and not copied from the user's.
        self._from_nothing = bool(plan and plan.from_nothing)
        user.discover(self._sources, context)
        self.pythons = [
            PointPython(python, project, self._place_for(python.prefix, number))
            for number, (python, project) in enumerate(user.pythons)
        ]
        self.redirect: Redirect | None = None
        self.relocate = Relocation()
        for python in self.pythons:
            places = {
                spelling: str(python.path / place)
                for spelling, place in python.user.spellings.items()
                if _may_leave_workspace(spelling)
            }
            self.relocate.add(places, with_all_below=True)
        self.inherited = dict(os.environ)
        # A new environment lacks the compilers and libraries of the user's conda environment, so
        # the variables that name those must stay as they are.
        if not self._from_nothing:
            self.inherited = {name: self.relocate(value) for name, value in os.environ.items()}
        if user.checkout:
            self.redirect = Redirect(user, user.checkout, point, self._sources, self.pythons)
            self.inherited = {
                name: self.redirect.variable(name, value) for name, value in self.inherited.items()
            }
        if self.pythons:
            self.inherited |= self._python_variables()

    def set_up(self, context: Context) -> None:
        """Fills the point's Python environments, and replaces what leads to the user's."""
        if not self._from_nothing:
            for python in self.pythons:
                self._fill(python, context)
        # Paths into the checkout are relocated only from here on. An installed package may name
        # data in the user's checkout, and must go on doing so.
        if self.redirect:
            self.relocate.add(self.redirect.places())
        self.adapt_files()
        self._stand_in_for_scripts()
        self._stand_in_for_links()

    def adapt_files(self) -> None:
        """Adapts the point's checkout to the isolation. Call it whenever its files have changed."""
        if self.redirect:
            self.redirect.carry_files()
        self._relocate_in_scripts()
        self._hide_environments_from_git()

    def before_build(self) -> None:
        """Lets a new environment borrow the user's tools, such as flit, for the build."""
        if self._from_nothing:
            for python in self.pythons:
                python.lend_users_scripts()

    def after_build(self) -> None:
        """Keeps the tests from finding the user's scripts, or the user's build of the project."""
        for python in self.pythons:
            if self._from_nothing:
                python.shadow_users_scripts()
            if python.project and self.redirect and not self.redirect.may_use_users_build:
                python.drop_users_build(self._sources)

    def _fill(self, python: PointPython, context: Context) -> None:
        """Gives the environment the user's packages, and editable installs of the point."""
        copy = self._user.copy_of(python.user, context)
        context.announce("making its Python environment")
        if redirect := self.redirect:
            python.fill(copy, self.relocate, redirect.link)
            python.point_at(self._sources, self.relocate, redirect.applies_to)
        else:  # there is no checkout of the user's, so links stay as they are
            python.fill(copy, self.relocate, lambda target: target)
            python.point_at(self._sources, self.relocate, lambda _: True)

    def _relocate_in_scripts(self) -> None:
        """Replaces the user's paths in those scripts of the point that the commands name."""
        folders = [self._sources / self._user.setup.recipe.test.workdir, self._sources]
        texts = scripts.named_file_contents(self.relocate(self._user.commands), folders)
        for file, content in texts.items():
            if file.resolve().is_relative_to(self._sources) and is_script(file, content):
                self.relocate.rewrite(file)
            elif file.name == "Makefile" and self.redirect and self.relocate(content) != content:
                # A Makefile is not rewritten, so it may run the user's Python. That Python must at
                # least import the point's sources.
                for root in self.redirect.import_roots():
                    _put_first(self.inherited, "PYTHONPATH", self._sources / root)

    def _hide_environments_from_git(self) -> None:
        """Has git ignore our environments, since tools like setuptools-scm see untracked files."""
        inside = [each.path for each in self.pythons if each.path.is_relative_to(self._sources)]
        if inside and (self._sources / ".git").is_dir():
            (self._sources / ".git/info").mkdir(exist_ok=True)
            patterns = (f"/{path.relative_to(self._sources)}\n" for path in inside)
            (self._sources / ".git/info/exclude").write_text("".join(patterns))

    def _place_for(self, prefix: Path, number: int) -> Path:
        """Returns where the point's counterpart of the user's environment at `prefix` goes.

        One inside the checkout, such as .venv, keeps its place there, where scripts look for it.
        """
        root = self._user.setup.checkout
        if root and prefix != root and prefix.is_relative_to(root):
            return self._sources / prefix.relative_to(root)
        return self._root / f"python-{number}"

    def _stand_in_for_scripts(self) -> None:
        """Makes relocated copies of the scripts outside the checkout that name the user's paths."""
        recipe_dir = self._user.setup.recipe_dir
        texts = self._user.texts
        words = scripts.words(" ".join([self._user.commands, *texts.values()]))
        spelled = [word for word in dict.fromkeys(words) if _may_leave_workspace(word)]
        # Go backwards, since a script may call a later one and must then name that one's copy.
        for number, word in enumerate(reversed(spelled)):
            file = Path(scripts.expanded(word, recipe_dir))
            content = texts.get(file, "") if self.relocate(word) == word else ""
            if is_script(file, content) and self.relocate(content) != content:
                self.relocate.stand_in(file, word, self._root / "scripts" / str(number))

    def _stand_in_for_links(self) -> None:
        """Shadows each link on the PATH that leads into the user's Python or checkout."""
        for name, target in self._user.links.items():
            own = self.relocate(self.redirect.link(target) if self.redirect else target)
            is_in_own_python = any((each.path / "bin" / name).is_symlink() for each in self.pythons)
            if own != target and not is_in_own_python:
                (self._root / "links").mkdir(exist_ok=True)
                (self._root / "links" / name).symlink_to(own)
                _put_first(self.inherited, "PATH", self._root / "links")

    def _python_variables(self) -> dict[str, str]:
        """Returns the variables that make Python and its installers use the point's environment."""
        env = {**self.inherited, **_INSTALLER_SETTINGS, "PYTHONUSERBASE": str(self._root / "home")}
        if env.get("CONDA_PREFIX") != os.environ.get("CONDA_PREFIX"):
            env["CONDA_DEFAULT_ENV"] = env["CONDA_PREFIX"]  # as conda does for a nameless one
        if self._installs_packages:
            env["UV_NO_SYNC"] = "1"  # or `uv run` would put the locked versions back
            env.setdefault("VIRTUAL_ENV", str(self.pythons[0].path))  # or Poetry makes its own
            has_dot_venv = any(python.path == self._sources / ".venv" for python in self.pythons)
            if self._from_nothing or not has_dot_venv:
                env["UV_PROJECT_ENVIRONMENT"] = str(self.pythons[0].path)
        for python in reversed(self.pythons):  # so that the active one ends up first
            if python.user.is_system or python.user.is_active:
                _put_first(env, "PATH", python.path / "bin")
        self._take_over_conda_names(env)
        if uv := shutil.which("uv"):
            wrapper = self._root / "bin/uv"
            wrapper.parent.mkdir()
            wrapper.write_text(
                _UV_WRAPPER.format(root=shlex.quote(str(self._root)), uv=shlex.quote(uv))
            )
            wrapper.chmod(0o755)
            _put_first(env, "PATH", wrapper.parent)
        return env

    def _take_over_conda_names(self, env: dict[str, str]) -> None:
        """Makes `conda run -n NAME` find the point's environment in place of the user's.

        All names are linked in one folder, since conda and mamba order several folders differently.
        """
        condas = [each for each in self.pythons if (each.user.prefix / "conda-meta").exists()]
        if not condas:
            return
        variable = "CONDA_ENVS_DIRS" if "CONDA_ENVS_DIRS" in env else "CONDA_ENVS_PATH"
        folders = filter(None, env.get(variable, "").split(os.pathsep))
        by_name = {path.name: path for each in folders for path in Path(each).glob("*/")}
        by_name |= {each.user.prefix.name: each.path for each in condas}
        (self._root / "envs").mkdir()
        for name, path in by_name.items():
            (self._root / "envs" / name).symlink_to(path)
        env[variable] = str(self._root / "envs")


def _may_leave_workspace(spelling: str) -> bool:
    """Whether a path, as a command spells it, is absolute or climbs out of its folder."""
    return spelling.startswith(("/", "~", "$", ".."))


def _put_first(env: dict[str, str], name: str, folder: Path) -> None:
    """Puts a folder at the start of a search path, unless the path has it already."""
    entries = list(filter(None, env.get(name, "").split(os.pathsep)))
    if str(folder) not in entries:
        env[name] = os.pathsep.join([str(folder), *entries])
