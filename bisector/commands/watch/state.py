"""What one tick leaves for the next. The folder holds no path of any machine."""

import json
import os
from collections.abc import Iterator
from contextlib import contextmanager
from itertools import count
from pathlib import Path
from typing import NamedTuple

from pydantic import BaseModel

from bisector.errors import Fault, UsageError
from bisector.model import Night, Unit
from bisector.search.baseline import Baseline
from bisector.search.posterior import Tally
from bisector.storage import home, journal, locks
from bisector.storage.entries import Damaged

VERSION = 2
_MARK = "written-by-bisector"  # a state file beside it is ours, even if it cannot be read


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


class State(BaseModel, extra="forbid"):
    version: int = VERSION
    method: str = ""  # a digest of the recipe
    place: Place | None = None  # of the last tick that finished
    pending: Place | None = None  # of a tick that was cut short
    tests: dict[str, TestRecord] = {}
    metrics: dict[str, MetricRecord] = {}
    nights: list[Night] = []
    trails: dict[str, Trail] = {}


class Store:
    """The state folder's two files. What it had to repair in them is in `notes`.

    The folder may hold another program's files under the same names, and those stay as they are.
    """

    def __init__(self, folder: Path) -> None:
        self._file = folder / "state.json"
        self.notes: list[str] = []
        self.journal = next(
            file
            for file in _numbered(folder / "pending.jsonl")
            if journal.is_journal(file) or not os.path.lexists(file)
        )

    def load(self) -> State:
        state = self._read_state() if self._file.exists() else State()
        self._file.with_name(_MARK).touch()
        if self.journal.exists():
            try:
                journal.read(self.journal)
            except Damaged:
                self.journal.unlink()
        if state.pending and not self.journal.exists():
            self.notes.append("The journal of the last tick is lost, so its work is done again.")
        return state

    def _read_state(self) -> State:
        try:
            fields = json.loads(self._file.read_bytes())
        except ValueError:
            if self._file.with_name(_MARK).exists():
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
                    if self._file.with_name(_MARK).exists():
                        return self._set_aside()
        raise UsageError(
            f"{self._file} is another program's, or is damaged, and was left as it is. "
            "Move it away, or give --state a folder of its own."
        )

    def _set_aside(self) -> State:
        names = _numbered(self._file.with_suffix(".damaged"))
        aside = next(file for file in names if not os.path.lexists(file))
        self._file.rename(aside)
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


def _numbered(file: Path) -> Iterator[Path]:
    yield file
    yield from (file.with_stem(f"{file.stem}-{number}") for number in count(2))


@contextmanager
def opened(folder: Path) -> Iterator[Store]:
    if folder.exists() and not folder.is_dir():
        raise UsageError(f"--state {folder} is not a folder")
    if not (lock := locks.try_lock(folder / "lock")):
        raise Fault(f"another tick is using {folder}; let it finish")
    with lock:
        yield Store(folder)
