"""What a command concludes. The journal stores these values, and reports are made from them."""

from dataclasses import dataclass, field
from enum import StrEnum
from typing import NamedTuple

from bisector.model import (
    AxisKind,
    Behaviour,
    Change,
    Difference,
    MarkKind,
    Point,
    Remedy,
    Unit,
    Verdict,
)


@dataclass(frozen=True)
class Commit:
    """What a report says about a commit."""

    hash: str
    author: str
    subject: str
    url: str | None = None
    pull_request: str | None = None  # a link to it
    files: tuple[str, ...] = ()  # the files that it changes


@dataclass(frozen=True)
class Side:
    """What a test did at the culprit, or at the point before it."""

    point: Point
    label: str
    fails: int
    runs: int
    median: float | None = None
    unit: Unit = ""
    judged: MarkKind | None = None  # a person's verdict, which takes the place of the runs
    logs: tuple[str, ...] = ()  # the folders with its build and a run
    uncounted: tuple[int, int] = (0, 0)  # the fails and runs there that the verdict leaves aside


@dataclass(frozen=True)
class ProbedPoint:
    """What a test did at one of the points that a strip shows."""

    position: int  # its index on the axis
    label: str
    passes: int
    fails: int
    unusable: int  # the runs that gave no result
    values: tuple[float, ...] = ()  # of the metric
    difference: Difference | None = None  # the largest that --compare saw there


@dataclass(frozen=True)
class Strip:
    """The axis that a test's verdict was reached on, as the HTML report draws it."""

    size: int  # the number of its points
    marks: tuple[ProbedPoint, ...]
    # (after, up to, probability): the chance that the change lies in that stretch
    chances: tuple[tuple[int, int, float], ...] = ()


class NoteKind(StrEnum):
    """What a note is about, so that a command can leave out those that do not suit it."""

    ROUTE = "route"  # how the search got from the ends to this answer
    COVERAGE = "coverage"  # what was ruled out, set aside or left unchecked
    OBSTACLE = "obstacle"  # why points gave no result
    REMEDY = "remedy"  # what came of reverting the culprit
    WARNING = "warning"
    ADVICE = "advice"
    TRY_ALL = "try all"  # the advice to use `drivers --all`
    OTHER = "other"  # the journal does not say


class Note(NamedTuple):
    """A sentence or two that the reader of a finding should know."""

    kind: NoteKind
    text: str


@dataclass(frozen=True)
class Finding:
    """The answer for one test and one change. docs/json.md describes most of its fields."""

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
    ratio: float | None = None  # the metric after the change, divided by the metric before
    ratio_interval: tuple[float, float] | None = None
    first_failure: str | None = None  # set where the failure changed its form
    first_matching_failure: str | None = None
    cause: str | None = None  # for `triage`: commit, driver, either or both
    notes: tuple[Note, ...] = ()
    excerpt: str = ""
    logs: str | None = None
    reproduce: str | None = None
    strip: Strip | None = None
    build_command: str | None = None
    test_command: str | None = None  # as one would type it in a checkout
    remedy: Remedy | None = None  # what came of reverting the culprit on the newer end
    patch: str | None = None  # the name of the file among the logs that holds that revert
    diff: str | None = None  # the same for the culprit's own diff
    subjects: dict[str, str] = field(default_factory=dict)  # of the probed commits, by hash
    guilty_pass: str | None = None  # this and `function` are as the compiler prints them
    function: str | None = None
    flags: tuple[str, ...] | None = None  # the fewest of BAD's flags that cause the failure
    workaround: str | None = None  # flags or variables that were seen to fix the newer end
    shrunk: str | None = None  # the name of the file among the logs with the smallest input


@dataclass(frozen=True)
class Known:
    """A failure that an earlier run of `watch` has reported."""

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
    """One scheduled run of `watch`."""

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
    """What one test did in each of the recent nights."""

    test: str
    showings: tuple[NightResult | None, ...]  # one for each of the conclusion's nights
    unit: Unit = ""


@dataclass(frozen=True)
class Conclusion:
    """How a command ended."""

    findings: tuple[Finding, ...] = ()
    finished: bool = True  # False if the same command would go on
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
    builds: int  # how many to expect for a failure that shows in every run
    commits: int | None = None
