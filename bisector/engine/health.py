"""Tells a sick machine from a bad point, by trying points that have worked before.

Two things put the machine in doubt:

- A point cannot be prepared, and either it could be before, or its output speaks of the network,
  the memory or the disk.
- A test keeps failing at points where it had only ever passed.

Suppose that the network goes down, and a build fails to download something. bisector builds a point
that worked a minute ago. If that build works, the failure was the first point's own. If three such
builds fail, the probes since the last good one are discarded, and the search stops.
"""

from collections import Counter
from collections.abc import Sequence
from itertools import takewhile
from typing import NamedTuple

from bisector.model import Observation, Outcome, Point, Probe
from bisector.probe.job import Job
from bisector.runners.symptoms import symptom_of
from bisector.storage.view import JournalView

# What it takes to call the machine sick.
_FAILED_BUILDS = 3  # in a row, of points that have worked
_FAILED_RUNS = 4  # in a row, at each of the points that are tried again
_POINTS_TRIED = 3  # the most points at which a test is tried again

_ProbeAndRun = tuple[Probe, Observation]


class Sickness(NamedTuple):
    """The finding that the machine is at fault."""

    why: str
    probes: Sequence[Probe]  # the probes that it may have spoilt


def check(journal: JournalView, probe: Probe) -> Job | Sickness | None:
    """See whether the journal's latest probe puts the machine in doubt.

    Return None if it does not, a job if another probe would tell more, and else the `Sickness`.
    """
    is_latest = bool(journal.probes) and journal.probes[-1] is probe
    if probe.point.without or not is_latest:  # a control is meant to fail
        return None
    if _is_unprepared(probe):
        return _check_builds(journal.probes)
    for run in probe.observations:
        if _is_surprise(journal, probe, run) and (doubt := _check_runs(journal, probe, run)):
            return doubt
    return None


def _is_unprepared(probe: Probe) -> bool:
    return bool(probe.problem or probe.build_failure)


def _check_builds(probes: Sequence[Probe]) -> Job | Sickness | None:
    """Checks the machine after the last of `probes` could not be prepared."""
    # A run on a kept build does not show that builds work, so it does not end the streak.
    streak = list(takewhile(lambda p: _is_unprepared(p) or p.origin == "kept", reversed(probes)))
    earlier = probes[: -len(streak)]
    failed = list(filter(_is_unprepared, streak))
    latest = failed[0]

    worked = _reliable_points(earlier)
    # A complaint that was followed by a healthy build before is no longer a sign.
    is_familiar = any(p.troubled and _complaint(p) == _complaint(latest) for p in earlier)
    is_suspicious = latest.point.content in worked or (latest.troubled and not is_familiar)
    if not worked or not is_suspicious:
        return None

    tries = Counter(probe.point.content for probe in failed if probe.point.content in worked)
    if tries.total() >= _FAILED_BUILDS:
        why = f"{latest.point.label} could be prepared before, but now {_problem_of(latest)}"
        return Sickness(why, failed)
    least_tried = min(reversed(worked), key=lambda content: tries[content])
    return Job(worked[least_tried], clean=True, rebuild=True, reinstall=True)


def _reliable_points(probes: Sequence[Probe]) -> dict[Point, Point]:
    """Returns the points that were prepared from scratch and never failed to be, by content."""
    unreliable = {probe.point.content for probe in probes if _is_unprepared(probe)}
    return {
        probe.point.content: probe.point
        for probe in probes
        if probe.point.content not in unreliable
        and not (probe.point.in_place or probe.point.without)
        and (probe.clean or probe.prebuilt)  # a reused build may have left out the broken part
    }


def _problem_of(probe: Probe) -> str:
    return probe.problem or probe.observations[0].detail


def _complaint(probe: Probe) -> str:
    """Returns a probe's problem without its numbers and paths, so that two can be compared."""
    return symptom_of("", _problem_of(probe))


def _is_surprise(journal: JournalView, probe: Probe, run: Observation) -> bool:
    """Whether a test failed by itself at a point where its first run had passed."""
    if run.outcome is not Outcome.FAIL or run.after_failure or not probe.straight:
        return False
    _, first_run = journal.runs_at(probe.point, run.test)[0]
    return first_run.outcome is Outcome.PASS


def _check_runs(journal: JournalView, probe: Probe, failure: Observation) -> Job | Sickness | None:
    """Checks the machine after a test has failed at a point where it used to pass."""
    earlier, streak = _split_off_failures(journal, failure.test, probe.era)
    passed, failed = _points_by_outcome(earlier)
    failures = Counter(each.point.content for each, _ in streak if each.point.content in passed)
    is_flaky = not failed.isdisjoint(passed)
    # A single point may just be flaky, unless it now fails in a way that no earlier failure did.
    known_ways = {(run.signature, run.symptom) for _, run in earlier}
    is_new_way = bool(failed) and (failure.signature, failure.symptom) not in known_ways
    points_needed = 1 if is_new_way else 2
    if is_flaky or len(passed) < points_needed or failures.total() < _FAILED_RUNS:
        return None

    batch = () if failure.alone else probe.batch
    alone = (failure.test,) if failure.alone else ()
    failing_builds = {each.build for each, _ in streak if each.point.content in passed}
    if len(passed) == 1 and probe.build and failing_builds == {probe.build}:
        # All the failures come from one build, which may be corrupt.
        return Job(probe.point, batch, alone, rebuild=True, straight=True)

    first = next(iter(passed))  # its pass cannot be left over from another point's build
    to_try = list(dict.fromkeys([probe.point.content, first, *failures, *passed]))[:_POINTS_TRIED]
    for content in to_try:
        if failures[content] < _FAILED_RUNS:
            return Job(passed[content], batch, alone, rebuild=not failures[content], straight=True)
    labels = " and ".join(passed[content].label for content in to_try)
    why = f"{failure.test} passed at {labels}, but now fails there every time:\n{failure.detail}"
    return Sickness(why, [each for each, _ in streak])


def _split_off_failures(
    journal: JournalView, test: str, era: int
) -> tuple[list[_ProbeAndRun], list[_ProbeAndRun]]:
    """Returns a test's runs up to its last pass, and its failures since then, latest first."""
    runs = [
        (probe, run)
        for probe in journal.probes
        if probe.era == era and not (probe.point.without or probe.point.in_place)
        for run in probe.observations
        if run.test == test and run.outcome in (Outcome.PASS, Outcome.FAIL)
    ]
    streak = list(takewhile(lambda pair: pair[1].outcome is Outcome.FAIL, reversed(runs)))
    return runs[: len(runs) - len(streak)], streak


def _points_by_outcome(runs: list[_ProbeAndRun]) -> tuple[dict[Point, Point], set[Point]]:
    """Returns the points where the test passed, by content, and the contents where it failed."""
    passed: dict[Point, Point] = {}
    failed: set[Point] = set()
    for probe, run in runs:
        if run.outcome is Outcome.PASS:
            passed.setdefault(probe.point.content, probe.point)
        elif not run.after_failure:
            failed.add(probe.point.content)
    return passed, failed
