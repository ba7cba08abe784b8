"""What the reader of a finding should know besides its verdict."""

import shlex
from collections import defaultdict
from collections.abc import Iterator
from statistics import median

from bisector import text
from bisector.config.config import Config
from bisector.engine.loop import Result
from bisector.findings import advice
from bisector.model import Note, NoteKind, Outcome
from bisector.storage.journal import JournalView

_SUSPICIOUS_STREAK = 50


class Notes:
    """The notes on one test's result. Iterate over it."""

    def __init__(self, config: Config, journal: JournalView, test: str, result: Result) -> None:
        self._config, self._journal, self._test = config, journal, test
        self._axis, self._answer, self._route = result.axis, result.answer, result.notes

    def __iter__(self) -> Iterator[Note]:
        answer, verdict = self._answer, self._answer.verdict
        yield from self._route
        if answer.ruled_out and not self._config.options.build_only:
            ruled_out = f"Ruled out, at {answer.confidence:.0%} confidence: {answer.ruled_out}."
            yield Note(NoteKind.COVERAGE, ruled_out)
        if verdict == "no_change":
            yield from self._axis.no_change_notes
        if verdict in ("range", "untestable"):
            yield from (Note(NoteKind.OBSTACLE, each) for each in self._on_range())
        yield from self._on_ends()
        yield from (Note(NoteKind.WARNING, each) for each in self._warnings())
        yield from (Note(NoteKind.COVERAGE, kind) for kind in answer.set_aside)
        if verdict != "undecided" and verdict != "untestable":
            yield from (Note(NoteKind.COVERAGE, each) for each in self._on_builds())
        if verdict == "found" and self._config.question.metric:
            yield from (Note(NoteKind.COVERAGE, each) for each in self._on_metric())

    def _on_range(self) -> Iterator[str]:
        axis, answer = self._axis, self._answer
        if answer.behaviour:
            unseen = "passing" if answer.behaviour == "fail" else "failing in the way asked about"
            yield f"It was never seen {unseen}, so it may not have changed between the ends at all."
        if answer.other_failures and answer.change == "broke" and answer.behaviour != "pass":
            yield (
                f"It first fails at all at {axis.label(answer.other_failures[0])}, "
                f"and first fails this way at {axis.label(answer.after)}."
            )
        reasons: dict[str, list[str]] = defaultdict(list)
        for index in answer.unusable:
            if obstacle := self._journal.obstacle(axis.points[index], self._test):
                reasons[obstacle.brief].append(axis.label(index))
        for reason, labels in reasons.items():
            yield f"{', '.join(text.abridged(labels, 3))}: {reason}."
        if skipped := sum(answer.before < index <= answer.after for index in axis.skipped):
            yield f"--skip leaves out {skipped} of the candidates."
        if answer.other_failures:
            yield "--any-failure counts every kind of failure."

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
            if absent and (spec := advice.overlay(self._config, axis.points[other], self._test)):
                carry = f"To carry it there, add: --overlay {shlex.quote(spec)}"
                yield Note(NoteKind.ADVICE, f"The test is absent at the {age} end. {carry}")

    def _warnings(self) -> Iterator[str]:
        axis, sides = self._axis, (self._answer.before, self._answer.after)
        for index in sides:
            runs = self._journal.runs_at(axis.points[index], self._test)
            outcomes = [seen.outcome for _, seen in runs]
            if len(outcomes) > _SUSPICIOUS_STREAK and outcomes.count(outcomes[0]) == 1:
                yield (
                    f"Warning: at {axis.label(index)}, the first run differs from all its "
                    "repeats. If the test leaves files that change its next run, remove them first."
                )
        probes = [self._journal.probes_at(axis.points[index]) for index in sides]
        old, new = ({name for probe in side for name in probe.patched} for side in probes)
        if all(probes) and old != new and self._answer.verdict not in ("undecided", "untestable"):
            patches = ", ".join(sorted(old ^ new))
            yield f"Warning: only one side was patched with {patches}, which may be the cause."

    def _on_builds(self) -> Iterator[str]:
        points, answer, probes_at = self._axis.points, self._answer, self._journal.probes_at
        sides = [probes_at(points[index]) for index in (answer.before, answer.after)]
        origins = {probe.origin for index in answer.seen for probe in probes_at(points[index])}
        if reused := " or ".join(sorted(origins & {"incremental", "shared"})):
            if all(any(p.origin in ("clean", "cached") for p in side) for side in sides):
                yield f"Some builds were {reused}; both sides were confirmed with clean builds."
            else:
                yield f"Some builds were {reused}; the sides were not rebuilt clean."
        if self._config.options.trust_ends and not (probes_at(points[0]) and probes_at(points[-1])):
            yield "The ends were taken on trust."

    def _on_metric(self) -> Iterator[str]:
        answer = self._answer
        measured = [index for index, seen in answer.seen.items() if seen.values]
        old, before, after, new = (
            median(answer.seen[index].values)
            for index in (measured[0], answer.before, answer.after, measured[-1])
        )
        if abs(after - before) < abs(new - old) / 2:
            yield f"Other points add to the shift: from end to end it goes {old:.4g} to {new:.4g}."
