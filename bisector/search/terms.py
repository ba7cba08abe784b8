"""The inputs and outputs of the search.

The engine passes in a test's `Runs`, a `Question` that says what to look for, and the `Situation`
of the builds and workers. The reply is a `Request` for more runs, or an `Answer`.

The package uses these words besides those of docs/terms.md:

    at, index      a point's position on the axis, where 0 is the older end
    batch          the tests that shared a process, given as a number
    clean build    one made from scratch; a *reused* build is an artifact, or began as another's
    kept build     one that still exists, so that the test can run again without a build
    artifact       a build that was fetched ready-made
    era            how often the environment variables had changed since the search began
    mark           a person's word that a point is good or bad; that point is then *judged*
    steady         not flaky: all runs at one point give the same outcome
    untestable     said of a point that gives no result, say because it does not build
"""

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

    signature: str = ""  # an exception's type, a signal or an exit status
    # A number that stands for the failing statement and its message, or 0 if those are unknown.
    # Each test numbers its own, so tests with like histories have equal runs and share a search.
    symptom: int = 0

    def covers(self, other: "Failure") -> bool:
        """Returns whether `other` may be an instance of this failure."""
        if self == ANY_FAILURE:
            return True
        if other.signature == RETRIED and self != MATCHED:  # the runner kept no output to compare
            return True
        if self.signature != other.signature:
            return False
        return not self.symptom or not other.symptom or self.symptom == other.symptom


ANY_FAILURE = Failure("*")
MATCHED = Failure("as --match asks")  # any failure whose output matches --match

# How a run counts if it fails in another way than the one asked about: as a failure, as a pass, or
# as no result ("hide").
Others = Literal["fail", "pass", "hide"]


class SetAside(StrEnum):
    """A kind of run that has proved misleading and no longer counts. The value tells the user."""

    BATCHED = "Runs after another test's failure were set aside, since that makes this test fail."
    REUSED_BUILD = "A clean build disagreed with a reused one, so only clean builds count."
    ARTIFACTS = "Warning: an artifact and our own build of its commit disagree, so only ours count."
    EXIT = "The process fails at exit on the good side too, so only the test's own result counts."
    OTHER_MACHINE = "Machines disagreed about this test, so only the runs on one of them count."
    EARLIER = "Runs from before the environment changed were set aside: today's contradict them."


class Doubt(StrEnum):
    """A way in which a likely answer could be wrong, which an experiment of the proof rules out.

    Experiments are made in the order of this list. Each value completes "It may still be that".
    """

    UNTESTABLE_BY_CHANCE = "the points that gave no result would give one if they were built again"
    FIXED_ON_BRANCH = "a later commit on the same branch fixes the failure"
    LUCKY_END = "the newer end fails now and then"
    NOT_THE_CAUSE = "the newer end fails for another reason"
    ONE_BAD_BUILD = "one build went wrong"
    EQUAL_TREES = "commits with the same files behave differently"
    BUILDS_VARY = "it is the build that differs, and not the point"
    OLD_ENVIRONMENT = "it held only before the environment changed"


class Run(NamedTuple):
    """One run of one test, reduced to the facts that can bear on a verdict."""

    at: int  # the point's index
    outcome: Outcome
    failure: Failure = Failure()
    value: float | None = None  # the metric
    after_failure: bool = False  # another test had already failed in the same process
    clean: bool = True  # it ran on a clean build
    batch: int = ALONE
    machine: str = ""  # equal for machines of the same kind
    build: str = ""  # equal for runs on the very same build and install
    order: int = 0  # its position in time; always 0 without a metric, so that equal runs merge
    prebuilt: bool = False  # it ran on an artifact
    straight: bool = True  # no other point's build can have touched what this point installed
    era: int = 0
    cases: tuple[int, int] = (0, 0)  # the cases (passed, skipped), if the test is itself a runner


Runs = Mapping[Run, int]  # how often each distinct run occurred, in order of first occurrence


class ExistingBuild(NamedTuple):
    """A kept build, on which the test can run again straight away."""

    id: str = ""  # what `Run.build` is for the runs on it
    clean: bool = True


class MetricRules(NamedTuple):
    """How to judge the numbers of a metric."""

    lower_is_better: bool = True
    min_shift: float = 0.03  # the smallest relative change that matters


@dataclass(frozen=True)
class Question:
    """What to search for: where, among `size` ordered points, does a test's behaviour change?"""

    size: int = 2  # the number of points, both ends included
    confidence: float = 0.99  # the probability that an answer must reach
    min_rate: float = 0.05  # "no change" must rule out a failure rate of this or more
    min_build_rate: float = 0.3  # replaces `min_rate` when each build counts only once
    failure: Failure | None = None  # the failure to trace; None means that of the failing end
    others: Others = "fail"  # how any other failure counts
    window: range | None = None  # if set, the runs and marks outside it are ignored
    metric: MetricRules | None = None  # if set, the search is for a shift in a number

    # Where to probe.
    probe_first: tuple[int, ...] = ()  # inner points to probe before any others, in this order
    prior: Prior = EVEN  # how suspicious each point is
    # For a point on a branch: the later points that must show its change too, if it is to be the
    # culprit. They are the branch's tip and its merge.
    checkpoints: Mapping[int, tuple[int, ...]] = field(default_factory=dict)
    prebuilt: frozenset[int] = frozenset()  # the points that have an artifact
    skipped: frozenset[int] = frozenset()  # never probed, though one of them may be the culprit
    reach: range | None = None  # if set, the points outside it count as skipped

    # What is known besides the runs.
    judged: Mapping[int, bool] = field(default_factory=dict)  # a person's marks; True means bad
    runs_where_judged: bool = False  # marked points are run too, as a mark gives no failure rate
    min_rate_if_bad: float = 0.0  # other runs suggest that a bad point fails at least this often
    ask: bool = False  # a person marks every point (--ask), so runs do not count

    # How to treat the ends.
    trust_ends: bool = False  # assume that the older end passes and the newer end fails
    older_end_can_wait: bool = False  # a pass inside the range makes its probe unnecessary
    needs_ends: bool = False  # give up if an end is untestable, without trying its neighbours

    # How the points are built.
    build_only: bool = False  # the build is the test, so only a new build gives a new result
    builds: bool = False  # the recipe has a build step
    incremental: bool = False  # a commit's build may start from another commit's
    builds_vary: bool = False  # two builds of one point are known to be able to differ

    # What a verdict needs.
    confirm_clean: bool = True  # what reused builds show must show on a clean build too
    second_build: bool = False  # each point that the verdict rests on is built twice
    second_install: bool = False  # likewise installed twice, if the points differ in their installs
    checks_lucky_builds: bool = False  # a passing point gets further builds, in case two were lucky
    proves: bool = False  # the proof is made; if False, the likely answer is final

    def between(self, low: int, high: int) -> Sequence[int]:
        """Returns the points that may be probed, strictly between these two."""
        reach = self.within_reach(range(low + 1, high))
        return Allowed(reach, self._sorted_skips) if self.skipped else reach

    def within_reach(self, span: range) -> range:
        """Returns the part of `span` that is inside `reach`, or inside the axis if it is unset."""
        reach = range(self.size) if self.reach is None else self.reach
        return range(max(span.start, reach.start), min(span.stop, reach.stop))

    def is_skipped(self, index: int) -> bool:
        return index in self.skipped or (self.reach is not None and index not in self.reach)

    def may_run(self, index: int) -> bool:
        """Returns whether runs at this point count. A person's mark usually replaces them."""
        return self.runs_where_judged or index not in self.judged

    @cached_property
    def _sorted_skips(self) -> Sequence[int]:
        return sorted(self.skipped)


@dataclass(frozen=True)
class Situation:
    """What probes cost right now, and which of them are under way."""

    built: Mapping[int, ExistingBuild] = field(default_factory=dict)  # the kept builds, by point
    build_cost: float = 1.0  # a build takes as long as this many runs
    fetch_cost: float = 1.0  # fetching an artifact takes as long as this many runs
    # With incremental builds: gives the seconds that a first probe of a point would take.
    seconds_for: Callable[[int], float] | None = None
    pending: frozenset[int] = frozenset()  # the points that are being probed
    free_slots: int = 1  # how many more probes can start now
    machines: frozenset[str] = frozenset({""})  # the kinds of machine that are available
    era: int = 0  # the era of any probe that starts now


class Seen(NamedTuple):
    """A summary, for the report, of the runs at one point that an answer rests on."""

    fails: int = 0
    passes: int = 0
    unusable: int = 0  # the tries that gave no result
    values: Sequence[float] = ()  # every measurement of the metric at this point
    builds: int = 0  # how often the point was built
    median: float | None = None  # of the measurements behind `fails` and `passes`

    @property
    def runs(self) -> int:
        return self.fails + self.passes


class Check(NamedTuple):
    """A run that the search wants, and how it must be made."""

    at: int
    batch: int | None = None  # the tests that must share its process; None if any will do
    machine: str | None = None  # the kind of machine that it needs; None if any will do
    clean: bool = False  # it needs a clean build
    rebuild: bool = False  # it needs a new build, even if the point has a kept one
    reserved: frozenset[int] = frozenset()  # the points whose builds must be kept, for comparison
    apart: bool = False  # if many tests ask to run ALONE, they may be checked in groups instead


class Experiment(NamedTuple):
    """A run that the proof still needs, and the doubt that it addresses."""

    doubt: Doubt
    check: Check
    straight: bool = True  # no other build may come between the point's build and this run


class Ratio(NamedTuple):
    """A metric at one point divided by that at an earlier one, from alternating measurements."""

    median: float
    interval: tuple[float, float] | None  # the confidence interval, if there are enough ratios


@dataclass(frozen=True)
class Answer:
    """A verdict with its evidence. The change lies after `before`, and at or before `after`."""

    verdict: Verdict
    before: int
    after: int
    change: Change | None = None
    confidence: float | None = None
    behaviour: Behaviour | None = None  # what the test does at both ends, if they are alike
    ruled_out: str = ""  # for "no change", in words, such as "a failure rate of 5% or more"
    why_undecided: str = ""  # the reason for "undecided", if it is not that the budget ran out
    failure: Failure | None = None  # how the test fails on the bad side
    rates: tuple[float, float] = (0, 1)  # the failure rates on the good side and the bad side
    # If the failure changed its form: where the form that the failing end shows begins or ends.
    other_edge: "Answer | None" = None
    other_failures: Collection[int] = ()  # the points that an unrelated failure makes untestable
    era: int = 0  # the first era whose runs count
    set_aside: tuple[SetAside, ...] = ()
    per_build: bool = False  # each build counted once, however often it was run
    disagreed: tuple[int, ...] = ()  # the points of which two builds behaved differently
    distrusted: frozenset[str] = frozenset()  # the builds of those points
    experiments: tuple[Experiment, ...] = ()  # until these are made, the verdict is only likely
    judged: Mapping[int, bool] = field(default_factory=dict)  # the marks that replaced runs
    measured: bool = False  # the answer is about a metric, as are the next four fields
    ratio: Ratio | None = None  # the metric at `after`, divided by that at `before`
    overall_ratio: Ratio | None = None  # from end to end, if the culprit explains only part of it
    overall_shift: float = 0.0  # from end to end, as `comparisons.shift` measures; positive: worse
    gradual: bool = False  # the metric moved, but no single point accounts for that
    # For each gap between probed points: (before, after, the probability that it has the change).
    chances: tuple[tuple[int, int, float], ...] = ()
    seen: Mapping[int, Seen] = field(default_factory=dict)  # the runs, by point

    @property
    def good(self) -> int:
        """The side on which the test passes."""
        return self.after if self.change == "fixed" else self.before

    @property
    def bad(self) -> int:
        """The side on which the test fails."""
        return self.before if self.change == "fixed" else self.after

    @property
    def unusable(self) -> list[int]:
        """The probed points from one side to the other that gave no result."""
        inside = (index for index in self.seen if self.before <= index <= self.after)
        return [index for index in inside if not self.seen[index].runs]


@dataclass(frozen=True)
class Request:
    """The runs that the search needs next."""

    checks: tuple[Check, ...]  # best first; empty means to wait for the probes under way
    so_far: Answer  # what to report if the budget ends here
    relevant: range  # a probe outside this range no longer matters, and can be cancelled
    worth: float = 1.0  # its priority among all tests' requests, in bits per run's time
    # No change has shown for certain, and these runs are to make sure. The engine caps their time.
    ruling_out: bool = False
    reserved: frozenset[int] = frozenset()  # the points whose builds must be kept meanwhile

    @property
    def indices(self) -> tuple[int, ...]:
        return tuple(check.at for check in self.checks)


Reply = Answer | Request  # what the search returns each time that it is asked
