"""What one search knows at one moment, and how that knowledge goes into its replies."""

from collections.abc import Collection, Iterable
from dataclasses import replace
from typing import Any

from bisector.model import Verdict
from bisector.search import constants as tuned
from bisector.search.evidence import Evidence
from bisector.search.posterior import Posterior, Tally
from bisector.search.prior import Prior
from bisector.search.terms import ALONE, Answer, Check, Request, SetAside, Situation
from bisector.search.untried import Untried


class SearchState:
    """The evidence and the posterior of one test, with methods that build requests and answers.

    It makes no choices of its own. Those are left to its subclass, `Decision`.
    """

    def __init__(self, evidence: Evidence, situation: Situation) -> None:
        self.evidence = evidence
        self.question = evidence.question
        self.situation = situation
        self.last = self.question.size - 1  # the index of the newer end
        self.per_build = evidence.per_build  # each build counts once, however often it was run
        self.with_results = sorted(evidence.tallies)  # the points that gave a result, in order
        self.untried = Untried(evidence, situation)
        self.older_end_waits = self.untried.older_end_waits
        self.posterior = self.posterior_with(self.question.prior) if self.with_results else None
        self.change_seen = False  # `Decision` sets this once it finds that the ends differ

    def posterior_with(self, prior: Prior) -> Posterior:
        tallies, steady = self.evidence.tallies, self.evidence.presumed_steady
        if steady:
            tallies = _with_only_the_first_change(tallies)
        if self.older_end_waits:  # an empty tally makes the points after it candidates
            tallies = {0: Tally()} | tallies
        return Posterior(tallies, prior, steady=steady)

    @property
    def repeatable_without_build(self) -> Collection[int]:
        """The points at which one more observation needs no new build."""
        return () if self.per_build or self.question.build_only else self.situation.built

    def runnable(self, points: Iterable[int]) -> list[int]:
        """Returns these points without those for which a person's mark replaces the runs."""
        return [at for at in points if self.question.may_run(at)]

    def request(self, points: Iterable[int], worth: float = 1.0, clean: bool = False) -> Request:
        """Asks for one more observation at the first point, and at the rest if workers are free."""
        checks = [Check(at, clean=clean, rebuild=self.per_build) for at in dict.fromkeys(points)]
        return self._request_checks(checks, worth)

    def request_check(self, check: Check) -> Request:
        """Asks for one run that has to be made in a particular way."""
        return replace(self._request_checks([check], worth=1.0), reserved=check.reserved)

    def made_to_count(self, check: Check) -> Check:
        """Adjusts a check so that its run is not of a kind that the evidence sets aside."""
        evidence = self.evidence
        if SetAside.BATCHED in evidence.set_aside:
            check = check._replace(batch=ALONE, apart=False)
        kept = self.situation.built.get(check.at)
        kept_is_useless = kept and (check.at, kept.id) in evidence.usability.useless
        if kept_is_useless and check.at in self.with_results:
            check = check._replace(rebuild=True)  # another build of this point did give results
        machine = evidence.machine or check.machine
        return check._replace(machine=machine, clean=check.clean or evidence.only_clean)

    def answer(self, verdict: Verdict, before: int, after: int, **details: Any) -> Answer:
        """Builds an answer with its evidence. `details` are further fields of `Answer`."""
        evidence = self.evidence
        failing_otherwise = sorted(evidence.other_failures.keys() & evidence.untestable)
        builds = [*evidence.by_build, *evidence.usability.useless]
        disagreed = evidence.disagreed | evidence.usability.mixed
        gaps = self.posterior.gaps if self.posterior and self.change_seen else []
        return Answer(
            verdict,
            before,
            after,
            failure=evidence.failure,
            other_failures=[at for at in failing_otherwise if before <= at <= after],
            era=evidence.era,
            per_build=self.per_build,
            disagreed=tuple(sorted(disagreed)),
            distrusted=frozenset(build for at, build in builds if at in disagreed),
            set_aside=tuple(evidence.set_aside),
            seen=evidence.seen(),
            chances=tuple((gap.before, gap.after, gap.chance) for gap in gaps),
            **details,
        )

    def _request_checks(self, checks: list[Check], worth: float) -> Request:
        if self.change_seen and self.posterior:
            gap = self.posterior.likeliest
            so_far = self.answer("undecided", gap.before, gap.after, change=gap.change)
            relevant = _relevant_range(self.posterior, checks)
        else:
            bounds = self.with_results if len(self.with_results) > 1 else [0, self.last]
            so_far = self.answer("undecided", bounds[0], bounds[-1])
            relevant = range(self.question.size)
        not_under_way = (check for check in checks if check.at not in self.situation.pending)
        return Request(tuple(map(self.made_to_count, not_under_way)), so_far, relevant, worth)


def _relevant_range(posterior: Posterior, checks: list[Check]) -> range:
    """Returns the range that covers these checks, and every gap that may still hold the change."""
    plausible = [gap for gap, chance in posterior.focused if chance > tuned.STILL_RELEVANT]
    points = [check.at for check in checks]
    for gap in (posterior.likeliest, *plausible):
        points += [gap.before, gap.after]
    return range(min(points), max(points) + 1)


def _with_only_the_first_change(tallies: dict[int, Tally]) -> dict[int, Tally]:
    """Leaves out the points that show a second change, which parallel probes can come upon."""
    old_rate, new_rate = tallies[min(tallies)].rate, tallies[max(tallies)].rate
    first_changed = min(at for at, tally in tallies.items() if tally.rate == new_rate)
    return {
        at: tally
        for at, tally in tallies.items()
        if tally.rate == (old_rate if at < first_changed else new_rate)
    }
