"""Finds out whether a run spoils the next, and then starts every run from the built state.

`mkdir build && ...` fails from its second run on, and a cache may let every run but the first pass.
So when a repeat goes another way than a workspace's first run, the runs are taken in turn with and
without a reset. A flaky test soon gives the first result again without one, which ends the trial.
If that result comes back only after resets, the runs without one are left out, and resets stay on.
"""

from collections.abc import Callable, Sequence

from bisector.model import Observation, Outcome
from bisector.probe.job import Context, Job
from bisector.probe.workspace import Workspace

NOTE = (
    "A run leaves something behind that changes the next one, so each run starts from the built "
    "state."
)
_RUNS_BEFORE_A_RESET = 3  # a reset may cost a build, and most flaky tests show themselves sooner
_RESETS_TO_AGREE = 3  # a test that fails at random gets so far in fewer than 1 trial in 100
_RESETS_TO_DISAGREE = 2
_MOST_TRIALS = 3  # that end in nothing

Results = list[Observation]


class Repeats:
    """What one search has learnt on one machine."""

    def __init__(self) -> None:
        self.resets = False
        self._flaky: set[str] = set()
        self._vain_trials = 0

    def run(
        self, workspace: Workspace, job: Job, context: Context, run: Callable[[], Results]
    ) -> Results:
        if self.resets and workspace.first_results:
            workspace.reset(job, context)
        results = run()
        first = workspace.first_results = workspace.first_results or _outcomes(results)
        odd = {
            test
            for test, outcomes in _outcomes(results).items()
            if test not in self._flaky and outcomes.isdisjoint(first.get(test, outcomes))
        }
        if (
            self.resets
            or not odd
            or self._vain_trials >= _MOST_TRIALS
            or not workspace.may_be_spoilt
        ):
            return results

        def agreeing(results: Results) -> set[str]:
            return {
                test
                for test, each in _outcomes(results).items()
                if test in odd and each & first[test]
            }

        def again_without_reset() -> bool:
            """Whether any test is still in question."""
            results.extend(repeat := run())
            self._flaky |= agreeing(repeat)
            odd.difference_update(self._flaky)
            return bool(odd)

        if not all(again_without_reset() for _ in range(_RUNS_BEFORE_A_RESET)):
            return results
        after_resets: Results = []
        agreed = disagreed = 0
        while agreed < _RESETS_TO_AGREE:
            workspace.reset(job, context)
            after_resets += (fresh := run())
            agreed, disagreed = agreed + bool(agreeing(fresh)), disagreed + (not agreeing(fresh))
            if disagreed == _RESETS_TO_DISAGREE or not again_without_reset():
                self._vain_trials += 1
                return results + after_resets
        self.resets = True
        return after_resets


def _outcomes(results: Sequence[Observation]) -> dict[str, set[Outcome]]:
    """Without the failures that may be another test's doing."""
    outcomes: dict[str, set[Outcome]] = {}
    for seen in results:
        if not seen.after_failure:
            outcomes.setdefault(seen.test, set()).add(seen.outcome)
    return outcomes
