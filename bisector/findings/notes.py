"""What the reader of a finding should know besides its verdict."""

from collections import defaultdict
from collections.abc import Iterable, Iterator

from bisector import text
from bisector.catalogues.index import yanked
from bisector.conclusions import Note, NoteKind
from bisector.config.config import Config
from bisector.engine import interference, news
from bisector.engine.result import Result
from bisector.findings import overlay
from bisector.model import Outcome
from bisector.probe import caches
from bisector.search.terms import SetAside
from bisector.storage.view import JournalView


class Notes:
    """The notes on one test's result. Iterating gives them in the order for a report."""

    def __init__(self, config: Config, journal: JournalView, test: str, result: Result) -> None:
        self._config = config
        self._journal = journal
        self._test = test
        self._result = result
        self._axis = result.axis
        self._answer = result.answer

    def __iter__(self) -> Iterator[Note]:
        result, answer, verdict = self._result, self._answer, self._answer.verdict
        yield from result.notes
        yield from _notes(NoteKind.ROUTE, self._on_yanked())
        if result.other_edge:
            yield Note(NoteKind.ROUTE, self._change_of_form(result.other_edge))
        yield from _notes(NoteKind.ROUTE, self._on_earlier_break())
        if answer.ruled_out and answer.confidence:
            sure = f"{answer.confidence * 100:.10g}% confidence"
            yield Note(NoteKind.COVERAGE, f"Ruled out, at {sure}: {answer.ruled_out}.")
        if verdict == "no_change" or result.unnoticed_removal:
            yield from self._axis.no_change_notes
            yield from _notes(NoteKind.ADVICE, self._on_shared_caches())
            if answer.behaviour == "fail" and self._axis.advice_if_ends_fail:
                yield Note(NoteKind.ADVICE, self._axis.advice_if_ends_fail)
        if verdict in ("range", "untestable") and not (answer.gradual or result.unnoticed_removal):
            yield from _notes(NoteKind.OBSTACLE, self._on_range())
        yield from self._on_untestable_ends()
        yield from _notes(NoteKind.COVERAGE, self._on_marks())
        yield from _notes(NoteKind.WARNING, self._warnings())
        yield from _notes(NoteKind.COVERAGE, answer.set_aside)
        if SetAside.ARTIFACTS in answer.set_aside:
            yield from _notes(NoteKind.WARNING, self._on_artifacts())
        if verdict not in ("undecided", "untestable"):
            yield from _notes(NoteKind.COVERAGE, self._on_skipped_checks())
        if overall := answer.overall_ratio:
            ratio = f"from end to end the ratio is {overall.median:.3g}"
            yield Note(NoteKind.COVERAGE, f"Other points add to the shift: {ratio}.")

    def _on_yanked(self) -> Iterator[str]:
        for index in (self._answer.before, self._answer.after):
            names, version = self._config.recipe.driver.package, self._axis.points[index].driver
            if self._axis.kind == "env":
                name, _, version = self._axis.names[index].partition("==")
                names = (name,)
            for name in yanked(names, version or ""):
                yield f"The release {name} {version} is yanked from its index."

    def _on_earlier_break(self) -> Iterator[str]:
        """Tells of a steady failure before the culprit, which was fixed in between."""
        answer, label = self._answer, self._label_with_doubt
        if answer.change != "broke" or answer.measured or answer.per_build:
            return
        earlier = {
            at: seen for at, seen in answer.seen.items() if at <= answer.before and seen.runs
        }
        failing = [at for at, seen in earlier.items() if seen.fails]
        if not failing or any(earlier[at].passes for at in failing):
            return
        if passing := [at for at in earlier if at > failing[-1]]:
            broken, fixed = text.at(label(failing[0])), text.at(label(passing[0]))
            yield f"It also fails {broken}, but passes again {fixed}."

    def _label_with_doubt(self, index: int) -> str:
        probes = self._journal.probes_at(self._axis.points[index])
        doubt = "" if any(probe.clean for probe in probes) else " (not built clean)"
        return self._axis.label_as_tested(index) + doubt

    def _on_range(self) -> Iterator[str]:
        """Explains why the range cannot be narrowed down to one point."""
        axis, answer = self._axis, self._answer
        if answer.behaviour:
            unseen = "passing" if answer.behaviour == "fail" else "failing in the way asked about"
            yield f"It was never seen {unseen}, so it may not have changed between the ends at all."
        if answer.other_failures and answer.change == "broke" and answer.behaviour != "pass":
            yield (
                f"It first fails in any way {text.at(axis.label(min(answer.other_failures)))}, "
                f"and first fails this way {text.at(axis.label(answer.after))}."
            )
        reasons: dict[str, list[str]] = defaultdict(list)
        for index in answer.unusable:
            if obstacle := self._journal.obstacle(axis.points[index], self._test):
                reasons[obstacle.brief].append(axis.label(index))
        for reason, labels in reasons.items():
            yield f"{', '.join(text.abridged(labels, 3))}: {reason}."
        inside = range(answer.before + 1, answer.after + 1)
        if skipped := sum(index in inside for index in axis.skipped - axis.unbuildable):
            yield f"Your --skip or your marks exclude {skipped} of the candidates."
        if any(answer.before <= index <= answer.after for index in axis.unbuildable):
            yield "No other artifact can narrow it down. To search between them, add build.run."
        if answer.other_failures:
            yield "To count every kind of failure as the same one, give --any-failure."

    def _on_shared_caches(self) -> Iterator[str]:
        for name, value in self._config.recipe.env.items():
            if name in caches.VARIABLES and "BISECTOR_SCRATCH" not in value:
                yield (
                    f"The recipe's `env` sets {name}, so all points share that cache, and one may "
                    "have answered for the others. Without that line, each point has its own."
                )

    def _on_untestable_ends(self) -> Iterator[Note]:
        axis, last = self._axis, len(self._axis.points) - 1
        obstacles = {end: self._journal.obstacle(axis.points[end], self._test) for end in (0, last)}
        if all(each and each.brief == Outcome.ABSENT for each in obstacles.values()):
            advice = "Check its name, or --overlay its file if that is not committed."
            yield Note(NoteKind.ADVICE, f"The test is absent at both ends. {advice}")
            return
        for end, other, age in ((0, last, "older"), (last, 0, "newer")):
            seen, obstacle = self._answer.seen.get(end), obstacles[end]
            if not seen or seen.runs or not obstacle:
                continue
            if end not in self._answer.unusable:
                unusable = f"The {age} end, {axis.label(end)}, cannot be tested: {obstacle.brief}."
                yield Note(NoteKind.OBSTACLE, unusable)
            absent = obstacle.brief == Outcome.ABSENT and axis.kind == "commits"
            points = axis.points[other], axis.points[end]
            if absent and (carry := overlay.advise(self._config, self._test, *points)):
                yield Note(NoteKind.ADVICE, f"The test is absent at the {age} end. {carry}")

    def _warnings(self) -> Iterator[str]:
        axis, sides = self._axis, (self._answer.before, self._answer.after)
        yield from (
            news.disagreement(axis.label(at), self._answer) for at in self._answer.disagreed
        )
        yield from dict.fromkeys(note for probe in self._journal.probes for note in probe.notes)
        if self._journal.only_straight:
            yield interference.NOTE
        probes = [self._journal.probes_at(axis.points[index]) for index in sides]
        old, new = ({name for probe in side for name in probe.patched} for side in probes)
        if all(probes) and old != new and self._answer.verdict not in ("undecided", "untestable"):
            patches = ", ".join(sorted(old ^ new))
            yield f"Warning: only one side was patched with {patches}, which may be the cause."

    def _on_marks(self) -> Iterator[str]:
        """Tells of the person's marks that the answer or the runs contradict."""
        answer = self._answer
        for index, is_bad in answer.judged.items():
            if answer.change and not answer.before < index < answer.after:
                is_on_bad_side = (index >= answer.after) == (answer.change == "broke")
                if is_bad != is_on_bad_side:
                    yield (
                        f"Warning: the mark on {self._axis.label(index)} does not fit this answer. "
                        "If it is right, the test has changed more than once."
                    )
        if answer.verdict == "no_change" and self._journal.marks_in_force:
            yield "This holds for the range that the marks leave. `mark POINT forget` widens it."
        if self._config.question.ask:  # no run counts, so none can contradict the person
            return
        for index, is_bad in answer.judged.items():
            runs = self._journal.runs_at(self._axis.points[index], self._test)
            contrary, mark = (Outcome.PASS, "bad") if is_bad else (Outcome.FAIL, "good")
            if runs and all(seen.outcome is contrary for _, seen in runs):
                overruled = text.count(len(runs), f"{contrary}ing run")
                label = self._axis.label(index)
                yield f"A person marked {label} {mark}, against {overruled} there."

    def _on_artifacts(self) -> Iterator[str]:
        """Names the points at which a downloaded artifact and our own build disagree."""
        for index in self._answer.seen:
            runs = self._journal.runs_at(self._axis.points[index], self._test)
            theirs, ours = (
                " and ".join(sorted({seen.outcome for p, seen in runs if p.prebuilt == prebuilt}))
                for prebuilt in (True, False)
            )
            if theirs and ours and theirs != ours:
                label = self._axis.label(index)
                yield f"At {label} the artifact gives: {theirs}; our build gives: {ours}."

    def _on_skipped_checks(self) -> Iterator[str]:
        """Says which of the usual checks the verdict has not been through."""
        points, answer, probes_at = self._axis.points, self._answer, self._journal.probes_at
        sides = [probes_at(points[index]) for index in (answer.before, answer.after)]
        origins = {probe.origin for index in answer.seen for probe in probes_at(points[index])}
        if not self._config.recipe.build.scripts:  # only the checkout was shared
            origins.discard("shared")
        reused = " or ".join(sorted(origins & {"incremental", "shared"}))
        if reused and not all(any(p.origin in ("clean", "cached") for p in side) for side in sides):
            yield f"Some builds were {reused}, and the two sides were not checked on clean builds."
        trust_ends, build = self._config.options.trust_ends, self._config.recipe.build
        if trust_ends and not (probes_at(points[0]) and probes_at(points[-1])):
            yield "The ends were taken on trust."
        if self._config.question.ask:
            return
        if build.run and (trust_ends or not build.confirm) and not answer.per_build:
            why = "--trust-ends" if trust_ends else "build.confirm: false"
            yield f"Not proved ({why}), so one bad build or an earlier break could have misled it."

    def _change_of_form(self, edge: Result) -> str:
        """Words `edge`, the result of the second search: where one failure became another."""
        axis, answer = edge.axis, edge.answer
        where = axis.span(answer.before, answer.after)
        if answer.verdict == "found":
            commit = axis.describe(answer.after)
            where = f"at {axis.label(answer.after)}" + (f" ({commit.subject})" if commit else "")
        if answer.change == "fixed":
            return f"Before that, it began to fail in another way {where}."
        if self._answer.behaviour:
            return f"Today's failure began {where}."
        since = f"With no pass seen since, today's failure began {where}."
        return f"It failed in another way at first. {since}"


def _notes(kind: NoteKind, sentences: Iterable[str]) -> Iterator[Note]:
    return (Note(kind, sentence) for sentence in sentences)
