"""A Python environment's files, kept so that what builds install there can be undone.

Installers replace a file rather than write to it, so a hard link keeps it at no cost in space.
Searches that use one environment share its snapshot, and it outlives one that is killed.
"""

import hashlib
import json
import os
import re
import shutil
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from bisector import text
from bisector.probe.host.pythons import Python, pointers
from bisector.storage import home, keys, locks

_COPIED_BYTES = 500 << 20  # where links cannot be made, as across file systems
_EDITED_IN_PLACE = (".pth", ".egg-link", ".dist-info/REQUESTED")
_METADATA = (".dist-info", ".egg-info", *_EDITED_IN_PLACE)
_SAME_INSTALL = 5  # seconds between the files of one install

Manifest = dict[str, str]  # each path, with a mark of its content
_FOLDER, _LINK = "folder", "link to "


class Snapshot:
    def __init__(self, python: Python) -> None:
        self._python = python
        self._store = _stores() / keys.digest([list(map(str, kind)) for kind in python])
        self._index = self._store / "index.json"  # written last
        self._claim = self._store / "claim"  # touched whenever a step has installed
        self._in_use = locks.lock(self._store.with_suffix(".use"), shared=True)

    def take(self) -> None:
        """Of the environment as it is, unless a build's install is in it."""
        with self._alone():
            files = self._files()
            if self._index.exists() and (self._installed_at() or files == self._manifest()):
                return
            home.remove_tree(self._store)
            self._store.mkdir()
            self._keep(files)
            folders = [list(map(str, kind)) for kind in self._python]
            home.write_atomically(self._index, json.dumps([folders, files]).encode())

    def claim(self, *, surely: bool) -> bool:
        """It changed during a step: perhaps by the user's hand, unless it leads to a workspace."""
        with self._alone():
            if self._index.exists() and (surely or self._installed_at()):
                self._claim.touch()
            return self._claim.exists()

    def covers(self, path: str) -> bool:
        return any(map(Path(path).is_relative_to, (*self._python.packages, *self._python.scripts)))

    def restore(self) -> str:
        """Undo what steps have installed. Returns what the user should know, if anything."""
        with self._alone():
            if not (self._index.exists() and (installed_at := self._installed_at())):
                return ""
            before, now = self._manifest(), self._files()
            changed = sorted(p for p in before.keys() | now.keys() if before.get(p) != now.get(p))
            where = self._python.packages[0]
            latest = [os.lstat(p).st_mtime for p in changed if p in now and p.endswith(_METADATA)]
            if max(latest, default=0) > installed_at + _SAME_INSTALL:
                home.remove_tree(self._store)
                return (
                    f"A build installed into {where}, and so has someone since, so it stays as it "
                    f"is. Changed: {self._names(changed)}. Reinstall what you need."
                )
            lost = [path for path in changed if not self._put_back(path, before.get(path))]
            self._claim.unlink(missing_ok=True)
            if lost:
                self._claim.touch()  # so that this state is never taken for the user's
                return f"Could not restore {self._names(lost)} in {where}. Reinstall them."
            return f"Restored {where}, where builds had changed {self._names(changed)}." * bool(
                changed
            )

    def close(self) -> None:
        self._in_use.close()
        if last := locks.try_lock(self._store.with_suffix(".use")):
            with last:
                home.remove_tree(self._store)

    def _alone(self) -> locks.Lock:
        return locks.lock(self._store.with_suffix(".lock"))

    def _manifest(self) -> Manifest:
        manifest: Manifest = json.loads(self._index.read_bytes())[1]
        return manifest

    def _installed_at(self) -> float:
        """When a step last installed here; 0 if none has since the snapshot."""
        taken = self._index.stat().st_mtime
        files = [file for file, _ in pointers(self._python, home.work_dir())]
        times = [file.stat().st_mtime for file in (*files, self._claim) if file.exists()]
        return max((time for time in times if time >= taken), default=0)

    def _files(self) -> Manifest:
        files = dict(entry for site in self._python.packages for entry in _walk(str(site)))
        # Other programs in a folder of scripts belong to the system, or to conda.
        for script in (file for folder in self._python.scripts for file in folder.glob("*")):
            if not script.is_symlink() and _is_python_script(script):
                files[str(script)] = _mark(script)
        return files

    def _keep(self, files: Manifest) -> None:
        unlinked = []
        for path in (p for p, mark in files.items() if not mark.startswith((_FOLDER, _LINK))):
            try:
                _duplicate(path, self._kept(path))
            except OSError:
                unlinked.append(path)
        room = _COPIED_BYTES
        for size, path in sorted((int(files[path].split()[0]), path) for path in unlinked):
            if (room := room - size) >= 0:
                with suppress(OSError):
                    shutil.copy2(path, self._kept(path))

    def _put_back(self, path: str, mark: str | None) -> bool:
        kept = self._kept(path)
        is_file = mark and not mark.startswith((_FOLDER, _LINK))
        if is_file and not (os.path.exists(kept) and _mark(kept) == mark):
            return False
        try:
            if os.path.isdir(path) and not os.path.islink(path):
                shutil.rmtree(path)
            elif os.path.lexists(path):
                os.unlink(path)
            if mark == _FOLDER:
                os.makedirs(path)
            elif is_file:
                _link_or_copy(kept, path)
            elif mark:
                os.symlink(mark.removeprefix(_LINK), path)
        except OSError:
            return False
        return True

    def _kept(self, path: str) -> str:
        return f"{self._store}/{hashlib.sha1(os.fsencode(path)).hexdigest()}"

    def _names(self, paths: list[str]) -> str:
        """The packages that they belong to."""
        folders = *self._python.packages, *self._python.scripts
        inside = (p[len(str(f)) + 1 :] for p in paths for f in folders if p.startswith(f"{f}/"))
        tops = sorted({path.partition("/")[0] for path in inside})
        packages = [re.sub(r"\.\w+-info$", "", top) for top in tops if top.endswith("-info")]
        return ", ".join(text.abridged(packages or tops, 8))


def restore_abandoned() -> Iterator[str]:
    """After searches that were killed."""
    for index in list(_stores().glob("*/index.json")):
        if not locks.is_locked(index.parent.with_suffix(".use")):
            with suppress(FileNotFoundError):  # another search was quicker
                folders = json.loads(index.read_bytes())[0]
                snapshot = Snapshot(Python(*(tuple(map(Path, kind)) for kind in folders)))
                outcome = snapshot.restore()
                snapshot.close()
                if outcome:
                    yield f"An earlier search was killed. {outcome}"


def _stores() -> Path:
    return home.work_dir().with_name("environments")


def _walk(folder: str) -> Iterator[tuple[str, str]]:
    """Bytecode is left out: any import writes it, and Python sees when it is stale."""
    with suppress(OSError), os.scandir(folder) as entries:
        for entry in entries:
            if entry.is_symlink():
                yield entry.path, _LINK + os.readlink(entry.path)
            elif not entry.is_dir():
                yield entry.path, _mark(entry.path)
            elif entry.name != "__pycache__":
                yield entry.path, _FOLDER
                yield from _walk(entry.path)


def _mark(file: str | Path) -> str:
    status = os.stat(file)
    return f"{status.st_size} {status.st_mtime_ns}"


def _link_or_copy(kept: str, path: str) -> None:
    os.makedirs(os.path.dirname(path), exist_ok=True)
    try:
        _duplicate(kept, path)
    except OSError:
        shutil.copy2(kept, path)


def _duplicate(source: str, target: str) -> None:
    if source.endswith(_EDITED_IN_PLACE) or target.endswith(_EDITED_IN_PLACE):
        shutil.copy2(source, target)
    else:
        os.link(source, target)


def _is_python_script(file: Path) -> bool:
    if not (file.is_file() and os.access(file, os.R_OK)):
        return False
    with file.open("rb") as opened:
        return bool(re.match(rb"#!(.*\n'''exec')?.*python", opened.read(512)))
