"""The steps that a running search has under way, in a file that other processes can read."""

import json
import time
from contextlib import suppress
from pathlib import Path
from threading import Lock
from typing import NamedTuple

_FILE = "steps.json"


class RunningStep(NamedTuple):
    point: str
    step: str
    started: float  # since the epoch
    logs: str  # its probe's folder


class Board:
    """It is of no use once the search has stopped, and so is no part of the journal."""

    def __init__(self, search_folder: Path) -> None:
        self._file = search_folder / _FILE
        self._file.unlink(missing_ok=True)
        self._steps: dict[str, RunningStep] = {}
        self._lock = Lock()

    def post(self, logs: str, point: str, step: str) -> None:
        """An empty step: the probe has ended."""
        with self._lock, suppress(OSError):  # a full disk is the probe's to report
            self._steps[logs] = RunningStep(point, step, time.time(), logs)
            self._steps = {name: each for name, each in self._steps.items() if each.step}
            draft = self._file.with_suffix(".new")
            draft.write_text(json.dumps(list(self._steps.values())))
            draft.replace(self._file)


def steps_of(search_folder: Path) -> list[RunningStep]:
    with suppress(FileNotFoundError):
        return [RunningStep(*fields) for fields in json.loads((search_folder / _FILE).read_bytes())]
    return []
