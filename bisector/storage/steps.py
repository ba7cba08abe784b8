"""Publishes the steps that a search is running, in a file that other processes can read."""

import json
import time
from contextlib import suppress
from pathlib import Path
from threading import Lock
from typing import NamedTuple

_FILE = "steps.json"


class RunningStep(NamedTuple):
    """The step, such as a build, that one probe is running."""

    point: str  # its label
    step: str
    started: float  # in seconds since the epoch
    logs: str  # the name of the probe's log folder


class RunningSteps:
    """Keeps the file of running steps up to date.

    The file means nothing once the search has stopped, so it is not part of the journal.
    """

    def __init__(self, search_folder: Path) -> None:
        self._file = search_folder / _FILE
        self._file.unlink(missing_ok=True)
        self._steps: dict[str, RunningStep] = {}
        self._lock = Lock()

    def post(self, logs: str, point: str, step: str) -> None:
        """Records the step that a probe has started. An empty step means the probe has ended."""
        with self._lock, suppress(OSError):  # if the disk is full, the probe will report it
            self._steps[logs] = RunningStep(point, step, time.time(), logs)
            self._steps = {name: each for name, each in self._steps.items() if each.step}
            draft = self._file.with_suffix(".new")
            draft.write_text(json.dumps(list(self._steps.values())))
            draft.replace(self._file)


def steps_of(search_folder: Path) -> list[RunningStep]:
    """Returns the steps that the search in this folder last published."""
    with suppress(FileNotFoundError):
        return [RunningStep(*fields) for fields in json.loads((search_folder / _FILE).read_bytes())]
    return []
