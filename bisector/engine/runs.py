"""The journal's probes on one axis, as the runs that the search reads."""

import re
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable

from bisector.axes.base import Axis
from bisector.model import Machine, Outcome, Probe
from bisector.search.terms import ALONE, MATCHED, Run

_SOURCE_FILE = re.compile(r"([\w+-]+\.(?:py|pyx|c|cc|cpp|cxx|cu|cuh|h|hpp|rs|go|mlir|td|sh))\b")


class RunLog:
    """For each test, its runs by the index of their point, and the time that they took."""

    def __init__(self, axis: Axis, tests: Iterable[str], kind_of: Callable[[Machine], str]) -> None:
        self.runs: dict[str, Counter[Run]] = {test: Counter() for test in tests}
        self.seconds: dict[tuple[str, int], float] = defaultdict(float)
        self.batches: list[tuple[str, ...]] = [()]  # by number; the first is ALONE
        self.failure_files: set[str] = set()  # that the first failures name, besides the test's
        self._axis = axis
        self._kind_of = kind_of

    def add(self, probe: Probe) -> None:
        observations = [seen for seen in probe.observations if seen.test in self.runs]
        for index in self._axis.indices_like(probe.point):
            if probe.batch not in self.batches:
                self.batches.append(probe.batch)
            batch, machine = self.batches.index(probe.batch), self._kind_of(probe.machine)
            for runs in self.runs.values() if probe.problem else ():
                runs[Run(index, Outcome.UNBUILT)] += 1
            for seen in observations:
                signature = MATCHED if seen.matched else seen.signature
                how = seen.after_failure, probe.clean, ALONE if seen.alone else batch, machine
                self.runs[seen.test][Run(index, seen.outcome, signature, seen.value, *how)] += 1
                self.seconds[seen.test, index] += probe.test_seconds
            self.failure_files = self.failure_files or {
                file
                for seen in observations
                if seen.outcome is Outcome.FAIL
                for file in _SOURCE_FILE.findall(seen.detail)
                if file not in _SOURCE_FILE.findall(seen.test)
            }
