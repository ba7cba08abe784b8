"""An axis as the search sees it: neighbours with the same content are one position.

No change can lie between such twins, and a run at one of them is one run, not one for each.
"""

from bisect import bisect_right
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from heapq import nlargest
from itertools import accumulate

from bisector.axes.base import Axis
from bisector.model import MarkKind, Point
from bisector.search.constants import MOST_COMPARED
from bisector.search.prior import EVEN, Prior, Weighted
from bisector.search.terms import Answer, Check, Question

_LIKELIEST = 3


class Positions:
    """Translates between the indices of an axis and the positions that the search is told of."""

    def __init__(self, axis: Axis) -> None:
        self._axis = axis
        size, skipped = len(axis.points), axis.skipped
        twins = {index for index in axis.twins() if not skipped & {index - 1, index}}
        firsts = [index for index in range(size) if index not in twins] if twins else range(size)
        self._firsts = firsts if len(firsts) > 1 else [0, size - 1]  # the two ends stay two

    def point(self, position: int) -> Point:
        return self._axis.points[self._index(position)]

    def like(self, point: Point) -> Sequence[int]:
        """Where a build of this point would serve."""
        return self._of(self._axis.indices_like(point))

    def credited(self, point: Point) -> int | None:
        """The one position at which a run at this point counts."""
        alike = self._axis.indices_like(point)
        same = (index for index in alike if self._axis.points[index] == point)
        return self._position(next(same, alike[0])) if alike else None

    def question(self, common: Question, said: Mapping[Point, MarkKind]) -> Question:
        axis, window, size = self._axis, common.window, len(self._firsts)
        says = {at: say for point, say in said.items() for at in self.like(point)}
        struck = {at for at, say in says.items() if say == "skip"}
        checkpoints = axis.checkpoints(tips=common.proves)
        return replace(
            common,
            size=size,
            others=common.others if axis.has_a_past else "hide",
            doubts_builds=common.doubts_builds
            and not (axis.has_one_build or axis.shares_one_build),
            second_build=common.second_build or (common.second_install and axis.moves_installs),
            incremental=common.incremental and (axis.moves_only_files or axis.only_links),
            needs_ends=axis.needs_its_ends,
            first=self._of(index for name in axis.first for index in axis.indices([name])),
            older_end_can_wait=axis.older_end_can_wait,
            checkpoints={self._position(at): self._of(each) for at, each in checkpoints.items()},
            prebuilt=frozenset(
                p for p in self._of(axis.prebuilt) if self._index(p) in axis.prebuilt
            ),
            skipped=frozenset({*self._of(axis.skipped), *struck}),
            judged={at: say == "bad" for at, say in says.items() if at not in struck},
            window=window and range(self._position(window[0]), self._position(window[-1]) + 1),
        )

    def prior(self, test: str, failure: str, reads: frozenset[str]) -> Prior:
        weights = self._axis.weights(test, failure, reads) if len(self._firsts) > 2 else None
        if weights is None:
            return EVEN
        return Weighted([weights[first] for first in self._firsts], binding=self._axis.weights_bind)

    def rebuilding(self, reads: frozenset[str]) -> list[float] | None:
        """For each position, the sum of the shares of a clean build that the steps to it redo."""
        shares = self._axis.rebuilding(reads) if len(self._firsts) > 2 else None
        return list(accumulate(shares[first] for first in self._firsts)) if shares else None

    def candidates(self, before: int, after: int) -> int:
        """How many may be the culprit, with the commits of merged branches."""
        return self._axis.count_candidates(self._last(before), self._firsts[after])

    def likeliest(self, prior: Prior, low: int, high: int) -> dict[int, float]:
        """The few steps between two positions that weigh most, by index, with their shares."""
        if high - low > MOST_COMPARED:
            return {}
        steps = nlargest(_LIKELIEST, range(low + 1, high + 1), lambda p: prior.between(p - 1, p))
        return {self._firsts[p]: prior.between(p - 1, p) / prior.between(low, high) for p in steps}

    def on_axis(self, answer: Answer) -> Answer:
        """The same answer in the axis's indices. A change's sides are the twins nearest to it."""
        sides = {
            answer.before: self._last(answer.before),
            answer.after: self._firsts[answer.after],
        }

        def index(position: int) -> int:
            return sides[position] if answer.change and position in sides else self._index(position)

        def moved(check: Check) -> Check:
            return check._replace(
                at=index(check.at), reserved=frozenset(map(index, check.reserved))
            )

        return replace(
            answer,
            before=index(answer.before),
            after=index(answer.after),
            other_edge=answer.other_edge and self.on_axis(answer.other_edge),
            other_failures=list(map(index, answer.other_failures)),
            judged={index(at): is_bad for at, is_bad in answer.judged.items()},
            disagreed=tuple(map(index, answer.disagreed)),
            experiments=tuple(e._replace(check=moved(e.check)) for e in answer.experiments),
            chances=tuple((self._last(a), self._firsts[b], p) for a, b, p in answer.chances),
            seen={index(at): seen for at, seen in answer.seen.items()},
        )

    def _index(self, position: int) -> int:
        return self._last(position) if position == len(self._firsts) - 1 else self._firsts[position]

    def _last(self, position: int) -> int:
        is_the_end = position == len(self._firsts) - 1
        return (len(self._axis.points) if is_the_end else self._firsts[position + 1]) - 1

    def _position(self, index: int) -> int:
        return bisect_right(self._firsts, index) - 1

    def _of(self, indices: Iterable[int]) -> tuple[int, ...]:
        return tuple(dict.fromkeys(self._position(index) for index in indices))
