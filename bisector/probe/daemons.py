"""Ends what one point leaves running, such as a server, before another point is built or tested."""

import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from threading import Event, Lock

from bisector.errors import TryAgain
from bisector.probe.workspace import Workspace
from bisector.recipe.schema import Recipe
from bisector.runners import RUNNERS
from bisector.runtimes.base import after
from bisector.storage import locks

_GRACE = 0.5  # seconds for helpers to exit after their test, as multiprocessing's do


class Daemons:
    """Tests run side by side until one of them leaves a process, and take turns from then on."""

    def __init__(self, recipe: Recipe, lock_file: Path) -> None:
        self._lock_file = lock_file
        self._ends_them = not RUNNERS[recipe.test.runner].has_server
        container = recipe.container
        self._are_reachable = not container or container.network == "host" or recipe.test.on_host
        self._resting: set[Workspace] = set()  # their tests are over
        self._begun = self._ended = 0  # test runs
        self._take_turns = self._was_clean = False
        self._lock = Lock()

    def rest(self, workspace: Workspace) -> None:
        with self._lock:
            self._resting.add(workspace)

    def make_way_for(self, workspace: Workspace | None) -> None:
        with self._lock:
            for other in self._resting - {workspace} if self._ends_them else ():
                other.end_processes()
            self._resting.clear()

    @contextmanager
    def testing(self, workspace: Workspace, cancel: Event) -> Iterator[Callable[[], bool]]:
        """Yields a function that says whether other tests have run meanwhile.

        Raises `TryAgain` if the tests may have been served by another point's process.
        """
        alone, runtime = self._take_turns, workspace.test_runtime
        with locks.lock(self._lock_file, cancel, shared=not alone, what="another point's tests"):
            self.make_way_for(workspace)
            with self._lock:
                had_company, self._begun = self._begun > self._ended, self._begun + 1
                number = self._begun
            before = runtime.running()
            try:
                yield lambda: had_company or self._begun > number
                if self._ends_them and self._are_reachable and not self._take_turns:
                    overdue = after(_GRACE)
                    while workspace.test_runtime.running() - before and not overdue():
                        time.sleep(0.01)
                    self._take_turns |= bool(workspace.test_runtime.running() - before)
            finally:
                with self._lock:
                    self._ended += 1
                    self._resting.add(workspace)
                    had_company |= self._begun > number
        if had_company and not alone:
            if not self._was_clean:  # the others have yet to show what they leave
                locks.lock(self._lock_file, cancel, what="another point's tests").close()
            if self._take_turns:
                workspace.first_results = {}
                raise TryAgain
        self._was_clean = True
