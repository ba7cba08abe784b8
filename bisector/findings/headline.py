"""The first line of a finding, such as "broke at commit 4f1c09d2a7be"."""

from bisector import text
from bisector.engine.news import what_ends_do
from bisector.engine.result import Result
from bisector.model import DIFFERS, Outcome
from bisector.search.terms import Seen
from bisector.storage.view import JournalView

_BEHAVIOURS = {"pass": "passes", "fail": "fails", "flaky": "is flaky", None: "measures the same"}


def headline(journal: JournalView, test: str, result: Result, signature: str | None) -> str:
    """Words a result in one line. `signature` is that of the failure on its bad side."""
    axis, answer = result.axis, result.answer
    behaviour = f"the test {_BEHAVIOURS[answer.behaviour]} {_at_both_sides(result)}"
    if result.unnoticed_removal:
        verdict = answer.verdict.replace("_", " ")
        return f"{verdict}: {behaviour}, and also without {result.unnoticed_removal}"
    verb = _verb(result, signature)
    match answer.verdict:
        case "found":
            return f"{verb} {axis.place(answer.after)}"
        case "range":
            return _of_range(journal, test, result, verb)
        case "no_change":
            return f"no change: {behaviour}"
        case "untestable" if _is_absent_everywhere(journal, test):
            return "untestable: the test does not exist at any point that was tried"
        case "untestable":
            return f"untestable: too few {axis.noun}s gave a result"
        case "undecided":
            return f"undecided: {_why_undecided(result, verb)}"


def _is_absent_everywhere(journal: JournalView, test: str) -> bool:
    runs = (run for probe in journal.probes for run in probe.observations if run.test == test)
    return {run.outcome for run in runs} == {Outcome.ABSENT}


def _verb(result: Result, signature: str | None) -> str:
    answer = result.answer
    if answer.measured and answer.change:
        return "got worse" if answer.change == "broke" else "got better"
    if answer.change == "broke" and signature == DIFFERS:
        return "output changed"
    return answer.change or "changed"


def _at_both_sides(result: Result) -> str:
    axis, answer = result.axis, result.answer
    return text.at_both(axis.label(answer.before), axis.label(answer.after))


def _of_range(journal: JournalView, test: str, result: Result, verb: str) -> str:
    axis, answer = result.axis, result.answer
    before, after = axis.label(answer.before), axis.label(answer.after)
    span = axis.span(answer.before, answer.after)
    candidates = len(axis.candidates(answer.before, answer.after))
    if answer.gradual:
        return f"{verb} gradually {span}: no one {axis.noun} did it"
    if why := _why_it_stops_running(journal, test, result):
        return f"stops running {axis.place(answer.unusable[0])} ({why})"
    if result.other_edge and answer.behaviour:
        return f"fails as today since {after}, and in another way as far back as {before}"
    if candidates == 1 and answer.behaviour == "fail":
        return f"fails {text.at(after)}, and cannot be tested before it"
    if answer.behaviour:  # only one side of the change was seen
        verb = "may have broken"
    return f"{verb} in one of {text.count(candidates, axis.noun)} {span}"


def _why_it_stops_running(journal: JournalView, test: str, result: Result) -> str | None:
    """Returns why the runner does not run the test at the point just after its last pass."""
    axis, answer = result.axis, result.answer
    if answer.behaviour != "pass" or not answer.unusable:
        return None
    first_unusable = answer.unusable[0]
    if len(axis.candidates(answer.before, first_unusable)) > 1:
        return None
    obstacle = journal.obstacle(axis.points[first_unusable], test)
    not_run = Outcome.SKIPPED, Outcome.ABSENT, Outcome.NO_RESULT
    return obstacle.brief if obstacle and obstacle.brief in not_run else None


def _why_undecided(result: Result, verb: str) -> str:
    axis, answer = result.axis, result.answer
    if answer.change and axis.count_candidates(answer.before, answer.after) == 1:
        return f"it most likely {verb.removeprefix('output ')} {axis.place(answer.after)}"
    if answer.change:
        span = axis.span(answer.before, answer.after)
        return f"it most likely {verb.removeprefix('output ')} {span}"
    at_both = _at_both_sides(result)
    if not all(answer.seen.get(side, Seen()).runs for side in (answer.before, answer.after)):
        return f"the test does not yet have a result {at_both}"
    if what_ends_do(answer):
        return f"so far, the test behaves the same {at_both}"
    return f"the runs do not yet show whether the test behaves the same {at_both}"
