"""Finds the start of the unbroken stretch of failures that leads up to today's failure.

    pass pass A A A pass B B TODAY TODAY
                         ^   ^ the other edge: where today's failure began
                         the culprit

The first search counts every failure, and finds a place where the test stopped passing. Most often
it fails there as it does today, and that is all. If not, a second search counts only today's
failure, and finds where that began. If the point before that fails in yet another way, the same
follows for that failure. Whenever one of these searches comes upon a pass, `spells` moves the start
of the window there, and the first search has a new answer.

For a fix, the two ends change places.
"""

from dataclasses import replace

from bisector.model import Outcome
from bisector.search import confirm, failures, proof
from bisector.search import constants as tuned
from bisector.search.decision import Decision
from bisector.search.evidence import Evidence
from bisector.search.no_change import runs_to_rule_out
from bisector.search.spells import Spells
from bisector.search.terms import (
    Answer,
    Doubt,
    Experiment,
    Failure,
    Others,
    Question,
    Reply,
    Request,
    Runs,
    Situation,
)
from bisector.search.windows import within


def search(runs: Runs, question: Question, situation: Situation) -> Reply:
    evidence = Evidence(runs, question, situation.machines)
    if question.others == "fail" and _no_end_fails_as_asked(evidence):
        evidence = Evidence(runs, replace(question, others="hide"), situation.machines)
    whole = evidence
    while window := (spells := Spells(evidence)).window():
        evidence = _part_of(evidence, window, whole.question.others, question.failure, situation)
    decision = Decision(evidence, situation)
    if (doubtful := spells.to_repeat()) is not None:
        return decision.request([doubtful])
    step = (
        _StretchSearch(decision).search()
        if evidence.question.others == "fail"
        else decision.decide()
    )
    if isinstance(step, Request) or evidence is whole:
        return step
    return replace(step, seen=dict(sorted({**whole.seen(), **step.seen}.items())))


class _StretchSearch:
    """`decision` counts every failure."""

    def __init__(self, decision: Decision) -> None:
        self._decision, self._evidence = decision, decision.evidence
        self._runs, self._question = decision.evidence.runs, decision.question

    def search(self) -> Reply:
        today, probed = self._evidence.failure, self._decision.probed
        if today and self._ends_fail_differently(today):
            return self._from_a_failing_end(today)
        first = self._decision.decide()
        if isinstance(first, Request) or not today or not first.change or first.behaviour:
            return first
        end = probed[-1] if first.change == "broke" else probed[0]
        if not (own := failures.usual_at(self._runs, first.bad)) or self._alike(first.bad, end):
            return first
        if repeat := self._to_know_the_failure(end, today):
            return replace(repeat, so_far=_undecided(first))

        edge = self._edge_of(today, first.bad, end)
        if isinstance(edge, Request):
            return replace(edge, so_far=_undecided(first), relevant=range(self._question.size))
        if edge.change != first.change or edge.behaviour:
            return first
        if not self._evidence.tallies[edge.good].fails:
            return self._rule_out(first, edge.good) or edge
        return self._walk_back(edge, first.bad) or self._with_edge(
            replace(first, failure=own), edge
        )

    def _from_a_failing_end(self, today: Failure) -> Reply:
        old, new = self._decision.probed[0], self._decision.probed[-1]
        if repeat := self._to_know_the_failure(new, today):
            return repeat
        edge = self._edge_of(today, old, new)
        if isinstance(edge, Request) or edge.change != "broke":
            return edge
        if self._evidence.tallies[edge.good].passes:
            return edge
        if worse := self._worse_after(edge.bad, new):
            return worse
        if request := self._walk_back(edge, old):
            return request
        if any(tally.passes for at, tally in self._evidence.tallies.items() if at < edge.good):
            first = self._decide(range(old, edge.good + 1), "fail", None)
            if isinstance(first, Request):
                return first
            return self._with_edge(first, edge) if first.change == "broke" else edge
        never_passed = self._decision.answer(
            "range", old, edge.after, change="broke", behaviour="fail", other_edge=edge
        )
        again = proof.of_points(self._evidence, self._decision.situation, [old])
        return replace(never_passed, experiments=(*edge.experiments, *again))

    def _with_edge(self, answer: Answer, edge: Answer) -> Answer:
        """The other edge gets no second builds, but it may not rest on reused builds alone."""
        checks = (confirm.check_clean(self._evidence, [at]) for at in (edge.bad, edge.good))
        clean = (Experiment(Doubt.ONE_BAD_BUILD, check) for check in checks if check)
        return replace(answer, other_edge=edge, experiments=(*answer.experiments, *clean))

    def _worse_after(self, first: int, end: int) -> Reply | None:
        """Where today's failure first shows, it may be an old flake that was hidden before."""
        if first == end or not self._evidence.tallies[first].passes:
            return None
        step = self._decide(range(first, end + 1), "fail", self._evidence.failure)
        return step if isinstance(step, Request) or step.change == "broke" else None

    def _ends_fail_differently(self, today: Failure) -> bool:
        probed, last = self._decision.probed, self._question.size - 1
        if len(probed) < 2 or not (self._evidence.settled(0) and self._evidence.settled(last)):
            return False
        old, new = probed[0], probed[-1]
        both_fail = failures.usual_at(self._runs, old) and failures.shows(self._runs, new, today)
        is_bad = self._evidence.tallies[old].fails
        return bool(both_fail and is_bad) and not self._alike(old, new)

    def _alike(self, at: int, end: int) -> bool:
        """A race can show in several ways, so one that both points have shown will do."""
        ways = [run.failure for run in self._runs if run.at == end and run.outcome is Outcome.FAIL]
        if self._question.failure or not ways:
            ways = [self._evidence.failure] if self._evidence.failure else []
        return any(failures.shows(self._runs, at, way) for way in ways)

    def _to_know_the_failure(self, end: int, today: Failure) -> Request | None:
        """A message that has been seen only once may be a different one at every run."""
        is_known = not today.symptom or failures.shows(self._runs, end, today) != 1
        if is_known or self._question.build_only or not self._question.may_run(end):
            return None
        return replace(self._decision.request([end]), ruling_out=self._is_long(end))

    def _edge_of(self, failure: Failure, one: int, other: int) -> Reply:
        """Where this one failure begins or ends, between two points."""
        return self._decide(range(min(one, other), max(one, other) + 1), "pass", failure)

    def _rule_out(self, first: Answer, index: int) -> Request | None:
        """The earlier failure may still be there, if it is a flaky one."""
        needed = runs_to_rule_out(min(first.rates[1], tuned.SUREST_RATE), self._question.confidence)
        if self._evidence.tallies[index].runs >= needed or not self._question.may_run(index):
            return None
        return self._decision.request([index])

    def _walk_back(self, edge: Answer, start: int) -> Request | None:
        """Look for passes between the other failures, until one is the failure at `start`."""
        for _ in range(tuned.MOST_OTHER_FAILURES):
            failure = failures.usual_at(self._runs, edge.good)
            if not failure or failures.shows(self._runs, start, failure):
                break
            step = self._edge_of(failure, start, edge.good)
            if isinstance(step, Request):
                return None if step.ruling_out else step
            if step.change != edge.change:
                break
            edge = step
        return None

    def _decide(self, window: range, others: Others, failure: Failure | None) -> Reply:
        situation = self._decision.situation
        evidence = _part_of(self._evidence, window, others, failure, situation)
        if narrower := Spells(evidence).window():
            evidence = _part_of(evidence, narrower, others, failure, situation)
        return Decision(evidence, situation).decide()

    def _is_long(self, index: int) -> bool:
        return self._evidence.tallies[index].runs > 2 * tuned.STEADY_RUNS


def _part_of(
    whole: Evidence, window: range, others: Others, failure: Failure | None, situation: Situation
) -> Evidence:
    """What has been learnt about misleading runs and builds holds in any part."""
    runs, question = within(window, whole.runs, whole.question)
    question = replace(question, others=others, failure=failure, builds_vary=whole.per_build)
    part = Evidence(runs, question, situation.machines)
    part.take_over_from(whole)
    return part


def _no_end_fails_as_asked(evidence: Evidence) -> bool:
    """An end fails, but not as the user's log says. That failure is not worth a search."""
    asked, probed = evidence.question.failure, sorted(evidence.tallies)
    if not asked or not probed:
        return False
    shown = [failures.shows(evidence.runs, end, asked) for end in (probed[0], probed[-1])]
    if evidence.tallies[probed[-1]].fails:
        return not shown[1] and probed[-1] not in evidence.question.judged
    return bool(evidence.tallies[probed[0]].fails) and not shown[0]


def _undecided(answer: Answer) -> Answer:
    return replace(answer, verdict="undecided", confidence=None, experiments=())
