"""Works out which experiments the likely answers still need, and acts on those that were made.

    the doubt                                 where it is handled, and how
    a point's only build failed by chance     search.proof: build the point again
    the culprit's own branch fixes it         search.proof: test the branch's tip
    a fix's newer end passed by luck          search.proof: repeat the test there
    the newer end fails for another reason    cure: revert the culprit there
    one build went wrong                      search.proof: build both sides again
    commits with equal trees differ           twins: run each side at its own commit
    builds vary                               luck: make more builds of the good side
    the environment has changed               search.proof: run both sides in the new one

If reverting the culprit shows that a later break is why the newer end fails, the search goes on to
that break, whose answer is proved in the same way.

Each review starts from the journal, and not from the review before it, so a search can stop at any
moment and resume.
"""

from collections import defaultdict
from contextlib import suppress
from dataclasses import replace

from bisector.axes.base import Axis, route_note
from bisector.conclusions import Note, NoteKind
from bisector.engine import luck, twins
from bisector.engine.cure import Checked, Cures, Onward, due_for_cure
from bisector.engine.descent import Descent
from bisector.engine.result import Result, Results, Tests
from bisector.engine.session import EvidenceChanged, Session
from bisector.engine.trial import Trial
from bisector.model import Culprit
from bisector.search.terms import Doubt, Failure

_MOST_ONWARD = 3  # the most searches for a later break; each takes as many builds as the first


class Proof:
    """Finds the likely answers, and attaches to each the probes that its proof needs next."""

    def __init__(self, session: Session) -> None:
        self._session = session
        self._descent = Descent(session)
        self._cures = Cures(session)

    def review(self, axis: Axis, tests: Tests, trust_ends: bool = False) -> Results:
        """Returns each test's answer from the journal's runs. It is proven once nothing is due."""
        while True:
            varying_before = set(self._session.varying_tests)
            with suppress(EvidenceChanged):  # from the search that judges a metric's revert
                results = self._review([axis], tests, trust_ends)
                # If more builds have turned out to vary, some answers wrongly took them as alike.
                if self._session.varying_tests <= varying_before:
                    return results

    def _review(self, axes: list[Axis], tests: Tests, trust_ends: bool) -> Results:
        """Reviews the last of `axes`: the user's own, then each that the search went on to."""
        session = self._session
        results = self._descent.locate(axes[-1], tests, trust_ends)
        going_on: dict[Onward, dict[str, Failure | None]] = defaultdict(dict)
        for test, result in results.items():
            results[test], onward = self._with_experiments(axes, test, result)
            if onward and not results[test].due and len(axes) <= _MOST_ONWARD:
                going_on[onward][test] = result.latest_answer.failure

        for onward, still_failing in going_on.items():
            later_results = self._review([*axes, onward.axis], still_failing, trust_ends=False)
            for test, later in later_results.items():
                if session.question.checks_lucky_builds and _fails_when_reverted(
                    results[test], later
                ):
                    session.varying_tests.add(test)
                results_vary = test in twins.unsteady_tests(session.journal)
                results[test] = _choose_answer(results[test], later, onward, results_vary)
        return results

    def _with_experiments(self, axes: list[Axis], test: str, result: Result) -> Checked:
        """Adds the experiments of `cure`, `twins` and `luck` that suit a result's verdict."""
        question, answer = self._session.question, result.answer
        is_marked = answer.before in answer.judged or answer.after in answer.judged
        if not question.proves or question.ask or is_marked:
            return result, None
        trial = Trial(self._session, test, answer, result.axis.points[answer.bad])
        if answer.verdict == "found":
            return self._check_culprit(axes, trial, result)
        if answer.verdict != "range" or answer.behaviour or question.metric:
            return result, None
        onward = None
        if answer.change == "broke":
            result, onward = self._cures.check_range(axes[-1], test, result)
        return luck.with_more_builds(trial, result), onward

    def _check_culprit(self, axes: list[Axis], trial: Trial, result: Result) -> Checked:
        answer, newest = result.answer, axes[-1].points[-1]
        culprit = result.axis.culprit_at(answer.after) if answer.change == "broke" else None
        onward = None
        if culprit:
            if result.due and culprit.commit == newest.commit:
                return result, None  # its revert is the good side, which is still in doubt
            if all(reverted.commit != culprit.commit for reverted in newest.reverts):
                result, onward = self._try_cure(axes, trial.test, result, culprit)
        if self._session.question.metric:
            return result, onward
        result = result.with_due(*twins.due_at_own_commits(trial, result))
        return luck.with_more_builds(trial, result), onward

    def _try_cure(self, axes: list[Axis], test: str, result: Result, culprit: Culprit) -> Checked:
        """Reverts the culprit on the newer end, together with any earlier culprits if need be.

        It is tried by itself first, since an earlier culprit's break may have been fixed anyway.
        """
        if axes[-1].points[-1].reverts:
            alone, _ = self._cures.try_on(axes[0], test, result, culprit)
            if alone.is_the_cause or due_for_cure(alone) or _has_forced_revert(axes[-1]):
                return alone, None
        return self._cures.try_on(axes[-1], test, result, culprit)


def _has_forced_revert(axis: Axis) -> bool:
    return any(each.by_force for each in axis.points[-1].reverts)


def _blame_the_same(earlier: Result, later: Result) -> bool:
    return later.axis.names[later.answer.after] == earlier.axis.names[earlier.answer.after]


def _fails_when_reverted(earlier: Result, later: Result) -> bool:
    """Whether the culprit fails even when reverted, though it then has the good side's files."""
    is_found_again = _blame_the_same(earlier, later) and later.answer.verdict == "found"
    return is_found_again and earlier.remedy == "does_not_cure"


def _choose_answer(earlier: Result, later: Result, onward: Onward, results_vary: bool) -> Result:
    """Returns the onward search's result if it found another break, or else the earlier one."""
    if _fails_when_reverted(earlier, later):
        return _with_warning_on_revert(earlier, results_vary)
    # The later answer may rest on stale builds, so it gets its clean builds before it is dismissed.
    clean_builds = tuple(due for due in later.due if due.doubt is Doubt.ONE_BAD_BUILD)
    is_another_break = later.answer.change == "broke" and not _blame_the_same(earlier, later)
    if later.answer.verdict != "undecided" and not is_another_break:
        return replace(earlier, due=clean_builds)
    # After a forced revert, the later commit may only have moved the bug to other lines.
    is_unconfirmed = later.answer.verdict == "found" and not later.is_the_cause
    if _has_forced_revert(onward.axis) and is_unconfirmed:
        return replace(earlier, due=due_for_cure(later) + clean_builds)
    return replace(later, notes=(_note_on_earlier_break(earlier, onward), *later.notes))


def _note_on_earlier_break(earlier: Result, onward: Onward) -> Note:
    axis, index = earlier.axis, earlier.answer.after
    commit = axis.describe(index)
    name = f"{axis.label(index)} ({commit.subject})" if commit else axis.label(index)
    reverted = axis.points[index].reverted
    lead = f"With {reverted} reverted, the test also breaks" if reverted else "The test also broke"
    return route_note(f"{lead} at {name}, {onward.why}.")


def _with_warning_on_revert(result: Result, results_vary: bool) -> Result:
    """Warns that the culprit fails even when reverted.

    Where results vary, the good side may have passed by luck, so the verdict is withdrawn too.
    """
    notes = tuple(note for note in result.notes if note.kind is not NoteKind.REMEDY)
    result = replace(result, remedy="unknown", notes=notes)
    if results_vary:
        why = "This commit fails even when reverted, and results vary, so the break may be older."
        answer = replace(result.answer, verdict="undecided", confidence=None)
        result = replace(result, answer=answer)
    else:
        why = (
            "No cure could be tried: this commit fails even when reverted. "
            "Check the machine, and that the build takes its files from the checkout."
        )
    return result.with_notes(Note(NoteKind.WARNING, why))
