"""The user's Python environments that steps may use, and the files that make them up."""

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
_NO_PART_OF_IT = {"pkgs", "envs", "conda-bld", ".git"}  # as in conda's base environment
_PATIENCE = 60
_DESCRIBE = """
import sys; del sys.path[0]
import json, site, sysconfig
sites, scripts = site.getsitepackages(), [sysconfig.get_path("scripts")]
if site.ENABLE_USER_SITE:
    sites, scripts = sites + [site.USER_SITE], [site.USER_BASE + "/bin"] + scripts
own = "lib/python%d.%d%s/site-packages" % (sys.version_info[:2] + ("t" * ("t" in sys.abiflags),))
print(json.dumps([sys.executable, sys.prefix, own, [p for p in sys.path if p in sites], scripts]))
"""

Files = dict[str, tuple[str, Stamp]]  # by its path in a point's environment: its source and stamp


@dataclass
class UserPython:
    executable: Path
    prefix: Path
    site: str  # where a point's environment has its packages
    sites: list[Path]  # where the user's has them, in the order in which they are searched
    script_folders: list[Path]
    is_active: bool = False
    # How commands and variables name it, each with the same place in a point's environment.
    spellings: dict[str, str] = field(default_factory=dict)

    @property
    def is_system(self) -> bool:
        return not is_environment(self.prefix)

    def files(self, checkout: Path | None) -> Files:
        """A point's environment has one folder of packages, so the user's are merged."""
        ours = home.work_dir(), home.cache_dir()
        files: Files = {}
        if not self.is_system:
            apart = {os.path.relpath(each, self.prefix) for each in (*ours, checkout) if each}
            files = _below(self.prefix, "", {*apart, *_NO_PART_OF_IT})
        for site in self.sites:
            if self.is_system or site != Path(os.path.realpath(self.prefix / self.site)):
                files = self._additions(site, files) | files
        for script in self.scripts() if self.is_system else ():
            files.setdefault(f"bin/{script.name}", _entry(script))
        return dict(sorted(files.items()))

    def scripts(self) -> Iterator[Path]:
        for folder in dict.fromkeys([*self.script_folders, self.executable.parent]):
            yield from filter(self.runs, folder.glob("*"))

    def runs(self, script: Path) -> bool:
        """Whether the script's first line names this Python."""
        named = re.match(rb"#! ?(/\S*python[\d.]*)\s", home.start_of(script))
        if not named or not os.path.exists(program := Path(os.fsdecode(named[1]))):
            return False
        return program.parent.samefile(self.executable.parent) and program.samefile(self.executable)

    def _additions(self, site: Path, known: Files) -> Files:
        """What Python would find in `site` after it has looked in the folders of `known`."""

        def project(name: str) -> str:
            return re.sub(r"[-_.]+", "_", re.split(r"-\d|\.egg-info", name)[0].lower())

        tops = {path for path in known if os.path.dirname(path) == self.site}
        installed = {project(os.path.basename(path)) for path in tops if path.endswith("-info")}
        hidden = {
            name
            for name in os.listdir(site)
            if f"{self.site}/{name}/__init__.py" in known
            or (name.endswith("-info") and project(name) in installed)
        }
        files = _below(site, f"{self.site}/", hidden)
        for record in site.glob("*.dist-info/RECORD"):  # programs and libraries beside them
            for name in re.findall(r"(?m)^(\.\./[^,]+),", record.read_text()):
                place = os.path.normpath(f"{self.site}/{name}")
                if not place.startswith("..") and os.path.isfile(site / name):
                    files[place] = _entry(site / name)
        return files


def in_use(words: Iterable[str], folders: list[Path]) -> list[UserPython]:
    """The active one first, and then those that these words of commands name from a folder."""
    found: dict[Path, UserPython] = {}
    asked: dict[Path, UserPython | None] = {}

    def add(program: Path) -> UserPython | None:
        place = Path(os.path.realpath(program.parent), os.path.realpath(program).lstrip("/"))
        if place not in asked:
            described = _describe(program, folders[0])
            asked[place] = described and found.setdefault(described.prefix, described)
        return asked[place]

    active = shutil.which("python3") or shutil.which("python")
    if active and (python := add(Path(active))):
        python.is_active = True
    words = {*words, "$VIRTUAL_ENV", "$UV_PROJECT_ENVIRONMENT"}
    for word in sorted({*words, ".venv"} if words & _USES_DOT_VENV else words):
        for program, spelling, place in _named_by(word, folders):
            if (python := add(program)) and spelling:
                python.spellings[spelling] = place
    for prefix in _conda_environments() if words & _CONDAS else ():
        if prefix.name in words:
            add(prefix / "bin/python")
    # A variable may spell one in any way, such as through a link or with `..`.
    for path in {path for value in os.environ.values() for path in re.findall(r"/[^:]+", value)}:
        for folder in (Path(path), *Path(path).parents):
            if is_environment(folder) and (python := found.get(folder.resolve())):
                python.spellings[str(folder)] = ""
    return list(found.values())


def _conda_environments() -> list[Path]:
    """conda, mamba and micromamba all keep this list."""
    known = Path("~/.conda/environments.txt").expanduser()
    return list(map(Path, known.read_text().splitlines())) if known.is_file() else []


def _named_by(word: str, folders: list[Path]) -> Iterator[tuple[Path, str, str]]:
    """An interpreter, how the word spells it or its environment, and which place in that it is."""
    if _PROGRAM.fullmatch(word) and (found := shutil.which(word.replace("pip", "python"))):
        yield Path(found), "", ""
        return
    spelled = Path(word)
    for folder in folders if "/" in word or "env" in word.lower() else ():
        for part in (spelled, *spelled.parents[:-1]):
            path = folder / scripts.expanded(str(part), folders[-1])
            if is_environment(path) and os.path.exists(path / "bin/python"):
                yield path / "bin/python", str(part), ""
                return
    if spelled.is_absolute() and _PROGRAM.fullmatch(spelled.name):
        yield spelled.with_name(spelled.name.replace("pip", "python")), word, f"bin/{spelled.name}"


def _describe(program: Path, folder: Path) -> UserPython | None:
    env = {name: value for name, value in os.environ.items() if name != "PYTHONPATH"}
    with suppress(OSError, ValueError, IndexError, subprocess.SubprocessError):
        command = [str(program), "-B", "-c", _DESCRIBE]
        done = subprocess.run(command, cwd=folder, env=env, capture_output=True, timeout=_PATIENCE)
        executable, prefix, site, sites, script_folders = json.loads(done.stdout.splitlines()[-1])
        real_sites = list(dict.fromkeys(Path(each).resolve() for each in sites))
        python = UserPython(
            Path(executable), Path(prefix).resolve(), site, real_sites, [*map(Path, script_folders)]
        )
        if not python.is_system:
            python.spellings = dict.fromkeys((prefix, str(python.prefix)), "")
        return python
    return None


def _below(folder: Path, place: str, without: set[str]) -> Files:
    return {
        place + name: (f"{folder}/{name}", stamp)
        for name, stamp in inventory.stamps(folder, content_stamp, without).items()
    }


def _entry(file: Path) -> tuple[str, Stamp]:
    return os.path.realpath(file), content_stamp(file.stat())
