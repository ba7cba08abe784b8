"""A copy of the user's environment in bisector's cache, to which points make hard links."""

import fcntl
import os
import shutil
import stat
from collections.abc import Collection
from contextlib import suppress
from itertools import count
from pathlib import Path
from threading import Event, RLock

from bisector import text
from bisector.errors import Cancelled
from bisector.probe.python.user_python import UserPython
from bisector.storage import cache, home, inventory, keys, locks
from bisector.storage.inventory import Stamps, content_stamp

_FICLONE = 0x40049409  # the ioctl that makes a reflink
_MAX_LINK_DEPTH = 20  # a symbolic link that lies deeper than this is taken to be part of a loop


class PrivateCopy:
    """Owns one such copy, which no other search uses meanwhile. It is thread-safe."""

    def __init__(self, python: UserPython, checkout: Path | None, cancel: Event) -> None:
        self.python = python
        self.written_through = False  # a step wrote through a link, which spoils linked points
        self._checkout = checkout
        self._lock = RLock()
        self._as_found = self._files = python.files(checkout)
        self.links: dict[str, str] = {}  # the target of each symbolic link that a point needs
        self._follow_links()
        for number in count():  # take the first copy that no other search holds
            self._entry = cache.CacheEntry(
                "pythons", keys.digest(python.prefix, python.sites, number)
            )
            if held := locks.try_lock(self._entry.path.with_suffix(".held")):
                self._held = held
                break
            self._entry.close()
        self._entry.ensure(lambda _: None)
        try:
            self._stamps = self._update(cancel)
        except BaseException:
            self.close()
            raise

    @property
    def paths(self) -> Collection[str]:
        return self._stamps.keys()

    def put_in(self, target: Path, unlinked: Collection[str]) -> None:
        """Fills `target` with hard links to the copy's files.

        The files in `unlinked` are likely to be written to, so they are copied instead.
        """
        with self._lock:
            can_link = not self.written_through
            source, to = str(self._entry.path), str(target)
            for name, stamp in self._stamps.items():
                if not stamp:  # a folder
                    os.makedirs(f"{to}/{name}", exist_ok=True)
                    continue
                if can_link and name not in unlinked:
                    with suppress(OSError):  # the work folder may be on another file system
                        os.link(f"{source}/{name}", f"{to}/{name}")
                        continue
                _copy(f"{source}/{name}", f"{to}/{name}")

    def repair_if_written(self) -> None:
        """Repairs the copy if a step has written through a hard link, and then stops linking."""
        with self._lock:
            if not self.written_through and self._stamps != self._stamps_now():
                self.written_through = True
                self._stamps = self._update(Event())

    def change_warning(self) -> str:
        """Returns a warning if the user's environment has changed during the search, or else ""."""
        now = self.python.files(self._checkout).items()
        changed = {source for _, (source, _) in self._as_found.items() ^ now}
        changed = {path for path in changed if "__pycache__" not in path}
        if not changed:
            return ""
        names = {path.rpartition("-packages/")[2].partition("/")[0] or path for path in changed}
        return (
            f"Warning: your environment {self.python.prefix} changed during the search: "
            f"{', '.join(text.abridged(sorted(names), 6))}. It was left as it is, and the points' "
            "environments do not have the change. If a step did this, as by a full path in a "
            "Makefile, have it call plain `python` or `pip`."
        )

    def close(self) -> None:
        self._held.close()
        self._entry.close()

    def _follow_links(self) -> None:
        """Takes the symbolic links out of the files to copy, and decides what becomes of each.

        Most stay links, and go into `links`. One that leads out of the environment is replaced by
        what it leads to, since an installer would otherwise write into the user's files through it.
        """
        files = dict(self._files)
        waiting = list(self._files)
        for name in waiting:  # the list grows as linked folders are found
            source, stamp = files[name]
            if not (stamp and stat.S_ISLNK(stamp[-1])):
                continue
            del files[name]
            real = Path(os.path.realpath(source))
            prefix = self.python.prefix
            in_prefix = not self.python.is_system and real.is_relative_to(prefix)
            in_checkout = self._checkout and real.is_relative_to(self._checkout)
            leads_to_ancestor = Path(source).parent.resolve().is_relative_to(real)
            loops = leads_to_ancestor or name.count("/") > _MAX_LINK_DEPTH
            if in_prefix:
                self.links[name] = os.path.relpath(real, os.path.dirname(prefix / name))
            elif in_checkout or loops or name.startswith("bin/") or not real.exists():
                self.links[name] = os.path.join(os.path.dirname(source), os.readlink(source))
                if name.startswith("bin/python"):  # so that it leads into no environment
                    self.links[name] = str(real)
            elif real.is_dir():
                below = inventory.stamps(real, content_stamp)
                files |= {f"{name}/{n}": (f"{real}/{n}", each) for n, each in below.items()}
                waiting += (f"{name}/{n}" for n in below)
            else:
                files[name] = str(real), content_stamp(real.stat())
        self._files = files

    def _update(self, cancel: Event) -> Stamps:
        """Brings the copy up to date with the user's files, and returns its stamps.

        Only what differs is copied, so a later search, or one that was killed, costs little.
        """
        wanted = {name: stamp for name, (_, stamp) in self._files.items()}
        for name in list(wanted):
            folder = os.path.dirname(name)
            while folder and folder not in wanted:
                wanted[folder] = ()  # the stamp of a folder
                folder = os.path.dirname(folder)
        differing = inventory.differences(self._stamps_now(), wanted)
        if not differing:
            return dict(sorted(wanted.items()))
        for name in differing:
            if cancel.is_set():
                raise Cancelled
            copy = self._entry.path / name
            home.remove_tree(copy)
            if wanted.get(name) == ():
                copy.mkdir()
            elif name in wanted and stat.S_ISREG(wanted[name][-1]):
                with suppress(FileNotFoundError, PermissionError):
                    _copy(self._files[name][0], str(copy))
        self._entry.measure()
        return self._stamps_now()

    def _stamps_now(self) -> Stamps:
        return inventory.stamps(self._entry.path, content_stamp)


def _copy(source: str, target: str) -> None:
    """Copies a file. If the file system allows, the copy is a reflink, which takes no space."""
    with open(source, "rb") as old, open(target, "xb") as new:
        try:
            fcntl.ioctl(new, _FICLONE, old.fileno())
        except OSError:
            shutil.copyfileobj(old, new, 1 << 20)
    shutil.copystat(source, target)
