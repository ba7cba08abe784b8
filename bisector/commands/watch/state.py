"""What one tick leaves for the next. The folder holds no path of any machine."""

import json
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import NamedTuple

from pydantic import BaseModel

from bisector.errors import Fault, UsageError
from bisector.model import Night, Unit
from bisector.search.baseline import Baseline
from bisector.search.posterior import Tally
from bisector.storage import home, journal, locks
from bisector.storage.entries import Damaged

VERSION = 2  # version 1 lacks some fields, which take their defaults


class Place(NamedTuple):
    commit: str | None
    driver: str | None


class TestRecord(BaseModel):
    """One test's record."""

    start: Place  # where it began to behave as it does now
    last: Place
    settled: Tally  # how it has behaved since `start`
    recent: Tally = Tally()  # runs since the first surprise, until they show a change or none
    total: Tally
    streak: int = 0  # passes since the last failure
    streak_driver: str | None = None  # the driver that the streak began on
    failing_since: str | None = None
    culprit: str | None = None
    selection: str = ""  # a digest of the tests that were asked for when it last ran
    signatures: list[str] = []  # of its failures since `start`


class MetricRecord(BaseModel):
    metric: str  # its pattern
    anchor: Place  # where the baseline was set
    last: Place
    baseline: Baseline


class Trail(BaseModel):
    """One test's recent nights, the latest last."""

    outcomes: str = ""  # a letter for each
    values: list[float | None] = []
    unit: Unit = ""
    culprits: dict[int, str] = {}  # by how many nights ago


class State(BaseModel):
    version: int = VERSION
    method: str = ""  # a digest of the recipe
    place: Place | None = None  # of the last tick that finished
    pending: Place | None = None  # of a tick that was cut short
    tests: dict[str, TestRecord] = {}
    metrics: dict[str, MetricRecord] = {}
    nights: list[Night] = []
    trails: dict[str, Trail] = {}


class Store:
    """The state folder's two files. What it had to repair in them is in `notes`."""

    def __init__(self, folder: Path) -> None:
        self._file = folder / "state.json"
        self.journal = folder / "pending.jsonl"
        self.notes: list[str] = []

    def load(self) -> State:
        if self.journal.exists():
            try:
                journal.read(self.journal)
            except Damaged:
                self.journal.unlink()
                self.notes.append(f"{self.journal.name} is damaged, so its work is done again.")
        if not self._file.exists():
            return State()
        try:
            fields = json.loads(self._file.read_bytes())
            if fields["version"] > VERSION:
                raise UsageError(f"{self._file} was written by a newer bisector; upgrade to use it")
            return State.model_validate(fields)
        except (ValueError, KeyError, TypeError):
            aside = self._file.replace(self._file.with_suffix(".damaged"))
            self.notes.append(
                f"{self._file.name} is damaged, so this tick records a new baseline. "
                f"The old file is kept as {aside.name}; put a good copy back to undo that."
            )
            return State()

    def save(self, state: State) -> None:
        fields = {**state.model_dump(mode="json", exclude_defaults=True), "version": VERSION}
        home.write_atomically(self._file, json.dumps(fields, separators=(",", ":")).encode())
        if state.pending is None:
            self.journal.unlink(missing_ok=True)


@contextmanager
def opened(folder: Path) -> Iterator[Store]:
    if folder.exists() and not folder.is_dir():
        raise UsageError(f"--state {folder} is not a folder")
    if not (lock := locks.try_lock(folder / "lock")):
        raise Fault(f"another tick is using {folder}; let it finish")
    with lock:
        yield Store(folder)
