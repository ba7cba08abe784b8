"""Words an answer of the search as a finding that a person can act on."""

from collections.abc import Mapping
from math import ceil
from statistics import median

from bisector import search, text
from bisector.model import Finding, Mark, Outcome, Probe, Side, Strip
from bisector.workflows.caveats import Caveats
from bisector.workflows.evidence import Evidence
from bisector.workflows.line import Located
from bisector.workflows.loop import MATCHED
from bisector.workflows.session import Session

_BEHAVIOURS = {"pass": "passes", "fail": "fails", "flaky": "is flaky", None: "measures the same"}
_RUNS_TO_MEASURE = 5
_FAILURES_TO_EXPECT = 3  # in the runs of the command that reproduces a flaky one


def findings_of(session: Session, results: Mapping[str, Located]) -> list[Finding]:
    evidence = Evidence(session)
    return [_Wording(evidence, test, located).finding() for test, located in results.items()]


class _Wording:
    def __init__(self, evidence: Evidence, test: str, located: Located) -> None:
        self._evidence = evidence
        self._measured = evidence.session.plan.recipe.test.metric is not None
        self._test = test
        self._located = located
        self._line, self._answer, self._verdict = located.line, located.answer, located.verdict

    def finding(self) -> Finding:
        line, answer, found = self._line, self._answer, self._verdict == "found"
        point, candidates = line.points[answer.after], self._candidates()
        bad = answer.before if answer.change == "fixed" else answer.after
        excerpt, signature, probe = self._example(bad)
        others = answer.other_failures if self._verdict == "range" else ()
        reached = self._seen(answer.after).fails
        return Finding(
            self._test,
            self._verdict,
            line.axis,
            self._summary(len(candidates)),
            answer.change,
            culprit=line.names[answer.after] if found else None,
            candidates=candidates,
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
            notes=tuple(Caveats(self._evidence, self._test, self._located).all(candidates)),
            excerpt=excerpt,
            logs=probe.logs if probe else None,
            reproduce=self._evidence.reproduce(
                line.points[bad], self._test, self._runs_to_see(bad)
            ),
            strip=self._strip(),
        )

    def _summary(self, candidates: int) -> str:
        line, answer = self._line, self._answer
        before, after = line.label(answer.before), line.label(answer.after)
        verb: str = answer.change or "changed"
        if self._measured and answer.change:
            verb = "got worse" if answer.change == "broke" else "got better"
        match self._verdict:
            case "found":
                return f"{verb} at {line.axis.removesuffix('s')} {after}"
            case "range" if candidates == 1 and answer.behaviour == "fail":
                return f"fails at {after}, and cannot be tested before it"
            case "range":
                points = text.count(candidates, "commit" if line.axis == "commits" else "version")
                verb = "may have broken" if answer.behaviour else verb
                return f"{verb} in one of {points} after {before}, up to {after}"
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
        past_the_jump = max(answer.before, min(line.lead, answer.after - 1))
        return (*self._evidence.candidates(line, past_the_jump, answer.after), *self._located.also)

    def _seen(self, index: int) -> search.Seen:
        return self._answer.seen.get(index, search.Seen())

    def _side(self, index: int) -> Side:
        line, seen = self._line, self._seen(index)
        middle = median(seen.values) if seen.values else None
        return Side(line.points[index], line.label(index), seen.fails, seen.runs, middle)

    def _runs_to_see(self, index: int) -> int:
        if self._measured:
            return _RUNS_TO_MEASURE
        # All points on the bad side share one rate, and the culprit alone has few runs.
        direction = -1 if self._answer.change == "fixed" else 1
        side = [seen for at, seen in self._answer.seen.items() if (at - index) * direction >= 0]
        fails, runs = sum(seen.fails for seen in side), sum(seen.runs for seen in side)
        return ceil(_FAILURES_TO_EXPECT * runs / fails) if 0 < fails < runs else 1

    def _example(self, index: int) -> tuple[str, str | None, Probe | None]:
        """A failure of the kind asked about; or else what kept a point from giving a result."""
        wanted, points = self._answer.signature, self._line.points
        runs = self._evidence.at(points[index]).get(self._test, [])
        for probe, seen in sorted(runs, key=lambda run: run[1].after_failure):
            kinds = search.ANY_FAILURE, MATCHED if seen.matched else seen.signature
            if seen.outcome is Outcome.FAIL and wanted in kinds:
                return seen.detail, seen.signature, probe
        if self._verdict in ("range", "untestable"):
            for unusable in reversed(self._located.unusable):
                if obstacle := self._evidence.obstacle(points[unusable], self._test):
                    return obstacle.detail, None, obstacle.probe
        return "", None, runs[-1][0] if runs else None

    def _strip(self) -> Strip:
        line, answer = self._line, self._answer
        marks = (
            Mark(at, line.label(at), seen.passes, seen.fails, seen.unusable, tuple(seen.values))
            for at, seen in answer.seen.items()
        )
        chances = ((low, high, round(chance, 4)) for low, high, chance in answer.chances)
        return Strip(len(line.points), tuple(marks), tuple(each for each in chances if each[2]))
