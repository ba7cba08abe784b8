"""Of the points that have no result yet, which are worth a probe."""

from collections.abc import Collection, Iterable
from functools import cached_property

from bisector.search import constants as tuned
from bisector.search import splits
from bisector.search.evidence import Evidence
from bisector.search.terms import Situation


class Untried:
    """Applies `splits` to one test's evidence: round what is broken, and on artifacts first."""

    def __init__(self, evidence: Evidence, situation: Situation) -> None:
        self._evidence, self._question = evidence, evidence.question
        self._seconds_for = situation.seconds_for
        self._probed = sorted(evidence.tallies)

    @cached_property
    def older_end_waits(self) -> bool:
        """All points so far fit one steady regression, and the change may still lie above it."""
        question, evidence, last = self._question, self._evidence, self._question.size - 1
        if not question.older_end_can_wait or evidence.settled(0) or 0 in question.prebuilt:
            return False
        rates = [evidence.tallies[index].rate for index in self._probed]
        is_steady = rates == sorted(rates) and set(rates) <= {0, 1} and not self._evidence.per_build
        if not (is_steady and evidence.settled(last) and any(rates)):
            return False
        if not rates[0]:
            return True
        if evidence.broken or not (below := question.between(0, self._probed[0])):
            return False
        built = set(self._probed[:-1]) - question.prebuilt
        return len(built) < tuned.FAILS_BEFORE_OLDER_END or not question.prebuilt.isdisjoint(below)

    def splitting(
        self, low: int, high: int, spans: list[splits.Span], pending: Iterable[int], count: int
    ) -> list[int]:
        """Up to `count` points that split `spans`, of which (low, high] is the likeliest."""
        evidence, taken = self._evidence, set(pending)
        known = sorted({low, high, *self._probed})
        targets = splits.quantiles(self._question.prior, spans, taken, count)
        if count == 1 and not taken and high - low > 1 and len(spans) == 1:
            builds = len({*known, *evidence.broken}) - 1
            targets = [splits.best_cut(self._question, low, high, builds, self._seconds_for)]
        known = sorted({*known, 0}) if self.older_end_waits else known
        points: list[int] = []
        for target in targets:
            index: int | None = target
            if target in known:
                if high - low > 1 and target in (low, high):
                    index = self.step_round(low, high, {*taken, *points})
            else:
                left, right = splits.neighbours(known, target)
                if artifacts := [i for i in sorted(self.artifacts) if left < i < right]:
                    free = (i for i in artifacts if i not in taken and i not in points)
                    index = min(free, key=lambda i: abs(i - target), default=None)
                elif evidence.settled(target) or any(left < i < right for i in evidence.broken):
                    index = self.step_round(left, right, {*taken, *points})
            is_new = index not in (*taken, *points)
            if index is not None and is_new and self._question.may_run(index):
                points.append(index)
        return points

    @cached_property
    def artifacts(self) -> frozenset[int]:
        """The points that may be fetched, and have not been."""
        if self._evidence.per_build or self._evidence.only_clean:
            return frozenset()
        return frozenset(i for i in self._question.prebuilt if not self._evidence.settled(i))

    def step_round(self, low: int, high: int, taken: Collection[int] = ()) -> int | None:
        broken = self._evidence.broken
        inside = {index for index in broken if low < index < high}
        # Where a test does not run from an end onwards, only the edge of that is worth builds.
        if (low < 0) != (high == self._question.size) and self._evidence.never_ran(inside):
            low, high = (max(inside), high) if low < 0 else (low, min(inside))
        return splits.step_round(self._question, low, high, broken, taken, self.artifacts)
