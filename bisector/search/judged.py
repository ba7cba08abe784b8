"""Applies a person's marks, which come from `bisector mark` or from --ask.

A mark overrules the runs at its point, and bounds where the change can lie. For example, in a
regression with point 3 marked good and point 9 marked bad, only points 3 to 9 are searched.

A mark gives neither a failure rate nor a measurement. So for a flaky test or a metric, the marks
still set those bounds, but the marked points are run like any others.
"""

from dataclasses import replace

from bisector.search.evidence import Evidence
from bisector.search.posterior import Tally
from bisector.search.terms import Question, Runs

# Imaginary passes that lower an observed failure rate, since a few failures in a row may be chance.
_EXTRA_PASSES = 3


def apply_marks(runs: Runs, question: Question, machines: frozenset[str]) -> tuple[Runs, Question]:
    """Returns the runs that still count, and the question with the window that the marks leave."""
    judged = question.judged
    if question.metric:
        broke = judged[max(judged)] or not judged[min(judged)]
        return runs, replace(question, judged={}, window=_window(question, broke))

    question = _with_facts_from_runs(runs, question, machines)
    runs = {run: count for run, count in runs.items() if question.may_run(run.at)}

    evidence = Evidence(runs, question, machines)
    tallies = evidence.tallies
    old_rate, new_rate = tallies[min(tallies)].rate, tallies[max(tallies)].rate
    broke = new_rate > old_rate
    # A pass at the newer end may be chance. So a fix is only believed once the older end has been
    # tried, or if there are both good and bad marks.
    has_both_marks = len(set(judged.values())) == 2
    fixed = old_rate > new_rate and (evidence.is_tried(0) or has_both_marks)
    if broke or fixed:
        question = replace(question, window=_window(question, broke))
    return runs, question


def _with_facts_from_runs(runs: Runs, question: Question, machines: frozenset[str]) -> Question:
    """Adds to the question what only runs can show: how the test fails, and how often."""
    judged = question.judged
    marked_good = {at for at, is_bad in judged.items() if not is_bad}
    believed = {run: count for run, count in runs.items() if run.at not in marked_good}
    evidence = Evidence(believed, replace(question, judged={}), machines)
    where_failing = Tally.sum(tally for tally in evidence.tallies.values() if tally.fails)
    unmarked = (tally for at, tally in evidence.tallies.items() if at not in judged)
    return replace(
        question,
        failure=evidence.failure,  # the window may leave out the end that shows which one is meant
        min_rate_if_bad=where_failing.fails / (where_failing.runs + _EXTRA_PASSES),
        runs_where_judged=any(not tally.unanimous for tally in unmarked),
    )


def _window(question: Question, broke: bool) -> range:
    """Returns the range from the last mark of the old behaviour to the next one of the new."""
    whole = question.window or range(question.size)
    judged = {at: is_bad for at, is_bad in question.judged.items() if at in whole}
    marked_old = [at for at, is_bad in judged.items() if is_bad != broke]
    marked_new = [at for at, is_bad in judged.items() if is_bad == broke]
    first = max((at for at in marked_old if at < whole[-1]), default=whole[0])
    last = min((at for at in marked_new if at > first), default=whole[-1])
    return range(first, last + 1)
