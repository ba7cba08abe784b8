"""What the reader of a finding should know besides its verdict."""

import os
import shlex
from collections import defaultdict
from collections.abc import Iterator, Sequence
from statistics import median

from bisector import search, text
from bisector.model import Outcome, Point
from bisector.probe import named
from bisector.runners.pytest import file_of
from bisector.workflows.evidence import Evidence
from bisector.workflows.line import Located

TRY_EVERY_VERSION = "A bug that came and went between the ends shows only with `drivers --all`."

_SUSPICIOUS_STREAK = 50
_SET_ASIDE = {
    search.BATCHED: "Runs after another test's failure were set aside: that alone makes it fail.",
    search.REUSED_BUILD: "A clean build disagreed with a reused one, so only clean builds count.",
    search.OTHER_MACHINE: "Machines disagreed about it, so only the runs on one of them count.",
}


class Caveats:
    def __init__(self, evidence: Evidence, test: str, located: Located) -> None:
        self._evidence = evidence
        self._session = evidence.session
        self._plan = evidence.session.plan
        self._test = test
        self._located = located
        self._line, self._answer = located.line, located.answer

    def all(self, candidates: Sequence[str]) -> Iterator[str]:
        line, answer, verdict = self._line, self._answer, self._located.verdict
        yield from self._located.notes
        if answer.ruled_out and not self._plan.options.build_only:
            yield f"Ruled out, at {answer.confidence:.0%} confidence: {answer.ruled_out}."
        if verdict == "no_change" and line.axis == "drivers" and len(line.points) > 2:
            yield TRY_EVERY_VERSION
        if verdict in ("range", "untestable"):
            yield from self._on_range(candidates)
        yield from self._on_ends()
        yield from self._on_leftovers()
        yield from (_SET_ASIDE[kind] for kind in answer.set_aside)
        if verdict in ("found", "range", "no_change"):
            yield from self._on_builds()
        if verdict == "found" and self._plan.recipe.test.metric:
            yield from self._on_metric()

    def _on_range(self, candidates: Sequence[str]) -> Iterator[str]:
        line, answer = self._line, self._answer
        if answer.behaviour:
            unseen = "passing" if answer.behaviour == "fail" else "failing in the way asked about"
            yield f"It was never seen {unseen}, so it may not have changed between the ends at all."
        if answer.other_failures and answer.change == "broke" and answer.behaviour != "pass":
            yield (
                f"It first fails at all at {line.label(answer.other_failures[0])}, "
                f"and first fails this way at {line.label(answer.after)}."
            )
        reasons: dict[str, list[str]] = defaultdict(list)
        for index in self._located.unusable:
            if obstacle := self._evidence.obstacle(line.points[index], self._test):
                reasons[obstacle.brief].append(line.label(index))
        for reason, labels in reasons.items():
            yield f"{', '.join(text.abridged(labels, 3))}: {reason}."
        if skipped := set(candidates) & set(line.skipped):
            yield f"--skip leaves out {len(skipped)} of the candidates."
        if answer.other_failures:
            yield "--any-failure counts every kind of failure."

    def _on_ends(self) -> Iterator[str]:
        line, last = self._line, len(self._line.points) - 1
        obstacles = [self._evidence.obstacle(line.points[end], self._test) for end in (0, last)]
        if all(each and each.brief == Outcome.ABSENT for each in obstacles):
            yield "It is absent at both ends. Check its name, or --overlay its uncommitted file."
            return
        for end, other, age in ((0, last, "older"), (last, 0, "newer")):
            seen = self._answer.seen.get(end)
            obstacle = self._evidence.obstacle(line.points[end], self._test)
            if not seen or seen.runs or not obstacle:
                continue
            if end not in self._located.unusable:
                yield f"The {age} end, {line.label(end)}, was stepped round: {obstacle.brief}."
            if obstacle.brief == Outcome.ABSENT and (overlay := self._overlay(line.points[other])):
                yield (
                    f"The test is absent at the {age} end. "
                    f"To carry it there, add: --overlay {shlex.quote(overlay)}"
                )

    def _on_leftovers(self) -> Iterator[str]:
        for index in (self._answer.before, self._answer.after):
            runs = self._evidence.at(self._line.points[index]).get(self._test, [])
            outcomes = [seen.outcome for _, seen in runs]
            if len(outcomes) > _SUSPICIOUS_STREAK and outcomes.count(outcomes[0]) == 1:
                yield (
                    f"Warning: at {self._line.label(index)}, the first run differs from all its "
                    "repeats. If the test leaves files that change its next run, remove them first."
                )

    def _overlay(self, point: Point) -> str | None:
        """REV:PATH of the file that holds the test at `point`."""
        if not point.commit or self._plan.recipe.test.repo or self._line.axis != "commits":
            return None
        file = next(self._files_of_test(point.commit), None)
        return file and f"{point.commit[:12]}:{file}"

    def _files_of_test(self, commit: str) -> Iterator[str]:
        history, settings = self._plan.sources.history, self._plan.recipe.test
        if settings.runner in ("pytest", "command"):
            words = [file_of(self._test), *named.words(f"{settings.run or ''} {self._test}")]
            paths = map(self._from_root, filter(None, words))
            return (path for path in paths if history.read(commit, path) is not None)
        function = self._test.rpartition(".")[2].partition("/")[0]
        hits = history.ask("grep", "-lzwF", "-e", function, commit, "--") or ""
        return (hit.partition(":")[2] for hit in hits.split("\0") if hit)

    def _from_root(self, path: str) -> str:
        return os.path.normpath(os.path.join(self._plan.recipe.test.workdir, path))

    def _on_builds(self) -> Iterator[str]:
        points, answer, probes_at = self._line.points, self._answer, self._session.probes_at
        sides = [probes_at(points[index]) for index in (answer.before, answer.after)]
        old, new = ({name for probe in side for name in probe.patched} for side in sides)
        if all(sides) and old != new:
            patches = ", ".join(sorted(old ^ new))
            yield f"Warning: only one side was patched with {patches}, which may be the cause."

        origins = {probe.origin for index in answer.seen for probe in probes_at(points[index])}
        if reused := " or ".join(sorted(origins & {"incremental", "shared"})):
            if all(any(p.origin in ("clean", "cached") for p in side) for side in sides):
                yield f"Some builds were {reused}; both sides were confirmed with clean builds."
            else:
                yield f"Some builds were {reused}; the sides were not rebuilt clean."
        if self._plan.options.trust_ends and not (probes_at(points[0]) and probes_at(points[-1])):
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
