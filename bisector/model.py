"""The plain values that describe a point and what happened there.

The layers pass these to each other, and the journal stores them by their fields' names. What a
search concludes from them is in `conclusions`.
"""

from collections.abc import Sequence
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
MarkKind = Literal["good", "bad", "skip", "forget"]  # what `bisector mark` can say of a point
Unit = Literal["", "s", "B"]  # of a metric
Remedy = Literal["cures", "does_not_cure", "conflicts", "unknown"]  # a revert's effect
TakenAway = Literal["", "files", "driver", "packages"]  # what is removed for a control run
# Where a probe's build came from. "shared" is the same commit's build for another driver, and
# "kept" is a build that an earlier probe of the same point left in its workspace.
Origin = Literal["clean", "incremental", "shared", "cached", "prebuilt", "kept"]

# These signatures of failures have a meaning of their own.
TIMEOUT = "timeout"
IMPORT_PREFIX = "on import: "  # the test's module could not be imported
EXIT_PREFIX = "at exit: "  # the test said that it passed, and then its process failed
RETRIED = "retried"  # the runner ran the test again, and kept no record of its failure
NOT_A_NUMBER = "not a number"  # a metric is nan or infinite
DIFFERS = "output differs"  # an output is not the same as the reference of --compare
READS_TERMINAL = "reads the terminal"  # the test asked for input, and so gave no result

WHOLE_SUITE = "*"  # in place of a test ID
BUILD_TEST = "build"  # the ID of the one "test" that --build-only has
STDOUT = "stdout"  # in place of a file that --compare looks at
LINK = "link"  # in place of a source file, for `compiler`
WHOLE_BUILD = "*"  # in place of a source file, for `compiler`: every file and the link

_CONTROLS = {
    "files": "without the changed files",
    "driver": "without that driver",
    "packages": "without the packages that differ",
}


class Hold(NamedTuple):
    """A submodule or a pinned dependency, held at another revision than the commit records."""

    path: str
    commit: str


class Culprit(NamedTuple):
    """A commit to revert."""

    commit: str
    submodule: str = ""  # the path of the submodule that it belongs to, if any
    by_force: bool = False  # also undo what later commits have changed in its lines
    brought_by: str = ""  # the outer commit that moved the submodule to it


class Compiling(NamedTuple):
    """Says which of the two compilers makes each part of a build: a source file, or the link."""

    by_bad: tuple[str, ...] = ()  # the parts that BAD makes; GOOD makes the others
    guilty: str = ""  # a part, or the whole build, that BAD makes with `flags` in place of its own
    flags: tuple[str, ...] = ()
    surveys: bool = False  # BAD compiles each file as well, to show which objects differ


class Setting(NamedTuple):
    """An environment variable that a point sets."""

    name: str
    value: str
    separator: str = ""  # with one, the value is appended to the variable's; else it replaces it
    for_build: bool = False  # the build gets it too, and not only the tests


class Input(NamedTuple):
    """A file of the checkout whose content `shrink` has replaced. The digest names that content."""

    path: str
    digest: str


@dataclass(frozen=True, slots=True)
class Point:
    """One thing that can be built and tested: everything that can differ between two probes.

    A new field needs a default, so that older journals can still be read.
    """

    commit: str | None = None
    driver: str | None = None
    tree: str = ""  # the hash of the commit's files
    patches: tuple[int, ...] = ()  # the recipe's patches that apply here, by their positions
    holds: tuple[Hold, ...] = ()
    source: str | None = None  # the commit that the driver is built from
    changes: tuple[str, ...] = ()  # for `env`: the lines that are as in BAD, by their keys
    release: str | None = None  # for `env`: name==version, in place of that package's line
    after: tuple[str, ...] | None = None  # each test gets a process in which just these run first
    reverts: tuple[Culprit, ...] = ()
    in_place: int = 0  # numbers the proof's builds that are made by changing a kept one; else 0
    without: TakenAway = ""
    put_back: str = ""  # the commits that the previous build in the same workspace had reverted
    compiling: Compiling | None = None
    settings: tuple[Setting, ...] = ()
    input: Input | None = None
    # These two only word the label. `variant` describes `compiling`, `settings` and `input`.
    # `name`, such as "GOOD", takes the place of the commit, the driver and the changes.
    variant: str = field(default="", compare=False)
    name: str = field(default="", compare=False)

    @property
    def content(self) -> "Point":
        """The point without its commit's hash. Points with equal content share their results."""
        return _without_commit(self)

    def has_build_of(self, other: "Point") -> bool:
        """Says whether the two differ at most in which tests run first."""
        return replace(self.content, after=other.after) == other.content

    @property
    def reverted(self) -> str:
        """The reverted commits, as a report names them."""
        return " and ".join(each.commit[:12] for each in self.reverts)

    @property
    def label(self) -> str:
        """The point in words, such as "4f1c09d2a7be driver 914.27"."""
        parts = [self.name] if self.name else self._coordinates()
        if self.after is not None:
            parts.append(order_label(self.after))
        if self.reverts:
            parts.append(f"with {self.reverted} reverted")
        if self.variant:
            parts.append(self.variant)
        if self.in_place:
            parts.append(f"with {self.put_back} put back" if self.put_back else "rebuilt in place")
        if self.without:
            parts.append(_CONTROLS[self.without])
        return " ".join(parts) or "your folder"

    def in_title(self, title: str) -> str:
        """Adds the point to a search's title, as in "run at 4f1c09d2a7be", if it has a name."""
        return f"{title} at {self.label}" if self._coordinates() else title

    def _coordinates(self) -> list[str]:
        parts = [self.commit[:12]] if self.commit else []
        parts += (f"{hold.path}@{hold.commit[:12]}" for hold in self.holds)
        if self.driver is not None:
            source = f"@{self.source[:12]}" if self.source else ""
            parts.append(f"driver {self.driver}{source}")
        if self.release:
            parts.append(f"with {self.release}")
        elif self.changes:
            parts.append(f"with {several(self.changes, 'changes')}")
        return parts


@lru_cache(maxsize=1 << 12)  # the loop asks for the same few, thousands of times
def _without_commit(point: Point) -> Point:
    return replace(point, commit=None)


def order_label(earlier: Sequence[str]) -> str:
    """Says in words which tests run before a test, in its process."""
    return f"after {several(earlier, 'tests')}" if earlier else "alone"


def several(names: Sequence[str], plural: str) -> str:
    """Gives "a, b and c", or for more than three names "5 tests (a, ..., e)"."""
    if len(names) <= 2:
        return " and ".join(names)
    if len(names) == 3:
        return f"{names[0]}, {names[1]} and {names[2]}"
    return f"{len(names)} {plural} ({names[0]}, ..., {names[-1]})"


class Outcome(StrEnum):
    """How one run of a test ended. Only the first two say anything about the point."""

    PASS = "pass"
    FAIL = "fail"
    ABSENT = "absent"
    SKIPPED = "skipped"
    NO_RESULT = "no result"
    UNBUILT = "not built"


LineNumbers = dict[str, tuple[int, ...]]  # by the name of an output


@dataclass(frozen=True)
class Reference:
    """The outputs that `--compare` compares all others with."""

    search: str  # the ID of the search that keeps their files
    point: Point
    left_out: dict[str, LineNumbers]  # for each test, the lines that vary at that point


@dataclass(frozen=True)
class Difference:
    """How the outputs of one run compare with the reference."""

    first: str = ""  # the first difference, in words; empty if the outputs count as equal
    absolute: float = 0.0  # the largest error of a number, even within the tolerance
    relative: float = 0.0
    renamed: str = ""  # the first line in which a small number was taken for the point's name
    # These are kept only at the reference's own point.
    lines: LineNumbers = field(default_factory=dict)  # the lines that differ
    beyond_lines: str = ""  # the first difference that is not one of a line, such as an array's

    def size(self) -> tuple[bool, float]:
        """A key by which the largest difference sorts last."""
        return bool(self.first), self.absolute

    @property
    def largest_error(self) -> str:
        """The error in words, or "" if there is none."""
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
    cases: tuple[int, int] = (0, 0)  # its inner cases that passed, and that were skipped
    difference: Difference | None = None  # if its outputs were compared


@dataclass(frozen=True)
class Machine:
    """The machine that a probe ran on."""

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
    build_failure: str = ""  # the signature of the build's failure, if that is the problem
    troubled: bool = False  # the problem reads as if the machine or the network had caused it
    origin: Origin = "clean"
    clean: bool = True  # nothing of another commit went into the build
    prebuilt: bool = False  # the build was downloaded as an artifact
    build: str = ""  # an ID that probes of the very same build share; "" with no build step
    install: str = ""  # such an ID for the install of its driver or packages
    straight: bool = True  # the tests ran straight after their build, with no other in between
    notes: tuple[str, ...] = ()  # what the user should know about how it was prepared
    patched: tuple[str, ...] = ()  # the patches that changed something
    reads: tuple[str, ...] = ()  # the checkout's files that the build and tests were seen to read
    image_name: str = ""
    image: str = ""  # the digest that the name stood for
    build_seconds: float = 0.0
    test_seconds: float = 0.0
    environment: str = ""  # a digest of the variables that the search was started with
    era: int = 0  # how often those variables had changed since the search began

    @property
    def sample(self) -> str:
        """An ID for the build and the install together. See `sample_of`."""
        return sample_of(self.build, self.install)


def sample_of(build: str, install: str) -> str:
    """Returns an ID that two runs share only if one bad build or install would spoil both."""
    return f"{build}+{install}" if install else build
