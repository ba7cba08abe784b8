"""One step of the search for a test that passes or fails.

The ends are probed first, though the older one may wait while a steady regression is all that is
in sight. While they look alike, they are repeated until a change is ruled out (`no_change`). Once
they differ, probes go inside until one stretch holds enough of the posterior, and then to whatever
`confirm` still asks for. The answer lists what `second_build` and `branches` would like to see, so
that the engine can tell the user first.

The prior chooses the probes. The confidence must be reached without it too, so it is no evidence.

A build or a repeat? A run at a point tells g bits (`posterior`), and a build costs B runs. One bit
from a new point therefore costs B + 1/g runs, and from a built point 1/g' runs. The search repeats
while some built point has g' >= 1 / (B + 1/g), and builds otherwise.
"""

from collections.abc import Collection, Iterable, Iterator
from dataclasses import replace
from functools import partial, reduce
from typing import Any

from bisector.model import Behaviour, Outcome, Verdict
from bisector.search import branches, confirm, no_change, second_build
from bisector.search import constants as tuned
from bisector.search.evidence import Evidence
from bisector.search.posterior import Posterior, Stretch, Tally
from bisector.search.prior import EVEN, Prior
from bisector.search.terms import ALONE, Answer, Check, Question, Request, Runs, SetAside, Situation
from bisector.search.untried import Untried


class Decision:
    """The evidence and the posterior at one step of one test, and the choice made from them."""

    def __init__(self, runs: Runs, question: Question, situation: Situation) -> None:
        self.question = question
        self.situation = situation
        self.evidence = evidence = Evidence(runs, question, situation.machines)
        self.per_build = evidence.per_build
        self.probed = sorted(evidence.tallies)
        self.untried = Untried(evidence, question)
        self.older_end_waits = self.untried.older_end_waits
        self.posterior = self._posterior(question.prior) if self.probed else None
        self.located = False

    def decide(self) -> Answer | Request:
        last = self.question.size - 1
        unseen = [end for end in (last, 0) if not self.evidence.settled(end)]
        if unseen and not self.older_end_waits:
            return self._start(unseen)
        if self.question.needs_ends and self.evidence.broken & {0, last}:
            return self._answer("untestable", 0, last)
        return self._weigh()

    def _posterior(self, prior: Prior) -> Posterior:
        tallies = {0: Tally()} if self.older_end_waits else {}
        steady = self.evidence.presumed_steady
        return Posterior(tallies | self.evidence.tallies, prior, steady=steady)

    @property
    def _repeatable(self) -> Collection[int]:
        """The points where one more observation takes no build."""
        return () if self.per_build or self.question.build_only else self.situation.built

    def on_trust(self) -> Answer | Request | None:
        """Halve as `git bisect` does, probing an end only as a side. None once that is in doubt."""
        evidence, last = self.evidence, self.question.size - 1
        unseen = [end for end in (0, last) if not evidence.settled(end)]
        passing = [i for i, tally in evidence.tallies.items() if tally.passes] + [0] * (0 in unseen)
        failing = [i for i, tally in evidence.tallies.items() if tally.fails]
        failing += [last] * (last in unseen)
        if not passing or not failing or (low := max(passing)) >= (high := min(failing)):
            return None
        if self.untried.step_round(low, high) is None:
            if not (wanted := [end for end in unseen if end in (low, high)]):
                return self._weigh()
        elif not (wanted := self._unprobed_first(low, high)):
            pending, slots = self.situation.pending, self.situation.free_slots
            wanted = self.untried.splitting(low, high, [(low, high, 1.0)], pending, slots)
        so_far = self._answer("undecided", low, high, change="broke")
        return replace(self._request(wanted), so_far=so_far, relevant=range(low, high + 1))

    def _weigh(self) -> Answer | Request:
        if self.older_end_waits and self.evidence.tallies[self.probed[0]].fails:
            return self._look_for_a_pass(self.probed[0])
        self.located = self.posterior is not None and self._ends_differ(self.posterior)
        if check := self._check_kept_builds():
            return self._request_check(check)
        if self.posterior is None:
            step = self._find_any_result()
        else:
            step = self._locate(self.posterior) if self.located else self._rule_out()
        if isinstance(step, Request):
            return step
        retries = second_build.retries(self.evidence, self.question, step)
        checks = () if self.per_build else self._check_second_builds(step)
        checkpoint = None
        if (at := branches.unproven(self.evidence, self.question, step)) is not None:
            run = self._request([at])  # of the kind that the evidence still counts
            checkpoint = Check(at, run.batch, run.machine, run.clean, run.rebuild)
        return replace(step, unconfirmed=(*retries, *checks), checkpoint=checkpoint)

    def _look_for_a_pass(self, high: int) -> Request:
        pending, slots = self.situation.pending, self.situation.free_slots
        request = self._request(self.untried.splitting(0, high, [(0, high, 1.0)], pending, slots))
        return replace(request, so_far=self._answer("undecided", 0, high))

    def _check_kept_builds(self) -> Check | None:
        return confirm.check_kept_builds(self.evidence, self.question, self.situation)

    def _check_second_builds(self, answer: Answer) -> Iterator[Check]:
        given = self.evidence, self.question, self.situation
        if answer.verdict == "no_change":
            yield from second_build.of_ends(*given, answer)
        elif self.located and self.posterior:
            yield from second_build.of_sides(*given, self.posterior.likeliest)

    def _start(self, unseen: list[int]) -> Request:
        """The ends come first. Slots that they leave free start on the inside."""
        pending = self.situation.pending
        wanted = [end for end in unseen if end not in pending]
        spare = max(0, self.situation.free_slots - len(wanted))
        if wanted:
            last = self.question.size - 1
            inside = self.untried.splitting(0, last, [(0, last, 1.0)], pending, spare)
            wanted += [i for i in (*self.question.first, *inside) if not self.evidence.settled(i)]
        return self._request(wanted, worth=tuned.URGENT)

    def _find_any_result(self) -> Answer | Request:
        size, evidence = self.question.size, self.evidence
        if {run.outcome for run in evidence.runs if run.at in (0, size - 1)} == {Outcome.ABSENT}:
            return self._answer("untestable", 0, size - 1)  # most likely a misspelt name
        if check := self._check_hidden(-1, size):
            return self._request_check(check)
        if (index := self.untried.step_round(-1, size)) is not None:
            return self._request([index])
        return self._answer("untestable", 0, size - 1)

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
        old, new = (reduce(Tally.plus, map(tallies.__getitem__, side)) for side in sides)
        rarest = question.min_build_rate if self.per_build else question.min_rate * tuned.RAREST
        return no_change.only_oddities(old, new, rarest, question.confidence)

    def _rests_on_a_stray(self) -> bool:
        """One run went another way than all the rest, those at its own point included."""
        tallies = self.evidence.tallies.values()
        once = min(reduce(Tally.plus, tallies)) == 1
        return once and not all(tally.unanimous for tally in tallies)

    def _rule_out(self) -> Answer | Request:
        """Nothing tells the ends apart so far: look further out, then make sure."""
        old, new = self.probed[0], self.probed[-1]
        for low, high in ((-1, old), (new, self.question.size)):
            if check := self._check_hidden(low, high):
                return self._request_check(check)
            if (index := self.untried.step_round(low, high)) is not None:
                return self._request([index])
        for end in (new, old):
            check = confirm.check_clean(self.evidence, self.question, [end])
            if check := check or confirm.check_alone(self.evidence, end):
                return self._request_check(check)
        if old == new and self._is_all_there_is_to_see(old):
            return self._answer("untestable", 0, self.question.size - 1)
        if self._fails_from_its_first_result(old):
            return self._answer_alike("fail", "")
        if alike := self._alike():
            return self._answer_alike(*alike)
        return replace(self._request_ends(old, new), ruling_out=True)

    def _request_ends(self, old: int, new: int) -> Request:
        return self._request(sorted(self._unjudged((new, old)), key=self._turn), worth=0.0)

    def _unjudged(self, indices: Iterable[int]) -> list[int]:
        """Where a person has spoken, no run can tell more."""
        return [index for index in indices if index not in self.question.judged]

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
            return self._answer("range", 0, old, change="broke", behaviour=behaviour)
        if behaviour == "pass" and new < last:
            return self._answer("range", new, last, change="broke", behaviour=behaviour)
        if old == new:
            return self._answer("untestable", 0, last)
        confidence = self.question.confidence if ruled_out else None
        return self._answer(
            "no_change", old, new, behaviour=behaviour, ruled_out=ruled_out, confidence=confidence
        )

    def _locate(self, posterior: Posterior) -> Answer | Request:
        best = posterior.likeliest
        if self.older_end_waits and best.before == 0:  # the passes inside may have been chance
            return self._request([best.after])
        low, high = best.before, best.after
        if first := self._unprobed_first(low, high):
            return self._request(first, worth=tuned.URGENT)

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
                return self._request([self._best_repeat(even, low, high)])
            best = replace(best, chance=min(best.chance, chance))
        return self._conclude(posterior, best)

    def _best_repeat(self, posterior: Posterior, low: int, high: int) -> int:
        """The two sides alone can settle a step, but a run at another built point may tell more."""

        def bits_per_run(index: int) -> float:
            cost = 0 if index in self._repeatable else self.situation.build_cost
            return 1 / (cost + 1 / posterior.gain(index))

        built = (index for index in self.probed if index in self._repeatable)
        return max(self._unjudged((low, high, *built)), key=bits_per_run)

    def _conclude(self, posterior: Posterior, step: Stretch) -> Answer | Request:
        evidence, sides = self.evidence, (step.before, step.after)
        good, bad = sides if step.change == "broke" else reversed(sides)
        check = None
        if len(self._unjudged(sides)) == 2:
            check = confirm.check_like_for_like(evidence, good, bad, self.situation.machines)
            check = check or confirm.check_one_kind(evidence, good, bad)
        if check := check or confirm.check_alone(evidence, bad):
            return self._request_check(check)
        judged, is_rare = self.question.judged, self.question.least_rate > 0
        if (bad in judged if judged else is_rare) and not confirm.is_surely_good(
            evidence, self.question, good
        ):
            is_long = evidence.tallies[good].runs > 2 * tuned.STEADY_RUNS
            return replace(self._request([good]), ruling_out=is_long)
        if short := self._unjudged(confirm.short_of_repeats(evidence, good, bad)):
            side = max(short, key=lambda i: (i in self._repeatable, posterior.gain(i)))
            return self._request([side])
        return self._answer_at(step)

    def _answer_at(self, step: Stretch) -> Answer:
        verdict: Verdict = "found" if step.after - step.before == 1 else "range"
        chance = None if self.evidence.presumed_steady else step.chance
        return self._answer(verdict, step.before, step.after, change=step.change, confidence=chance)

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
            return self._request(
                [i for i in repeats if gains[i] >= worth * tuned.SPARE_REPEAT], worth=worth
            )
        if unbuilt in self.evidence.tallies:
            return self._request([unbuilt], worth=bar, clean=self.question.confirm_clean)
        fresh = split(situation.pending, situation.free_slots)
        return self._request([index for index in fresh if index not in built] or fresh, worth=bar)

    def _unprobed_first(self, low: int, high: int) -> list[int]:
        first = self.question.first
        return [i for i in first if low < i < high and not self.evidence.settled(i)][:1]

    def _end_tallies(self) -> tuple[Tally, Tally]:
        return self.evidence.tallies[self.probed[0]], self.evidence.tallies[self.probed[-1]]

    def _check_hidden(self, low: int, high: int) -> Check | None:
        """Make sure that the points between these two really give no result."""
        evidence, question, built = self.evidence, self.question, self.situation.built
        hidden = [index for index in evidence.broken if low < index < high]
        again = confirm.check_other_failures(evidence, question, low, high, built)
        return again or confirm.check_clean(evidence, question, hidden)

    def _request_check(self, check: Check) -> Request:
        request = self._bare_request([check.at], worth=1.0)
        return replace(
            request,
            batch=check.batch if request.batch is None else request.batch,
            machine=request.machine or check.machine,
            clean=request.clean or check.clean,
            rebuild=check.rebuild,
            reserved=check.reserved,
            apart=check.apart and request.batch is None,
        )

    def _request(self, indices: Iterable[int], worth: float = 1.0, clean: bool = False) -> Request:
        """One more observation at the first of these points, and at others if slots allow."""
        request = self._bare_request(indices, worth)
        return replace(request, clean=request.clean or clean, rebuild=self.per_build)

    def _bare_request(self, indices: Iterable[int], worth: float) -> Request:
        set_aside, size = self.evidence.set_aside, self.question.size
        outermost = self.probed if len(self.probed) > 1 else [0, size - 1]
        so_far = self._answer("undecided", outermost[0], outermost[-1])
        relevant = range(size)
        if self.located and self.posterior:
            best, stretches = self.posterior.likeliest, self.posterior.stretches
            so_far = self._answer("undecided", best.before, best.after, change=best.change)
            focus = self.posterior.focus
            live = [
                best,
                *(s for s, p in zip(stretches, focus, strict=True) if p > tuned.STILL_RELEVANT),
            ]
            relevant = range(min(s.before for s in live), max(s.after for s in live) + 1)
        return Request(
            tuple(i for i in dict.fromkeys(indices) if i not in self.situation.pending),
            so_far,
            relevant,
            worth,
            batch=ALONE if SetAside.BATCHED in set_aside else None,
            machine=self.evidence.machine,
            clean=self.evidence.only_clean,
        )

    def _answer(self, verdict: Verdict, before: int, after: int, **details: Any) -> Answer:
        evidence = self.evidence
        others = {
            at: evidence.other_failures[at].most_common()[0][0]
            for at in sorted(evidence.other_failures.keys() & evidence.broken)
            if before <= at <= after
        }
        doubtful = [*evidence.by_build, *evidence.usefulness.useless]
        disagreed = evidence.disagreed | evidence.usefulness.mixed
        stretches = self.posterior.stretches if self.posterior and self.located else []
        return Answer(
            verdict,
            before,
            after,
            signature=evidence.signature,
            other_failures=others,
            judged=self.question.judged,
            per_build=self.per_build,
            disagreed=tuple(sorted(disagreed)),
            distrusted=frozenset(build for at, build in doubtful if at in disagreed),
            set_aside=tuple(evidence.set_aside),
            seen=evidence.seen(),
            chances=tuple((s.before, s.after, s.chance) for s in stretches),
            **details,
        )
