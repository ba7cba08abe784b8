"""From one test's runs to its verdict, or to the probes that it needs next."""

from collections.abc import Iterable
from dataclasses import replace
from functools import reduce
from typing import Any

from bisector.model import Behaviour, Outcome, Verdict
from bisector.search import confirm, ends, splits
from bisector.search.posterior import Posterior, Tally
from bisector.search.reading import Reading, Runs
from bisector.search.terms import (
    ALONE,
    BATCHED,
    REUSED_BUILD,
    Answer,
    Question,
    Request,
    Run,
    Situation,
)

# Below this chance of a change, runs go to the ends: there may be nothing to look for.
_WORTH_LOOKING = 0.8
_STEADY_RUNS = 5
_RAREST = 0.2  # of `min_rate`: a failure that has shown itself is followed down to this
_URGENT = 100.0  # the worth of probes that all else waits for


def decide(runs: Runs, question: Question, situation: Situation) -> Answer | Request:
    if question.trust_ends and (step := _decide_on_trust(runs, question, situation)):
        return step
    return _Decision(runs, question, situation).make()


def _decide_on_trust(
    runs: Runs, question: Question, situation: Situation
) -> Answer | Request | None:
    """Search as if the old end had passed and the new one failed; None once that is in doubt."""
    last = question.size - 1
    signatures = {run.signature for run in runs if run.outcome is Outcome.FAIL}
    if len(signatures) > 1:
        return None
    signature = question.signature or min(signatures, default="unseen")
    assumed = {
        run: 1
        for run in (Run(0, Outcome.PASS), Run(last, Outcome.FAIL, signature))
        if not any(seen.at == run.at for seen in runs)
    }
    # Steady failures need no repeats on the way, which is what free builds ask for.
    decision = _Decision({**runs, **assumed}, question, replace(situation, build_cost=0))
    tallies = decision.reading.tallies
    passing = [index for index, tally in tallies.items() if tally.passes]
    failing = [index for index, tally in tallies.items() if tally.fails]
    if not passing or not failing or max(passing) >= min(failing):
        return None
    low, high = max(passing), min(failing)
    if splits.step_round(low, high, decision.reading.broken, ()) is None and (
        unseen := [run.at for run in assumed if run.at in (low, high)]
    ):
        return decision.request(unseen, worth=_URGENT)
    return decision.make()


class _Decision:
    def __init__(self, runs: Runs, question: Question, situation: Situation) -> None:
        self.question = question
        self.situation = situation
        self.reading = Reading(runs, question, situation.machines)
        self.probed = sorted(self.reading.tallies)
        self.posterior = Posterior(self.reading.tallies) if self.probed else None
        self.located = False

    def make(self) -> Answer | Request:
        last = self.question.size - 1
        if unseen := [end for end in (last, 0) if not self.reading.visited(end)]:
            return self._start(unseen)
        if self.posterior is None:
            return self._find_any_result()
        self.located = self._ends_differ(self.posterior)
        return self._locate(self.posterior) if self.located else self._rule_out()

    def _start(self, unseen: list[int]) -> Request:
        """The ends come first. Slots that they leave free start on the inside."""
        pending = self.situation.pending
        wanted = [end for end in unseen if end not in pending]
        spare = max(0, self.situation.free_slots - len(wanted))
        if wanted:
            inside = splits.quantiles(None, self.question.size, pending, spare)
            wanted += [i for i in (*self.question.first, *inside) if not self.reading.visited(i)]
        return self.request(wanted, worth=_URGENT)

    def _find_any_result(self) -> Answer | Request:
        size, reading = self.question.size, self.reading
        if {run.outcome for run in reading.runs if run.at in (0, size - 1)} == {Outcome.ABSENT}:
            return self._answer("untestable", 0, size - 1)  # most likely a misspelt name
        if check := self._check_hidden(-1, size):
            return self._request_check(check)
        if (index := splits.step_round(-1, size, reading.broken, ())) is not None:
            return self.request([index])
        return self._answer("untestable", 0, size - 1)

    def _ends_differ(self, posterior: Posterior) -> bool:
        if 1 - posterior.no_change < _WORTH_LOOKING:
            return False
        if metric := self.question.metric:
            bounds = self._shift_bounds()
            if not bounds or bounds[0] <= 0 <= bounds[1] or ends.alike_in_value(bounds, metric):
                return False
        elif self._too_rare_to_locate(posterior.likeliest.after):
            return False
        # A change that came and went between the ends is not the one asked about.
        old, new = self._end_tallies()
        broke = posterior.likeliest.change == "broke"
        return new.rate > old.rate if broke else new.rate < old.rate

    def _too_rare_to_locate(self, split: int) -> bool:
        """A one-off that never comes back would keep the search going for ever."""
        tallies, question = self.reading.tallies, self.question
        sides = [i for i in self.probed if i < split], [i for i in self.probed if i >= split]
        old, new = (reduce(Tally.plus, map(tallies.__getitem__, side)) for side in sides)
        return ends.only_oddities(old, new, question.min_rate * _RAREST, question.confidence)

    def _rule_out(self) -> Answer | Request:
        """Nothing tells the ends apart so far: look further out, then make sure."""
        old, new = self.probed[0], self.probed[-1]
        for low, high in ((-1, old), (new, self.question.size)):
            if check := self._check_hidden(low, high):
                return self._request_check(check)
            if (index := splits.step_round(low, high, self.reading.broken, ())) is not None:
                return self.request([index])
        for end in (new, old):
            check = confirm.check_clean(self.reading, self.question, [end])
            if check := check or confirm.check_alone(self.reading, end):
                return self._request_check(check)
        if old == new and self._is_all_there_is_to_see(old):
            return self._answer("untestable", 0, self.question.size - 1)
        if self._fails_from_its_first_result(old):
            return self._answer_alike("fail", "")
        if alike := self._alike():
            return self._answer_alike(*alike)
        return self.request(sorted((new, old), key=self._turn), worth=0.0, ruling_out=True)

    def _is_all_there_is_to_see(self, only: int) -> bool:
        """The one point with a result leaves no room for a regression among the others."""
        tally, last = self.reading.tallies[only], self.question.size - 1
        return bool((only == 0 and tally.fails) or (only == last and tally.passes))

    def _fails_from_its_first_result(self, old: int) -> bool:
        """The break is then hidden before it, and no number of runs could tell more."""
        steady = all(not t.passes and t.fails >= _STEADY_RUNS for t in self._end_tallies())
        return old > 0 and steady and not self.question.metric

    def _turn(self, end: int) -> int:
        """The ends take turns: long ones where changing over costs a build or a driver switch."""
        runs = self.reading.tallies[end].runs
        return runs if end in self.situation.built else 3 * runs + 2

    def _alike(self) -> tuple[Behaviour | None, str] | None:
        question = self.question
        if question.metric:
            ruled_out = ends.alike_in_value(self._shift_bounds(), question.metric)
            return (None, ruled_out) if ruled_out else None
        return ends.alike_in_rate(*self._end_tallies(), question.min_rate, question.confidence)

    def _answer_alike(self, behaviour: Behaviour | None, ruled_out: str) -> Answer:
        old, new, last = self.probed[0], self.probed[-1], self.question.size - 1
        # An end that cannot be tested may hide the regression that the user saw.
        if behaviour == "fail" and old > 0:
            return self._answer("range", 0, old, change="broke", behaviour=behaviour)
        if behaviour == "pass" and new < last:
            return self._answer("range", new, last, change="broke", behaviour=behaviour)
        if old == new:
            return self._answer("untestable", 0, last)
        confidence = self.question.confidence
        return self._answer(
            "no_change", old, new, behaviour=behaviour, ruled_out=ruled_out, confidence=confidence
        )

    def _locate(self, posterior: Posterior) -> Answer | Request:
        best, reading = posterior.likeliest, self.reading
        low, high = best.before, best.after
        for index in self.question.first:
            if low < index < high and not reading.visited(index):
                return self.request([index], worth=_URGENT)

        closed = splits.step_round(low, high, reading.broken, ()) is None
        if not closed or best.chance < self.question.confidence:
            return self._request_most_informative(posterior)

        good, bad = (low, high) if best.change == "broke" else (high, low)
        if check := self._check_hidden(low, high) or confirm.check_sides(
            reading, self.question, good, bad, self.situation.machines
        ):
            side = max(check.indices, key=lambda i: (i in self.situation.built, posterior.gain(i)))
            return self._request_check(check._replace(indices=(side,)))
        verdict: Verdict = "found" if high - low == 1 else "range"
        return self._answer(verdict, low, high, change=best.change, confidence=best.chance)

    def _request_most_informative(self, posterior: Posterior) -> Request:
        """Stay on a built point while it tells more per second than a new build would."""
        built, best = self.situation.built, posterior.likeliest
        fresh = self._fresh_points(posterior, self.situation.pending, self.situation.free_slots)
        options = {
            *self._fresh_points(posterior, (), 1),
            *built.intersection(self.probed),
            best.before,
            best.after,
        }
        gains = {index: posterior.gain(index) for index in sorted(options)}
        ranked = sorted(gains, key=gains.__getitem__, reverse=True)
        unbuilt = next((index for index in ranked if index not in built), None)
        bar = 0.0 if unbuilt is None else 1 / (self.situation.build_cost + 1 / gains[unbuilt])

        if repeats := [index for index in ranked if index in built and gains[index] >= bar]:
            worth = gains[repeats[0]]
            return self.request([i for i in repeats if gains[i] >= worth / 4], worth=worth)
        if unbuilt in self.reading.tallies:
            return self.request([unbuilt], worth=bar, clean=self.question.confirm_clean)
        return self.request([index for index in fresh if index not in built] or fresh, worth=bar)

    def _fresh_points(self, posterior: Posterior, pending: Iterable[int], count: int) -> list[int]:
        """Up to `count` points that split what is left, clear of those that are broken."""
        reading, best, taken = self.reading, posterior.likeliest, set(pending)
        points: list[int] = []
        builds = max(0, len(self.probed) + len(reading.broken) - 2)
        hinted = splits.follow_hints(self.question, best.before, best.after, builds, reading.broken)
        if hinted is not None and hinted not in taken:
            points.append(hinted)
        targets = splits.quantiles(
            posterior, self.question.size, {*taken, *points}, max(0, count - len(points))
        )
        for target in targets:
            index: int | None = target
            if target in reading.tallies:
                if best.after - best.before > 1 and target in (best.before, best.after):
                    index = splits.step_round(
                        best.before, best.after, reading.broken, {*taken, *points}
                    )
            else:
                low, high = splits.neighbours(self.probed, target)
                if any(low < other < high for other in reading.broken):
                    index = splits.step_round(low, high, reading.broken, {*taken, *points})
            if index is not None and index not in taken and index not in points:
                points.append(index)
        return points

    def _end_tallies(self) -> tuple[Tally, Tally]:
        return self.reading.tallies[self.probed[0]], self.reading.tallies[self.probed[-1]]

    def _shift_bounds(self) -> tuple[float, float] | None:
        old, new = self.reading.values[self.probed[0]], self.reading.values[self.probed[-1]]
        return ends.shift_bounds(old, new, self.question.confidence)

    def _check_hidden(self, low: int, high: int) -> confirm.Check | None:
        """Make sure that the points between these two really give no result."""
        reading, question, built = self.reading, self.question, self.situation.built
        hidden = [index for index in reading.broken if low < index < high]
        again = confirm.check_other_failures(reading, question, low, high, built)
        return again or confirm.check_clean(reading, question, hidden)

    def _request_check(self, check: confirm.Check) -> Request:
        return self.request(
            check.indices[:1], batch=check.batch, clean=check.clean, machine=check.machine
        )

    def request(
        self,
        indices: Iterable[int],
        *,
        worth: float = 1.0,
        ruling_out: bool = False,
        batch: int | None = None,
        clean: bool = False,
        machine: str | None = None,
    ) -> Request:
        set_aside, size = self.reading.set_aside, self.question.size
        outermost = self.probed if len(self.probed) > 1 else [0, size - 1]
        so_far = self._answer("undecided", outermost[0], outermost[-1])
        relevant = range(size)
        if self.located and self.posterior:
            best, stretches = self.posterior.likeliest, self.posterior.stretches
            so_far = self._answer(
                "undecided", best.before, best.after, change=best.change, confidence=best.chance
            )
            focus = self.posterior.focus
            live = [best, *(s for s, p in zip(stretches, focus, strict=True) if p > 0.01)]
            relevant = range(min(s.before for s in live), max(s.after for s in live) + 1)
        return Request(
            tuple(i for i in dict.fromkeys(indices) if i not in self.situation.pending),
            so_far,
            relevant,
            worth,
            ruling_out,
            batch=ALONE if BATCHED in set_aside else batch,
            clean=clean or REUSED_BUILD in set_aside,
            machine=self.reading.machine or machine,
        )

    def _answer(self, verdict: Verdict, before: int, after: int, **details: Any) -> Answer:
        reading = self.reading
        others = reading.other_failures.keys() & reading.broken
        stretches = self.posterior.stretches if self.posterior and self.located else []
        return Answer(
            verdict,
            before,
            after,
            signature=reading.signature,
            other_failures=tuple(sorted(index for index in others if before <= index <= after)),
            set_aside=tuple(reading.set_aside),
            seen=reading.seen(),
            chances=tuple((s.before, s.after, s.chance) for s in stretches),
            **details,
        )
