"""The loop: ask the search about every open test, run the probes that are worth most, record."""

import re
from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from math import ceil, log
from statistics import mean

from bisector import search
from bisector.model import TIMEOUT, Outcome, Point, Probe
from bisector.runners.pytest import file_of
from bisector.search import Answer, Question, Request, Run, Situation
from bisector.workflows.line import Line, Located
from bisector.workflows.session import Session

DEFAULT_MIN_RATE = 0.05
RULING_OUT_SECONDS = 15 * 60
RULING_OUT_RUNS = 3  # at each end, however slow they are
MATCHED = "as --match asks"

Tests = Mapping[str, str | None]  # each with the signature asked about, if that is settled

_SOURCE_FILE = re.compile(r"([\w+-]+\.(?:py|pyx|c|cc|cpp|cxx|cu|cuh|h|hpp|rs|go|mlir|td|sh))\b")
_MOST_HINT_FILES = 20


def search_line(
    session: Session, line: Line, tests: Tests, *, trust_ends: bool = False
) -> dict[str, Located]:
    return _Loop(session, line, tests, trust_ends).run() if tests else {}


def question_for(session: Session, line: Line, *, trust_ends: bool) -> Question:
    options, recipe = session.options, session.plan.recipe
    metric, build = recipe.test.metric, recipe.build
    widened = search.ANY_FAILURE if options.any_failure else None
    return Question(
        len(line.points),
        options.confidence,
        options.min_rate or DEFAULT_MIN_RATE,
        signature=MATCHED if recipe.test.match else widened,
        metric=search.Metric(metric.better == "lower", metric.min_shift) if metric else None,
        first=tuple(index for name in line.first for index in line.indices([name])),
        hints=line.search_hints(),
        trust_ends=trust_ends,
        steady=options.build_only,
        confirm_clean=build.confirm and (build.incremental or bool(build.inputs)),
    )


@dataclass(eq=False)
class _Want:
    """A request, and the tests that make it."""

    request: Request
    tests: list[str]


class _Loop:
    def __init__(self, session: Session, line: Line, tests: Tests, trust_ends: bool) -> None:
        self._session = session
        self._line = line
        self._open = dict(tests)
        self._done: dict[str, Located] = {}
        self._question = question_for(session, line, trust_ends=trust_ends)
        self._runs: dict[str, Counter[Run]] = {test: Counter() for test in tests}
        self._seconds: dict[str, dict[int, float]] = {test: defaultdict(float) for test in tests}
        self._batches: list[tuple[str, ...]] = [()]  # by number; 0 is search.ALONE
        self._failure_files: set[str] = set()
        self._hinted = False
        self._indices: dict[Point, list[int]] = defaultdict(list)
        for index, point in enumerate(line.points):
            self._indices[point.content].append(index)
        for index in line.indices(line.skipped):
            for runs in self._runs.values():
                runs[Run(index, Outcome.UNBUILT)] = 1

    def run(self) -> dict[str, Located]:
        session = self._session
        probes = session.record.probes
        while True:
            for probe in probes:
                self._learn(probe)
            wants = self._ask()
            if spent := session.spent:
                why = f"The budget ran out. The same command with a larger {spent} goes on."
                for want in wants:
                    self._give_up(want, why)
            if not self._open:
                session.cancel_flights()
                return {test: self._done[test] for test in self._runs}
            self._cancel_needless(wants)
            self._launch(wants)
            self._show_outlook(wants)
            probes = session.collect()

    def _learn(self, probe: Probe) -> None:
        indices = self._indices.get(probe.point.content, [])
        if indices and probe.batch not in self._batches:
            self._batches.append(probe.batch)
        for index in indices:
            if probe.problem:
                for runs in self._runs.values():
                    runs[Run(index, Outcome.UNBUILT)] += 1
            batch = self._batches.index(probe.batch)
            machine = self._session.executor.kind_of(probe.machine)
            for seen in (seen for seen in probe.observations if seen.test in self._open):
                run = Run(
                    index,
                    seen.outcome,
                    MATCHED if seen.matched else seen.signature,
                    seen.value,
                    seen.after_failure,
                    probe.clean,
                    search.ALONE if seen.alone else batch,
                    machine,
                )
                self._runs[seen.test][run] += 1
                self._seconds[seen.test][index] += probe.test_seconds
                if seen.outcome is Outcome.FAIL and not self._hinted:
                    own = _SOURCE_FILE.findall(file_of(seen.test))
                    self._failure_files |= set(_SOURCE_FILE.findall(seen.detail)) - set(own)
        self._hint_from_failures()

    def _hint_from_failures(self) -> None:
        """Suspect the commits that touch a file which the first failures name."""
        line = self._line
        if self._failure_files and line.touching and not self._hinted:
            self._hinted = True
            suspects = line.touching(sorted(self._failure_files)[:_MOST_HINT_FILES])
            hints = (*self._question.hints, search.Hint(line.indices(suspects)))
            self._question = replace(self._question, hints=hints)

    def _ask(self) -> list[_Want]:
        """Tests with the same history get the same answer, so a thousand can cost as one."""
        alike: dict[object, list[str]] = defaultdict(list)
        for test, signature in self._open.items():
            alike[signature, frozenset(self._runs[test].items())].append(test)
        situation, wants = self._situation(), []
        for tests in alike.values():
            question = replace(
                self._question, signature=self._question.signature or self._open[tests[0]]
            )
            step = search.decide(self._runs[tests[0]], question, situation)
            if isinstance(step, Answer):
                self._close(tests, Located(self._line, step))
            elif self._too_slow_to_rule_out(want := _Want(step, tests)):
                self._give_up(want, self._how_to_go_on())
            else:
                wants.append(want)
        return sorted(wants, key=lambda want: want.request.worth * len(want.tests), reverse=True)

    def _situation(self) -> Situation:
        session = self._session
        build, run = self._costs()
        return Situation(
            built=frozenset(
                i for held in session.executor.held for i in self._indices.get(held.content, ())
            ),
            build_cost=build / run if run else 1.0,
            pending=frozenset(
                i for f in session.flights if not f.cancel.is_set() for i in self._at(f.job.point)
            ),
            free_slots=max(1, session.free_slots),
            machines=session.executor.machines,
        )

    def _costs(self) -> tuple[float, float]:
        """The seconds that a build and a run have taken lately."""
        probes = self._session.record.probes
        builds = [p.build_seconds for p in probes if p.origin != "kept" and not p.problem][-5:]
        runs = [p.test_seconds for p in probes[-20:] if p.test_seconds]
        return mean(builds or [0]), mean(runs or [0])

    def _too_slow_to_rule_out(self, want: _Want) -> bool:
        options, so_far = self._session.options, want.request.so_far
        if not want.request.ruling_out or options.min_rate or options.max_time or options.max_runs:
            return False
        ends = so_far.before, so_far.after
        runs = [so_far.seen[end].runs for end in ends if end in so_far.seen]
        seconds = sum(self._seconds[want.tests[0]][end] for end in ends)
        return seconds >= RULING_OUT_SECONDS and all(n >= RULING_OUT_RUNS for n in runs if n)

    def _how_to_go_on(self) -> str:
        flag = "--max-time 2h" if self._question.metric else f"--min-rate {DEFAULT_MIN_RATE}"
        minutes = RULING_OUT_SECONDS // 60
        return f"{minutes} minutes of test time did not settle it. Add {flag} to go on."

    def _give_up(self, want: _Want, why: str) -> None:
        self._close(want.tests, Located(self._line, want.request.so_far, (why,)))

    def _close(self, tests: Sequence[str], located: Located) -> None:
        for test in tests:
            self._done[test] = located
            del self._open[test]

    def _cancel_needless(self, wants: list[_Want]) -> None:
        for flight in self._session.flights:
            indices = self._at(flight.job.point)
            if not any(index in want.request.relevant for want in wants for index in indices):
                flight.cancel.set()

    def _launch(self, wants: list[_Want]) -> None:
        """Each want's first choice, then each one's second, while there are free slots."""
        session, points = self._session, self._line.points
        needed = {
            i for want in wants for i in (want.request.so_far.before, want.request.so_far.after)
        }
        keep = frozenset(points[index].content for index in needed)
        choices = [
            (rank, index, want) for want in wants for rank, index in enumerate(want.request.indices)
        ]
        for _, index, want in sorted(choices, key=lambda choice: choice[0]):
            if not session.free_slots:
                break
            if any(index in self._at(flight.job.point) for flight in session.flights):
                continue
            batch, alone = self._company(index, want, wants)
            session.launch(
                session.job(
                    points[index],
                    batch=batch,
                    alone=alone,
                    clean=want.request.clean,
                    machine=want.request.machine,
                    keep=keep,
                    nearest=self._built_nearest(index),
                )
            )
        if not session.flights:
            raise RuntimeError("the search waits, but no probe is under way")

    def _built_nearest(self, index: int) -> tuple[Point, ...]:
        built = (held.content for held in self._session.executor.held if self._at(held.content))
        return tuple(sorted(built, key=lambda content: abs(self._at(content)[0] - index)))

    def _company(
        self, index: int, want: _Want, wants: list[_Want]
    ) -> tuple[tuple[str, ...], tuple[str, ...]]:
        """The tests to run together, and those to run one by one."""
        request = want.request
        if request.batch:
            return self._batches[request.batch], ()
        here = [other for other in wants if index in other.request.indices]
        if request.batch == search.ALONE and search.BATCHED not in request.so_far.set_aside:
            return (), tuple(
                t for other in here if other.request.batch == search.ALONE for t in other.tests
            )
        # Every open test comes along, which keeps the batch the same from run to run. Only hangs
        # are too dear to repeat unasked, and the many runs of ruling out too many.
        if index in request.so_far.seen:
            wants = [
                other
                for other in wants
                if other in here
                or index not in other.request.so_far.seen
                or (not request.ruling_out and not self._hangs(other, index))
            ]
        apart = {
            t
            for other in wants
            if search.BATCHED in other.request.so_far.set_aside
            for t in other.tests
        }
        going = {test for other in wants for test in other.tests}
        ordered = [test for test in self._open if test in going]
        return tuple(t for t in ordered if t not in apart), tuple(t for t in ordered if t in apart)

    def _hangs(self, want: _Want, index: int) -> bool:
        return any(
            run.at == index and run.signature == TIMEOUT for run in self._runs[want.tests[0]]
        )

    def _show_outlook(self, wants: list[_Want]) -> None:
        searching = [want for want in wants if not want.request.ruling_out]
        brackets = {(w.request.so_far.before, w.request.so_far.after) for w in searching}
        ways = self._session.executor.capacity + 1
        rounds = sum(ceil(log(max(1, after - before), ways)) for before, after in brackets)
        build, run = self._costs()
        candidates = sum(after - before for before, after in brackets)
        self._session.progress.outlook(candidates, rounds * (build + run) if build else None)

    def _at(self, point: Point) -> list[int]:
        return self._indices.get(point.content, [])
