"""Finds out whether one point's build changes what another point's tests do.

A build that installs into /opt/tool replaces what the last one put there. A point's runs straight
after its own build are then right, and later ones answer for whichever point was built last. So
where the two kinds of run disagree, more are made, until they overlap or chance is ruled out. The
runs that need no build come first, so that a test that is merely flaky costs none.
"""

from collections.abc import Sequence
from math import comb

from bisector.model import Observation, Probe
from bisector.probe.job import Job
from bisector.search.terms import Metric
from bisector.storage.view import JournalView

NOTE = (
    "One point's build changes what another's tests do, as when it installs to a fixed place. So "
    "only runs made straight after their own build count, and points are built one at a time."
)
_ODDS = 100  # against runs of one kind falling so by chance
_FEWEST_STRAIGHT, _MOST_STRAIGHT = 3, 8
_FEWEST_KEPT, _MOST_KEPT = 7, 60  # before a build; between these, until they have cost as much


class Disagreement:
    """At a probe's point, a test's straight runs have nothing in common with its other runs."""

    def __init__(
        self, journal: JournalView, probe: Probe, seen: Observation, metric: Metric | None
    ) -> None:
        self._probe, self._seen, self._metric = probe, seen, metric
        self._journal = journal
        alike = [
            (each, run)
            for each, run in journal.runs_at(probe.point, seen.test)
            if (each.machine, each.clean, run.alone) == (probe.machine, probe.clean, seen.alone)
            and not run.after_failure
        ]
        self._straight = [run for each, run in alike if each.straight]
        self._kept = [run for each, run in alike if not each.straight]

    def __bool__(self) -> bool:
        if not (self._straight and self._kept):
            return False
        if self._metric:
            return _lie_apart(self._straight, self._kept, self._metric.min_shift)
        outcomes = {run.outcome for run in self._straight}
        return outcomes.isdisjoint(run.outcome for run in self._kept) and not self._is_flaky()

    @property
    def is_proven(self) -> bool:
        straight, kept = len(self._straight), len(self._kept)
        is_unlikely = comb(straight + kept, kept) > _ODDS and straight >= _FEWEST_STRAIGHT
        return is_unlikely or straight >= _MOST_STRAIGHT

    def next_job(self) -> Job | None:
        """A metric's first run is often slow, so it waits for the builds that confirm it."""
        probe, seen = self._probe, self._seen
        if self._metric and not probe.straight:
            return None
        build = max(each.build_seconds for each in self._journal.probes_at(probe.point))
        affordable = build / max(probe.test_seconds / len(probe.observations), 0.001)
        has_enough_kept = len(self._kept) >= min(max(_FEWEST_KEPT, affordable), _MOST_KEPT)
        batch, alone = ((), (seen.test,)) if seen.alone else (probe.batch, ())
        return Job(probe.point, batch, alone, straight=probe.straight or has_enough_kept)

    def _is_flaky(self) -> bool:
        """It has gone both ways, straight after one build."""
        outcomes: dict[tuple[object, ...], object] = {}
        for probe in (probe for probe in self._journal.probes if probe.straight):
            for run in (run for run in probe.observations if run.test == self._seen.test):
                setting = probe.point.content, probe.build, run.alone, run.after_failure
                if outcomes.setdefault(setting, run.outcome) is not run.outcome:
                    return True
        return False


def _lie_apart(one: Sequence[Observation], other: Sequence[Observation], shift: float) -> bool:
    low, high = sorted(
        [run.value for run in each if run.value is not None] for each in (one, other)
    )
    return bool(low and high) and min(high) - max(low) > shift * abs(max(low))
