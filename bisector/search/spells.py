"""A test can pass between two spells of failures. Only one of them is the one asked about.

    pass pass FAIL FAIL pass pass FAIL FAIL
                             |-----------|  the window: what broke earlier has been mended

A flaky test can look just the same. So the point that passes is repeated, until it fails too or its
passes in a row are no longer chance.
"""

from bisector.search import failures
from bisector.search.constants import NO_SPELL
from bisector.search.evidence import Evidence
from bisector.search.posterior import Tally, chance_of_streak


class Spells:
    def __init__(self, evidence: Evidence) -> None:
        self._evidence, self._tallies = evidence, evidence.tallies
        probed = sorted(evidence.tallies)
        self._failing = failing = [at for at in probed if evidence.tallies[at].fails]
        self._all_alike = all(tally.unanimous for tally in evidence.tallies.values())
        self._broke = bool(failing) and failing[-1] == probed[-1]
        passing = [at for at in probed if at not in failing]
        # The points that only pass although failures lie on both sides, the telling one first.
        self._islands: list[int] = []
        if self._broke:
            self._islands = [at for at in reversed(passing) if at > failing[0]]
        elif failing and failing[0] == probed[0]:
            self._islands = [at for at in passing if at < failing[-1]]

    def window(self) -> range | None:
        size = self._evidence.question.size
        if (island := next(filter(self._surely_passes, self._islands), None)) is None:
            return None
        if self._broke:
            return range(island, size)
        # A failure that comes back had not been fixed yet. Any other is beside the point.
        back = [at for at in self._failing if at > island and self._fails_as_the_end_does(at)]
        return range(back[-1], size) if back else range(island + 1)

    def to_repeat(self) -> int | None:
        """The point whose next run tells most about whether there are two spells."""
        evidence = self._evidence
        if not self._islands or not self._all_alike or evidence.per_build:
            return None
        island, end = self._islands[0], self._failing[-1 if self._broke else 0]
        if self._tallies[island].runs > self._spell(island).runs and evidence.question.may_run(end):
            return end
        return island if evidence.question.may_run(island) else None

    def _fails_as_the_end_does(self, at: int) -> bool:
        runs, failure = self._evidence.runs, self._evidence.failure
        return not failure or failures.shows(runs, at, failure) > 0

    def _surely_passes(self, island: int) -> bool:
        if self._evidence.presumed_steady:
            return True
        return chance_of_streak(self._tallies[island], self._spell(island)) < NO_SPELL

    def _spell(self, island: int) -> Tally:
        """The runs that would have the same rate as the island's, if there were only one spell."""
        if self._all_alike:
            return Tally.sum(self._tallies[at] for at in self._failing)
        span = range(self._failing[0], self._failing[-1] + 1)
        return Tally.sum(each for at, each in self._tallies.items() if at in span and at != island)
