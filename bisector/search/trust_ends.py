"""The search for --trust-ends: plain binary search, for as long as the runs fit that trust."""

from dataclasses import replace

from bisector.search.decision import Decision
from bisector.search.evidence import Evidence
from bisector.search.terms import Question, Reply, Runs, Situation


class TrustEndsDecision(Decision):
    """Assumes, as `git bisect` does, that the older end passes and the newer end fails."""

    def __init__(self, runs: Runs, question: Question, situation: Situation) -> None:
        question = replace(question, older_end_can_wait=False)
        # A steady failure needs no repeats on the way, and free builds make the search skip them.
        free_builds = replace(situation, build_cost=0)
        super().__init__(Evidence(runs, question, situation.machines), free_builds)

    def halve(self) -> Reply | None:
        """Returns the next reply, or None if the runs do not fit one change from pass to fail.

        An end is probed only if it turns out to be a side of the culprit.
        """
        evidence = self.evidence
        unprobed_ends = [end for end in (0, self.last) if not evidence.is_tried(end)]
        passing = [at for at, tally in evidence.tallies.items() if tally.passes]
        failing = [at for at, tally in evidence.tallies.items() if tally.fails]
        if 0 in unprobed_ends:
            passing.append(0)
        if self.last in unprobed_ends:
            failing.append(self.last)
        if not passing or not failing:
            return None
        low, high = max(passing), min(failing)
        if low >= high:
            return None

        if self.untried.best_between(low, high) is None:
            points = [end for end in unprobed_ends if end in (low, high)]
            if not points:
                return self._decide_after_ends()
        else:
            points = self._priority_point(low, high)
            if not points:
                points = self._split(low, high, self.situation.free_slots)
        so_far = self.answer("undecided", low, high, change="broke")
        return replace(self.request(points), so_far=so_far, relevant=range(low, high + 1))
