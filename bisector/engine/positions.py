"""An axis as the search sees it: neighbouring points with the same content are one *position*.

No change can lie between such twins, and a run at one of them is one run, not one for each.

    index on the axis    0  1  2  3  4
    content              a  b  b  b  c
    position             0  1  1  1  2

A change between positions 1 and 2 is reported between indices 3 and 4, the twins nearest to it.
"""

from bisect import bisect_right
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from heapq import nlargest
from itertools import accumulate

from bisector.axes.base import Axis
from bisector.model import MarkKind, Point
from bisector.search.constants import MAX_CANDIDATES_SCORED
from bisector.search.prior import EVEN, Prior, Weighted
from bisector.search.terms import Answer, Check, Question

_LIKELIEST_SHOWN = 3  # how many suspects the status of a search names


class Positions:
    """Translates between the indices of an axis and the positions that the search works with."""

    def __init__(self, axis: Axis) -> None:
        self._axis = axis
        size = len(axis.points)
        twins = {index for index in axis.twins() if not axis.skipped & {index - 1, index}}
        firsts = [index for index in range(size) if index not in twins] if twins else range(size)
        # The index of each position's first point. The two ends stay apart even if they are twins.
        self._firsts = firsts if len(firsts) > 1 else [0, size - 1]

    def point(self, position: int) -> Point:
        """Returns the point that is probed for a position."""
        return self._axis.points[self._index(position)]

    def like(self, point: Point) -> Sequence[int]:
        """Returns the positions that a build of this point would serve."""
        return self._positions(self._axis.indices_like(point))

    def of_run_at(self, point: Point) -> int | None:
        """Returns the one position at which a run at this point counts, if it is on the axis."""
        alike = self._axis.indices_like(point)
        if not alike:
            return None
        exact = (index for index in alike if self._axis.points[index] == point)
        return self._position(next(exact, alike[0]))

    def question(self, common: Question, marks: Mapping[Point, MarkKind]) -> Question:
        """Completes the session's question with what this axis and a person's marks say."""
        axis = self._axis
        marked = {at: mark for point, mark in marks.items() for at in self.like(point)}
        marked_skip = {at for at, mark in marked.items() if mark == "skip"}
        checkpoints = {
            self._position(step): self._positions(later)
            for step, later in axis.checkpoints(tips=common.proves).items()
        }
        prebuilt = (at for at in self._positions(axis.prebuilt) if self._index(at) in axis.prebuilt)
        window = common.window
        if window:
            window = range(self._position(window[0]), self._position(window[-1]) + 1)
        has_many_builds = not (axis.differs_only_in_runs or axis.shares_one_build)
        return replace(
            common,
            size=len(self._firsts),
            others=common.others if axis.is_chronological else "hide",
            checks_lucky_builds=common.checks_lucky_builds and has_many_builds,
            second_build=common.second_build or (common.second_install and axis.moves_installs),
            incremental=common.incremental and (axis.moves_only_files or axis.only_relinks),
            needs_ends=axis.needs_its_ends,
            probe_first=self._positions(
                index for name in axis.probe_first for index in axis.indices([name])
            ),
            older_end_can_wait=axis.older_end_can_wait,
            checkpoints=checkpoints,
            prebuilt=frozenset(prebuilt),
            skipped=frozenset({*self._positions(axis.skipped), *marked_skip}),
            judged={at: mark == "bad" for at, mark in marked.items() if at not in marked_skip},
            window=window,
        )

    def prior(self, test: str, failure: str, reads: frozenset[str]) -> Prior:
        """Returns the axis's weights for a test, by position."""
        weights = self._axis.weights(test, failure, reads) if len(self._firsts) > 2 else None
        if weights is None:
            return EVEN
        by_position = [weights[first] for first in self._firsts]
        return Weighted(by_position, binding=self._axis.weights_are_binding)

    def rebuild_sums(self, reads: frozenset[str]) -> list[float] | None:
        """Returns the running sum of the shares of a clean build that the steps redo.

        The difference between two positions' sums tells how far apart their builds are.
        """
        shares = self._axis.rebuild_shares(reads) if len(self._firsts) > 2 else None
        return list(accumulate(shares[first] for first in self._firsts)) if shares else None

    def count_candidates(self, before: int, after: int) -> int:
        """Counts all that may be the culprit between two positions, merged commits included."""
        return self._axis.count_candidates(self._last(before), self._firsts[after])

    def likeliest(self, prior: Prior, low: int, high: int) -> dict[int, float]:
        """Returns the few heaviest steps between two positions: their shares, by index."""
        if high - low > MAX_CANDIDATES_SCORED:
            return {}

        def weight(position: int) -> float:
            return prior.between(position - 1, position)

        heaviest = nlargest(_LIKELIEST_SHOWN, range(low + 1, high + 1), weight)
        return {self._firsts[at]: weight(at) / prior.between(low, high) for at in heaviest}

    def on_axis(self, answer: Answer) -> Answer:
        """Translates an answer into the axis's indices. A change's sides are its nearest twins."""
        sides = {
            answer.before: self._last(answer.before),
            answer.after: self._firsts[answer.after],
        }

        def index(position: int) -> int:
            return sides[position] if answer.change and position in sides else self._index(position)

        def translated(check: Check) -> Check:
            reserved = frozenset(map(index, check.reserved))
            return check._replace(at=index(check.at), reserved=reserved)

        return replace(
            answer,
            before=index(answer.before),
            after=index(answer.after),
            other_edge=self.on_axis(answer.other_edge) if answer.other_edge else None,
            other_failures=list(map(index, answer.other_failures)),
            judged={index(at): is_bad for at, is_bad in answer.judged.items()},
            disagreed=tuple(map(index, answer.disagreed)),
            experiments=tuple(
                each._replace(check=translated(each.check)) for each in answer.experiments
            ),
            chances=tuple(
                (self._last(low), self._firsts[high], chance)
                for low, high, chance in answer.chances
            ),
            seen={index(at): seen for at, seen in answer.seen.items()},
        )

    def _index(self, position: int) -> int:
        """Returns the index that stands for a position: its first twin, or the newer end itself."""
        return self._last(position) if position == len(self._firsts) - 1 else self._firsts[position]

    def _last(self, position: int) -> int:
        """Returns the index of a position's last twin."""
        if position == len(self._firsts) - 1:
            return len(self._axis.points) - 1
        return self._firsts[position + 1] - 1

    def _position(self, index: int) -> int:
        return bisect_right(self._firsts, index) - 1

    def _positions(self, indices: Iterable[int]) -> tuple[int, ...]:
        """Returns the positions of these indices, in order and without repeats."""
        return tuple(dict.fromkeys(self._position(index) for index in indices))
