"""Drives the product's own loop with an executor that builds nothing, against a simulated test."""

from collections.abc import Callable
from concurrent.futures import Future
from dataclasses import dataclass
from pathlib import Path
from random import Random

from bisector.axes.base import Axis
from bisector.engine.descent import trace
from bisector.engine.session import Budget, Session
from bisector.executors.base import Executor
from bisector.model import Machine, Observation, Outcome, Point, Probe
from bisector.probe.job import KeptBuild
from bisector.probe.pool import surplus_builds
from bisector.progress import Progress
from bisector.search.terms import Answer, Question
from bisector.storage.journal import VERSION, Header, Journal, JournalView

TEST = "test"
PASSED, FAILED = Observation(TEST, Outcome.PASS), Observation(TEST, Outcome.FAIL, "AssertionError")
MACHINE = Machine("simulated")

Test = Callable[[int], Observation | None]  # one run at a point; None if the point does not build


def flaky_test(culprit: int, before: float, after: float, random: Random) -> Test:
    return lambda index: (
        FAILED if random.random() < (after if index >= culprit else before) else PASSED
    )


@dataclass
class Trial:
    answer: Answer
    builds: int
    runs: int
    rounds: int  # the steps in which at least one worker builds

    @property
    def culprit(self) -> int | None:
        return self.answer.after if self.answer.verdict == "found" else None


class NumberedAxis(Axis):
    kind = "commits"

    def __init__(self, question: Question) -> None:
        names = [str(index) for index in range(question.size)]
        skipped = [names[index] for index in question.skipped]
        super().__init__([Point(name, tree=name) for name in names], names, skipped)
        self._hints = question.hints

    def hints(self, failure_files):
        return self._hints


class StandIn(Executor, Progress):
    """Every probe ends at once, and reports the time that it would have taken: a second a run."""

    machines = frozenset({""})
    capacity = 1

    def __init__(self, test: Test, build_cost: float, workers: int) -> None:
        self.capacity = workers
        self.builds = self.runs = self.rounds = 0
        self._test, self._build_cost = test, build_cost
        self._kept: list[Point] = []  # least recently used first
        self._builds_at_last_round = 0

    @property
    def kept(self):
        return [KeptBuild(content, content.tree, True, "") for content in self._kept]

    def kind_of(self, machine):
        return ""

    def submit(self, job, cancel):
        future = Future()
        future.set_result(self._probe(job))
        return future

    def outlook(self, candidates, seconds):
        """The loop reports this once each time round."""
        self.rounds += self.builds > self._builds_at_last_round
        self._builds_at_last_round = self.builds

    def _probe(self, job) -> Probe:
        content = job.point.content
        is_new = content not in self._kept
        self.builds += is_new
        self.runs += 1
        if (seen := self._test(int(job.point.commit))) is None:
            return Probe(job.point, MACHINE, "", problem="the build failed")
        self._kept = [*(other for other in self._kept if other != content), content]
        for surplus in surplus_builds(self._kept, {*job.keep, content}):
            self._kept.remove(surplus)
        return Probe(
            job.point,
            MACHINE,
            "",
            (seen,),
            origin="clean" if is_new else "kept",
            build_seconds=self._build_cost * is_new,
            test_seconds=1,
        )


def simulate(question: Question, test: Test, build_cost: float = 1, workers: int = 1) -> Trial:
    """Search to the end. A build costs `build_cost` runs."""
    executor = StandIn(test, build_cost, workers)
    journal = Journal(JournalView(Path(), Header(VERSION, "", "", "commits", "", "")), [], None)
    session = Session(journal, executor, question, Budget(), executor)
    result = trace(session, NumberedAxis(question), {TEST: None}, question.trust_ends)[TEST]
    return Trial(result.answer, executor.builds, executor.runs, executor.rounds)
