"""One invocation of a search: the probes under way, and the budget that they draw on."""

import time
from collections.abc import Iterable, Sequence
from concurrent.futures import FIRST_COMPLETED, Future, wait
from contextlib import suppress
from dataclasses import replace
from threading import Event
from typing import Any, NamedTuple

from bisector.errors import Cancelled
from bisector.executors.base import Executor
from bisector.model import Conclusion, Finding, Probe
from bisector.probe.job import Job
from bisector.progress import Progress
from bisector.search.terms import Question
from bisector.storage.journal import Journal, JournalView, Stop

RULING_OUT_SECONDS = 15 * 60
_WIND_DOWN = 60  # seconds that cancelled probes get to end
_SIBLING_WAIT = 0.1  # of a build's time: those started with it are about to tell more


class Budget(NamedTuple):
    runs: int | None = None  # in the whole journal
    seconds: float | None = None  # for this invocation
    ruling_out: float = float("inf")  # the test time for showing that nothing has changed


class Task(NamedTuple):
    """A job that is under way."""

    job: Job
    future: Future[Probe]
    cancel: Event
    started: float


class Session:
    """Sends jobs to an executor, and is the only writer of the journal that their probes go to."""

    def __init__(
        self,
        journal: Journal,
        executor: Executor,
        question: Question,
        budget: Budget,
        progress: Progress,
    ) -> None:
        self.journal = journal.view
        self.executor = executor
        self.question = question
        self.budget = budget
        self.progress = progress
        self.tasks: list[Task] = []
        self._append = journal.append
        self._started = time.monotonic()
        self._concluded = False
        self._told: set[object] = set()
        self._images = {p.image_name: p.image for p in reversed(journal.view.probes) if p.image}

    @property
    def free_slots(self) -> int:
        return max(0, self.executor.capacity - len(self.tasks))

    @property
    def spent(self) -> str | None:
        """The flag whose budget has run out."""
        if self.budget.runs is not None and self.journal.runs >= self.budget.runs:
            return "--max-runs"
        return "--max-time" if self._time_left() == 0 else None

    def tell(self, message: str, topic: object = None) -> None:
        """Once for each topic, which is the message itself by default."""
        if (topic := topic or message) not in self._told:
            self._told.add(topic)
            self.progress.note(message)

    def launch(self, job: Job) -> None:
        job, cancel = replace(job, images=dict(self._images)), Event()
        self.progress.step(job.point, "preparing")
        try:
            future = self.executor.submit(job, cancel)
            self.tasks.append(Task(job, future, cancel, time.monotonic()))
        except BaseException:  # a signal: the probe may have started, but `close` knows no task
            cancel.set()
            raise

    def collect(self) -> list[Probe]:
        """Wait for a probe to end. Empty if it was cancelled, or if the time is up."""
        probes: list[Probe] = []
        timeout = self._time_left()
        while done := wait([task.future for task in self.tasks], timeout, FIRST_COMPLETED).done:
            task = next(task for task in self.tasks if task.future in done)
            self.tasks.remove(task)
            grace = 0.0
            with suppress(Cancelled):
                probes.append(self._record(task.future.result()))
                grace = _SIBLING_WAIT * probes[-1].build_seconds
            siblings = any(abs(other.started - task.started) < grace for other in self.tasks)
            timeout = grace if siblings else 0
        return probes

    def probe_all(self, jobs: Iterable[Job]) -> None:
        """Run these, side by side where there is room, until they are done or the budget is."""
        waiting = list(jobs)
        while (waiting or self.tasks) and not self.spent:
            while waiting and self.free_slots:
                self.launch(waiting.pop(0))
            self.collect()

    def cancel_tasks(self) -> None:
        for task in self.tasks:
            task.cancel.set()
        wait([task.future for task in self.tasks], _WIND_DOWN)
        self.tasks.clear()

    def conclude(
        self, findings: Sequence[Finding], *, finished: bool = True, **more: Any
    ) -> JournalView:
        finished = finished and all(finding.verdict != "undecided" for finding in findings)
        conclusion = Conclusion(tuple(findings), finished, **more)
        self._append(Stop(conclusion, time.monotonic() - self._started))
        self._concluded = True
        return self.journal

    def close(self) -> None:
        self.cancel_tasks()
        if not self._concluded:
            with suppress(OSError):  # a full disk may be why we are stopping
                self.conclude((), finished=False)

    def _record(self, probe: Probe) -> Probe:
        self._append(probe)
        if probe.image:
            self._images.setdefault(probe.image_name, probe.image)
        for note in probe.notes:
            self.tell(note)
        self.progress.probed(probe)
        return probe

    def _time_left(self) -> float | None:
        if self.budget.seconds is None:
            return None
        return max(0.0, self._started + self.budget.seconds - time.monotonic())
