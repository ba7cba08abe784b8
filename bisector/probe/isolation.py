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

_INSTALLERS = {
    "UV_LINK_MODE": "copy",  # the files in uv's cache may be hard links of the user's own
    "UV_SYSTEM_PYTHON": "0",
    "PIP_USER": "0",
}
# `uv pip --system` would pass over the point's environment, to the one that it stands in for. And
# `uv venv` does not expect to find ours in a new checkout.
_UV = """#!/bin/sh
for word; do shift; [ "$word" = --system ] || set -- "$@" "$word"; done
case "$*" in */*) ;; venv*) case $PWD in {root}/*) export UV_VENV_CLEAR=1 ;; esac ;; esac
exec {uv} "$@"
"""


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
        self.redirect: Redirect | None = None
        self.relocate = Relocation()
        for python in self.pythons:
            spellings = python.user.spellings
            places = {s: str(python.path / spellings[s]) for s in filter(_is_outside, spellings)}
            self.relocate.add(places, with_all_below=True)
        self.inherited = dict(os.environ)
        if not self._from_nothing:  # or else conda's compilers and libraries are still needed
            self.inherited = {name: self.relocate(value) for name, value in os.environ.items()}
        if user.checkout:
            self.redirect = Redirect(user, user.checkout, point, self._sources, self.pythons)
            self.inherited = {n: self.redirect.variable(n, v) for n, v in self.inherited.items()}
        if self.pythons:
            self.inherited |= self._python_variables()

    def set_up(self, context: Context) -> None:
        redirect = self.redirect
        for python in () if self._from_nothing else self.pythons:
            copy = self._user.copy_of(python.user, context)
            context.announce("making its Python environment")
            python.fill(copy, self.relocate, redirect.link if redirect else str)
            python.point_at(self._sources, self.relocate, redirect.moves if redirect else bool)
        # Not before: an installed package may name data in the checkout, and must go on doing so.
        if redirect:
            self.relocate.add(redirect.places())
        self.fit_files()
        self._stand_in_for_scripts()
        self._stand_in_for_links()

    def fit_files(self) -> None:
        """Whenever the point's files have been laid out."""
        if self.redirect:
            self.redirect.carry_files()
        self._respell_scripts()
        self._hide_environments_from_git()

    def before_build(self) -> None:
        for python in self.pythons if self._from_nothing else ():
            python.lend_users_scripts()

    def after_build(self) -> None:
        for python in self.pythons:
            if self._from_nothing:
                python.shadow_users_scripts()
            if python.project and self.redirect and not self.redirect.has_users_build:
                python.drop_users_build(self._sources)

    def _respell_scripts(self) -> None:
        """Those of the point's own that the commands name."""
        folders = [self._sources / self._user.setup.recipe.test.workdir, self._sources]
        texts = scripts.named_texts(self.relocate(self._user.commands), folders)
        for file, content in texts.items():
            if file.resolve().is_relative_to(self._sources) and is_script(file, content):
                self.relocate.rewrite(file)
            elif file.name == "Makefile" and self.redirect and self.relocate(content) != content:
                # It may run the user's Python, which must at least import the point's sources.
                for root in self.redirect.import_roots():
                    _put_first(self.inherited, "PYTHONPATH", self._sources / root)

    def _hide_environments_from_git(self) -> None:
        """A build may look for untracked files, as setuptools-scm does."""
        inside = [each.path for each in self.pythons if each.path.is_relative_to(self._sources)]
        if inside and (self._sources / ".git").is_dir():
            (self._sources / ".git/info").mkdir(exist_ok=True)
            patterns = (f"/{path.relative_to(self._sources)}\n" for path in inside)
            (self._sources / ".git/info/exclude").write_text("".join(patterns))

    def _place_for(self, prefix: Path, number: int) -> Path:
        """One inside the checkout is at the same place in the point's, where scripts look."""
        root = self._user.setup.checkout
        if root and prefix != root and prefix.is_relative_to(root):
            return self._sources / prefix.relative_to(root)
        return self._root / f"python-{number}"

    def _stand_in_for_scripts(self) -> None:
        """Those outside the checkout that name the user's paths. One may call a later one."""
        recipe_dir, texts = self._user.setup.recipe_dir, self._user.texts
        words = scripts.words(" ".join([self._user.commands, *texts.values()]))
        spelled = [word for word in dict.fromkeys(words) if _is_outside(word)]
        for number, word in enumerate(reversed(spelled)):
            file = Path(scripts.expanded(word, recipe_dir))
            content = texts.get(file, "") if self.relocate(word) == word else ""
            if is_script(file, content) and self.relocate(content) != content:
                self.relocate.stand_in(file, word, self._root / "scripts" / str(number))

    def _stand_in_for_links(self) -> None:
        for name, target in self._user.links.items():
            own = self.relocate(self.redirect.link(target) if self.redirect else target)
            is_pythons = any((each.path / "bin" / name).is_symlink() for each in self.pythons)
            if own != target and not is_pythons:
                (self._root / "links").mkdir(exist_ok=True)
                (self._root / "links" / name).symlink_to(own)
                _put_first(self.inherited, "PATH", self._root / "links")

    def _python_variables(self) -> dict[str, str]:
        env = {**self.inherited, **_INSTALLERS, "PYTHONUSERBASE": str(self._root / "home")}
        if env.get("CONDA_PREFIX") != os.environ.get("CONDA_PREFIX"):
            env["CONDA_DEFAULT_ENV"] = env["CONDA_PREFIX"]  # as for any that has no name
        if self._has_plan:  # or else `uv run` would go back to its lock file
            env["UV_NO_SYNC"] = "1"
            env.setdefault("VIRTUAL_ENV", str(self.pythons[0].path))  # or Poetry makes its own
            has_dot_venv = any(python.path == self._sources / ".venv" for python in self.pythons)
            if self._from_nothing or not has_dot_venv:
                env["UV_PROJECT_ENVIRONMENT"] = str(self.pythons[0].path)
        for python in reversed(self.pythons):  # so that the active one ends up first
            if python.user.is_system or python.user.is_active:
                _put_first(env, "PATH", python.path / "bin")
        self._take_conda_names(env)
        if uv := shutil.which("uv"):
            (wrapper := self._root / "bin/uv").parent.mkdir()
            wrapper.write_text(_UV.format(root=shlex.quote(str(self._root)), uv=shlex.quote(uv)))
            wrapper.chmod(0o755)
            _put_first(env, "PATH", wrapper.parent)
        return env

    def _take_conda_names(self, env: dict[str, str]) -> None:
        """For `conda run -n NAME`. In one folder, since conda and mamba order several unalike."""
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


def _is_outside(spelling: str) -> bool:
    """Whether it means the same place from any point's folder, or else leads out of that."""
    return spelling.startswith(("/", "~", "$", ".."))


def _put_first(env: dict[str, str], name: str, folder: Path) -> None:
    """Unless the search path has it already."""
    entries = list(filter(None, env.get(name, "").split(os.pathsep)))
    if str(folder) not in entries:
        env[name] = os.pathsep.join([str(folder), *entries])
