"""Chooses the next measurement of the search for a shift in a metric, or gives its likely answer.

The ends are compared until a shift between them shows or is ruled out. Then each point inside is
compared with the older end, which is the *reference*. A comparison counts as a failure if the point
is nearer to the worse end, and as a pass if not. From there on, it is the search for a flaky test.

For example, the older end takes 10 s and the newer end 12 s. A point that measures 10.3 s passes,
and one that measures 11.8 s fails. The search thus finds where the metric crosses 11 s. A slow
creep crosses 11 s somewhere too, so the two sides are then compared with each other. The point is
the culprit only if they show a *jump* of their own. Otherwise the answer is "it moved gradually".
"""

from collections.abc import Collection, Iterable, Iterator
from dataclasses import replace
from math import nan
from statistics import median
from typing import Any

from bisector.model import Behaviour, Verdict
from bisector.search import constants as tuned
from bisector.search.comparisons import Comparison, Comparisons, Pair, values_of
from bisector.search.decision import Decision
from bisector.search.evidence import Evidence, misleading_reuse
from bisector.search.posterior import Gap, Posterior, Tally
from bisector.search.terms import (
    ALONE,
    ANY_FAILURE,
    Answer,
    Check,
    Doubt,
    Experiment,
    Failure,
    MetricRules,
    Question,
    Reply,
    Request,
    Runs,
    Seen,
    SetAside,
    Situation,
)

# The failure that this search traces. No run has this signature, so real failures give no result.
_WORSE = Failure("worse")


class MetricDecision(Decision):
    """A `Decision` whose observations are comparisons of two points, and not single runs."""

    def __init__(
        self, runs: Runs, question: Question, metric: MetricRules, situation: Situation
    ) -> None:
        comparisons = Comparisons(runs, question, metric)
        self._metric = metric
        self._comparisons = comparisons
        self._latest = {run.at: run for run in comparisons.measurements}  # each point's last run
        self._reference = min(self._latest, default=0)
        self._newest = max(self._latest, default=0)
        self._ends = self._reference, self._newest
        self._overall = comparisons.estimate(comparisons.shifts(self._ends))
        self._overall_shift = self._established_shift()

        untestable = comparisons.usability.untestable
        unusable_runs = {run: count for run, count in runs.items() if run.at in untestable}
        evidence = Evidence(
            unusable_runs, _as_pass_or_fail(question), situation.machines, self._tallies()
        )
        super().__init__(evidence, situation)

        self.per_build = comparisons.per_build
        if comparisons.reuse_misled:
            evidence.set_aside.append(misleading_reuse(runs))
            evidence.only_clean = True
        if comparisons.era:
            evidence.set_aside.append(SetAside.EARLIER)
            evidence.era = comparisons.era
        # Both halves of a comparison must be on one machine, and so must the reference's build.
        used = (run.machine for run in comparisons.measurements)
        evidence.machine = next((name for name in used if name in situation.machines), None)

    def _established_shift(self) -> float:
        """Returns the shift from end to end, or 0 while it is uncertain or too small to matter."""
        overall = self._overall
        if not overall or overall.low <= 0 <= overall.high:
            return 0.0
        return overall.median if abs(overall.median) >= self._comparisons.threshold else 0.0

    def _tallies(self) -> dict[int, Tally]:
        """Counts each comparison with the reference as a failure or a pass of the other point."""
        if not self._overall_shift:  # all points look alike so far
            return dict.fromkeys(self._latest, Tally(passes=1))
        halfway = self._overall_shift / 2
        tallies = {}
        for at in self._latest:
            if shifts := self._comparisons.shifts((self._reference, at)):
                tallies[at] = Tally.sum(Tally.of(shift > halfway) for shift in shifts)
        # The reference has won each comparison that the newer end has lost, and vice versa.
        newest = tallies[self._newest]
        tallies[self._reference] = Tally(fails=newest.passes, passes=newest.fails)
        return tallies

    def _share(self, shift: float) -> float:
        """Expresses a shift as a fraction of the shift from end to end."""
        return shift / self._overall_shift

    def _shares(self, pair: Pair) -> list[float]:
        return [self._share(shift) for shift in self._comparisons.shifts(pair)]

    @property
    def _min_jump(self) -> float:
        """The share of the whole shift that a culprit must account for by itself."""
        return min(self._comparisons.threshold / abs(self._overall_shift), 0.5)

    # Ruling out a change.

    def _lone_result_tells_nothing(self, at: int) -> bool:
        return True  # a measurement means nothing without another point to compare it with

    def _likeness_of_ends(self) -> tuple[Behaviour | None, str] | None:
        overall = self._overall
        if not overall or max(-overall.low, overall.high) >= self._comparisons.threshold:
            return None
        if not values_of([self._latest[end] for end in self._ends]):
            return "fail", ""  # both ends time out, or give no number
        return None, f"a shift of {self._metric.min_shift * 100:g}% or more"

    def _repeat_ends(self, old: int, new: int) -> Request:
        return self._request_comparison((old, new), worth=0.0)

    # Locating and confirming the change.

    def _priority_point(self, low: int, high: int) -> list[int]:
        """Also give priority to a point that has been built, but not yet compared."""
        if priority := super()._priority_point(low, high):
            return priority
        built = (at for at in sorted(self._latest) if at in self.situation.built)
        uncompared = [at for at in built if low < at < high and at not in self.with_results]
        return [uncompared[len(uncompared) // 2]] if uncompared else []

    def _locate(self, posterior: Posterior) -> Reply:
        """Locates the change as usual, but watches for a gradual one, which has no location."""
        comparisons = self._comparisons
        if any(self._crosses_without_jump(pair) for pair in comparisons.pairs):
            return self._answer_gradual(posterior.likeliest)
        inner = (at for at in self._latest if at != self._newest)
        comparisons_made = sum(len(comparisons.shifts((self._reference, at))) for at in inner)
        if check := self._check_for_slope(posterior, comparisons_made):
            return self.request_check(check)
        reply = super()._locate(posterior)
        rounds = comparisons_made // tuned.COMPARISONS_BEFORE_A_SLOPE
        if isinstance(reply, Request) and rounds >= tuned.ROUNDS_BEFORE_THE_CAP:
            return replace(reply, ruling_out=True)
        return reply

    def _check_for_slope(self, posterior: Posterior, comparisons_made: int) -> Check | None:
        """Now and then, compare the two ends of the range that most likely holds the change.

        If that whole range shows no jump, no point in it does. The test is made each time that the
        number of comparisons has doubled.
        """
        rounds, remainder = divmod(comparisons_made, tuned.COMPARISONS_BEFORE_A_SLOPE)
        is_due = remainder == 0 and rounds.bit_count() == 1  # after 1, 2, 4, ... rounds
        low, high = posterior.central_range(tuned.SLOPE_SPAN)
        if not is_due or low == self._reference or high <= low + 1:
            return None
        shares = self._shares((low, high))
        jump = self._comparisons.estimate(shares, tuned.SLOPE_CONFIDENCE)
        if not jump:
            return self._compare((low, high))
        may_be_too_small = jump.median < self._min_jump <= jump.high
        if may_be_too_small and len(shares) < comparisons_made:
            return self._compare((low, high))
        return None

    def _crosses_without_jump(self, pair: Pair) -> bool:
        """Returns whether the metric passes halfway between two points that hardly differ."""
        old, new = pair
        if old == self._reference or new == old + 1:
            return False
        jump = self._comparisons.estimate(self._shares(pair), tuned.SLOPE_CONFIDENCE)
        if not jump or jump.high >= self._min_jump:
            return False
        margin = tuned.MATERIAL_DIFFERENCE / 2
        return self._progress(old) < 0.5 + margin and self._progress(new) > 0.5 - margin

    def _progress(self, at: int) -> float:
        """Returns the share of the whole shift that shows at this point, or nan if unknown."""
        shares = self._shares((self._reference, at))
        return median(shares) if shares else nan

    def _confirm(self, posterior: Posterior, gap: Gap) -> Reply:
        """Compares the two sides with each other, until they show a jump or surely have none."""
        comparisons, sides = self._comparisons, (gap.before, gap.after)
        jump = comparisons.estimate(self._shares(sides))
        if jump and jump.low > 0 and jump.median >= self._min_jump:
            return self._answer_at(gap)
        if not jump or jump.high >= self._min_jump:
            return self.request_check(self._compare(sides))
        # There is no jump. Either a side was misjudged, or many points each add a little.
        for pair in self._sides_with_reference(gap):
            if not comparisons.estimate(comparisons.shifts(pair)):
                return self.request_check(self._compare(pair))
        return self._answer_gradual(gap)

    def _sides_with_reference(self, gap: Gap) -> list[Pair]:
        reference = self._reference
        return [(reference, side) for side in (gap.before, gap.after) if side != reference]

    def _answer_gradual(self, gap: Gap) -> Answer:
        return self.answer("range", *self._ends, change=gap.change, gradual=True)

    def _check_kept_builds(self) -> Check | None:
        """If builds vary, compare the latest pair of builds a few times while both still exist."""
        if not (self.per_build and self._comparisons.made):
            return None
        last, built = self._comparisons.made[-1], self.situation.built
        times = sum(each.builds == last.builds for each in self._comparisons.of(last.pair))
        both_kept = all(
            run.at in built and built[run.at].id == run.build for run in (last.old, last.new)
        )
        if both_kept and 0 < times < tuned.COMPARISONS_A_BUILD:
            return self._next_measurement(last.pair, used_builds=None)
        return None

    # The proof.

    def _experiments_on_sides(self, answer: Answer) -> Iterator[Experiment]:
        """Yields one experiment at most, since measurements have to be made in turn."""
        pairs = [(answer.before, answer.after)]
        if answer.gradual and self.posterior:
            pairs = self._sides_with_reference(self.posterior.likeliest)
        for pair in filter(self._comparisons.of, pairs):
            experiment = self._compare_on_new_builds(pair, answer)
            if not experiment:
                experiment = self._compare_in_todays_environment(pair, answer)
            if experiment:
                yield experiment
                return

    def _compare_on_new_builds(self, pair: Pair, answer: Answer) -> Experiment | None:
        """Requires the pair to be compared on further clean builds, two for each doubt."""
        if self.per_build:  # every comparison already has builds of its own
            return None
        comparisons, question = self._comparisons, self.question
        made = comparisons.of(pair)
        needs_second_build = question.second_build and made[0].old.build != made[0].new.build
        doubts = [Doubt.ONE_BAD_BUILD] if needs_second_build or question.confirm_clean else []
        if needs_second_build and question.checks_lucky_builds and not answer.gradual:
            further_pairs = 1 if self.change_seen else tuned.LUCKY_BUILDS
            doubts += [Doubt.BUILDS_VARY] * further_pairs

        used_builds: set[str] = set()
        if needs_second_build:
            first_builds = {run.at: run.build for run in reversed(comparisons.measurements)}
            used_builds = {first_builds[at] for at in pair}
        for doubt in doubts:
            fresh = [each for each in made if each.clean and used_builds.isdisjoint(each.builds)]
            prefixes = (fresh[:count] for count in range(len(fresh) + 1))
            enough = next((some for some in prefixes if self._are_conclusive(some, answer)), None)
            if not enough:
                return Experiment(doubt, self._next_measurement(pair, used_builds))
            used_builds |= {build for each in enough for build in each.builds}
        return None

    def _compare_in_todays_environment(self, pair: Pair, answer: Answer) -> Experiment | None:
        made = self._comparisons.of(pair)
        today = [each for each in made if each.old.era == self.situation.era]
        if self.question.proves and today != made and not self._are_conclusive(today, answer):
            return Experiment(Doubt.OLD_ENVIRONMENT, self._compare(pair))
        return None

    def _are_conclusive(self, later: list[Comparison], answer: Answer) -> bool:
        """Returns whether later comparisons match the pair's first ones, or can stand alone."""
        if len(later) < tuned.COMPARISONS_A_BUILD:
            return False
        comparisons = self._comparisons
        shifts = [each.worse for each in later]
        claims_jump = self.change_seen and not answer.gradual
        if claims_jump and self._share(median(shifts)) < self._min_jump:
            return False
        first_shift = median(each.worse for each in comparisons.groups(later[0].pair)[0])
        if comparisons.shifts_agree(first_shift, median(shifts)):
            return True
        return comparisons.estimate(shifts) is not None

    # Requests and answers.

    def _compare(self, pair: Pair) -> Check:
        """Returns the next measurement towards one more independent comparison of two points."""
        if not self.per_build:
            return self._next_measurement(pair, used_builds=None)
        used_builds = {build for each in self._comparisons.of(pair) for build in each.builds}
        return self._next_measurement(pair, used_builds)

    def _next_measurement(self, pair: Pair, used_builds: Collection[str] | None) -> Check:
        """Returns a run at one of two points, in the order ABBA, which cancels a steady drift.

        Unless `used_builds` is None, both points need clean builds that are not among those.
        """
        old, new = pair
        built, latest = self.situation.built, self._latest
        clean = used_builds is not None
        check = Check(old, ALONE, self.evidence.machine, clean=clean, reserved=frozenset(pair))
        for at in pair:
            if self._needs_new_build(at, used_builds):
                return check._replace(at=at, rebuild=True)
        if unpaired := self._comparisons.unpaired:
            return check._replace(at=new if unpaired.at == old else old)
        # Start at a point that needs a build, so that no build comes between the two halves.
        # Otherwise start where the last comparison ended.
        return check._replace(at=max(pair, key=lambda at: (at not in built, latest[at].order)))

    def _needs_new_build(self, at: int, used_builds: Collection[str] | None) -> bool:
        kept = self.situation.built.get(at)
        if kept and (at, kept.id) in self._comparisons.usability.useless:
            return True
        if used_builds is None:
            return False
        return self._latest[at].build in used_builds or not self._latest[at].clean

    def request(self, points: Iterable[int], worth: float = 1.0, clean: bool = False) -> Request:
        """Asks for a point's comparison with the reference, or else for its first measurement."""
        wanted = list(points)
        if self.change_seen and wanted and wanted[0] in self._latest:
            at = self._newest if wanted[0] == self._reference else wanted[0]
            return self._request_comparison((self._reference, at), worth)
        reserved = {self._reference} if self.change_seen else {0, self.last}
        request = super().request(wanted, worth)
        checks = tuple(check._replace(batch=ALONE) for check in request.checks)
        return replace(request, checks=checks, reserved=frozenset(reserved))

    def _request_comparison(self, pair: Pair, worth: float) -> Request:
        return replace(self.request_check(self._compare(pair)), worth=worth)

    def answer(self, verdict: Verdict, before: int, after: int, **details: Any) -> Answer:
        """Builds an answer, and adds the measurements and ratios to it."""
        answer = super().answer(verdict, before, after, **details)
        comparisons = self._comparisons
        overall_ratio = None
        if verdict == "found":
            culprits_share = self._share(median(comparisons.shifts((before, after))))
            if culprits_share < 1 - tuned.MATERIAL_DIFFERENCE:
                overall_ratio = comparisons.ratio(self._ends)
        seen = {**answer.seen, **{at: self._seen_at(at, answer) for at in self._latest}}
        return replace(
            answer,
            failure=ANY_FAILURE,
            measured=True,
            seen=dict(sorted(seen.items())),
            disagreed=tuple(sorted({run.at for run in comparisons.disagreed})),
            distrusted=frozenset(run.build for run in comparisons.disagreed),
            ratio=comparisons.ratio((before, after)),
            overall_ratio=overall_ratio,
            overall_shift=self._overall_shift,
        )

    def _seen_at(self, at: int, answer: Answer) -> Seen:
        """Summarises a point's measurements. A run counts as a failure if it lost its comparison.

        For the answer's two sides, only their comparisons with each other count.
        """
        comparisons = self._comparisons
        measurements = [run for run in comparisons.measurements if run.at == at]
        between_sides = comparisons.of((answer.before, answer.after))
        if between_sides and at in (answer.before, answer.after):
            is_newer_side = at == answer.after
            counted = [each.new if is_newer_side else each.old for each in between_sides]
            losses = (each.worse if is_newer_side else -each.worse for each in between_sides)
            fails = sum(loss >= comparisons.threshold for loss in losses)
            passes = len(counted) - fails
        else:
            counted = measurements
            tallied = answer.seen.get(at)
            fails = min(len(counted), tallied.fails) if tallied else 0
            passes = len(counted) - fails
            if tallied and self._overall_shift and at != self._reference:
                passes = min(passes, tallied.passes)  # a run that was not compared is no pass
        values = values_of(counted)
        return Seen(
            fails,
            passes,
            values=values_of(measurements),
            builds=comparisons.usability.tries[at],
            median=median(values) if values else None,
        )


def _as_pass_or_fail(question: Question) -> Question:
    """Restates a metric's question as one about a test that fails where the metric is worse."""
    # The proof cannot compare a checkpoint afterwards, so the checkpoints are probed first.
    checkpoints = sorted({at for each in question.checkpoints.values() for at in each})
    return replace(
        question,
        failure=_WORSE,
        others="hide",
        builds_vary=False,  # `Comparisons` deals with that
        older_end_can_wait=False,  # it is the reference
        checkpoints={},
        probe_first=(*question.probe_first, *checkpoints),
    )
