"""What the search is told, and what it says back."""

from bisect import bisect_left, bisect_right
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from enum import StrEnum
from functools import cached_property
from typing import NamedTuple

from bisector.model import Behaviour, Change, Outcome, Verdict

ALONE = 0  # the batch of a test that had a process to itself
ANY_FAILURE = "*"
MATCHED = "as --match asks"  # the signature of any failure whose output matches


class SetAside(StrEnum):
    """A kind of run that proved misleading, and what the report says about it."""

    BATCHED = "Runs after another test's failure were set aside: that alone makes it fail."
    REUSED_BUILD = "A clean build disagreed with a reused one, so only clean builds count."
    OTHER_MACHINE = "Machines disagreed about it, so only the runs on one of them count."


class Run(NamedTuple):
    """An observation without the parts that cannot bear on a verdict."""

    at: int  # the point's index
    outcome: Outcome
    signature: str = ""
    value: float | None = None
    after_failure: bool = False
    clean: bool = True
    batch: int = ALONE
    machine: str = ""


class Metric(NamedTuple):
    lower_is_better: bool = True
    min_shift: float = 0.03


class Hint(NamedTuple):
    """Points to suspect first. A hint orders the probes; it is never evidence."""

    indices: tuple[int, ...]
    binding: bool = False  # follow it even where that could cost more than two builds


@dataclass(frozen=True)
class Question:
    """Where, among `size` points in order, does a test's behaviour change?"""

    size: int = 2
    confidence: float = 0.99
    min_rate: float = 0.05
    signature: str | None = None  # None: as the failing end fails
    metric: Metric | None = None
    first: tuple[int, ...] = ()  # probed in this order before the rest of the inside
    hints: tuple[Hint, ...] = ()
    skipped: frozenset[int] = frozenset()  # never probed, though they may be the culprit
    trust_ends: bool = False
    steady: bool = False  # one run settles a point
    confirm_clean: bool = True

    def between(self, low: int, high: int) -> Sequence[int]:
        """The points that may be probed, strictly between these two."""
        allowed = self._allowed
        return allowed[bisect_right(allowed, low) : bisect_left(allowed, high)]

    @cached_property
    def _allowed(self) -> Sequence[int]:
        every = range(self.size)
        return [index for index in every if index not in self.skipped] if self.skipped else every


@dataclass(frozen=True)
class Situation:
    """What probes cost right now, and what is under way."""

    built: frozenset[int] = frozenset()
    build_cost: float = 1.0  # in runs
    pending: frozenset[int] = frozenset()
    free_slots: int = 1
    machines: frozenset[str] = frozenset({""})


class Seen(NamedTuple):
    """The runs at one point that the answer rests on."""

    fails: int = 0
    passes: int = 0
    unusable: int = 0
    values: Sequence[float] = ()

    @property
    def runs(self) -> int:
        return self.fails + self.passes


@dataclass(frozen=True)
class Answer:
    """A verdict. The change lies after `before`, and at or before `after`."""

    verdict: Verdict
    before: int
    after: int
    change: Change | None = None
    confidence: float | None = None
    behaviour: Behaviour | None = None
    ruled_out: str = ""
    signature: str | None = None
    other_failures: tuple[int, ...] = ()  # inside a range: points that fail another way
    set_aside: tuple[SetAside, ...] = ()
    chances: tuple[tuple[int, int, float], ...] = ()
    seen: Mapping[int, Seen] = field(default_factory=dict)

    @property
    def unusable(self) -> list[int]:
        """The probed points from one side to the other that gave no result."""
        inside = (index for index in self.seen if self.before <= index <= self.after)
        return [index for index in inside if not self.seen[index].runs]


@dataclass(frozen=True)
class Request:
    """The probes that a test wants next, best first. Empty: wait for those under way."""

    indices: tuple[int, ...]
    so_far: Answer  # what to say if the budget ends here
    relevant: range  # probes outside it no longer matter
    worth: float = 1.0  # bits per run's time
    ruling_out: bool = False  # the ends look alike, and these runs are to make sure
    batch: int | None = None  # the tests to share its process; None if that does not matter
    clean: bool = False
    machine: str | None = None
