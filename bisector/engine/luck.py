"""Is it the commit, or the build? The good side's two builds may both have been lucky.

Suppose that a bug shows in 70% of builds. A commit after the true culprit then passes twice in a
row one time in eleven, and its neighbour is blamed. So the good side must pass on further builds.
A cure counts as one. The others are made by taking the commit out of the bad side's build, putting
it back and taking it out again, which is cheap and holds all else still. Where that cannot be done,
is dear, or does not follow the commit, as with a Makefile that lacks a dependency, they are clean.
"""

from collections.abc import Iterator
from dataclasses import replace

from bisector.engine.result import Due, Result
from bisector.engine.trial import Trial
from bisector.model import Note, NoteKind, Point
from bisector.probe.job import Job
from bisector.search import constants as tuned
from bisector.search.terms import Doubt, Question, SetAside

_DEAR_SECONDS = 3  # below this, a build is cheap however it is made
_SPARE_BUILDS = 2  # that may show nothing clear before the proof makes do


def proof_builds(question: Question) -> int:
    """To expect for one steady culprit."""
    second = 2 if question.second_build else 0
    return second + (tuned.LUCKY_BUILDS if second and question.doubts_builds else 0)


def with_more_builds(trial: Trial, result: Result) -> Result:
    answer, question = result.answer, trial.session.question
    good, bad = (result.axis.points[at] for at in (answer.good, answer.bad))
    made = [{p.build for p in trial.journal.probes_at(side)} for side in (good, bad)]
    if not question.doubts_builds or answer.per_build or made[0] & made[1]:
        return result

    wanted = 2 + tuned.LUCKY_BUILDS - _passing_builds_at_the_newer_end(trial, result)
    builds = trial.builds_at(good)
    showings = [trial.showing(probes, tuned.BUILD_ODDS) for probes in builds]
    passing = showings.count("passes")
    is_one_commit = result.axis.kind == "commits" and answer.verdict == "found"
    if SetAside.REUSED_BUILD in answer.set_aside:  # it may have been no staleness, but luck
        wanted += 1
    elif is_one_commit and not result.axis.moves_installs:
        changes = _ChangesInPlace(trial, good, bad, wanted - 2)
        if changes.due:
            return replace(result, due=(*result.due, Due(Doubt.BUILDS_VARY, changes.due)))
        passing += changes.removals
        wanted += 2 * changes.misled  # that was either staleness, or the luck that is looked for
        result = result.noted(changes.note)
    if passing >= wanted or len(builds) >= wanted + _SPARE_BUILDS:
        return result
    is_open = showings[-1:] == ["open"] and trial.session.is_kept(good)
    reinstall = result.axis.moves_installs and not is_open
    job = trial.job(good, clean=True, rebuild=not is_open, reinstall=reinstall)
    return replace(result, due=(*result.due, Due(Doubt.BUILDS_VARY, job)))


def _passing_builds_at_the_newer_end(trial: Trial, result: Result) -> int:
    """That of the cure, unless an earlier one of it failed; or for a fix, that end's second."""
    if result.answer.change == "fixed":
        return int(result.answer.good < len(result.axis.points) - 1)
    cures = [probe for probe in trial.journal.probes if probe.point.reverts]
    cures = [probe for probe in cures if probe.point.reverts[0].commit == trial.bad.commit]
    is_spotless = all(trial.showing([probe], tuned.BUILD_ODDS) != "fails" for probe in cures)
    return int(result.is_the_cause and is_spotless)


class _ChangesInPlace:
    """How far it has got to change the bad side's build into the good side's, and back."""

    def __init__(self, trial: Trial, good: Point, bad: Point, wanted: int) -> None:
        self.removals = 0  # after which it passed
        self.misled = False  # the test did not follow one of the changes
        self.due: Job | None = None
        self._trial = trial
        start = bad
        for point, expected in self._changes(good, bad, wanted):
            if not (probes := trial.probes_at(point)):
                if self._can_change(start):
                    self.due = trial.job(point, start=start.content, rebuild=True)
                return
            showing = trial.showing(probes, tuned.BUILD_ODDS)
            if showing == "open":
                self.due = trial.job(point) if trial.session.is_kept(point) else None
                return
            if showing != expected:
                self.misled = True
                return
            self.removals += expected == "passes"
            start = point

    @property
    def note(self) -> Note | None:
        if self.misled:
            why = "A build in place did not follow the commit, so only clean builds count."
            return Note(NoteKind.COVERAGE, why)
        return None

    @staticmethod
    def _changes(good: Point, bad: Point, removals: int) -> Iterator[tuple[Point, str]]:
        for number in range(1, 2 * removals):
            side, expected = (good, "passes") if number % 2 else (bad, "fails")
            yield replace(side, in_place=number), expected

    def _can_change(self, start: Point) -> bool:
        trial = self._trial
        if trial.session.question.build_only or not trial.session.is_kept(start):
            return False
        if not start.in_place:
            return True
        clean = max(p.build_seconds for p in trial.journal.probes_at(trial.bad))
        last = max(p.build_seconds for p in trial.journal.probes_at(start))
        return start.commit == trial.bad.commit or last < max(_DEAR_SECONDS, clean / 2)
