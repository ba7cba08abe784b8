"""The journal's probes on one axis, as the runs that the search reads."""

from collections import Counter, defaultdict
from collections.abc import Callable, Iterable
from dataclasses import replace
from itertools import count, repeat

from bisector.engine.positions import Positions
from bisector.model import BUILD_TEST, Machine, Observation, Outcome, Probe
from bisector.search.terms import ALONE, MATCHED, Failure, Question, Run
from bisector.storage.view import JournalView


def failure_of(journal: JournalView, seen: Observation) -> Failure:
    return MATCHED if seen.matched else Failure(seen.signature, journal.symptom_number(seen))


class RunLog:
    """For each test, its runs by the position of their point, and the time that they took."""

    def __init__(
        self,
        journal: JournalView,
        positions: Positions,
        tests: Iterable[str],
        kind_of: Callable[[Machine], str],
        question: Question,
    ) -> None:
        self.runs: dict[str, Counter[Run]] = {test: Counter() for test in tests}
        self.test_seconds: dict[str, float] = defaultdict(float)
        self.build_seconds = 0.0
        self.batches: list[tuple[str, ...]] = [()]  # by number; the first is ALONE
        self.failures: dict[str, str] = {}  # what each test printed when it first failed
        self._journal, self._positions = journal, positions
        self._kind_of = kind_of
        self._question = question
        self._orders = count() if question.metric else repeat(0)

    def add(self, probe: Probe) -> None:
        at, question = self._positions.credited(probe.point), self._question
        if at is None or at in question.skipped or (question.ask and not probe.problem):
            return
        if question.build_only:
            probe = as_a_test(probe)
        if probe.batch not in self.batches:
            self.batches.append(probe.batch)
        batch, machine = self.batches.index(probe.batch), self._kind_of(probe.machine)
        self.build_seconds += probe.build_seconds
        for runs in self.runs.values() if probe.problem else ():
            runs[Run(at, Outcome.UNBUILT, era=probe.era)] += 1
        observations = [seen for seen in probe.observations if seen.test in self.runs]
        for seen in observations:
            run = Run(
                at,
                seen.outcome,
                failure_of(self._journal, seen),
                seen.value,
                seen.after_failure,
                probe.clean,
                ALONE if seen.alone else batch,
                machine,
                probe.sample,
                next(self._orders),
                probe.prebuilt,
                probe.straight,
                probe.era,
                seen.cases,
            )
            self.runs[seen.test][run] += 1
            self.test_seconds[seen.test] += probe.test_seconds
            if seen.outcome is Outcome.FAIL:
                self.failures.setdefault(seen.test, seen.detail)


def as_a_test(probe: Probe) -> Probe:
    """A build that was made for other tests tells whether its point builds."""
    if any(seen.test == BUILD_TEST for seen in probe.observations):
        return probe
    if probe.build_failure:
        failure = Observation(BUILD_TEST, Outcome.FAIL, probe.build_failure, alone=True)
        return replace(probe, problem="", observations=(failure,))
    if probe.problem or probe.origin == "kept":
        return replace(probe, observations=())
    return replace(probe, observations=(Observation(BUILD_TEST, Outcome.PASS, alone=True),))
