"""The Python environments that steps may use, and where their installs came from."""

import json
import os
import re
import shutil
import subprocess
from collections.abc import Iterator, Mapping
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple
from urllib.parse import unquote

from bisector.probe.host.shell_text import ShellText

_TOOL = re.compile(r"(python|pip)[\d.]*|pytest|activate")
_WHERE = """
import sys; del sys.path[0]
import json, site, sysconfig
paths = sysconfig.get_paths()
folders = [paths["purelib"], paths["platlib"]], [paths["scripts"]]
if site.ENABLE_USER_SITE:
    folders[0].append(site.USER_SITE)
    folders[1].append(site.USER_BASE + "/bin")
print(json.dumps(folders))
"""
_PATIENCE = 60


class Python(NamedTuple):
    """The folders that an installer writes to."""

    packages: tuple[Path, ...]
    scripts: tuple[Path, ...]

    @property
    def writable(self) -> "Python":
        def can_write(folder: Path) -> bool:
            return os.access(folder, os.W_OK) or not os.path.exists(folder)

        return Python(*(tuple(filter(can_write, kind)) for kind in self))


_asked: dict[Path, Python] = {}


def used_by(commands: ShellText, env: Mapping[str, str]) -> list[Python]:
    """Those that the commands name, or else the active one."""
    programs = _named(commands, env) or [shutil.which("python3", path=env.get("PATH"))]
    return _environments(programs, commands.folder, env)


def within_reach(commands: ShellText, env: Mapping[str, str]) -> list[Python]:
    """Also those that a tool under the commands may pick."""
    active = [shutil.which(name, path=env.get("PATH")) for name in ("python3", "python")]
    active += [f"{env[name]}/bin/python" for name in ("VIRTUAL_ENV", "CONDA_PREFIX") if name in env]
    return _environments([*_named(commands, env), *active], commands.folder, env)


def pointers(python: Python, folder: Path) -> Iterator[tuple[Path, Path]]:
    """Each file by which an install refers into `folder`, with the path that it names."""
    for site in python.packages:
        for pattern in ("*.pth", "*.egg-link", "_*editable*.py", "*.dist-info/direct_url.json"):
            for file in site.glob(pattern):
                with suppress(OSError):  # an installer may be at work
                    content = file.read_text(errors="replace")
                    for named in re.findall(r"""(?m)(?:^|["']|file://)(/[^"'\n]+)""", content):
                        path = Path(os.path.realpath(unquote(named)))
                        if path.is_relative_to(folder):
                            yield file, path


def is_environment(folder: Path) -> bool:
    return os.path.exists(folder / "pyvenv.cfg") or os.path.exists(folder / "conda-meta")


def _named(commands: ShellText, env: Mapping[str, str]) -> list[str | None]:
    tools = [word for word in commands.words if _TOOL.fullmatch(os.path.basename(word))]
    activated = [str(commands.folder / word) for word in tools if word.endswith("/activate")]
    path = os.pathsep.join([*map(os.path.dirname, activated), env.get("PATH", "")])
    return [
        str(commands.folder / word) if "/" in word else shutil.which(word, path=path)
        for word in tools
    ]


def _environments(programs: list[str | None], cwd: Path, env: Mapping[str, str]) -> list[Python]:
    found = []
    for program in map(Path, filter(None, programs)):
        if not re.fullmatch(r"python\d\.\d+", program.name):
            siblings = (program.with_name(name) for name in ("python3", "python"))
            program = next(filter(os.path.exists, siblings), program.with_name("python"))
        with suppress(OSError, ValueError, IndexError, subprocess.SubprocessError):
            found.append(_asked.get(program) or _asked.setdefault(program, _ask(program, cwd, env)))
    return list(dict.fromkeys(found))


def _ask(program: Path, cwd: Path, env: Mapping[str, str]) -> Python:
    command = [str(program), "-B", "-c", _WHERE]
    done = subprocess.run(command, cwd=cwd, env=env, capture_output=True, timeout=_PATIENCE)
    kinds = json.loads(done.stdout.splitlines()[-1])
    return Python(*(tuple(dict.fromkeys(Path(f).resolve() for f in kind)) for kind in kinds))
