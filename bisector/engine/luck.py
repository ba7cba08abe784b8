"""Checks that the good side of a culprit did not pass just because its builds were lucky.

Suppose that a bug shows in 70% of builds. A commit after the true culprit then passes twice in a
row one time in eleven, and its neighbour is blamed. So the good side must pass on further builds.

A revert that cured the newer end counts as one of them. The others are made *in place*: the commit
is taken out of the bad side's build, put back, and taken out again. That is cheap, and holds all
else still. Clean builds are used instead where that cannot be done, where it is expensive, or where
the test does not follow the commit, as with a Makefile that lacks a dependency.
"""

from collections.abc import Iterator
from dataclasses import replace
from typing import NamedTuple

from bisector.conclusions import Note, NoteKind
from bisector.engine.result import Due, Result
from bisector.engine.trial import Trial, TrialOutcome
from bisector.model import Point
from bisector.probe.job import Job
from bisector.search import constants as tuned
from bisector.search.terms import Doubt, Question, SetAside

_USUAL_BUILDS = 2  # that each side has had before these: one in the search, and one in the proof
_SPARE_BUILDS = 2  # that may show nothing clear before the proof stops asking for more
_CHEAP_SECONDS = 3  # a quicker build is cheap, however it is made
_MISLED = "A build in place did not follow the commit, so only clean builds count."


class _InPlaceProgress(NamedTuple):
    """How far the builds in place have come."""

    passes: int  # how often the test passed once the commit was taken out
    misled: bool = False  # the test did not follow one of the changes
    next_job: Job | None = None


def proof_builds(question: Question) -> int:
    """Returns how many builds the proof of one steady culprit is expected to take."""
    if not question.second_build:
        return 0
    both_sides = 2
    return both_sides + tuned.LUCKY_BUILDS if question.checks_lucky_builds else both_sides


def with_more_builds(trial: Trial, result: Result) -> Result:
    """Adds the good side's next build to what is due, unless enough of its builds have passed."""
    answer, axis = result.answer, result.axis
    good, bad = axis.points[answer.good], axis.points[answer.bad]
    if not trial.session.question.checks_lucky_builds or answer.per_build:
        return result
    if _build_ids(trial, good) & _build_ids(trial, bad):  # one build served both sides
        return result

    wanted = _USUAL_BUILDS + tuned.LUCKY_BUILDS
    if _newer_end_counts_as_one(trial, result):
        wanted -= 1
    outcomes = [trial.outcome(probes, tuned.BUILD_ODDS) for probes in trial.builds_at(good)]
    passing = outcomes.count("passes")
    is_one_commit = axis.kind == "commits" and answer.verdict == "found"
    if SetAside.REUSED_BUILD in answer.set_aside:  # what looked like a stale build may be luck
        wanted += 1
    elif is_one_commit and not axis.moves_installs:
        in_place = _build_in_place(trial, good, bad, wanted - _USUAL_BUILDS)
        if in_place.next_job:
            return result.with_due(Due(Doubt.BUILDS_VARY, in_place.next_job))
        passing += in_place.passes
        if in_place.misled:
            wanted += 2  # the build was either stale, or shows the very luck that is looked for
            result = result.with_notes(Note(NoteKind.COVERAGE, _MISLED))
    if passing >= wanted or len(outcomes) >= wanted + _SPARE_BUILDS:
        return result

    if outcomes and outcomes[-1] == "open" and trial.session.is_kept(good):
        job = trial.job(good, clean=True)  # the latest build needs more runs
    else:
        job = trial.job(good, clean=True, rebuild=True, reinstall=axis.moves_installs)
    return result.with_due(Due(Doubt.BUILDS_VARY, job))


def _build_ids(trial: Trial, point: Point) -> set[str]:
    return {probe.build for probe in trial.journal.probes_at(point)}


def _newer_end_counts_as_one(trial: Trial, result: Result) -> bool:
    """Whether a passing build at the newer end can stand for one build of the good side.

    For a fix, that is the end's second build. For a break, it is the revert that cured the test,
    unless some probe of that revert failed.
    """
    if result.answer.change == "fixed":
        return result.answer.good < len(result.axis.points) - 1
    has_failed = any(
        trial.outcome([probe], tuned.BUILD_ODDS) == "fails"
        for probe in trial.journal.probes
        if probe.point.reverts and probe.point.reverts[0].commit == trial.bad.commit
    )
    return result.is_the_cause and not has_failed


def _build_in_place(trial: Trial, good: Point, bad: Point, removals: int) -> _InPlaceProgress:
    """See how far the bad side's build has been changed to the good side and back, and go on."""
    passes = 0
    start = bad
    for point, expected in _changes_in_place(good, bad, removals):
        probes = trial.probes_at(point)
        if not probes:
            if not _can_be_changed(trial, start):
                break
            job = trial.job(point, start=start.content, rebuild=True)
            return _InPlaceProgress(passes, next_job=job)
        outcome = trial.outcome(probes, tuned.BUILD_ODDS)
        if outcome == "open":
            if not trial.session.is_kept(point):
                break
            return _InPlaceProgress(passes, next_job=trial.job(point))
        if outcome != expected:
            return _InPlaceProgress(passes, misled=True)
        if outcome == "passes":
            passes += 1
        start = point
    return _InPlaceProgress(passes)


def _changes_in_place(
    good: Point, bad: Point, removals: int
) -> Iterator[tuple[Point, TrialOutcome]]:
    """Yields good, bad, good and so on, each with what the test should do there."""
    for number in range(1, 2 * removals):
        if number % 2:
            yield replace(good, in_place=number), "passes"
        else:
            yield replace(bad, in_place=number), "fails"


def _can_be_changed(trial: Trial, start: Point) -> bool:
    """Whether the build of `start` is still there, and another change to it is worth its time."""
    if trial.session.question.build_only or not trial.session.is_kept(start):
        return False
    if not start.in_place:
        return True
    clean_seconds = max(probe.build_seconds for probe in trial.journal.probes_at(trial.bad))
    change_seconds = max(probe.build_seconds for probe in trial.journal.probes_at(start))
    was_just_put_back = start.commit == trial.bad.commit
    return was_just_put_back or change_seconds < max(_CHEAP_SECONDS, clean_seconds / 2)
