"""Finds the user's Python environments that steps may use, and the files that make them up."""

import json
import os
import re
import shutil
import subprocess
from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path

from bisector.probe.user_checkout import is_environment
from bisector.recipe import scripts
from bisector.storage import home, inventory
from bisector.storage.inventory import Stamp, content_stamp

_PROGRAM = re.compile(r"(python|pip)[\d.]*")
_USES_DOT_VENV = {"uv", "poetry", "pdm"}  # these find the project's .venv without being told
_CONDAS = {"conda", "mamba", "micromamba"}
_NOT_COPIED = {"pkgs", "envs", "conda-bld", ".git"}  # conda's base environment holds these too
_DESCRIBE_TIMEOUT = 60  # seconds
# A program by which the user's Python, of whatever version, prints the fields of a UserPython.
_DESCRIBE = """
import sys; del sys.path[0]
import json, site, sysconfig
sites, scripts = site.getsitepackages(), [sysconfig.get_path("scripts")]
if site.ENABLE_USER_SITE:
    sites, scripts = sites + [site.USER_SITE], [site.USER_BASE + "/bin"] + scripts
own = "lib/python%d.%d%s/site-packages" % (sys.version_info[:2] + ("t" * ("t" in sys.abiflags),))
print(json.dumps([sys.executable, sys.prefix, own, [p for p in sys.path if p in sites], scripts]))
"""

# For each path in a point's environment, the user's file that goes there, and that file's stamp.
Files = dict[str, tuple[str, Stamp]]


@dataclass
class UserPython:
    """One of the user's Pythons: a virtual environment, a conda environment or the system's."""

    executable: Path
    prefix: Path
    site: str  # where a point's environment has its packages
    sites: list[Path]  # where the user's has them, in the order in which they are searched
    script_folders: list[Path]
    is_active: bool = False  # it is the first Python on the PATH
    # The paths by which commands and variables name it. Each maps to the same place in a point's
    # environment: "" for the environment itself, or a program such as "bin/python3".
    spellings: dict[str, str] = field(default_factory=dict)

    @property
    def is_system(self) -> bool:
        return not is_environment(self.prefix)

    def files(self, checkout: Path | None) -> Files:
        """Returns the files that a point's environment needs.

        A point has only one folder of packages, so all of the user's are merged into it.
        """
        ours = home.work_dir(), home.cache_dir()
        files: Files = {}
        if not self.is_system:
            apart = {os.path.relpath(each, self.prefix) for each in (*ours, checkout) if each}
            files = _files_below(self.prefix, "", {*apart, *_NOT_COPIED})
        for site in self.sites:
            if self.is_system or site != Path(os.path.realpath(self.prefix / self.site)):
                files = self._visible_files(site, files) | files
        if self.is_system:
            for script in self.scripts():
                files.setdefault(f"bin/{script.name}", _entry(script))
        return dict(sorted(files.items()))

    def scripts(self) -> Iterator[Path]:
        """Yields the console scripts that run in this Python."""
        for folder in dict.fromkeys([*self.script_folders, self.executable.parent]):
            yield from filter(self.runs, folder.glob("*"))

    def runs(self, script: Path) -> bool:
        """Says whether a script's #! line names this Python."""
        named = re.match(rb"#! ?(/\S*python[\d.]*)\s", home.start_of(script))
        if not named:
            return False
        program = Path(os.fsdecode(named[1]))
        if not os.path.exists(program):
            return False
        return program.parent.samefile(self.executable.parent) and program.samefile(self.executable)

    def _visible_files(self, site: Path, known: Files) -> Files:
        """Returns the files of `site`, except packages that `known` has and Python finds first."""

        def project(name: str) -> str:
            return re.sub(r"[-_.]+", "_", re.split(r"-\d|\.egg-info", name)[0].lower())

        top_level = {path for path in known if os.path.dirname(path) == self.site}
        installed = {
            project(os.path.basename(path)) for path in top_level if path.endswith("-info")
        }
        hidden = {
            name
            for name in os.listdir(site)
            if f"{self.site}/{name}/__init__.py" in known
            or (name.endswith("-info") and project(name) in installed)
        }
        files = _files_below(site, f"{self.site}/", hidden)
        # Packages also install programs and libraries outside site-packages.
        for record in site.glob("*.dist-info/RECORD"):
            for name in re.findall(r"(?m)^(\.\./[^,]+),", record.read_text()):
                place = os.path.normpath(f"{self.site}/{name}")
                if not place.startswith("..") and os.path.isfile(site / name):
                    files[place] = _entry(site / name)
        return files


def pythons_in_use(words: Iterable[str], folders: list[Path]) -> list[UserPython]:
    """Returns the Pythons that steps may use: the active one first, then those that `words` name.

    `words` come from the steps' commands. A relative path is looked up in each of `folders`.
    """
    found: dict[Path, UserPython] = {}  # by prefix
    described: dict[Path, UserPython | None] = {}

    def add(program: Path) -> UserPython | None:
        # Environments can link to one interpreter, so the key has the link's folder too.
        key = Path(os.path.realpath(program.parent), os.path.realpath(program).lstrip("/"))
        if key not in described:
            python = _describe(program, folders[0])
            described[key] = found.setdefault(python.prefix, python) if python else None
        return described[key]

    active = shutil.which("python3") or shutil.which("python")
    if active and (python := add(Path(active))):
        python.is_active = True
    words = {*words, "$VIRTUAL_ENV", "$UV_PROJECT_ENVIRONMENT"}
    for word in sorted({*words, ".venv"} if words & _USES_DOT_VENV else words):
        for program, spelling, place in _named_by(word, folders):
            if (python := add(program)) and spelling:
                python.spellings[spelling] = place
    if words & _CONDAS:
        for prefix in _conda_environments():
            if prefix.name in words:
                add(prefix / "bin/python")
    _add_spellings_from_variables(found)
    return list(found.values())


def _add_spellings_from_variables(by_prefix: dict[Path, UserPython]) -> None:
    """Records how variables spell each environment, which may be through a link or with `..`."""
    for path in {path for value in os.environ.values() for path in re.findall(r"/[^:]+", value)}:
        for folder in (Path(path), *Path(path).parents):
            if is_environment(folder) and (python := by_prefix.get(folder.resolve())):
                python.spellings[str(folder)] = ""


def _conda_environments() -> list[Path]:
    """Returns the environments in the list that conda, mamba and micromamba all keep."""
    known = Path("~/.conda/environments.txt").expanduser()
    return list(map(Path, known.read_text().splitlines())) if known.is_file() else []


def _named_by(word: str, folders: list[Path]) -> Iterator[tuple[Path, str, str]]:
    """Yields the interpreter that a word names, if any, with an entry for its `spellings`.

    For example, `.venv/bin/pip` gives that environment's python, ".venv" and "". A bare `python3`
    needs no entry, so both strings are empty.
    """
    if _PROGRAM.fullmatch(word) and (found := shutil.which(word.replace("pip", "python"))):
        yield Path(found), "", ""
        return
    spelled = Path(word)
    may_be_environment = "/" in word or "env" in word.lower()
    for folder in folders if may_be_environment else ():
        for part in (spelled, *spelled.parents[:-1]):
            path = folder / scripts.expanded(str(part), folders[-1])
            if is_environment(path) and os.path.exists(path / "bin/python"):
                yield path / "bin/python", str(part), ""
                return
    if spelled.is_absolute() and _PROGRAM.fullmatch(spelled.name):
        yield spelled.with_name(spelled.name.replace("pip", "python")), word, f"bin/{spelled.name}"


def _describe(program: Path, folder: Path) -> UserPython | None:
    """Asks an interpreter about its environment. Returns None if it gives no usable answer."""
    env = {name: value for name, value in os.environ.items() if name != "PYTHONPATH"}
    with suppress(OSError, ValueError, IndexError, subprocess.SubprocessError):
        command = [str(program), "-B", "-c", _DESCRIBE]
        done = subprocess.run(
            command, cwd=folder, env=env, capture_output=True, timeout=_DESCRIBE_TIMEOUT
        )
        executable, prefix, site, sites, script_folders = json.loads(done.stdout.splitlines()[-1])
        real_sites = list(dict.fromkeys(Path(each).resolve() for each in sites))
        python = UserPython(
            Path(executable), Path(prefix).resolve(), site, real_sites, [*map(Path, script_folders)]
        )
        if not python.is_system:
            python.spellings = dict.fromkeys((prefix, str(python.prefix)), "")
        return python
    return None


def _files_below(folder: Path, place: str, without: set[str]) -> Files:
    """Returns all that lies below `folder`, to be put at `place` in a point's environment."""
    return {
        place + name: (f"{folder}/{name}", stamp)
        for name, stamp in inventory.stamps(folder, content_stamp, without).items()
    }


def _entry(file: Path) -> tuple[str, Stamp]:
    return os.path.realpath(file), content_stamp(file.stat())
