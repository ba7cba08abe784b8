"""One point's environment, in the place of one of the user's."""

import os
import re
import shlex
import shutil
import subprocess
from collections.abc import Callable
from functools import partial
from pathlib import Path

from bisector.errors import Fault
from bisector.probe.python.private_copy import PrivateCopy
from bisector.probe.python.project import POINTED_AT, SOURCE_ROOTS, InstalledProject, is_pointer
from bisector.probe.python.user_python import UserPython
from bisector.storage import home
from bisector.storage.inventory import Stamp, stamp

# pip, uv, conda and venv write these in place.
_REWRITTEN = re.compile(r"pyvenv\.cfg|conda-meta/history|\.lock|.*-info/(REQUESTED|INSTALLER)")
_ABSOLUTE_ROW = re.compile(r'(?m)^("?)(/.*?)\1((?:,[^,\n]*){2}$\n?)')
_LONGEST_FIRST_LINE = 127
_LAUNCHERS = "poetry", "pdm", "hatch"  # they start the tests, and so stay lent
_LENT = "#!/bin/sh\n# Lent by bisector.\n"
_PIP = '#!/bin/sh\nexec "${0%/*}/python" -m pip "$@"\n'

Rewrite = Callable[[str], str]


class PointPython:
    def __init__(self, user: UserPython, project: InstalledProject | None, path: Path) -> None:
        self.user, self.project, self.path = user, project, path
        self.site = path / user.site
        self._linked_from: PrivateCopy | None = None
        self._built: dict[str, Stamp | None] = {}  # the project's files, as the user built them

    @property
    def is_spoilt(self) -> bool:
        return bool(self._linked_from and self._linked_from.written_through)

    def fill(self, copy: PrivateCopy, relocate: Rewrite, redirect: Rewrite) -> None:
        """With the user's packages.

        `relocate` turns paths into the user's environment, and `redirect` those into the checkout.
        """
        home.remove_tree(self.path)
        if self.user.is_system:
            command = [str(self.user.executable), "-BIm", "venv", "--without-pip", str(self.path)]
            if (done := subprocess.run(command, capture_output=True, text=True)).returncode:
                raise Fault(f"{shlex.join(command)} failed: {done.stderr}")
        site, built = self.user.site, self.project.built if self.project else []
        scripts = [name for name in copy.paths if name.startswith("bin/") and name.count("/") == 1]
        unlinked = {f"{site}/{name}" for name in built}
        unlinked.update(filter(_REWRITTEN.fullmatch, copy.paths))
        self._linked_from = None if copy.written_through else copy
        self.path.mkdir(parents=True, exist_ok=True)
        copy.put_in(self.path, unlinked)
        for name, target in copy.links.items():
            if not os.path.lexists(self.path / name):
                (self.path / name).symlink_to(redirect(relocate(target)))
        for script in map(self.path.joinpath, scripts):
            if script.name.lower().startswith("activate") or home.start_of(script, 2) == b"#!":
                _rewrite(script, partial(self._adopted, script, relocate))
        if (settings := self.path / "pyvenv.cfg").exists():  # the system's packages are merged in
            _rewrite(
                settings, lambda content: re.sub(r"(site-packages *= *)true", r"\1false", content)
            )
        for record in self.site.glob("*.dist-info/RECORD"):
            if _ABSOLUTE_ROW.search(os.fsdecode(record.read_bytes())):
                _rewrite(record, partial(_ABSOLUTE_ROW.sub, self._own_row))
        self._add_program("pip", _PIP)  # or else the next one on the PATH would answer
        self._add_program("pip3", _PIP)
        self._built = {name: self._stamp(name) for name in built}

    def point_at(self, sources: Path, relocate: Rewrite, moves: Callable[[Path], bool]) -> None:
        """Turn the editable installs towards the point's sources."""

        def moved(path: re.Match[str]) -> str:
            relative = self.project.relative(path[0]) if self.project else None
            if relative and moves(relative):
                return str(_in_any_layout(sources, relative))
            return relocate(path[0])

        for name in filter(is_pointer, os.listdir(self.site)):
            _rewrite(self.site / name, lambda content: POINTED_AT.sub(moved, content))

    def lend_users_scripts(self) -> None:
        """For a build. A tool such as flit installs into the Python that runs it, so ours must."""
        sites = [str(site) for site in self.user.sites]
        program = (
            f"import runpy, sys; sys.path += {sites!r}; del sys.argv[0]; "
            "runpy.run_path(sys.argv[0], run_name='__main__')"
        )
        for script in self.user.scripts():
            command = shlex.join([f"{self.path}/bin/python", "-Bc", program, str(script)])
            self._add_program(script.name, f'{_LENT}exec {command} "$@"\n')

    def shadow_users_scripts(self) -> None:
        """One that this environment lacks would be found later, and run the user's Python."""
        self.lend_users_scripts()
        for script in (each for each in self.user.scripts() if each.name not in _LAUNCHERS):
            own = self.path / "bin" / script.name
            if home.start_of(own, len(_LENT)) == _LENT.encode():
                own.unlink()
            if not os.path.lexists(own):
                shutil.copy(script, own)
                _rewrite(own, partial(self._adopted, own, str))

    def drop_users_build(self, sources: Path) -> None:
        """Unless the point's build has installed over it, it would answer for every point."""
        if not (self.project and self._built) or not self._has_users_build():
            return
        for name in self._built:
            (self.site / name).unlink(missing_ok=True)
        for folder in {parent for name in self._built for parent in Path(name).parents[:-1]}:
            if not any(f.is_file() and f.suffix != ".pyc" for f in (self.site / folder).rglob("*")):
                home.remove_tree(self.site / folder)  # it would import as an empty package
        if root := self.project.source_root:
            (self.site / "bisector-project.pth").write_text(f"{_in_any_layout(sources, root)}\n")

    def packages(self) -> dict[str, Stamp]:
        """This changes with every install."""
        entries = (each for each in os.scandir(self.site) if each.name.endswith(("-info", ".pth")))
        return {each.name: stamp(each.stat()) for each in entries}

    def _own_row(self, row: re.Match[str]) -> str:
        """An uninstall deletes each file in a RECORD, and Poetry writes full paths there."""
        quote, file, rest = row[1], Path(row[2]), row[3]
        file = Path(os.path.realpath(file.parent), file.name)
        places = [(site, self.site) for site in self.user.sites] + [(self.user.prefix, self.path)]
        for users, own in ((users.resolve(), own) for users, own in places):
            if file.is_relative_to(users):
                return f"{quote}{own / file.relative_to(users)}{quote}{rest}"
        return ""

    def _has_users_build(self) -> bool:
        return all(self._stamp(name) == known for name, known in self._built.items())

    def _stamp(self, name: str) -> Stamp | None:
        return stamp(os.lstat(self.site / name)) if os.path.lexists(self.site / name) else None

    def _adopted(self, script: Path, relocate: Rewrite, content: str) -> str:
        """With a first line that names the point's Python, if it named the user's."""
        content = relocate(content)
        if not self.user.runs(script):
            return content
        first, _, rest = content.partition("\n")
        python, options = f"{self.path}/bin/python", re.sub(r"^.*python[\d.]*", "", first)
        if " " in python or len(python) > _LONGEST_FIRST_LINE:  # as pip writes it then
            return (
                f"#!/bin/sh\n'''exec' {shlex.quote(python)}{options} \"$0\" \"$@\"\n' '''\n{rest}"
            )
        return f"#!{python}{options}\n{rest}"

    def _add_program(self, name: str, content: str) -> None:
        if not os.path.lexists(program := self.path / "bin" / name):
            program.write_text(content)
            program.chmod(0o755)


def _in_any_layout(sources: Path, relative: Path) -> Path:
    """At this point, the packages may not have moved into or out of `src` yet."""
    parts = relative.parts
    rest = parts[1:] if parts and parts[0] in SOURCE_ROOTS else parts
    places = [sources / relative, *(sources.joinpath(root, *rest) for root in SOURCE_ROOTS)]
    return next((p for p in places if p.exists() or os.path.exists(f"{p}.py")), places[0])


def _rewrite(file: Path, change: Rewrite) -> None:
    """As a new file, since the old one may be a hard link."""
    content, mode = change(os.fsdecode(file.read_bytes())), file.stat().st_mode
    file.unlink()
    file.write_bytes(os.fsencode(content))
    file.chmod(mode)
