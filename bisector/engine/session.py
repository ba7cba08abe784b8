"""One invocation of a search: the probes under way, and the budget that they draw on."""

import time
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from concurrent.futures import FIRST_COMPLETED, Future, wait
from contextlib import contextmanager, suppress
from dataclasses import replace
from itertools import islice
from threading import Event
from typing import Any, NamedTuple

from bisector import faults, text
from bisector.axes.base import Axis
from bisector.engine import asking, health, interference, reference
from bisector.errors import Cancelled, Fault
from bisector.executors.base import Executor
from bisector.model import Conclusion, Finding, MarkKind, Point, Probe, Reference
from bisector.probe.job import Job
from bisector.progress import Progress
from bisector.search.terms import Question
from bisector.storage.entries import (
    Interference,
    Mark,
    NewReference,
    Outage,
    RangeLeft,
    SearchStatus,
    Stop,
)
from bisector.storage.journal import Journal
from bisector.storage.view import JournalView

RULING_OUT_SECONDS = 15 * 60
_WIND_DOWN = 60  # seconds that cancelled probes get to end
_MARK_WAIT = 0.5  # seconds between looks for a new mark
_MOST_RANGES = 20  # in a standing
_SIBLING_WAIT = 0.1  # of a build's time: those started with it are about to tell more


class Corrected(Exception):
    """A mark has come, or probes were set aside, so what was worked out is out of date."""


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
    """Sends jobs to an executor, and writes their probes into the journal."""

    def __init__(
        self,
        journal: Journal,
        executor: Executor,
        question: Question,
        budget: Budget,
        progress: Progress,
        environment: str = "",  # as in Probe
    ) -> None:
        self.journal = journal.view
        self.executor = executor
        self.question = question
        self.budget = budget
        self.progress = progress
        self.tasks: list[Task] = []
        self.reuse_has_misled = False  # on any axis, a clean build has contradicted a reused one
        self.varying: set[str] = set()  # the tests for which, on any axis, two builds have differed
        self._environment = environment
        last = max(journal.view.all_probes[::-1], key=lambda probe: probe.era, default=None)
        self.era = last.era + (last.environment != environment) if last else 0
        self._append, self._catch_up = journal.append, journal.catch_up
        self._heeded = len(journal.view.judgements)
        self._heeds_interference = journal.view.only_straight
        self._heeded_reference = journal.view.reference
        self._named: dict[str, set[Point]] = defaultdict(set)  # by the name that a person used
        self._awaited: Point | None = None
        self._place: object = None
        self._started = time.monotonic()
        self._concluded = False
        self._told: set[object] = set()
        self._images = {p.image_name: p.image for p in reversed(journal.view.probes) if p.image}

    @property
    def free_slots(self) -> int:
        capacity = 1 if self.journal.only_straight else self.executor.capacity
        return max(0, capacity - len(self.tasks))

    @property
    def spent(self) -> str | None:
        """The flag whose budget has run out, or that needs a person who is not there."""
        if self._awaited:
            return "--ask"
        if self.budget.runs is not None and self.journal.runs >= self.budget.runs:
            return "--max-runs"
        return "--max-time" if self._time_left() == 0 else None

    @property
    def is_corrected(self) -> bool:
        is_marked = len(self.journal.judgements) > self._heeded
        return is_marked or self._has_struck_out_runs

    @property
    def _has_struck_out_runs(self) -> bool:
        is_revised = self.journal.reference != self._heeded_reference
        return is_revised or self.journal.only_straight != self._heeds_interference

    def is_kept(self, point: Point) -> bool:
        return any(kept.content == point.content for kept in self.executor.kept)

    def take_up_marks(self) -> None:
        self._catch_up()
        for mark in self.journal.judgements[self._heeded :]:
            if not self.question.ask:
                self.progress.note(f"Taking up a mark: {text.short(mark.name)} {mark.say}.")
        self._heeded = len(self.journal.judgements)
        if self._has_struck_out_runs:  # those may be all that set two builds apart
            self.varying.clear()
        self._heeds_interference = self.journal.only_straight
        self._heeded_reference = self.journal.reference

    def refer_to(self, outputs: Reference) -> None:
        self._append(NewReference(outputs))

    def said(self, axis: Axis | None = None) -> dict[Point, MarkKind]:
        """A person's verdicts by content. A name is looked up on the axes as they come by."""
        says: dict[Point, MarkKind] = {}
        for each in self.journal.judgements:
            if each.point is None and axis:
                self._named[each.name] |= {axis.points[i] for i in axis.indices([each.name])}
            points = [each.point] if each.point else self._named[each.name]
            says |= {point.content: each.say for point in points}
        return {point: say for point, say in says.items() if say != "forget"}

    @contextmanager
    def asking(self, **changes: Any) -> Iterator[None]:
        """Searches in the block have this other question."""
        usual, self.question = self.question, replace(self.question, **changes)
        try:
            yield
        finally:
            self.question = usual

    def stand(self, place: object, ranges: Iterable[RangeLeft], seconds: float | None) -> None:
        """Record how far the search has come, unless it is at the same `place` as before."""
        if place != self._place:
            self._place = place
            self._append(SearchStatus(tuple(islice(ranges, _MOST_RANGES)), seconds, time.time()))

    def tell(self, message: str, topic: object = None) -> None:
        """Once for each topic, which is the message itself by default."""
        if (topic := topic or message) not in self._told:
            self._told.add(topic)
            self.progress.note(message)

    def launch(self, job: Job) -> None:
        straight = job.straight or self.journal.only_straight
        job, cancel = replace(job, images=dict(self._images), straight=straight), Event()
        job = replace(job, reference=self.journal.reference)
        struck = [p for p in self.journal.voided if p.point.content == job.point.content]
        if struck and not self.journal.probes_at(job.point):  # it may be the build that was wrong
            builds = frozenset(probe.sample for probe in struck if probe.sample)
            job = replace(job, rebuild=True, distrusted=job.distrusted | builds)
        self.progress.step(job.point, "preparing")
        try:
            future = self.executor.submit(job, cancel)
            self.tasks.append(Task(job, future, cancel, time.monotonic()))
        except BaseException:  # a signal: the probe may have started, but `close` knows no task
            cancel.set()
            raise

    def collect(self) -> list[Probe]:
        """Wait for a probe to end. Empty if it was cancelled, time is up, or a mark has come."""
        probes = self._wait()
        for probe in probes:  # it grows
            job = self._check_reference() or self._check_health(probe)
            if job := job or self._experiment_after(probe):
                self.launch(job)
                probes += self._wait()
        return probes

    def _check_reference(self) -> Job | None:
        """The run that tells whether more of its lines vary, if that is in doubt."""
        if revised := reference.revision(self.journal):
            self._append(revised)
            self.tell("Some lines of the output vary at the older end, and are left out.")
        job = None if self.spent else reference.run_in_doubt(self.journal)
        return None if job and any(task.job.point == job.point for task in self.tasks) else job

    def _check_health(self, probe: Probe) -> Job | None:
        """The job that tells whether the machine is sick, if this probe has put that in doubt."""
        step = None if self.question.ask else health.check(self.journal, probe)
        if isinstance(step, health.Sickness):
            spoilt = set(map(id, step.probes))
            places = enumerate(self.journal.all_probes)
            self._append(Outage(tuple(at for at, each in places if id(each) in spoilt)))
            raise Fault(f"the machine or the network is at fault, since {step.why}".strip())
        if not step or self.spent or any(task.job.point == step.point for task in self.tasks):
            return None
        self.tell("Trying a point that worked before, to see whether the machine is at fault.")
        if not (step.batch or step.alone):
            faults.pause(2)
        return step

    def _experiment_after(self, probe: Probe) -> Job | None:
        """The run that tells whether builds interfere, if this probe has put that in doubt."""
        journal, question = self.journal, self.question
        if journal.only_straight or question.ask:
            return None
        if all(each.straight for each in journal.probes_at(probe.point)):
            return None
        metric, runs = question.metric, probe.observations
        doubts = (interference.disagreement_at(journal, probe, run, metric) for run in runs)
        if not (doubt := next(filter(None, doubts), None)):
            return None
        if doubt.is_proven:
            places = enumerate(journal.all_probes)
            self._append(Interference(tuple(at for at, each in places if not each.straight)))
            self.tell(interference.NOTE)
            return None
        is_under_way = any(task.job.point == probe.point for task in self.tasks)
        return None if self.spent or is_under_way else doubt.next_job()

    def _wait(self) -> list[Probe]:
        probes: list[Probe] = []
        marks = len(self.journal.judgements)
        while not wait([t.future for t in self.tasks], self._patience(), FIRST_COMPLETED).done:
            self._catch_up()
            if not self.tasks or self._time_left() == 0 or len(self.journal.judgements) > marks:
                break
        timeout = 0.0
        while done := wait([task.future for task in self.tasks], timeout, FIRST_COMPLETED).done:
            task = next(task for task in self.tasks if task.future in done)
            self.tasks.remove(task)
            grace = 0.0
            with suppress(Cancelled):
                probe = task.future.result()
                if task.job.reference == self.journal.reference or not reference.differs(probe):
                    probes.append(self._record(task.job, probe))
                grace = _SIBLING_WAIT * probe.build_seconds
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
        if self._awaited:
            more["notes"] = asking.how_to_go_on(self._awaited, self.journal.header.id)
        conclusion = Conclusion(tuple(findings), finished, **more)
        self._append(Stop(conclusion, time.monotonic() - self._started, self._heeded))
        self._concluded = True
        return self.journal

    def close(self) -> None:
        self.cancel_tasks()
        if not self._concluded:
            with suppress(OSError):  # a full disk may be why we are stopping
                self.conclude((), finished=False)

    def _record(self, job: Job, probe: Probe) -> Probe:
        if not self.question.ask:
            asking.refuse_terminal(probe, self.journal)
        probe = replace(probe, environment=self._environment, era=self.era)
        self._append(probe)
        if probe.image:
            self._images.setdefault(probe.image_name, probe.image)
        for note in probe.notes:
            self.tell(note)
        if self.question.ask and probe.observations and probe.point.content not in self.said():
            self._ask_about(probe)
        elif not job.for_reference:
            self.progress.probed(probe)
        return probe

    def _ask_about(self, probe: Probe) -> None:
        point, logs = probe.point, self.journal.logs / probe.logs
        if say := asking.ask(self.progress, probe, logs, lambda: self.executor.shell(Job(point))):
            self._append(Mark(point.label, say, point))
        else:
            self._awaited = point

    def _patience(self) -> float:
        left = self._time_left()
        return _MARK_WAIT if left is None else min(left, _MARK_WAIT)

    def _time_left(self) -> float | None:
        if self.budget.seconds is None:
            return None
        return max(0.0, self._started + self.budget.seconds - time.monotonic())
