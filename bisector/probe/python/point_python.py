"""A point's own Python environment, which takes the place of one of the user's."""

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

# pip, uv, conda and venv write into these files, so they must be copies and not hard links.
_WRITTEN_IN_PLACE = re.compile(
    r"pyvenv\.cfg|conda-meta/history|\.lock|.*-info/(REQUESTED|INSTALLER)"
)
# A row of a package's RECORD that has an absolute path: its quote, the path, and the rest.
_ABSOLUTE_ROW = re.compile(r'(?m)^("?)(/.*?)\1((?:,[^,\n]*){2}$\n?)')
_LONGEST_SHEBANG = 127  # older kernels cut a longer #! line short
_LAUNCHERS = "poetry", "pdm", "hatch"  # these start the tests, so they keep the user's packages
_LENT_HEADER = "#!/bin/sh\n# Lent by bisector.\n"
_PIP = '#!/bin/sh\nexec "${0%/*}/python" -m pip "$@"\n'

Rewrite = Callable[[str], str]


class PointPython:
    """The environment at `path`, which stands in for the user's environment `user` at one point."""

    def __init__(self, user: UserPython, project: InstalledProject | None, path: Path) -> None:
        self.user = user
        self.project = project
        self.path = path
        self.site = path / user.site
        self._linked_from: PrivateCopy | None = None
        self._built: dict[str, Stamp | None] = {}  # the project's files, as the user built them

    @property
    def is_spoilt(self) -> bool:
        """Whether a step, at any point, has written into files that this environment links to."""
        return bool(self._linked_from and self._linked_from.written_through)

    def fill(self, copy: PrivateCopy, relocate: Rewrite, redirect: Rewrite) -> None:
        """Makes the environment anew, with the user's packages from `copy`.

        `relocate` rewrites paths that lead into the user's environment, and `redirect` those that
        lead into the user's checkout.
        """
        home.remove_tree(self.path)
        if self.user.is_system:
            self._make_empty_venv()
        built = self.project.built if self.project else []
        scripts = [name for name in copy.paths if name.startswith("bin/") and name.count("/") == 1]
        unlinked = {f"{self.user.site}/{name}" for name in built}
        unlinked.update(filter(_WRITTEN_IN_PLACE.fullmatch, copy.paths))
        self._linked_from = None if copy.written_through else copy
        self.path.mkdir(parents=True, exist_ok=True)
        copy.put_in(self.path, unlinked)
        for name, target in copy.links.items():
            if not os.path.lexists(self.path / name):
                (self.path / name).symlink_to(redirect(relocate(target)))
        self._detach_from_user(scripts, relocate)
        self._add_program("pip", _PIP)  # or else the next pip on the PATH would answer
        self._add_program("pip3", _PIP)
        self._built = {name: self._stamp(name) for name in built}

    def _make_empty_venv(self) -> None:
        command = [str(self.user.executable), "-BIm", "venv", "--without-pip", str(self.path)]
        done = subprocess.run(command, capture_output=True, text=True)
        if done.returncode != 0:
            raise Fault(f"{shlex.join(command)} failed: {done.stderr}")

    def _detach_from_user(self, scripts: list[str], relocate: Rewrite) -> None:
        """Rewrites the scripts, settings and records that still lead to the user's environment."""
        for script in map(self.path.joinpath, scripts):
            if script.name.lower().startswith("activate") or home.start_of(script, 2) == b"#!":
                _rewrite(script, partial(self._with_own_python, script, relocate))
        settings = self.path / "pyvenv.cfg"
        if settings.exists():  # the copy already has the system's packages
            _rewrite(
                settings, lambda content: re.sub(r"(site-packages *= *)true", r"\1false", content)
            )
        for record in self.site.glob("*.dist-info/RECORD"):
            if _ABSOLUTE_ROW.search(os.fsdecode(record.read_bytes())):
                _rewrite(record, partial(_ABSOLUTE_ROW.sub, self._relocated_row))

    def point_at(self, sources: Path, relocate: Rewrite, moves: Callable[[Path], bool]) -> None:
        """Makes the editable installs import from the point's sources.

        `moves` says whether a path of the user's checkout is to be replaced by the point's.
        """

        def moved(path: re.Match[str]) -> str:
            relative = self.project.relative(path[0]) if self.project else None
            if relative and moves(relative):
                return str(_in_any_layout(sources, relative))
            return relocate(path[0])

        for name in filter(is_pointer, os.listdir(self.site)):
            _rewrite(self.site / name, lambda content: POINTED_AT.sub(moved, content))

    def lend_users_scripts(self) -> None:
        """Lets a build run those of the user's console scripts that this environment lacks.

        Each runs in the point's Python, with the user's packages at the end of its path. The user's
        Python would not do, since a tool such as flit installs into the Python that runs it.
        """
        sites = [str(site) for site in self.user.sites]
        program = (
            f"import runpy, sys; sys.path += {sites!r}; del sys.argv[0]; "
            "runpy.run_path(sys.argv[0], run_name='__main__')"
        )
        for script in self.user.scripts():
            command = shlex.join([f"{self.path}/bin/python", "-Bc", program, str(script)])
            self._add_program(script.name, f'{_LENT_HEADER}exec {command} "$@"\n')

    def shadow_users_scripts(self) -> None:
        """Gives this environment a copy of each of the user's console scripts that it lacks.

        The tests would otherwise find the user's script later on the PATH, and run the user's
        Python.
        """
        self.lend_users_scripts()
        for script in self.user.scripts():
            if script.name in _LAUNCHERS:
                continue
            own = self.path / "bin" / script.name
            if home.start_of(own, len(_LENT_HEADER)) == _LENT_HEADER.encode():
                own.unlink()
            if not os.path.lexists(own):
                shutil.copy(script, own)
                _rewrite(own, partial(self._with_own_python, own, str))

    def drop_users_build(self, sources: Path) -> None:
        """Removes the user's build of the project, so that Python imports the point's sources.

        Every point would otherwise test that build. Nothing is removed if the point's own build has
        installed over it.
        """
        if not (self.project and self._built) or not self._has_users_build():
            return
        for name in self._built:
            (self.site / name).unlink(missing_ok=True)
        for folder in {parent for name in self._built for parent in Path(name).parents[:-1]}:
            if not any(f.is_file() and f.suffix != ".pyc" for f in (self.site / folder).rglob("*")):
                home.remove_tree(self.site / folder)  # it would import as an empty package
        if root := self.project.source_root:
            (self.site / "bisector-project.pth").write_text(f"{_in_any_layout(sources, root)}\n")

    def package_stamps(self) -> dict[str, Stamp]:
        """Returns the stamps of the packages' metadata, which change with every install."""
        entries = (each for each in os.scandir(self.site) if each.name.endswith(("-info", ".pth")))
        return {each.name: stamp(each.stat()) for each in entries}

    def _relocated_row(self, row: re.Match[str]) -> str:
        """Returns a RECORD's row with its path moved into this environment, or "" if it cannot be.

        Poetry writes absolute paths there, so an uninstall would delete the user's own files.
        """
        quote, file, rest = row[1], Path(row[2]), row[3]
        file = Path(os.path.realpath(file.parent), file.name)
        places = [(site, self.site) for site in self.user.sites] + [(self.user.prefix, self.path)]
        for users_folder, own_folder in places:
            real = users_folder.resolve()
            if file.is_relative_to(real):
                return f"{quote}{own_folder / file.relative_to(real)}{quote}{rest}"
        return ""

    def _has_users_build(self) -> bool:
        return all(self._stamp(name) == known for name, known in self._built.items())

    def _stamp(self, name: str) -> Stamp | None:
        return stamp(os.lstat(self.site / name)) if os.path.lexists(self.site / name) else None

    def _with_own_python(self, script: Path, relocate: Rewrite, content: str) -> str:
        """Returns a script's content relocated, and with the point's Python in its #! line.

        A script that does not run the user's Python keeps its #! line.
        """
        content = relocate(content)
        if not self.user.runs(script):
            return content
        first, _, rest = content.partition("\n")
        python = f"{self.path}/bin/python"
        options = re.sub(r"^.*python[\d.]*", "", first)
        if " " in python or len(python) > _LONGEST_SHEBANG:
            # A #! line cannot hold this path, so go through sh, as pip does.
            return (
                f"#!/bin/sh\n'''exec' {shlex.quote(python)}{options} \"$0\" \"$@\"\n' '''\n{rest}"
            )
        return f"#!{python}{options}\n{rest}"

    def _add_program(self, name: str, content: str) -> None:
        """Writes a program into `bin`, unless there is already one of that name."""
        program = self.path / "bin" / name
        if not os.path.lexists(program):
            program.write_text(content)
            program.chmod(0o755)


def _in_any_layout(sources: Path, relative: Path) -> Path:
    """Returns where a point has the package that the user's checkout has at `relative`.

    At an older commit, the package may not have moved into or out of `src` yet.
    """
    parts = relative.parts
    rest = parts[1:] if parts and parts[0] in SOURCE_ROOTS else parts
    places = [sources / relative, *(sources.joinpath(root, *rest) for root in SOURCE_ROOTS)]
    return next((p for p in places if p.exists() or os.path.exists(f"{p}.py")), places[0])


def _rewrite(file: Path, change: Rewrite) -> None:
    """Changes a file's content by making a new file, since the old one may be a hard link."""
    content = change(os.fsdecode(file.read_bytes()))
    mode = file.stat().st_mode
    file.unlink()
    file.write_bytes(os.fsencode(content))
    file.chmod(mode)
