"""Checks that the culprit is why the newer end fails, by reverting it there.

A test can break, be fixed, and break again, and a search may land on the first break:

    pass  pass  FAIL  FAIL  pass  pass  FAIL  FAIL
                ^ the likely culprit    ^ why the newer end fails

So the culprit is reverted on the newer end, in that end's kept build if possible.

    if the revert ...           then
    cures the test              putting the commit back must break it again; the report has a patch
    still fails the same way    a clean build must agree; the search goes on with the revert applied
    fails in another way        the culprit stands
    conflicts                   some of the later commits that changed those lines are tested

If the test passes at such a later commit, the break was fixed there, and the search goes on from
that commit. The same check is made where the revert applies, but later commits have undone and
redone the change, or have moved its submodule again.

If the revert conflicts and no later commit passes, the culprit is reverted by force. Should the
test fail even then, the search goes on with that revert in place. It may only find the commit that
moved the bug to other lines, so its answer counts only if reverting that alone cures the newer end.

A function here that needs another probe returns the `Job` for it, and is called again afterwards.
"""

from collections.abc import Collection, Sequence
from dataclasses import replace
from functools import cache
from math import ceil
from typing import NamedTuple

from bisector import text
from bisector.axes.base import Axis, Cure
from bisector.axes.reverts import RevertAxis
from bisector.conclusions import Note, NoteKind
from bisector.engine.loop import search_axis
from bisector.engine.result import Due, Result
from bisector.engine.session import Session
from bisector.engine.trial import Trial, TrialOutcome
from bisector.model import Culprit, Point, Probe, Remedy
from bisector.probe.job import Job
from bisector.search import constants as tuned
from bisector.search.comparisons import as_min_shift
from bisector.search.terms import Doubt, MetricRules

_MOST_FIXES_TESTED = 2  # of the later commits that may have fixed the break; each takes a build
_LONGEST_RANGE = 8  # the most candidates that are all reverted; each takes a checkout
# Where builds of one point differ: how many must show an outcome before it is believed.
_BUILDS_TO_BELIEVE: dict[TrialOutcome, int] = {"fails": 2, "other": 2, "passes": 4, "open": 4}


class Onward(NamedTuple):
    """Where to search next, since the culprit so far is not why the newer end fails."""

    axis: Axis
    why: str  # ends the sentence "The test also broke at <that culprit>, ..."


Checked = tuple[Result, Onward | None]  # the result with what a check has added, and the way on


class Cures:
    """Tries the reverts of culprits. Each revert is made only once, since git may be slow at it."""

    def __init__(self, session: Session) -> None:
        self._session = session
        self._cure = cache(lambda axis, culprit: axis.cure(culprit))

    def try_on(self, axis: Axis, test: str, result: Result, culprit: Culprit) -> Checked:
        """Reverts the culprit on the newer end of `axis`, by force if nothing else tells."""
        cure = self._cure(axis, culprit)
        if not cure:
            return result, None
        trial = self._trial_at_newer_end(axis, test, result)
        result, onward = _try_revert(trial, result, cure)
        if not cure.revert.is_refused or onward or due_for_cure(result) or culprit.submodule:
            return result, onward
        forced = self._cure(axis, culprit._replace(by_force=True))
        if not forced:
            return result, None
        return _try_by_force(trial, result, forced)

    def check_range(self, axis: Axis, test: str, result: Result) -> Checked:
        """Looks for a later commit that fixed any candidate of a short range.

        A range has no single commit to revert, so this is the only check that it gets.
        """
        answer = result.answer
        candidates = range(answer.before + 1, answer.after + 1)
        if len(candidates) > _LONGEST_RANGE:
            return result, None
        culprits = filter(None, map(result.axis.culprit_at, candidates))
        cures = [cure for culprit in culprits if (cure := self._cure(axis, culprit))]
        if not cures:
            return result, None
        fixing = {point.commit for cure in cures for point in cure.possible_fixes}
        fixing -= set(result.axis.candidates(answer.before, answer.after))
        possible_fixes = [point for point in axis.points if point.commit in fixing]
        combined = cures[0]._replace(possible_fixes=possible_fixes, parent_of_last=None)
        trial = self._trial_at_newer_end(axis, test, result)
        return _look_for_a_fix(trial, result, combined) or (result, None)

    def _trial_at_newer_end(self, axis: Axis, test: str, result: Result) -> Trial:
        return Trial(self._session, test, result.latest_answer, axis.points[-1])


def due_for_cure(result: Result) -> tuple[Due, ...]:
    """Returns the probes that the check of this result's revert still waits for."""
    return tuple(due for due in result.due if due.doubt is Doubt.NOT_THE_CAUSE)


def _try_revert(trial: Trial, result: Result, cure: Cure) -> Checked:
    """Tries an ordinary revert, and act on it as the table at the top of this module says."""
    culprit = cure.point.reverts[0]
    end = _newer_end_label(trial)
    if cure.revert.is_refused:
        if fixed := _look_for_a_fix(trial, replace(result, remedy="conflicts"), cure):
            return fixed
        return _with_remedy(result, "conflicts", _conflict_message(cure, end)), None
    # Most moves of a submodule fix nothing, so those are tested only once the revert has failed.
    if not culprit.submodule and (fixed := _look_for_a_fix(trial, result, cure)):
        return fixed

    outcome = _outcome_of_revert(trial, cure)
    if isinstance(outcome, Job):
        return _waiting_for(result, outcome), None
    if outcome == "passes":
        return _as_cured(trial, result, cure), None
    if outcome != "fails" or cure.revert.conflicts:
        note = f"With {culprit.commit[:12]} reverted, {end} {_why_unknown(trial, cure, outcome)}."
        return _with_remedy(result, "unknown", note), None

    note = f"Reverting it does not cure the test at {end}."
    result = _with_remedy(result, "does_not_cure", note)
    if not cure.axis_with_revert:
        return _look_for_a_fix(trial, result, cure) or (result, None)
    why = f"but reverting it does not cure {end}, so the search went on with that revert in place"
    return result, Onward(cure.axis_with_revert(), why)


def _try_by_force(trial: Trial, result: Result, cure: Cure) -> Checked:
    """Tries a revert that overrides conflicts. It leaves no patch, as it undoes later work too."""
    if cure.revert.is_refused:
        return result, None
    is_measured = trial.session.question.metric
    if not is_measured and _outcome_so_far(trial, trial.probes_at(cure.point)) == "other":
        return result, None

    outcome = _outcome_of_revert(trial, cure)
    if isinstance(outcome, Job):
        return _waiting_for(result, outcome), None
    end = _newer_end_label(trial)
    if outcome == "passes":
        effect = "loses the shift" if is_measured else "passes"
        note = Note(
            NoteKind.REMEDY, f"{end} {effect} if the revert also discards the later changes."
        )
        return replace(result, is_the_cause=True).with_notes(note), None
    if outcome == "other" or not cure.axis_with_revert:
        return result, None
    effect = "keeps the shift" if is_measured else "still fails"
    warning = f"With it reverted over later changes, {end} {effect}. There may be a second cause."
    why = f"but undoing it does not cure {end}, so the search went on with it undone"
    return result.with_notes(Note(NoteKind.WARNING, warning)), Onward(cure.axis_with_revert(), why)


def _outcome_of_revert(trial: Trial, cure: Cure) -> TrialOutcome | Job:
    """Returns what the test does on the reverted newer end, or the next job needed to tell."""
    question, point = trial.session.question, cure.point
    if not cure.revert.diff:  # the revert changes nothing
        return "fails"
    if question.metric:
        return _outcome_of_metric(trial, point, question.metric)
    if trial.answer.per_build:
        return _outcome_of_several_builds(trial, point)

    probes = trial.probes_at(point)
    if not probes:
        return _first_build(trial, cure) if question.builds else trial.job(point)
    clean_probes = trial.clean_probes_at(point)
    outcome = trial.outcome(clean_probes or probes, tuned.CURE_ODDS)
    if outcome == "open":
        return trial.job(point)
    if clean_probes:
        return outcome

    # So far there is only a reused build, which may be stale.
    if outcome == "passes":
        if [each.commit for each in point.reverts] == [trial.bad.commit]:
            return "passes"  # this revert is the culprit's good side, which is built clean anyway
        put_back = _outcome_with_culprit_put_back(trial, point)
        if put_back == "fails":
            return "passes"
        if isinstance(put_back, Job):
            return put_back
    return trial.job(point, clean=True, rebuild=True)


def _outcome_with_culprit_put_back(trial: Trial, reverted: Point) -> TrialOutcome | Job:
    """Undoes the revert in the build that it cured, since any rebuild might have cured it."""
    put_back = replace(trial.bad, in_place=1, put_back=reverted.reverted)
    probes = trial.probes_at(put_back)
    if not probes:
        if not trial.session.is_kept(reverted):
            return "other"
        return trial.job(put_back, start=reverted.content, rebuild=True)
    outcome = trial.outcome(probes, tuned.BUILD_ODDS)
    if outcome == "open" and trial.session.is_kept(put_back):
        return trial.job(put_back)
    return outcome


def _first_build(trial: Trial, cure: Cure) -> Job:
    """Returns the job that builds the revert: in the newer end's clean build if that is safe.

    A build that has been at other commits will not do, since their leftovers can pass for a cure.
    Nor will any kept build, if the revert makes a change that `make` would not notice.
    """
    newest = trial.bad.content
    kept = trial.session.executor.kept
    has_leftovers = any(build.content == newest and not build.clean for build in kept)
    reads = trial.journal.reads
    may_go_unnoticed = any(
        not reads or path in reads for path in cure.revert.missed_by_incremental_build
    )
    if has_leftovers or may_go_unnoticed:
        return trial.job(cure.point, clean=True)
    return trial.job(cure.point, start=newest, rebuild=True)


def _outcome_of_several_builds(trial: Trial, point: Point) -> TrialOutcome | Job:
    """Judges a point where builds vary, so that one may pass by luck or fail by a mishap."""
    outcomes = [trial.outcome(probes, tuned.CURE_ODDS) for probes in trial.builds_at(point)]
    if outcomes and outcomes[-1] == "open" and trial.session.is_kept(point):
        return trial.job(point, clean=True)
    for outcome, enough in _BUILDS_TO_BELIEVE.items():
        if outcomes.count(outcome) >= enough:
            return "other" if outcome == "open" else outcome
    return trial.job(point, clean=True, rebuild=True)


def _outcome_of_metric(trial: Trial, point: Point, metric: MetricRules) -> TrialOutcome | Job:
    """Compares a point's metric with the newer end's. "passes" means that the point is better."""
    if not trial.clean_probes_at(point):
        # The two builds are measured in turn, so the newer end's must stay as it is.
        return trial.job(point, clean=True, reserved=frozenset({trial.bad.content}))
    question = replace(
        trial.session.question, metric=metric, second_build=False, confirm_clean=False, proves=False
    )
    axis = RevertAxis(trial.bad, point)
    answer = search_axis(trial.session, axis, {trial.test: None}, question)[trial.test].answer
    if answer.verdict == "found" and answer.change == "fixed":
        return "passes"
    return "fails" if answer.verdict == "no_change" else "other"


def _outcome_so_far(trial: Trial, probes: list[Probe]) -> TrialOutcome:
    return trial.outcome(probes, tuned.CURE_ODDS) if probes else "open"


def _look_for_a_fix(trial: Trial, result: Result, cure: Cure) -> Checked | None:
    """Tests the later commits that may have fixed the break. Returns None if none passes."""
    marked = trial.session.marks(result.axis)
    for point in _likeliest_fixes(cure, marked):
        if _outcome_at_possible_fix(trial, point) == "other":
            point = _stand_in(cure.axis_since(point.commit or ""), marked) or point
        outcome = _outcome_at_possible_fix(trial, point)
        if isinstance(outcome, Job):
            return _waiting_for(result, outcome), None
        if outcome == "passes" and point.commit:
            recovers = "is good" if trial.session.question.metric else "passes"
            where = point.label if point.reverts else point.commit[:12]
            why = f"but it {recovers} again at {where}, so the search went on from there"
            return result, Onward(cure.axis_since(point.commit), why)
    return None


def _likeliest_fixes(cure: Cure, marked: Collection[Point]) -> Sequence[Point]:
    """Chooses which of the possible fixes to test, leaving out those that a person has marked.

    Of many, these are the first and one just before the last, which may have broken the test again.
    """
    fixes = [point for point in cure.possible_fixes if point.content not in marked]
    parent = cure.parent_of_last
    if parent and parent.content in marked:
        parent = None
    if len(fixes) > _MOST_FIXES_TESTED:
        return [fixes[0], parent or fixes[-2]]
    return [*fixes, parent] if parent else fixes


def _outcome_at_possible_fix(trial: Trial, point: Point) -> TrialOutcome | Job:
    """Returns what the test does at a later commit, or the next job needed to tell.

    A metric passes if it is nearer to the older end's value than to the newer end's.
    """
    if metric := trial.session.question.metric:
        halfway = as_min_shift(abs(trial.answer.overall_shift) / 2)
        return _outcome_of_metric(trial, point, metric._replace(min_shift=halfway))
    # The search may have been here with a stale build, which would hide the fix.
    outcome = _outcome_so_far(trial, trial.clean_probes_at(point))
    if outcome != "fails" and trial.answer.per_build:
        return _outcome_of_several_builds(trial, point)
    return trial.job(point, clean=True) if outcome == "open" else outcome


def _stand_in(axis: Axis, marked: Collection[Point]) -> Point | None:
    """Returns a point an eighth of the way along `axis`, for when its start gives no result."""
    newest = len(axis.points) - 1  # left out, since it is known to fail
    for index in range(ceil(newest / 8), newest):
        if index not in axis.skipped and axis.points[index].content not in marked:
            return axis.points[index]
    return None


def _as_cured(trial: Trial, result: Result, cure: Cure) -> Result:
    """Saves the revert as a patch among the logs, and records in the result that it is a cure."""
    commits = [each.commit[:12] for each in cure.point.reverts]
    patch = f"revert-{'-'.join(commits)}.patch"
    (trial.journal.logs / patch).write_bytes(cure.revert.diff)
    others = f" together with {' and '.join(commits[1:])}" if commits[1:] else ""
    effect = "cures the test"
    if trial.session.question.metric:
        effect = "undoes its shift"
    elif trial.session.question.build_only:
        effect = "fixes the build"
    note = f"Reverting it{others} {effect} at {_newer_end_label(trial)}."
    if not trial.clean_probes_at(cure.point):
        note += " That build was incremental. To check on a clean one, run `bisector verify`."
    return replace(_with_remedy(result, "cures", note), patch=patch, is_the_cause=True)


def _waiting_for(result: Result, job: Job) -> Result:
    return result.with_due(Due(Doubt.NOT_THE_CAUSE, job))


def _with_remedy(result: Result, remedy: Remedy, note: str) -> Result:
    return replace(result, remedy=remedy).with_notes(Note(NoteKind.REMEDY, note))


def _why_unknown(trial: Trial, cure: Cure, outcome: TrialOutcome) -> str:
    """Returns the end of the sentence "With <the culprit> reverted, <the newer end> ..."."""
    if outcome == "fails":
        return f"still fails, but the revert had to leave out {_conflicting_files(cure)}"
    obstacle = trial.journal.obstacle(cure.point, trial.test)
    reason = f": {obstacle.brief}" if obstacle else ""
    return f"does not show whether that helps{reason}"


def _conflict_message(cure: Cure, end: str) -> str:
    message = f"A revert conflicts with {end} in {_conflicting_files(cure)}, so there is no patch."
    if len(cure.possible_fixes) > _MOST_FIXES_TESTED:
        message += (
            f" {len(cure.possible_fixes)} later commits change the same lines. The test was tried"
            f" at only {_MOST_FIXES_TESTED} of them, to see if it was fixed and broken again."
        )
    return message


def _conflicting_files(cure: Cure) -> str:
    return ", ".join(text.abridged(cure.revert.conflicts, 3))


def _newer_end_label(trial: Trial) -> str:
    return text.short(trial.bad.commit or "")
