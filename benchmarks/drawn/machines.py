"""Machines that build and test the commits of a drawn world, in no time."""

from concurrent.futures import Future
from dataclasses import dataclass, replace
from itertools import count

from benchmarks.drawn.world import World
from bisector.executors.base import Executor
from bisector.model import Machine, Observation, Outcome, Point, Probe
from bisector.probe.job import Job, KeptBuild
from bisector.probe.pool import surplus_builds
from bisector.sources.project import Sources

TEST, NEIGHBOUR = "test", "neighbour"
CORRUPT_BUILDS, BUILDS_WITH_THE_BUG = 0.05, 0.7
SLOWDOWN, NOISE, DRIFT = 1.1, 0.01, 1.002


@dataclass
class Build:
    id: str
    machine: str
    in_effect: set[str]
    is_lucky: bool  # the bug does not show in it
    is_corrupt: bool
    is_clean: bool = True


class Machines(Executor):
    """With leftover state, a build installs to one place on its machine, over the one before."""

    def __init__(self, world: World, sources: Sources, hashes: list[str]) -> None:
        self.builds = self.runs = 0
        self._world, self._sources = world, sources
        self._numbers = {name: number for number, name in enumerate(hashes)}
        self._names = [f"machine {number}" for number in range(world.machines)]
        self._turns = count()
        self._kept: dict[Point, Build] = {}
        self._installed: dict[str, Build] = {}

    @property
    def capacity(self):
        return len(self._names)

    @property
    def machines(self):
        return frozenset(self._names)

    @property
    def kept(self):
        return [
            KeptBuild(content, content.tree, build.is_clean, build.id, self._is_straight(build))
            for content, build in self._kept.items()
        ]

    def kind_of(self, machine):
        return machine.name

    def restart(self) -> None:
        self._kept.clear()

    def submit(self, job, cancel):
        future = Future()
        future.set_result(self._probe(job))
        return future

    def _is_straight(self, build: Build) -> bool:
        return self._installed[build.machine] is build

    def _probe(self, job: Job) -> Probe:
        content = job.point.content
        build = self._kept.pop(content, None)
        is_new = not build or job.rebuild or job.machine not in (None, build.machine)
        if build and not is_new:
            is_new = (job.clean and not build.is_clean) or (
                job.straight and not self._is_straight(build)
            )
        if is_new:
            build = self._build(job)
        probe = Probe(job.point, Machine(build.machine), "", batch=job.batch, build=build.id)
        if "broken" in build.in_effect:
            return replace(probe, problem="the build failed", build_failure="exit 2")
        if is_new:
            self._installed[build.machine] = build
        self._kept[content] = build
        for surplus in surplus_builds(list(self._kept), {*job.keep, content}):
            del self._kept[surplus]
        tested = (
            self._installed[build.machine] if "leftover state" in self._world.troubles else build
        )
        runs = self._run(tested, job.batch)
        runs += (run for test in job.alone for run in self._run(tested, (test,)))
        origin = "clean" if build.is_clean else "incremental"
        return replace(
            probe,
            observations=tuple(runs),
            origin=origin if is_new else "kept",
            clean=build.is_clean,
            straight=self._is_straight(build),
            build_seconds=self._world.build_cost * is_new,
            test_seconds=1,
        )

    def _build(self, job: Job) -> Build:
        world, point = self._world, job.point
        self.builds += 1
        in_effect = world.in_effect(
            self._numbers[point.commit], tuple(self._numbers[each.commit] for each in point.reverts)
        )
        if point.reverts and self._sources.revert(point).is_refused:
            in_effect = {"broken"}
        build = Build(
            str(self.builds),
            job.machine or self._names[next(self._turns) % len(self._names)],
            in_effect,
            is_lucky=self._happens("varying builds", 1 - BUILDS_WITH_THE_BUG),
            is_corrupt=self._happens("corrupt builds", CORRUPT_BUILDS),
        )
        if not (start := self._kept.pop(self._start_for(job), None)):
            return build
        build = replace(build, machine=start.machine, is_clean=False)
        if world.in_place != "new":
            build = replace(build, is_lucky=start.is_lucky, is_corrupt=start.is_corrupt)
        return replace(build, in_effect=start.in_effect) if world.in_place == "stale" else build

    def _start_for(self, job: Job) -> Point | None:
        """As `probe.pool` chooses."""
        if job.start in self._kept or not job.incremental or job.clean or job.rebuild:
            return job.start
        free = [
            content
            for content in (*job.nearest, *self._kept)
            if content in self._kept and content not in job.reserved
            if job.machine in (None, self._kept[content].machine)
        ]
        return free[0] if free else None

    def _happens(self, trouble: str, chance: float) -> bool:
        return trouble in self._world.troubles and self._world.random.random() < chance

    def _run(self, build: Build, tests: tuple[str, ...]) -> list[Observation]:
        """In one process. The neighbour's failure leaves it in a state that fails the test too."""
        runs, is_poisoned = [], False
        for test in tests:
            self.runs += 1
            seen = self._neighbour(build) if test == NEIGHBOUR else self._test(build)
            if is_poisoned:
                seen = replace(_failure(test, "poisoned"), after_failure=True)
            is_poisoned |= test == NEIGHBOUR and seen.outcome is Outcome.FAIL
            runs.append(replace(seen, alone=len(tests) == 1))
        return runs

    def _neighbour(self, build: Build) -> Observation:
        if "neighbour" in build.in_effect:
            return _failure(NEIGHBOUR, "device lost")
        return Observation(NEIGHBOUR, Outcome.PASS)

    def _test(self, build: Build) -> Observation:
        world = self._world
        if "skipped" in build.in_effect:
            return Observation(TEST, Outcome.SKIPPED)
        if "other" in build.in_effect:
            return _failure(TEST, "wrong type")
        has_bug = bool(build.in_effect & {"bug", "earlier"}) and not build.is_lucky
        shows = world.random.random() < world.rates[has_bug] or build.is_corrupt
        if "drift" not in world.troubles:
            return _failure(TEST, "wrong result") if shows else Observation(TEST, Outcome.PASS)
        level = (SLOWDOWN if has_bug or build.is_corrupt else 1) * DRIFT**self.runs
        outlier = 3 if self._happens("flakiness", 0.1) else 1
        return Observation(TEST, Outcome.PASS, value=level * outlier * world.random.gauss(1, NOISE))


def _failure(test: str, symptom: str) -> Observation:
    return Observation(test, Outcome.FAIL, "AssertionError", symptom=symptom)
