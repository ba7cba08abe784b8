"""Turns a test's runs into a count of passes and failures at each point.

Not every run is taken at face value. Some kinds are doubtful: a failure that follows another test's
in the same process, a run on a reused build, on another machine, or from before the environment
changed. They count until trusted runs at the same point contradict them by more than chance. From
then on, all runs of that kind are set aside, at every point.

For example, a test fails twice at point 5 on an incremental build, and then passes there on a clean
build. Reused builds have thus proved misleading, and the search goes on with clean builds only.
"""

from collections import Counter, defaultdict
from collections.abc import Callable, Collection, Mapping
from math import prod

from bisector.model import Outcome
from bisector.search import builds, failures
from bisector.search.builds import BuildAt, BuildUsability, RunConditions
from bisector.search.constants import OTHER_FAILURE_TRIES, REFUTED, STEADY_RUNS
from bisector.search.posterior import Tally, chance_of_streak
from bisector.search.terms import ANY_FAILURE, Question, Run, Runs, Seen, SetAside

# A bad mark counts as only one failure, because it does not say that the test always fails there.
# If the failure rate seemed higher than it is, a few passes elsewhere would look like proof.
_BAD_MARK = Tally(fails=1)
_GOOD_MARK = Tally(passes=STEADY_RUNS)


class Evidence:
    """What the runs of one test show: a tally at each testable point, and what was set aside.

    A tally counts runs, or whole builds once those are known to differ. A person's marks are added
    to it. For a metric, the caller passes in the tallies of its comparisons as `compared`.
    """

    def __init__(
        self,
        runs: Runs,
        question: Question,
        machines: frozenset[str],
        compared: Mapping[int, Tally] | None = None,
    ) -> None:
        self.question = question

        # Decide which runs count, and which failure is being traced.
        self.runs = failures.with_hidden_skips_exposed(runs)
        self.set_aside: list[SetAside] = []
        if question.failure != ANY_FAILURE and failures.good_end_fails_at_exit(self.runs):
            self.set_aside.append(SetAside.EXIT)
            self.runs = failures.without_failures_at_exit(self.runs)
        self.failure = failures.failure_to_trace(self.runs, question.failure)
        self.machine: str | None = None  # if set, only the runs on this kind of machine count
        self.era = 0  # the first era whose runs count
        self._reused_builds_suggest_variation = False
        self._set_aside_earlier_eras()
        self._set_aside_batched_failures()
        self._set_aside_reused_builds()
        self._set_aside_other_machines(machines)
        if self.set_aside:
            self.failure = failures.failure_to_trace(self.runs, question.failure)
        self.only_clean = (
            SetAside.REUSED_BUILD in self.set_aside or SetAside.ARTIFACTS in self.set_aside
        )

        # Count the runs by point and by build.
        self.usability = BuildUsability(self.runs, lambda run: self.is_bad(run) is not None)
        self.untestable = self.usability.untestable - question.judged.keys()
        self.unusable: Counter[int] = Counter()  # the runs that gave no result, by point
        self.other_failures: Counter[int] = Counter()  # those of them that failed in another way
        self.by_build: dict[BuildAt, Tally] = defaultdict(Tally)
        self.by_conditions: dict[RunConditions, dict[str, Tally]] = defaultdict(
            lambda: defaultdict(Tally)
        )
        for run, count in self.runs.items():
            self._count(run, count)
        self._run_tallies = self.tally(lambda run: run.at not in self.untestable)
        self._run_tallies.update(compared or {})

        # Decide whether each run is an observation, or each build.
        self.disagreed = self._points_whose_builds_disagree()
        self.per_build = (
            question.builds_vary or bool(self.disagreed) or self._reused_builds_suggest_variation
        )
        self.presumed_steady = question.build_only and not self.per_build  # one result is enough
        self.tallies = dict(self._run_tallies)
        if self.per_build:
            reused = {BuildAt(run.at, run.build) for run in self.runs if not run.clean}
            self.by_build = {key: each for key, each in self.by_build.items() if key not in reused}
            self.tallies = builds.count_each_build_once(self.by_build)
        for at, is_bad in question.judged.items():
            mark = _BAD_MARK if is_bad else _GOOD_MARK
            self.tallies[at] = self.tallies.get(at, Tally()).plus(mark)

    def inherit_from(self, whole: "Evidence") -> None:
        """Makes this evidence, for a part of the axis, distrust whatever the whole distrusts."""
        self.set_aside = list(dict.fromkeys([*whole.set_aside, *self.set_aside]))
        self.only_clean |= whole.only_clean
        self.machine = whole.machine or self.machine
        self.era = max(self.era, whole.era)
        self.disagreed |= whole.disagreed

    def is_bad(self, run: Run) -> bool | None:
        """Returns True if the run counts as a failure, False as a pass, and None as no result."""
        if run.outcome is not Outcome.FAIL:
            return False if run.outcome is Outcome.PASS else None
        if self.question.judged.get(run.at) is False:  # a person has marked the point good
            return False
        if self.failure and self.failure.covers(run.failure):
            return True
        if not failures.is_own_failure(run) or self.question.others == "hide":
            return None
        return self.question.others == "fail"

    def tally(self, wanted: Callable[[Run], bool]) -> dict[int, Tally]:
        """Counts the failures and passes among the wanted runs, by point."""
        tallies: dict[int, Tally] = {}
        for run, count in self.runs.items():
            if wanted(run) and (is_bad := self.is_bad(run)) is not None:
                tallies[run.at] = tallies.get(run.at, Tally()).plus(Tally.of(is_bad, count))
        return tallies

    def never_ran(self, points: Collection[int]) -> bool:
        """Returns whether the test is skipped or absent at all these points, so by design."""
        outcomes = {run.outcome for run in self.runs if run.at in points}
        return bool(outcomes) and outcomes <= {Outcome.SKIPPED, Outcome.ABSENT}

    def failures_at(self, at: int) -> list[Run]:
        return [run for run in self.runs if run.at == at and self.is_bad(run) is True]

    def passes_at(self, at: int) -> list[Run]:
        return [run for run in self.runs if run.at == at and self.is_bad(run) is False]

    def is_tried(self, at: int) -> bool:
        """Returns whether a point needs no first probe: it has had one, or is marked or skipped."""
        return at in self.tallies or at in self.untestable or self.question.is_skipped(at)

    def seen(self) -> dict[int, Seen]:
        """Summarises the runs at each point, for the report."""
        seen = {}
        for at in sorted({*self._run_tallies, *self.unusable}):
            if self.question.may_run(at):
                fails, passes = self._run_tallies.get(at, Tally())
                seen[at] = Seen(fails, passes, self.unusable[at], builds=self.usability.tries[at])
        return seen

    def contradictions(self, era: int) -> dict[int, float]:
        """Finds the points where all runs since `era` have the opposite outcome to all before it.

        Each such point is mapped to the probability that this would happen by chance.
        """
        before = self.tally(lambda run: run.era < era)
        since = self.tally(lambda run: run.era >= era) if before else {}
        return {
            at: chance_of_streak(since[at], before[at])
            for at in before.keys() & since.keys()
            if since[at].unanimous and since[at].rate == 1 - before[at].rate
        }

    def _count(self, run: Run, count: int) -> None:
        is_bad = self.is_bad(run)
        if is_bad is None:
            self.unusable[run.at] += count
            if failures.is_own_failure(run):
                self.other_failures[run.at] += count
        elif run.at not in self.untestable:
            tally = Tally.of(is_bad, count)
            build = BuildAt(run.at, run.build)
            self.by_build[build] = self.by_build[build].plus(tally)
            comparable = self.by_conditions[RunConditions(run.at, run.batch, run.machine, run.era)]
            comparable[run.build] = comparable[run.build].plus(tally)

    def _points_whose_builds_disagree(self) -> set[int]:
        if self.question.build_only:  # each run is a build
            return {at for at, tally in self._run_tallies.items() if not tally.unanimous}
        return {key.at for key, each in self.by_conditions.items() if builds.disagree(each)}

    def _set_aside_earlier_eras(self) -> None:
        """Drops the runs from before a change of environment, if later runs contradict them."""
        for era in sorted({run.era for run in self.runs} - {0}, reverse=True):
            chances = self.contradictions(era).values()
            if chances and (self.question.build_only or prod(chances) < REFUTED):
                self.era = era
                self._drop(SetAside.EARLIER, lambda run: run.era < self.era)
                return

    def _set_aside_batched_failures(self) -> None:
        """Drops failures that follow another test's, if the test otherwise passes or is skipped."""
        failing = {run.at for run in self.runs if _fails_after_another_test(run)}
        skipped = {run.at for run in self.runs if run.outcome in (Outcome.SKIPPED, Outcome.ABSENT)}
        if self._are_refuted(_fails_after_another_test) or failing & skipped:
            self._drop(SetAside.BATCHED, _fails_after_another_test)

    def _set_aside_reused_builds(self) -> None:
        """Drops the runs on reused builds, if a clean build of some point behaves differently."""
        have_misled = (
            self._testability_depends_on_reuse()
            or failures.differ_on_clean_builds(self.runs)
            or self._are_refuted(_is_on_reused_build)
        )
        if not have_misled:
            return
        # A stale build can only repeat what an earlier build did. So a failure that no clean build
        # or artifact has shown is not staleness, and may mean that builds of one point vary.
        failing = [run for run in self.runs if self.is_bad(run)]
        is_new_failure = bool(failing) and not any(run.clean or run.prebuilt for run in failing)
        self._reused_builds_suggest_variation = is_new_failure and self.question.checks_lucky_builds
        self._drop(misleading_reuse(self.runs), _is_on_reused_build)

    def _set_aside_other_machines(self, available: frozenset[str]) -> None:
        """If machines disagree, keep only the runs on the available one with the most failures."""
        used = sorted({run.machine for run in self.runs})
        if len(used) < 2 or not any(self._are_refuted(_made_on(name)) for name in used):
            return

        def failures_on(machine: str) -> int:
            return Tally.sum(self.tally(_made_on(machine)).values()).fails

        self.machine = max(sorted(available), key=failures_on)
        self._drop(
            SetAside.OTHER_MACHINE,
            lambda run: run.machine != self.machine and run.outcome is not Outcome.UNBUILT,
        )

    def _are_refuted(self, is_doubtful: Callable[[Run], bool]) -> bool:
        """Returns whether, at some point, the other runs contradict the doubtful ones.

        They do if they all agree, and that would be unlikely at the doubtful runs' failure rate.
        """
        doubted = self.tally(is_doubtful)
        trusted = self.tally(lambda run: run.at in doubted and not is_doubtful(run))
        for at, tally in trusted.items():
            rate = doubted[at].rate
            if not tally.fails and (1 - rate) ** tally.runs < REFUTED:
                return True
            if not tally.passes and rate**tally.runs < REFUTED:
                return True
        return False

    def _testability_depends_on_reuse(self) -> bool:
        """Returns whether some point gives results only on clean builds, or only on reused ones."""
        reused = {run.at for run in self.runs if not run.clean}
        if not reused:
            return False
        works_reused = self.tally(_is_on_reused_build).keys()
        works_clean = self.tally(lambda run: run.clean).keys()
        if (reused - works_reused) & works_clean:
            return True

        # A clean build may give no result by chance, so that has to be seen more than once.
        clean_runs: Counter[int] = Counter()
        failed_builds: Counter[int] = Counter()
        for run, count in self.runs.items():
            if run.clean and run.outcome is Outcome.UNBUILT:
                failed_builds[run.at] += count
            elif run.clean:
                clean_runs[run.at] += count
        incremental = {run.at for run in self.runs if not (run.clean or run.prebuilt)}
        return any(
            clean_runs[at] >= OTHER_FAILURE_TRIES or (at in incremental and failed_builds[at] > 1)
            for at in works_reused - works_clean
        )

    def _drop(self, kind: SetAside, is_misleading: Callable[[Run], bool]) -> None:
        self.set_aside.append(kind)
        self.runs = {run: count for run, count in self.runs.items() if not is_misleading(run)}


def misleading_reuse(runs: Collection[Run]) -> SetAside:
    """Returns the kind of build that disagreed with a clean one: an artifact, or a reused build."""
    built_clean = {run.at for run in runs if run.clean}
    if any(run.prebuilt and run.at in built_clean for run in runs):
        return SetAside.ARTIFACTS
    return SetAside.REUSED_BUILD


def _fails_after_another_test(run: Run) -> bool:
    return run.after_failure and run.outcome is Outcome.FAIL


def _is_on_reused_build(run: Run) -> bool:
    return not run.clean


def _made_on(machine: str) -> Callable[[Run], bool]:
    return lambda run: run.machine == machine
