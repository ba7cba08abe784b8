"""Adds to the likely answers the experiments that they still need, and acts on those made.

    the doubt                              the experiment
    a point's only build failed by chance  search.proof: build it again
    its own branch mends it                search.proof: test the branch's tip
    a fix's newer end passed by luck       search.proof: repeat it
    the newer end fails for another reason cure: revert the culprit there
    one build went wrong                   search.proof: build both sides again
    commits with equal trees differ        twins: run each side at its own commit
    builds vary                            luck: more builds of the good side
    the environment has changed            search.proof: run both sides in today's

Nothing here is remembered: each call reads the journal anew, so a search can stop at any moment.
"""

from collections import defaultdict
from contextlib import suppress
from dataclasses import replace

from bisector.axes.base import Axis, route_note
from bisector.engine import luck, twins
from bisector.engine.cure import Cures, Onward, Tried, awaits_cure
from bisector.engine.descent import Descent
from bisector.engine.result import Result, Results, Tests
from bisector.engine.session import Corrected, Session
from bisector.engine.trial import Trial
from bisector.model import Culprit, Note, NoteKind
from bisector.search.terms import Doubt, Failure

_MOST_ONWARD = 3  # searches after the first; each takes as many builds


class Proof:
    def __init__(self, session: Session) -> None:
        self._session = session
        self._descent = Descent(session)
        self._cures = Cures(session)

    def review(self, axis: Axis, tests: Tests, trust_ends: bool = False) -> Results:
        while True:
            varying = set(self._session.varying)
            with suppress(Corrected):  # a metric's cure is a search too
                results = self._review([axis], tests, trust_ends)
                if self._session.varying <= varying:  # else some answers took builds to be alike
                    return results

    def _review(self, axes: list[Axis], tests: Tests, trust_ends: bool) -> Results:
        """`axes`: the user's own, and each that the search has gone on to since."""
        results = self._descent.locate(axes[-1], tests, trust_ends)
        onward: dict[Onward, dict[str, Failure | None]] = defaultdict(dict)
        for test, result in results.items():
            results[test], way_on = self._with_experiments(axes, test, result)
            if way_on and not results[test].due and len(axes) <= _MOST_ONWARD:
                onward[way_on][test] = (result.other_edge or result).answer.failure
        for way_on, still_failing in onward.items():
            for test, later in self._review([*axes, way_on.axis], still_failing, False).items():
                if self._session.question.doubts_builds and _fails_anyway(results[test], later):
                    self._session.varying.add(test)
                results_vary = test in twins.unsteady_tests(self._session.journal)
                results[test] = _gone_on(results[test], later, way_on, results_vary)
        return results

    def _with_experiments(self, axes: list[Axis], test: str, result: Result) -> Tried:
        question, answer, way_on = self._session.question, result.answer, None
        is_judged = not answer.judged.keys().isdisjoint([answer.before, answer.after])
        if not question.proves or question.ask or is_judged:
            return result, None
        trial = Trial(self._session, test, answer, result.axis.points[answer.bad])
        if answer.verdict == "range" and not (answer.behaviour or question.metric):
            if answer.change == "broke":
                result, way_on = self._cures.look_past(axes[-1], test, result)
            return luck.with_more_builds(trial, result), way_on
        if answer.verdict != "found":
            return result, None
        culprit = result.axis.culprit_at(answer.after) if answer.change == "broke" else None
        if culprit and result.due and culprit.commit == axes[-1].points[-1].commit:
            return result, None  # its revert is the good side, which is still in doubt
        if culprit and all(each.commit != culprit.commit for each in axes[-1].points[-1].reverts):
            result, way_on = self._with_cure(axes, test, result, culprit)
        if question.metric:
            return result, way_on
        result = replace(result, due=(*result.due, *twins.due_at_own_commits(trial, result)))
        return luck.with_more_builds(trial, result), way_on

    def _with_cure(self, axes: list[Axis], test: str, result: Result, culprit: Culprit) -> Tried:
        """By itself first: an earlier culprit that is reverted on the way may be mended anyway."""
        if axes[-1].points[-1].reverts:
            alone, _ = self._cures.try_on(axes[0], test, result, culprit)
            if alone.is_the_cause or awaits_cure(alone) or _is_forced(axes[-1]):
                return alone, None
        return self._cures.try_on(axes[-1], test, result, culprit)


def _is_forced(axis: Axis) -> bool:
    return any(each.by_force for each in axis.points[-1].reverts)


def _is_same(earlier: Result, later: Result) -> bool:
    return later.axis.names[later.answer.after] == earlier.axis.names[earlier.answer.after]


def _fails_anyway(earlier: Result, later: Result) -> bool:
    """The culprit fails even when reverted, though it then has the files of the good side."""
    is_found_again = _is_same(earlier, later) and later.answer.verdict == "found"
    return is_found_again and earlier.remedy == "does_not_cure"


def _gone_on(earlier: Result, later: Result, way_on: Onward, results_vary: bool) -> Result:
    """The later answer, if that search has found another break."""
    axis, answer = earlier.axis, earlier.answer
    is_a_break = later.answer.change == "broke" and not _is_same(earlier, later)
    if _fails_anyway(earlier, later):
        return _failing_without_itself(earlier, results_vary)
    # The later answer may rest on stale builds, and must not be dismissed for that.
    clean_builds = tuple(each for each in later.due if each.doubt is Doubt.ONE_BAD_BUILD)
    if later.answer.verdict != "undecided" and not is_a_break:
        return replace(earlier, due=clean_builds)
    if _is_forced(way_on.axis) and later.answer.verdict == "found" and not later.is_the_cause:
        return replace(earlier, due=awaits_cure(later) + clean_builds)
    commit = axis.describe(answer.after)
    name = axis.label(answer.after) + (f" ({commit.subject})" if commit else "")
    reverts = axis.points[answer.after].reverted
    lead = f"With {reverts} reverted, the test also breaks" if reverts else "The test also broke"
    note = route_note(f"{lead} at {name}, {way_on.why}.")
    return replace(later, notes=(note, *later.notes))


def _failing_without_itself(result: Result, results_vary: bool) -> Result:
    """Where results vary, the good side was only lucky."""
    notes = tuple(note for note in result.notes if note.kind is not NoteKind.REMEDY)
    result = replace(result, remedy="unknown", notes=notes)
    why = (
        "No cure could be tried: this commit fails even when reverted. "
        "Check the machine, and that the build takes its files from the checkout."
    )
    if results_vary:
        why = "This commit fails even when reverted, and results vary, so the break may be older."
        answer = replace(result.answer, verdict="undecided", confidence=None)
        result = replace(result, answer=answer)
    return result.noted(Note(NoteKind.WARNING, why))
