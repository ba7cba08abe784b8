"""What the search is told, and what it says back."""

from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, field
from enum import StrEnum
from functools import cached_property
from typing import Literal, NamedTuple

from bisector.model import RETRIED, Behaviour, Change, Outcome, Verdict
from bisector.search.allowed import Allowed
from bisector.search.prior import EVEN, Prior

ALONE = 0  # the batch of a test that had a process to itself


class Failure(NamedTuple):
    """One way in which a test fails."""

    signature: str = ""
    symptom: int = 0  # numbered for each test, so that tests can share a history; 0: not known

    def covers(self, other: "Failure") -> bool:
        """Whether `other` may be this failure. A retried one left no output to tell by."""
        if self == ANY_FAILURE or (other.signature == RETRIED and self != MATCHED):
            return True
        is_unknown = not (self.symptom and other.symptom)
        return self.signature == other.signature and (is_unknown or self.symptom == other.symptom)


ANY_FAILURE = Failure("*")
MATCHED = Failure("as --match asks")  # any failure whose output matches

# How a run counts that fails in another way than the one asked about. "hide": as no result.
Others = Literal["fail", "pass", "hide"]


class SetAside(StrEnum):
    """A kind of run that proved misleading, and what the report says about it."""

    BATCHED = "Runs after another test's failure were set aside: that alone makes it fail."
    REUSED_BUILD = "A clean build disagreed with a reused one, so only clean builds count."
    ARTIFACTS = "Warning: an artifact and our own build of its commit disagree, so only ours count."
    EXIT = "The process fails at exit on the good side too, so only the test's own result counts."
    OTHER_MACHINE = "Machines disagreed about it, so only the runs on one of them count."
    EARLIER = "Runs from before the environment changed were set aside: today's contradict them."


class Doubt(StrEnum):
    """What an experiment of the proof rules out. They are made in this order."""

    ONE_BAD_TRY = "the points that gave no result would give one if they were built again"
    MENDED_ON_BRANCH = "a later commit of its branch mends it"
    LUCKY_END = "the newer end fails now and then"
    NOT_THE_CAUSE = "the newer end fails for another reason"
    ONE_BAD_BUILD = "one build went wrong"
    EQUAL_TREES = "commits with the same files behave differently"
    BUILDS_VARY = "it is the build that differs, and not the point"
    OLD_ENVIRONMENT = "it held only before the environment changed"


class Run(NamedTuple):
    """An observation without the parts that cannot bear on a verdict."""

    at: int  # the point's index
    outcome: Outcome
    failure: Failure = Failure()
    value: float | None = None
    after_failure: bool = False
    clean: bool = True
    batch: int = ALONE
    machine: str = ""
    build: str = ""  # as in Probe.sample
    order: int = 0  # its place in time; kept for metrics only
    prebuilt: bool = False
    straight: bool = True  # as in Probe
    era: int = 0  # as in Probe
    cases: tuple[int, int] = (0, 0)  # as in Observation


Runs = Mapping[Run, int]  # how often each was seen, in the order of their first time


class ExistingBuild(NamedTuple):
    id: str = ""
    clean: bool = True


class MetricRules(NamedTuple):
    lower_is_better: bool = True
    min_shift: float = 0.03


@dataclass(frozen=True)
class Question:
    """Where, among `size` points in order, does a test's behaviour change?"""

    size: int = 2
    confidence: float = 0.99
    min_rate: float = 0.05
    min_build_rate: float = 0.3  # takes its place where each build counts once
    failure: Failure | None = None  # None: as the failing end fails
    others: Others = "fail"
    window: range | None = None  # the only points that count
    metric: MetricRules | None = None
    first: tuple[int, ...] = ()  # probed in this order before the rest of the inside
    prior: Prior = EVEN
    # For a step on a branch: later points at which its change must still show, to be the one.
    checkpoints: Mapping[int, tuple[int, ...]] = field(default_factory=dict)
    prebuilt: frozenset[int] = frozenset()  # the points that have an artifact
    skipped: frozenset[int] = frozenset()  # never probed, though they may be the culprit
    reach: range | None = None  # the points outside it are skipped too
    judged: Mapping[int, bool] = field(default_factory=dict)  # by a person; True: bad
    runs_where_judged: bool = False  # a rate has to be measured, which no verdict can stand for
    least_rate: float = 0.0  # at which it fails where it is bad, by runs that are not among these
    ask: bool = False  # a person judges every point, so no run counts
    trust_ends: bool = False
    older_end_can_wait: bool = False  # a pass inside the range will do instead
    needs_ends: bool = False  # an end that gives no result is not stepped round
    build_only: bool = False  # the build is the test, so running it again tells nothing
    builds: bool = False  # there is a build step
    incremental: bool = False  # a commit's build may start from another's
    builds_vary: bool = False  # the user says that two builds of a point can differ
    confirm_clean: bool = True  # a verdict may not rest on reused builds alone
    second_build: bool = False  # nor on a single build of any point
    second_install: bool = False  # nor on a single install, along an axis that moves those
    doubts_builds: bool = False  # nor on two builds that may both have been lucky
    proves: bool = False  # False: the likely answer is given as it is

    def between(self, low: int, high: int) -> Sequence[int]:
        """The points that may be probed, strictly between these two."""
        reach = self.within_reach(range(low + 1, high))
        return Allowed(reach, self._sorted_skips) if self.skipped else reach

    def within_reach(self, span: range) -> range:
        reach = range(self.size) if self.reach is None else self.reach
        return range(max(span.start, reach.start), min(span.stop, reach.stop))

    def is_skipped(self, index: int) -> bool:
        return index in self.skipped or (self.reach is not None and index not in self.reach)

    def may_run(self, index: int) -> bool:
        """Where a person has spoken, no run can tell more."""
        return self.runs_where_judged or index not in self.judged

    @cached_property
    def _sorted_skips(self) -> Sequence[int]:
        return sorted(self.skipped)


@dataclass(frozen=True)
class Situation:
    """What probes cost right now, and what is under way."""

    built: Mapping[int, ExistingBuild] = field(default_factory=dict)
    build_cost: float = 1.0  # in runs
    fetch_cost: float = 1.0  # the same for an artifact
    # Where builds start from one another: the seconds that a first probe of each point would take.
    seconds_for: Callable[[int], float] | None = None
    pending: frozenset[int] = frozenset()
    free_slots: int = 1
    machines: frozenset[str] = frozenset({""})
    era: int = 0  # of the probes that are made now


class Seen(NamedTuple):
    """The runs at one point that the answer rests on."""

    fails: int = 0
    passes: int = 0
    unusable: int = 0
    values: Sequence[float] = ()
    builds: int = 0
    median: float | None = None  # of the values that these runs gave

    @property
    def runs(self) -> int:
        return self.fails + self.passes


class Check(NamedTuple):
    """A run that the search wants, and how it must be made."""

    at: int
    batch: int | None = None  # the tests to share its process; None if that does not matter
    machine: str | None = None
    clean: bool = False
    rebuild: bool = False
    reserved: frozenset[int] = frozenset()  # the builds that it will be compared with
    apart: bool = False  # in place of ALONE, a check by groups will do


class Experiment(NamedTuple):
    """A run that the proof still lacks."""

    doubt: Doubt
    check: Check
    straight: bool = True  # it must follow its own build, even if that takes a new one


class Ratio(NamedTuple):
    """A metric at one point over that at an earlier one, from measurements made in turn."""

    median: float
    interval: tuple[float, float] | None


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
    why_open: str = ""  # where it is undecided although the budget would allow more runs
    failure: Failure | None = None  # as its failing side fails
    rates: tuple[float, float] = (0, 1)  # at which the passing side and the failing side fail
    other_edge: "Answer | None" = None  # where the failing end's own failure begins or ends
    other_failures: Collection[int] = ()  # the points that those hide
    era: int = 0  # the first whose runs count
    set_aside: tuple[SetAside, ...] = ()
    per_build: bool = False  # each build counted once
    disagreed: tuple[int, ...] = ()  # points of which two builds behaved differently
    distrusted: frozenset[str] = frozenset()  # the builds that did
    experiments: tuple[Experiment, ...] = ()  # until these are made, the verdict is only likely
    judged: Mapping[int, bool] = field(default_factory=dict)  # as in Question; not among `seen`
    measured: bool = False  # it is about a metric
    ratio: Ratio | None = None
    overall_ratio: Ratio | None = None  # from end to end, where other points add much to it
    overall_shift: float = 0.0  # from end to end, as in `comparisons`
    gradual: bool = False  # the metric moved, but no single step shows it
    chances: tuple[tuple[int, int, float], ...] = ()
    seen: Mapping[int, Seen] = field(default_factory=dict)

    @property
    def good(self) -> int:
        return self.after if self.change == "fixed" else self.before

    @property
    def bad(self) -> int:
        return self.before if self.change == "fixed" else self.after

    @property
    def unusable(self) -> list[int]:
        """The probed points from one side to the other that gave no result."""
        inside = (index for index in self.seen if self.before <= index <= self.after)
        return [index for index in inside if not self.seen[index].runs]


@dataclass(frozen=True)
class Request:
    """The probes that a test wants next, best first. Empty: wait for those under way."""

    checks: tuple[Check, ...]
    so_far: Answer  # what to say if the budget ends here
    relevant: range  # probes outside it no longer matter
    worth: float = 1.0  # bits per run's time
    ruling_out: bool = False  # no change has shown for certain, and these runs are to make sure
    reserved: frozenset[int] = frozenset()  # as in Check, and also while it waits

    @property
    def indices(self) -> tuple[int, ...]:
        return tuple(check.at for check in self.checks)


Reply = Answer | Request  # what the search says each time that it is asked
