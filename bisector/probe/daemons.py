"""Ends what one point leaves running, such as a server, before another is built or tested.

Say that a test starts a server on port 8000 and leaves it running. The next point's test would talk
to that server, and so test the wrong commit. With -j, the tests of several points therefore run
side by side only until one of them leaves a process behind. From then on they take turns, and the
tests that overlapped with that one are run again.
"""

import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from threading import Event, Lock

from bisector.probe.workspace import Workspace
from bisector.recipe.schema import Recipe
from bisector.runners import RUNNERS
from bisector.runtimes.base import deadline_in
from bisector.storage import locks

_GRACE = 0.5  # seconds for helpers to exit after their test, as multiprocessing's do


class Disturbed(Exception):
    """Another point's process may have answered the tests. It is safe to run them again."""


class Daemons:
    """Keeps one point's leftover processes away from the tests of other points. Thread-safe."""

    def __init__(self, recipe: Recipe, lock_file: Path) -> None:
        self._lock_file = lock_file  # held while tests run: shared, until they take turns
        # A runner's own server, such as Bazel's, serves only its checkout and is left alone.
        self._ends_leftovers = not RUNNERS[recipe.test.runner].has_server
        container = recipe.container
        self._points_share_network = (
            not container or container.network == "host" or recipe.test.on_host
        )
        self._idle: set[Workspace] = set()  # their tests are over, but processes may be left
        self._runs_begun = 0
        self._runs_ended = 0
        self._take_turns = False
        self._has_undisturbed_run = False
        self._lock = Lock()

    def note_idle(self, workspace: Workspace) -> None:
        """Records that the workspace's processes may be ended when another workspace is used."""
        with self._lock:
            self._idle.add(workspace)

    def make_way_for(self, workspace: Workspace | None) -> None:
        """Ends the processes of all idle workspaces but this one."""
        with self._lock:
            if self._ends_leftovers:
                for other in self._idle - {workspace}:
                    other.end_processes()
            self._idle.clear()

    @contextmanager
    def testing(self, workspace: Workspace, cancel: Event) -> Iterator[Callable[[], bool]]:
        """Guards a run of tests, and yields a function that says whether other runs overlapped.

        Raises `Disturbed` after the block if this run overlapped while a process was left behind.
        """
        alone = self._take_turns
        with locks.lock(self._lock_file, cancel, shared=not alone, what="another point's tests"):
            self.make_way_for(workspace)
            with self._lock:
                overlapped = self._runs_begun > self._runs_ended
                self._runs_begun += 1
                number = self._runs_begun
            before = workspace.test_runtime.running()
            try:
                yield lambda: overlapped or self._runs_begun > number
                if self._ends_leftovers and self._points_share_network:
                    # Do this under the lock, since the next tests may be waiting for it.
                    self._end_leftovers(workspace, before)
            finally:
                with self._lock:
                    self._runs_ended += 1
                    self._idle.add(workspace)
                    overlapped |= self._runs_begun > number
        if overlapped and not alone:
            if not self._has_undisturbed_run:  # wait for the other runs, to see what they leave
                locks.lock(self._lock_file, cancel, what="another point's tests").close()
            if self._take_turns:
                raise Disturbed
        self._has_undisturbed_run = True

    def _end_leftovers(self, workspace: Workspace, before: frozenset[int]) -> None:
        """If the tests have left new processes, ends them and makes later tests take turns."""
        runtime = workspace.test_runtime
        overdue = deadline_in(_GRACE)
        while not self._take_turns and runtime.running() - before and not overdue():
            time.sleep(0.01)
        if runtime.running() - before:
            self._take_turns = True
            # End the build's processes too, since the new ones may be their workers.
            workspace.end_processes()
