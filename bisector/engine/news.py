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
    """Describes the open range for `status`. `shares` are the chances of its likeliest points."""
    sides = so_far.before, so_far.after
    count = axis.count_candidates(*sides)
    alike = what_ends_do(so_far)
    return RangeLeft(
        tuple(tests),
        axis.kind,
        axis.label(so_far.before),
        axis.label(so_far.after),
        count,
        tuple(axis.candidates(*sides)) if count <= _MOST_CANDIDATES else (),
        () if alike else tuple(_suspect(axis, index, share) for index, share in shares.items()),
        alike,
    )


def _suspect(axis: Axis, index: int, share: float) -> Suspect:
    commit = axis.describe(index)
    return Suspect(axis.names[index], round(share, 4), commit.subject if commit else "")


def what_ends_do(so_far: Answer) -> str:
    """Returns a verb such as "pass" if both ends have been run and behave alike, or else ""."""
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
        return "The search waits for a person's verdict."
    return f"The budget ran out. To go on, run the same command with a larger {flag}."


def unchecked_reuse(so_far: Answer, runs: Runs) -> str:
    """Returns a warning if a side of the range was only tested on reused builds, or else ""."""
    reused = {run.at for run in runs if not run.clean} - {run.at for run in runs if run.clean}
    if reused.isdisjoint([so_far.before, so_far.after]):
        return ""
    return "No clean build has checked this yet. If the reused builds are stale, it is wrong."


def disagreement(label: str, answer: Answer) -> str:
    if answer.per_build:
        return f"Two builds of {label} behave differently, so each build now counts only once."
    return f"Of the builds of {label}, some gave a result and some did not."


def ruling_out(axis: Axis, tests: Sequence[str], so_far: Answer, question: Question) -> str:
    """Explains why the same points are run again and again."""
    subject = _named(tests)
    at_ends = text.at_both(axis.label(so_far.before), axis.label(so_far.after))
    if question.metric:
        return f"Measuring {subject} {at_ends} in turn, until a shift shows or is ruled out."
    if so_far.change:
        fails = sum(seen.fails for seen in so_far.seen.values())
        passes = sum(seen.passes for seen in so_far.seen.values())
        if min(fails, passes) == 1:
            odd = "failed" if fails == 1 else "passed"
            return f"Only one run has {odd} so far. Repeating {subject}, to see if that recurs."
        return f"Repeating {subject} on the side that passes, since the failure may be rare."
    old, new = (so_far.seen.get(end, Seen()) for end in (so_far.before, so_far.after))
    if old.fails + new.fails and old.passes + new.passes:
        return f"Some runs pass and some fail. Repeating {subject} {at_ends}, to compare the rates."

    rate = question.min_build_rate if so_far.per_build else question.min_rate
    done = old.builds + new.builds if so_far.per_build else old.runs + new.runs
    left = max(1, 2 * runs_to_rule_out(rate, question.confidence) - done)
    more = text.count(left, "more build" if so_far.per_build else "more run")
    usual, rare = ("fails", "pass") if new.fails else ("passes", "failure")
    aim = "make sure" if rate == 1 else f"rule out a {rare} rate of {rate * 100:g}%"
    message = f"So far, {subject} {usual} {at_ends}. Up to {more} will {aim}."
    return f"{message} {axis.advice_if_ends_fail}".strip() if new.fails else message


def likely(result: Result, tests: Sequence[str]) -> str:
    """Announces the likely answer, before the proof."""
    axis, answer, subject = result.axis, result.answer, _named(tests)
    if answer.verdict == "found":
        commit = axis.describe(answer.after)
        culprit = text.short(axis.names[answer.after])
        if commit:
            culprit += f" ({commit.subject})"
        news = f"Likely culprit: {culprit}, for {subject}"
    elif answer.change:
        news = f"Most likely, {subject} changed {axis.span(answer.before, answer.after)}"
    elif answer.verdict == "untestable":
        news = f"It seems that {subject} cannot be tested {axis.span(answer.before, answer.after)}"
    else:
        at_ends = text.at_both(axis.label(answer.before), axis.label(answer.after))
        news = f"It seems that {subject} behaves the same {at_ends}"
    return f"{news}. Experiments follow, to make sure."


def _named(tests: Sequence[str]) -> str:
    """Names the tests in the singular, so that one verb suits any number of them."""
    if len(tests) == 1:
        return "the test" if tests[0] == "test" else f"the test {tests[0]}"
    return f"each of {len(tests)} tests ({tests[0]} and others)"
