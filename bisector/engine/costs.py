"""What probes have cost lately, and what the next one at each point is likely to."""

from collections.abc import Callable, Collection, Sequence
from math import exp
from statistics import fmean
from typing import NamedTuple

from bisector.model import Probe

_RECENT_BUILDS, _RECENT_RUNS = 5, 20  # costs are means over so many, since they drift along an axis
_FETCHES_A_BUILD = 20  # what a build is taken to cost until one has been timed; a guess
_WORTH_SAVING = 3  # seconds; with a quicker build, chance would decide which probe seems cheapest
_ALWAYS_REDONE = 0.05  # of a clean build, such as configuring and linking; a guess


class Costs(NamedTuple):
    """In seconds."""

    build: float
    clean_build: float
    fetch: float  # of an artifact
    run: float

    @classmethod
    def of(cls, probes: Sequence[Probe]) -> "Costs":
        new = [p for p in probes if p.origin != "kept" and not p.problem]
        builds = [p.build_seconds for p in new if not p.prebuilt][-_RECENT_BUILDS:]
        clean = [p.build_seconds for p in new if p.origin == "clean"][-_RECENT_BUILDS:]
        fetches = [p.build_seconds for p in new if p.prebuilt][-_RECENT_BUILDS:]
        runs = [p.test_seconds for p in probes[-_RECENT_RUNS:] if p.test_seconds]
        untried = [_FETCHES_A_BUILD * fetch for fetch in fetches]
        return cls(*(fmean(each or [0]) for each in (builds or untried, clean, fetches, runs)))

    def by_position(
        self, rebuilding: Sequence[float], starts: Collection[int]
    ) -> Callable[[int], float] | None:
        """For builds that start from the nearest of `starts`. `rebuilding` is as in `Positions`."""
        if not starts or self.clean_build < _WORTH_SAVING:
            return None

        def seconds(position: int) -> float:
            distance = min(abs(rebuilding[position] - rebuilding[start]) for start in starts)
            redone = 1 - exp(-distance)  # steps often change the same files
            return self.run + self.clean_build * (_ALWAYS_REDONE + redone)

        return seconds
