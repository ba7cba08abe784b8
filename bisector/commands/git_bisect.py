"""Takes over a `git bisect` that is under way, without trusting its marks.

Suppose that the user marked commit 100 bad and 0 good, and then 50 good and 75 bad. The search
covers the widest range, 0..100, and the later marks only tell it to probe 50..75 first. If they are
right, it never leaves those commits. If one is wrong, it goes on outside them, and the report names
that mark. Either way it looks for the failure at 100, which is the one that the user came with: 75
may have been marked bad for another.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property

from bisector import text
from bisector.axes.base import Axis
from bisector.axes.commits import History, Scope
from bisector.conclusions import Note, NoteKind
from bisector.engine.result import Result, Results, Tests
from bisector.engine.session import Session
from bisector.engine.trace import trace
from bisector.errors import UsageError
from bisector.model import Outcome
from bisector.probe.job import Job
from bisector.sources.bisection import Bisection, BisectMark
from bisector.sources.repository import Repository

_MOST_MARKS_TO_CHECK = 3  # each may take a build


@dataclass(frozen=True)
class Takeover:
    """A `git bisect` that is under way, as the starting point of a search."""

    repository: Repository
    bisection: Bisection

    def __post_init__(self) -> None:
        if not self.bisection.bads:
            raise UsageError(
                "the `git bisect` under way has no bad commit yet: mark one, or give GOOD..BAD"
            )

    def ends(self, *, trusted: bool) -> tuple[str, str]:
        """Returns the good and the bad commit to search between.

        They are the closest marks if those are trusted, and otherwise the widest. The good one is
        empty if no commit is marked good.
        """
        goods, bads = self.bisection.goods, self.bisection.bads
        bad = bads[-1] if trusted else next(each for each in bads if self._contains(each, bads[-1]))
        ancestors = [good for good in goods if self._contains(bad, good) and good != bad]

        def distance(good: str) -> int:
            return int(self.repository.git("rev-list", "--count", f"{good}..{bad}", "--"))

        choose = min if trusted else max
        return choose(ancestors or goods, key=distance, default=""), bad

    @cached_property
    def remaining(self) -> frozenset[str]:
        """The commits that may be the culprit if every mark is right."""
        bisection = self.bisection
        options = ["--first-parent"] if bisection.first_parent else []
        ends = bisection.bads[-1], "--not", *bisection.goods
        return frozenset(self.repository.git("rev-list", *options, *ends, "--").split())

    def narrow(self, scope: Scope) -> Scope:
        """Adds the bisection's options, skips and marks to the scope of the search."""
        bisection = self.bisection
        return replace(
            scope,
            first_parent=scope.first_parent or bisection.first_parent,
            paths=scope.paths or bisection.paths,
            skipped=scope.skipped | bisection.skipped,
            likely=self.remaining,
            marked=tuple(mark.commit for mark in reversed(bisection.marks)),
        )

    @property
    def announcement(self) -> str:
        marks = text.count(len(self.bisection.marks), "mark")
        commits = text.count(len(self.remaining), "commit")
        return (
            f"Taking over the `git bisect`, which stays as it is. It has {marks}, and "
            f"{commits} left."
        )

    def retry_up_to_latest_bad(
        self, session: Session, results: Results, tests: Tests, axis_to: Callable[[str], Axis]
    ) -> Results:
        """Searches again, up to the latest bad mark, for the tests that pass at the first one.

        The first bad mark is wrong for those tests, but the later ones may still be right.
        """
        latest = [mark for mark in self.bisection.marks if mark.is_new][-1]
        passing = {
            test: tests[test]
            for test, result in results.items()
            if (result.answer.verdict, result.answer.behaviour) == ("no_change", "pass")
            and result.axis.names[-1] != latest.commit
        }
        if not passing:
            return results
        for test, result in trace(session, axis_to(latest.commit), passing).items():
            if result.answer.verdict != "no_change":
                first = results[test].axis.label(-1)
                why = f"The `git bisect` mark `{latest.term}` on {first} is wrong: it passes there."
                results[test] = result.with_notes(Note(NoteKind.WARNING, why))
        return results

    def warn_of_wrong_marks(self, session: Session, history: History, results: Results) -> Results:
        """Adds a warning to each result about the marks that contradict it."""
        noted = {}
        for test, result in results.items():
            contradicting = [mark for mark in self.bisection.marks if not self._fits(mark, result)]
            warnings = [
                Note(NoteKind.WARNING, _warning_about(session, history, test, result, mark))
                for mark in contradicting[:_MOST_MARKS_TO_CHECK]
            ]
            noted[test] = result.with_notes(*warnings)
        return noted

    def _fits(self, mark: BisectMark, result: Result) -> bool:
        """Whether the mark can be right, given this result."""
        axis, answer = result.axis, result.answer
        if answer.verdict == "no_change" and answer.behaviour and not result.unnoticed_removal:
            is_an_end = mark.commit in (axis.names[answer.before], axis.names[answer.after])
            # Other terms, such as old and new, do not say which of the two ends should fail.
            wrong_term = "bad" if answer.behaviour == "pass" else "good"
            return not (is_an_end and mark.term == wrong_term)
        if answer.verdict not in ("found", "range") or answer.behaviour:
            return True
        first_with_change = axis.via[0] if axis.via else axis.names[answer.after]
        if self._contains(mark.commit, first_with_change):
            return mark.is_new
        # A commit inside a range may or may not have the change.
        surely_lacks_change = answer.verdict == "found" or self._contains(
            axis.names[answer.before], mark.commit
        )
        return not (mark.is_new and surely_lacks_change)

    def _contains(self, commit: str, ancestor: str) -> bool:
        """Whether `ancestor` is `commit`, or part of its history."""
        return self.repository.merge_base(ancestor, commit) == ancestor


def _warning_about(
    session: Session, history: History, test: str, result: Result, mark: BisectMark
) -> str:
    """Words the warning about a mark that contradicts the result.

    It runs the test at the marked commit, and calls the mark wrong only if the runs show that.
    """
    journal, question = session.journal, session.question
    point = history.point(history.repository.revision(mark.commit))
    subject = f"The `git bisect` mark `{mark.term}` on {mark.commit[:12]}"
    verb = "lacks" if mark.is_new else "has"
    does_not_fit = f"{subject} does not fit this answer, since that commit {verb} the change."
    if question.metric or question.ask:
        return does_not_fit
    if not (journal.runs_at(point, test) or journal.obstacle(point, test)):
        session.probe_all([Job(point, () if question.build_only else (test,))])
    outcomes = [run.outcome for _, run in journal.runs_at(point, test)]
    fails, passes = outcomes.count(Outcome.FAIL), outcomes.count(Outcome.PASS)
    if not (fails or passes):
        why = journal.obstacle(point, test)
        return f"{does_not_fit} It cannot be tested: {why.brief}." if why else does_not_fit
    runs = f"{fails}/{fails + passes} runs fail there"
    claims_failure = not mark.is_new if result.answer.change == "fixed" else mark.is_new
    if bool(fails) != claims_failure:
        return f"{subject} is wrong: {runs}."
    reason = "may fail for another reason" if fails else "may be flaky, or have been fixed there"
    return f"{does_not_fit} {runs}, so the test {reason}."
