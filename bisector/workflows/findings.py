"""Words an answer of the search as a finding that a person can act on."""

import os
import shlex
from collections.abc import Iterator, Mapping
from functools import cache
from math import ceil
from statistics import median

from bisector import search, text
from bisector.model import (
    Commit,
    Finding,
    Mark,
    Observation,
    Outcome,
    Point,
    Probe,
    Side,
    Strip,
    Verdict,
)
from bisector.probe import named
from bisector.runners.pytest import file_of
from bisector.workflows.line import Line, Located
from bisector.workflows.loop import MATCHED
from bisector.workflows.session import Session

_SET_ASIDE = {
    search.BATCHED: "It also fails when another test has failed in its process; those runs were set aside.",
    search.REUSED_BUILD: "A clean build disagreed with a reused one, so only clean builds count.",
    search.OTHER_MACHINE: "Machines disagreed about it, so only the runs on one of them count.",
}
_BEHAVIOURS = {"pass": "passes", "fail": "fails", "flaky": "is flaky", None: "measures the same"}


def findings_of(session: Session, results: Mapping[str, Located]) -> list[Finding]:
    evidence = Evidence(session)
    return [_Wording(evidence, test, located).finding() for test, located in results.items()]


class Evidence:
    """The journal by point and test, and the look-ups that many findings share."""

    def __init__(self, session: Session) -> None:
        self.session = session
        self.at = cache(self._at)
        self.describe = cache(self._describe)
        self.candidates = cache(Line.candidates)

    def _at(self, point: Point) -> dict[str, list[tuple[Probe, Observation]]]:
        seen: dict[str, list[tuple[Probe, Observation]]] = {}
        for probe in self.session.probes_at(point):
            for observation in probe.observations:
                seen.setdefault(observation.test, []).append((probe, observation))
        return seen

    def _describe(self, line: Line, index: int) -> Commit | None:
        return line.repository.describe(line.names[index]) if line.repository else None

    def why_unusable(self, point: Point, test: str) -> tuple[str, str, Probe] | None:
        """In a few words, in full, and the probe that says so."""
        for probe in self.session.probes_at(point):
            if probe.problem:
                return probe.problem.partition("\n")[0].rstrip(":"), probe.problem, probe
        for probe, seen in self.at(point).get(test, []):
            if seen.outcome is Outcome.FAIL:
                return f"fails another way ({seen.signature})", seen.detail, probe
            if seen.outcome is not Outcome.PASS:
                return f"{seen.outcome}", seen.detail, probe
        return None

    def reproduce(self, point: Point, test: str, repeat: int = 1) -> str:
        plan = self.session.plan
        words = [
            word
            for flag, value in (("--commit", point.commit), ("--driver", point.driver))
            if value
            for word in (flag, value)
        ]
        words += [word for hold in point.holds for word in ("--submodule", "=".join(hold))]
        words += ["--repeat", str(repeat)] * (repeat > 1)
        if test != plan.unnamed_test and not plan.options.build_only:
            words += ["--"] * test.startswith("-") + [test]
        return text.redact(
            " ".join(filter(None, ("bisector run", plan.options.point_flags(), shlex.join(words))))
        )


class _Wording:
    def __init__(self, evidence: Evidence, test: str, located: Located) -> None:
        self._evidence = evidence
        self._plan = evidence.session.plan
        self._test = test
        self._located = located
        self._line, self._answer = located.line, located.answer
        hidden_by_skip = self._answer.verdict == "found" and not located.found
        self._verdict: Verdict = "range" if hidden_by_skip else self._answer.verdict

    def finding(self) -> Finding:
        line, answer, found = self._line, self._answer, self._verdict == "found"
        point = line.points[answer.after]
        shown = answer.before if answer.change == "fixed" else answer.after
        excerpt, signature, probe = self._example(shown)
        others = answer.other_failures if self._verdict == "range" else ()
        reached = bool(answer.seen.get(answer.after) and answer.seen[answer.after].fails)
        return Finding(
            self._test,
            self._verdict,
            line.axis,
            self._summary(),
            answer.change,
            culprit=line.names[answer.after] if found else None,
            candidates=self._candidates(),
            confidence=answer.confidence and round(answer.confidence, 4),
            commit=point.commit,
            driver=point.driver,
            via=line.via,
            details=self._evidence.describe(line, answer.after) if found else None,
            behaviour=answer.behaviour,
            before=self._side(answer.before),
            after=self._side(answer.after),
            signature=signature,
            first_failure=line.names[others[0]] if others and answer.change == "broke" else None,
            first_matching_failure=line.names[answer.after] if others and reached else None,
            notes=(*self._located.notes, *self._notes()),
            excerpt=excerpt,
            logs=probe.logs if probe else None,
            reproduce=self._evidence.reproduce(
                line.points[shown], self._test, self._runs_to_see_it(shown)
            ),
            strip=self._strip(),
        )

    def _summary(self) -> str:
        line, answer = self._line, self._answer
        before, after = line.label(answer.before), line.label(answer.after)
        noun = "commit" if line.axis == "commits" else "version"
        verb: str = answer.change or "changed"
        if self._plan.recipe.test.metric and answer.change:
            verb = "got worse" if answer.change == "broke" else "got better"
        match self._verdict:
            case "found":
                return f"{verb} at {'commit' if line.axis == 'commits' else 'driver'} {after}"
            case "range":
                return f"{verb} in one of {text.count(len(self._candidates()), noun)} after {before}, up to {after}"
            case "no_change":
                return f"no change: it {_BEHAVIOURS[answer.behaviour]} at both {before} and {after}"
            case "untestable":
                return "untestable: too few points gave a result"
            case "undecided" if answer.change:
                return f"undecided: it most likely {verb} after {before}, up to {after}"
            case _:
                return f"undecided: no difference seen so far between {before} and {after}"

    def _candidates(self) -> tuple[str, ...]:
        if self._verdict not in ("range", "undecided"):
            return ()
        line, answer = self._line, self._answer
        names = self._evidence.candidates(
            line, max(answer.before, min(line.lead, answer.after - 1)), answer.after
        )
        return (*names, *self._located.also)

    def _side(self, index: int) -> Side:
        seen = self._answer.seen.get(index, search.Seen())
        middle = median(seen.values) if seen.values else None
        return Side(
            self._line.points[index],
            self._line.label(index),
            seen.fails,
            seen.fails + seen.passes,
            middle,
        )

    def _runs_to_see_it(self, index: int) -> int:
        seen = self._answer.seen.get(index, search.Seen())
        if self._plan.recipe.test.metric:
            return 5
        return (
            ceil(3 * (seen.fails + seen.passes) / seen.fails) if seen.fails and seen.passes else 1
        )

    def _example(self, index: int) -> tuple[str, str | None, Probe | None]:
        """A failure of the kind asked about; or else what kept a point from giving a result."""
        wanted, line = self._answer.signature, self._line
        runs = self._evidence.at(line.points[index]).get(self._test, [])
        for probe, seen in sorted(runs, key=lambda run: run[1].after_failure):
            if seen.outcome is Outcome.FAIL and wanted in (
                search.ANY_FAILURE,
                MATCHED if seen.matched else seen.signature,
            ):
                return seen.detail, seen.signature, probe
        if self._verdict in ("range", "untestable"):
            for unusable in reversed(self._unusable()):
                if why := self._evidence.why_unusable(line.points[unusable], self._test):
                    return why[1], None, why[2]
        return "", None, runs[-1][0] if runs else None

    def _unusable(self) -> list[int]:
        answer = self._answer
        return [
            index
            for index, seen in answer.seen.items()
            if answer.before <= index <= answer.after
            and seen.unusable
            and not seen.fails + seen.passes
        ]

    def _notes(self) -> Iterator[str]:
        answer = self._answer
        if answer.ruled_out:
            yield f"Ruled out, at {answer.confidence:.0%} confidence: {answer.ruled_out}."
        if (
            self._verdict == "no_change"
            and self._line.axis == "drivers"
            and len(self._line.points) > 2
        ):
            yield "A bug that came and went between the ends shows only with `drivers --all`."
        if self._verdict in ("range", "untestable"):
            yield from self._notes_on_range()
        yield from self._notes_on_ends()
        yield from (_SET_ASIDE[kind] for kind in answer.set_aside)
        if self._verdict in ("found", "range"):
            yield from self._notes_on_builds()
        if self._verdict == "found" and self._plan.recipe.test.metric:
            yield from self._notes_on_metric()

    def _notes_on_range(self) -> Iterator[str]:
        line, answer = self._line, self._answer
        if answer.behaviour:
            unseen = "passing" if answer.behaviour == "fail" else "failing in the way asked about"
            yield f"It was never seen {unseen}, so it may not have changed between the ends at all."
        if answer.other_failures and answer.change == "broke" and answer.behaviour != "pass":
            yield (
                f"It first fails at all at {line.label(answer.other_failures[0])}, "
                f"and first fails this way at {line.label(answer.after)}."
            )
        reasons: dict[str, list[str]] = {}
        for index in self._unusable():
            if why := self._evidence.why_unusable(line.points[index], self._test):
                reasons.setdefault(why[0], []).append(line.label(index))
        for reason, labels in reasons.items():
            yield f"{', '.join(labels[:3])}{f' and {len(labels) - 3} more' * (len(labels) > 3)}: {reason}."
        if skipped := set(self._candidates()) & set(line.skipped):
            yield f"--skip leaves out {len(skipped)} of the candidates."
        if answer.other_failures:
            yield "--any-failure counts every kind of failure."

    def _notes_on_ends(self) -> Iterator[str]:
        line, last = self._line, len(self._line.points) - 1
        for end, other, age in ((0, last, "older"), (last, 0, "newer")):
            seen = self._answer.seen.get(end)
            why = self._evidence.why_unusable(line.points[end], self._test)
            if not seen or seen.fails + seen.passes or not why:
                continue
            if end not in self._unusable():
                yield f"The {age} end, {line.label(end)}, was stepped round: {why[0]}."
            if why[0] == Outcome.ABSENT and (overlay := self._overlay_from(line.points[other])):
                yield f"The test is absent at the {age} end. To carry it there, add: --overlay {shlex.quote(overlay)}"

    def _overlay_from(self, point: Point) -> str | None:
        """REV:PATH of the file that holds the test at `point`."""
        sources, settings = self._plan.sources, self._plan.recipe.test
        if not point.commit or settings.repo or self._line.axis != "commits":
            return None
        if settings.runner in ("pytest", "command"):
            words = [file_of(self._test), *named.words(f"{settings.run or ''} {self._test}")]
            paths = [
                os.path.normpath(os.path.join(settings.workdir, word)) for word in words if word
            ]
            files = [
                path
                for path in dict.fromkeys(paths)
                if sources.history.read(point.commit, path) is not None
            ]
        else:
            name = (
                self._test.partition("/")[0]
                if "." not in self._test
                else self._test.rpartition(".")[2].partition("/")[0]
            )
            hits = sources.history.ask("grep", "-lzwF", "-e", name, point.commit, "--") or ""
            files = [hit.partition(":")[2] for hit in hits.split("\0") if hit]
        if files:
            return f"{point.commit[:12]}:{files[0]}"
        uncommitted = os.path.normpath(os.path.join(settings.workdir, file_of(self._test)))
        return uncommitted if os.path.isfile(sources.worktree / uncommitted) else None

    def _notes_on_builds(self) -> Iterator[str]:
        session, line, answer = self._evidence.session, self._line, self._answer
        before, after = (
            session.probes_at(line.points[index]) for index in (answer.before, answer.after)
        )
        patched = [{name for probe in side for name in probe.patched} for side in (before, after)]
        if before and after and (differing := patched[0] ^ patched[1]):
            yield f"Warning: only one side was patched with {', '.join(sorted(differing))}, which may be the cause."
        origins = {
            probe.origin for index in answer.seen for probe in session.probes_at(line.points[index])
        }
        if reused := sorted(origins & {"incremental", "shared"}):
            confirmed = all(
                any(p.clean and p.origin in ("clean", "cached") for p in side)
                for side in (before, after)
            )
            ending = (
                "both sides were confirmed with clean builds"
                if confirmed
                else "the sides were not rebuilt clean"
            )
            yield f"Some builds were {' or '.join(reused)}; {ending}."
        if self._plan.options.trust_ends and not all(
            session.probes_at(line.points[end]) for end in (0, -1)
        ):
            yield "The ends were taken on trust."

    def _notes_on_metric(self) -> Iterator[str]:
        answer = self._answer
        measured = [index for index, seen in answer.seen.items() if seen.values]
        old, before, after, new = (
            median(answer.seen[index].values)
            for index in (measured[0], answer.before, answer.after, measured[-1])
        )
        if abs(after - before) < abs(new - old) / 2:
            yield f"From end to end the median goes from {old:.4g} to {new:.4g}: other points add to the shift."

    def _strip(self) -> Strip:
        line, answer = self._line, self._answer
        marks = tuple(
            Mark(
                index, line.label(index), seen.passes, seen.fails, seen.unusable, tuple(seen.values)
            )
            for index, seen in answer.seen.items()
        )
        chances = tuple(
            (low, high, round(chance, 4)) for low, high, chance in answer.chances if chance >= 5e-5
        )
        return Strip(len(line.points), marks, chances)
