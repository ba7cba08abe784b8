"""Which tests go into a probe that one of them asked for, and which of those share a process."""

from dataclasses import dataclass

from bisector.engine.runs import RunLog
from bisector.model import TIMEOUT
from bisector.search.terms import ALONE, Check, Request, SetAside


@dataclass(eq=False)
class Demand:
    """A request, and the tests that make it."""

    request: Request
    tests: list[str]


def choose_tests(
    check: Check, demand: Demand, demands: list[Demand], log: RunLog
) -> tuple[tuple[str, ...], tuple[str, ...]]:
    """The tests to run together at a point, and those to run one by one."""
    request, index = demand.request, check.at
    if check.batch:
        return log.batches[check.batch], ()
    here = {d: c for d in demands for c in d.request.checks if c.at == index}
    if check.batch == ALONE and SetAside.BATCHED not in request.so_far.set_aside:
        alike = (d for d, c in here.items() if (c.batch, c.apart) == (ALONE, check.apart))
        return (), tuple(test for other in alike for test in other.tests)

    def comes_along(other: Demand) -> bool:
        """Every open test runs, to keep the batch the same; but no needless hang is repeated."""
        if other in here or any(index not in d.request.so_far.seen for d in (demand, other)):
            return True
        runs = log.runs[other.tests[0]]
        hangs = any(run.at == index and run.failure.signature == TIMEOUT for run in runs)
        return not (request.ruling_out or hangs)  # ruling out takes too many runs to share

    is_apart = {
        test: SetAside.BATCHED in other.request.so_far.set_aside
        for other in filter(comes_along, demands)
        for test in other.tests
    }
    going = [test for test in log.runs if test in is_apart]
    return tuple(t for t in going if not is_apart[t]), tuple(t for t in going if is_apart[t])
