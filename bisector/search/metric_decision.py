"""One step of the search for a metric.

The ends are compared until a shift shows or is ruled out. Then each point is compared with the
older end, the reference, and counts as a pass or a failure by which end it is nearer to. From
there it is the search for a flaky test. Its answer stands only if the two sides, measured in turn,
show a step of their own.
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
from bisector.search.evidence import Evidence, reuse_of
from bisector.search.posterior import Posterior, Stretch, Tally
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

_WORSE = Failure("worse")  # no run has this signature, so those that fail give no result


class MetricDecision(Decision):
    """Its tallies count the comparisons that a point lost and won, and it asks for comparisons."""

    def __init__(
        self, runs: Runs, question: Question, metric: MetricRules, situation: Situation
    ) -> None:
        self._metric = metric
        self._comparisons = comparisons = Comparisons(runs, question, metric)
        self._latest = {run.at: run for run in comparisons.measurements}
        self._ends = min(self._latest, default=0), max(self._latest, default=0)
        self._overall = ends = comparisons.estimate(comparisons.shifts(self._ends))
        differ = ends and not ends.low <= 0 <= ends.high and abs(ends.median) >= comparisons.least
        self._shift = ends.median if ends and differ else 0.0

        broken = {run: n for run, n in runs.items() if run.at in comparisons.usefulness.broken}
        plain = replace(question, others="hide", builds_vary=False, older_end_can_wait=False)
        plain = replace(plain, failure=_WORSE)
        # Nothing is compared with a checkpoint afterwards, so those come first.
        checkpoints = sorted({at for each in question.checkpoints.values() for at in each})
        plain = replace(plain, checkpoints={}, first=(*question.first, *checkpoints))
        super().__init__(Evidence(broken, plain, situation.machines, self._tallies()), situation)
        self.per_build = comparisons.per_build
        if comparisons.reuse_misled:
            self.evidence.set_aside.append(reuse_of(runs))
            self.evidence.only_clean = True
        if comparisons.era:
            self.evidence.set_aside.append(SetAside.EARLIER)
            self.evidence.era = comparisons.era
        # Both halves of a comparison must be on one machine, and so must the reference's build.
        used = (run.machine for run in comparisons.measurements)
        self.evidence.machine = next((name for name in used if name in situation.machines), None)

    def _tallies(self) -> dict[int, Tally]:
        """A comparison with the reference counts as a failure if it is nearer to the worse end."""
        if not self._shift:
            return dict.fromkeys(self._latest, Tally(0, 1))
        reference, newest = self._ends
        tallies = {
            at: Tally.sum(Tally.of(shift > self._shift / 2) for shift in shifts)
            for at in self._latest
            if (shifts := self._comparisons.shifts((reference, at)))
        }
        return tallies | {reference: Tally(tallies[newest].passes, tallies[newest].fails)}

    def _share(self, shift: float) -> float:
        """Of the shift from end to end."""
        return shift / self._shift

    @property
    def _least_share(self) -> float:
        """That a culprit's own step must have."""
        return min(self._comparisons.least / abs(self._shift), 0.5)

    def _is_all_there_is_to_see(self, only: int) -> bool:
        return True

    def _alike(self) -> tuple[Behaviour | None, str] | None:
        ends = self._overall
        if not ends or max(-ends.low, ends.high) >= self._comparisons.least:
            return None
        if not values_of([self._latest[end] for end in self._ends]):
            return "fail", ""  # both time out, or give no number
        return None, f"a shift of {self._metric.min_shift * 100:g}% or more"

    def _unprobed_first(self, low: int, high: int) -> list[int]:
        """A point that has just been built is compared before another is."""
        waiting = [at for at in sorted(self._latest) if low < at < high and at not in self.probed]
        waiting = [at for at in waiting if at in self.situation.built]
        return super()._unprobed_first(low, high) or waiting[len(waiting) // 2 :][:1]

    def _locate(self, posterior: Posterior) -> Reply:
        """On a slope, no number of runs finds where it crosses the middle, and none need to.

        So each time that the comparisons inside have doubled, the span that most likely holds the
        crossing is measured as a whole. If even that has no step, no point in it has.
        """
        comparisons, (reference, newest) = self._comparisons, self._ends
        if any(map(self._crosses_gently, comparisons.pairs)):
            change = posterior.likeliest.change
            return self.answer("range", *self._ends, change=change, gradual=True)
        made = sum(len(comparisons.shifts((reference, at))) for at in self._latest if at != newest)
        rounds, rest = divmod(made, tuned.COMPARISONS_BEFORE_A_SLOPE)
        span = posterior.span(tuned.SLOPE_SPAN)
        if not rest and rounds.bit_count() == 1 and span[0] != reference and span[1] > span[0] + 1:
            own = comparisons.estimate(shares := self._shares(span), tuned.SLOPE_CONFIDENCE)
            if not own or (own.median < self._least_share <= own.high and len(shares) < made):
                return self._request_check(self._compare(span))
        step = super()._locate(posterior)
        is_stuck = rounds >= tuned.ROUNDS_BEFORE_THE_CAP
        return replace(step, ruling_out=True) if isinstance(step, Request) and is_stuck else step

    def _crosses_gently(self, pair: Pair) -> bool:
        """These two lie either side of the middle, with no step between them."""
        reference = self._ends[0]
        if pair[0] == reference or pair[1] == pair[0] + 1:
            return False
        own = self._comparisons.estimate(self._shares(pair), tuned.SLOPE_CONFIDENCE)
        low, high = (median(self._shares((reference, at)) or [nan]) for at in pair)
        near = tuned.MATERIAL_GAP / 2
        return bool(own and own.high < self._least_share and low < 0.5 + near and high > 0.5 - near)

    def _shares(self, pair: Pair) -> list[float]:
        return list(map(self._share, self._comparisons.shifts(pair)))

    def _conclude(self, posterior: Posterior, step: Stretch) -> Reply:
        comparisons, sides, reference = self._comparisons, (step.before, step.after), self._ends[0]
        own = comparisons.estimate(self._shares(sides))
        least = self._least_share
        if own and own.low > 0 and own.median >= least:
            return self._answer_at(step)
        if not own or own.high >= least:
            return self._request_check(self._compare(sides))
        # No step: either a side was misjudged, or many points each add a little.
        for pair in ((reference, side) for side in sides if side != reference):
            if not comparisons.estimate(comparisons.shifts(pair)):
                return self._request_check(self._compare(pair))
        return self.answer("range", *self._ends, change=step.change, gradual=True)

    def _check_kept_builds(self) -> Check | None:
        if not (self.per_build and self._comparisons.made):
            return None
        last, built = self._comparisons.made[-1], self.situation.built
        alike = sum(each.builds == last.builds for each in self._comparisons.of(last.pair))
        kept = all(r.at in built and built[r.at].id == r.build for r in (last.old, last.new))
        if kept and 0 < alike < tuned.COMPARISONS_A_BUILD:
            return self._next_measurement(last.pair, None)
        return None

    def _experiments_on_sides(self, answer: Answer) -> Iterator[Experiment]:
        pairs = [(answer.before, answer.after)]
        if answer.gradual and self.posterior:
            step, reference = self.posterior.likeliest, self._ends[0]
            pairs = [(reference, side) for side in (step.before, step.after) if side != reference]
        wanted = (self._compare_again(pair, answer) for pair in pairs if self._comparisons.of(pair))
        yield from [experiment for experiment in wanted if experiment][:1]

    def _compare_again(self, pair: Pair, answer: Answer) -> Experiment | None:
        """New clean builds must tell the same as the first two, or be known not to."""
        comparisons, question = self._comparisons, self.question
        made = comparisons.of(pair)
        again = question.second_build and made[0].old.build != made[0].new.build
        earliest = {run.at: run.build for run in reversed(comparisons.measurements)}
        used = {earliest[at] for at in pair} if again else set()
        doubts = [Doubt.ONE_BAD_BUILD] if again or question.confirm_clean else []
        if again and question.doubts_builds and not answer.gradual:
            doubts += [Doubt.BUILDS_VARY] * (1 if self.located else tuned.LUCKY_BUILDS)
        for doubt in () if self.per_build else doubts:
            later = [each for each in made if each.clean and used.isdisjoint(each.builds)]
            firsts = (later[:count] for count in range(len(later) + 1))
            if not (enough := next((f for f in firsts if self._tells_the_same(f, answer)), None)):
                return Experiment(doubt, self._next_measurement(pair, used))
            used |= {build for each in enough for build in each.builds}
        today = [each for each in made if each.old.era == self.situation.era]
        if question.proves and today != made and not self._tells_the_same(today, answer):
            return Experiment(Doubt.OLD_ENVIRONMENT, self._compare(pair))
        return None

    def _tells_the_same(self, later: list[Comparison], answer: Answer) -> bool:
        """As the first comparisons of its pair did, or else surely something different."""
        if len(later) < tuned.COMPARISONS_A_BUILD:
            return False
        comparisons, shifts = self._comparisons, [each.worse for each in later]
        earlier = median(each.worse for each in comparisons.groups(later[0].pair)[0])
        is_step = self.located and not answer.gradual
        if is_step and self._share(median(shifts)) < self._least_share:
            return False
        return comparisons.tell_the_same(earlier, median(shifts)) or bool(
            comparisons.estimate(shifts)
        )

    def _compare(self, pair: Pair) -> Check:
        """The next measurement towards one more independent comparison."""
        if not self.per_build:
            return self._next_measurement(pair, None)
        used = {build for each in self._comparisons.of(pair) for build in each.builds}
        return self._next_measurement(pair, used)

    def _next_measurement(self, pair: Pair, used: Collection[str] | None) -> Check:
        """In the order ABBA, which cancels a steady drift. Given `used`, on other, clean builds."""
        unpaired, latest, (old, new) = self._comparisons.unpaired, self._latest, pair
        check = Check(old, ALONE, self.evidence.machine, used is not None, reserved=frozenset(pair))
        for at in pair:
            kept = self.situation.built.get(at)
            useless = kept and (at, kept.id) in self._comparisons.usefulness.useless
            if useless or (used is not None and (latest[at].build in used or not latest[at].clean)):
                return check._replace(at=at, rebuild=True)
        if unpaired:
            return check._replace(at=new if unpaired.at == old else old)
        # A build comes before a comparison, and not between its halves.
        built = self.situation.built
        return check._replace(at=max(pair, key=lambda at: (at not in built, latest[at].order)))

    def _request_ends(self, old: int, new: int) -> Request:
        return self._request_comparison((old, new), worth=0.0)

    def request(self, indices: Iterable[int], worth: float = 1.0, clean: bool = False) -> Request:
        wanted, (reference, newest) = list(indices), self._ends
        if self.located and wanted and wanted[0] in self._latest:
            at = newest if wanted[0] == reference else wanted[0]
            return self._request_comparison((reference, at), worth)
        reserved = {reference} if self.located else {0, self.question.size - 1}
        request = super().request(wanted, worth)
        checks = tuple(check._replace(batch=ALONE) for check in request.checks)
        return replace(request, checks=checks, reserved=frozenset(reserved))

    def _request_comparison(self, pair: Pair, worth: float) -> Request:
        return replace(self._request_check(self._compare(pair)), worth=worth)

    def answer(self, verdict: Verdict, before: int, after: int, **details: Any) -> Answer:
        answer, comparisons = super().answer(verdict, before, after, **details), self._comparisons
        own = comparisons.shifts((before, after))
        others_add = verdict == "found" and self._share(median(own)) < 1 - tuned.MATERIAL_GAP
        return replace(
            answer,
            failure=ANY_FAILURE,
            measured=True,
            seen=dict(sorted({**answer.seen, **self._seen(answer)}.items())),
            disagreed=tuple(sorted({run.at for run in comparisons.disagreed})),
            distrusted=frozenset(run.build for run in comparisons.disagreed),
            ratio=comparisons.ratio((before, after)),
            overall_ratio=comparisons.ratio(self._ends) if others_add else None,
            overall_shift=self._shift,
        )

    def _seen(self, answer: Answer) -> dict[int, Seen]:
        """The sides count only their runs made in turn. A run fails if it lost its comparison."""
        comparisons, seen = self._comparisons, {}
        for at in sorted(self._latest):
            runs = every = [run for run in comparisons.measurements if run.at == at]
            fails = min(len(runs), answer.seen.get(at, Seen()).fails)
            passes = len(runs) - fails
            if self._shift and at != self._ends[0]:  # a run that was not compared is neither
                passes = min(passes, answer.seen.get(at, Seen(passes=passes)).passes)
            made = comparisons.of((answer.before, answer.after))
            if made and at in (answer.before, answer.after):
                is_new = at == answer.after
                runs = [each.new if is_new else each.old for each in made]
                losses = (each.worse if is_new else -each.worse for each in made)
                fails = sum(loss >= comparisons.least for loss in losses)
                passes = len(runs) - fails
            middle = median(values) if (values := values_of(runs)) else None
            builds = comparisons.usefulness.tries[at]
            seen[at] = Seen(fails, passes, 0, values_of(every), builds, middle)
        return seen
