"""The journal by point and test, and the look-ups that many findings share."""

import shlex
from functools import cache
from typing import NamedTuple

from bisector import text
from bisector.model import Commit, Observation, Outcome, Point, Probe
from bisector.workflows.line import Line
from bisector.workflows.session import Session


class Obstacle(NamedTuple):
    """What kept a test from giving a result at a point."""

    brief: str
    detail: str
    probe: Probe


class Evidence:
    def __init__(self, session: Session) -> None:
        self.session = session
        self.at = cache(self._at)
        self.describe = cache(self._describe)
        self.candidates = cache(Line.candidates)

    def obstacle(self, point: Point, test: str) -> Obstacle | None:
        for probe in self.session.probes_at(point):
            if probe.problem:
                return Obstacle(text.headline(probe.problem), probe.problem, probe)
        for probe, seen in self.at(point).get(test, []):
            if seen.outcome is Outcome.FAIL:
                return Obstacle(f"fails another way ({seen.signature})", seen.detail, probe)
            if seen.outcome is not Outcome.PASS:
                return Obstacle(seen.outcome.value, seen.detail, probe)
        return None

    def reproduce(self, point: Point, test: str, repeat: int = 1) -> str:
        plan = self.session.plan
        words = ["bisector", "run", *plan.options.point_flags()]
        if point.commit:
            words += ["--commit", point.commit]
        if point.driver:
            words += ["--driver", point.driver]
        for hold in point.holds:
            words += ["--submodule", f"{hold.path}={hold.commit}"]
        if repeat > 1:
            words += ["--repeat", str(repeat)]
        if test != plan.unnamed_test and not plan.options.build_only:
            words += ["--", test] if test.startswith("-") else [test]
        return text.redact(shlex.join(words))

    def _at(self, point: Point) -> dict[str, list[tuple[Probe, Observation]]]:
        seen: dict[str, list[tuple[Probe, Observation]]] = {}
        for probe in self.session.probes_at(point):
            for observation in probe.observations:
                seen.setdefault(observation.test, []).append((probe, observation))
        return seen

    def _describe(self, line: Line, index: int) -> Commit | None:
        return line.repository.describe(line.names[index]) if line.repository else None
