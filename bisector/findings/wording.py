"""Words an answer of the search as a finding that a person can act on."""

from collections.abc import Collection
from dataclasses import replace
from math import ceil

from bisector import text
from bisector.config.config import Config
from bisector.engine.news import what_ends_do
from bisector.engine.result import Result, Results
from bisector.engine.runs import failure_of
from bisector.findings import advice, outputs
from bisector.findings.notes import Notes
from bisector.model import (
    DIFFERS,
    RETRIED,
    Commit,
    Finding,
    NoteKind,
    Observation,
    Outcome,
    Probe,
    ProbedPoint,
    Side,
    Strip,
)
from bisector.search.terms import Seen
from bisector.storage.view import JournalView

_BEHAVIOURS = {"pass": "passes", "fail": "fails", "flaky": "is flaky", None: "measures the same"}
_RUNS_TO_MEASURE = 5
_MOST_FILES = 100
_SUREST = 0.9999  # no number of runs makes an answer certain
_FAILURES_TO_EXPECT = 3  # in the runs of the command that reproduces a flaky one


def findings_of(
    config: Config, journal: JournalView, results: Results, without: Collection[NoteKind] = ()
) -> list[Finding]:
    if compare := config.recipe.test.compare:
        results = {t: outputs.qualified(journal, compare, t, each) for t, each in results.items()}
    return [_Wording(config, journal, *each).finding(without) for each in results.items()]


class _Wording:
    """One test's result, and the journal to take its examples from."""

    def __init__(self, config: Config, journal: JournalView, test: str, result: Result) -> None:
        self._config, self._journal, self._test = config, journal, test
        self._axis, self._answer, self._verdict = result.axis, result.answer, result.answer.verdict
        self._other_edge, self._needs, self._smallest = (
            result.other_edge,
            result.needs,
            result.smallest,
        )
        self._result = result
        self._notes = Notes(config, journal, test, result)

    def finding(self, without: Collection[NoteKind]) -> Finding:
        axis, answer, found = self._axis, self._answer, self._verdict == "found"
        point, unsure = axis.points[answer.after], self._verdict in ("range", "undecided")
        candidates = axis.candidates(answer.before, answer.after) if unsure else ()
        are_too_many = axis.most_candidates and len(candidates) > axis.most_candidates
        bad = answer.bad
        excerpt, signature, probe = self._example(bad)
        first_failure, first_matching_failure = self._edges()
        return Finding(
            self._test,
            self._verdict,
            axis.kind,
            self._summary(len(candidates)),
            answer.change,
            culprit=axis.names[answer.after] if found else None,
            candidates=() if are_too_many else tuple(candidates),
            confidence=answer.confidence and min(round(answer.confidence, 4), _SUREST),
            commit=point.commit,
            driver=point.driver,
            via=axis.via,
            needs=self._needs,
            details=self._details() if found else None,
            behaviour=answer.behaviour,
            before=self._side(answer.before),
            after=self._side(answer.after),
            signature=signature,
            ratio=answer.ratio.median if answer.ratio else None,
            ratio_interval=answer.ratio.interval if answer.ratio else None,
            first_failure=first_failure,
            first_matching_failure=first_matching_failure,
            notes=tuple(note for note in self._notes if note.kind not in without),
            excerpt=excerpt,
            logs=probe.logs if probe else None,
            reproduce=self._reproduce(bad),
            strip=self._strip(),
            build_command=advice.build_command(self._config, axis.points[bad]),
            test_command=advice.test_command(self._config, self._test, axis.points[bad]),
            remedy=self._result.remedy,
            patch=self._result.patch,
        )

    def _details(self) -> Commit | None:
        commit = self._axis.describe(self._answer.after)
        files = text.abridged(self._axis.changed_files(self._answer.after), _MOST_FILES)
        return commit and replace(commit, files=tuple(files))

    def _reproduce(self, bad: int) -> str:
        point = self._axis.points[bad]
        if self._smallest and (self._answer.change == "broke" or self._axis.kind != "env"):
            point = self._smallest
        mix = advice.mix_file(self._journal.logs, point) if self._config.mix else None
        reference, repeat = self._journal.reference, self._runs_to_see(bad)
        return advice.reproduce(self._config, point, self._test, repeat, mix, reference)

    def _edges(self) -> tuple[str | None, str | None]:
        """Where it first fails at all, and where it first fails in the way asked about."""
        names, answer, other = self._axis.names, self._answer, self._other_edge
        if other and answer.change == "broke":
            first = answer.before if answer.behaviour else answer.after
            return names[first], other.axis.names[other.answer.after]
        if self._verdict != "range" or not answer.other_failures or answer.gradual:
            return None, None
        hidden = names[min(answer.other_failures)] if answer.change == "broke" else None
        return hidden, names[answer.after] if self._seen(answer.after).fails else None

    def _summary(self, candidates: int) -> str:
        axis, answer = self._axis, self._answer
        before, after = axis.label(answer.before), axis.label(answer.after)
        last = after.removeprefix("all up to ")
        verb: str = answer.change or "changed"
        if answer.measured and answer.change:
            verb = "got worse" if answer.change == "broke" else "got better"
        elif answer.change == "broke" and self._example(answer.bad)[1] == DIFFERS:
            verb = "output changed"
        if without := self._result.control:
            start = "no change" if self._verdict == "no_change" else self._verdict
            behaviour = _BEHAVIOURS[answer.behaviour]
            return (
                f"{start}: it {behaviour} at both {before} and {after}, and also without {without}"
            )
        match self._verdict:
            case "found":
                return f"{verb} {axis.place(answer.after)}"
            case "range" if answer.gradual:
                return f"{verb} gradually after {before}, up to {last}: no one {axis.noun} did it"
            case "range" if why := self._why_it_stops_running():
                return f"stops running {axis.place(answer.unusable[0])} ({why})"
            case "range" if self._other_edge and answer.behaviour:
                return f"fails as today since {after}, and in another way as far back as {before}"
            case "range" if candidates == 1 and answer.behaviour == "fail":
                return f"fails at {after}, and cannot be tested before it"
            case "range":
                points = text.count(candidates, axis.noun)
                verb = "may have broken" if answer.behaviour else verb
                return f"{verb} in one of {points} after {before}, up to {last}"
            case "no_change":
                return f"no change: it {_BEHAVIOURS[answer.behaviour]} at both {before} and {after}"
            case "untestable":
                return f"untestable: too few {axis.noun}s gave a result"
            case "undecided" if answer.change:
                verb = verb.removeprefix("output ")
                return f"undecided: it most likely {verb} after {before}, up to {last}"
            case _ if not (self._seen(answer.before).runs and self._seen(answer.after).runs):
                return f"undecided: {before} and {after} have not both been tested yet"
            case _ if what_ends_do(answer):
                return f"undecided: no difference seen so far between {before} and {after}"
            case _:
                return f"undecided: the runs do not yet show whether {before} and {after} differ"

    def _why_it_stops_running(self) -> str | None:
        """It passes up to a point, and at the very next one the runner does not run it."""
        axis, answer = self._axis, self._answer
        if answer.behaviour != "pass" or not answer.unusable:
            return None
        if len(axis.candidates(answer.before, edge := answer.unusable[0])) > 1:
            return None
        obstacle = self._journal.obstacle(axis.points[edge], self._test)
        unrun = Outcome.SKIPPED, Outcome.ABSENT, Outcome.NO_RESULT
        return obstacle.brief if obstacle and obstacle.brief in unrun else None

    def _seen(self, index: int) -> Seen:
        return self._answer.seen.get(index, Seen())

    def _side(self, index: int) -> Side:
        axis, seen = self._axis, self._seen(index)
        point, is_bad = axis.points[index], self._answer.judged.get(index)
        runs = self._journal.runs_at(point, self._test)
        telling = [p for p, run in runs if (run.outcome is Outcome.FAIL) == bool(seen.fails)]
        probes = *self._journal.probes_at(point)[:1], *telling[:1]
        fails = sum(run.outcome is Outcome.FAIL for _, run in runs)
        uncounted = (max(0, fails - seen.fails), max(0, len(runs) - seen.runs))
        return Side(
            point,
            axis.label_as_tested(index),
            seen.fails,
            seen.runs,
            seen.median,
            unit=next((run.unit for _, run in runs if run.unit), ""),
            judged=None if is_bad is None else "bad" if is_bad else "good",
            logs=tuple(dict.fromkeys(probe.logs for probe in probes)),
            uncounted=(0, 0) if self._answer.measured else uncounted,
        )

    def _runs_to_see(self, index: int) -> int:
        if self._answer.measured:
            return _RUNS_TO_MEASURE
        # All points on the bad side share one rate, and the culprit alone has few runs.
        direction = -1 if self._answer.change == "fixed" else 1
        side = [seen for at, seen in self._answer.seen.items() if (at - index) * direction >= 0]
        fails, runs = sum(seen.fails for seen in side), sum(seen.runs for seen in side)
        return ceil(_FAILURES_TO_EXPECT * runs / fails) if 0 < fails < runs else 1

    def _example(self, index: int) -> tuple[str, str | None, Probe | None]:
        """A failure of the kind asked about; or else what kept a point from giving a result."""
        wanted, points = self._answer.failure, self._axis.points
        runs = self._journal.runs_at(points[index], self._test)

        elsewhere = self._journal.runs_at(points[self._answer.good], self._test)
        old_flakes = {seen.symptom for _, seen in elsewhere if seen.outcome is Outcome.FAIL}

        def rank(run: tuple[Probe, Observation]) -> tuple[bool, ...]:
            seen = run[1]
            is_meant = wanted and wanted.covers(failure_of(self._journal, seen))
            is_old = seen.symptom in old_flakes
            return not is_meant, seen.after_failure, seen.signature == RETRIED, is_old

        failures = [run for run in runs if run[1].outcome is Outcome.FAIL]
        if failures and (self._seen(index).fails or not rank(min(failures, key=rank))[0]):
            probe, seen = min(failures, key=rank)
            return seen.detail, seen.signature, probe
        if self._verdict in ("range", "untestable"):
            for unusable in reversed(self._answer.unusable):
                if obstacle := self._journal.obstacle(points[unusable], self._test):
                    return obstacle.detail, None, obstacle.probe
        return "", None, runs[-1][0] if runs else None

    def _strip(self) -> Strip:
        axis, answer = self._axis, self._answer
        marks = (
            ProbedPoint(
                at,
                axis.label(at),
                seen.passes,
                seen.fails,
                seen.unusable,
                tuple(seen.values),
                outputs.largest_difference(self._journal, axis.points[at], self._test),
            )
            for at, seen in answer.seen.items()
        )
        chances = ((low, high, round(chance, 4)) for low, high, chance in answer.chances)
        return Strip(len(axis.points), tuple(marks), tuple(each for each in chances if each[2]))
