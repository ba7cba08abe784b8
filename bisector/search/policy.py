"""From one test's runs to its verdict, or to the probes that it needs next."""

from dataclasses import replace

from bisector.model import Outcome
from bisector.search import failures, judged, stretch
from bisector.search.metric_decision import MetricDecision
from bisector.search.on_trust import OnTrust
from bisector.search.terms import Answer, Question, Reply, Runs, Situation
from bisector.search.windows import within


def decide(runs: Runs, question: Question, situation: Situation) -> Reply:
    runs = failures.with_symptoms_joined(runs)
    if question.judged:
        runs, question = judged.with_verdicts(runs, question, situation.machines)
    window = question.window
    step = _decide(*(within(window, runs, question) if window else (runs, question)), situation)
    if isinstance(step, Answer):
        return step if question.runs_where_judged else replace(step, judged=question.judged)
    if window:
        first, stop = max(step.relevant.start, window.start), min(step.relevant.stop, window.stop)
        return replace(step, relevant=range(first, stop))
    return step


def _decide(runs: Runs, question: Question, situation: Situation) -> Reply:
    if question.metric:
        return MetricDecision(runs, question, question.metric, situation).decide()
    ways = {run.failure for run in runs if run.outcome is Outcome.FAIL}
    if question.trust_ends and len(ways) <= 1:
        assumed = replace(question, failure=question.failure or min(ways, default=None))
        if step := OnTrust(runs, assumed, situation).halve():
            return step
    return stretch.search(runs, question, situation)
