"""What the user is told while the search is still under way."""

from collections.abc import Mapping, Sequence

from bisector import text
from bisector.axes.base import Axis
from bisector.engine.result import Result
from bisector.search.no_change import runs_to_rule_out
from bisector.search.terms import Answer, Question, Runs, Seen
from bisector.storage.entries import RangeLeft, Suspect

_MOST_CANDIDATES = 300  # of a range that is still open


def range_left(
    axis: Axis, tests: Sequence[str], so_far: Answer, shares: Mapping[int, float]
) -> RangeLeft:
    sides = so_far.before, so_far.after
    count = axis.count_candidates(*sides)
    alike = what_ends_do(so_far)
    suspects = (
        Suspect(
            axis.names[at], round(share, 4), each.subject if (each := axis.describe(at)) else ""
        )
        for at, share in shares.items()
    )
    return RangeLeft(
        tuple(tests),
        axis.kind,
        axis.label(so_far.before),
        axis.label(so_far.after),
        count,
        tuple(axis.candidates(*sides)) if count <= _MOST_CANDIDATES else (),
        () if alike else tuple(suspects),
        alike,
    )


def what_ends_do(so_far: Answer) -> str:
    """Empty unless both have been run, and nothing tells them apart."""
    ends = [so_far.seen.get(end, Seen()) for end in (so_far.before, so_far.after)]
    if so_far.change or not all(end.runs for end in ends):
        return ""
    if so_far.measured:
        return "measure alike"
    if not any(end.fails for end in ends):
        return "pass"
    if not any(end.passes for end in ends):
        return "fail"
    return "are flaky" if all(end.fails and end.passes for end in ends) else ""


def out_of_budget(flag: str) -> str:
    if flag == "--ask":
        return "It waits for a person's verdict."
    return f"The budget ran out. The same command with a larger {flag} goes on."


def unchecked_reuse(so_far: Answer, runs: Runs) -> str:
    """Empty unless a side of the range has been seen in reused builds alone."""
    reused = {run.at for run in runs if not run.clean} - {run.at for run in runs if run.clean}
    if reused.isdisjoint([so_far.before, so_far.after]):
        return ""
    return "No clean build has checked this yet. If the reused builds are stale, it is wrong."


def disagreement(label: str, answer: Answer) -> str:
    if answer.per_build:
        return f"Two builds of {label} behave differently, so each build now counts only once."
    return f"Of the builds of {label}, some gave a result and some did not."


def ruling_out(axis: Axis, tests: Sequence[str], so_far: Answer, question: Question) -> str:
    """Why the same points are run again and again."""
    subject, ends = _named(tests), f"{axis.label(so_far.before)} and {axis.label(so_far.after)}"
    if question.metric:
        return f"{subject}: measuring {ends} in turn, until a shift shows or is ruled out."
    seen = so_far.seen.values()
    fails, passes = sum(each.fails for each in seen), sum(each.passes for each in seen)
    if so_far.change and min(fails, passes) != 1:
        return f"{subject}: repeating the side that passes, since the failure may be rare."
    if so_far.change:
        return f"{subject}: one run went another way than the rest. Repeating, to see if it recurs."
    old, new = (so_far.seen.get(end, Seen()) for end in (so_far.before, so_far.after))
    if old.fails + new.fails and old.passes + new.passes:
        return f"{subject}: both passes and fails. Repeating {ends}, to compare their rates."
    rate = question.min_build_rate if so_far.per_build else question.min_rate
    done = old.builds + new.builds if so_far.per_build else old.runs + new.runs
    left = max(1, 2 * runs_to_rule_out(rate, question.confidence) - done)
    more = text.count(left, "more build" if so_far.per_build else "more run")
    verb, rare = ("fails", "pass") if new.fails else ("passes", "failure")
    message = (
        f"{subject} {verb} at both {ends}. Up to {more} rule out a {rare} rate of {rate * 100:g}%."
    )
    return f"{message} {axis.further_back}".strip() if new.fails else message


def likely(result: Result, tests: Sequence[str]) -> str:
    """The answer, before the builds that confirm it."""
    axis, answer, subject = result.axis, result.answer, _named(tests)
    before, after = axis.label(answer.before), axis.label(answer.after)
    if answer.verdict == "found":
        commit = axis.describe(answer.after)
        what = f"Likely culprit: {after}" + (f" ({commit.subject})" if commit else "")
        what += f", for {subject}"
    elif answer.change:
        what = f"{subject} most likely changed after {before}, up to {after}"
    elif answer.verdict == "untestable":
        what = f"{subject} cannot be tested between {before} and {after}"
    else:
        what = f"{subject} shows no change between {before} and {after}"
    return f"{what}. Experiments follow, to make sure."


def _named(tests: Sequence[str]) -> str:
    return tests[0] + (f" and {len(tests) - 1} more" if len(tests) > 1 else "")
