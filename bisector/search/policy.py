"""From one test's runs to its verdict, or to the probes that it needs next."""

from dataclasses import replace

from bisector.model import Outcome
from bisector.search.decision import Decision
from bisector.search.metric_decision import MetricDecision
from bisector.search.terms import Answer, Question, Request, Runs, Situation


def decide(runs: Runs, question: Question, situation: Situation) -> Answer | Request:
    if window := question.window:
        runs = {run: count for run, count in runs.items() if run.at in window}
        outside = {*range(window.start), *range(window.stop, question.size)}
        question = replace(question, skipped=question.skipped | outside)
    if question.metric:
        return MetricDecision(runs, question, question.metric, situation).decide()
    signatures = {run.signature for run in runs if run.outcome is Outcome.FAIL}
    if question.trust_ends and len(signatures) <= 1:
        assumed = replace(question, signature=question.signature or min(signatures, default=None))
        # Steady failures need no repeats on the way, which is what free builds ask for.
        if step := Decision(runs, assumed, replace(situation, build_cost=0)).on_trust():
            return step
    return Decision(runs, question, situation).decide()
