"""A person's verdicts. They overrule the runs at their points, and bound where the change lies.

Where rates or ratios have to be measured, the judged points are run like any other.
"""

from dataclasses import replace

from bisector.search.evidence import Evidence
from bisector.search.posterior import Tally
from bisector.search.terms import Question, Runs

_UNLUCKY_RUNS = 3  # passes added to a rate, since a few failures in a row may be chance


def with_verdicts(
    runs: Runs, question: Question, machines: frozenset[str]
) -> tuple[Runs, Question]:
    """The runs that still count, and the window that the verdicts leave."""
    judged = question.judged
    if question.metric:
        broke = judged[max(judged)] or not judged[min(judged)]
        return runs, replace(question, judged={}, window=_window(question, broke))

    believed = {run: count for run, count in runs.items() if judged.get(run.at, True)}
    own = Evidence(believed, replace(question, judged={}), machines)
    failing = Tally.sum(tally for tally in own.tallies.values() if tally.fails)
    is_flaky = any(not tally.unanimous for at, tally in own.tallies.items() if at not in judged)
    question = replace(
        question,
        failure=own.failure,  # the window may leave out the end that shows which one is meant
        least_rate=failing.fails / (failing.runs + _UNLUCKY_RUNS),
        runs_where_judged=is_flaky,
    )
    runs = {run: count for run, count in runs.items() if question.may_run(run.at)}

    evidence = Evidence(runs, question, machines)
    old, new = (evidence.tallies[end(evidence.tallies)].rate for end in (min, max))
    # A pass at the newer end may be chance, so a fix takes a failure at the older end.
    is_fixed = old > new and (evidence.settled(0) or len({*judged.values()}) == 2)
    if new > old or is_fixed:
        question = replace(question, window=_window(question, broke=new > old))
    return runs, question


def _window(question: Question, broke: bool) -> range:
    """From the last point that is judged as the older end is, to the next that is not."""
    whole = question.window or range(question.size)
    judged = {at: is_bad for at, is_bad in question.judged.items() if at in whole}
    first = max((at for at in judged if judged[at] != broke and at < whole[-1]), default=whole[0])
    last = min((at for at in judged if judged[at] == broke and at > first), default=whole[-1])
    return range(first, last + 1)
