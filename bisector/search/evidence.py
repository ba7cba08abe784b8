"""Reads a test's runs as passes and fails, without those that have proved misleading."""

from collections import Counter, defaultdict
from collections.abc import Callable, Collection, Mapping
from math import prod

from bisector.model import Outcome
from bisector.search import builds, failures
from bisector.search.builds import BuildAt, RunConditions
from bisector.search.constants import OTHER_FAILURE_TRIES, REFUTED, STEADY_RUNS
from bisector.search.posterior import Tally, chance_of_streak
from bisector.search.terms import ANY_FAILURE, Question, Run, Runs, Seen, SetAside

# "Bad" does not say that the test always fails there. A rate that seemed higher than it is would
# make a few passes elsewhere look like proof.
_WEIGHT_OF_A_VERDICT = {True: Tally(1, 0), False: Tally(0, STEADY_RUNS)}


class Evidence:
    """A tally at each usable point of one test, and the set of points that give no result.

    A tally has three sources: runs, or builds once those are known to differ; a person's verdicts;
    and, for a metric, the `compared` measurements.
    """

    def __init__(
        self,
        runs: Runs,
        question: Question,
        machines: frozenset[str],
        compared: Mapping[int, Tally] | None = None,
    ) -> None:
        self.question = question
        self.runs = failures.without_skips_as_passes(runs)
        self.set_aside: list[SetAside] = []
        if question.failure != ANY_FAILURE and failures.fails_at_exit_anyway(self.runs):
            self.set_aside.append(SetAside.EXIT)
            self.runs = failures.without_failures_at_exit(self.runs)
        self.failure = failures.of_the_failing_end(self.runs, question.failure)
        self.machine: str | None = None
        self.era = 0  # the first whose runs count
        self._may_be_luck = False
        self._set_misleading_runs_aside(machines)
        if self.set_aside:
            self.failure = failures.of_the_failing_end(self.runs, question.failure)

        self.only_clean = bool({SetAside.REUSED_BUILD, SetAside.ARTIFACTS} & {*self.set_aside})
        self.usefulness = builds.Usefulness(self.runs, lambda run: self.failed(run) is not None)
        self.broken = self.usefulness.broken - question.judged.keys()
        self.unusable: Counter[int] = Counter()
        self.other_failures: Counter[int] = Counter()  # that count as no result
        self.by_build: dict[BuildAt, Tally] = defaultdict(Tally)
        self.by_setting: dict[RunConditions, dict[str, Tally]] = defaultdict(
            lambda: defaultdict(Tally)
        )
        for run, count in self.runs.items():
            self._count(run, count)

        self._counts = self.tally(lambda run: run.at not in self.broken) | dict(compared or {})
        self.disagreed = self._find_disagreements()
        self.per_build = question.builds_vary or bool(self.disagreed) or self._may_be_luck
        self.presumed_steady = question.build_only and not self.per_build
        self.tallies = dict(self._counts)
        if self.per_build:
            reused = {BuildAt(run.at, run.build) for run in self.runs if not run.clean}
            self.by_build = {key: each for key, each in self.by_build.items() if key not in reused}
            self.tallies = builds.one_each(self.by_build)
        for at, is_bad in question.judged.items():
            self.tallies[at] = self.tallies.get(at, Tally()).plus(_WEIGHT_OF_A_VERDICT[is_bad])

    def take_over_from(self, whole: "Evidence") -> None:
        """For a part of the axis: what has been set aside in the whole stays so."""
        self.set_aside = list(dict.fromkeys([*whole.set_aside, *self.set_aside]))
        self.only_clean |= whole.only_clean
        self.machine = whole.machine or self.machine
        self.era = max(self.era, whole.era)
        self.disagreed |= whole.disagreed

    def failed(self, run: Run) -> bool | None:
        """Whether the run shows the behaviour asked about; None if it is neither good nor bad."""
        if run.outcome is not Outcome.FAIL:
            return False if run.outcome is Outcome.PASS else None
        if self.question.judged.get(run.at) is False:
            return False
        if self.failure and self.failure.covers(run.failure):
            return True
        if not failures.is_own_failure(run) or self.question.others == "hide":
            return None
        return self.question.others == "fail"

    def tally(self, wanted: Callable[[Run], bool]) -> dict[int, Tally]:
        """Of some of the runs, by point."""
        tallies: dict[int, Tally] = {}
        for run, count in self.runs.items():
            if wanted(run) and (failed := self.failed(run)) is not None:
                tallies[run.at] = tallies.get(run.at, Tally()).plus(Tally.of(failed, count))
        return tallies

    def never_ran(self, indices: Collection[int]) -> bool:
        """The test is skipped or absent at all of these: by design, and not by chance."""
        outcomes = {run.outcome for run in self.runs if run.at in indices}
        return bool(outcomes) and outcomes <= {Outcome.SKIPPED, Outcome.ABSENT}

    def showing(self, index: int, *, failed: bool) -> list[Run]:
        return [run for run in self.runs if run.at == index and self.failed(run) == failed]

    def settled(self, index: int) -> bool:
        """A first probe there is done, or is not allowed."""
        return index in self.tallies or index in self.broken or self.question.is_skipped(index)

    def seen(self) -> dict[int, Seen]:
        tries = self.usefulness.tries
        return {
            at: Seen(*self._counts.get(at, Tally()), self.unusable[at], builds=tries[at])
            for at in sorted({*self._counts, *self.unusable})
            if self.question.may_run(at)
        }

    def contradictions(self, era: int) -> dict[int, float]:
        """The points where the runs since this era only do what those before it never did.

        With each comes the chance of that.
        """
        before = self.tally(lambda run: run.era < era)
        since = self.tally(lambda run: run.era >= era) if before else {}
        return {
            at: chance_of_streak(since[at], before[at])
            for at in before.keys() & since.keys()
            if since[at].unanimous and since[at].rate == 1 - before[at].rate
        }

    def _count(self, run: Run, count: int) -> None:
        if (failed := self.failed(run)) is None:
            self.unusable[run.at] += count
            if failures.is_own_failure(run):
                self.other_failures[run.at] += count
        elif run.at not in self.broken:
            tally, build = Tally.of(failed, count), BuildAt(run.at, run.build)
            alike = self.by_setting[RunConditions(run.at, run.batch, run.machine, run.era)]
            self.by_build[build] = self.by_build[build].plus(tally)
            alike[run.build] = alike[run.build].plus(tally)

    def _find_disagreements(self) -> set[int]:
        if self.question.build_only:
            return {at for at, tally in self._counts.items() if not tally.unanimous}
        return {key.at for key, each in self.by_setting.items() if builds.disagree(each)}

    def _set_misleading_runs_aside(self, machines: frozenset[str]) -> None:
        def poisoned(run: Run) -> bool:
            return run.after_failure and run.outcome is Outcome.FAIL

        for era in sorted({run.era for run in self.runs} - {0}, reverse=True):
            if self._is_contradicted_since(era):
                self.era = era
                self._drop(SetAside.EARLIER, lambda run: run.era < self.era)
                break
        if self._refuted(poisoned) or self._gives_no_result_alone(poisoned):
            self._drop(SetAside.BATCHED, poisoned)
        differs = self._differs_in_use() or failures.differ_on_clean_builds(self.runs)
        if differs or self._refuted(lambda run: not run.clean):
            # A stale build repeats what an earlier one did. Any other failure may be its luck.
            failing = [run for run in self.runs if self.failed(run)]
            is_new = bool(failing) and not any(run.clean or run.prebuilt for run in failing)
            self._may_be_luck = is_new and self.question.doubts_builds
            self._drop(reuse_of(self.runs), lambda run: not run.clean)
        used = sorted({run.machine for run in self.runs})
        if len(used) > 1 and any(self._refuted(_made_on(name)) for name in used):
            # Go on where the failure shows best, among the machines that are still there.
            self.machine = max(
                sorted(machines),
                key=lambda name: sum(t.fails for t in self.tally(_made_on(name)).values()),
            )
            self._drop(
                SetAside.OTHER_MACHINE,
                lambda run: run.machine != self.machine and run.outcome is not Outcome.UNBUILT,
            )

    def _is_contradicted_since(self, era: int) -> bool:
        chances = self.contradictions(era).values()
        return bool(chances) and (self.question.build_only or prod(chances) < REFUTED)

    def _refuted(self, doubtful: Callable[[Run], bool]) -> bool:
        """Is there a point where the other runs never show what the doubtful ones show?"""
        doubted = self.tally(doubtful)
        trusted = self.tally(lambda run: run.at in doubted and not doubtful(run))
        return any(
            (not seen.fails and (1 - doubted[index].rate) ** seen.runs < REFUTED)
            or (not seen.passes and doubted[index].rate ** seen.runs < REFUTED)
            for index, seen in trusted.items()
        )

    def _gives_no_result_alone(self, poisoned: Callable[[Run], bool]) -> bool:
        """Is there a point that fails after another test, and is skipped by itself?"""
        doubted = {run.at for run in self.runs if poisoned(run)}
        skipped = {run.at for run in self.runs if run.outcome in (Outcome.SKIPPED, Outcome.ABSENT)}
        return bool(doubted & skipped)

    def _differs_in_use(self) -> bool:
        """Is there a point that gives results on clean builds only, or on none of them?"""
        if not (reused := {run.at for run in self.runs if not run.clean}):
            return False
        usable = self.tally(lambda run: not run.clean).keys()
        clean = self.tally(lambda run: run.clean).keys()
        wasted: Counter[int] = Counter()
        unbuilt: Counter[int] = Counter()
        for run, count in self.runs.items():
            if run.clean:
                (unbuilt if run.outcome is Outcome.UNBUILT else wasted)[run.at] += count
        only_reused = any(wasted[at] >= OTHER_FAILURE_TRIES for at in usable - clean)
        moved = {run.at for run in self.runs if not (run.clean or run.prebuilt)}
        only_reused |= any(unbuilt[at] > 1 for at in moved & (usable - clean))
        return only_reused or bool((reused - usable) & clean)

    def _drop(self, kind: SetAside, doubtful: Callable[[Run], bool]) -> None:
        self.set_aside.append(kind)
        self.runs = {run: count for run, count in self.runs.items() if not doubtful(run)}


def reuse_of(runs: Collection[Run]) -> SetAside:
    """What it was that disagreed with a clean build."""
    built = {run.at for run in runs if run.clean}
    fetched = any(run.prebuilt and run.at in built for run in runs)
    return SetAside.ARTIFACTS if fetched else SetAside.REUSED_BUILD


def _made_on(machine: str) -> Callable[[Run], bool]:
    return lambda run: run.machine == machine
