"""Turns the journal's probes into the runs that the search reads, for the points of one axis."""

from collections import Counter, defaultdict
from collections.abc import Callable, Iterable
from dataclasses import replace
from itertools import count, repeat

from bisector.engine.positions import Positions
from bisector.model import BUILD_TEST, Machine, Observation, Outcome, Probe
from bisector.search.terms import ALONE, MATCHED, Failure, Question, Run
from bisector.storage.view import JournalView


def failure_of(journal: JournalView, seen: Observation) -> Failure:
    """Returns the way in which a run failed, in the form that the search compares."""
    return MATCHED if seen.matched else Failure(seen.signature, journal.symptom_number(seen))


class RunLog:
    """Each test's runs on one axis, and the time that they took."""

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
        self.batches: list[tuple[str, ...]] = [()]  # by the number in `Run.batch`; 0 is ALONE
        self.first_failures: dict[str, str] = {}  # what each test printed when it first failed
        self._journal = journal
        self._positions = positions
        self._kind_of = kind_of
        self._question = question
        # Only a metric's runs need their order. Without it, equal runs collapse into one count.
        self._orders = count() if question.metric else repeat(0)

    def add(self, probe: Probe) -> None:
        """Records a probe's runs, unless its point is off the axis or its runs do not count."""
        question = self._question
        position = self._positions.of_run_at(probe.point)
        if position is None or position in question.skipped:
            return
        if question.ask and not probe.problem:  # the person's mark counts, and not the runs
            return
        if question.build_only:
            probe = build_as_test(probe)

        if probe.batch not in self.batches:
            self.batches.append(probe.batch)
        batch = self.batches.index(probe.batch)
        machine = self._kind_of(probe.machine)
        self.build_seconds += probe.build_seconds
        if probe.problem:
            for runs in self.runs.values():
                runs[Run(position, Outcome.UNBUILT, era=probe.era)] += 1
        for seen in probe.observations:
            if seen.test not in self.runs:
                continue
            run = Run(
                position,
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
                self.first_failures.setdefault(seen.test, seen.detail)


def build_as_test(probe: Probe) -> Probe:
    """Returns a probe as --build-only sees it, with the build as its one test.

    This way, a build that was made for other tests also tells whether its point builds.
    """
    if any(seen.test == BUILD_TEST for seen in probe.observations):
        return probe
    if probe.build_failure:
        failure = Observation(BUILD_TEST, Outcome.FAIL, probe.build_failure, alone=True)
        return replace(probe, problem="", observations=(failure,))
    if probe.problem or probe.origin == "kept":
        return replace(probe, observations=())
    return replace(probe, observations=(Observation(BUILD_TEST, Outcome.PASS, alone=True),))
