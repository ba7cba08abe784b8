"""A build is a sample too. Which builds are of use, do two disagree, and what does each say?

Runs on one build share whatever went wrong in making it, so they are independent only if builds of
a point are alike. That is assumed until two of them disagree. A build whose runs are all alike
disagrees if the chance of that, given the point's other builds, is below BUILDS_DISAGREE.
From then on each build is one observation, however often it was run.
"""

from collections import Counter, defaultdict
from collections.abc import Callable, Iterator, Mapping
from math import ceil, log
from typing import NamedTuple

from bisector.model import Outcome
from bisector.search import constants as tuned
from bisector.search.posterior import Tally, chance_of_streak
from bisector.search.terms import Run, Runs


class BuildAt(NamedTuple):
    at: int
    build: str


class RunConditions(NamedTuple):
    """Runs can be told apart by their builds only where all of this is the same."""

    at: int
    batch: int
    machine: str
    era: int


class Usefulness:
    """The builds that give results, those that do not, and the points to give up."""

    def __init__(self, runs: Runs, is_result: Callable[[Run], bool]) -> None:
        results: Counter[BuildAt] = Counter()
        wasted: Counter[BuildAt] = Counter()
        useless: Counter[int] = Counter()
        for run, count in runs.items():
            if run.outcome is Outcome.UNBUILT:
                useless[run.at] += count
            else:
                (results if is_result(run) else wasted)[BuildAt(run.at, run.build)] += count
        self.useless = {b for b, n in wasted.items() if n > tuned.UNUSABLE_PER_USABLE * results[b]}
        useless.update(build.at for build in self.useless)
        useful = Counter(build.at for build in results if build not in self.useless)
        self.tries = useless + useful
        self.broken = {at for at, n in useless.items() if n > tuned.USELESS_PER_USEFUL * useful[at]}
        self.mixed = useless.keys() & useful.keys()


def disagree(builds: Mapping[str, Tally]) -> bool:
    """Now, or before the later builds came. Those would blur two that differ into a mixed rate."""
    in_order = list(builds.items())
    so_far = (dict(in_order[:count]) for count in range(2, len(in_order) + 1))
    return any(
        chance_of_streak(own, others) < tuned.BUILDS_DISAGREE
        for earlier in so_far
        for _, own, others in _streaks(earlier)
    )


def contrary(builds: Mapping[str, Tally]) -> list[str]:
    """The builds that have only done what the others never did. More runs will tell why."""
    return [
        build
        for build, own, others in _streaks(builds)
        if not (own.fails and others.fails) and not (own.passes and others.passes)
    ]


def rate_where_failing(builds: Mapping[BuildAt, Tally]) -> float:
    return Tally.sum(each for each in builds.values() if each.fails).rate


def runs_to_judge(rate: float) -> int:
    """So many show a failure of this rate, at odds of BUILD_ODDS."""
    return ceil(log(tuned.BUILD_ODDS) / -log(1 - rate)) if rate < 1 else 1


def one_each(builds: Mapping[BuildAt, Tally]) -> dict[int, Tally]:
    """Each point's builds: one fails if its rate is nearer to the failing builds' than to zero."""
    bar = rate_where_failing(builds) / 2
    tallies: dict[int, Tally] = defaultdict(Tally)
    for (at, _), tally in builds.items():
        failed = tally.rate > bar
        tallies[at] = tallies[at].plus(Tally.of(failed))
    return dict(tallies)


def _streaks(builds: Mapping[str, Tally]) -> Iterator[tuple[str, Tally, Tally]]:
    """Each build whose runs are all alike, with its tally and that of the others."""
    total = Tally.sum(builds.values())
    for build, own in builds.items():
        others = Tally(total.fails - own.fails, total.passes - own.passes)
        if own.unanimous and others.runs >= tuned.MIN_RUNS_A_SIDE:
            yield build, own, others
