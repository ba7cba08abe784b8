"""Finds out whether one run of a test spoils the next, and if so resets before every run.

For example, `mkdir build && ...` fails from its second run on, and a cache may let every run but
the first pass. Either looks like a flaky test. So when a run has another outcome than the first
run in its workspace, the test is repeated, in turn with and without a reset to the built state.

A flaky test soon gives its first outcome again without a reset, which ends the trial. If that
outcome comes back only after resets, the runs without one are discarded, and every later run of
the search starts with a reset.
"""

from collections.abc import Callable, Mapping, Sequence
from functools import partial

from bisector.model import Observation, Outcome
from bisector.probe.job import Context, Job
from bisector.probe.workspace import Workspace

NOTE = (
    "A run leaves something behind that changes the next one, so each run starts from the state "
    "that the build left."
)
_RUNS_BEFORE_A_RESET = 3  # a reset may cost a build, and most flaky tests show themselves sooner
# Resets are needed once so many have brought the first outcome back. A test that fails at random
# gets that far in fewer than 1 trial in 100.
_RESETS_TO_AGREE = 3
_RESETS_TO_DISAGREE = 2  # resets do not help once so many have failed to bring it back
_MOST_FRUITLESS_TRIALS = 3  # after so many, the search makes no more trials

Observations = list[Observation]


class Repeats:
    """Runs tests, and remembers what one search has learnt about repeats on one machine."""

    def __init__(self) -> None:
        self.resets_before_each_run = False
        self._flaky: set[str] = set()  # tests that went back to their first outcome by themselves
        self._fruitless_trials = 0

    def run(
        self, workspace: Workspace, job: Job, context: Context, run: Callable[[], Observations]
    ) -> Observations:
        """Calls `run`, repeatedly if a trial is needed, and returns the results that count."""
        if (self.resets_before_each_run or job.for_reference) and workspace.first_results:
            workspace.reset(job, context)
        results = run()
        if not workspace.first_results:
            workspace.first_results = _outcomes(results)
        first = workspace.first_results
        changed = {
            test
            for test, outcomes in _outcomes(results).items()
            if test not in self._flaky and test in first and outcomes.isdisjoint(first[test])
        }
        has_given_up = self._fruitless_trials >= _MOST_FRUITLESS_TRIALS
        if self.resets_before_each_run or job.for_reference or has_given_up:
            return results
        if not changed or not workspace.may_be_spoilt_by_tests:
            return results
        return self._trial(results, changed, first, run, partial(workspace.reset, job, context))

    def _trial(
        self,
        results: Observations,
        changed: set[str],
        first: Mapping[str, set[Outcome]],
        run: Callable[[], Observations],
        reset: Callable[[], None],
    ) -> Observations:
        """Finds out whether the `changed` tests are flaky, or are spoilt by their earlier runs."""

        def repeat_without_reset() -> None:
            repeat = run()
            results.extend(repeat)
            self._flaky |= _agreeing(repeat, first) & changed

        for _ in range(_RUNS_BEFORE_A_RESET):
            repeat_without_reset()
            if changed <= self._flaky:
                return results

        after_resets: Observations = []
        agreed = disagreed = 0
        while agreed < _RESETS_TO_AGREE:
            reset()
            fresh = run()
            after_resets += fresh
            if _agreeing(fresh, first) & (changed - self._flaky):
                agreed += 1
            else:
                disagreed += 1
            repeat_without_reset()
            if disagreed == _RESETS_TO_DISAGREE or changed <= self._flaky:
                self._fruitless_trials += 1
                return results + after_resets
        self.resets_before_each_run = True
        return after_resets


def _agreeing(results: Observations, first: Mapping[str, set[Outcome]]) -> set[str]:
    """Returns the tests that had an outcome in `results` that they also had in their first run."""
    return {test for test, each in _outcomes(results).items() if each & first.get(test, set())}


def _outcomes(results: Sequence[Observation]) -> dict[str, set[Outcome]]:
    """Returns each test's outcomes, without the failures that another test may have caused."""
    outcomes: dict[str, set[Outcome]] = {}
    for seen in results:
        if not seen.after_failure:
            outcomes.setdefault(seen.test, set()).add(seen.outcome)
    return outcomes
