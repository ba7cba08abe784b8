"""The search of --trust-ends, for as long as nothing puts the ends in doubt."""

from dataclasses import replace

from bisector.search.decision import Decision
from bisector.search.evidence import Evidence
from bisector.search.terms import Question, Reply, Runs, Situation


class OnTrust(Decision):
    def __init__(self, runs: Runs, question: Question, situation: Situation) -> None:
        question = replace(question, older_end_can_wait=False)
        # Steady failures need no repeats on the way, which is what free builds ask for.
        free_builds = replace(situation, build_cost=0)
        super().__init__(Evidence(runs, question, situation.machines), free_builds)

    def halve(self) -> Reply | None:
        """As `git bisect` does, probing an end only as a side. None once that is in doubt."""
        evidence, last = self.evidence, self.question.size - 1
        unseen = [end for end in (0, last) if not evidence.settled(end)]
        passing = [index for index, tally in evidence.tallies.items() if tally.passes]
        failing = [index for index, tally in evidence.tallies.items() if tally.fails]
        if 0 in unseen:
            passing.append(0)
        if last in unseen:
            failing.append(last)
        if not passing or not failing or (low := max(passing)) >= (high := min(failing)):
            return None
        if self.untried.step_round(low, high) is None:
            if not (wanted := [end for end in unseen if end in (low, high)]):
                return self._weigh()
        elif not (wanted := self._unprobed_first(low, high)):
            wanted = self._splitting(low, high)
        so_far = self.answer("undecided", low, high, change="broke")
        return replace(self.request(wanted), so_far=so_far, relevant=range(low, high + 1))
