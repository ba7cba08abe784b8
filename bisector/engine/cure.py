"""Is the culprit why the newer end fails? It is reverted there, in that end's kept build.

    the revert ...               then
    cures the test               putting it back must undo that; then the report has the patch
    still fails the same way     a clean build must agree; then the search goes on with it in place
    fails another way            the culprit stands
    conflicts                    two of the commits that changed those lines again are tested

So is the parent of the last such commit. If one passes, the break was mended there, and the search
goes on from that commit. The same is done where the revert applies, but later commits have undone
and redone the change, or moved its submodule again.

If none passes, the culprit is reverted by force. Should the test fail even then, the search goes
on with that in place. It may only find the commit that moved the bug to other lines, so what it
finds counts only if undoing that alone cures the newer end.
"""

from collections.abc import Collection, Sequence
from dataclasses import replace
from functools import cache
from math import ceil
from typing import NamedTuple

from bisector import text
from bisector.axes.base import Axis, Cure
from bisector.axes.reverts import RevertAxis
from bisector.engine.loop import search_axis
from bisector.engine.result import Due, Result
from bisector.engine.session import Session
from bisector.engine.trial import Trial, TrialOutcome
from bisector.model import Culprit, Note, NoteKind, Point, Probe, Remedy
from bisector.probe.job import Job
from bisector.search import constants as tuned
from bisector.search.comparisons import as_min_shift
from bisector.search.terms import Doubt, MetricRules

_MOST_MENDINGS = 2
_LONGEST_RANGE = 8  # commits; each takes a checkout to revert
_BUILDS_IF_THEY_VARY: dict[TrialOutcome, int] = {"fails": 2, "other": 2, "passes": 4, "open": 4}


class Onward(NamedTuple):
    """The culprit is not why the newer end fails. The real one lies on this axis."""

    axis: Axis
    why: str  # said of the earlier culprit


Tried = tuple[Result, Onward | None]


class Cures:
    """Tries culprits' reverts. Each revert is made once, since git may take long over it."""

    def __init__(self, session: Session) -> None:
        self._session = session
        self._cure = cache(lambda axis, culprit: axis.cure(culprit))

    def try_on(self, axis: Axis, test: str, result: Result, culprit: Culprit) -> Tried:
        """At the newer end of `axis`."""
        if not (cure := self._cure(axis, culprit)):
            return result, None
        trial = Trial(self._session, test, (result.other_edge or result).answer, axis.points[-1])
        result, way_on = _try_revert(trial, result, cure)
        if not cure.revert.is_refused or way_on or awaits_cure(result) or culprit.submodule:
            return result, way_on
        forced = self._cure(axis, culprit._replace(by_force=True))
        return _try_by_force(trial, result, forced) if forced else (result, None)

    def look_past(self, axis: Axis, test: str, result: Result) -> Tried:
        """A range has no one commit to revert, but a later commit may have mended any of them."""
        answer, inner = result.answer, result.axis
        candidates = range(answer.before + 1, answer.after + 1)
        if len(candidates) > _LONGEST_RANGE:
            return result, None
        culprits = filter(None, map(inner.culprit_at, candidates))
        if not (cures := [cure for each in culprits if (cure := self._cure(axis, each))]):
            return result, None
        mending = {point.commit for cure in cures for point in cure.maybe_mended}
        mending -= set(inner.candidates(answer.before, answer.after))
        later = [point for point in axis.points if point.commit in mending]
        trial = Trial(self._session, test, (result.other_edge or result).answer, axis.points[-1])
        of_all = cures[0]._replace(maybe_mended=later, before_last=None)
        return _look_for_a_mend(trial, result, of_all) or (result, None)


def _try_revert(trial: Trial, result: Result, cure: Cure) -> Tried:
    culprit, end = cure.point.reverts[0].commit[:12], text.short(trial.bad.commit or "")
    if cure.revert.is_refused:
        if mended := _look_for_a_mend(trial, replace(result, remedy="conflicts"), cure):
            return mended
        return _noted(result, "conflicts", _what_conflicts(cure, end)), None
    # Most moves of a submodule mend nothing, so those wait until the revert has failed.
    if not cure.point.reverts[0].submodule and (mended := _look_for_a_mend(trial, result, cure)):
        return mended
    showing = _showing(trial, cure)
    if isinstance(showing, Job):
        return _with_due(result, showing), None
    if showing == "passes":
        return _cured(trial, result, cure, end), None
    if showing != "fails" or cure.revert.conflicts:
        why = _why_unknown(trial, cure, showing)
        return _noted(result, "unknown", f"With {culprit} reverted, {end} {why}."), None
    result = _noted(result, "does_not_cure", f"Reverting it does not cure the test at {end}.")
    if not cure.with_revert:
        return _look_for_a_mend(trial, result, cure) or (result, None)
    why = f"but reverting it does not cure {end}, so the search went on with that revert in place"
    return result, Onward(cure.with_revert(), why)


def _try_by_force(trial: Trial, result: Result, cure: Cure) -> Tried:
    """It leaves no patch, since later work is undone too."""
    is_measured, end = trial.session.question.metric, text.short(trial.bad.commit or "")
    probes = trial.probes_at(cure.point)
    if cure.revert.is_refused or (not is_measured and _showing_of(trial, probes) == "other"):
        return result, None
    showing = _showing(trial, cure)
    if isinstance(showing, Job):
        return _with_due(result, showing), None
    if showing == "passes":
        note = Note(NoteKind.REMEDY, f"With it reverted by force, {end} passes.")
        return replace(result, is_the_cause=True).noted(note), None
    if showing == "other" or not cure.with_revert:
        return result, None
    doubt = f"With it reverted by force, {end} still fails. There may be a second cause."
    why = f"but undoing it does not cure {end}, so the search went on with it undone"
    return result.noted(Note(NoteKind.WARNING, doubt)), Onward(cure.with_revert(), why)


def _showing(trial: Trial, cure: Cure) -> TrialOutcome | Job:
    """What the reverted newer end does, or the job that it takes to tell."""
    question, point = trial.session.question, cure.point
    if not cure.revert.diff:
        return "fails"
    if question.metric:
        return _measured(trial, point, question.metric)
    if trial.answer.per_build:
        return _showing_by_build(trial, point)
    if not (probes := trial.probes_at(point)):
        return _first_build(trial, cure) if question.builds else trial.job(point)
    clean = trial.clean_probes_at(point)
    showing = trial.showing(clean or probes, tuned.CURE_ODDS)
    if showing == "open":
        return trial.job(point)
    is_the_good_side = [each.commit for each in point.reverts] == [trial.bad.commit]
    if clean or (showing == "passes" and is_the_good_side):  # that is built clean anyway
        return showing
    if showing == "passes":
        again = _with_it_put_back(trial, point)
        if again == "fails":
            return "passes"
        if isinstance(again, Job):
            return again
    return trial.job(point, clean=True, rebuild=True)


def _with_it_put_back(trial: Trial, reverted: Point) -> TrialOutcome | Job:
    """In the build that the revert has cured, since any rebuild at all might have done that."""
    again = replace(trial.bad, in_place=1, put_back=reverted.reverted)
    if not (probes := trial.probes_at(again)):
        is_kept = trial.session.is_kept(reverted)
        return trial.job(again, start=reverted.content, rebuild=True) if is_kept else "other"
    showing = trial.showing(probes, tuned.BUILD_ODDS)
    return trial.job(again) if showing == "open" and trial.session.is_kept(again) else showing


def _first_build(trial: Trial, cure: Cure) -> Job:
    """In the newer end's own clean build, or a copy of it. If neither is left, from nothing.

    A build that has been at other commits will not do: what is left of those can pass for a cure.
    """
    newest = trial.bad.content
    has_been_away = any(b.content == newest and not b.clean for b in trial.session.executor.kept)
    reads = trial.journal.reads
    if has_been_away or any(path in reads or not reads for path in cure.revert.beyond_make):
        return trial.job(cure.point, clean=True)
    return trial.job(cure.point, start=newest, rebuild=True)


def _showing_by_build(trial: Trial, point: Point) -> TrialOutcome | Job:
    """Where builds vary, one may pass by luck, and one may fail by a mishap."""
    showings = [trial.showing(probes, tuned.CURE_ODDS) for probes in trial.builds_at(point)]
    if showings[-1:] == ["open"] and trial.session.is_kept(point):
        return trial.job(point, clean=True)
    for showing, enough in _BUILDS_IF_THEY_VARY.items():
        if showings.count(showing) >= enough:
            return "other" if showing == "open" else showing
    return trial.job(point, clean=True, rebuild=True)


def _measured(trial: Trial, point: Point, metric: MetricRules) -> TrialOutcome | Job:
    """The two builds are measured in turn, so the newer end's must stay as it is."""
    if not trial.clean_probes_at(point):
        return trial.job(point, clean=True, reserved=frozenset({trial.bad.content}))
    axis, question = RevertAxis(trial.bad, point), replace(trial.session.question, metric=metric)
    question = replace(question, second_build=False, confirm_clean=False, proves=False)
    answer = search_axis(trial.session, axis, {trial.test: None}, question)[trial.test].answer
    if answer.verdict == "found" and answer.change == "fixed":
        return "passes"
    return "fails" if answer.verdict == "no_change" else "other"


def _cured(trial: Trial, result: Result, cure: Cure, end: str) -> Result:
    commits = [each.commit[:12] for each in cure.point.reverts]
    patch = f"revert-{'-'.join(commits)}.patch"
    (trial.journal.logs / patch).write_bytes(cure.revert.diff)
    others = f" together with {' and '.join(commits[1:])}" if commits[1:] else ""
    effect = "takes back its shift" if trial.session.question.metric else "cures the test"
    note = f"Reverting it{others} {effect} at {end}."
    if not trial.clean_probes_at(cure.point):
        note += " That was in a kept build; `bisector verify` tries a clean one."
    cured = _noted(result, "cures", note)
    return replace(cured, patch=patch, is_the_cause=True)


def _why_unknown(trial: Trial, cure: Cure, showing: TrialOutcome) -> str:
    if showing == "fails":
        return f"still fails, but the revert had to leave out {_files(cure)}"
    obstacle = trial.journal.obstacle(cure.point, trial.test)
    reason = f": {obstacle.brief}" if obstacle else ""
    return f"can neither show a cure nor rule one out{reason}"


def _look_for_a_mend(trial: Trial, result: Result, cure: Cure) -> Tried | None:
    marked = trial.session.said(result.axis)
    for point in _likeliest_mendings(cure, marked):
        if _is_mended_at(trial, point) == "other":
            point = _further_on(cure.since(point.commit or ""), marked) or point
        if isinstance(showing := _is_mended_at(trial, point), Job):
            return _with_due(result, showing), None
        if showing == "passes" and point.commit:
            recovers = "is good" if trial.session.question.metric else "passes"
            where = point.label if point.reverts else point.commit[:12]
            why = f"but it {recovers} again at {where}, so the search went on from there"
            return result, Onward(cure.since(point.commit), why)
    return None


def _is_mended_at(trial: Trial, point: Point) -> TrialOutcome | Job:
    """A metric must be nearer to the older end's than to the newer end's."""
    if metric := trial.session.question.metric:
        halfway = as_min_shift(abs(trial.answer.overall_shift) / 2)
        return _measured(trial, point, metric._replace(min_shift=halfway))
    # The search may have been here with a stale build, which would hide the mend.
    showing = _showing_of(trial, trial.clean_probes_at(point))
    if showing != "fails" and trial.answer.per_build:
        return _showing_by_build(trial, point)
    return trial.job(point, clean=True) if showing == "open" else showing


def _what_conflicts(cure: Cure, end: str) -> str:
    unshown = f"A revert conflicts with {end} in {_files(cure)}, so there is no patch."
    if len(cure.maybe_mended) > _MOST_MENDINGS:
        later = text.count(len(cure.maybe_mended), "later commit")
        unshown += f" Only {_MOST_MENDINGS} points among the {later} on those lines were tried."
    return unshown


def _showing_of(trial: Trial, probes: list[Probe]) -> TrialOutcome:
    return trial.showing(probes, tuned.CURE_ODDS) if probes else "open"


def _further_on(since: Axis, marked: Collection[Point]) -> Point | None:
    """In place of a commit that gives no result: one that is an eighth of the way on."""
    newest = len(since.points) - 1  # left out, since it is known to fail
    later = range(ceil(newest / 8), newest)
    allowed = (since.points[index] for index in later if index not in since.skipped)
    return next((point for point in allowed if point.content not in marked), None)


def _likeliest_mendings(cure: Cure, marked: Collection[Point]) -> Sequence[Point]:
    """The first, and a commit just before the last, since the last may be what broke it again."""
    points = [point for point in cure.maybe_mended if point.content not in marked]
    parents = [point for point in [cure.before_last] if point and point.content not in marked]
    if len(points) <= _MOST_MENDINGS:
        return [*points, *parents]
    return [points[0], *(parents or [points[-2]])]


def _files(cure: Cure) -> str:
    return ", ".join(text.abridged(cure.revert.conflicts, 3))


def awaits_cure(result: Result) -> tuple[Due, ...]:
    return tuple(each for each in result.due if each.doubt is Doubt.NOT_THE_CAUSE)


def _with_due(result: Result, job: Job) -> Result:
    return replace(result, due=(*result.due, Due(Doubt.NOT_THE_CAUSE, job)))


def _noted(result: Result, remedy: Remedy, note: str) -> Result:
    return replace(result, remedy=remedy).noted(Note(NoteKind.REMEDY, note))
