"""What the reader of a finding should know besides its verdict."""

from collections import defaultdict
from collections.abc import Iterator

from bisector import text
from bisector.catalogues.index import yanked
from bisector.config.config import Config
from bisector.engine import interference, news
from bisector.engine.result import Result
from bisector.findings import overlay
from bisector.model import Note, NoteKind, Outcome
from bisector.probe import caches
from bisector.search.terms import SetAside
from bisector.storage.view import JournalView


class Notes:
    """The notes on one test's result. Iterate over it."""

    def __init__(self, config: Config, journal: JournalView, test: str, result: Result) -> None:
        self._config, self._journal, self._test = config, journal, test
        self._axis, self._answer, self._route = result.axis, result.answer, result.notes
        self._other_edge, self._has_control = result.other_edge, bool(result.control)

    def __iter__(self) -> Iterator[Note]:
        answer, verdict = self._answer, self._answer.verdict
        yield from self._route
        yield from (Note(NoteKind.ROUTE, each) for each in self._on_yanked())
        if self._other_edge:
            yield Note(NoteKind.ROUTE, self._change_of_form(self._other_edge))
        yield from (Note(NoteKind.ROUTE, each) for each in self._on_earlier_spell())
        if answer.ruled_out and answer.confidence:
            sure = f"{answer.confidence * 100:.10g}% confidence"
            yield Note(NoteKind.COVERAGE, f"Ruled out, at {sure}: {answer.ruled_out}.")
        if verdict == "no_change" or self._has_control:
            yield from self._axis.no_change_notes
            yield from (Note(NoteKind.ADVICE, each) for each in self._on_caches())
        fails_at_both = (verdict == "no_change" or self._has_control) and answer.behaviour == "fail"
        if fails_at_both and self._axis.further_back:
            yield Note(NoteKind.ADVICE, self._axis.further_back)
        if verdict in ("range", "untestable") and not (answer.gradual or self._has_control):
            yield from (Note(NoteKind.OBSTACLE, each) for each in self._on_range())
        yield from self._on_ends()
        yield from (Note(NoteKind.COVERAGE, each) for each in self._on_verdicts())
        yield from (Note(NoteKind.WARNING, each) for each in self._warnings())
        yield from (Note(NoteKind.COVERAGE, kind) for kind in answer.set_aside)
        if SetAside.ARTIFACTS in answer.set_aside:
            yield from (Note(NoteKind.WARNING, each) for each in self._on_artifacts())
        if verdict != "undecided" and verdict != "untestable":
            yield from (Note(NoteKind.COVERAGE, each) for each in self._on_builds())
        if overall := answer.overall_ratio:
            more = (
                f"Other points add to the shift: from end to end the ratio is {overall.median:.3g}."
            )
            yield Note(NoteKind.COVERAGE, more)

    def _on_yanked(self) -> Iterator[str]:
        for index in (self._answer.before, self._answer.after):
            names, version = self._config.recipe.driver.package, self._axis.points[index].driver
            if self._axis.kind == "env":
                name, _, version = self._axis.names[index].partition("==")
                names = (name,)
            for name in yanked(names, version or ""):
                yield f"The release {name} {version} is yanked from its index."

    def _on_earlier_spell(self) -> Iterator[str]:
        answer, label = self._answer, self._label_with_doubt
        earlier = {
            at: seen for at, seen in answer.seen.items() if at <= answer.before and seen.runs
        }
        failing = [at for at, seen in earlier.items() if seen.fails]
        is_steady = not any(earlier[at].passes for at in failing) and not answer.measured
        again = [at for at in earlier if failing and at > failing[-1]]
        if answer.change == "broke" and again and is_steady and not answer.per_build:
            yield f"It also fails at {label(failing[0])}, but passes again at {label(again[0])}."

    def _label_with_doubt(self, index: int) -> str:
        probes = self._journal.probes_at(self._axis.points[index])
        doubt = "" if any(probe.clean for probe in probes) else " (not built clean)"
        return self._axis.label_as_tested(index) + doubt

    def _on_range(self) -> Iterator[str]:
        axis, answer = self._axis, self._answer
        if answer.behaviour:
            unseen = "passing" if answer.behaviour == "fail" else "failing in the way asked about"
            yield f"It was never seen {unseen}, so it may not have changed between the ends at all."
        if answer.other_failures and answer.change == "broke" and answer.behaviour != "pass":
            yield (
                f"It first fails in any way at {axis.label(min(answer.other_failures))}, "
                f"and first fails this way at {axis.label(answer.after)}."
            )
        reasons: dict[str, list[str]] = defaultdict(list)
        for index in answer.unusable:
            if obstacle := self._journal.obstacle(axis.points[index], self._test):
                reasons[obstacle.brief].append(axis.label(index))
        for reason, labels in reasons.items():
            yield f"{', '.join(text.abridged(labels, 3))}: {reason}."
        inside = range(answer.before + 1, answer.after + 1)
        if skipped := sum(index in inside for index in axis.skipped - axis.unbuildable):
            yield f"You had {skipped} of the candidates skipped."
        if any(answer.before <= index <= answer.after for index in axis.unbuildable):
            yield "No other artifact can narrow it down. To search between them, add build.run."
        if answer.other_failures:
            yield "--any-failure counts every kind of failure."

    def _on_caches(self) -> Iterator[str]:
        for name, value in self._config.recipe.env.items():
            if name in caches.VARIABLES and "BISECTOR_SCRATCH" not in value:
                yield (
                    f"The recipe's `env` sets {name}, so all points share that cache, and one may "
                    "have answered for the others. Without that line, each point has its own."
                )

    def _on_ends(self) -> Iterator[Note]:
        axis, last = self._axis, len(self._axis.points) - 1
        obstacles = {end: self._journal.obstacle(axis.points[end], self._test) for end in (0, last)}
        if all(each and each.brief == Outcome.ABSENT for each in obstacles.values()):
            both = "It is absent at both ends. Check its name, or --overlay its uncommitted file."
            yield Note(NoteKind.ADVICE, both)
            return
        for end, other, age in ((0, last, "older"), (last, 0, "newer")):
            seen, obstacle = self._answer.seen.get(end), obstacles[end]
            if not seen or seen.runs or not obstacle:
                continue
            if end not in self._answer.unusable:
                stepped = f"The {age} end, {axis.label(end)}, was stepped round: {obstacle.brief}."
                yield Note(NoteKind.OBSTACLE, stepped)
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

    def _on_verdicts(self) -> Iterator[str]:
        """Only where something says otherwise. The report lists them all."""
        answer = self._answer
        for index, is_bad in answer.judged.items() if answer.change else ():
            is_outside = not answer.before < index < answer.after
            if is_outside and is_bad != ((index >= answer.after) == (answer.change == "broke")):
                yield (
                    f"Warning: the mark on {self._axis.label(index)} does not fit this answer. "
                    "If it is right, the test has changed more than once."
                )
        if answer.verdict == "no_change" and self._journal.verdicts:
            yield "This holds for the range that the marks leave. `mark POINT forget` widens it."
        for index, is_bad in self._answer.judged.items() if not self._config.question.ask else ():
            runs = self._journal.runs_at(self._axis.points[index], self._test)
            other, say = (Outcome.PASS, "bad") if is_bad else (Outcome.FAIL, "good")
            if runs and all(seen.outcome is other for _, seen in runs):
                label, overruled = self._axis.label(index), text.count(len(runs), f"{other}ing run")
                yield f"A person marked {label} {say}, against {overruled} there."

    def _on_artifacts(self) -> Iterator[str]:
        for index in self._answer.seen:
            runs = self._journal.runs_at(self._axis.points[index], self._test)
            theirs, ours = (
                " and ".join(sorted({seen.outcome for p, seen in runs if p.prebuilt == prebuilt}))
                for prebuilt in (True, False)
            )
            if theirs and ours and theirs != ours:
                label = self._axis.label(index)
                yield f"At {label} the artifact gives: {theirs}; our build gives: {ours}."

    def _on_builds(self) -> Iterator[str]:
        points, answer, probes_at = self._axis.points, self._answer, self._journal.probes_at
        sides = [probes_at(points[index]) for index in (answer.before, answer.after)]
        origins = {probe.origin for index in answer.seen for probe in probes_at(points[index])}
        if not self._config.recipe.build.scripts:  # only the checkout was shared
            origins.discard("shared")
        reused = " or ".join(sorted(origins & {"incremental", "shared"}))
        if reused and not all(any(p.origin in ("clean", "cached") for p in side) for side in sides):
            yield f"Some builds were {reused}; the sides were not rebuilt clean."
        trust_ends, build = self._config.options.trust_ends, self._config.recipe.build
        if trust_ends and not (probes_at(points[0]) and probes_at(points[-1])):
            yield "The ends were taken on trust."
        if self._config.question.ask:
            return
        if build.run and (trust_ends or not build.confirm) and not answer.per_build:
            why = "--trust-ends" if trust_ends else "build.confirm: false"
            yield f"Not proved ({why}), so one bad build or an earlier break could have misled it."

    def _change_of_form(self, edge: Result) -> str:
        axis, answer = edge.axis, edge.answer
        where = f"after {axis.label(answer.before)}, up to {axis.label(answer.after)}"
        if answer.verdict == "found":
            commit = axis.describe(answer.after)
            where = f"at {axis.label(answer.after)}" + (f" ({commit.subject})" if commit else "")
        if answer.change == "fixed":
            return f"Before that, it began to fail in another way {where}."
        if self._answer.behaviour:
            return f"Today's failure began {where}."
        since = f"With no pass seen since, today's failure began {where}."
        return f"It failed in another way at first. {since}"
