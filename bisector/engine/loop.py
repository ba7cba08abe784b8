"""The loop that searches one axis, until each of its tests has an answer.

Each time round, it gives every open test's runs to `search.policy.decide`, which replies with an
answer or with a request for probes. The loop launches the probes that are worth most, cancels those
that no longer matter, and waits for one to end.

The tests share their probes. If test_a wants commit 40 built, test_b runs there too, and its own
range may shrink for free. The loop starts from what the journal holds, so running it again on the
same axis repeats no probe.
"""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace
from functools import cache
from itertools import islice
from math import ceil, log
from typing import NamedTuple

from bisector.axes.base import Axis
from bisector.conclusions import Note, NoteKind
from bisector.engine import news
from bisector.engine.batching import Demand, choose_tests
from bisector.engine.costs import Costs
from bisector.engine.luck import proof_builds
from bisector.engine.positions import Positions
from bisector.engine.result import Due, Result, Results, Tests
from bisector.engine.runs import RunLog
from bisector.engine.session import EvidenceChanged, Session
from bisector.model import Point
from bisector.probe.job import Job
from bisector.search.policy import decide
from bisector.search.prior import EVEN, Prior
from bisector.search.terms import (
    ALONE,
    Answer,
    Check,
    ExistingBuild,
    Experiment,
    Question,
    Request,
    SetAside,
    Situation,
)
from bisector.storage.entries import RangeLeft

_FEWEST_RULING_OUT_RUNS = 3  # each end gets this many runs, however slow they are
# How many of the first probes record the files that they read. One is too few, since a failing test
# may stop early. Of two, most often one passes.
_PROBES_WITH_READS = 2


def search_axis(session: Session, axis: Axis, tests: Tests, question: Question) -> Results:
    """Searches one axis, and returns each test's answer, which may still await its proof."""
    return _Loop(session, axis, tests, question).run() if tests else {}


class _RoundPlan(NamedTuple):
    """What the jobs that are launched in one round of the loop have in common."""

    reserved: frozenset[Point]  # the contents whose builds must stay as they are
    keep: frozenset[Point]  # those, and the contents whose builds are likely to be needed again
    distrusted: frozenset[str]  # builds that disagreed with another build of their point
    incremental: bool  # a build may start from another commit's
    records_reads: bool  # record the files that the build and the tests read


class _Loop:
    """The state of the search of one axis. It speaks in positions, as `Positions` explains."""

    def __init__(self, session: Session, axis: Axis, tests: Tests, question: Question) -> None:
        positions = Positions(axis)
        self._session = session
        self._axis = axis
        self._positions = positions
        self._open = dict(tests)
        self._done: Results = {}
        self._cancelled: set[Point] = set()
        self._question = positions.question(question, session.marks(axis))
        self._prior = cache(positions.prior)
        self._count_candidates = cache(positions.count_candidates)
        self._rebuild_sums = cache(positions.rebuild_sums)
        self._log = RunLog(
            session.journal, positions, tests, session.executor.kind_of, self._question
        )

    def run(self) -> Results:
        session = self._session
        new_probes = session.journal.probes
        while True:
            for probe in new_probes:
                self._log.add(probe)
            demands = self._decide()
            if spent := session.stopped_by:
                self._show_outlook(demands)
                self._give_up(demands, spent)
            if not self._open:
                session.cancel_tasks()
                return {test: self._done[test] for test in self._log.runs}
            self._tell_news(demands)
            self._cancel_needless(demands)
            self._launch(demands)
            self._show_outlook(demands)
            new_probes = session.collect()
            if session.has_new_evidence:
                raise EvidenceChanged

    # Asking the search.

    def _decide(self) -> list[Demand]:
        """Closes the tests that have an answer, and returns the others' demands, best first."""
        # Tests with the same runs get the same reply, so a thousand of them can cost as one.
        alike: dict[object, list[str]] = defaultdict(list)
        for test, failure in self._open.items():
            alike[failure, frozenset(self._log.runs[test].items())].append(test)

        situation = self._situation()
        demands = []
        for tests in alike.values():
            test = tests[0]
            reply = decide(self._log.runs[test], self._question_for(tests, situation), situation)
            so_far = reply if isinstance(reply, Answer) else reply.so_far
            self._learn_about_builds(tests, so_far)
            if isinstance(reply, Answer):
                self._close(tests, reply)
            elif reply.ruling_out and (advice := self._too_slow_to_rule_out(test, so_far)):
                self._close(tests, so_far, advice)
            else:
                demands.append(Demand(reply, tests))
        return sorted(demands, key=lambda each: each.request.worth * len(each.tests), reverse=True)

    def _question_for(self, tests: Sequence[str], situation: Situation) -> Question:
        """Returns the question with the prior and the failure of a group of tests."""
        test = tests[0]
        # The ends need no prior, so the commits' diffs are read later, while the newer end builds.
        starts_at_ends = not (self._log.runs[test] or self._question.trust_ends)
        prior = EVEN if starts_at_ends and situation.free_slots < 3 else self._prior_of(test)
        failure = self._question.failure or self._open[test]
        question = replace(self._question, prior=prior, failure=failure)
        if not self._session.varying_tests.isdisjoint(tests):
            question = replace(question, builds_vary=True)
        return question

    def _prior_of(self, test: str) -> Prior:
        failure = self._log.first_failures.get(test, "")
        return self._prior(test, failure, self._session.journal.reads)

    def _situation(self) -> Situation:
        """Describes for the search what is built, what is under way, and what probes cost."""
        session = self._session
        costs = Costs.of(session.journal.probes)
        built = self._built_positions()
        rebuild_sums = self._known_rebuild_sums
        under_way = (task.job.point for task in session.tasks if not task.cancel.is_set())
        return Situation(
            built=built,
            build_cost=costs.build / costs.run if costs.run else 1.0,
            fetch_cost=costs.fetch / costs.run if costs.run else 1.0,
            seconds_for=costs.by_position(rebuild_sums, built) if rebuild_sums else None,
            pending=frozenset(at for point in under_way for at in self._positions.like(point)),
            free_slots=max(1, session.free_slots),
            machines=session.executor.machines,
            era=session.era,
        )

    def _built_positions(self) -> dict[int, ExistingBuild]:
        """Returns the kept builds that can be run again, by position."""
        only_straight = self._session.journal.only_straight
        built = {
            position: ExistingBuild(build.id, build.clean)
            for build in self._session.executor.kept
            if build.straight or not only_straight
            for position in self._positions.like(build.content)
        }
        if self._axis.differs_only_in_runs and built:
            return dict.fromkeys(range(self._question.size), next(iter(built.values())))
        return built

    @property
    def _known_rebuild_sums(self) -> Sequence[float] | None:
        """`Positions.rebuild_sums`, if builds are incremental and their inputs are known."""
        reads = self._session.journal.reads
        return self._rebuild_sums(reads) if self._question.incremental and reads else None

    def _learn_about_builds(self, tests: Sequence[str], so_far: Answer) -> None:
        """Records in the session that reused builds mislead, or that builds vary.

        Either then holds on every axis, whatever later runs make of the runs that showed it.
        """
        if SetAside.REUSED_BUILD in so_far.set_aside:
            self._session.reuse_has_misled = True
            self._session.tell_once(SetAside.REUSED_BUILD.value)
        if so_far.per_build and so_far.disagreed and not self._question.metric:
            self._session.varying_tests.update(tests)

    # Closing tests.

    def _too_slow_to_rule_out(self, test: str, so_far: Answer) -> str | None:
        """Returns advice for the user, if ruling out a rare change has used up its time."""
        question = self._question
        allowed = self._session.budget.ruling_out_seconds
        seconds = self._log.test_seconds[test]
        if so_far.per_build:
            seconds += self._log.build_seconds
        if seconds < allowed:
            return None
        sides = (so_far.seen[side] for side in (so_far.before, so_far.after) if side in so_far.seen)
        counts = (side.builds if so_far.per_build else side.runs for side in sides if side.runs)
        if not so_far.change and any(count < _FEWEST_RULING_OUT_RUNS for count in counts):
            return None
        rate = question.min_build_rate if so_far.per_build else question.min_rate
        flag = "--max-time 2h" if question.metric else f"--min-rate {rate}"
        work = "builds and tests" if so_far.per_build else "test time"
        return f"{allowed // 60} minutes of {work} did not settle it. Add {flag} to go on."

    def _give_up(self, demands: list[Demand], flag: str) -> None:
        """Closes each open test with its answer so far, since the budget of `flag` is spent."""
        for demand in demands:
            so_far = demand.request.so_far
            warning = news.unchecked_reuse(so_far, self._log.runs[demand.tests[0]])
            self._close(demand.tests, so_far, warning, news.out_of_budget(flag))

    def _close(self, tests: Sequence[str], answer: Answer, *advice: str) -> None:
        """Records the result of these tests, with the jobs that its experiments need."""
        answer = self._positions.on_axis(answer)
        notes = tuple(
            Note(NoteKind.ADVICE, each) for each in (*advice, answer.why_undecided) if each
        )
        due = tuple(
            Due(experiment.doubt, self._job_for_experiment(experiment, tests, answer))
            for experiment in answer.experiments
        )
        other_edge = Result(self._axis, answer.other_edge) if answer.other_edge else None
        result = Result(self._axis, answer, notes, due, other_edge)
        for test in tests:
            self._done[test] = result
            del self._open[test]

    def _job_for_experiment(
        self, experiment: Experiment, tests: Sequence[str], answer: Answer
    ) -> Job:
        """Returns an experiment's job. Its check speaks in the axis's indices, not positions."""
        points, question, check = self._axis.points, self._question, experiment.check
        # A metric's two sides are measured in turn, so only their first runs can be straight.
        can_be_straight = not question.build_only and (check.rebuild or not question.metric)
        to_run = () if question.build_only else tuple(tests)
        return Job(
            points[check.at],
            batch=to_run if check.batch is None else self._log.batches[check.batch],
            alone=to_run if check.batch == ALONE else (),
            clean=check.clean,
            rebuild=check.rebuild,
            reinstall=check.rebuild and self._axis.moves_installs,
            straight=experiment.straight and can_be_straight,
            distrusted=answer.distrusted,
            reserved=frozenset(points[index].content for index in check.reserved),
            machine=check.machine,
        )

    # Launching and cancelling probes.

    def _cancel_needless(self, demands: list[Demand]) -> None:
        """Cancels the probes that no open test cares about any more.

        A point is cancelled only once: if it is asked for again, it was needed after all.
        """
        question = self._question
        for task in self._session.tasks:
            point = task.job.point
            if point in self._cancelled:
                continue
            positions = [
                position
                for position in self._positions.like(point)
                if position not in question.skipped and position not in question.judged
            ]
            if not any(at in demand.request.relevant for demand in demands for at in positions):
                task.cancel.set()
                self._cancelled.add(point)

    def _launch(self, demands: list[Demand]) -> None:
        """Launches each demand's first choice, then each one's second, while slots are free."""
        session = self._session
        plan = self._plan_round([demand.request for demand in demands])
        choices = [
            (rank, check, demand)
            for demand in demands
            for rank, check in enumerate(demand.request.checks)
        ]
        for _, check, demand in sorted(choices, key=lambda choice: choice[0]):
            if session.free_slots and not self._is_under_way(check.at):
                session.launch(self._job_for_check(check, demand, demands, plan))
        if not session.tasks:
            raise RuntimeError("the search waits, but no probe is under way")

    def _is_under_way(self, position: int) -> bool:
        return any(position in self._positions.like(task.job.point) for task in self._session.tasks)

    def _plan_round(self, requests: Sequence[Request]) -> _RoundPlan:
        point = self._positions.point
        reserved = frozenset(point(at).content for each in requests for at in each.reserved)
        needed = {
            position
            for each in requests
            for position in (each.so_far.before, each.so_far.after, *each.indices)
        }
        needed.add(self._question.size - 1)  # the culprit's revert starts from this end's build
        tested = (probe for probe in self._session.journal.probes if probe.observations)
        is_early = len(list(islice(tested, _PROBES_WITH_READS))) < _PROBES_WITH_READS
        return _RoundPlan(
            reserved=reserved,
            keep=reserved | {point(position).content for position in needed},
            distrusted=frozenset(build for each in requests for build in each.so_far.distrusted),
            incremental=self._question.incremental and not self._session.reuse_has_misled,
            records_reads=is_early and self._axis.moves_only_files,
        )

    def _job_for_check(
        self, check: Check, demand: Demand, demands: list[Demand], plan: _RoundPlan
    ) -> Job:
        batch, alone = choose_tests(check, demand, demands, self._log)
        if self._question.build_only:
            batch = alone = ()
        may_reuse = self._may_reuse_needed_builds(check.at, [each.request for each in demands])
        return Job(
            self._positions.point(check.at),
            batch,
            alone,
            apart=check.apart,
            clean=check.clean,
            rebuild=check.rebuild,
            reinstall=check.rebuild and self._axis.moves_installs,
            straight=bool(plan.distrusted) and check.rebuild,
            distrusted=plan.distrusted,
            reserved=plan.reserved if may_reuse else plan.keep,
            machine=check.machine,
            keep=plan.keep,
            incremental=plan.incremental,
            nearest=self._builds_by_distance(check.at),
            newest=self._axis.points[-1].content if plan.incremental else None,
            records_reads=plan.records_reads,
        )

    def _may_reuse_needed_builds(self, position: int, requests: Sequence[Request]) -> bool:
        """Whether a position's build may start from one of the builds that are being kept.

        That uses the kept build up. It does no harm on the way to a steady failure, where no point
        is run twice, or where a build is cheaply turned back.
        """
        is_repeat = self._session.journal.probes_at(self._positions.point(position))
        if is_repeat and self._question.second_build:  # a clean build serves the proof too
            return False
        if self._axis.only_relinks:
            return True
        if any(each.ruling_out or each.so_far.set_aside for each in requests):
            return False
        counts = [seen for each in requests for seen in each.so_far.seen.values()]
        has_failed = any(seen.fails for seen in counts)
        is_flaky = any(seen.fails and seen.passes for seen in counts)
        return has_failed and not is_flaky

    def _builds_by_distance(self, position: int) -> tuple[Point, ...]:
        """Returns the contents with a kept build on this axis, the least to rebuild first."""
        rebuild_sums = self._known_rebuild_sums or range(self._question.size)
        built: dict[Point, int] = {}
        for build in self._session.executor.kept:
            if positions := self._positions.like(build.content):
                built[build.content] = positions[0]

        def distance(content: Point) -> tuple[float, int]:
            start = built[content]
            return abs(rebuild_sums[start] - rebuild_sums[position]), abs(start - position)

        return tuple(sorted(built, key=distance))

    # Telling the user.

    def _tell_news(self, demands: list[Demand]) -> None:
        """Says that two builds disagreed, or why the same points are run again and again."""
        for demand in demands:
            request, tests = demand.request, demand.tests
            if not (request.ruling_out or request.so_far.disagreed):
                continue
            so_far = self._positions.on_axis(request.so_far)
            for index in so_far.disagreed:
                self._session.tell_once(news.disagreement(self._axis.label(index), so_far))
            if request.ruling_out:
                message = news.ruling_out(self._axis, tests, so_far, self._question)
                self._session.tell_once(message, topic=(tests[0], self._axis, so_far.change))

    def _show_outlook(self, demands: list[Demand]) -> None:
        """Shows how many candidates and how much time are left, and records that for `status`."""
        narrowing = [each.request.so_far for each in demands if not each.request.ruling_out]
        spans = {(answer.before, answer.after) for answer in narrowing}
        seconds = self._seconds_left(spans)
        candidates = sum(self._count_candidates(before, after) for before, after in spans)
        self._session.progress.outlook(candidates, seconds)
        if not demands:
            return
        open_ranges = [(each.tests, each.request.so_far) for each in demands]
        bounds = [
            (tests[0], so_far.before, so_far.after, news.what_ends_do(so_far))
            for tests, so_far in open_ranges
        ]
        ranges = (self._range_left(tests, so_far) for tests, so_far in open_ranges)
        self._session.record_status((self._axis, bool(seconds), bounds), ranges, seconds)

    def _seconds_left(self, spans: set[tuple[int, int]]) -> float | None:
        """Estimates the time to narrow these spans and prove the answer, once that is known."""
        parts = self._session.executor.capacity + 1  # that each round cuts a span into
        rounds = sum(ceil(log(max(1, after - before), parts)) for before, after in spans)
        costs = Costs.of(self._session.journal.probes)
        if not costs.build:
            return None
        for_proof = proof_builds(self._question)
        build_seconds = rounds * costs.build + for_proof * costs.clean_build
        run_seconds = (rounds + for_proof) * costs.run
        return build_seconds + run_seconds

    def _range_left(self, tests: Sequence[str], so_far: Answer) -> RangeLeft:
        shares = self._positions.likeliest(self._prior_of(tests[0]), so_far.before, so_far.after)
        return news.range_left(self._axis, tests, self._positions.on_axis(so_far), shares)
