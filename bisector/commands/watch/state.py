"""The state that one scheduled run leaves for the next, and the folder that holds it.

The state contains no paths, so the next scheduled run can be on another machine.
"""

import json
import os
from collections.abc import Iterator
from contextlib import contextmanager
from itertools import count
from pathlib import Path
from typing import NamedTuple

from pydantic import BaseModel

from bisector.conclusions import Night
from bisector.errors import Fault, UsageError
from bisector.model import Unit
from bisector.search.baseline import Baseline
from bisector.search.posterior import Tally
from bisector.storage import home, journal, locks
from bisector.storage.entries import Damaged

VERSION = 2
_OWNERSHIP_FILE = "written-by-bisector"  # shows that even an unreadable state file is ours


class Place(NamedTuple):
    """A commit and a driver version. This is all that the state stores of a point."""

    commit: str | None
    driver: str | None


class TestRecord(BaseModel):
    """How one test has behaved over the nights."""

    start: Place  # where it began to behave as it does now
    last: Place  # where it last gave a result
    settled: Tally  # the runs since `start` that new runs are compared with
    recent: Tally = Tally()  # the later runs, which are kept apart while they may show a change
    total: Tally  # all runs since `start`
    streak: int = 0  # the passes since its last failure
    streak_driver: str | None = None  # the driver version that the streak began on
    failing_since: str | None = None  # a date, if it is a known failure
    culprit: str | None = None  # of the known failure
    selection: str = ""  # a digest of the tests that were asked for when it last ran
    signatures: list[str] = []  # of its failures since `start`


class MetricRecord(BaseModel):
    """The baseline of one test's metric, and where it was measured."""

    metric: str  # the metric's pattern; with another pattern the record does not apply
    anchor: Place  # where the baseline was set
    last: Place  # where the metric was last measured
    baseline: Baseline


class Trail(BaseModel):
    """What one test did in the recent nights, oldest first."""

    outcomes: str = ""  # a character for each night, as `trails` defines them
    values: list[float | None] = []  # the metric's median in each night
    unit: Unit = ""
    culprits: dict[int, str] = {}  # by how many nights ago each was found


class State(BaseModel, extra="forbid"):
    """The content of state.json."""

    version: int = VERSION
    method: str = ""  # a digest of the recipe
    place: Place | None = None  # the tip of the last scheduled run that finished
    pending: Place | None = None  # the tip of a scheduled run that was cut short
    tests: dict[str, TestRecord] = {}
    metrics: dict[str, MetricRecord] = {}
    nights: list[Night] = []
    trails: dict[str, Trail] = {}


class Store:
    """Reads and writes the state folder: the state, and the journal of an unfinished scheduled run.

    `notes` tells the user what was found damaged or missing. The folder may hold another program's
    files under the same names, and those are left alone.
    """

    def __init__(self, folder: Path) -> None:
        self._file = folder / "state.json"
        self.notes: list[str] = []
        self.journal = next(
            file
            for file in _numbered_names(folder / "pending.jsonl")
            if journal.is_journal(file) or not os.path.lexists(file)
        )

    def load(self) -> State:
        """Returns the stored state, or an empty one. A damaged journal is deleted."""
        state = self._read_state() if self._file.exists() else State()
        self._file.with_name(_OWNERSHIP_FILE).touch()
        if self.journal.exists():
            try:
                journal.read(self.journal)
            except Damaged:
                self.journal.unlink()
        if state.pending and not self.journal.exists():
            self.notes.append(
                "The journal of the last scheduled run is lost, so its work is done again."
            )
        return state

    def _read_state(self) -> State:
        try:
            fields = json.loads(self._file.read_bytes())
        except ValueError:
            if self._file.with_name(_OWNERSHIP_FILE).exists():
                return self._set_aside()
            fields = None
        match fields:
            case {"version": int(version), "method": str()}:
                if version > VERSION:
                    raise UsageError(
                        f"{self._file} was written by a newer bisector; upgrade to use it"
                    )
                try:
                    return State.model_validate(fields)
                except ValueError:
                    if self._file.with_name(_OWNERSHIP_FILE).exists():
                        return self._set_aside()
        raise UsageError(
            f"{self._file} is another program's, or is damaged, and was left as it is. "
            "Move it away, or give --state a folder of its own."
        )

    def _set_aside(self) -> State:
        """Renames a damaged state file, and returns an empty state."""
        names = _numbered_names(self._file.with_suffix(".damaged"))
        aside = next(file for file in names if not os.path.lexists(file))
        self._file.rename(aside)
        self.notes.append(
            f"{self._file.name} is damaged, so this scheduled run records a new baseline. "
            f"The old file is kept as {aside.name}; put a good copy back to undo that."
        )
        return State()

    def save(self, state: State) -> None:
        """Writes the state, and deletes the journal unless there is work to resume."""
        fields = {**state.model_dump(mode="json", exclude_defaults=True), "version": VERSION}
        home.write_atomically(self._file, json.dumps(fields, separators=(",", ":")).encode())
        if state.pending is None:
            self.journal.unlink(missing_ok=True)


def _numbered_names(file: Path) -> Iterator[Path]:
    """Yields a.txt, a-2.txt, a-3.txt and so on, without end."""
    yield file
    yield from (file.with_stem(f"{file.stem}-{number}") for number in count(2))


@contextmanager
def opened(folder: Path) -> Iterator[Store]:
    """Locks the state folder for the length of the block, and yields its store."""
    if folder.exists() and not folder.is_dir():
        raise UsageError(f"--state {folder} is not a folder")
    if not (lock := locks.try_lock(folder / "lock")):
        raise Fault(f"another scheduled run is using {folder}; wait for it to finish")
    with lock:
        yield Store(folder)
