"""A copy of the user's environment in our cache, from which points link theirs."""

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


class PrivateCopy:
    """Owns one copy, which no other search uses meanwhile. Thread-safe."""

    def __init__(self, python: UserPython, checkout: Path | None, cancel: Event) -> None:
        self.python = python
        self.written_through = False  # so the points that have hard links are spoilt
        self._checkout = checkout
        self._lock = RLock()
        self._as_found = self._files = python.files(checkout)
        self.links: dict[str, str] = {}  # the symbolic ones, with their targets
        self._follow_links()
        for number in count():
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
        """Its folders and files. Those in `unlinked` are likely to be written to."""
        with self._lock:
            can_link, source, to = not self.written_through, str(self._entry.path), str(target)
            for name, stamp in self._stamps.items():
                if not stamp:
                    os.makedirs(f"{to}/{name}", exist_ok=True)
                    continue
                if can_link and name not in unlinked:
                    with suppress(OSError):  # the work folder is on another file system
                        os.link(f"{source}/{name}", f"{to}/{name}")
                        continue
                _copy(f"{source}/{name}", f"{to}/{name}")

    def check(self) -> None:
        """Mend the copy if a step has written through a hard link, and link no more."""
        with self._lock:
            if not self.written_through and self._stamps != self._stamps_now():
                self.written_through = True
                self._stamps = self._update(Event())

    def report(self) -> str:
        """What has changed in the user's environment since the search began, if anything."""
        now = self.python.files(self._checkout).items()
        changed = {source for _, (source, _) in self._as_found.items() ^ now}
        if not (changed := {path for path in changed if "__pycache__" not in path}):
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
        """What a link leads to outside is copied too, or an installer would write there."""
        files, waiting = dict(self._files), list(self._files)
        for name in waiting:  # it grows
            source, stamp = files[name]
            if not (stamp and stat.S_ISLNK(stamp[-1])):
                continue
            del files[name]
            real, prefix = Path(os.path.realpath(source)), self.python.prefix
            in_prefix = not self.python.is_system and real.is_relative_to(prefix)
            in_checkout = self._checkout and real.is_relative_to(self._checkout)
            loops = Path(source).parent.resolve().is_relative_to(real) or name.count("/") > 20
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
        """Copies only what differs, so a later search, or one that was killed, costs little."""
        wanted = {name: stamp for name, (_, stamp) in self._files.items()}
        for name in list(wanted):
            while (name := os.path.dirname(name)) and name not in wanted:
                wanted[name] = ()
        if not (differing := inventory.differences(self._stamps_now(), wanted)):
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
    """As a reflink, which takes no space, where the file system has them."""
    with open(source, "rb") as old, open(target, "xb") as new:
        try:
            fcntl.ioctl(new, _FICLONE, old.fileno())
        except OSError:
            shutil.copyfileobj(old, new, 1 << 20)
    shutil.copystat(source, target)
