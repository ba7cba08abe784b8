"""The loop: ask the search about every open test, launch the probes worth most, take them in."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace
from functools import cache
from itertools import islice
from math import ceil, log

from bisector.axes.base import Axis
from bisector.engine import news
from bisector.engine.batching import Demand, choose_tests
from bisector.engine.costs import Costs
from bisector.engine.luck import proof_builds
from bisector.engine.positions import Positions
from bisector.engine.result import Due, Result, Results, Tests
from bisector.engine.runs import RunLog
from bisector.engine.session import Corrected, Session
from bisector.model import Note, NoteKind, Point
from bisector.probe.job import Job
from bisector.search.policy import decide
from bisector.search.prior import EVEN, Prior
from bisector.search.terms import (
    ALONE,
    Answer,
    ExistingBuild,
    Experiment,
    Question,
    Request,
    SetAside,
    Situation,
)
from bisector.storage.entries import RangeLeft

_RULING_OUT_RUNS = 3  # at each end, however slow they are
_PROBES_WITH_READS = 2  # most often one fails and one passes, and a failure may stop early


def search_axis(session: Session, axis: Axis, tests: Tests, question: Question) -> Results:
    """Answers that may be unconfirmed yet. What the journal holds is not probed again."""
    return _Loop(session, axis, tests, question).run() if tests else {}


class _Loop:
    """The search of one axis, until each of its tests has an answer. The tests share its probes."""

    def __init__(self, session: Session, axis: Axis, tests: Tests, question: Question) -> None:
        self._session = session
        self._axis = axis
        self._positions = positions = Positions(axis)
        self._open = dict(tests)
        self._done: Results = {}
        self._cancelled: set[Point] = set()
        self._question = positions.question(question, session.said(axis))
        self._prior = cache(positions.prior)
        self._candidates = cache(positions.candidates)
        self._rebuilding = cache(positions.rebuilding)
        self._log = RunLog(
            session.journal, positions, tests, session.executor.kind_of, self._question
        )

    def run(self) -> Results:
        session, probes = self._session, self._session.journal.probes
        while True:
            for probe in probes:
                self._log.add(probe)
            demands = self._ask()
            if spent := session.spent:
                self._show_outlook(demands)
                for demand in demands:
                    so_far, runs = demand.request.so_far, self._log.runs[demand.tests[0]]
                    advice = news.unchecked_reuse(so_far, runs), news.out_of_budget(spent)
                    self._close(demand.tests, so_far, *advice)
            if not self._open:
                session.cancel_tasks()
                return {test: self._done[test] for test in self._log.runs}
            self._tell_news(demands)
            self._cancel_needless(demands)
            self._launch(demands)
            self._show_outlook(demands)
            probes = session.collect()
            if session.is_corrected:
                raise Corrected

    def _ask(self) -> list[Demand]:
        """Tests with the same history get the same answer, so a thousand can cost as one."""
        alike: dict[object, list[str]] = defaultdict(list)
        for test, failure in self._open.items():
            alike[failure, frozenset(self._log.runs[test].items())].append(test)
        situation, demands = self._situation(), []
        for tests in alike.values():
            # The newer end needs no prior, so the commits are read while it builds.
            starts = not (self._log.runs[tests[0]] or self._question.trust_ends)
            prior = EVEN if starts and situation.free_slots < 3 else self._prior_of(tests[0])
            failure = self._question.failure or self._open[tests[0]]
            question = replace(self._question, prior=prior, failure=failure)
            if not self._session.varying.isdisjoint(tests):
                question = replace(question, builds_vary=True)
            step = decide(self._log.runs[tests[0]], question, situation)
            so_far = step if isinstance(step, Answer) else step.so_far
            self._learn_about_builds(tests, so_far)
            if isinstance(step, Answer):
                self._close(tests, step)
            elif step.ruling_out and (why := self._too_slow_to_rule_out(tests[0], step.so_far)):
                self._close(tests, step.so_far, why)
            else:
                demands.append(Demand(step, tests))
        return sorted(demands, key=lambda each: each.request.worth * len(each.tests), reverse=True)

    def _learn_about_builds(self, tests: Sequence[str], so_far: Answer) -> None:
        """It holds on every axis, and whatever later runs make of the ones that showed it."""
        if SetAside.REUSED_BUILD in so_far.set_aside:
            self._session.reuse_has_misled = True
            self._session.tell(SetAside.REUSED_BUILD.value)
        if so_far.per_build and so_far.disagreed and not self._question.metric:
            self._session.varying.update(tests)

    def _situation(self) -> Situation:
        session, at = self._session, self._positions.like
        costs = Costs.of(session.journal.probes)
        live = (task for task in session.tasks if not task.cancel.is_set())
        kept = (b for b in session.executor.kept if b.straight or not session.journal.only_straight)
        built = {i: ExistingBuild(b.id, b.clean) for b in kept for i in at(b.content)}
        if self._axis.has_one_build and built:
            built = dict.fromkeys(range(self._question.size), next(iter(built.values())))
        rebuilding = self._rebuilding_so_far
        return Situation(
            built=built,
            build_cost=costs.build / costs.run if costs.run else 1.0,
            fetch_cost=costs.fetch / costs.run if costs.run else 1.0,
            seconds_for=costs.by_position(rebuilding, built) if rebuilding else None,
            pending=frozenset(i for task in live for i in at(task.job.point)),
            free_slots=max(1, session.free_slots),
            machines=session.executor.machines,
            era=session.era,
        )

    def _too_slow_to_rule_out(self, test: str, so_far: Answer) -> str | None:
        question, allowed = self._question, self._session.budget.ruling_out
        if self._log.test_seconds[test] + self._log.build_seconds * so_far.per_build < allowed:
            return None
        sides = (so_far.seen[side] for side in (so_far.before, so_far.after) if side in so_far.seen)
        counts = (seen.builds if so_far.per_build else seen.runs for seen in sides if seen.runs)
        if not so_far.change and any(count < _RULING_OUT_RUNS for count in counts):
            return None
        rate = question.min_build_rate if so_far.per_build else question.min_rate
        flag = "--max-time 2h" if question.metric else f"--min-rate {rate}"
        work = "builds and tests" if so_far.per_build else "test time"
        return f"{allowed // 60} minutes of {work} did not settle it. Add {flag} to go on."

    def _close(self, tests: Sequence[str], answer: Answer, *advice: str) -> None:
        answer = self._positions.on_axis(answer)
        notes = tuple(Note(NoteKind.ADVICE, each) for each in (*advice, answer.why_open) if each)
        due = (Due(each.doubt, self._job_for(each, tests, answer)) for each in answer.experiments)
        edge = Result(self._axis, answer.other_edge) if answer.other_edge else None
        result = Result(self._axis, answer, notes, tuple(due), edge)
        for test in tests:
            self._done[test] = result
            del self._open[test]

    def _job_for(self, experiment: Experiment, tests: Sequence[str], answer: Answer) -> Job:
        points, check, question = self._axis.points, experiment.check, self._question
        # A metric's two sides are measured in turn, so only their first runs can be straight.
        can_be_straight = not question.build_only and (check.rebuild or not question.metric)
        tests = () if self._question.build_only else tests
        batch = tuple(tests) if check.batch is None else self._log.batches[check.batch]
        return Job(
            points[check.at],
            batch,
            alone=tuple(tests) if check.batch == ALONE else (),
            clean=check.clean,
            rebuild=check.rebuild,
            reinstall=check.rebuild and self._axis.moves_installs,
            straight=experiment.straight and can_be_straight,
            distrusted=answer.distrusted,
            reserved=frozenset(points[index].content for index in check.reserved),
            machine=check.machine,
        )

    def _tell_news(self, demands: list[Demand]) -> None:
        for request, tests in ((each.request, each.tests) for each in demands):
            if request.ruling_out or request.so_far.disagreed:
                so_far = self._positions.on_axis(request.so_far)
                for index in so_far.disagreed:
                    self._session.tell(news.disagreement(self._axis.label(index), so_far))
                if request.ruling_out:
                    message = news.ruling_out(self._axis, tests, so_far, self._question)
                    self._session.tell(message, topic=(tests[0], self._axis, so_far.change))

    def _cancel_needless(self, demands: list[Demand]) -> None:
        """Only once at each point: one that is asked for again was needed after all."""
        question = self._question
        for task in self._session.tasks:
            if task.job.point in self._cancelled:
                continue
            indices = self._positions.like(task.job.point)
            indices = [i for i in indices if i not in question.skipped and i not in question.judged]
            if not any(index in each.request.relevant for each in demands for index in indices):
                task.cancel.set()
                self._cancelled.add(task.job.point)

    def _launch(self, demands: list[Demand]) -> None:
        """Each demand's first choice, then each one's second, while there are free slots."""
        session, point, at = self._session, self._positions.point, self._positions.like
        requests = [demand.request for demand in demands]
        needed = {i for r in requests for i in (r.so_far.before, r.so_far.after, *r.indices)}
        reserved = frozenset(point(index).content for r in requests for index in r.reserved)
        needed.add(self._question.size - 1)  # the cure starts from the newer end's build
        keep = reserved | {point(index).content for index in needed}
        distrusted = frozenset(build for r in requests for build in r.so_far.distrusted)
        incremental = self._question.incremental and not session.reuse_has_misled
        newest = self._axis.points[-1].content
        tested = (probe for probe in session.journal.probes if probe.observations)
        is_early = len(list(islice(tested, _PROBES_WITH_READS))) < _PROBES_WITH_READS
        choices = [(*choice, each) for each in demands for choice in enumerate(each.request.checks)]
        for _, check, demand in sorted(choices, key=lambda choice: choice[0]):
            index = check.at
            if session.free_slots and not any(index in at(t.job.point) for t in session.tasks):
                tests = choose_tests(check, demand, demands, self._log)
                job = Job(
                    point(index),
                    *(((), ()) if self._question.build_only else tests),
                    apart=check.apart,
                    clean=check.clean,
                    rebuild=check.rebuild,
                    reinstall=check.rebuild and self._axis.moves_installs,
                    straight=bool(distrusted) and check.rebuild,
                    distrusted=distrusted,
                    reserved=reserved if self._is_plain_step(index, requests) else keep,
                    machine=check.machine,
                    keep=keep,
                    incremental=incremental,
                    nearest=self._by_distance(index),
                    newest=newest if incremental else None,
                    notes_reads=is_early and self._axis.moves_only_files,
                )
                session.launch(job)
        if not session.tasks:
            raise RuntimeError("the search waits, but no probe is under way")

    def _is_plain_step(self, index: int, requests: Sequence[Request]) -> bool:
        """On the way to a steady failure, no build is needed again, so any may be moved on."""
        is_repeat = self._session.journal.probes_at(self._positions.point(index))
        if is_repeat and self._question.second_build:  # a clean build serves the proof too
            return False
        if self._axis.only_links:
            return True
        if any(each.ruling_out or each.so_far.set_aside for each in requests):
            return False
        points = [seen for each in requests for seen in each.so_far.seen.values()]
        return any(at.fails for at in points) and not any(at.fails and at.passes for at in points)

    def _show_outlook(self, demands: list[Demand]) -> None:
        answers = [each.request.so_far for each in demands if not each.request.ruling_out]
        spans = {(answer.before, answer.after) for answer in answers}
        widths = [after - before for before, after in spans]
        rounds = sum(ceil(log(max(1, n), self._session.executor.capacity + 1)) for n in widths)
        costs = Costs.of(self._session.journal.probes)
        builds = rounds * costs.build + proof_builds(self._question) * costs.clean_build
        runs = (rounds + proof_builds(self._question)) * costs.run
        seconds = builds + runs if costs.build else None
        self._session.progress.outlook(sum(self._candidates(*each) for each in spans), seconds)
        open_ranges = [(each.tests, each.request.so_far) for each in demands]
        places = [(t[0], a.before, a.after, news.what_ends_do(a)) for t, a in open_ranges]
        if places:
            ranges = (self._range_left(*each) for each in open_ranges)
            self._session.stand((self._axis, bool(seconds), places), ranges, seconds)

    def _range_left(self, tests: Sequence[str], so_far: Answer) -> RangeLeft:
        shares = self._positions.likeliest(self._prior_of(tests[0]), so_far.before, so_far.after)
        return news.range_left(self._axis, tests, self._positions.on_axis(so_far), shares)

    def _prior_of(self, test: str) -> Prior:
        return self._prior(test, self._log.failures.get(test, ""), self._session.journal.reads)

    @property
    def _rebuilding_so_far(self) -> Sequence[float] | None:
        reads = self._session.journal.reads
        return self._rebuilding(reads) if self._question.incremental and reads else None

    def _by_distance(self, index: int) -> tuple[Point, ...]:
        """The built contents on this axis, those that need the least rebuilding first."""
        rebuilding = self._rebuilding_so_far or range(self._question.size)
        kept = (build.content for build in self._session.executor.kept)
        built = {content: at[0] for content in kept if (at := self._positions.like(content))}

        def distance(content: Point) -> tuple[float, int]:
            return abs(rebuilding[built[content]] - rebuilding[index]), abs(built[content] - index)

        return tuple(sorted(built, key=distance))
