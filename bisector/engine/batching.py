"""Decides which tests run in a probe that one of them asked for, and which share a process.

A build is expensive and a run is cheap, so the other open tests usually come along. That also keeps
the batch the same from point to point, which matters where one test affects another.
"""

from dataclasses import dataclass

from bisector.engine.runs import RunLog
from bisector.model import TIMEOUT
from bisector.search.terms import ALONE, Check, Request, SetAside


@dataclass(eq=False)
class Demand:
    """A request for probes, and the tests that all make it because their runs are alike."""

    request: Request
    tests: list[str]

    @property
    def must_run_alone(self) -> bool:
        """Whether these tests have been seen to fail only because another in their batch did."""
        return SetAside.BATCHED in self.request.so_far.set_aside


def choose_tests(
    check: Check, demand: Demand, demands: list[Demand], log: RunLog
) -> tuple[tuple[str, ...], tuple[str, ...]]:
    """Returns the tests to run together, and those to run one by one, for one check of `demand`."""
    if check.batch:  # the search wants an earlier batch repeated
        return log.batches[check.batch], ()

    checks_here = {
        other: wanted
        for other in demands
        for wanted in other.request.checks
        if wanted.at == check.at
    }
    if check.batch == ALONE and not demand.must_run_alone:
        alike = [
            other
            for other, wanted in checks_here.items()
            if wanted.batch == ALONE and wanted.apart == check.apart
        ]
        return (), tuple(test for other in alike for test in other.tests)

    runs_alone = {
        test: other.must_run_alone
        for other in demands
        if other in checks_here or _comes_along(other, demand, check.at, log)
        for test in other.tests
    }
    chosen = [test for test in log.runs if test in runs_alone]  # in their original order
    batch = tuple(test for test in chosen if not runs_alone[test])
    alone = tuple(test for test in chosen if runs_alone[test])
    return batch, alone


def _comes_along(other: Demand, asking: Demand, position: int, log: RunLog) -> bool:
    """Whether the tests of `other` run at a position too, although only `asking` wants it."""
    if any(position not in each.request.so_far.seen for each in (asking, other)):
        return True
    if asking.request.ruling_out:  # that takes too many runs to share
        return False
    runs = log.runs[other.tests[0]]
    hangs_here = any(run.at == position and run.failure.signature == TIMEOUT for run in runs)
    return not hangs_here
