"""Decides which of the points that have no result yet are worth a probe."""

from collections.abc import Collection, Iterable
from functools import cached_property

from bisector.search import constants as tuned
from bisector.search import splits
from bisector.search.evidence import Evidence
from bisector.search.terms import Situation


class Untried:
    """Picks new points for one test. It avoids untestable ones, and prefers artifacts."""

    def __init__(self, evidence: Evidence, situation: Situation) -> None:
        self._evidence = evidence
        self._question = evidence.question
        self._seconds_for = situation.seconds_for
        self._probed = sorted(evidence.tallies)

    @cached_property
    def older_end_waits(self) -> bool:
        """Whether the older end's probe can be put off, as a pass inside may make it needless."""
        question, evidence = self._question, self._evidence
        if not question.older_end_can_wait or evidence.is_tried(0) or 0 in question.prebuilt:
            return False
        if not self._looks_like_steady_regression():
            return False
        oldest = self._probed[0]
        if not evidence.tallies[oldest].fails:
            return True
        # Every run has failed. Look further back for a pass, but only while that is cheap.
        further_back = question.between(0, oldest)
        if evidence.untestable or not further_back:
            return False
        built_inside = set(self._probed[:-1]) - question.prebuilt
        if len(built_inside) < tuned.FAILS_BEFORE_OLDER_END:
            return True
        return not question.prebuilt.isdisjoint(further_back)

    def _looks_like_steady_regression(self) -> bool:
        """Returns whether some point fails, none is flaky, and all passes precede all failures."""
        evidence = self._evidence
        if evidence.per_build or not evidence.is_tried(self._question.size - 1):
            return False
        rates = [evidence.tallies[at].rate for at in self._probed]
        return any(rates) and set(rates) <= {0, 1} and rates == sorted(rates)

    def splitting(
        self, low: int, high: int, spans: list[splits.Span], pending: Iterable[int], count: int
    ) -> list[int]:
        """Returns up to `count` points that split the probability in `spans`, best first.

        `low` and `high` bound the likeliest span, and `pending` are the points being probed.
        """
        taken = set(pending)
        known = {low, high, *self._probed}
        if count == 1 and not taken and high - low > 1 and len(spans) == 1:
            builds = len(known | self._evidence.untestable) - 1
            targets = [splits.best_cut(self._question, low, high, builds, self._seconds_for)]
        else:
            targets = splits.quantiles(self._question.prior, spans, taken, count)
        if self.older_end_waits:
            known.add(0)

        points: list[int] = []
        for target in targets:
            if target not in known:
                at = self._point_near(target, sorted(known), taken)
            elif high - low > 1 and target in (low, high):
                at = self.best_between(low, high, taken)
            else:
                at = target
            if at is not None and at not in taken and self._question.may_run(at):
                points.append(at)
                taken.add(at)
        return points

    def _point_near(self, target: int, known: list[int], taken: Collection[int]) -> int | None:
        """Returns the target, or a cheaper or more promising point in the same gap."""
        evidence = self._evidence
        left, right = splits.neighbours(known, target)
        if artifacts := [at for at in sorted(self.artifacts) if left < at < right]:
            free = (at for at in artifacts if at not in taken)
            return min(free, key=lambda at: abs(at - target), default=None)
        if evidence.is_tried(target) or any(left < at < right for at in evidence.untestable):
            return self.best_between(left, right, taken)
        return target

    @cached_property
    def artifacts(self) -> frozenset[int]:
        """The untried points that can be fetched instead of built."""
        if self._evidence.per_build or self._evidence.only_clean:
            return frozenset()
        return frozenset(at for at in self._question.prebuilt if not self._evidence.is_tried(at))

    def best_between(self, low: int, high: int, taken: Collection[int] = ()) -> int | None:
        """Returns the best untried point between two, or None if none of them is worth a probe.

        To include an end itself, pass -1 for `low`, or the size of the axis for `high`.
        """
        untestable = self._evidence.untestable
        inside = {at for at in untestable if low < at < high}
        includes_older_end = low < 0
        includes_newer_end = high == self._question.size
        # If the test is absent or skipped from one end onwards, only the border is worth builds.
        if includes_older_end != includes_newer_end and self._evidence.never_ran(inside):
            if includes_older_end:
                low = max(inside)
            else:
                high = min(inside)
        return splits.best_testable(self._question, low, high, untestable, taken, self.artifacts)
