"""The plain values that the layers pass to each other, and that the journal stores."""

from dataclasses import dataclass, field, replace
from enum import StrEnum
from functools import lru_cache
from typing import Literal, NamedTuple

# Each name is a module of `bisector.runners`. Listing it here is all that registers it.
RunnerName = Literal[
    "pytest", "gtest", "ctest", "lit", "catch2", "bazel", "unittest", "junit", "command"
]
AxisKind = Literal["commits", "drivers", "env", "order", "compiler", "passes"]
Change = Literal["broke", "fixed"]
Verdict = Literal["found", "range", "no_change", "untestable", "undecided"]
Behaviour = Literal["pass", "fail", "flaky"]
MarkKind = Literal["good", "bad", "skip", "forget"]  # what a person can say of a point
Unit = Literal["", "s", "B"]  # of a metric
Remedy = Literal["cures", "does_not_cure", "conflicts", "unknown"]  # what a revert does
TakenAway = Literal["", "files", "driver", "packages"]  # what a control goes without
# How a probe came by its build. "kept": an earlier probe of the same point left it.
Origin = Literal["clean", "incremental", "shared", "cached", "prebuilt", "kept"]

# Failure signatures with a meaning of their own.
TIMEOUT = "timeout"
IMPORT_PREFIX = "on import: "
EXIT_PREFIX = "at exit: "  # the test said that it passed, and then its process failed
RETRIED = "retried"  # a runner tried it again, and kept no record of how it had failed
NOT_A_NUMBER = "not a number"  # a metric is nan or infinite
DIFFERS = "output differs"  # from the reference of --compare
READS_TERMINAL = "reads the terminal"  # of a run that gave no result

WHOLE_SUITE = "*"
STDOUT = "stdout"  # among the outputs of --compare
BUILD_TEST = "build"  # the one "test" of --build-only
LINK = "link"  # among the source files of `compiler`
WHOLE_BUILD = "*"


class Hold(NamedTuple):
    """A dependency at another revision than the commit records: a submodule, or a pin file."""

    path: str
    commit: str


class Culprit(NamedTuple):
    """A commit to revert."""

    commit: str
    submodule: str = ""  # the path of the submodule that it belongs to
    by_force: bool = False  # where later commits changed its lines, those changes are undone too
    brought_by: str = ""  # the outer commit that moved its submodule to it


class Compiling(NamedTuple):
    """Which compiler makes each part of a build: a source file, or the link. GOOD by default."""

    by_bad: tuple[str, ...] = ()
    guilty: str = ""  # a part, or the whole build, that BAD makes with `flags` in place of its own
    flags: tuple[str, ...] = ()
    surveys: bool = False  # BAD compiles each file as well, to show which objects differ


class Setting(NamedTuple):
    """A variable that a point sets."""

    name: str
    value: str
    separator: str = ""  # between the value that it has anyway and this one; empty: replace that
    for_build: bool = False  # and not only for the tests


class Input(NamedTuple):
    """A file of the checkout with another content."""

    path: str
    digest: str


@dataclass(frozen=True, slots=True)
class Point:
    """All that varies between probes. Stored by field name, so a new field can take a default."""

    commit: str | None = None
    driver: str | None = None
    tree: str = ""
    patches: tuple[int, ...] = ()  # positions in the recipe's list
    holds: tuple[Hold, ...] = ()
    source: str | None = None  # the commit that the driver is built from
    changes: tuple[str, ...] = ()  # `env`: the names of the lines that are as BAD has them
    release: str | None = None  # `env`: name==version, in place of that package's line
    after: tuple[str, ...] | None = None  # each test gets a process in which just these run first
    reverts: tuple[Culprit, ...] = ()
    in_place: int = 0  # not 0: the nth build of the proof that is made by changing a kept one
    without: TakenAway = ""
    put_back: str = ""  # the commits that the build before it, in the same place, had reverted
    compiling: Compiling | None = None
    settings: tuple[Setting, ...] = ()
    input: Input | None = None
    variant: str = field(default="", compare=False)  # those three in words, for its label

    @property
    def content(self) -> "Point":
        """Points with equal content are one experiment, and share their results."""
        return _without_commit(self)

    def has_build_of(self, other: "Point") -> bool:
        return replace(self.content, after=other.after) == other.content

    @property
    def reverted(self) -> str:
        """The reverted commits, as a report names them."""
        return " and ".join(each.commit[:12] for each in self.reverts)

    @property
    def label(self) -> str:
        parts = [(self.commit or "")[:12], *(f"{h.path}@{h.commit[:12]}" for h in self.holds)]
        if self.driver is not None:
            parts.append(f"driver {self.driver}" + (f"@{self.source[:12]}" if self.source else ""))
        if self.release or self.changes:
            parts.append(f"with {self.release or _several(self.changes) + ' changed'}")
        if self.after is not None:
            parts.append(f"after {_several(self.after)}" if self.after else "alone")
        if self.reverts:
            parts.append(f"with {self.reverted} reverted")
        parts.append(self.variant)
        if self.in_place:
            parts.append(f"with {self.put_back} put back" if self.put_back else "rebuilt in place")
        if self.without:
            parts.append("as a control")
        return " ".join(filter(None, parts)) or "the folder"


@lru_cache(maxsize=1 << 12)  # the loop asks for the same few, thousands of times
def _without_commit(point: Point) -> Point:
    return replace(point, commit=None)


def _several(names: tuple[str, ...]) -> str:
    return names[-1] + (f" and {len(names) - 1} more" if len(names) > 1 else "")


class Outcome(StrEnum):
    PASS = "pass"
    FAIL = "fail"
    ABSENT = "absent"
    SKIPPED = "skipped"
    NO_RESULT = "no result"
    UNBUILT = "not built"


LineNumbers = dict[str, tuple[int, ...]]  # by the name of an output


@dataclass(frozen=True)
class Reference:
    """The outputs that `--compare` holds all others against."""

    search: str  # the ID of the one that keeps their files
    point: Point
    left_out: dict[str, LineNumbers]  # for each test, the lines that vary at that point


@dataclass(frozen=True)
class Difference:
    """How the outputs of one run compare with the reference."""

    first: str = ""  # in words; empty if they count as equal
    absolute: float = 0.0  # the largest error of a number, even within the tolerance
    relative: float = 0.0
    renamed: str = ""  # the first line in which a small number was taken for the point's name
    # These are kept only at the reference's own point.
    lines: LineNumbers = field(default_factory=dict)  # those that differ
    beyond_lines: str = ""  # the first difference that is not one of a line, such as an array's

    def size(self) -> tuple[bool, float]:
        return bool(self.first), self.absolute

    @property
    def largest_error(self) -> str:
        relative = f" (relative: {self.relative:.3g})" if self.relative else ""
        return f"largest error {self.absolute:.3g}{relative}" if self.absolute else ""


@dataclass(frozen=True, slots=True)
class Observation:
    """One run of one test."""

    test: str
    outcome: Outcome
    signature: str = ""  # the kind of failure: an exception's type, a signal or an exit status
    detail: str = ""  # an excerpt of the failure, or why there is no result
    seconds: float = 0.0
    value: float | None = None  # the metric
    matched: bool = False  # the failure's output matches --match
    alone: bool = False  # it had a process to itself
    after_failure: bool = False  # another test had already failed in its process
    unit: Unit = ""
    symptom: str = ""  # the failing statement and its message, without numbers and paths
    cases: tuple[int, int] = (0, 0)  # that passed and were skipped, if the test is a runner itself
    difference: Difference | None = None  # if its outputs were compared


@dataclass(frozen=True)
class Machine:
    name: str
    cpu: str = ""
    gpu: str = ""


@dataclass(frozen=True)
class Probe:
    """What came of preparing one point and running tests there."""

    point: Point
    machine: Machine
    logs: str  # a folder beside the journal
    observations: tuple[Observation, ...] = ()
    batch: tuple[str, ...] = ()  # the tests that were asked to share a process
    listed: dict[str, tuple[str, ...]] | None = None  # the test IDs that each selector stands for
    problem: str = ""  # why the point could not be prepared
    build_failure: str = ""  # its signature, if that is the problem
    troubled: bool = False  # the problem reads as if the machine or the network had caused it
    origin: Origin = "clean"
    clean: bool = True  # nothing of another commit went into the build
    prebuilt: bool = False  # it is an artifact, and no build of ours
    build: str = ""  # equal where probes ran on the very same build; empty with no build step
    install: str = ""  # the same for the install of its driver or packages
    straight: bool = True  # no other point's steps can have touched what this one installed
    notes: tuple[str, ...] = ()  # what the user should know about how it was prepared
    patched: tuple[str, ...] = ()  # the patches that changed something
    reads: tuple[str, ...] = ()  # the checkout's files that the build and tests read, if noted
    image_name: str = ""
    image: str = ""  # the digest that the name stood for
    build_seconds: float = 0.0
    test_seconds: float = 0.0
    environment: str = ""  # a digest of the variables that the search was started with
    era: int = 0  # how often those had changed since the search began

    @property
    def sample(self) -> str:
        return sample_of(self.build, self.install)


def sample_of(build: str, install: str) -> str:
    """Equal where runs share all that could have gone wrong in preparing them."""
    return f"{build}+{install}" if install else build


@dataclass(frozen=True)
class Commit:
    hash: str
    author: str
    subject: str
    url: str | None = None
    pull_request: str | None = None  # its link
    files: tuple[str, ...] = ()  # that it changes


@dataclass(frozen=True)
class Side:
    """What one test did at one point."""

    point: Point
    label: str
    fails: int
    runs: int
    median: float | None = None
    unit: Unit = ""
    judged: MarkKind | None = None  # a person's verdict stands in for the runs
    logs: tuple[str, ...] = ()  # the folders with its build and a run
    uncounted: tuple[int, int] = (0, 0)  # the fails and runs there that the verdict leaves aside


@dataclass(frozen=True)
class ProbedPoint:
    """A probed point on a strip."""

    position: int
    label: str
    passes: int
    fails: int
    unusable: int
    values: tuple[float, ...] = ()
    difference: Difference | None = None  # the largest there


@dataclass(frozen=True)
class Strip:
    """The axis that a test's verdict was reached on, for drawing."""

    size: int
    marks: tuple[ProbedPoint, ...]
    # (after, up to, probability): the chance that the change lies in that stretch
    chances: tuple[tuple[int, int, float], ...] = ()


class NoteKind(StrEnum):
    ROUTE = "route"  # how the search got from the ends to this answer
    COVERAGE = "coverage"  # what was ruled out, set aside or left unchecked
    OBSTACLE = "obstacle"  # why points gave no result
    REMEDY = "remedy"  # what came of reverting the culprit
    WARNING = "warning"
    ADVICE = "advice"
    TRY_ALL = "try all"  # the advice to use `drivers --all`
    OTHER = "other"  # the journal does not say


class Note(NamedTuple):
    kind: NoteKind
    text: str


@dataclass(frozen=True)
class Finding:
    """The answer for one test and one change."""

    test: str
    verdict: Verdict
    axis: AxisKind
    summary: str = ""
    change: Change | None = None
    culprit: str | None = None
    candidates: tuple[str, ...] = ()
    confidence: float | None = None
    commit: str | None = None
    driver: str | None = None
    via: tuple[str, ...] = ()
    needs: tuple[str, ...] = ()  # the other lines or tests without which it does not show
    details: Commit | None = None
    behaviour: Behaviour | None = None
    before: Side | None = None
    after: Side | None = None
    signature: str | None = None
    ratio: float | None = None  # of a metric, from the sides measured in turn
    ratio_interval: tuple[float, float] | None = None
    first_failure: str | None = None  # set where the failure changed its form
    first_matching_failure: str | None = None
    cause: str | None = None  # triage: commit, driver, either or both
    notes: tuple[Note, ...] = ()
    excerpt: str = ""
    logs: str | None = None
    reproduce: str | None = None
    strip: Strip | None = None
    build_command: str | None = None
    test_command: str | None = None  # as one would type it in a checkout
    remedy: Remedy | None = None  # of reverting the culprit on the newer end
    patch: str | None = None  # that revert, among the logs
    guilty_pass: str | None = None  # this and `function`: as the compiler prints them
    function: str | None = None
    flags: tuple[str, ...] | None = None  # the fewest of BAD's that carry the failure
    workaround: str | None = None  # flags or variables that were seen to cure the newer end
    shrunk: str | None = None  # the smallest input, among the logs


@dataclass(frozen=True)
class Known:
    """A failure that an earlier tick of `watch` has reported."""

    test: str
    since: str
    fails: int
    runs: int
    culprit: str | None = None


@dataclass(frozen=True)
class Cleared:
    """A skip-list entry whose tests all pass now."""

    entry: str
    since_driver: str | None
    runs: int


class Night(NamedTuple):
    """A tick of `watch`."""

    date: str
    commit: str | None
    driver: str | None


class NightResult(NamedTuple):
    """What one test did in one night."""

    outcome: Behaviour
    value: float | None = None
    culprit: str | None = None  # of a change that this night traced


@dataclass(frozen=True)
class Timeline:
    test: str
    showings: tuple[NightResult | None, ...]  # one for each of the conclusion's nights
    unit: Unit = ""


@dataclass(frozen=True)
class Conclusion:
    """How a command ended."""

    findings: tuple[Finding, ...] = ()
    finished: bool = True
    notes: tuple[str, ...] = ()
    tests: tuple[str, ...] = ()  # `run` and `watch`: the tests that were asked for
    grid: tuple[str, ...] = ()  # `drivers --all`: the versions, in order
    known: tuple[Known, ...] = ()
    cleared: tuple[Cleared, ...] = ()
    newly_broken: bool = False
    failing_baseline: bool = False  # `watch`: tests fail, and there was no state to compare with
    untested: bool = False  # `watch`: the tip gave no result
    fault: bool = False  # `watch`: what fails is to be blamed on the machine
    nights: tuple[Night, ...] = ()
    timelines: tuple[Timeline, ...] = ()


@dataclass(frozen=True)
class Preview:
    """What --dry-run shows."""

    title: str
    tests: tuple[str, ...]
    points: int
    builds: int  # to expect for one steady change
    commits: int | None = None
