"""Notices when steps install outside their workspace, where each install replaces the last."""

import os
import re
from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from pathlib import Path
from threading import RLock

from bisector import text
from bisector.probe.host import pythons
from bisector.probe.host.places import Place
from bisector.probe.host.redirect import CODE_PATHS
from bisector.probe.host.shell_text import ShellText
from bisector.probe.host.snapshot import Snapshot
from bisector.storage import home

_INSTALLER = r"\b(pip[\d.]*|uv|poetry|pdm|flit|maturin|setup\.py)\b.*\b(install|sync|develop)\b"
_ELSEWHERE = re.compile(r"--(target|prefix|root)\b|\s-t\s|\b(-m|uv) venv\b|m venv|virtualenv")
_PREFIX_PARTS = ("bin", "sbin", "lib", "lib64", "include")
_SYSTEM = re.compile(r"(/usr)?/(s?bin|lib(64)?|include)|.*/shims")
_PATHS_IN_LOG = 300
_LOG_BYTES = 1 << 20


class Installs:
    """Watches the places that steps could install to, and owns the Python snapshots. Thread-safe.

    `generation` grows whenever code in those places has changed. A build is valid only in the
    generation that it left behind.
    """

    def __init__(self, checkout: Path | None) -> None:
        self.generation = 0
        self._checkout = checkout
        self._places: dict[Path, Place] = {}
        self._changed: dict[str, None] = {}  # in the order seen
        self._snapshots: dict[pythons.Python, Snapshot] = {}
        self._claimed: set[Snapshot] = set()  # those of the environments that steps installed to
        self._runs_installer = False
        self._lock = RLock()

    @property
    def note(self) -> str:
        """Once something has been installed."""
        folder = os.path.dirname(next(iter(self._changed)))
        return (
            f"Something was installed outside the point's own folder, in {folder}. "
            "So probes run one at a time, and going back to a point builds it again."
        )

    def watch(self, commands: ShellText, env: Mapping[str, str], *, builds: bool) -> None:
        """Before a new workspace's first step."""
        python = commands.lines_with(_INSTALLER) or (builds and _is_python_project(commands.folder))
        if not (builds or python or commands.lines_with(r"\binstall\b")):
            return
        with self._lock:
            self._runs_installer |= runs_installer(commands.lines)
            reachable = pythons.within_reach(commands, env) if python else []
            for each in (found.writable for found in reachable):
                if each not in self._snapshots and not all(map(_is_ours, each.packages)):
                    self._snapshots[each] = Snapshot(each)
                    self._snapshots[each].take()
                    self._add([*each.packages, *each.scripts])
            self._add(
                p for p in self._likely_places(commands, env) if not _SYSTEM.fullmatch(str(p))
            )

    def reset(self) -> None:
        """With no other probe under way: so that no build depends on what an earlier one left."""
        with self._lock:
            for snapshot in self._snapshots.values():
                snapshot.restore()
                snapshot.take()
            self.look(after_step=False)

    def read_log(self, log: Path, started: float) -> None:
        """A build may choose its prefix itself. Most say where they copy to."""
        lines = re.findall(r"(?im)^.*?\b(?:install\w*|cp|ln)\b:? (.*)", text.tail(log, _LOG_BYTES))
        named = dict.fromkeys(re.findall(r"""(?<![^\s'"=])/[^\s'"]+""", "\n".join(lines)))
        with self._lock:
            known = {file for place in self._places.values() for file in place.files}
            paths = [p for p in map(Path, named) if not (_is_ours(p) or p in self._places)]
            for path in paths[-_PATHS_IN_LOG:]:
                place = Place(path)
                with suppress(OSError):
                    for file in place.files.keys() - known:
                        if os.lstat(file).st_ctime >= started:
                            del place.files[file]  # so the next look finds it
                            self._places[path] = place

    def look(self, *, after_step: bool) -> int:
        """The generation, as of now."""
        with self._lock:
            changed = [path for place in self._places.values() for path in place.changes()]
            self._changed |= dict.fromkeys(changed)
            self.generation += bool(changed)
            touched = [s for s in self._snapshots.values() if any(map(s.covers, changed))]
            if after_step:
                self._claimed |= {s for s in touched if s.claim(surely=self._runs_installer)}
            return self.generation

    def close(self) -> list[str]:
        """Undo what can be undone. Returns what the user should know."""
        with self._lock:
            self.look(after_step=True)
            notes = [snapshot.restore() for snapshot in self._snapshots.values()]
            for snapshot in self._snapshots.values():
                snapshot.close()
            if left := [p for p in self._changed if not any(s.covers(p) for s in self._claimed)]:
                listed = ", ".join(text.abridged(left, 8))
                notes.append(f"Changed during the search, and not restored: {listed}.")
            return list(filter(None, notes))

    def _add(self, places: Iterable[Path]) -> None:
        for place in places:
            if place not in self._places and not _is_ours(place):
                self._places[place] = Place(place)

    def _likely_places(self, commands: ShellText, env: Mapping[str, str]) -> Iterator[Path]:
        entries = (entry for name in CODE_PATHS for entry in env.get(name, "").split(os.pathsep))
        for entry in (Path(entry).resolve() for entry in entries if os.path.isabs(entry)):
            if not (self._checkout and entry.is_relative_to(self._checkout)):  # the user edits it
                yield entry
        defaults = [Path("/usr/local"), Path("~/.local").expanduser()]
        for path in [*commands.paths, *(defaults if commands.lines_with(r"\binstall\b") else ())]:
            prefix = next(
                (p.parent for p in (path, *path.parents) if p.name in _PREFIX_PARTS), path
            )
            yield from (Path(os.path.realpath(prefix / part)) for part in _PREFIX_PARTS)
            if not (os.path.isdir(path) or path.is_relative_to(self._checkout or os.devnull)):
                yield path


def runs_installer(lines: Iterable[str]) -> bool:
    """Whether they surely install into a Python environment that is there already."""
    script = "\n".join(lines)
    return bool(re.search(_INSTALLER, script)) and not _ELSEWHERE.search(script)


def _is_ours(path: Path) -> bool:
    return path.is_relative_to(home.work_dir()) or path.is_relative_to(home.cache_dir() / "drivers")


def _is_python_project(folder: Path) -> bool:
    patterns = "setup.py", "pyproject.toml", "*/setup.py", "*/pyproject.toml"
    return any(any(folder.glob(pattern)) for pattern in patterns)
