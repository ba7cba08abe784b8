"""The loop: ask the search about every open test, launch the probes worth most, take them in."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from math import ceil, log
from statistics import fmean

from bisector.axes.base import Axis
from bisector.engine.batching import Demand, choose_tests
from bisector.engine.runs import RunLog
from bisector.engine.session import Session
from bisector.model import Note, NoteKind
from bisector.probe.job import Job
from bisector.search.policy import decide
from bisector.search.terms import Answer, Question, Situation

_RULING_OUT_RUNS = 3  # at each end, however slow they are
_RECENT_BUILDS, _RECENT_RUNS = 5, 20  # costs are means over so many, since they drift along an axis

Tests = Mapping[str, str | None]  # each with the signature asked about, if that is settled


@dataclass(frozen=True)
class Result:
    """One test's answer, with the axis that its indices refer to."""

    axis: Axis
    answer: Answer
    notes: tuple[Note, ...] = ()

    def noted(self, *notes: Note | None) -> "Result":
        return replace(self, notes=tuple(dict.fromkeys((*self.notes, *filter(None, notes)))))


Results = dict[str, Result]


def search_axis(session: Session, axis: Axis, tests: Tests, trust_ends: bool = False) -> Results:
    return _Loop(session, axis, tests, trust_ends).run() if tests else {}


def question_on(axis: Axis, common: Question, trust_ends: bool) -> Question:
    return replace(
        common,
        size=len(axis.points),
        first=tuple(index for name in axis.first for index in axis.indices([name])),
        hints=axis.hints(()),
        skipped=axis.skipped,
        trust_ends=trust_ends,
    )


class _Loop:
    """The search of one axis, until each of its tests has an answer. The tests share its probes."""

    def __init__(self, session: Session, axis: Axis, tests: Tests, trust_ends: bool) -> None:
        self._session = session
        self._axis = axis
        self._open = dict(tests)
        self._done: Results = {}
        self._question = question_on(axis, session.question, trust_ends)
        self._log = RunLog(axis, tests, session.executor.kind_of)

    def run(self) -> Results:
        session, probes = self._session, self._session.journal.probes
        while True:
            hinted = bool(self._log.failure_files)
            for probe in probes:
                self._log.add(probe)
            if self._log.failure_files and not hinted:
                hints = self._axis.hints(self._log.failure_files)
                self._question = replace(self._question, hints=hints)
            demands = self._ask()
            if spent := session.spent:
                why = f"The budget ran out. The same command with a larger {spent} goes on."
                for demand in demands:
                    self._close(demand.tests, demand.request.so_far, why)
            if not self._open:
                session.cancel_tasks()
                return {test: self._done[test] for test in self._log.runs}
            self._cancel_needless(demands)
            self._launch(demands)
            self._show_outlook(demands)
            probes = session.collect()

    def _ask(self) -> list[Demand]:
        """Tests with the same history get the same answer, so a thousand can cost as one."""
        alike: dict[object, list[str]] = defaultdict(list)
        for test, signature in self._open.items():
            alike[signature, frozenset(self._log.runs[test].items())].append(test)
        situation, demands = self._situation(), []
        for tests in alike.values():
            question, signature = self._question, self._open[tests[0]]
            if signature and not question.signature:
                question = replace(question, signature=signature)
            step = decide(self._log.runs[tests[0]], question, situation)
            if isinstance(step, Answer):
                self._close(tests, step)
            elif step.ruling_out and (why := self._too_slow_to_rule_out(tests[0], step.so_far)):
                self._close(tests, step.so_far, why)
            else:
                demands.append(Demand(step, tests))
        return sorted(demands, key=lambda each: each.request.worth * len(each.tests), reverse=True)

    def _situation(self) -> Situation:
        session, at = self._session, self._axis.indices_like
        build, run = self._costs()
        live = (task for task in session.tasks if not task.cancel.is_set())
        return Situation(
            built=frozenset(i for kept in session.executor.kept for i in at(kept.content)),
            build_cost=build / run if run else 1.0,
            pending=frozenset(i for task in live for i in at(task.job.point)),
            free_slots=max(1, session.free_slots),
            machines=session.executor.machines,
        )

    def _costs(self) -> tuple[float, float]:
        """The seconds that a build and a run have taken lately."""
        probes = self._session.journal.probes
        builds = [p.build_seconds for p in probes if p.origin != "kept" and not p.problem]
        runs = [p.test_seconds for p in probes[-_RECENT_RUNS:] if p.test_seconds]
        return fmean(builds[-_RECENT_BUILDS:] or [0]), fmean(runs or [0])

    def _too_slow_to_rule_out(self, test: str, so_far: Answer) -> str | None:
        ends, allowed = (so_far.before, so_far.after), self._session.budget.ruling_out
        runs = [so_far.seen[end].runs for end in ends if end in so_far.seen]
        if sum(self._log.seconds[test, end] for end in ends) < allowed:
            return None
        if any(0 < number < _RULING_OUT_RUNS for number in runs):
            return None
        flag = "--max-time 2h" if self._question.metric else f"--min-rate {self._question.min_rate}"
        return f"{allowed // 60} minutes of test time did not settle it. Add {flag} to go on."

    def _close(self, tests: Sequence[str], answer: Answer, *advice: str) -> None:
        result = Result(self._axis, answer, tuple(Note(NoteKind.ADVICE, each) for each in advice))
        for test in tests:
            self._done[test] = result
            del self._open[test]

    def _cancel_needless(self, demands: list[Demand]) -> None:
        for task in self._session.tasks:
            indices = self._axis.indices_like(task.job.point)
            if not any(index in each.request.relevant for each in demands for index in indices):
                task.cancel.set()

    def _launch(self, demands: list[Demand]) -> None:
        """Each demand's first choice, then each one's second, while there are free slots."""
        session, points, at = self._session, self._axis.points, self._axis.indices_like
        requests = [demand.request for demand in demands]
        needed = {i for r in requests for i in (r.so_far.before, r.so_far.after, *r.indices)}
        keep = frozenset(points[index].content for index in needed)
        built = [kept.content for kept in session.executor.kept if at(kept.content)]
        choices = [
            (*choice, each) for each in demands for choice in enumerate(each.request.indices)
        ]
        for _, index, demand in sorted(choices, key=lambda choice: choice[0]):
            if session.free_slots and not any(index in at(t.job.point) for t in session.tasks):
                job = Job(
                    points[index],
                    *choose_tests(index, demand, demands, self._log),
                    clean=demand.request.clean,
                    machine=demand.request.machine,
                    keep=keep,
                    nearest=tuple(sorted(built, key=lambda content: abs(at(content)[0] - index))),
                )
                session.launch(job)
        if not session.tasks:
            raise RuntimeError("the search waits, but no probe is under way")

    def _show_outlook(self, demands: list[Demand]) -> None:
        answers = [each.request.so_far for each in demands if not each.request.ruling_out]
        widths = [after - before for before, after in {(a.before, a.after) for a in answers}]
        rounds = sum(ceil(log(max(1, n), self._session.executor.capacity + 1)) for n in widths)
        build, run = self._costs()
        self._session.progress.outlook(sum(widths), rounds * (build + run) if build else None)
