"""Judges whole builds: which of them give results, and whether two builds of a point disagree.

Runs on one build share whatever went wrong in making it, so they are independent only if all builds
of a point are alike. The search assumes so until two builds disagree. That is the case when one
build's runs all have the same outcome, and the chance of that, given the point's other builds, is
below BUILDS_DISAGREE. From then on each build is one observation, however often it was run.

For example, one build of a point fails 6 runs out of 6, and another passes 6 out of 6. A flaky test
would do that about once in 1,700 times, so it is the builds that differ.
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
    """One build of one point."""

    at: int
    build: str


class RunConditions(NamedTuple):
    """Everything but the build that can affect a run.

    Two builds are compared only under equal conditions, so that a difference is due to the builds.
    """

    at: int
    batch: int
    machine: str
    era: int


class BuildUsability:
    """Sorts builds into useful and useless ones, by whether they give results.

    A failed build counts as a useless one. A point with too many of those is untestable.
    """

    def __init__(self, runs: Runs, is_result: Callable[[Run], bool]) -> None:
        results: Counter[BuildAt] = Counter()
        wasted_runs: Counter[BuildAt] = Counter()
        useless_at: Counter[int] = Counter()
        for run, count in runs.items():
            if run.outcome is Outcome.UNBUILT:
                useless_at[run.at] += count
            elif is_result(run):
                results[BuildAt(run.at, run.build)] += count
            else:
                wasted_runs[BuildAt(run.at, run.build)] += count
        self.useless = {
            build
            for build, wasted in wasted_runs.items()
            if wasted > tuned.UNUSABLE_PER_USABLE * results[build]
        }
        useless_at.update(build.at for build in self.useless)
        useful_at = Counter(build.at for build in results if build not in self.useless)
        self.tries = useless_at + useful_at  # how often each point was built
        self.untestable = {
            at
            for at, useless in useless_at.items()
            if useless > tuned.USELESS_PER_USEFUL * useful_at[at]
        }
        self.mixed = useless_at.keys() & useful_at.keys()  # the points with builds of both kinds


def disagree(builds: Mapping[str, Tally]) -> bool:
    """Returns whether these builds of one point disagree, or did before the later ones were made.

    Later builds are also left out in turn, since a mix of good and bad ones looks like flakiness.
    """
    in_order = list(builds.items())
    for count in range(2, len(in_order) + 1):
        for _, own, others in _unanimous_builds(dict(in_order[:count])):
            if chance_of_streak(own, others) < tuned.BUILDS_DISAGREE:
                return True
    return False


def outliers(builds: Mapping[str, Tally]) -> list[str]:
    """Returns the builds that only passed where all others only failed, or the other way round."""
    return [
        build
        for build, own, others in _unanimous_builds(builds)
        if not (own.fails and others.fails) and not (own.passes and others.passes)
    ]


def rate_where_failing(builds: Mapping[BuildAt, Tally]) -> float:
    """Returns the failure rate over the builds that have failed at least once."""
    return Tally.sum(each for each in builds.values() if each.fails).rate


def runs_to_judge(rate: float) -> int:
    """Returns how many passes clear a build of a failure with this rate, at odds of BUILD_ODDS."""
    return ceil(log(tuned.BUILD_ODDS) / -log(1 - rate)) if rate < 1 else 1


def count_each_build_once(builds: Mapping[BuildAt, Tally]) -> dict[int, Tally]:
    """Counts each point's failing and passing builds.

    A build counts as failing if its rate is nearer to that of the failing builds than to zero.
    """
    threshold = rate_where_failing(builds) / 2
    tallies: dict[int, Tally] = defaultdict(Tally)
    for (at, _), tally in builds.items():
        tallies[at] = tallies[at].plus(Tally.of(tally.rate > threshold))
    return dict(tallies)


def _unanimous_builds(builds: Mapping[str, Tally]) -> Iterator[tuple[str, Tally, Tally]]:
    """Yields each build whose runs all agree, with its tally and that of all the other builds."""
    total = Tally.sum(builds.values())
    for build, own in builds.items():
        others = Tally(total.fails - own.fails, total.passes - own.passes)
        if own.unanimous and others.runs >= tuned.MIN_RUNS_A_SIDE:
            yield build, own, others
