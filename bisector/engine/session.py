"""One invocation of a search: the probes under way, and the budget that they draw on.

All probes go through the `Session`, so it is also where their results are questioned. After each
probe, it may add one of its own, to see whether the reference of --compare varies (`reference.py`),
whether the machine is sick (`health.py`), or whether points interfere (`interference.py`).
"""

import time
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import FIRST_COMPLETED, Future, wait
from contextlib import contextmanager, suppress
from dataclasses import replace
from itertools import islice
from threading import Event
from typing import Any, NamedTuple

from bisector import faults, text
from bisector.axes.base import Axis
from bisector.conclusions import Conclusion, Finding
from bisector.engine import asking, health, interference, reference
from bisector.errors import Cancelled, Fault
from bisector.executors.base import Executor
from bisector.model import MarkKind, Point, Probe, Reference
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

RULING_OUT_SECONDS = 15 * 60  # the default for `Budget.ruling_out_seconds`
_WIND_DOWN_SECONDS = 60  # how long cancelled probes get to end
_POLL_SECONDS = 0.5  # how often the journal is checked for new marks, while probes run
_MOST_RANGES = 20  # the most open ranges that a status lists
# When a probe ends, those that started with it are about to tell more. They are awaited for this
# share of its build time.
_SIBLING_WAIT = 0.1


class EvidenceChanged(Exception):
    """A mark has come, or probes were discarded, so the search must work its answers out anew."""


class Budget(NamedTuple):
    """The limits on a search. None means no limit."""

    runs: int | None = None  # in the whole journal, including earlier invocations
    seconds: float | None = None  # for this invocation
    ruling_out_seconds: float = float("inf")  # of test time, for showing that nothing changed


class Task(NamedTuple):
    """A job that is under way."""

    job: Job
    future: Future[Probe]
    cancel: Event  # set it to cancel the job
    started: float  # by time.monotonic


class Session:
    """Sends jobs to an executor, and writes their probes into the journal.

    `environment` is a digest of the variables that this invocation was started with.
    """

    def __init__(
        self,
        journal: Journal,
        executor: Executor,
        question: Question,
        budget: Budget,
        progress: Progress,
        environment: str = "",
    ) -> None:
        view = journal.view
        self.journal = view
        self.executor = executor
        self.question = question
        self.budget = budget
        self.progress = progress
        self.tasks: list[Task] = []
        self.era = _current_era(view, environment)
        self.reuse_has_misled = False  # on some axis, a clean build has contradicted a reused one
        self.varying_tests: set[str] = set()  # those for which two builds of a point have differed

        self._append = journal.append
        self._catch_up = journal.catch_up  # reads what `bisector mark` has appended meanwhile
        self._environment = environment
        self._started = time.monotonic()
        self._concluded = False
        # The state of the evidence that the search is working from.
        self._accepted_marks = len(view.marks)
        self._accepted_only_straight = view.only_straight
        self._accepted_reference = view.reference

        self._points_by_name: dict[str, set[Point]] = defaultdict(set)  # for the names in marks
        self._awaiting_mark: Point | None = None  # --ask got no answer about this point
        self._last_status_key: object = None
        self._told_topics: set[object] = set()
        # An image's name keeps the digest that it first stood for, even if its tag moves on.
        self._images = {p.image_name: p.image for p in reversed(view.probes) if p.image}

    # The budget and the executor.

    @property
    def free_slots(self) -> int:
        """How many more probes can start now. Once points interfere, only one runs at a time."""
        capacity = 1 if self.journal.only_straight else self.executor.capacity
        return max(0, capacity - len(self.tasks))

    @property
    def stopped_by(self) -> str | None:
        """The flag that stops the search, if any: a budget has run out, or --ask got no answer."""
        if self._awaiting_mark:
            return "--ask"
        if self.budget.runs is not None and self.journal.runs >= self.budget.runs:
            return "--max-runs"
        return "--max-time" if self._seconds_left() == 0 else None

    def is_kept(self, point: Point) -> bool:
        """Whether a build of this point is still there to be run again."""
        return any(kept.content == point.content for kept in self.executor.kept)

    def _seconds_left(self) -> float | None:
        if self.budget.seconds is None:
            return None
        return max(0.0, self._started + self.budget.seconds - time.monotonic())

    # Marks, and other changes to the evidence.

    @property
    def has_new_evidence(self) -> bool:
        """Whether marks have come, or probes were discarded, since `accept_new_evidence`."""
        has_new_marks = len(self.journal.marks) > self._accepted_marks
        return has_new_marks or self._has_discarded_probes

    @property
    def _has_discarded_probes(self) -> bool:
        is_revised = self.journal.reference != self._accepted_reference
        return is_revised or self.journal.only_straight != self._accepted_only_straight

    def accept_new_evidence(self) -> None:
        """Announces new marks, and notes that the search now starts from the journal as it is."""
        self._catch_up()
        if not self.question.ask:
            for mark in self.journal.marks[self._accepted_marks :]:
                self.progress.note(f"Taking up a mark: {text.short(mark.name)} {mark.say}.")
        self._accepted_marks = len(self.journal.marks)
        if self._has_discarded_probes:  # they may be all that set two builds apart
            self.varying_tests.clear()
        self._accepted_only_straight = self.journal.only_straight
        self._accepted_reference = self.journal.reference

    def marks(self, axis: Axis | None = None) -> dict[Point, MarkKind]:
        """Returns the marks that stand, by the content of their points.

        A mark may give only the name of a commit or version. That name is looked up on `axis`, and
        the points that it stands for are remembered for later calls.
        """
        kinds: dict[Point, MarkKind] = {}
        for mark in self.journal.marks:
            if mark.point is None and axis:
                named = {axis.points[index] for index in axis.indices([mark.name])}
                self._points_by_name[mark.name] |= named
            points = [mark.point] if mark.point else self._points_by_name[mark.name]
            kinds |= {point.content: mark.say for point in points}
        return {content: kind for content, kind in kinds.items() if kind != "forget"}

    def set_reference(self, outputs: Reference) -> None:
        """Makes these outputs the reference that --compare holds later runs against."""
        self._append(NewReference(outputs))

    @contextmanager
    def with_question(self, **changes: Any) -> Iterator[None]:
        """Changes these fields of the question for the searches inside a `with` block."""
        usual = self.question
        self.question = replace(usual, **changes)
        try:
            yield
        finally:
            self.question = usual

    # Telling the user.

    def record_status(
        self, key: object, ranges: Iterable[RangeLeft], seconds_left: float | None
    ) -> None:
        """Records how far the search has come, unless `key` is the same as the last time."""
        if key != self._last_status_key:
            self._last_status_key = key
            listed = tuple(islice(ranges, _MOST_RANGES))
            self._append(SearchStatus(listed, seconds_left, time.time()))

    def tell_once(self, message: str, topic: object = None) -> None:
        """Shows a message, but only once for each topic. By default, its topic is its text."""
        topic = topic or message
        if topic not in self._told_topics:
            self._told_topics.add(topic)
            self.progress.note(message)

    # Making probes.

    def launch(self, job: Job) -> None:
        """Starts a job. `collect` returns its probe."""
        job = self._completed(job)
        cancel = Event()
        self.progress.step(job.point, "preparing")
        try:
            future = self.executor.submit(job, cancel)
            self.tasks.append(Task(job, future, cancel, time.monotonic()))
        except BaseException:  # a signal: the probe may have started, but `close` knows no task
            cancel.set()
            raise

    def _completed(self, job: Job) -> Job:
        """Adds to a job what the session knows about all probes, and about discarded ones."""
        journal = self.journal
        job = replace(
            job,
            images=dict(self._images),
            straight=job.straight or journal.only_straight,
            reference=journal.reference,
        )
        discarded = [
            probe for probe in journal.discarded_probes if probe.point.content == job.point.content
        ]
        if discarded and not journal.probes_at(job.point):  # their build may be what was wrong
            builds = frozenset(probe.sample for probe in discarded if probe.sample)
            job = replace(job, rebuild=True, distrusted=job.distrusted | builds)
        return job

    def collect(self) -> list[Probe]:
        """Waits for a probe to end, makes any checks that it calls for, and returns the new probes.

        The list is empty if the probe was cancelled, the time is up, or a mark has come.
        """
        probes = self._wait()
        for probe in probes:  # the list grows, so a check's own probe is checked in turn
            check = (
                self._check_reference()
                or self._check_health(probe)
                or self._check_interference(probe)
            )
            if check:
                self.launch(check)
                probes += self._wait()
        return probes

    def probe_all(self, jobs: Iterable[Job]) -> None:
        """Runs jobs, side by side where there is room, until all end or the budget is spent."""
        waiting = list(jobs)
        while (waiting or self.tasks) and not self.stopped_by:
            while waiting and self.free_slots:
                self.launch(waiting.pop(0))
            self.collect()

    def cancel_tasks(self) -> None:
        for task in self.tasks:
            task.cancel.set()
        wait([task.future for task in self.tasks], _WIND_DOWN_SECONDS)
        self.tasks.clear()

    def _wait(self) -> list[Probe]:
        """Waits for a task to end, and records the probes of all that have ended by then."""
        self._wait_for_news()
        probes: list[Probe] = []
        timeout = 0.0
        while task := self._finished_task(timeout):
            self.tasks.remove(task)
            grace = 0.0
            with suppress(Cancelled):
                probe = task.future.result()
                # It may have differed only in lines that the reference has left out meanwhile.
                is_outdated = task.job.reference != self.journal.reference
                if not (is_outdated and reference.differs(probe)):
                    probes.append(self._record(task.job, probe))
                grace = _SIBLING_WAIT * probe.build_seconds
            has_siblings = any(abs(other.started - task.started) < grace for other in self.tasks)
            timeout = grace if has_siblings else 0
        return probes

    def _wait_for_news(self) -> None:
        """Returns once a task has ended or none is left, the time is up, or a mark has come."""
        marks_before = len(self.journal.marks)
        while not self._finished_task(self._poll_seconds()):
            self._catch_up()
            has_new_marks = len(self.journal.marks) > marks_before
            if not self.tasks or self._seconds_left() == 0 or has_new_marks:
                break

    def _finished_task(self, timeout: float) -> Task | None:
        """Returns the oldest task that has ended, waiting up to `timeout` seconds for one."""
        done = wait([task.future for task in self.tasks], timeout, FIRST_COMPLETED).done
        return next((task for task in self.tasks if task.future in done), None)

    def _poll_seconds(self) -> float:
        left = self._seconds_left()
        return _POLL_SECONDS if left is None else min(left, _POLL_SECONDS)

    def _record(self, job: Job, probe: Probe) -> Probe:
        """Writes a probe into the journal, and shows it to the user or asks them about it."""
        if not self.question.ask:
            asking.refuse_interactive_test(probe, self.journal)
        probe = replace(probe, environment=self._environment, era=self.era)
        self._append(probe)
        if probe.image:
            self._images.setdefault(probe.image_name, probe.image)
        for note in probe.notes:
            self.tell_once(note)
        if self.question.ask and probe.observations and probe.point.content not in self.marks():
            self._ask_about(probe)
        elif not job.for_reference:
            self.progress.probed(probe)
        return probe

    def _ask_about(self, probe: Probe) -> None:
        point = probe.point
        logs = self.journal.logs / probe.logs
        kind = asking.ask(self.progress, probe, logs, lambda: self.executor.shell(Job(point)))
        if kind:
            self._append(Mark(point.label, kind, point))
        else:
            self._awaiting_mark = point

    # The checks after each probe. Each returns the job that would settle its doubt, if it has one.

    def _check_reference(self) -> Job | None:
        """Leaves the lines that vary out of the reference, and see whether more of them may."""
        if revised := reference.revision(self.journal):
            self._append(revised)
            self.tell_once("Some lines of the output vary at the older end, and are left out.")
        if self.stopped_by:
            return None
        job = reference.next_check(self.journal)
        return None if job and self._is_under_way(job.point) else job

    def _check_health(self, probe: Probe) -> Job | None:
        """See whether the machine is sick. If so, discard the probes since then, and stop."""
        if self.question.ask:
            return None
        doubt = health.check(self.journal, probe)
        if isinstance(doubt, health.Sickness):
            spoilt = set(map(id, doubt.probes))
            self._append(Outage(self._places_of(lambda each: id(each) in spoilt)))
            raise Fault(f"the machine or the network is at fault, since {doubt.why}".strip())
        if not doubt or self.stopped_by or self._is_under_way(doubt.point):
            return None
        self.tell_once("Trying a point that worked before, to see whether the machine is at fault.")
        if not (doubt.batch or doubt.alone):  # it is a build, so let a short outage pass first
            faults.pause(2)
        return doubt

    def _check_interference(self, probe: Probe) -> Job | None:
        """See whether points interfere. If so, discard all probes that were not straight."""
        journal, question = self.journal, self.question
        if journal.only_straight or question.ask:
            return None
        if all(each.straight for each in journal.probes_at(probe.point)):
            return None
        disagreements = (
            interference.disagreement_at(journal, probe, run, question.metric)
            for run in probe.observations
        )
        disagreement = next(filter(None, disagreements), None)
        if not disagreement:
            return None
        if disagreement.is_proven:
            self._append(Interference(self._places_of(lambda each: not each.straight)))
            self.tell_once(interference.NOTE)
            return None
        if self.stopped_by or self._is_under_way(probe.point):
            return None
        return disagreement.next_job()

    def _is_under_way(self, point: Point) -> bool:
        return any(task.job.point == point for task in self.tasks)

    def _places_of(self, is_wanted: Callable[[Probe], bool]) -> tuple[int, ...]:
        """Returns the places of some probes in the journal, which is how it names them."""
        return tuple(at for at, probe in enumerate(self.journal.all_probes) if is_wanted(probe))

    # Ending.

    def conclude(
        self, findings: Sequence[Finding], *, finished: bool = True, **more: Any
    ) -> JournalView:
        """Ends the invocation with these findings. `more` are further fields of `Conclusion`."""
        finished = finished and all(finding.verdict != "undecided" for finding in findings)
        if self._awaiting_mark:
            more["notes"] = asking.how_to_go_on(self._awaiting_mark, self.journal.header.id)
        conclusion = Conclusion(tuple(findings), finished, **more)
        self._append(Stop(conclusion, time.monotonic() - self._started, self._accepted_marks))
        self._concluded = True
        return self.journal

    def close(self) -> None:
        """Cancels what is under way, and records an unfinished search if none was concluded."""
        self.cancel_tasks()
        if not self._concluded:
            with suppress(OSError):  # a full disk may be why we are stopping
                self.conclude((), finished=False)


def _current_era(journal: JournalView, environment: str) -> int:
    """Returns how often the variables have changed since the search began, counting this time."""
    last = max(reversed(journal.all_probes), key=lambda probe: probe.era, default=None)
    if last is None:
        return 0
    return last.era if last.environment == environment else last.era + 1
