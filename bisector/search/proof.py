"""The experiments that a likely answer still needs on its own axis, each with what it rules out.

Their runs join the evidence, so any of them may overturn the answer. `engine.proof` adds the
experiments that need points of their own, such as a revert.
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


def of_hiding_points(
    evidence: Evidence, situation: Situation, answer: Answer
) -> Iterator[Experiment]:
    """The outermost of the points that give no result, and so hide something from the answer."""
    inside, question = range(answer.before, answer.after + 1), evidence.question
    is_no_change = answer.verdict == "no_change"
    hiding = sorted(at for at in evidence.broken if (at in inside) != is_no_change)
    # A test that is absent or skipped is so in every build.
    by_the_build = Outcome.UNBUILT, Outcome.FAIL, Outcome.NO_RESULT
    for at in dict.fromkeys(hiding[:1] + hiding[-1:]):
        runs = [run for run in evidence.runs if run.at == at]
        may_differ = any(run.outcome in by_the_build for run in runs)
        if question.second_build and may_differ and evidence.usefulness.tries[at] == 1:
            yield Experiment(Doubt.ONE_BAD_TRY, Check(at, rebuild=True))
        elif question.proves and all(run.era < situation.era for run in runs):
            yield Experiment(Doubt.OLD_ENVIRONMENT, Check(at, rebuild=True))


def checkpoint_to_run(evidence: Evidence, answer: Answer) -> int | None:
    """Work in progress often breaks a test that a later commit of the same branch mends.

    So each checkpoint is run until the new behaviour shows there, or `spells` has moved on.
    """
    question = evidence.question
    if not answer.change or answer.behaviour:
        return None
    for checkpoint in question.checkpoints.get(answer.after, ()):
        onward = question.between(checkpoint - 1, question.size)
        at = next((at for at in onward if at not in evidence.broken), None)
        if at is None or at in question.judged:
            continue
        tally = evidence.tallies.get(at, Tally())
        if not (tally.fails if answer.change == "broke" else tally.passes):
            return at
    return None


def of_points(
    evidence: Evidence, situation: Situation, points: Iterable[int]
) -> Iterator[Experiment]:
    """For an answer that has no two sides: each of its points must be seen once more."""
    question = evidence.question
    is_flaky = not all(tally.unanimous for tally in evidence.tallies.values())
    most_runs = inf if is_flaky else runs_to_rule_out(question.min_rate, question.confidence)
    for at in (at for at in points if at not in question.judged):
        side = _SideRuns(evidence, situation, at, question.second_build)
        batch, machine = side.runs[-1].batch, side.runs[-1].machine
        # Runs after another point's build may have tested what that one installed.
        straight = side.tally(lambda run: run.straight).runs
        is_short = straight < min(side.tally(lambda run: not run.straight).runs, most_runs)
        is_due = (question.second_build and is_short) or not side.tally(side.confirms).runs
        if (question.second_build or question.proves) and is_due:
            yield Experiment(Doubt.ONE_BAD_BUILD, side.check(batch, machine))
        if question.doubts_builds and at == max(evidence.tallies) and not is_due:
            yield from _of_a_lucky_end(evidence, situation, side, side.check(batch, machine))
        wanted_today = min(side.tally(bool).runs, 1 if question.build_only else STEADY_RUNS)
        if question.proves and side.tally(side.is_of_today).runs < wanted_today:
            yield Experiment(Doubt.OLD_ENVIRONMENT, side.check_today(batch, machine))


def _of_a_lucky_end(
    evidence: Evidence, situation: Situation, side: "_SideRuns", check: Check
) -> Iterator[Experiment]:
    """A bug that shows in only some builds can miss the newer end's first two.

    It may be rare too, so each build is run for as long as it took to make.
    """
    if side.tally(bool).fails:
        return
    builds = list(dict.fromkeys(run.build for run in side.runs))
    question = evidence.question
    rate = rate_where_failing(evidence.by_build) or question.min_build_rate
    affordable = min(situation.build_cost, runs_to_judge(question.min_rate))
    enough = 1 if question.build_only else max(runs_to_judge(rate), affordable)
    if not check.rebuild and side.tally(lambda run: run.build == builds[-1]).runs < enough:
        yield Experiment(Doubt.BUILDS_VARY, check)
    elif len(builds) < 2 + LUCKY_BUILDS:
        yield Experiment(Doubt.BUILDS_VARY, check._replace(rebuild=True))


def of_a_fixed_end(
    evidence: Evidence, situation: Situation, answer: Answer
) -> Iterator[Experiment]:
    """The user may have come for a rare failure at the newer end, and not for an old one's fix.

    So that end is built again, as for a cure, and run for about as long as that takes.
    """
    question, end = evidence.question, max(evidence.tallies)
    if answer.change != "fixed" or not question.proves or evidence.presumed_steady:
        return
    if evidence.per_build or end in question.judged or evidence.tallies[end].fails:
        return
    side = _SideRuns(evidence, situation, end, again=question.doubts_builds)
    check = side.check(side.runs[-1].batch, side.runs[-1].machine)
    conclusive = runs_to_rule_out(question.min_rate, question.confidence)
    enough = min(max(STEADY_RUNS, situation.build_cost), conclusive)
    if question.doubts_builds and not side.tally(side.confirms).runs:
        yield Experiment(Doubt.LUCKY_END, check)
    elif end in situation.built and evidence.tallies[end].runs < enough:
        yield Experiment(
            Doubt.LUCKY_END, check._replace(clean=False, rebuild=False), straight=False
        )


def of_sides(evidence: Evidence, situation: Situation, answer: Answer) -> Iterator[Experiment]:
    """Each side's new runs must fit its own rate far better than the other side's."""
    question, good, bad = evidence.question, answer.good, answer.bad
    passes, fails = evidence.showing(good, failed=False), evidence.showing(bad, failed=True)
    # A build that serves both sides cannot be what tells them apart.
    again = question.second_build and not {r.build for r in passes} & {r.build for r in fails}
    settings = confirm.common_settings(evidence, good, bad)
    batch, machine = max(
        settings or {(r.batch, r.machine) for r in passes + fails} or {(ALONE, "")}
    )
    for at, rates in ((bad, answer.rates[::-1]), (good, answer.rates)):
        if at in question.judged:
            continue
        side = _SideRuns(evidence, situation, at, again)
        is_wanted = (again or question.proves or question.confirm_clean) and not evidence.per_build
        if is_wanted and log_odds(side.tally(side.confirms), *rates) < log(BUILD_ODDS):
            yield Experiment(Doubt.ONE_BAD_BUILD, side.check(batch, machine))
        today = side.tally(side.is_of_today)
        is_of_today = today == side.tally(bool) or log_odds(today, *rates) >= log(BUILD_ODDS)
        if question.proves and not is_of_today:
            yield Experiment(Doubt.OLD_ENVIRONMENT, side.check_today(batch, machine))


class _SideRuns:
    """The results at one point. With `again`, its first build cannot confirm anything."""

    def __init__(self, evidence: Evidence, situation: Situation, at: int, again: bool) -> None:
        self._evidence, self._situation, self._at = evidence, situation, at
        self._again = again
        self.runs = [r for r in evidence.runs if r.at == at and evidence.failed(r) is not None]
        self._first = self.runs[0].build if again else None

    def tally(self, wanted: Callable[[Run], bool]) -> Tally:
        evidence = self._evidence
        counted = filter(wanted, self.runs)
        return Tally.sum(Tally.of(bool(evidence.failed(r)), evidence.runs[r]) for r in counted)

    def confirms(self, run: Run) -> bool:
        return run.clean and run.straight and run.build != self._first

    def is_of_today(self, run: Run) -> bool:
        return run.era == self._situation.era

    def check(self, batch: int, machine: str) -> Check:
        kept = self._situation.built.get(self._at)
        useless = kept and BuildAt(self._at, kept.id) in self._evidence.usefulness.useless
        will_do = kept and kept.clean and kept.id != self._first and not useless
        check = self.check_today(batch, machine)
        return check._replace(rebuild=self._again and not will_do)

    def check_today(self, batch: int, machine: str) -> Check:
        present = machine if machine in self._situation.machines else None
        return Check(self._at, batch, present, clean=True, rebuild=self._evidence.per_build)
