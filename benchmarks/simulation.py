"""Drives the product's own loop with an executor that builds nothing, against a simulated test."""

from collections.abc import Callable
from concurrent.futures import Future
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from random import Random

from bisector.axes.base import Axis
from bisector.engine.session import Budget, Session
from bisector.engine.trace import trace
from bisector.executors.base import Executor
from bisector.model import BUILD_TEST, Machine, Observation, Outcome, Point, Probe
from bisector.probe.job import KeptBuild
from bisector.probe.pool import surplus_builds
from bisector.progress import Progress
from bisector.search.prior import EVEN, Weighted
from bisector.search.terms import Answer, Question
from bisector.storage.entries import VERSION, Header, Mark
from bisector.storage.journal import Journal
from bisector.storage.view import JournalView

TEST = BUILD_TEST  # a question about builds takes no other name, and the rest take any
PASSED, FAILED = Observation(TEST, Outcome.PASS), Observation(TEST, Outcome.FAIL, "AssertionError")
MACHINE = Machine("simulated")
PROVING = {
    "proves": True,
    "second_build": True,
    "checks_lucky_builds": True,
}  # as with a build step

Test = Callable[[int], Observation | None]  # one run at a point; None if the point does not build
Program = Callable[[], Observation | None]  # one run of a build
Builder = Callable[[int], Program]  # one build of a point


def flaky_test(culprit: int, before: float, after: float, random: Random) -> Test:
    return lambda index: (
        FAILED if random.random() < (after if index >= culprit else before) else PASSED
    )


def misleading(commits: int, culprit: int, random: Random) -> Weighted:
    """A few commits have nearly all the weight, and the culprit has the least."""
    weights = [random.paretovariate(0.5) for _ in range(commits + 1)]
    weights[culprit] = 1
    total = sum(weights)
    return Weighted([0.08 / commits + 0.92 * weight / total for weight in weights])


@dataclass
class Trial:
    answer: Answer
    builds: int
    in_place: int  # of those builds, the ones that changed a kept build
    runs: int
    rounds: int  # the steps in which at least one worker builds
    notes: list[str]

    @property
    def culprit(self) -> int | None:
        return self.answer.after if self.answer.verdict == "found" else None


class NumberedAxis(Axis):
    kind = "commits"
    older_end_can_wait = True

    def __init__(self, question: Question, tree_of: Callable[[int], object]) -> None:
        names = [str(index) for index in range(question.size)]
        points = [Point(name, tree=str(tree_of(int(name)))) for name in names]
        super().__init__(points, names, [names[index] for index in question.skipped])
        self._prior = question.prior

    def weights(self, test, failure, reads):
        steps = (self._prior.between(index - 1, index) for index in range(len(self.points)))
        return None if self._prior is EVEN else list(steps)


class StandIn(Executor, Progress):
    """Every probe ends at once, and reports the time that it would have taken: a second a run."""

    machines = frozenset({""})
    capacity = 1

    def __init__(self, build: Builder, build_cost: float, workers: int) -> None:
        self.capacity = workers
        self.builds = self.in_place = self.runs = self.rounds = 0
        self.notes: list[str] = []
        self._build, self._build_cost = build, build_cost
        self._kept: dict[Point, tuple[str, Program]] = {}  # least recently used first
        self._builds_at_last_round = 0

    @property
    def kept(self):
        return [
            KeptBuild(content, content.tree, True, id) for content, (id, _) in self._kept.items()
        ]

    def kind_of(self, machine):
        return ""

    def submit(self, job, cancel):
        future = Future()
        future.set_result(self._probe(job))
        return future

    def note(self, message):
        self.notes.append(message)

    def outlook(self, candidates, seconds):
        """The loop reports this once each time round."""
        self.end_round()

    def end_round(self):
        self.rounds += self.builds > self._builds_at_last_round
        self._builds_at_last_round = self.builds

    def _probe(self, job) -> Probe:
        content = job.point.content
        kept, start = self._kept.pop(content, None), self._kept.pop(job.start, None)
        if is_new := job.rebuild or not kept:
            self.in_place += bool(start)
            self.builds += 1
            kept = str(self.builds), self._build(int(job.point.commit))
        build, program = kept
        self.runs += 1
        if (seen := program()) is None:
            return Probe(job.point, MACHINE, "", problem="the build failed", build=build)
        self._kept[content] = kept
        for surplus in surplus_builds(list(self._kept), {*job.keep, content}):
            del self._kept[surplus]
        return Probe(
            job.point,
            MACHINE,
            "",
            (replace(seen, alone=True),) if job.alone else (seen,),
            origin="clean" if is_new else "kept",
            build=build,
            build_seconds=self._build_cost * is_new,
            test_seconds=1,
        )


def simulate(question: Question, test: Test, *args, **options) -> Trial:
    """As `simulate_builds`, where all builds of a point are alike."""
    return simulate_builds(question, lambda index: partial(test, index), *args, **options)


def simulate_builds(
    question: Question,
    build: Builder,
    build_cost: float = 1,
    workers: int = 1,
    tree_of: Callable[[int], object] = int,
    ruling_out: float = Budget().ruling_out_seconds,
) -> Trial:
    """Searches to the end. A build costs `build_cost` runs."""
    executor = StandIn(build, build_cost, workers)
    journal = Journal(JournalView(Path(), Header(VERSION, "", "", "commits", "", "")))
    session = Session(journal, executor, question, Budget(ruling_out_seconds=ruling_out), executor)
    axis = NumberedAxis(question, tree_of)
    for at, is_bad in question.judged.items():
        journal.append(Mark(str(at), "bad" if is_bad else "good"))
    answer = trace(session, axis, {TEST: None}, question.trust_ends)[TEST].answer
    executor.end_round()
    costs = executor.builds, executor.in_place, executor.runs, executor.rounds
    return Trial(answer, *costs, executor.notes)
