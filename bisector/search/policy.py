"""From one test's runs to its verdict, or to the probes that it needs next."""

from dataclasses import replace

from bisector.model import JUDGED, Outcome
from bisector.search import branches
from bisector.search.decision import Decision
from bisector.search.judged import heeding
from bisector.search.metric_decision import MetricDecision
from bisector.search.terms import Answer, Question, Request, Runs, Situation


def decide(runs: Runs, question: Question, situation: Situation) -> Answer | Request:
    if question.judged:
        runs, question = heeding(runs, question, situation.machines)
    if not (window := question.window):
        return _decide(runs, question, situation)
    step = _decide(*_within(window, runs, question), situation)
    if isinstance(step, Answer):
        return step
    first, stop = max(step.relevant.start, window.start), min(step.relevant.stop, window.stop)
    return replace(step, relevant=range(first, stop))


def _decide(runs: Runs, question: Question, situation: Situation) -> Answer | Request:
    if question.metric:
        return MetricDecision(runs, question, question.metric, situation).decide()
    signatures = {run.signature for run in runs if run.outcome is Outcome.FAIL} - {JUDGED}
    if question.trust_ends and len(signatures) <= 1:
        signature = question.signature or min(signatures, default=None)
        assumed = replace(question, signature=signature, older_end_can_wait=False)
        # Steady failures need no repeats on the way, which is what free builds ask for.
        if step := Decision(runs, assumed, replace(situation, build_cost=0)).on_trust():
            return step
    decision = Decision(runs, question, situation)
    if mended := branches.mended_at(decision.evidence, question):
        decision = Decision(*_within(range(mended, question.size), runs, question), situation)
    return decision.decide()


def _within(window: range, runs: Runs, question: Question) -> tuple[Runs, Question]:
    outside = {*range(window.start), *range(window.stop, question.size)}
    counted = {run: count for run, count in runs.items() if run.at in window}
    return counted, replace(question, skipped=question.skipped | outside)
