"""The folder that holds one search's workspaces, and the clearing up after searches that died."""

import secrets
from contextlib import suppress
from pathlib import Path
from threading import Event, Lock, Thread
from typing import TYPE_CHECKING

from bisector.errors import Cancelled, Fault
from bisector.runtimes.marks import ProcessTag
from bisector.storage import home, locks, ownership

if TYPE_CHECKING:
    from bisector.runtimes.engine import Engine

_USED_ENGINE = "used-engine"
_REMOVAL_WAIT = 60  # seconds; a removal may itself be waiting for a measurement


class WorkFolder:
    """Owns what a search has running on one machine: workspaces, processes and containers."""

    def __init__(self) -> None:
        self.name = secrets.token_hex(6)
        self.path = home.work_dir() / self.name
        self.lock_file = self.path.with_suffix(".lock")
        self._lock = locks.lock(self.lock_file)
        ownership.make(self.path)
        self._engine: Engine | None = None
        self._connecting = Lock()
        self._removals: list[Thread] = []
        self._closing = Event()
        clear_abandoned_folders()

    @property
    def engine(self) -> "Engine":
        """Connected on first use: importing the SDK would slow every search on the host."""
        from bisector.runtimes.engine import Engine

        with self._connecting:
            if self._engine is None:
                engine = Engine()
                (self.path / _USED_ENGINE).touch()
                engine.remove_orphans()
                self._engine = engine
            return self._engine

    def discard(self, folder: Path) -> None:
        """Remove a folder of this one in the background. Its name must not be used again."""

        def remove() -> None:
            # Not during a measurement. What is left goes with the whole folder.
            with suppress(Cancelled, OSError), locks.at_work(self._closing):
                home.remove_tree(folder)

        removal = Thread(target=remove, daemon=True)
        removal.start()
        self._removals.append(removal)

    def finish_removals(self) -> bool:
        """Wait a while for those under way. False if none of them has ended meanwhile."""
        pending = [removal for removal in self._removals if removal.is_alive()]
        for removal in pending:
            removal.join(_REMOVAL_WAIT)
        return not all(removal.is_alive() for removal in pending)

    def close(self) -> None:
        self._closing.set()
        for removal in self._removals:
            removal.join()
        _clear(self.path, self._engine)
        self._lock.close()


def clear_abandoned_folders() -> int:
    cleared = 0
    for path in ownership.folders_in(home.work_dir()):
        if orphaned := locks.try_lock(path.with_suffix(".lock")):
            with orphaned:
                _clear(path, None)
            cleared += 1
    return cleared


def _clear(path: Path, engine: "Engine | None") -> None:
    ProcessTag(path.name).kill_all()
    if (path / _USED_ENGINE).exists():
        from bisector.runtimes.engine import Engine

        with suppress(Fault):  # whoever reaches the engine next finds them by their label
            (engine or Engine()).remove_orphans(also=path.with_suffix(".lock"))
    ownership.remove(path)
    path.with_suffix(".lock").unlink(missing_ok=True)
