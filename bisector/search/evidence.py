"""Reads a test's runs as passes and fails: which failure is meant, and which runs to believe."""

from collections import Counter, defaultdict
from collections.abc import Callable, Mapping

from bisector.model import IMPORT_PREFIX, Outcome
from bisector.search.constants import REFUTED, STEADY_WEIGHT, UNUSABLE_PER_USABLE
from bisector.search.no_change import midway
from bisector.search.posterior import Tally
from bisector.search.terms import ANY_FAILURE, Question, Run, Seen, SetAside

Runs = Mapping[Run, int]


class Evidence:
    """One test's runs, sorted into a tally at each usable point and the set of broken points."""

    def __init__(self, runs: Runs, question: Question, machines: frozenset[str]) -> None:
        self._question = question
        self.runs = runs
        self.signature = None if question.metric else question.signature or _end_signature(runs)
        self.values: dict[int, list[float]] = defaultdict(list)
        for run, count in runs.items():
            if run.value is not None and run.outcome is Outcome.PASS:
                self.values[run.at] += [run.value] * count
        self.threshold = None
        if self.values:
            self.threshold = midway(self.values[min(self.values)], self.values[max(self.values)])

        self.set_aside: list[SetAside] = []
        self.machine: str | None = None
        self._set_misleading_runs_aside(machines)

        self._counts = self._tally(lambda _: True)
        weight = STEADY_WEIGHT if question.steady else 1
        self.tallies = {i: Tally(f * weight, p * weight) for i, (f, p) in self._counts.items()}
        self.unusable: Counter[int] = Counter()
        self.other_failures: Counter[int] = Counter()
        self.broken: set[int] = set()
        self._find_broken_points()

    def failed(self, run: Run) -> bool | None:
        """Whether the run shows the behaviour asked about; None if it is neither good nor bad."""
        if metric := self._question.metric:
            if run.value is None or self.threshold is None or run.outcome is not Outcome.PASS:
                return None
            return (run.value > self.threshold) == metric.lower_is_better
        if run.outcome is Outcome.PASS:
            return False
        if run.outcome is Outcome.FAIL and self.signature in (ANY_FAILURE, run.signature):
            return True
        return None

    def showing(self, index: int, *, failed: bool) -> list[Run]:
        return [run for run in self.runs if run.at == index and self.failed(run) == failed]

    def settled(self, index: int) -> bool:
        """A first probe there is done, or is not allowed."""
        return index in self.tallies or index in self.broken or index in self._question.skipped

    def seen(self) -> dict[int, Seen]:
        return {
            index: Seen(
                *self._counts.get(index, Tally()), self.unusable[index], self.values.get(index, ())
            )
            for index in sorted({*self._counts, *self.unusable})
        }

    def _tally(self, wanted: Callable[[Run], bool]) -> dict[int, Tally]:
        tallies: dict[int, Tally] = {}
        for run, count in self.runs.items():
            if wanted(run) and (failed := self.failed(run)) is not None:
                fails, passes = tallies.get(run.at, (0, 0))
                tallies[run.at] = Tally(fails + count * failed, passes + count * (not failed))
        return tallies

    def _find_broken_points(self) -> None:
        for run, count in self.runs.items():
            if self.failed(run) is None:
                self.unusable[run.at] += count
                if run.outcome is Outcome.UNBUILT:
                    self.broken.add(run.at)
                if run.outcome is Outcome.FAIL and not run.signature.startswith(IMPORT_PREFIX):
                    self.other_failures[run.at] += count
        for index, count in self.unusable.items():
            if count > UNUSABLE_PER_USABLE * self.tallies.get(index, Tally()).runs:
                self.broken.add(index)
        for index in self.broken:
            self.tallies.pop(index, None)

    def _set_misleading_runs_aside(self, machines: frozenset[str]) -> None:
        def poisoned(run: Run) -> bool:
            return run.after_failure and run.outcome is Outcome.FAIL

        if self._refuted(poisoned):
            self._drop(SetAside.BATCHED, poisoned)
        if self._refuted(lambda run: not run.clean) or self._spoilt_by_reuse():
            self._drop(SetAside.REUSED_BUILD, lambda run: not run.clean)
        used = sorted({run.machine for run in self.runs})
        if len(used) > 1 and any(self._refuted(_made_on(name)) for name in used):
            # Go on where the failure shows best, among the machines that are still there.
            self.machine = max(
                sorted(machines),
                key=lambda name: sum(t.fails for t in self._tally(_made_on(name)).values()),
            )
            self._drop(SetAside.OTHER_MACHINE, lambda run: run.machine != self.machine)

    def _refuted(self, doubtful: Callable[[Run], bool]) -> bool:
        """Is there a point where the other runs never show what the doubtful ones show?"""
        doubted = self._tally(doubtful)
        trusted = self._tally(lambda run: run.at in doubted and not doubtful(run))
        return any(
            (not seen.fails and (1 - doubted[index].rate) ** seen.runs < REFUTED)
            or (not seen.passes and doubted[index].rate ** seen.runs < REFUTED)
            for index, seen in trusted.items()
        )

    def _spoilt_by_reuse(self) -> bool:
        """Is there a point that gives results on a clean build only?"""
        reused = {run.at for run in self.runs if not run.clean}
        usable = self._tally(lambda run: not run.clean).keys()
        return bool((reused - usable) & self._tally(lambda run: run.clean).keys())

    def _drop(self, kind: SetAside, doubtful: Callable[[Run], bool]) -> None:
        self.set_aside.append(kind)
        self.runs = {run: count for run, count in self.runs.items() if not doubtful(run)}


def _made_on(machine: str) -> Callable[[Run], bool]:
    return lambda run: run.machine == machine


def _end_signature(runs: Runs) -> str | None:
    """The usual failure of the end that fails more often; the newer end's if they tie."""
    results = [run for run in runs if run.outcome in (Outcome.PASS, Outcome.FAIL)]
    if not results:
        return None
    old, new = min(run.at for run in results), max(run.at for run in results)
    passing = {run.at for run in results if run.outcome is Outcome.PASS}
    totals: Counter[int] = Counter()
    for run in results:
        totals[run.at] += runs[run]

    # A failure that may be another test's doing ranks below one that cannot be.
    shares: dict[tuple[int, str], tuple[bool, float]] = {}
    for run in results:
        other_end_passes = {old: new, new: old}.get(run.at) in passing
        if run.outcome is Outcome.FAIL and (
            other_end_passes or not run.signature.startswith(IMPORT_PREFIX)
        ):
            own, share = shares.get((run.at, run.signature), (False, 0.0))
            share += runs[run] / totals[run.at]
            shares[run.at, run.signature] = own or not run.after_failure, share

    def rank(key: tuple[int, str]) -> tuple[bool, bool, float, tuple[int, str]]:
        own_elsewhere = any(k[0] == key[0] and own for k, (own, _) in shares.items())
        own, share = shares[key]
        return key[0] in (old, new), own or not own_elsewhere, round(share, 9), key

    return max(shares, key=rank)[1] if shares else None
