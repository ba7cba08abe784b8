"""Reads a test's runs as passes and fails: which failure is meant, and which runs to believe."""

from collections import Counter, defaultdict
from collections.abc import Callable, Collection

from bisector.model import EXIT_PREFIX, IMPORT_PREFIX, JUDGED, RETRIED, Outcome
from bisector.search import builds
from bisector.search.builds import BuildAt, Setting
from bisector.search.constants import OTHER_FAILURE_TRIES, REFUTED
from bisector.search.posterior import Tally
from bisector.search.terms import (
    ANY_FAILURE,
    Question,
    Run,
    Runs,
    Seen,
    SetAside,
    is_meant,
)


class Evidence:
    """One test's runs, sorted into a tally at each usable point and the set of broken points.

    A tally counts runs, or builds once those are known to differ.
    """

    def __init__(self, runs: Runs, question: Question, machines: frozenset[str]) -> None:
        self._question = question
        self.runs = runs
        self.set_aside: list[SetAside] = []
        if question.signature != ANY_FAILURE and _exit_is_beside_the_point(runs):
            self.set_aside.append(SetAside.EXIT)
            self.runs = _by_their_own_word(runs)
        self.signature = question.signature or _end_signature(self.runs)
        self.machine: str | None = None
        self._set_misleading_runs_aside(machines)

        self.only_clean = bool({SetAside.REUSED_BUILD, SetAside.ARTIFACTS} & {*self.set_aside})
        self.usefulness = builds.Usefulness(self.runs, lambda run: self.failed(run) is not None)
        self.broken = self.usefulness.broken
        self.unusable: Counter[int] = Counter()
        self.other_failures: dict[int, Counter[str]] = defaultdict(Counter)  # by signature
        self.by_build: dict[BuildAt, Tally] = defaultdict(Tally)
        self.by_setting: dict[Setting, dict[str, Tally]] = defaultdict(lambda: defaultdict(Tally))
        for run, count in self.runs.items():
            self._count(run, count)

        self._counts = self._tally(lambda run: run.at not in self.broken)
        self.disagreed = self._find_disagreements()
        self.per_build = question.builds_vary or bool(self.disagreed)
        self.presumed_steady = question.build_only and not self.per_build
        self.tallies = self._counts
        if self.per_build:
            reused = {BuildAt(run.at, run.build) for run in self.runs if not run.clean}
            self.by_build = {key: each for key, each in self.by_build.items() if key not in reused}
            self.tallies = builds.one_each(self.by_build)
        elif self.presumed_steady:
            self.tallies = _up_to_the_first_change(self._counts)

    def failed(self, run: Run) -> bool | None:
        """Whether the run shows the behaviour asked about; None if it is neither good nor bad."""
        if run.outcome is Outcome.FAIL and is_meant(run.signature, self.signature):
            return True
        if run.outcome is Outcome.PASS or (self._question.others_pass and _is_own_failure(run)):
            return False
        return None

    def never_ran(self, indices: Collection[int]) -> bool:
        """The test is skipped or absent at all of these: by design, and not by chance."""
        outcomes = {run.outcome for run in self.runs if run.at in indices}
        return bool(outcomes) and outcomes <= {Outcome.SKIPPED, Outcome.ABSENT}

    def showing(self, index: int, *, failed: bool) -> list[Run]:
        return [run for run in self.runs if run.at == index and self.failed(run) == failed]

    def settled(self, index: int) -> bool:
        """A first probe there is done, or is not allowed."""
        return index in self.tallies or index in self.broken or index in self._question.skipped

    def seen(self) -> dict[int, Seen]:
        tries = self.usefulness.tries
        return {
            at: Seen(*self._counts.get(at, Tally()), self.unusable[at], builds=tries[at])
            for at in sorted({*self._counts, *self.unusable} - {*self._question.judged})
        }

    def _count(self, run: Run, count: int) -> None:
        if (failed := self.failed(run)) is None:
            self.unusable[run.at] += count
            if _is_own_failure(run):
                self.other_failures[run.at][run.signature] += count
        elif run.at not in self.broken:
            tally = Tally(count * failed, count * (not failed))
            build, alike = BuildAt(run.at, run.build), Setting(run.at, run.batch, run.machine)
            self.by_build[build] = self.by_build[build].plus(tally)
            self.by_setting[alike][run.build] = self.by_setting[alike][run.build].plus(tally)

    def _find_disagreements(self) -> set[int]:
        if self._question.build_only:
            return {at for at, tally in self._counts.items() if not tally.unanimous}
        return {key.at for key, each in self.by_setting.items() if builds.disagree(each)}

    def _tally(self, wanted: Callable[[Run], bool]) -> dict[int, Tally]:
        tallies: dict[int, Tally] = {}
        for run, count in self.runs.items():
            if wanted(run) and (failed := self.failed(run)) is not None:
                fails, passes = tallies.get(run.at, (0, 0))
                tallies[run.at] = Tally(fails + count * failed, passes + count * (not failed))
        return tallies

    def _set_misleading_runs_aside(self, machines: frozenset[str]) -> None:
        def poisoned(run: Run) -> bool:
            return run.after_failure and run.outcome is Outcome.FAIL

        if self._refuted(poisoned):
            self._drop(SetAside.BATCHED, poisoned)
        if self._refuted(lambda run: not run.clean) or self._differs_in_use():
            self._drop(reuse_of(self.runs), lambda run: not run.clean)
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

    def _differs_in_use(self) -> bool:
        """Is there a point that gives results on clean builds only, or on none of them?"""
        reused = {run.at for run in self.runs if not run.clean}
        usable = self._tally(lambda run: not run.clean).keys()
        clean = self._tally(lambda run: run.clean).keys()
        wasted: Counter[int] = Counter()
        for run, count in self.runs.items():
            wasted[run.at] += count * (run.clean and run.outcome is not Outcome.UNBUILT)
        only_reused = any(wasted[at] >= OTHER_FAILURE_TRIES for at in usable - clean)
        return only_reused or bool((reused - usable) & clean)

    def _drop(self, kind: SetAside, doubtful: Callable[[Run], bool]) -> None:
        self.set_aside.append(kind)
        self.runs = {run: count for run, count in self.runs.items() if not doubtful(run)}


def reuse_of(runs: Collection[Run]) -> SetAside:
    """What it was that disagreed with a clean build."""
    built = {run.at for run in runs if run.clean}
    fetched = any(run.prebuilt and run.at in built for run in runs)
    return SetAside.ARTIFACTS if fetched else SetAside.REUSED_BUILD


def _is_own_failure(run: Run) -> bool:
    """An import error says that the point is broken, and nothing about the test."""
    return run.outcome is Outcome.FAIL and not run.signature.startswith(IMPORT_PREFIX)


def _exit_is_beside_the_point(runs: Runs) -> bool:
    """The test itself passes at one end and fails at the other, but no process there ends well."""
    results = [run for run in runs if run.outcome in (Outcome.PASS, Outcome.FAIL)]
    at_exit = [run.at for run in results if run.signature.startswith(EXIT_PREFIX)]
    if not at_exit:
        return False
    ends = min(run.at for run in results), max(run.at for run in results)
    others = [run for run in results if not run.signature.startswith(EXIT_PREFIX)]
    return any(
        all(run.at != end for run in others)
        and any(run.at == other and _is_own_failure(run) for run in others)
        for end, other in (ends, ends[::-1])
    )


def _by_their_own_word(runs: Runs) -> Runs:
    counts: Counter[Run] = Counter()
    for run, count in runs.items():
        passed = run._replace(outcome=Outcome.PASS, signature="", after_failure=False)
        counts[passed if run.signature.startswith(EXIT_PREFIX) else run] += count
    return counts


def _up_to_the_first_change(tallies: dict[int, Tally]) -> dict[int, Tally]:
    """Without the points that show a second change; parallel probes can come upon those."""
    if not tallies:
        return tallies
    old, new = tallies[min(tallies)].rate, tallies[max(tallies)].rate
    edge = min(at for at, tally in tallies.items() if tally.rate == new)
    return {at: each for at, each in tallies.items() if each.rate == (old if at < edge else new)}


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

    shares = {k: share for k, share in shares.items() if k[1] not in (RETRIED, JUDGED)} or shares

    def rank(key: tuple[int, str]) -> tuple[bool, bool, float, tuple[int, str]]:
        own_elsewhere = any(k[0] == key[0] and own for k, (own, _) in shares.items())
        own, share = shares[key]
        return key[0] in (old, new), own or not own_elsewhere, round(share, 9), key

    return max(shares, key=rank)[1] if shares else None
