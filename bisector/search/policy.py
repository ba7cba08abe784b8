"""The entry point of the search: from one test's runs to its verdict, or to its next probes."""

from dataclasses import replace

from bisector.model import Outcome
from bisector.search import failures, judged, stretch
from bisector.search.metric_decision import MetricDecision
from bisector.search.terms import Answer, Question, Reply, Runs, Situation
from bisector.search.trust_ends import TrustEndsDecision
from bisector.search.windows import within


def decide(runs: Runs, question: Question, situation: Situation) -> Reply:
    """Returns the answer to the question, or a request for the runs that it still needs."""
    runs = failures.with_symptoms_merged(runs)
    if question.judged:
        runs, question = judged.apply_marks(runs, question, situation.machines)
    window = question.window
    if window:
        runs_in_window, narrowed = within(window, runs, question)
        reply = _search(runs_in_window, narrowed, situation)
    else:
        reply = _search(runs, question, situation)

    if isinstance(reply, Answer):
        return reply if question.runs_where_judged else replace(reply, judged=question.judged)
    if window:
        start = max(reply.relevant.start, window.start)
        stop = min(reply.relevant.stop, window.stop)
        return replace(reply, relevant=range(start, stop))
    return reply


def _search(runs: Runs, question: Question, situation: Situation) -> Reply:
    """Hands the question to the kind of search that suits it."""
    if question.metric:
        return MetricDecision(runs, question, question.metric, situation).decide()
    failures_seen = {run.failure for run in runs if run.outcome is Outcome.FAIL}
    if question.trust_ends and len(failures_seen) <= 1:
        # The newer end may not have run, so assume that it shows the only failure seen so far.
        failure = question.failure or min(failures_seen, default=None)
        if reply := TrustEndsDecision(runs, replace(question, failure=failure), situation).halve():
            return reply
    return stretch.search(runs, question, situation)
