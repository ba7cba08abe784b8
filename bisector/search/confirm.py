"""The runs that must be made before there is an answer, however likely that answer already is.

They guard against causes that the probability model knows nothing of, such as another test or a
stale build. Each `check_` function returns the run that is still missing, or None if there is none.
"""

from collections.abc import Collection, Mapping

from bisector.model import Outcome
from bisector.search import builds
from bisector.search import constants as tuned
from bisector.search.builds import BuildAt
from bisector.search.evidence import Evidence
from bisector.search.no_change import runs_to_rule_out
from bisector.search.posterior import Tally
from bisector.search.terms import ALONE, Check, ExistingBuild, Situation


def check_like_for_like(
    evidence: Evidence, good: int, bad: int, machines: frozenset[str]
) -> Check | None:
    """Requires a pass at `good` and a failure at `bad` with the same batch on the same machine."""
    if shared_conditions(evidence, good, bad):
        return None
    repeatable = [run for run in evidence.failures_at(bad) if run.machine in machines]
    if not repeatable:
        return Check(bad)
    to_copy = min(repeatable, key=lambda run: (run.after_failure, -run.batch, run.machine))
    return Check(good, to_copy.batch, to_copy.machine)


def shared_conditions(evidence: Evidence, good: int, bad: int) -> set[tuple[int, str]]:
    """Returns the (batch, machine) pairs that have a pass at `good` and a failure at `bad`."""
    passing = {(run.batch, run.machine) for run in evidence.passes_at(good)}
    failing = {(run.batch, run.machine) for run in evidence.failures_at(bad)}
    return passing & failing


def sides_to_repeat(evidence: Evidence, good: int, bad: int) -> list[int]:
    """Returns the sides at which a run would help to reach the minimum numbers of repeats."""
    if evidence.presumed_steady:
        return []
    short = [side for side in (bad, good) if evidence.tallies[side].runs < tuned.MIN_RUNS_A_SIDE]
    if short:
        return short
    repeats = sum(tally.runs - 1 for tally in evidence.tallies.values())
    return [bad, good] if repeats < tuned.MIN_REPEATS else []


def is_surely_good(evidence: Evidence, at: int) -> bool:
    """Returns whether the good side needs no more runs to rule out a rare failure."""
    tally, question = evidence.tallies[at], evidence.question
    if at in question.judged or tally.fails or evidence.presumed_steady:
        return True
    rate = max(question.min_rate_if_bad, question.min_rate)
    if evidence.per_build:
        rate = max(rate, question.min_build_rate)
    return tally.runs >= runs_to_rule_out(rate, question.confidence)


def check_alone(evidence: Evidence, at: int) -> Check | None:
    """Runs the test alone if it has only failed after other tests did, as they may be the cause."""
    fails = evidence.failures_at(at)
    if fails and all(run.after_failure for run in fails):
        return Check(at, ALONE, apart=True)
    return None


def check_same_kind_of_build(evidence: Evidence, good: int, bad: int) -> Check | None:
    """Builds a side that was only tested as an artifact, if the other side was only built here.

    An artifact may differ from a local build in more than its commit.
    """
    good_is_prebuilt = {run.prebuilt for run in evidence.passes_at(good)}
    bad_is_prebuilt = {run.prebuilt for run in evidence.failures_at(bad)}
    if good_is_prebuilt.isdisjoint(bad_is_prebuilt):
        return Check(good if any(good_is_prebuilt) else bad, clean=True)
    return None


def check_clean(evidence: Evidence, points: Collection[int]) -> Check | None:
    """Requires a clean build of one of these points, if all their runs were on reused builds."""
    if not evidence.question.confirm_clean:
        return None
    buildable = set(points) - {run.at for run in evidence.runs if run.outcome is Outcome.UNBUILT}
    runs = [run for run in evidence.runs if run.at in buildable]
    if runs and not any(run.clean for run in runs):
        return Check(min(run.at for run in runs), clean=True)
    return None


def check_other_failures(
    evidence: Evidence, low: int, high: int, built: Mapping[int, ExistingBuild]
) -> Check | None:
    """Runs the test again, alone, where an unrelated failure hides a point between two others.

    That failure may have been a one-off, or caused by another test.
    """
    if evidence.question.build_only:
        return None
    for at in sorted(evidence.other_failures.keys() & evidence.untestable & built.keys()):
        if low < at < high and evidence.other_failures[at] < tuned.OTHER_FAILURE_TRIES:
            return Check(at, ALONE)
    return None


def check_kept_builds(evidence: Evidence, situation: Situation) -> Check | None:
    """Repeats the test on a build whose own behaviour is unclear, while that build still exists."""
    if evidence.question.build_only:
        return None
    if contradicting := evidence.contradictions(situation.era).keys() & situation.built.keys():
        return Check(min(contradicting))
    kept = {BuildAt(at, build.id) for at, build in situation.built.items()}
    kept -= evidence.usability.useless
    too_few_runs = _builds_with_too_few_runs(evidence, situation) if evidence.per_build else set()
    for (at, batch, machine, _), tallies in evidence.by_conditions.items():
        if evidence.per_build:
            unclear = too_few_runs & {BuildAt(at, build) for build in tallies}
        else:
            unclear = _suspect_builds(evidence, at, tallies)
        if unclear & kept and machine in situation.machines:
            return Check(at, batch, machine)
    return None


def _builds_with_too_few_runs(evidence: Evidence, situation: Situation) -> set[BuildAt]:
    """Returns the builds that need more runs before each can count as one pass or one failure."""
    rate = builds.rate_where_failing(evidence.by_build) or evidence.question.min_rate
    affordable = min(builds.runs_to_judge(rate), situation.build_cost)
    enough = max(tuned.MIN_RUNS_A_SIDE, affordable)
    return {build for build, tally in evidence.by_build.items() if tally.runs < enough}


def _suspect_builds(evidence: Evidence, at: int, tallies: Mapping[str, Tally]) -> set[BuildAt]:
    """Returns the builds of a point that contradict its others, or may be lost after one run."""
    suspect = {BuildAt(at, build) for build in builds.outliers(tallies)}
    # The next incremental build may overwrite this one, so its repeat cannot be left for later.
    if evidence.question.incremental and not evidence.only_clean:
        every_build = (BuildAt(at, build) for build in tallies)
        suspect |= {build for build in every_build if evidence.by_build[build].runs == 1}
    return suspect
