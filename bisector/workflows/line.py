"""A line of points to search, and a place on it where a test's answer lies."""

from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass, field

from bisector.axes.repository import Repository
from bisector.model import Axis, Point, Verdict
from bisector.search import Answer, Hint


@dataclass(eq=False)
class Line:
    axis: Axis
    points: list[Point]
    names: list[str]  # for each point, the hash or version that moves along the line
    skipped: Collection[str] = ()
    repository: Repository | None = None  # the one that `names` are commits of
    via: tuple[str, ...] = ()  # the outer commits, where the line lies in a dependency
    lead: int = 0  # up to this index, a step along the line is a jump, and no single commit
    first: Sequence[str] = ()  # to probe before the rest of the inside
    hints: list[tuple[Collection[str], bool]] = field(default_factory=list)  # (names, binding)
    touching: Callable[[Sequence[str]], Collection[str]] | None = None  # files -> names
    first_parent: bool = True  # False: merged branches hold candidates too

    def __post_init__(self) -> None:
        self._all_names, self._all_points = self.names, self.points
        if self.skipped:
            last = len(self.names) - 1
            kept = [
                i
                for i, name in enumerate(self.names)
                if i <= self.lead or i == last or name not in self.skipped
            ]
            self.points = [self.points[i] for i in kept]
            self.names = [self.names[i] for i in kept]

    def indices(self, names: Collection[str]) -> tuple[int, ...]:
        wanted = set(names)
        return tuple(i for i, name in enumerate(self.names) if name in wanted) if wanted else ()

    def search_hints(self) -> tuple[Hint, ...]:
        return tuple(Hint(self.indices(names), binding) for names, binding in self.hints)

    def between(self, before: int, after: int) -> list[str]:
        """The names after one point and up to another, skipped ones included."""
        names = self._all_names
        start = names.index(self.names[before], before) + 1
        return names[start : names.index(self.names[after], start - 1 + (after > before)) + 1]

    def part(self, first: int, last: int) -> "Line":
        start, end = (self._all_names.index(self.names[index]) for index in (first, last))
        return Line(
            self.axis,
            self._all_points[start : end + 1],
            self._all_names[start : end + 1],
            self.skipped,
        )

    def candidates(self, before: int, after: int) -> list[str]:
        if self.repository and not self.first_parent and before >= self.lead:
            return self.repository.between(self.names[before], self.names[after])
        return self.between(before, after)

    def label(self, index: int) -> str:
        return self.names[index][:12] if self.axis == "commits" else self.names[index]


@dataclass(frozen=True)
class Located:
    line: Line
    answer: Answer
    notes: tuple[str, ...] = ()
    also: tuple[str, ...] = ()  # candidates that are not on the line

    @property
    def verdict(self) -> Verdict:
        """The search does not know of skipped points, which may lie between its two sides."""
        answer = self.answer
        if answer.verdict == "found" and len(self.line.between(answer.before, answer.after)) > 1:
            return "range"
        return answer.verdict

    @property
    def found(self) -> bool:
        return self.verdict == "found"

    @property
    def unusable(self) -> list[int]:
        """The probed points from one side to the other that gave no result."""
        answer = self.answer
        return [
            index
            for index, seen in answer.seen.items()
            if answer.before <= index <= answer.after and seen.unusable and not seen.runs
        ]
