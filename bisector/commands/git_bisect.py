"""Takes over a `git bisect` that is under way.

The range is that of its widest marks, and the later marks only say where to probe first. If they
are right, the search never leaves the commits that git has left. If one is wrong, it goes on from
the marks before it. Either way the failure is the one at the first bad commit, which the user came
with, and not some other that was marked bad on the way.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property

from bisector import text
from bisector.axes.base import Axis
from bisector.axes.commits import History, Scope
from bisector.engine.result import Result, Results, Tests
from bisector.engine.session import Session
from bisector.engine.trace import trace
from bisector.errors import UsageError
from bisector.model import Note, NoteKind, Outcome
from bisector.probe.job import Job
from bisector.sources.bisection import Bisection, BisectMark
from bisector.sources.repository import Repository

_MOST_DOUBTED = 3  # marks; each may take a build


@dataclass(frozen=True)
class Takeover:
    repository: Repository
    bisection: Bisection

    def __post_init__(self) -> None:
        if not self.bisection.bads:
            raise UsageError(
                "the `git bisect` under way has no bad commit yet: mark one, or give GOOD..BAD"
            )

    def ends(self, *, trusted: bool) -> tuple[str, str]:
        """The older one is empty if no commit is marked good."""
        goods, bads = self.bisection.goods, self.bisection.bads
        bad = bads[-1] if trusted else next(each for each in bads if self._has(each, bads[-1]))
        goods = [good for good in goods if self._has(bad, good) and good != bad] or goods

        def distance(good: str) -> int:
            return int(self.repository.git("rev-list", "--count", f"{good}..{bad}", "--"))

        return (min if trusted else max)(goods, key=distance, default=""), bad

    @cached_property
    def left(self) -> frozenset[str]:
        """The commits that may be the culprit if every mark is right."""
        bisection = self.bisection
        options = ["--first-parent"] if bisection.first_parent else []
        ends = bisection.bads[-1], "--not", *bisection.goods
        return frozenset(self.repository.git("rev-list", *options, *ends, "--").split())

    def narrowing(self, scope: Scope) -> Scope:
        bisection = self.bisection
        return replace(
            scope,
            first_parent=scope.first_parent or bisection.first_parent,
            paths=scope.paths or bisection.paths,
            skipped=scope.skipped | bisection.skipped,
            likely=self.left,
            marked=tuple(mark.commit for mark in reversed(bisection.marks)),
        )

    @property
    def news(self) -> str:
        marks, left = text.count(len(self.bisection.marks), "mark"), len(self.left)
        return (
            f"Taking over the `git bisect`, which stays as it is. It has {marks}, and "
            f"{text.count(left, 'commit')} left."
        )

    def past_a_first_bad_mark_that_passes(
        self, session: Session, results: Results, tests: Tests, axis_to: Callable[[str], Axis]
    ) -> Results:
        """The later bad marks may be right even so."""
        latest = [mark for mark in self.bisection.marks if mark.is_new][-1]
        passing = {
            test: tests[test]
            for test, result in results.items()
            if (result.answer.verdict, result.answer.behaviour) == ("no_change", "pass")
            and result.axis.names[-1] != latest.commit
        }
        later = trace(session, axis_to(latest.commit), passing) if passing else {}
        for test, result in later.items():
            if result.answer.verdict != "no_change":
                first = results[test].axis.label(-1)
                why = f"The `git bisect` mark `{latest.term}` on {first} is wrong: it passes there."
                results[test] = result.noted(Note(NoteKind.WARNING, why))
        return results

    def with_wrong_marks(self, session: Session, history: History, results: Results) -> Results:
        noted = {}
        for test, result in results.items():
            unfitting = [mark for mark in self.bisection.marks if not self._fits(mark, result)]
            words = (_on_mark(session, history, test, result, m) for m in unfitting[:_MOST_DOUBTED])
            noted[test] = result.noted(*(Note(NoteKind.WARNING, each) for each in words))
        return noted

    def _fits(self, mark: BisectMark, result: Result) -> bool:
        axis, answer = result.axis, result.answer
        if answer.verdict == "no_change" and answer.behaviour and not result.control:
            is_an_end = mark.commit in (axis.names[answer.before], axis.names[answer.after])
            # With other terms, nothing says which of the two ends should have failed.
            return not is_an_end or mark.term != ("bad" if answer.behaviour == "pass" else "good")
        if answer.verdict not in ("found", "range") or answer.behaviour:
            return True
        if self._has(mark.commit, axis.via[0] if axis.via else axis.names[answer.after]):
            return mark.is_new
        is_before = answer.verdict == "found" or self._has(axis.names[answer.before], mark.commit)
        return not (mark.is_new and is_before)

    def _has(self, commit: str, ancestor: str) -> bool:
        return self.repository.merge_base(ancestor, commit) == ancestor


def _on_mark(
    session: Session, history: History, test: str, result: Result, mark: BisectMark
) -> str:
    """A mark is called wrong only on the evidence of a run."""
    journal, question = session.journal, session.question
    point = history.point(history.repository.revision(mark.commit))
    subject = f"The `git bisect` mark `{mark.term}` on {mark.commit[:12]}"
    side = "lacks" if mark.is_new else "has"
    unfitting = f"{subject} does not fit this answer, since that commit {side} the change"
    if question.metric or question.ask:
        return f"{unfitting}."
    if not (journal.runs_at(point, test) or journal.obstacle(point, test)):
        session.probe_all([Job(point, () if question.build_only else (test,))])
    outcomes = [seen.outcome for _, seen in journal.runs_at(point, test)]
    fails, passes = outcomes.count(Outcome.FAIL), outcomes.count(Outcome.PASS)
    if not (fails or passes):
        why = journal.obstacle(point, test)
        return f"{unfitting}. It cannot be tested: {why.brief}." if why else f"{unfitting}."
    runs = f"{fails}/{fails + passes} runs fail there"
    claims_failure = mark.is_new != (result.answer.change == "fixed")
    if bool(fails) != claims_failure:
        return f"{subject} is wrong: {runs}."
    reason = "may fail for another reason" if fails else "may be flaky, or have been mended there"
    return f"{unfitting}. {runs}, so the test {reason}."
