"""What a likely verdict must show again on a new clean build, before it is given."""

from collections.abc import Iterator
from math import log

from bisector.model import JUDGED, Outcome
from bisector.search import confirm
from bisector.search.builds import BuildAt
from bisector.search.constants import BUILD_ODDS
from bisector.search.evidence import Evidence
from bisector.search.no_change import runs_to_rule_out
from bisector.search.posterior import Stretch, Tally
from bisector.search.terms import ALONE, Answer, Check, Question, Run, Situation

_NEVER_QUITE = 1e-9  # keeps a rate of 0 or 1 out of the logarithms


def retries(evidence: Evidence, question: Question, answer: Answer) -> Iterator[Check]:
    """The outermost of the points whose only build hides something from the answer."""
    inside = range(answer.before, answer.after + 1)
    hiding = sorted(
        at for at in evidence.broken if (at in inside) != (answer.verdict == "no_change")
    )
    # A test that is absent or skipped is so in every build.
    by_the_build = Outcome.UNBUILT, Outcome.FAIL, Outcome.NO_RESULT
    for at in dict.fromkeys(hiding[:1] + hiding[-1:]) if question.second_build else ():
        may_differ = any(run.at == at and run.outcome in by_the_build for run in evidence.runs)
        if may_differ and evidence.usefulness.tries[at] == 1:
            yield Check(at, rebuild=True)


def of_ends(
    evidence: Evidence, question: Question, situation: Situation, answer: Answer
) -> Iterator[Check]:
    for end in (answer.after, answer.before):
        side = _Side(evidence, situation, end, question.second_build)
        # Runs after another point's build may have tested what that one installed.
        straight = sum(evidence.runs[run] for run in side.runs if run.straight)
        others = sum(evidence.runs[run] for run in side.runs if not run.straight)
        is_short = straight < min(others, runs_to_rule_out(question.min_rate, question.confidence))
        is_due = (question.second_build and is_short) or not side.tally.runs
        if (question.second_build or question.proves) and is_due and end not in question.judged:
            latest = side.runs[-1]
            yield side.check(latest.batch, latest.machine)


def of_sides(
    evidence: Evidence, question: Question, situation: Situation, step: Stretch
) -> Iterator[Check]:
    """Each side's runs on the new build must fit its own rate far better than the other side's."""
    rates = {step.before: step.rate_before, step.after: step.rate_after}
    good, bad = sorted(rates, key=rates.__getitem__)
    passes, fails = evidence.showing(good, failed=False), evidence.showing(bad, failed=True)
    # A build that serves both sides cannot be what tells them apart.
    again = question.second_build and not {r.build for r in passes} & {r.build for r in fails}
    unjudged = {(run.batch, run.machine) for run in (*passes, *fails) if run.build != JUDGED}
    batch, machine = max(confirm.common_settings(evidence, good, bad) or unjudged or {(ALONE, "")})
    is_wanted = again or question.proves or question.confirm_clean
    for at, other in ((bad, good), (good, bad)) if is_wanted else ():
        side = _Side(evidence, situation, at, again)
        is_clear = _log_odds(side.tally, rates[at], rates[other]) >= log(BUILD_ODDS)
        if not is_clear and at not in question.judged:
            yield side.check(batch, machine)


class _Side:
    """A point's results on the builds that can confirm: clean ones, and `again` not its first."""

    def __init__(self, evidence: Evidence, situation: Situation, at: int, again: bool) -> None:
        self._evidence, self._situation, self._at = evidence, situation, at
        self._again = again
        self.runs = [r for r in evidence.runs if r.at == at and evidence.failed(r) is not None]
        self._first = self.runs[0].build if again else None
        self.tally = Tally()
        for run in filter(self._confirms, self.runs):
            count, failed = evidence.runs[run], bool(evidence.failed(run))
            self.tally = self.tally.plus(Tally(count * failed, count * (not failed)))

    def check(self, batch: int, machine: str) -> Check:
        kept = self._situation.built.get(self._at)
        useless = kept and BuildAt(self._at, kept.id) in self._evidence.usefulness.useless
        will_do = kept and kept.clean and kept.id != self._first and not useless
        return Check(
            self._at,
            batch,
            machine if machine in self._situation.machines else None,
            clean=True,
            rebuild=self._again and not will_do,
        )

    def _confirms(self, run: Run) -> bool:
        return run.clean and run.straight and run.build != self._first


def _log_odds(tally: Tally, own: float, other: float) -> float:
    own, other = (min(max(rate, _NEVER_QUITE), 1 - _NEVER_QUITE) for rate in (own, other))
    return tally.fails * log(own / other) + tally.passes * log((1 - own) / (1 - other))
