"""A person's verdicts. They overrule the runs at their points, and bound where the change lies.

"Bad" counts as one failure and no more: it does not say that the test always fails there, and a
rate that seemed higher than it is would make a few passes elsewhere look like proof. Where rates
or ratios have to be measured, the judged points are therefore run like any other.
"""

from collections import Counter
from dataclasses import replace

from bisector.model import JUDGED, Outcome
from bisector.search.constants import STEADY_RUNS
from bisector.search.evidence import Evidence
from bisector.search.terms import Question, Run, Runs

_UNLUCKY_RUNS = 3  # passes added to a rate, since a few failures in a row may be chance


def heeding(runs: Runs, question: Question, machines: frozenset[str]) -> tuple[Runs, Question]:
    """With runs that stand for the verdicts, and the window that they leave."""
    judged = question.judged
    if question.metric:
        broke = judged[max(judged)] or not judged[min(judged)]
        return runs, replace(question, judged={}, window=_window(question, broke))

    believed = {run: count for run, count in runs.items() if judged.get(run.at, True)}
    own = Evidence(believed, question, machines)
    failing = [tally for tally in own.tallies.values() if tally.fails]
    rate = sum(t.fails for t in failing) / (sum(t.runs for t in failing) + _UNLUCKY_RUNS)
    # The window may leave out the end that shows which failure is meant.
    question = replace(question, signature=own.signature, least_rate=rate)
    is_flaky = any(not tally.unanimous for at, tally in own.tallies.items() if at not in judged)

    stated: Counter[Run] = Counter()
    for run, count in runs.items():
        if run.at not in judged or (is_flaky and judged[run.at]):
            stated[run] += count
        elif is_flaky:
            stated[run._replace(outcome=Outcome.PASS, signature="", after_failure=False)] += count
    for at, is_bad in judged.items():
        said = Run(at, Outcome.PASS, machine=min(machines), build=JUDGED)
        failure = said._replace(outcome=Outcome.FAIL, signature=JUDGED)
        stated[failure if is_bad else said] = 1 if is_bad else STEADY_RUNS

    evidence = Evidence(stated, question, machines)
    old, new = (evidence.tallies[end(evidence.tallies)].rate for end in (min, max))
    # A pass at the newer end may be chance, so a fix takes a failure at the older end.
    is_fixed = old > new and (evidence.settled(0) or len({*judged.values()}) == 2)
    if new > old or is_fixed:
        question = replace(question, window=_window(question, broke=new > old))
    return stated, replace(question, judged={}) if is_flaky else question


def _window(question: Question, broke: bool) -> range:
    """From the last point that is judged as the older end is, to the next that is not."""
    whole = question.window or range(question.size)
    judged = {at: is_bad for at, is_bad in question.judged.items() if at in whole}
    first = max((at for at in judged if judged[at] != broke and at < whole[-1]), default=whole[0])
    last = min((at for at in judged if judged[at] == broke and at > first), default=whole[-1])
    return range(first, last + 1)
