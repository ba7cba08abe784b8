"""Estimates how long the next build and run will take, from those that the search has made."""

from collections.abc import Callable, Collection, Sequence
from math import exp
from statistics import fmean
from typing import NamedTuple

from bisector.model import Probe

# Costs drift along an axis, so only this many of the latest are averaged.
_RECENT_BUILDS = 5
_RECENT_RUNS = 20
_FETCHES_PER_BUILD = 20  # a build is assumed to cost this many fetches until one is timed; a guess
# With a quicker clean build than this, chance would decide which probe seems the cheapest.
_SECONDS_WORTH_SAVING = 3
_ALWAYS_REDONE = 0.05  # the share of a clean build that any rebuild takes, such as linking; a guess


class Costs(NamedTuple):
    """Mean times in seconds. Each is zero while nothing is known about it."""

    build: float  # clean or not
    clean_build: float
    fetch: float  # of an artifact
    run: float

    @classmethod
    def of(cls, probes: Sequence[Probe]) -> "Costs":
        prepared = [probe for probe in probes if probe.origin != "kept" and not probe.problem]
        builds = [p.build_seconds for p in prepared if not p.prebuilt][-_RECENT_BUILDS:]
        clean_builds = [p.build_seconds for p in prepared if p.origin == "clean"][-_RECENT_BUILDS:]
        fetches = [p.build_seconds for p in prepared if p.prebuilt][-_RECENT_BUILDS:]
        runs = [p.test_seconds for p in probes[-_RECENT_RUNS:] if p.test_seconds]
        if not builds:
            builds = [_FETCHES_PER_BUILD * fetch for fetch in fetches]
        return cls(_mean(builds), _mean(clean_builds), _mean(fetches), _mean(runs))

    def by_position(
        self, rebuild_sums: Sequence[float], built: Collection[int]
    ) -> Callable[[int], float] | None:
        """Returns a function that estimates the seconds for a first probe of a position.

        Its build starts from the nearest of the `built` positions, where distance is measured in
        `Positions.rebuild_sums`. Returns None if nothing is built, or builds are quick anyway.
        """
        if not built or self.clean_build < _SECONDS_WORTH_SAVING:
            return None

        def seconds(position: int) -> float:
            distance = min(abs(rebuild_sums[position] - rebuild_sums[start]) for start in built)
            redone = 1 - exp(-distance)  # less than the sum, as steps often change the same files
            return self.run + self.clean_build * (_ALWAYS_REDONE + redone)

        return seconds


def _mean(seconds: Sequence[float]) -> float:
    return fmean(seconds) if seconds else 0.0
