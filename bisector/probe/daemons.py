"""Ends what one point leaves running, such as a server, before another point is built or tested."""

import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from threading import Event, Lock

from bisector.probe.workspace import Workspace
from bisector.recipe.schema import Recipe
from bisector.runners import RUNNERS
from bisector.runtimes.base import after
from bisector.storage import locks

_GRACE = 0.5  # seconds for helpers to exit after their test, as multiprocessing's do


class Disturbed(Exception):
    """The tests may have been served by another point's process. From now on, they cannot be."""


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
        """Yields a function that says whether other tests have run meanwhile. See `Disturbed`."""
        alone = self._take_turns
        with locks.lock(self._lock_file, cancel, shared=not alone, what="another point's tests"):
            self.make_way_for(workspace)
            with self._lock:
                had_company, self._begun = self._begun > self._ended, self._begun + 1
                number = self._begun
            before = workspace.test_runtime.running()
            try:
                yield lambda: had_company or self._begun > number
                if self._ends_them and self._are_reachable:
                    self._end_leftovers(workspace, before)
            finally:
                with self._lock:
                    self._ended += 1
                    self._resting.add(workspace)
                    had_company |= self._begun > number
        if had_company and not alone:
            if not self._was_clean:  # the others have yet to show what they leave
                locks.lock(self._lock_file, cancel, what="another point's tests").close()
            if self._take_turns:
                raise Disturbed
        self._was_clean = True

    def _end_leftovers(self, workspace: Workspace, before: frozenset[int]) -> None:
        """Before the lock is given up, since the next tests may be waiting for it."""
        runtime, overdue = workspace.test_runtime, after(_GRACE)
        while not self._take_turns and runtime.running() - before and not overdue():
            time.sleep(0.01)
        if runtime.running() - before:
            self._take_turns = True
            workspace.end_processes()  # all, since the new ones may be workers of the build's
