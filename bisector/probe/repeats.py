"""Finds out whether a run spoils the next, and then starts every run from the built state.

`mkdir build && ...` fails from its second run on, and a cache may let every run but the first pass.
So when a repeat goes another way than a workspace's first run, the runs are taken in turn with and
without a reset. A flaky test soon gives the first result again without one, which ends the trial.
If that result comes back only after resets, the runs without one are left out, and resets stay on.
"""

from collections.abc import Callable, Mapping, Sequence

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

Observations = list[Observation]


class Repeats:
    """What one search has learnt on one machine."""

    def __init__(self) -> None:
        self.resets = False
        self._flaky: set[str] = set()
        self._vain_trials = 0

    def run(
        self, workspace: Workspace, job: Job, context: Context, run: Callable[[], Observations]
    ) -> Observations:
        if (self.resets or job.for_reference) and workspace.first_results:
            workspace.reset(job, context)
        results = run()
        first = workspace.first_results = workspace.first_results or _outcomes(results)
        odd = {
            test
            for test, outcomes in _outcomes(results).items()
            if test not in self._flaky and outcomes.isdisjoint(first.get(test, outcomes))
        }
        is_settled = self.resets or job.for_reference or self._vain_trials >= _MOST_TRIALS
        if is_settled or not odd or not workspace.may_be_spoilt:
            return results

        for _ in range(_RUNS_BEFORE_A_RESET):
            results += (repeat := run())
            self._flaky |= _agreeing(repeat, first) & odd
            if odd <= self._flaky:
                return results

        after_resets: Observations = []
        agreed = disagreed = 0
        while agreed < _RESETS_TO_AGREE:
            workspace.reset(job, context)
            after_resets += (fresh := run())
            if _agreeing(fresh, first) & (odd - self._flaky):
                agreed += 1
            else:
                disagreed += 1
            results += (repeat := run())
            self._flaky |= _agreeing(repeat, first) & odd
            if disagreed == _RESETS_TO_DISAGREE or odd <= self._flaky:
                self._vain_trials += 1
                return results + after_resets
        self.resets = True
        return after_resets


def _agreeing(results: Observations, first: Mapping[str, set[Outcome]]) -> set[str]:
    """The tests that went as they first did."""
    return {test for test, each in _outcomes(results).items() if each & first.get(test, set())}


def _outcomes(results: Sequence[Observation]) -> dict[str, set[Outcome]]:
    """Without the failures that may be another test's doing."""
    outcomes: dict[str, set[Outcome]] = {}
    for seen in results:
        if not seen.after_failure:
            outcomes.setdefault(seen.test, set()).add(seen.outcome)
    return outcomes
