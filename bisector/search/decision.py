"""One step of one search: the next probes, or the likely answer.

`decide` keeps no state. It is called anew after each probe, and passes through these phases, each
of which either asks for a run or hands over to the next:

1. `_start`: the ends are probed. The older one may wait while all looks like a steady regression.
2. `_rule_out`: while the ends look alike, they are repeated until a change is ruled out.
3. `_locate`: once they differ, probes go inside until one step holds enough of the posterior.
4. `_conclude`: the two sides get the runs that `confirm` asks for.
5. `_with_experiments`: the answer lists what `proof` wants, so that the user can hear it first.

For example, with 8 commits of which the sixth broke the test, the probes are 8 (fails), 4 (passes),
6 (fails) and 5 (passes), and then a few repeats of 5 and 6. `MetricDecision` has the same phases.

The prior chooses the probes. The confidence must be reached without it too, so it is no evidence.

A build or a repeat? A run at a point tells g bits (`posterior`), and a build costs B runs. One bit
from a new point therefore costs B + 1/g runs, and from a built point 1/g' runs. The search repeats
while some built point has g' >= 1 / (B + 1/g), and builds otherwise.
"""

from collections.abc import Collection, Iterable, Iterator
from dataclasses import replace
from functools import partial
from typing import Any

from bisector.model import Behaviour, Outcome, Verdict
from bisector.search import confirm, no_change, proof
from bisector.search import constants as tuned
from bisector.search.evidence import Evidence
from bisector.search.posterior import Posterior, Stretch, Tally
from bisector.search.prior import EVEN, Prior
from bisector.search.terms import (
    ALONE,
    Answer,
    Check,
    Doubt,
    Experiment,
    Reply,
    Request,
    SetAside,
    Situation,
)
from bisector.search.untried import Untried

_BUILDS_MAY_HIDE_IT = (
    "The ends look alike, but the test fails now and then on some builds, and never so at the "
    "older end. Make the test repeat its case, so that one run shows the failure, and search again."
)


class Decision:
    """The evidence and the posterior at one step of one test, and the choice made from them."""

    def __init__(self, evidence: Evidence, situation: Situation) -> None:
        self.evidence, self.question, self.situation = evidence, evidence.question, situation
        self.per_build = evidence.per_build
        self.probed = sorted(evidence.tallies)
        self.untried = Untried(evidence, situation)
        self.older_end_waits = self.untried.older_end_waits
        self.posterior = self._posterior(self.question.prior) if self.probed else None
        self.located = False

    def decide(self) -> Reply:
        last = self.question.size - 1
        unseen = [end for end in (last, 0) if not self.evidence.settled(end)]
        if unseen and not self.older_end_waits:
            check = self.question.incremental and self._check_kept_builds()  # it may be moved next
            return self._before_the_ends(
                self._request_check(check) if check else self._start(unseen)
            )
        if self.question.needs_ends and self.evidence.broken & {0, last}:
            return self.answer("untestable", 0, last)
        return self._weigh()

    def _posterior(self, prior: Prior) -> Posterior:
        tallies, steady = self.evidence.tallies, self.evidence.presumed_steady
        if steady:
            tallies = _up_to_the_first_change(tallies)
        if self.older_end_waits:
            tallies = {0: Tally()} | tallies
        return Posterior(tallies, prior, steady=steady)

    @property
    def _repeatable(self) -> Collection[int]:
        """The points where one more observation takes no build."""
        return () if self.per_build or self.question.build_only else self.situation.built

    def _weigh(self) -> Reply:
        check = self._check_kept_builds()
        if not check and self.older_end_waits and self.evidence.tallies[self.probed[0]].fails:
            return self._look_for_a_pass(self.probed[0])
        self.located = self.posterior is not None and self._ends_differ(self.posterior)
        if check:
            return self._request_check(check)
        if self.posterior is None:
            step = self._find_any_result()
        else:
            step = self._locate(self.posterior) if self.located else self._rule_out()
        return step if isinstance(step, Request) else self._with_experiments(step)

    def _with_experiments(self, answer: Answer) -> Answer:
        experiments = list(proof.of_hiding_points(self.evidence, self.situation, answer))
        if (at := proof.checkpoint_to_run(self.evidence, answer)) is not None:
            check = self._as_it_counts(Check(at, rebuild=self.per_build))
            experiments.append(Experiment(Doubt.MENDED_ON_BRANCH, check))
        return replace(answer, experiments=(*experiments, *self._experiments_on_sides(answer)))

    def _experiments_on_sides(self, answer: Answer) -> Iterator[Experiment]:
        if answer.verdict == "no_change" and not self.per_build:
            yield from proof.of_points(self.evidence, self.situation, (answer.after, answer.before))
        elif self.located:
            yield from proof.of_a_fixed_end(self.evidence, self.situation, answer)
            yield from proof.of_sides(self.evidence, self.situation, answer)

    def _look_for_a_pass(self, high: int) -> Request:
        # Point 1 may be where the two ends part, which can wait as the older end does.
        request = self.request(self._unprobed_first(1, high) or self._splitting(0, high))
        return replace(request, so_far=self.answer("undecided", 0, high))

    def _splitting(self, low: int, high: int) -> list[int]:
        pending, slots = self.situation.pending, self.situation.free_slots
        return self.untried.splitting(low, high, [(low, high, 1.0)], pending, slots)

    def _check_kept_builds(self) -> Check | None:
        return confirm.check_kept_builds(self.evidence, self.situation)

    def _start(self, unseen: list[int]) -> Request:
        """The ends come first. Slots that they leave free start on the inside."""
        pending, last = self.situation.pending, self.question.size - 1
        wanted = [end for end in unseen if end not in pending]
        spare = max(0, self.situation.free_slots - len(wanted))
        if wanted:
            inside = self.untried.splitting(0, last, [(0, last, 1.0)], pending, spare)
            wanted += [i for i in (*self.question.first, *inside) if not self.evidence.settled(i)]
        return self.request(wanted, worth=tuned.URGENT)

    def _before_the_ends(self, request: Request) -> Request:
        """With the range that is left while an end has not been seen."""
        tallies, last = self.evidence.tallies, self.question.size - 1
        has_only_failed = last in tallies and not Tally.sum(tallies.values()).passes
        high = self.probed[0] if has_only_failed else last
        return replace(request, so_far=self.answer("undecided", 0, high))

    def _find_any_result(self) -> Reply:
        size, evidence = self.question.size, self.evidence
        if {run.outcome for run in evidence.runs if run.at in (0, size - 1)} == {Outcome.ABSENT}:
            return self.answer("untestable", 0, size - 1)  # most likely a misspelt name
        if check := self._check_hidden(-1, size):
            return self._request_check(check)
        if (index := self.untried.step_round(-1, size)) is not None:
            return self.request([index])
        return self.answer("untestable", 0, size - 1)

    def _ends_differ(self, posterior: Posterior) -> bool:
        if self.older_end_waits:
            return True
        if 1 - posterior.no_change < tuned.WORTH_LOOKING:
            return False
        if self._too_rare_to_locate(posterior.likeliest.after):
            return False
        # A change that came and went between the ends is not the one asked about.
        old, new = self._end_tallies()
        broke = posterior.likeliest.change == "broke"
        return new.rate > old.rate if broke else new.rate < old.rate

    def _too_rare_to_locate(self, split: int) -> bool:
        """A one-off that never comes back would keep the search going for ever."""
        tallies, question = self.evidence.tallies, self.question
        sides = [i for i in self.probed if i < split], [i for i in self.probed if i >= split]
        old, new = (Tally.sum(tallies[index] for index in side) for side in sides)
        rarest = question.min_build_rate if self.per_build else question.min_rate * tuned.RAREST
        return no_change.only_oddities(old, new, rarest, question.confidence)

    def _rests_on_a_stray(self) -> bool:
        """One run went another way than all the rest, those at its own point included."""
        tallies = self.evidence.tallies.values()
        once = min(Tally.sum(tallies)) == 1
        return once and not all(tally.unanimous for tally in tallies)

    def _rule_out(self) -> Reply:
        """Nothing tells the ends apart so far: look further out, then make sure."""
        old, new = self.probed[0], self.probed[-1]
        for low, high in ((-1, old), (new, self.question.size)):
            if check := self._check_hidden(low, high):
                return self._request_check(check)
            if (index := self.untried.step_round(low, high)) is not None:
                return self.request([index])
        for end in (new, old):
            check = confirm.check_clean(self.evidence, [end])
            if check := check or confirm.check_alone(self.evidence, end):
                return self._request_check(check)
        if old == new and self._is_all_there_is_to_see(old):
            return self.answer("untestable", 0, self.question.size - 1)
        if self._fails_from_its_first_result(old):
            return self._answer_alike("fail", "")
        if alike := self._alike():
            return self._answer_alike(*alike)
        return replace(self._request_ends(old, new), ruling_out=True)

    def _request_ends(self, old: int, new: int) -> Request:
        """On clean builds, since two stale ones would be alike however often they were run."""
        ends = sorted(self._unjudged((new, old)), key=self._turn)
        short = [end for end in ends if not self._has_enough(end)]
        return self.request(short or ends, worth=0.0, clean=self.question.confirm_clean)

    def _has_enough(self, end: int) -> bool:
        """All runs at both ends have been alike, and this one's already rule out the rest."""
        needed = no_change.runs_to_rule_out(self.question.min_rate, self.question.confidence)
        return (
            Tally.sum(self._end_tallies()).unanimous and self.evidence.tallies[end].runs >= needed
        )

    def _unjudged(self, indices: Iterable[int]) -> list[int]:
        return list(filter(self.question.may_run, indices))

    def _is_all_there_is_to_see(self, only: int) -> bool:
        """The one point with a result leaves no room for a regression among the others."""
        tally, last = self.evidence.tallies[only], self.question.size - 1
        return bool((only == 0 and tally.fails) or (only == last and tally.passes))

    def _fails_from_its_first_result(self, old: int) -> bool:
        """The break is then hidden before it, and no number of runs could tell more."""
        enough = 1 if self.evidence.presumed_steady else tuned.STEADY_RUNS
        return old > 0 and all(not t.passes and t.fails >= enough for t in self._end_tallies())

    def _turn(self, end: int) -> int:
        """The ends take turns: long ones where changing over costs a build or a driver switch."""
        runs = self.evidence.tallies[end].runs
        return runs if end in self._repeatable else tuned.TURN_GROWTH * (runs + 1) - 1

    def _alike(self) -> tuple[Behaviour | None, str] | None:
        question, ends = self.question, self._end_tallies()
        unjudged = self._unjudged((self.probed[0], self.probed[-1]))
        if self.evidence.presumed_steady or not unjudged:
            return "fail" if ends[1].fails else "pass", ""
        if len(unjudged) == 1 and ends[0].rate == ends[1].rate:
            ends = (self.evidence.tallies[unjudged[0]],) * 2
        if not self.per_build:
            return no_change.alike_in_rate(*ends, question.min_rate, question.confidence)
        alike = no_change.alike_in_rate(*ends, question.min_build_rate, question.confidence)
        return alike and (alike[0], f"{alike[1]}, among builds")

    def _answer_alike(self, behaviour: Behaviour | None, ruled_out: str) -> Answer:
        old, new, last = self.probed[0], self.probed[-1], self.question.size - 1
        # An end that cannot be tested may hide the regression that the user saw.
        if behaviour == "fail" and old > 0:
            return self.answer("range", 0, old, change="broke", behaviour=behaviour)
        if behaviour in ("pass", None) and new < last:
            return self.answer("range", new, last, change="broke", behaviour="pass")
        if old == new:
            return self.answer("untestable", 0, last)
        question, by_build = self.question, self.evidence.by_build
        may_vary = question.doubts_builds or self.per_build
        if may_vary and no_change.only_later_builds_flake(by_build, old, question.min_rate):
            return self.answer("undecided", old, new, why_open=_BUILDS_MAY_HIDE_IT)
        confidence = self.question.confidence if ruled_out else None
        return self.answer(
            "no_change", old, new, behaviour=behaviour, ruled_out=ruled_out, confidence=confidence
        )

    def _locate(self, posterior: Posterior) -> Reply:
        best = posterior.likeliest
        if self.older_end_waits and best.before == 0:  # the passes inside may have been chance
            return self.request([best.after])
        low, high = best.before, best.after
        if first := self._unprobed_first(low, high):
            return self.request(first, worth=tuned.URGENT)

        closed = self.untried.step_round(low, high) is None
        if closed and not self._unjudged((low, high)):
            return replace(self._answer_at(best), confidence=None)
        if not closed or best.chance < self.question.confidence:
            request = self._request_most_informative(posterior)
            return replace(request, ruling_out=self._rests_on_a_stray())
        if check := self._check_hidden(low, high):
            return self._request_check(check)
        if self.question.prior is not EVEN:
            even = self._posterior(EVEN)
            chance = next(each.chance for each in even.stretches if each.before == low)
            if chance < self.question.confidence:
                return self.request([self._best_repeat(even, low, high)])
            best = replace(best, chance=min(best.chance, chance))
        return self._conclude(posterior, best)

    def _best_repeat(self, posterior: Posterior, low: int, high: int) -> int:
        """The two sides alone can settle a step, but a run at another built point may tell more."""

        def bits_per_run(index: int) -> float:
            cost = 0 if index in self._repeatable else self.situation.build_cost
            return 1 / (cost + 1 / posterior.gain(index))

        built = (index for index in self.probed if index in self._repeatable)
        return max(self._unjudged((low, high, *built)), key=bits_per_run)

    def _conclude(self, posterior: Posterior, step: Stretch) -> Reply:
        evidence, sides = self.evidence, (step.before, step.after)
        good, bad = sides if step.change == "broke" else reversed(sides)
        check = None
        if self.question.judged.keys().isdisjoint(sides):
            check = confirm.check_like_for_like(evidence, good, bad, self.situation.machines)
            check = check or confirm.check_one_kind(evidence, good, bad)
        if check := check or confirm.check_alone(evidence, bad):
            return self._request_check(check)
        has_verdicts = self.question.judged and not self.question.runs_where_judged
        is_rare = self.question.least_rate > 0
        may_be_rarer = not self.question.may_run(bad) if has_verdicts else is_rare
        if may_be_rarer and not confirm.is_surely_good(evidence, good):
            is_long = evidence.tallies[good].runs > 2 * tuned.STEADY_RUNS
            return replace(self.request([good]), ruling_out=is_long)
        if short := self._unjudged(confirm.short_of_repeats(evidence, good, bad)):
            side = max(short, key=lambda i: (i in self._repeatable, posterior.gain(i)))
            return self.request([side])
        return self._answer_at(step)

    def _answer_at(self, step: Stretch) -> Answer:
        verdict: Verdict = "found" if step.after - step.before == 1 else "range"
        chance = None if self.evidence.presumed_steady else step.chance
        answer = self.answer(verdict, step.before, step.after, change=step.change)
        lower, higher = sorted((step.rate_before, step.rate_after))
        return replace(answer, confidence=chance, rates=(lower, higher))

    def _request_most_informative(self, posterior: Posterior) -> Request:
        """A build or a repeat, by the rule at the top of this file."""
        built, best = set(self._repeatable), posterior.likeliest
        focus = zip(posterior.stretches, posterior.focus, strict=True)
        spans = [(stretch.before, stretch.after, chance) for stretch, chance in focus if chance]
        split = partial(self.untried.splitting, best.before, best.after, spans)
        options = {*split((), 1), *built.intersection(self.probed), best.before, best.after}
        options -= {0} if self.older_end_waits else set()
        gains = {index: posterior.gain(index) for index in self._unjudged(sorted(options))}
        ranked = sorted(gains, key=gains.__getitem__, reverse=True)
        unbuilt = next((index for index in ranked if index not in built), None)
        situation = self.situation
        cost = situation.fetch_cost if unbuilt in self.untried.artifacts else situation.build_cost
        bar = 0.0 if unbuilt is None else 1 / (cost + 1 / gains[unbuilt])

        if repeats := [index for index in ranked if index in built and gains[index] >= bar]:
            worth = gains[repeats[0]]
            return self.request(
                [i for i in repeats if gains[i] >= worth * tuned.SPARE_REPEAT], worth=worth
            )
        if unbuilt in self.evidence.tallies:
            return self.request([unbuilt], worth=bar, clean=self.question.confirm_clean)
        fresh = split(situation.pending, situation.free_slots)
        return self.request([index for index in fresh if index not in built] or fresh, worth=bar)

    def _unprobed_first(self, low: int, high: int) -> list[int]:
        first = self.question.first
        return [i for i in first if low < i < high and not self.evidence.settled(i)][:1]

    def _end_tallies(self) -> tuple[Tally, Tally]:
        return self.evidence.tallies[self.probed[0]], self.evidence.tallies[self.probed[-1]]

    def _check_hidden(self, low: int, high: int) -> Check | None:
        """Make sure that the points between these two really give no result."""
        evidence = self.evidence
        hidden = [index for index in evidence.broken if low < index < high]
        again = confirm.check_other_failures(evidence, low, high, self.situation.built)
        return again or confirm.check_clean(evidence, hidden)

    def _request_check(self, check: Check) -> Request:
        return replace(self._request_checks([check], worth=1.0), reserved=check.reserved)

    def request(self, indices: Iterable[int], worth: float = 1.0, clean: bool = False) -> Request:
        """One more observation at the first of these points, and at others if slots allow."""
        checks = (Check(at, clean=clean, rebuild=self.per_build) for at in dict.fromkeys(indices))
        return self._request_checks(checks, worth)

    def _as_it_counts(self, check: Check) -> Check:
        """So that its run is not of a kind that the evidence has set aside."""
        evidence = self.evidence
        if SetAside.BATCHED in evidence.set_aside:
            check = check._replace(batch=ALONE, apart=False)
        kept = self.situation.built.get(check.at)
        if kept and (check.at, kept.id) in evidence.usefulness.useless and check.at in self.probed:
            check = check._replace(rebuild=True)  # an earlier build of it gave results
        machine = evidence.machine or check.machine
        return check._replace(machine=machine, clean=check.clean or evidence.only_clean)

    def _request_checks(self, checks: Iterable[Check], worth: float) -> Request:
        size, checks = self.question.size, list(checks)
        outermost = self.probed if len(self.probed) > 1 else [0, size - 1]
        so_far = self.answer("undecided", outermost[0], outermost[-1])
        relevant = range(size)
        if self.located and self.posterior:
            best, stretches = self.posterior.likeliest, self.posterior.stretches
            so_far = self.answer("undecided", best.before, best.after, change=best.change)
            focus = self.posterior.focus
            live = [
                best,
                *(s for s, p in zip(stretches, focus, strict=True) if p > tuned.STILL_RELEVANT),
            ]
            needed = [edge for stretch in live for edge in (stretch.before, stretch.after)]
            needed += [check.at for check in checks]
            relevant = range(min(needed), max(needed) + 1)
        wanted = (check for check in checks if check.at not in self.situation.pending)
        return Request(tuple(map(self._as_it_counts, wanted)), so_far, relevant, worth)

    def answer(self, verdict: Verdict, before: int, after: int, **details: Any) -> Answer:
        evidence = self.evidence
        hidden = sorted(evidence.other_failures.keys() & evidence.broken)
        doubtful = [*evidence.by_build, *evidence.usefulness.useless]
        disagreed = evidence.disagreed | evidence.usefulness.mixed
        stretches = self.posterior.stretches if self.posterior and self.located else []
        return Answer(
            verdict,
            before,
            after,
            failure=evidence.failure,
            other_failures=[at for at in hidden if before <= at <= after],
            era=evidence.era,
            per_build=self.per_build,
            disagreed=tuple(sorted(disagreed)),
            distrusted=frozenset(build for at, build in doubtful if at in disagreed),
            set_aside=tuple(evidence.set_aside),
            seen=evidence.seen(),
            chances=tuple((s.before, s.after, s.chance) for s in stretches),
            **details,
        )


def _up_to_the_first_change(tallies: dict[int, Tally]) -> dict[int, Tally]:
    """Without the points that show a second change; parallel probes can come upon those."""
    old, new = tallies[min(tallies)].rate, tallies[max(tallies)].rate
    edge = min(at for at, tally in tallies.items() if tally.rate == new)
    return {at: each for at, each in tallies.items() if each.rate == (old if at < edge else new)}
