"""Manages the folder of one search's workspaces, and clears up after searches that died."""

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

_USED_ENGINE = "used-engine"  # this file marks a search that may have left containers
_REMOVAL_WAIT = 60  # seconds; a removal may itself be waiting for a measurement


class WorkFolder:
    """Owns what a search has running on one machine: workspaces, processes and containers."""

    def __init__(self) -> None:
        self.name = secrets.token_hex(6)
        self.path = home.work_dir() / self.name
        self.lock_file = self.path.with_suffix(".lock")
        self._lock = locks.lock(self.lock_file)  # shows others that the search is alive
        ownership.make(self.path)
        self._engine: Engine | None = None
        self._connecting = Lock()
        self._removals: list[Thread] = []
        self._closing = Event()
        clear_abandoned_folders()

    @property
    def engine(self) -> "Engine":
        """The container engine, connected on first use, since its SDK is slow to import."""
        from bisector.runtimes.engine import Engine

        with self._connecting:
            if self._engine is None:
                engine = Engine()
                (self.path / _USED_ENGINE).touch()
                engine.remove_orphans()
                self._engine = engine
            return self._engine

    def discard(self, folder: Path) -> None:
        """Removes a subfolder in the background. Its name must not be used again."""

        def remove() -> None:
            # The lock keeps this from disturbing a measurement. `close` removes whatever is left.
            with suppress(Cancelled, OSError), locks.work_lock(self._closing):
                home.remove_tree(folder)

        removal = Thread(target=remove, daemon=True)
        removal.start()
        self._removals.append(removal)

    def finish_removals(self) -> bool:
        """Waits a while for the removals under way, and returns whether any of them ended."""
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
    """Clears the work folders of searches that have died, and returns their number."""
    cleared = 0
    for path in ownership.folders_in(home.work_dir()):
        if orphaned := locks.try_lock(path.with_suffix(".lock")):
            with orphaned:
                _clear(path, None)
            cleared += 1
    return cleared


def _clear(path: Path, engine: "Engine | None") -> None:
    """Ends the processes and containers of a work folder, and deletes the folder."""
    ProcessTag(path.name).kill_all()
    if (path / _USED_ENGINE).exists():
        from bisector.runtimes.engine import Engine

        with suppress(Fault):  # the next search to reach the engine will remove the containers
            (engine or Engine()).remove_orphans(also=path.with_suffix(".lock"))
    ownership.remove(path)
    path.with_suffix(".lock").unlink(missing_ok=True)
