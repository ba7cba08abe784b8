"""Tells a sick machine from a bad point, by trying points that have worked.

Two things put the machine in doubt. A point cannot be prepared, and either it could before or its
output speaks of the network, memory or disk. Or a test keeps failing where it has only ever passed.
If another point still works, the failure is the point's own. If none does, the probes since the
last good one are struck out, and the search stops.
"""

from collections import Counter
from collections.abc import Sequence
from itertools import takewhile
from typing import NamedTuple

from bisector.model import Observation, Outcome, Point, Probe
from bisector.probe.job import Job
from bisector.runners.symptoms import symptom_of
from bisector.storage.view import JournalView

_FAILED_BUILDS = 3  # of points that have worked, in a row
_FAILED_RUNS = 4  # in a row, at each point that is asked
_POINTS_ASKED = 3


class Sickness(NamedTuple):
    why: str
    probes: Sequence[Probe]  # those that it may have spoilt


def check(journal: JournalView, probe: Probe) -> Job | Sickness | None:
    """The job that tells more, if this probe has put the machine in doubt."""
    if probe.point.without or not journal.probes or journal.probes[-1] is not probe:
        return None
    if _is_unprepared(probe):
        return _check_builds(journal.probes)
    failures = (seen for seen in probe.observations if _is_surprise(journal, probe, seen))
    checks = (_check_runs(journal, probe, seen) for seen in failures)
    return next(filter(None, checks), None)


def _is_unprepared(probe: Probe) -> bool:
    return bool(probe.problem or probe.build_failure)


def _check_builds(probes: Sequence[Probe]) -> Job | Sickness | None:
    lately = list(takewhile(lambda p: _is_unprepared(p) or p.origin == "kept", reversed(probes)))
    earlier, failed = probes[: -len(lately)], list(filter(_is_unprepared, lately))
    unreliable = {probe.point.content for probe in earlier if _is_unprepared(probe)}
    worked = {
        probe.point.content: probe.point
        for probe in earlier
        if probe.point.content not in unreliable
        and not (probe.point.in_place or probe.point.without)
        and (probe.clean or probe.prebuilt)  # a reused build may have left out the broken part
    }
    tries = Counter(probe.point.content for probe in failed if probe.point.content in worked)
    # What has been seen before a healthy build is no longer a sign.
    is_known = any(p.troubled and _complaint(p) == _complaint(failed[0]) for p in earlier)
    if not worked or not (
        failed[0].point.content in worked or (failed[0].troubled and not is_known)
    ):
        return None
    if tries.total() >= _FAILED_BUILDS:
        why = f"{failed[0].point.label} could be prepared before, but now {_said(failed[0])}"
        return Sickness(why, failed)
    point = worked[min(reversed(worked), key=lambda content: tries[content])]
    return Job(point, clean=True, rebuild=True, reinstall=True)


def _said(probe: Probe) -> str:
    return probe.problem or probe.observations[0].detail


def _complaint(probe: Probe) -> str:
    return symptom_of("", _said(probe))


def _is_surprise(journal: JournalView, probe: Probe, seen: Observation) -> bool:
    if seen.outcome is not Outcome.FAIL or seen.after_failure or not probe.straight:
        return False
    return journal.runs_at(probe.point, seen.test)[0][1].outcome is Outcome.PASS


def _check_runs(journal: JournalView, probe: Probe, seen: Observation) -> Job | Sickness | None:
    runs = [
        (each, run)
        for each in journal.probes
        if each.era == probe.era and not (each.point.without or each.point.in_place)
        for run in each.observations
        if run.test == seen.test and run.outcome in (Outcome.PASS, Outcome.FAIL)
    ]
    lately = list(takewhile(lambda run: run[1].outcome is Outcome.FAIL, reversed(runs)))
    passed: dict[Point, Point] = {}
    failed: set[Point] = set()
    for each, run in runs[: len(runs) - len(lately)]:
        if run.outcome is Outcome.PASS:
            passed.setdefault(each.point.content, each.point)
        elif not run.after_failure:
            failed.add(each.point.content)
    failures = Counter(each.point.content for each, _ in lately if each.point.content in passed)
    is_flaky = not failed.isdisjoint(passed)
    # One point alone may be flaky, unless it fails as nothing did before.
    known = {(run.signature, run.symptom) for _, run in runs[: len(runs) - len(lately)]}
    is_new = bool(failed) and (seen.signature, seen.symptom) not in known
    if is_flaky or len(passed) < (1 if is_new else 2) or failures.total() < _FAILED_RUNS:
        return None

    first = next(iter(passed))  # its pass cannot be left over from another point's build
    asked = list(dict.fromkeys([probe.point.content, first, *failures, *passed]))[:_POINTS_ASKED]
    batch, alone = ((), (seen.test,)) if seen.alone else (probe.batch, ())
    builds = {each.build for each, _ in lately if each.point.content in passed}
    if len(passed) == 1 and builds == {probe.build} and probe.build:
        return Job(probe.point, batch, alone, rebuild=True, straight=True)  # it may be corrupt
    if (short := next((at for at in asked if failures[at] < _FAILED_RUNS), None)) is None:
        labels = " and ".join(passed[content].label for content in asked)
        why = f"{seen.test} passed at {labels}, but now fails there every time:\n{seen.detail}"
        return Sickness(why, [each for each, _ in lately])
    return Job(passed[short], batch, alone, rebuild=not failures[short], straight=True)
