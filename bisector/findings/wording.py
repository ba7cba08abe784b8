"""Turns the search's result for a test into a finding, with all that a report shows about it."""

from collections.abc import Callable, Collection
from dataclasses import replace
from functools import cache
from math import ceil

from bisector import text
from bisector.conclusions import Commit, Finding, NoteKind, ProbedPoint, Side, Strip
from bisector.config.config import Config
from bisector.engine.result import Result, Results
from bisector.engine.runs import failure_of
from bisector.findings import advice, outputs
from bisector.findings.headline import headline
from bisector.findings.notes import Notes
from bisector.model import RETRIED, MarkKind, Observation, Outcome, Point, Probe
from bisector.search.terms import Seen
from bisector.storage.view import JournalView

_RUNS_TO_MEASURE = 5  # in the command that reproduces a slowdown
_MOST_FILES = 100
_SUREST = 0.9999  # no number of runs makes an answer certain
_FAILURES_TO_EXPECT = 3  # the command that reproduces a flaky failure has runs enough for these


def findings_of(
    config: Config, journal: JournalView, results: Results, without: Collection[NoteKind] = ()
) -> list[Finding]:
    """Returns a finding for each test. Notes of the kinds in `without` are left out."""

    @cache
    def subject_of(commit: str) -> str:
        return config.sources.history.describe(commit).subject

    findings = []
    for test, result in results.items():
        if compare := config.recipe.test.compare:
            result = outputs.qualified(journal, compare, test, result)
        findings.append(_Wording(config, journal, test, result).finding(without, subject_of))
    return findings


class _Wording:
    """Makes the finding for one test's result. The journal gives it the examples."""

    def __init__(self, config: Config, journal: JournalView, test: str, result: Result) -> None:
        self._config = config
        self._journal = journal
        self._test = test
        self._result = result
        self._axis = result.axis
        self._answer = result.answer
        self._verdict = result.answer.verdict

    def finding(self, without: Collection[NoteKind], subject_of: Callable[[str], str]) -> Finding:
        axis, answer, bad = self._axis, self._answer, self._answer.bad
        found = self._verdict == "found"
        point = axis.points[answer.after]
        excerpt, signature, probe = self._example(bad)
        first_failure, first_matching_failure = self._first_failures()
        notes = Notes(self._config, self._journal, self._test, self._result)
        return Finding(
            self._test,
            self._verdict,
            axis.kind,
            headline(self._journal, self._test, self._result, signature),
            answer.change,
            culprit=axis.names[answer.after] if found else None,
            candidates=self._candidates(),
            confidence=answer.confidence and min(round(answer.confidence, 4), _SUREST),
            commit=point.commit,
            driver=point.driver,
            via=axis.via,
            needs=self._result.needs,
            details=self._details() if found else None,
            behaviour=answer.behaviour,
            before=self._side(answer.before),
            after=self._side(answer.after),
            signature=signature,
            ratio=answer.ratio.median if answer.ratio else None,
            ratio_interval=answer.ratio.interval if answer.ratio else None,
            first_failure=first_failure,
            first_matching_failure=first_matching_failure,
            notes=tuple(note for note in notes if note.kind not in without),
            excerpt=excerpt,
            logs=probe.logs if probe else None,
            reproduce=self._reproduce(bad),
            strip=self._strip(),
            build_command=advice.build_command(self._config, self._failing_point()),
            test_command=advice.test_command(self._config, self._test, self._failing_point()),
            remedy=self._result.remedy,
            patch=self._result.patch,
            diff=self._save_diff() if found else None,
            subjects=self._subjects(subject_of),
        )

    def _candidates(self) -> tuple[str, ...]:
        if self._verdict not in ("range", "undecided"):
            return ()
        candidates = self._axis.candidates(self._answer.before, self._answer.after)
        most = self._axis.most_candidates
        return () if most and len(candidates) > most else tuple(candidates)

    def _save_diff(self) -> str | None:
        """Writes the culprit's diff among the logs, if it has one, and returns the file's name."""
        if not (commit := self._axis.describe(self._answer.after)):
            return None
        file = self._journal.logs / f"culprit-{text.short(commit.hash)}.diff"
        if not file.exists():  # many tests can share a culprit
            file.write_text(self._axis.diff(self._answer.after))
        return file.name

    def _subjects(self, subject_of: Callable[[str], str]) -> dict[str, str]:
        """Returns the subject of each probed commit, if this is a search of commits."""
        # A dependency's axis cannot describe its first point, a commit of the outer repository.
        later_points = (index for index in self._answer.seen if index > 0)
        on_axis = filter(None, map(self._axis.describe, later_points))
        subjects = {commit.hash: commit.subject for commit in on_axis}
        if subjects:  # the axis may be a merged branch or a submodule, which other probes led to
            for probe in self._journal.probes:
                if probe.point.commit and probe.point.commit not in subjects:
                    subjects[probe.point.commit] = subject_of(probe.point.commit)
        return subjects

    def _details(self) -> Commit | None:
        commit = self._axis.describe(self._answer.after)
        files = text.abridged(self._axis.changed_files(self._answer.after), _MOST_FILES)
        return commit and replace(commit, files=tuple(files))

    def _failing_point(self) -> Point:
        """Returns the bad side or, in a set, the fewest changes that show the failure."""
        smallest = self._result.smallest_point
        if smallest and (self._answer.change == "broke" or self._axis.kind != "env"):
            return smallest
        return self._axis.points[self._answer.bad]

    def _reproduce(self, bad: int) -> str:
        point = self._failing_point()
        mix = advice.mix_file(self._journal.logs, point) if self._config.mix else None
        repeat = self._runs_to_see(bad)
        return advice.reproduce(
            self._config, point, self._test, repeat, mix, self._journal.reference
        )

    def _first_failures(self) -> tuple[str | None, str | None]:
        """Returns where the test first fails at all, and where first in the way asked about.

        Both are None unless the failure changed its form.
        """
        names, answer, other = self._axis.names, self._answer, self._result.other_edge
        if other and answer.change == "broke":
            first = answer.before if answer.behaviour else answer.after
            return names[first], other.axis.names[other.answer.after]
        if self._verdict != "range" or not answer.other_failures or answer.gradual:
            return None, None
        hidden = names[min(answer.other_failures)] if answer.change == "broke" else None
        return hidden, names[answer.after] if self._seen(answer.after).fails else None

    def _seen(self, index: int) -> Seen:
        return self._answer.seen.get(index, Seen())

    def _side(self, index: int) -> Side:
        seen = self._seen(index)
        point = self._axis.points[index]
        runs = self._journal.runs_at(point, self._test)
        # The first probe has the build's log. The other has a run that is typical of this side.
        typical = [
            probe for probe, run in runs if (run.outcome is Outcome.FAIL) == bool(seen.fails)
        ]
        probes = [*self._journal.probes_at(point)[:1], *typical[:1]]
        fails = sum(run.outcome is Outcome.FAIL for _, run in runs)
        uncounted = (max(0, fails - seen.fails), max(0, len(runs) - seen.runs))
        judged: MarkKind | None = None
        if index in self._answer.judged:
            judged = "bad" if self._answer.judged[index] else "good"
        return Side(
            point,
            self._axis.label_as_tested(index),
            seen.fails,
            seen.runs,
            seen.median,
            unit=next((run.unit for _, run in runs if run.unit), ""),
            judged=judged,
            logs=tuple(dict.fromkeys(probe.logs for probe in probes)),
            uncounted=(0, 0) if self._answer.measured else uncounted,
        )

    def _runs_to_see(self, index: int) -> int:
        """Returns how often a person must run the test at this point to see the failure."""
        if self._answer.measured:
            return _RUNS_TO_MEASURE
        # All points on the bad side share one rate, and the culprit alone has few runs.
        direction = -1 if self._answer.change == "fixed" else 1
        side = [seen for at, seen in self._answer.seen.items() if (at - index) * direction >= 0]
        fails, runs = sum(seen.fails for seen in side), sum(seen.runs for seen in side)
        return ceil(_FAILURES_TO_EXPECT * runs / fails) if 0 < fails < runs else 1

    def _example(self, index: int) -> tuple[str, str | None, Probe | None]:
        """Returns an excerpt to show for this point, its failure's signature, and its probe.

        The best example is a failure of the kind asked about. Without a failure, it shows what
        kept a point in the range from giving a result.
        """
        wanted, points = self._answer.failure, self._axis.points
        runs = self._journal.runs_at(points[index], self._test)
        good_runs = self._journal.runs_at(points[self._answer.good], self._test)
        old_flakes = {seen.symptom for _, seen in good_runs if seen.outcome is Outcome.FAIL}

        def is_meant(seen: Observation) -> bool:
            return wanted is not None and wanted.covers(failure_of(self._journal, seen))

        def flaws(run: tuple[Probe, Observation]) -> tuple[bool, ...]:
            _, seen = run
            is_old = seen.symptom in old_flakes
            return not is_meant(seen), seen.after_failure, seen.signature == RETRIED, is_old

        if failures := [(probe, seen) for probe, seen in runs if seen.outcome is Outcome.FAIL]:
            probe, seen = min(failures, key=flaws)
            if self._seen(index).fails or is_meant(seen):
                return seen.detail, seen.signature, probe
        if self._verdict in ("range", "untestable"):
            for unusable in reversed(self._answer.unusable):
                if obstacle := self._journal.obstacle(points[unusable], self._test):
                    return obstacle.detail, None, obstacle.probe
        return "", None, runs[-1][0] if runs else None

    def _strip(self) -> Strip:
        axis, answer = self._axis, self._answer
        probed = (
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
        rounded = ((low, high, round(chance, 4)) for low, high, chance in answer.chances)
        chances = tuple((low, high, chance) for low, high, chance in rounded if chance)
        return Strip(len(axis.points), tuple(probed), chances)
