"""What must have been seen on the builds at hand before a verdict, however likely it is."""

from collections.abc import Collection, Mapping

from bisector.model import Outcome
from bisector.search import builds
from bisector.search import constants as tuned
from bisector.search.builds import BuildAt
from bisector.search.evidence import Evidence
from bisector.search.no_change import runs_to_rule_out
from bisector.search.terms import ALONE, Check, ExistingBuild, Situation


def check_like_for_like(
    evidence: Evidence, good: int, bad: int, machines: frozenset[str]
) -> Check | None:
    """The two sides must differ with the same batch, on the same machine."""
    if common_settings(evidence, good, bad):
        return None
    repeatable = [run for run in evidence.showing(bad, failed=True) if run.machine in machines]
    if not repeatable:
        return Check(bad)
    model = min(repeatable, key=lambda run: (run.after_failure, -run.batch, run.machine))
    return Check(good, model.batch, model.machine)


def common_settings(evidence: Evidence, good: int, bad: int) -> set[tuple[int, str]]:
    """The (batch, machine) pairs with a pass at `good` and a failure at `bad`."""
    passes, fails = evidence.showing(good, failed=False), evidence.showing(bad, failed=True)
    return {(r.batch, r.machine) for r in passes} & {(r.batch, r.machine) for r in fails}


def short_of_repeats(evidence: Evidence, good: int, bad: int) -> list[int]:
    """The sides of which one needs another run."""
    if evidence.presumed_steady:
        return []
    short = [side for side in (bad, good) if evidence.tallies[side].runs < tuned.MIN_RUNS_A_SIDE]
    repeats = sum(tally.runs - 1 for tally in evidence.tallies.values())
    return [bad, good] if not short and repeats < tuned.MIN_REPEATS else short


def is_surely_good(evidence: Evidence, index: int) -> bool:
    """For where the runs on the bad side are not all that is known of its rate."""
    tally, question = evidence.tallies[index], evidence.question
    if index in question.judged or tally.fails or evidence.presumed_steady:
        return True
    rate = max(question.least_rate, question.min_rate, question.min_build_rate * evidence.per_build)
    return tally.runs >= runs_to_rule_out(rate, question.confidence)


def check_alone(evidence: Evidence, index: int) -> Check | None:
    """A test that has only failed after others did may be their victim."""
    fails = evidence.showing(index, failed=True)
    if fails and all(run.after_failure for run in fails):
        return Check(index, ALONE, apart=True)
    return None


def check_one_kind(evidence: Evidence, good: int, bad: int) -> Check | None:
    """An artifact may differ from our build in more than its commit."""
    passes = {run.prebuilt for run in evidence.showing(good, failed=False)}
    if passes.isdisjoint(run.prebuilt for run in evidence.showing(bad, failed=True)):
        return Check(good if True in passes else bad, clean=True)
    return None


def check_clean(evidence: Evidence, indices: Collection[int]) -> Check | None:
    """What these points showed on reused builds must show on one clean build too."""
    if not evidence.question.confirm_clean:
        return None
    buildable = set(indices) - {run.at for run in evidence.runs if run.outcome is Outcome.UNBUILT}
    runs = [run for run in evidence.runs if run.at in buildable]
    if runs and not any(run.clean for run in runs):
        return Check(min(run.at for run in runs), clean=True)
    return None


def check_other_failures(
    evidence: Evidence, low: int, high: int, built: Mapping[int, ExistingBuild]
) -> Check | None:
    """An unrelated failure that hides the culprit may be a one-off, or another test's doing."""
    for index in sorted(evidence.other_failures.keys() & evidence.broken & built.keys()):
        is_sure = evidence.other_failures[index] >= tuned.OTHER_FAILURE_TRIES
        if low < index < high and not (is_sure or evidence.question.build_only):
            return Check(index, ALONE)
    return None


def check_kept_builds(evidence: Evidence, situation: Situation) -> Check | None:
    """A build whose own behaviour matters is run until that is clear, while it is still there."""
    question = evidence.question
    kept = {BuildAt(at, build.id) for at, build in situation.built.items()}
    kept -= evidence.usefulness.useless
    if question.build_only:
        return None
    if contradicting := evidence.contradictions(situation.era).keys() & situation.built.keys():
        return Check(min(contradicting))
    enough = 0.0
    if evidence.per_build:
        rate = builds.rate_where_failing(evidence.by_build) or question.min_rate
        enough = max(tuned.MIN_RUNS_A_SIDE, min(builds.runs_to_judge(rate), situation.build_cost))
    for (at, batch, machine, _), alike in evidence.by_setting.items():
        if evidence.per_build:
            counted = evidence.by_build.keys() & {BuildAt(at, build) for build in alike}
            unclear = {build for build in counted if evidence.by_build[build].runs < enough}
        else:
            unclear = {BuildAt(at, build) for build in builds.contrary(alike)}
            if question.incremental and not evidence.only_clean:  # it may be moved on next
                every = (BuildAt(at, build) for build in alike)
                unclear |= {build for build in every if evidence.by_build[build].runs == 1}
        if unclear & kept and machine in situation.machines:
            return Check(at, batch, machine)
    return None
