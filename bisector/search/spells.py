"""Detects a test that has failed in two separate spells, and picks the spell to search.

A spell is a range of neighbouring points at which the test fails. Here the first break was fixed,
so only the second one explains why the newer end fails:

    pass pass FAIL FAIL pass pass FAIL FAIL
                             |------------|  the window to search

A single spell of a flaky test can look just the same. So the passing point in the middle is
repeated, until it fails too or has passed too often in a row for that to be chance.
"""

from bisector.search import failures
from bisector.search.constants import PASSES_BY_CHANCE
from bisector.search.evidence import Evidence
from bisector.search.posterior import Tally, chance_of_streak


class Spells:
    """Examines the separators: points that have only passed, with failures on both sides."""

    def __init__(self, evidence: Evidence) -> None:
        self._evidence = evidence
        self._tallies = evidence.tallies
        probed = sorted(evidence.tallies)
        failing = [at for at in probed if evidence.tallies[at].fails]
        passing = [at for at in probed if at not in failing]
        self._failing = failing
        self._looks_steady = all(tally.unanimous for tally in evidence.tallies.values())
        self._newer_end_fails = bool(failing) and failing[-1] == probed[-1]
        self._separators: list[int] = []  # the one nearest to the failing end comes first
        if self._newer_end_fails:
            self._separators = [at for at in reversed(passing) if at > failing[0]]
        elif failing and failing[0] == probed[0]:
            self._separators = [at for at in passing if at < failing[-1]]

    def window(self) -> range | None:
        """Returns the range to search if there are surely several spells, and otherwise None."""
        size = self._evidence.question.size
        separator = next(filter(self._surely_passes, self._separators), None)
        if separator is None:
            return None
        if self._newer_end_fails:
            return range(separator, size)
        # The search is for a fix. If the older end's failure comes back later, the lasting fix
        # comes after that. A later failure of another kind is irrelevant.
        relapses = [at for at in self._failing if at > separator and self._shows_traced_failure(at)]
        return range(relapses[-1], size) if relapses else range(separator + 1)

    def point_to_repeat(self) -> int | None:
        """Returns the point whose next run best tells two spells from one flaky spell, if any."""
        if not self._separators or not self._looks_steady or self._evidence.per_build:
            return None
        question, separator = self._evidence.question, self._separators[0]
        failing_end = self._failing[-1] if self._newer_end_fails else self._failing[0]
        # Passes in a row only stand out against enough failures in a row, so both need runs.
        has_more_runs = self._tallies[separator].runs > self._runs_in_spell(separator).runs
        if has_more_runs and question.may_run(failing_end):
            return failing_end
        return separator if question.may_run(separator) else None

    def _shows_traced_failure(self, at: int) -> bool:
        runs, failure = self._evidence.runs, self._evidence.failure
        return not failure or failures.count_at(runs, at, failure) > 0

    def _surely_passes(self, separator: int) -> bool:
        if self._evidence.presumed_steady:
            return True
        chance = chance_of_streak(self._tallies[separator], self._runs_in_spell(separator))
        return chance < PASSES_BY_CHANCE

    def _runs_in_spell(self, separator: int) -> Tally:
        """Returns the runs that would share the separator's rate, if there were only one spell."""
        if self._looks_steady:
            return Tally.sum(self._tallies[at] for at in self._failing)
        spell = range(self._failing[0], self._failing[-1] + 1)
        return Tally.sum(
            tally for at, tally in self._tallies.items() if at in spell and at != separator
        )
