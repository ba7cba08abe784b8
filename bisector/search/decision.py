"""Chooses the next probe of one search, or gives its likely answer.

A *point* is a commit or a version. Points are numbered from 0, the older end, to `last`. A *kept*
build is one that is still on disk, so that the test can run there again without a rebuild.

This is binary search for tests that may be flaky, where one pass proves little. In place of a range
that only shrinks, the search keeps a *posterior*: the probability of "no change", and of the change
lying in each *gap* between two neighbouring probed points. A `Decision` is made afresh from all the
runs so far, after each probe. It replies from the first of these phases that has work left:

1. `_probe_ends` probes the newer end and the older end.
2. `_rule_out_change` repeats the ends while they behave alike. Either they come to differ, or so
   many runs agree that the answer is "no change".
3. `_locate` probes between ends that differ, until one gap is likely enough and has nothing left
   to try inside it. `build_or_repeat` picks each probe, by the information that it buys per second.
4. `_confirm` repeats the two sides of that gap, to show that they differ under equal conditions.
5. `_with_experiments` attaches the *proof*: further runs that could still overturn the answer. The
   engine tells the user the likely culprit, makes those runs, and asks again.

There is one shortcut. If the newer end fails, a pass anywhere before it says as much as a pass at
the older end. So in a search of commits the older end *waits*, unbuilt, while all looks like one
steady regression. For example, take points 0 to 8, where point 6 broke the test:

    8 fails                 phase 1; the older end waits
    4 passes                there is a change, so phase 2 is not needed
    6 fails, 5 passes       phase 3; the gap from 5 to 6 has no point inside it
    a few repeats           phases 3 and 4, in case the passes were luck
    the answer is 6         phase 5

A point that gives no result, say because it does not build, is *untestable*. The search tries its
neighbours instead, and answers with a range if such points hide the culprit. The *prior* favours
suspicious commits. It steers the probes, but the confidence must also be reached without it.

Three circumstances change what a run is worth:

- `per_build`: two builds of one point can behave differently, say because of a race in the build.
  Each build then counts as one sample, however often it is run, and a repeat needs a new build.
- `presumed_steady`: the build itself is the test. One result at a point is taken as final, and the
  answer has no confidence figure.
- `question.judged`: a person has *marked* points as good or bad. A mark normally replaces the runs
  at its point, so only the other points are `runnable`.

The base class, `SearchState`, holds what is known and builds the replies. A reply is an `Answer`,
or a `Request` for more runs, each described by a `Check`. A request's `worth` is its priority among
the requests of all tests. `ruling_out` says that its runs may be chasing a change that is not
there, so the engine limits the time that they get.
"""

from collections.abc import Iterator
from dataclasses import replace

from bisector.model import Behaviour, Outcome, Verdict
from bisector.search import build_or_repeat, confirm, no_change, proof
from bisector.search import constants as tuned
from bisector.search.posterior import Gap, Posterior, Tally
from bisector.search.prior import EVEN
from bisector.search.state import SearchState
from bisector.search.terms import Answer, Check, Doubt, Experiment, Reply, Request

_ONLY_LATER_BUILDS_FLAKE = (
    "The ends look alike, but the test fails now and then on some builds, and on none of the older "
    "end's. Make the test repeat its case, so that one run shows the failure, and search again."
)


class Decision(SearchState):
    """The choice of what to do next for one test, given its runs so far."""

    def decide(self) -> Reply:
        """Returns the runs that are needed next, or the answer if there are none."""
        untried_ends = [end for end in (self.last, 0) if not self.evidence.is_tried(end)]
        if untried_ends and not self.older_end_waits:
            return self._probe_ends(untried_ends)
        # In a driver's source, the ends are releases, and no other commit can stand in for them.
        if self.question.needs_ends and self.evidence.untestable & {0, self.last}:
            return self._answer_untestable()
        return self._decide_after_ends()

    def _decide_after_ends(self) -> Reply:
        """Chooses among phases 2 to 5."""
        check = self._check_kept_builds()
        # While the older end waits, a failure at the oldest result means that nothing has passed.
        if not check and self.older_end_waits and self.evidence.tallies[self.with_results[0]].fails:
            return self._look_for_a_pass(self.with_results[0])
        # Replies are built from this, so it is set even if `check` is all that is asked for.
        self.change_seen = self.posterior is not None and self._ends_differ(self.posterior)
        if check:
            return self.request_check(check)
        if self.posterior is None:
            reply = self._look_for_any_result()
        elif self.change_seen:
            reply = self._locate(self.posterior)
        else:
            reply = self._rule_out_change()
        return reply if isinstance(reply, Request) else self._with_experiments(reply)

    # Phase 1: get the first results.

    def _probe_ends(self, untried_ends: list[int]) -> Request:
        # An incremental build may overwrite a kept one, so finish with the kept builds first.
        check = self._check_kept_builds() if self.question.incremental else None
        if check:
            request = self.request_check(check)
        else:
            request = self.request(self._opening_points(untried_ends), worth=tuned.URGENT)
        tallies = self.evidence.tallies
        has_only_failed = self.last in tallies and not Tally.sum(tallies.values()).passes
        high = self.with_results[0] if has_only_failed else self.last
        return replace(request, so_far=self.answer("undecided", 0, high))

    def _opening_points(self, untried_ends: list[int]) -> list[int]:
        """Returns the ends that are not under way, followed by inner points for spare workers."""
        pending = self.situation.pending
        ends = [end for end in untried_ends if end not in pending]
        if not ends:
            return []
        spare_slots = max(0, self.situation.free_slots - len(ends))
        inner = (*self.question.probe_first, *self._split(0, self.last, spare_slots))
        return ends + [at for at in inner if not self.evidence.is_tried(at)]

    def _look_for_a_pass(self, oldest_failure: int) -> Request:
        """Probes further back, while the older end waits and every run so far has failed."""
        # If the older end is on another branch, point 1 is the merge base and is in `probe_first`.
        # It gets no priority here, because any pass after it makes its probe needless too.
        points = self._priority_point(1, oldest_failure)
        if not points:
            points = self._split(0, oldest_failure, self.situation.free_slots)
        return replace(self.request(points), so_far=self.answer("undecided", 0, oldest_failure))

    def _look_for_any_result(self) -> Reply:
        """Searches the whole range for a testable point, since neither end gave a result."""
        at_ends = {run.outcome for run in self.evidence.runs if run.at in (0, self.last)}
        if at_ends == {Outcome.ABSENT}:  # most likely the test's name is misspelt
            return self._answer_untestable()
        return self._look_between(-1, self.question.size) or self._answer_untestable()

    # Phase 2: the ends look alike. If an end is untestable, the nearest result stands in for it.

    def _ends_differ(self, posterior: Posterior) -> bool:
        """Returns whether there is enough sign of a change to spend builds on locating it."""
        if self.older_end_waits:  # it only waits while the runs fit a steady regression
            return True
        if 1 - posterior.no_change < tuned.MIN_CHANCE_TO_LOCATE:
            return False
        if self._is_too_rare_to_locate(posterior.likeliest.after):
            return False
        # The ends must differ in the same direction. If not, this change was undone again.
        old, new = self._end_tallies()
        if posterior.likeliest.change == "broke":
            return new.rate > old.rate
        return new.rate < old.rate

    def _is_too_rare_to_locate(self, suspect: int) -> bool:
        """Returns whether the runs before and from `suspect` differ only by rare exceptions.

        Without this limit, one failure that never comes back would keep the search going for ever.
        """
        tallies, question = self.evidence.tallies, self.question
        before = Tally.sum(tallies[at] for at in self.with_results if at < suspect)
        after = Tally.sum(tallies[at] for at in self.with_results if at >= suspect)
        if self.per_build:
            rarest = question.min_build_rate
        else:
            rarest = question.min_rate * tuned.RAREST_FOLLOWED
        return no_change.exceptions_are_rare(before, after, rarest, question.confidence)

    def _rule_out_change(self) -> Reply:
        """Asks for runs until the ends differ, or until they can be called alike."""
        old, new = self.with_results[0], self.with_results[-1]
        # If an end is untestable, a change may lie between it and the nearest result.
        for low, high in ((-1, old), (new, self.question.size)):
            if request := self._look_between(low, high):
                return request
        # A stale build, or another test's failure, could make the ends look alike.
        for end in (new, old):
            if check := confirm.check_clean(self.evidence, [end]):
                return self.request_check(check)
            if check := confirm.check_alone(self.evidence, end):
                return self.request_check(check)
        if old == new and self._lone_result_tells_nothing(old):
            return self._answer_untestable()
        if self._fails_since_untestable_start(old):
            return self._answer_alike("fail", ruled_out="")
        if likeness := self._likeness_of_ends():
            return self._answer_alike(*likeness)
        return replace(self._repeat_ends(old, new), ruling_out=True)

    def _lone_result_tells_nothing(self, at: int) -> bool:
        """Returns whether the only result is a failing older end or a passing newer end.

        Neither can be one side of a regression, so it does not even give a range.
        """
        tally = self.evidence.tallies[at]
        older_end_fails = at == 0 and tally.fails > 0
        newer_end_passes = at == self.last and tally.passes > 0
        return older_end_fails or newer_end_passes

    def _fails_since_untestable_start(self, oldest_result: int) -> bool:
        """Returns whether the oldest points are untestable, and the test fails steadily after them.

        The break then lies among those points, and further runs cannot narrow it down.
        """
        enough = 1 if self.evidence.presumed_steady else tuned.STEADY_RUNS
        always_fails = all(not end.passes and end.fails >= enough for end in self._end_tallies())
        return oldest_result > 0 and always_fails

    def _likeness_of_ends(self) -> tuple[Behaviour | None, str] | None:
        """Returns how both ends behave and what is ruled out, or None if they may still differ.

        What is ruled out is a phrase such as "a failure rate of 5% or more". It is empty if the
        ends were not repeated. The subclass for metrics gives None as the behaviour.
        """
        question = self.question
        old, new = self._end_tallies()
        runnable = self.runnable((self.with_results[0], self.with_results[-1]))
        if self.evidence.presumed_steady or not runnable:
            return ("fail" if new.fails else "pass"), ""
        if len(runnable) == 1 and old.rate == new.rate:
            # The marked end gets no more runs, so the other end's runs count for both.
            old = new = self.evidence.tallies[runnable[0]]
        if not self.per_build:
            return no_change.alike_in_rate(old, new, question.min_rate, question.confidence)
        likeness = no_change.alike_in_rate(old, new, question.min_build_rate, question.confidence)
        if not likeness:
            return None
        behaviour, ruled_out = likeness
        return behaviour, f"{ruled_out}, among builds"

    def _repeat_ends(self, old: int, new: int) -> Request:
        """Asks for one more run at each end that lacks runs, first at the one whose turn it is."""
        ends = sorted(self.runnable((new, old)), key=self._place_in_queue)
        short_of_runs = [end for end in ends if not self._has_enough_runs(end)]
        # Two stale builds would look alike however often they were run.
        return self.request(short_of_runs or ends, worth=0.0, clean=self.question.confirm_clean)

    def _place_in_queue(self, end: int) -> int:
        """Ranks an end by its runs, fewest first. One that needs a new build has to wait longer.

        With a growth of 3, an end that has 2 runs and no kept build ranks as if it had 8.
        """
        runs = self.evidence.tallies[end].runs
        return runs if end in self.repeatable_without_build else tuned.TURN_GROWTH * (runs + 1) - 1

    def _has_enough_runs(self, end: int) -> bool:
        """Returns whether the ends always agree, and `end` has the runs to rule out `min_rate`."""
        needed = no_change.runs_to_rule_out(self.question.min_rate, self.question.confidence)
        all_agree = Tally.sum(self._end_tallies()).unanimous
        return all_agree and self.evidence.tallies[end].runs >= needed

    def _answer_alike(self, behaviour: Behaviour | None, ruled_out: str) -> Answer:
        """Gives the answer for ends that behave alike, which is usually "no change"."""
        question = self.question
        old, new = self.with_results[0], self.with_results[-1]
        # An untestable end may hide the regression that the user saw.
        if behaviour == "fail" and old > 0:
            return self.answer("range", 0, old, change="broke", behaviour=behaviour)
        if behaviour in ("pass", None) and new < self.last:
            return self.answer("range", new, self.last, change="broke", behaviour="pass")
        if old == new:
            return self._answer_untestable()
        builds_may_vary = question.checks_lucky_builds or self.per_build
        by_build = self.evidence.by_build
        if builds_may_vary and no_change.only_later_builds_flake(by_build, old, question.min_rate):
            return self.answer("undecided", old, new, why_undecided=_ONLY_LATER_BUILDS_FLAKE)
        confidence = question.confidence if ruled_out else None
        return self.answer(
            "no_change", old, new, behaviour=behaviour, ruled_out=ruled_out, confidence=confidence
        )

    # Phase 3: the ends differ.

    def _locate(self, posterior: Posterior) -> Reply:
        """Asks for probes until the likeliest gap is likely enough, and cannot be narrowed."""
        gap = posterior.likeliest
        low, high = gap.before, gap.after
        if self.older_end_waits and low == 0:
            # `high` has passed, yet the likeliest gap lies before it, so that may have been luck.
            # Repeat it before paying to build the older end.
            return self.request([high])
        if priority := self._priority_point(low, high):
            return self.request(priority, worth=tuned.URGENT)

        can_narrow = self.untried.best_between(low, high) is not None
        if not can_narrow and not self.runnable((low, high)):  # a person has marked both sides
            return replace(self._answer_at(gap), confidence=None)
        if can_narrow or gap.chance < self.question.confidence:
            request = build_or_repeat.request_best_probe(self, posterior)
            return replace(request, ruling_out=self._rests_on_one_odd_run())
        if check := self._recheck_untestable(low, high):
            return self.request_check(check)
        if self.question.prior is not EVEN:
            # The prior is only a guess, so the runs alone must reach the confidence too.
            unbiased = self.posterior_with(EVEN)
            chance = next(each.chance for each in unbiased.gaps if each.before == low)
            if chance < self.question.confidence:
                return self.request([build_or_repeat.best_repeat(self, unbiased, low, high)])
            gap = replace(gap, chance=min(gap.chance, chance))
        return self._confirm(posterior, gap)

    def _rests_on_one_odd_run(self) -> bool:
        """Returns whether a single run disagrees with all others, even those at its own point."""
        tallies = self.evidence.tallies.values()
        total = Tally.sum(tallies)
        has_one_odd_run = min(total.fails, total.passes) == 1
        return has_one_odd_run and not all(tally.unanimous for tally in tallies)

    # Phase 4: one gap is likely enough.

    def _confirm(self, posterior: Posterior, gap: Gap) -> Reply:
        """Asks for the runs that the gap's two sides still lack, and then names the culprit."""
        evidence = self.evidence
        if gap.change == "broke":
            good, bad = gap.before, gap.after
        else:
            good, bad = gap.after, gap.before
        check = self._check_equal_conditions(good, bad) or confirm.check_alone(evidence, bad)
        if check:
            return self.request_check(check)
        if self._may_fail_more_rarely_than_seen(bad) and not confirm.is_surely_good(evidence, good):
            is_taking_long = evidence.tallies[good].runs > tuned.MANY_REPEATS
            return replace(self.request([good]), ruling_out=is_taking_long)
        if sides := self.runnable(confirm.sides_to_repeat(evidence, good, bad)):
            cheap = self.repeatable_without_build
            best_side = max(sides, key=lambda at: (at in cheap, posterior.gain(at)))
            return self.request([best_side])
        return self._answer_at(gap)

    def _check_equal_conditions(self, good: int, bad: int) -> Check | None:
        """Returns a run that is needed to show that nothing but the point tells the sides apart."""
        if good in self.question.judged or bad in self.question.judged:
            return None
        check = confirm.check_like_for_like(self.evidence, good, bad, self.situation.machines)
        return check or confirm.check_same_kind_of_build(self.evidence, good, bad)

    def _may_fail_more_rarely_than_seen(self, bad: int) -> bool:
        """Returns whether the bad side's tally may overstate how often the test fails there.

        If it fails only rarely, a few passes at the good side prove little.
        """
        question = self.question
        if question.judged and not question.runs_where_judged:
            # `runs_where_judged` turns on once any point has been flaky. Until then, a side that
            # was run is taken as steady, but the failure rate of a marked side is unknown.
            return bad in question.judged
        # This is 0 unless other runs, such as earlier nights', suggest a failure that is rare.
        return question.min_rate_if_bad > 0

    def _answer_at(self, gap: Gap) -> Answer:
        """Names the gap's newer side as the culprit, or gives a range if points lie inside it."""
        verdict: Verdict = "found" if gap.after - gap.before == 1 else "range"
        confidence = None if self.evidence.presumed_steady else gap.chance
        answer = self.answer(verdict, gap.before, gap.after, change=gap.change)
        good_rate, bad_rate = sorted((gap.rate_before, gap.rate_after))
        return replace(answer, confidence=confidence, rates=(good_rate, bad_rate))

    # Phase 5: there is a likely answer.

    def _with_experiments(self, answer: Answer) -> Answer:
        """Attaches the experiments that could still overturn the answer."""
        experiments = list(proof.retry_untestable(self.evidence, self.situation, answer))
        # A culprit on a merged branch may be work in progress, which a later commit of the branch
        # has fixed. So the change must also show at its checkpoints: the branch's tip and merge.
        checkpoint = proof.checkpoint_to_run(self.evidence, answer)
        if checkpoint is not None:
            check = self.made_to_count(Check(checkpoint, rebuild=self.per_build))
            experiments.append(Experiment(Doubt.FIXED_ON_BRANCH, check))
        experiments += self._experiments_on_sides(answer)
        return replace(answer, experiments=tuple(experiments))

    def _experiments_on_sides(self, answer: Answer) -> Iterator[Experiment]:
        evidence, situation = self.evidence, self.situation
        if answer.verdict == "no_change" and not self.per_build:
            yield from proof.retest_points(evidence, situation, (answer.after, answer.before))
        elif self.change_seen:
            yield from proof.retest_fixed_end(evidence, situation, answer)
            yield from proof.retest_sides(evidence, situation, answer)

    # Helpers that several phases share.

    def _check_kept_builds(self) -> Check | None:
        """Returns a run that an existing build needs before another build replaces it."""
        return confirm.check_kept_builds(self.evidence, self.situation)

    def _priority_point(self, low: int, high: int) -> list[int]:
        """Returns the next untried point of `question.probe_first` between two points, if any."""
        inside = (at for at in self.question.probe_first if low < at < high)
        return [at for at in inside if not self.evidence.is_tried(at)][:1]

    def _split(self, low: int, high: int, count: int) -> list[int]:
        """Returns up to `count` untried points that divide the range into equally likely parts."""
        return self.untried.splitting(low, high, [(low, high, 1.0)], self.situation.pending, count)

    def _look_between(self, low: int, high: int) -> Request | None:
        """Asks for a probe between two points that have no result between them, if any may help.

        The bounds are exclusive, so -1 and the number of points take in the ends as well.
        """
        if check := self._recheck_untestable(low, high):
            return self.request_check(check)
        at = self.untried.best_between(low, high)
        return None if at is None else self.request([at])

    def _recheck_untestable(self, low: int, high: int) -> Check | None:
        """Returns a run that rechecks an untestable point between two points, if one is due."""
        evidence = self.evidence
        if check := confirm.check_other_failures(evidence, low, high, self.situation.built):
            return check
        return confirm.check_clean(evidence, [at for at in evidence.untestable if low < at < high])

    def _end_tallies(self) -> tuple[Tally, Tally]:
        """Returns the tallies of the oldest and the newest point that gave a result."""
        tallies = self.evidence.tallies
        return tallies[self.with_results[0]], tallies[self.with_results[-1]]

    def _answer_untestable(self) -> Answer:
        return self.answer("untestable", 0, self.last)
