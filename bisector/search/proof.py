"""Lists the experiments that a likely answer still needs at the points of its own axis.

Most of them build a point again, since its first build may have been corrupt or lucky. Others
repeat old runs in today's environment. Their runs join the evidence, so any of them may overturn
the answer. An experiment is no longer listed once the evidence has the runs that it asks for.

`engine.proof` adds the experiments that need points of their own, such as a revert.
"""

from collections.abc import Callable, Iterable, Iterator
from math import inf, log

from bisector.model import Outcome
from bisector.search import confirm
from bisector.search.builds import BuildAt, rate_where_failing, runs_to_judge
from bisector.search.constants import BUILD_ODDS, LUCKY_BUILDS, STEADY_RUNS
from bisector.search.evidence import Evidence
from bisector.search.no_change import runs_to_rule_out
from bisector.search.posterior import Tally, log_odds
from bisector.search.terms import ALONE, Answer, Check, Doubt, Experiment, Run, Situation

# A new build may cure these outcomes. A test that is absent or skipped is so in every build.
_MAY_BE_THE_BUILD = (Outcome.UNBUILT, Outcome.FAIL, Outcome.NO_RESULT)


def retry_untestable(
    evidence: Evidence, situation: Situation, answer: Answer
) -> Iterator[Experiment]:
    """Builds again the first and the last of the untestable points that limit the answer."""
    question = evidence.question
    answer_range = range(answer.before, answer.after + 1)
    if answer.verdict == "no_change":  # a change could hide beyond the points that were compared
        limiting = sorted(at for at in evidence.untestable if at not in answer_range)
    else:
        limiting = sorted(at for at in evidence.untestable if at in answer_range)
    for at in dict.fromkeys(limiting[:1] + limiting[-1:]):
        runs = [run for run in evidence.runs if run.at == at]
        may_differ = any(run.outcome in _MAY_BE_THE_BUILD for run in runs)
        if question.second_build and may_differ and evidence.usability.tries[at] == 1:
            yield Experiment(Doubt.UNTESTABLE_BY_CHANCE, Check(at, rebuild=True))
        elif question.proves and all(run.era < situation.era for run in runs):
            yield Experiment(Doubt.OLD_ENVIRONMENT, Check(at, rebuild=True))


def checkpoint_to_run(evidence: Evidence, answer: Answer) -> int | None:
    """Returns a later point of the culprit's branch at which the change has yet to be seen.

    Work in progress often breaks a test that a later commit of the same branch fixes. So each
    checkpoint is run until the change shows there, or until `spells` moves the search past it.
    """
    question = evidence.question
    if not answer.change or answer.behaviour:
        return None
    for checkpoint in question.checkpoints.get(answer.after, ()):
        onward = question.between(checkpoint - 1, question.size)
        at = next((at for at in onward if at not in evidence.untestable), None)
        if at is None or at in question.judged:
            continue
        tally = evidence.tallies.get(at, Tally())
        runs_with_change = tally.fails if answer.change == "broke" else tally.passes
        if not runs_with_change:
            return at
    return None


def retest_points(
    evidence: Evidence, situation: Situation, points: Iterable[int]
) -> Iterator[Experiment]:
    """Confirms each of these points by itself, for an answer without a good and a bad side."""
    question = evidence.question
    for at in points:
        if at in question.judged:
            continue
        results = _PointResults(evidence, situation, at, needs_second_build=question.second_build)
        batch, machine = results.runs[-1].batch, results.runs[-1].machine

        is_unconfirmed = not results.confirming.runs or (
            question.second_build and _lacks_straight_runs(evidence, results)
        )
        if is_unconfirmed:
            if question.second_build or question.proves:
                yield Experiment(Doubt.ONE_BAD_BUILD, results.confirming_check(batch, machine))
        elif question.checks_lucky_builds and at == max(evidence.tallies):
            check = results.confirming_check(batch, machine)
            yield from _retest_passing_end(evidence, situation, results, check)

        wanted_today = min(results.total.runs, 1 if question.build_only else STEADY_RUNS)
        if question.proves and results.today.runs < wanted_today:
            yield Experiment(Doubt.OLD_ENVIRONMENT, results.clean_check(batch, machine))


def _lacks_straight_runs(evidence: Evidence, results: "_PointResults") -> bool:
    """Returns whether too few of a point's runs came straight after its own build.

    A run that came after another point's build may have tested what that build installed.
    """
    question = evidence.question
    is_flaky = not all(tally.unanimous for tally in evidence.tallies.values())
    most_needed = inf if is_flaky else runs_to_rule_out(question.min_rate, question.confidence)
    straight = results.tally(lambda run: run.straight).runs
    doubtful = results.tally(lambda run: not run.straight).runs
    return straight < min(doubtful, most_needed)


def _retest_passing_end(
    evidence: Evidence, situation: Situation, results: "_PointResults", check: Check
) -> Iterator[Experiment]:
    """Builds a passing newer end a few more times, as a bug may show in only some builds.

    Such a bug may also be flaky, so each build is run for about as long as it took to make.
    """
    if results.total.fails:
        return
    question = evidence.question
    builds = list(dict.fromkeys(run.build for run in results.runs))
    rate = rate_where_failing(evidence.by_build) or question.min_build_rate
    affordable = min(situation.build_cost, runs_to_judge(question.min_rate))
    enough = 1 if question.build_only else max(runs_to_judge(rate), affordable)
    runs_on_latest_build = results.tally(lambda run: run.build == builds[-1]).runs
    if not check.rebuild and runs_on_latest_build < enough:
        yield Experiment(Doubt.BUILDS_VARY, check)
    elif len(builds) < 2 + LUCKY_BUILDS:
        yield Experiment(Doubt.BUILDS_VARY, check._replace(rebuild=True))


def retest_fixed_end(
    evidence: Evidence, situation: Situation, answer: Answer
) -> Iterator[Experiment]:
    """If the answer is a fix, build the newer end again and run it for as long as a build takes.

    The user may have come because of a rare failure there, and not to find an old failure's fix.
    """
    question, end = evidence.question, max(evidence.tallies)
    if answer.change != "fixed" or not question.proves or evidence.presumed_steady:
        return
    if evidence.per_build or end in question.judged or evidence.tallies[end].fails:
        return
    results = _PointResults(
        evidence, situation, end, needs_second_build=question.checks_lucky_builds
    )
    check = results.confirming_check(results.runs[-1].batch, results.runs[-1].machine)
    conclusive = runs_to_rule_out(question.min_rate, question.confidence)
    enough = min(max(STEADY_RUNS, situation.build_cost), conclusive)
    if question.checks_lucky_builds and not results.confirming.runs:
        yield Experiment(Doubt.LUCKY_END, check)
    elif end in situation.built and evidence.tallies[end].runs < enough:
        on_kept_build = check._replace(clean=False, rebuild=False)
        yield Experiment(Doubt.LUCKY_END, on_kept_build, straight=False)


def retest_sides(evidence: Evidence, situation: Situation, answer: Answer) -> Iterator[Experiment]:
    """Runs each side until its new runs fit its own failure rate far better than the other's."""
    question, good, bad = evidence.question, answer.good, answer.bad
    passes, fails = evidence.passes_at(good), evidence.failures_at(bad)
    # A build that served both sides cannot be what tells them apart.
    shared_builds = {run.build for run in passes} & {run.build for run in fails}
    needs_second_build = question.second_build and not shared_builds
    needs_confirming = needs_second_build or question.proves or question.confirm_clean
    conditions = confirm.shared_conditions(evidence, good, bad)
    if not conditions:
        conditions = {(run.batch, run.machine) for run in passes + fails}
    batch, machine = max(conditions, default=(ALONE, ""))

    good_rate, bad_rate = answer.rates
    for at, own_rate, other_rate in ((bad, bad_rate, good_rate), (good, good_rate, bad_rate)):
        if at in question.judged:
            continue
        results = _PointResults(evidence, situation, at, needs_second_build)
        is_confirmed = _clearly_fits(results.confirming, own_rate, other_rate)
        if needs_confirming and not evidence.per_build and not is_confirmed:
            yield Experiment(Doubt.ONE_BAD_BUILD, results.confirming_check(batch, machine))
        today = results.today
        holds_today = today == results.total or _clearly_fits(today, own_rate, other_rate)
        if question.proves and not holds_today:
            yield Experiment(Doubt.OLD_ENVIRONMENT, results.clean_check(batch, machine))


def _clearly_fits(tally: Tally, rate: float, other_rate: float) -> bool:
    return log_odds(tally, rate, other_rate) >= log(BUILD_ODDS)


class _PointResults:
    """The runs at one point that gave a result, and the checks that would add to them."""

    def __init__(
        self, evidence: Evidence, situation: Situation, at: int, needs_second_build: bool
    ) -> None:
        self._evidence = evidence
        self._situation = situation
        self._at = at
        self._needs_second_build = needs_second_build
        self.runs = [
            run for run in evidence.runs if run.at == at and evidence.is_bad(run) is not None
        ]
        self._doubted_build = self.runs[0].build if needs_second_build else None

    def tally(self, wanted: Callable[[Run], bool]) -> Tally:
        evidence = self._evidence
        return Tally.sum(
            Tally.of(bool(evidence.is_bad(run)), evidence.runs[run])
            for run in self.runs
            if wanted(run)
        )

    @property
    def total(self) -> Tally:
        return self.tally(lambda run: True)

    @property
    def confirming(self) -> Tally:
        """The runs made straight after a clean build, other than a first build that is in doubt."""
        return self.tally(
            lambda run: run.clean and run.straight and run.build != self._doubted_build
        )

    @property
    def today(self) -> Tally:
        """The runs made in today's environment."""
        return self.tally(lambda run: run.era == self._situation.era)

    def confirming_check(self, batch: int, machine: str) -> Check:
        """Returns a check whose run will count as confirming, with a new build if it needs one."""
        kept = self._situation.built.get(self._at)
        kept_will_do = (
            kept is not None
            and kept.clean
            and kept.id != self._doubted_build
            and BuildAt(self._at, kept.id) not in self._evidence.usability.useless
        )
        check = self.clean_check(batch, machine)
        return check._replace(rebuild=self._needs_second_build and not kept_will_do)

    def clean_check(self, batch: int, machine: str) -> Check:
        """Returns a check on a clean build, and on this machine if it is still available."""
        available = machine if machine in self._situation.machines else None
        return Check(self._at, batch, available, clean=True, rebuild=self._evidence.per_build)
