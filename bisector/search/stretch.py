"""Finds the start of the unbroken stretch of failures that leads up to today's failure.

A test can fail in different ways along the axis. Here A and B are older failures, and TODAY is the
way in which the newer end fails:

    pass pass A A A pass B B TODAY TODAY
                         ^   ^ the other edge: where today's failure began
                         the culprit

The first search counts every failure, and finds a place where the test stopped passing. Most often
the test fails there as it does today, and that place is the answer. Suppose that it finds the first
A instead. A second search then counts only today's failure, and finds its *edge*, where it began.
The point before that edge shows B, so a third search finds the edge of B. That search comes upon
the pass between A and B. `spells` then moves the start of the window to that pass, and the first
search, which is made again, finds the first B.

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
    """Narrows the axis to the spell of failures that matters, and searches that spell."""
    whole = Evidence(runs, question, situation.machines)
    if question.others == "fail" and _end_fails_but_not_as_asked(whole):
        # The user did not ask about this failure, so it is not worth a search.
        whole = Evidence(runs, replace(question, others="hide"), situation.machines)

    evidence = whole
    spells = Spells(evidence)
    while window := spells.window():
        evidence = _part_of(evidence, window, whole.question.others, question.failure, situation)
        spells = Spells(evidence)

    decision = Decision(evidence, situation)
    if (doubtful := spells.point_to_repeat()) is not None:
        return decision.request([doubtful])
    if evidence.question.others == "fail":
        reply = _StretchSearch(decision).search()
    else:
        reply = decision.decide()
    if isinstance(reply, Request) or evidence is whole:
        return reply
    seen = {**whole.seen(), **reply.seen}  # the report also shows the runs outside the window
    return replace(reply, seen=dict(sorted(seen.items())))


class _StretchSearch:
    """Follows the first search, which counts every failure, with searches for single failures."""

    def __init__(self, first_search: Decision) -> None:
        self._first_search = first_search
        self._evidence = first_search.evidence
        self._runs = first_search.evidence.runs
        self._question = first_search.question

    def search(self) -> Reply:
        today = self._evidence.failure
        if today and self._ends_fail_differently(today):
            return self._search_between_failing_ends(today)
        first = self._first_search.decide()
        if isinstance(first, Request) or not today or not first.change or first.behaviour:
            return first
        return self._connect_to_failing_end(first, today)

    def _connect_to_failing_end(self, first: Answer, today: Failure) -> Reply:
        """Checks that the change that the first search found leads to today's failure."""
        with_results = self._first_search.with_results
        failing_end = with_results[-1] if first.change == "broke" else with_results[0]
        first_failure = failures.usual_at(self._runs, first.bad)
        if not first_failure or self._fails_like_end(first.bad, failing_end):
            return first
        if repeat := self._repeat_unconfirmed_symptom(failing_end, today):
            return replace(repeat, so_far=_as_undecided(first))

        edge = self._find_edge(today, first.bad, failing_end)
        if isinstance(edge, Request):
            return replace(edge, so_far=_as_undecided(first), relevant=range(self._question.size))
        if edge.change != first.change or edge.behaviour:
            return first
        if not self._evidence.tallies[edge.good].fails:  # the two failures seem to be separate
            return self._rule_out_first_failure(first, edge.good) or edge
        if request := self._look_for_passes(edge, first.bad):
            return request
        return self._with_other_edge(replace(first, failure=first_failure), edge)

    def _search_between_failing_ends(self, today: Failure) -> Reply:
        """Finds where today's failure began, given that the older end fails in another way."""
        old, new = self._first_search.with_results[0], self._first_search.with_results[-1]
        tallies = self._evidence.tallies
        if repeat := self._repeat_unconfirmed_symptom(new, today):
            return repeat
        edge = self._find_edge(today, old, new)
        if isinstance(edge, Request) or edge.change != "broke":
            return edge
        if tallies[edge.good].passes:
            return edge
        if worsening := self._find_later_worsening(edge.bad, new):
            return worsening
        if request := self._look_for_passes(edge, old):
            return request
        if any(tally.passes for at, tally in tallies.items() if at < edge.good):
            start = self._search_window(range(old, edge.good + 1), "fail", None)
            if isinstance(start, Request):
                return start
            return self._with_other_edge(start, edge) if start.change == "broke" else edge
        never_passed = self._first_search.answer(
            "range", old, edge.after, change="broke", behaviour="fail", other_edge=edge
        )
        at_older_end = proof.retest_points(self._evidence, self._first_search.situation, [old])
        return replace(never_passed, experiments=(*edge.experiments, *at_older_end))

    def _with_other_edge(self, answer: Answer, edge: Answer) -> Answer:
        """Attaches the other edge. Its sides get no second builds, but each needs a clean one."""
        checks = (confirm.check_clean(self._evidence, [at]) for at in (edge.bad, edge.good))
        clean_builds = (Experiment(Doubt.ONE_BAD_BUILD, check) for check in checks if check)
        return replace(answer, other_edge=edge, experiments=(*answer.experiments, *clean_builds))

    def _find_later_worsening(self, first_seen: int, end: int) -> Reply | None:
        """Looks for a rise in the failure rate after today's failure first shows, if it is flaky.

        It may be an old flake that the other failure had hidden, with the real break further on.
        """
        if first_seen == end or not self._evidence.tallies[first_seen].passes:
            return None
        reply = self._search_window(range(first_seen, end + 1), "fail", self._evidence.failure)
        return reply if isinstance(reply, Request) or reply.change == "broke" else None

    def _ends_fail_differently(self, today: Failure) -> bool:
        evidence, with_results = self._evidence, self._first_search.with_results
        both_tried = evidence.is_tried(0) and evidence.is_tried(self._question.size - 1)
        if len(with_results) < 2 or not both_tried:
            return False
        old, new = with_results[0], with_results[-1]
        if not failures.usual_at(self._runs, old) or not evidence.tallies[old].fails:
            return False
        return failures.count_at(self._runs, new, today) > 0 and not self._fails_like_end(old, new)

    def _fails_like_end(self, at: int, end: int) -> bool:
        """Returns whether a point shares a failure with the failing end.

        A race can show in several ways, so any of the end's failures will do, unless the question
        names one.
        """
        ways = [run.failure for run in self._runs if run.at == end and run.outcome is Outcome.FAIL]
        if self._question.failure or not ways:
            ways = [self._evidence.failure] if self._evidence.failure else []
        return any(failures.count_at(self._runs, at, way) for way in ways)

    def _repeat_unconfirmed_symptom(self, end: int, today: Failure) -> Request | None:
        """Repeats the end if its message has been seen only once, as it may differ in every run."""
        seen_once = bool(today.symptom) and failures.count_at(self._runs, end, today) == 1
        if not seen_once or self._question.build_only or not self._question.may_run(end):
            return None
        is_taking_long = self._evidence.tallies[end].runs > tuned.MANY_REPEATS
        return replace(self._first_search.request([end]), ruling_out=is_taking_long)

    def _find_edge(self, failure: Failure, one: int, other: int) -> Reply:
        """Searches between two points for where this failure begins or ends, ignoring others."""
        return self._search_window(range(min(one, other), max(one, other) + 1), "pass", failure)

    def _rule_out_first_failure(self, first: Answer, at: int) -> Request | None:
        """Repeats a passing point until the first search's failure, if flaky, would have shown."""
        rate = min(first.rates[1], tuned.ASSUMED_STEADY_RATE)
        needed = runs_to_rule_out(rate, self._question.confidence)
        if self._evidence.tallies[at].runs >= needed or not self._question.may_run(at):
            return None
        return self._first_search.request([at])

    def _look_for_passes(self, edge: Answer, start: int) -> Request | None:
        """Finds the edges of the failures between `edge` and `start`, as a pass may lie at one."""
        for _ in range(tuned.MOST_OTHER_FAILURES):
            failure = failures.usual_at(self._runs, edge.good)
            if not failure or failures.count_at(self._runs, start, failure):
                break
            reply = self._find_edge(failure, start, edge.good)
            if isinstance(reply, Request):
                return None if reply.ruling_out else reply
            if reply.change != edge.change:
                break
            edge = reply
        return None

    def _search_window(self, window: range, others: Others, failure: Failure | None) -> Reply:
        situation = self._first_search.situation
        evidence = _part_of(self._evidence, window, others, failure, situation)
        if narrower := Spells(evidence).window():
            evidence = _part_of(evidence, narrower, others, failure, situation)
        return Decision(evidence, situation).decide()


def _part_of(
    whole: Evidence, window: range, others: Others, failure: Failure | None, situation: Situation
) -> Evidence:
    """Returns the evidence inside a window, keeping what the whole showed about misleading runs."""
    runs, question = within(window, whole.runs, whole.question)
    question = replace(question, others=others, failure=failure, builds_vary=whole.per_build)
    part = Evidence(runs, question, situation.machines)
    part.inherit_from(whole)
    return part


def _end_fails_but_not_as_asked(evidence: Evidence) -> bool:
    """Returns whether the failing end never shows the failure that the user's log names."""
    asked, with_results = evidence.question.failure, sorted(evidence.tallies)
    if not asked or not with_results:
        return False
    old, new = with_results[0], with_results[-1]
    if evidence.tallies[new].fails:
        is_marked = new in evidence.question.judged
        return not is_marked and not failures.count_at(evidence.runs, new, asked)
    return evidence.tallies[old].fails > 0 and not failures.count_at(evidence.runs, old, asked)


def _as_undecided(answer: Answer) -> Answer:
    return replace(answer, verdict="undecided", confidence=None, experiments=())
